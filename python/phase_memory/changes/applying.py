"""The one door through which actions change memory: decide each, then carry all of them out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from phase_memory.changes import erasure, proposals, stamping
from phase_memory.changes.proposals import Proposal
from phase_memory.formats.values import write_time
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import Node, source_ids
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.origin import Origin
from phase_memory.model.review import (
    APPLIED,
    OPEN,
    REJECTED,
    WITHDRAWN,
    Case,
    ReviewRecord,
    is_undo,
)
from phase_memory.policy import review as rule
from phase_memory.ports import Address
from phase_memory.store import entities, ledger, nodes, origins, records, tombstones
from phase_memory.store.rows import DELETION, EDGE, EVERY_GRAPH, PROFILE, RESTRICTION, SHARED
from phase_memory.store.transaction import Subject, Transaction, with_shared


class Decided(NamedTuple):
    proposal: Proposal
    case: Case
    approvals: Sequence[ReviewRecord] = ()
    waits: Refusal | None = None
    """Why it cannot be applied yet."""

    @property
    def reviewers(self) -> list[str]:
        return [*dict.fromkeys(each.reviewer for each in self.approvals)]

    def origin_of(self, tx: Transaction, node: Node) -> Origin:
        return stamping.of_memory(tx, self.proposal, self.case, node, self.reviewers)


def describe(tx: Transaction, actions: Sequence[Mapping[str, Any]]) -> None:
    """Say in the audit event which actions the operation is about."""
    names = iter(tx.pseudonymize(id for each in actions for id in each["nodes"]))
    listed = [
        {"id": a["id"], "kind": a["kind"], "nodes": [*islice(names, len(a["nodes"]))]}
        for a in actions
    ]
    ids = [*tx.about.get("nodes", ()), *(id for each in listed for id in each["nodes"])]
    tx.about["actions"] = listed
    if ids or tx.request.operation != MemoryOperation.GRAPH_IMPORT:
        tx.about["nodes"] = list(dict.fromkeys(ids))
    if len(graphs := {action["graph_id"] for action in actions}) == 1 and None not in graphs:
        (graph,) = graphs
        tx.about.update(graph_id=graph, profile_id=tx.profile(graph).id)
    if tx.request.graph_id is None and len(actions) == 1 and actions[0]["nodes"]:
        tx.about["subject_id"] = actions[0]["nodes"][0]


def questions(proposal: Proposal) -> list[tuple[MemoryOperation, list[Subject]]]:
    """What a gateway must allow. An edit that stabilizes or archives is asked as that too."""
    before = [each.node for each in proposal.before]
    touched = dict.fromkeys((node.id, node.node_class) for node in (*before, *proposal.written))
    kinds = [proposal.kind]
    if proposal.kind == "refresh":
        kinds += sorted(
            rule.effects("refresh", before, proposal.written) & {"stabilize", "archive"}
        )
    return [(proposals.OPERATIONS[kind], [*touched] or [(None, None)]) for kind in kinds]


def assess(
    tx: Transaction, proposal: Proposal, *, gateway_asks: bool, requested: bool = False
) -> tuple[Case, set[str]]:
    """The proposal's case with its reasons, not yet saved, and the deletions that are ahead."""
    graph, before = proposal.graph, [each.node for each in proposal.before]
    deletions: set[str] = set()
    restrictions: set[str] = set()
    # A label on a backend's item leaves that as it is, and so overtakes nothing.
    if proposal.kind != "delete" and not (proposal.kind == "label" and proposal.is_outside):
        sources = {id for node in proposal.written for id in source_ids(node.sources)}
        of_sources, _ = ledger.ahead(tx, graph, with_shared(proposal.tenant), sources)
        own, restrictions = ledger.ahead(tx, graph, [proposal.tenant], {n.id for n in before})
        deletions = deletions.union(*own.values())
        # Nothing that was planted outlives such a write, so an undo has nothing left to do there.
        if (undos := {*filter(is_undo, deletions)}) and stamping.starts_afresh(proposal):
            proposal.overtakes = undos
        deletions = deletions.difference(proposal.overtakes).union(*of_sources.values())
    known = ledger.load(tx, proposal.id, proposal.tenant)
    origin = stamping.of_request(tx, proposal, known, requested)
    change = rule.Change(
        proposal.kind,
        before,
        proposal.written,
        proposal.flags,
        touches_withheld=any(nodes.verdicts(tx, graph, before)),
        gateway_asks=gateway_asks,
        deletions_ahead=deletions,
        restrictions_ahead=restrictions - {proposal.id},
        is_untrusted=bool(origin.sources),
        replaces_untrusted=proposal.replaces_untrusted,
    )
    reasons = rule.reasons(change, tx.profile(graph).reviewed, known)
    case = _open_case(tx, proposal, known, reasons)
    case.origin, case.links = origin.to_dict(), stamping.links_of(proposal) or case.links
    return case, deletions


def decide(
    tx: Transaction,
    proposal: Proposal,
    reviews: Iterable[ReviewRecord] = (),
    marker: str | None = None,
    *,
    requested: bool = False,
) -> Decided:
    """Ask the gateway and the review rule. `requested` makes the actor one of its requesters."""
    (operation, subjects), *deferred = questions(proposal)
    if requested:
        unseen = _unseen(tx, proposal)
        deferred.append((operation, [each for each in subjects if each in unseen]))
        subjects = [each for each in subjects if each not in unseen]
    asks = tx.authorize(operation, proposal.graph, subjects)
    # One who may edit, and not stabilize or archive, can still propose an edit that does.
    answers = [each for op, on in deferred for each in tx.ask(op, proposal.graph, on)]
    asks |= any(not each.allowed or "review" in each.obligations for each in answers)
    case, deletions = assess(tx, proposal, gateway_asks=asks, requested=requested)
    # Asking for what is approved already is applying it, and spoils no one's approval.
    if requested and not (case.requesters and rule.status(case, tx.review_context) == "approved"):
        case.planned = False
        case.requesters = list(dict.fromkeys([*case.requesters, tx.actor]))
    in_ledger = {review["review_id"] for review in case.reviews}
    carried = [
        r for r in reviews if r.reviewed_action_id == case.id and r.review_id not in in_ledger
    ]
    # The erasure of a person removes their cases, and keeps tombstones of the approvals in them.
    if carried and tx.erasures.version:
        case.used += tombstones.spent_reviews(tx, case.tenant, [r.review_id for r in carried])
    rejected = rule.is_rejected(case, tx.review_rules, carried)
    if not case.reasons and not rejected:
        return Decided(proposal, case)
    if marker is not None and not rejected:
        carried.append(_marker_record(tx, case, marker))
    try:
        approvals = rule.verify(case, tx.review_context, carried, deletions)
    except Refusal as refusal:
        return Decided(proposal, case, waits=refusal)
    for operation, subjects in deferred:
        tx.authorize(operation, proposal.graph, subjects)
    for review in carried:
        if review in approvals:
            _admit(tx, case, review)
    return Decided(proposal, case, approvals)


def conclude(
    tx: Transaction,
    decided: Sequence[Decided],
    call_backend: Callable[[list[Decided]], list[str] | None] | None = None,
) -> Outcome:
    """Carry out what may go ahead, and leave the rest in the ledger.

    `call_backend` changes a backend's items, and names the places that keep their old content.
    """
    ready = [each for each in decided if not each.waits]
    waiting = [each for each in decided if each.waits]
    _check_apart([each.proposal for each in ready])
    for each in ready:
        tx.obligations += (name for review in each.approvals for name in review.obligations)
    receipts = []
    if not tx.dry_run:
        kept = call_backend(ready) if call_backend else None
        if kept is not None:
            tx.about["kept"] = sorted(kept)
            ready, waiting = ([_as_it_is_now(tx, d) for d in each] for each in (ready, waiting))
        for each in waiting:
            _leave_pending(tx, each.proposal, each.case)
        # Deletions go last, so that no other action writes after them.
        for each in sorted(ready, key=lambda each: each.proposal.kind == "delete"):
            receipts += _carry_out(tx, each, [*(kept or ())])
    if receipts:
        touched = ledger.forget(tx, erasure.new_tombstones(tx))
        _ask_again(tx, [d.proposal for d in ready if d.proposal.kind == "delete"], touched)
    done = [] if tx.dry_run else [each.proposal for each in ready]
    status = {"applied": [each.id for each in done], "pending": [w.proposal.id for w in waiting]}
    used = tx.pseudonymize(review.review_id for each in ready for review in each.approvals)
    details = {**status, "reviews": [*dict.fromkeys(used)]}
    if receipts:
        details["deleted"] = [*dict.fromkeys(id for each in receipts for id in each["deleted"])]
    data = {"actions": [each.proposal.action for each in decided], **status, "receipts": receipts}
    data["created"] = created = [each.after[0]["id"] for each in done if each.kind == "compact"]
    data["names"] = proposals.item_names(tx, (r for each in decided for r in each.proposal.items))
    if created:
        details["created"] = tx.pseudonymize(created)
    return Outcome(
        data, [_notice(each.case, each.waits) for each in decided if each.waits], details
    )


def note_review(tx: Transaction, case: Case, review: ReviewRecord) -> dict[str, Any]:
    """Put a review in its case, and return what its audit event says. The reason stays out."""
    case.reviews.append(review.to_dict())
    ids = case.action["nodes"]
    return {
        "review_id": tx.pseudonymize([review.review_id])[0],
        "reviewer": review.reviewer,
        "approved": review.approved,
        "marker": review.review_id == rule.marker_id(tx.operation_id, case.id),
        "signed": tx.review_rules.reviewers is not None,
        "nodes": ids,
        "actions": [{"id": case.id, "kind": case.action["kind"], "nodes": ids}],
    }


def _notice(case: Case, waits: Refusal) -> Diagnostic:
    facts = {"action_id": case.id, "reasons": case.reasons}
    return {"code": waits.code, **facts, "message": waits.reason}


def _unseen(tx: Transaction, proposal: Proposal) -> set[Subject]:
    """The withheld nodes of a deletion, if its requester is not to learn that they exist.

    A refusal would tell, so the gateway's word on them counts only once the action is applied.
    """
    if proposal.kind != "delete" or not (proposal.is_outside or "requester" in proposal.flags):
        return set()
    doomed = [each.node for each in proposal.before]
    found = zip(doomed, nodes.verdicts(tx, proposal.graph, doomed), strict=True)
    return {(node.id, node.node_class) for node, verdict in found if verdict}


def _open_case(tx: Transaction, proposal: Proposal, case: Case | None, reasons: list[str]) -> Case:
    """One that was settled is opened again."""
    case = case or Case(proposal.action)
    emptied = case.state == REJECTED and case.content is None and proposal.content is not None
    if emptied or case.state in (APPLIED, WITHDRAWN):
        case = Case(proposal.action, reviews=case.reviews, used=case.used)
    key = tx.release.key
    ids = {node.id for node in (*(each.node for each in proposal.before), *proposal.written)}
    ids.update(id for node in proposal.written for id in source_ids(node.sources))
    for edge in proposal.edges.values():
        ids.update(nodes.edge_ends(records.PARSER.read_edge(edge)))
    texts = [] if proposal.content is None else proposal.after
    case.marks = sorted(
        {tombstones.id_digest(key, proposal.graph, id) for id in ids}
        | {tombstones.text_digest(key, record) for record in texts}
    )
    case.content, case.reasons = proposal.content, reasons
    case.present = proposal.before[0].record if proposal.is_outside and proposal.before else None
    case.spans_tenants = any(each.row.tenant != proposal.tenant for each in proposal.before)
    case.spans_tenants |= "all_tenants" in proposal.parameters
    case.spans_tenants |= any(id.endswith(nodes.SPANNING) for id in proposal.edges)
    case.requested_at = case.requested_at or write_time(tx.now)
    return case


def _marker_record(tx: Transaction, case: Case, marker: str) -> ReviewRecord:
    if not tx.review_rules.allow_marker:
        remedy = "record a review, or set allow_marker = true under [review] in the config"
        raise Refusal("review_required", f"approval markers are not accepted here; {remedy}")
    if "untrusted" in case.reasons and tx.origin.sources:
        raise Refusal("review_required", "an untrusted run cannot approve its own change")
    if not isinstance(marker, str) or not marker.strip():
        raise InvalidInput("must say who approved, or why", field="approval_marker")
    return ReviewRecord(
        review_id=rule.marker_id(tx.operation_id, case.id),
        reviewed_action_id=case.id,
        reviewer=tx.actor,
        approved=True,
        timestamp=write_time(tx.now),
        reason=tx.release.scrub_texts([marker])[0],
        source_digests=case.action["source_digests"],
    )


def _admit(tx: Transaction, case: Case, review: ReviewRecord) -> None:
    """A record that the ledger lacks is the caller's word alone, unless it is signed."""
    vouchers = {review.reviewer} if tx.review_rules.reviewers else {review.reviewer, tx.actor}
    for actor in sorted(vouchers):
        graph = case.action["graph_id"] or ""
        tx.authorize(MemoryOperation.REVIEW_RECORD, graph, [(case.id, None)], actor)
    tx.reviews.append(note_review(tx, case, review))


def _check_apart(listed: Sequence[Proposal]) -> None:
    """Each action was checked against the store as it is, so none may build on another."""
    claims: dict[tuple[str, str, str | None], str] = {}
    for each in listed:
        ids = [node.id for node in each.written]
        touched: set[tuple[str, str, str | None]] = {(each.graph, each.tenant, id) for id in ids}
        touched |= {stored.row[1:4] for stored in each.before}
        for claim in touched or ([("", "", None)] if each.kind == "profile" else []):
            if claim in claims and {claims[claim], each.kind} != {"delete"}:
                raise InvalidInput(
                    "two of these actions change the same thing; apply one at a time"
                )
            claims[claim] = each.kind
    deleted = {(graph, id) for (graph, _, id), kind in claims.items() if kind == "delete"}
    for each in listed if deleted else ():
        sources = (id for node in each.written for id in source_ids(node.sources))
        if any((each.graph, id) in deleted for id in sources):
            raise InvalidInput(
                "an action derives from a node that another deletes; apply one at a time"
            )


def _leave_pending(tx: Transaction, proposal: Proposal, case: Case) -> None:
    if case.state == OPEN and proposal.kind == "delete":
        verdicts = nodes.verdicts(tx, proposal.graph, [each.node for each in proposal.before])
        visible = (
            each for each, withheld in zip(proposal.before, verdicts, strict=True) if not withheld
        )
        ledger.hold(tx, case, (s for s in visible if s.node.phase in ("ephemeral", "fluid")))
        claims: list[Address] = []
        for row, record, _ in proposal.before:
            text = tombstones.text_digest(tx.release.key, record)
            claims += (
                (DELETION, row.graph, row.tenant, row.id),
                (DELETION, EVERY_GRAPH, row.tenant, text),
            )
        ledger.claim(tx, case, claims)
    elif case.state == OPEN and proposal.restrictions:
        row = proposal.before[0].row
        ledger.claim(
            tx, case, [(RESTRICTION, row.graph, row.tenant, row.id)], proposal.restrictions
        )
    ledger.save(tx, case)


def _ask_again(tx: Transaction, deletions: Sequence[Proposal], cases: Sequence[Case]) -> None:
    """A deletion that was withdrawn, as another took some of its nodes, waits on for the rest."""
    if any(each.is_outside for each in deletions):  # which takes one item, and no other
        return
    gone = {each.row[:4] for deletion in deletions for each in deletion.before}
    for old in (case for case in cases if case.state == OPEN and ledger.is_in_scope(tx, case)):
        now = ledger.load(tx, old.id, old.tenant)
        if old.action["kind"] != "delete" or now is None or now.state != WITHDRAWN:
            continue
        with suppress(InvalidInput, Refusal):  # it was stale, or is a backend's
            whole = proposals.rebuild(tx, old.action, None, None)
            if whole.id == old.id and whole.before[0].row[:4] not in gone:
                left = [each for each in whole.before if each.row[:4] not in gone]
                file_in_place_of(tx, old, replace(whole, before=left).with_id(tx))


def file_in_place_of(tx: Transaction, old: Case, proposal: Proposal) -> None:
    """Let what is left of a withdrawn request wait for a review of its own."""
    case = _open_case(tx, proposal, ledger.load(tx, proposal.id, old.tenant), old.reasons)
    case.requesters, case.planned = old.requesters, old.planned
    case.origin, case.links = old.origin, old.links
    if old.planned:
        ledger.save(tx, case)
    else:
        _leave_pending(tx, proposal, case)


def _as_it_is_now(tx: Transaction, decided: Decided) -> Decided:
    """Its case may have been reviewed while the backend was at work."""
    case = decided.case
    latest = ledger.load(tx, case.id, case.tenant) if case.reasons or case.position else None
    if latest and (new := [each for each in latest.reviews if each not in case.reviews]):
        if decided.waits:
            return decided._replace(case=latest)
        case.reviews += new
    return decided


def _carry_out(tx: Transaction, decided: Decided, kept: list[str]) -> list[dict[str, Any]]:
    """Returns the receipt, if it is a deletion."""
    proposal, case, graph = decided.proposal, decided.case, decided.proposal.graph
    first = tx.writes.positions(0) if proposal.edges else None
    written = stamping.history_facts(tx, proposal, case, first)
    if proposal.kind == "profile":
        tx.writes.save((PROFILE, EVERY_GRAPH, SHARED, graph), proposal.content)
    elif proposal.kind not in proposals.CROSS_STORE and not proposal.is_outside:
        _write(tx, decided)
    if proposal.overtakes:
        ledger.lift(tx, proposal.before[0].row[1:4], proposal.overtakes)
    if case.position or case.reviews:
        ledger.close(tx, case, APPLIED)
    facts = {"action_id": proposal.id, "reviewers": decided.reviewers}
    by_tenant = {proposal.tenant: [node.id for node in proposal.written]}
    if proposal.kind == "delete":
        erasure.erase(tx, proposal.before)
        if kept := list(dict.fromkeys([*kept, *tx.store.retains])):
            tx.about["kept"] = facts["kept"] = kept
        for each in proposal.before:
            by_tenant.setdefault(each.row.tenant, []).append(each.node.id)
    keys = {id: key for id in proposal.action["nodes"] if (key := tx.about.get("keys", {}).get(id))}
    for tenant, ids in by_tenant.items():
        named = {"nodes": tx.pseudonymize(ids)} | ({"keys": keys} if keys else {})
        tx.remember(graph, tenant, proposal.kind, **named, **facts, **written)
    if proposal.kind != "delete":
        return []
    when = {"operation_id": tx.operation_id, "timestamp": write_time(tx.now)}
    return [{**facts, **when, "deleted": proposal.action["nodes"], "erased": False, "kept": kept}]


def _write(tx: Transaction, decided: Decided) -> None:
    proposal = decided.proposal
    replaced = {each.node.id: each.row for each in proposal.before}
    now = write_time(tx.now)
    for record, node in zip(proposal.after, proposal.written, strict=True):
        if proposal.parameters.get("renew"):
            record = records.restate(record, {"updated_at": now}, tx.layout)
        nodes.write_node(tx, proposal.graph, record, replaced.get(node.id))
        origin = decided.origin_of(tx, node)
        tx.writes.put(origins.row_of(proposal.graph, proposal.tenant, node.id, origin))
    graph, tenant = proposal.graph, proposal.tenant
    pairs = zip(proposal.after, proposal.written, strict=True)
    written = [(tenant, node.id, record) for record, node in pairs]
    entities.tie_stored_edges(tx, graph, written)
    stored = tx.store.read([EDGE], graph, [tenant], proposal.edges)
    taken = {row.id for row in stored}  # imported while this waited, and they keep their places
    edges = [(tenant, id, edge) for id, edge in proposal.edges.items() if id not in taken]
    repeated = entities.repeated_edges(tx, graph, edges, written)
    for edge in entities.to_stored_entities(tx, graph, [e for e in edges if e[1] not in repeated]):
        nodes.write_edge(tx, graph, *edge)
