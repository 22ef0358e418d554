"""The one door through which actions change memory: decide each, then carry all of them out."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from phase_memory.changes import erasure, proposals
from phase_memory.changes.proposals import Proposal
from phase_memory.formats.values import write_time
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import source_ids
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import ReviewRecord
from phase_memory.policy import review as approval
from phase_memory.store import entities, ledger, nodes, pending, records
from phase_memory.store.ledger import Case
from phase_memory.store.rows import EDGE, EVERY_GRAPH, PROFILE, RESTRICTION, SHARED
from phase_memory.store.transaction import Subject, Transaction, near


class Decided(NamedTuple):
    proposal: Proposal
    case: Case
    approvals: Sequence[ReviewRecord] = ()
    waits: Refusal | None = None
    """Why it cannot be applied yet."""


def describe(tx: Transaction, actions: Sequence[Mapping[str, Any]]) -> None:
    """Say in the audit event which actions the operation is about."""
    listed = [
        {"id": a["id"], "kind": a["kind"], "nodes": tx.pseudonymize(a["nodes"])} for a in actions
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


def decide(
    tx: Transaction,
    proposal: Proposal,
    reviews: Iterable[ReviewRecord] = (),
    marker: str | None = None,
    *,
    requested: bool = False,
) -> Decided:
    """Ask the gateway and the ledger. `requested` makes the actor one of its requesters."""
    own, *implied = approval.questions(proposal)
    if requested and (unseen := _unseen(tx, proposal)):
        implied.append((own[0], [each for each in own[1] if each in unseen]))
        own = (own[0], [each for each in own[1] if each not in unseen])
    asks = [tx.authorize(own[0], proposal.graph, own[1])]
    # One who may edit, and not stabilize or archive, can still propose an edit that does.
    answers = [each for op, on in implied for each in tx.ask(op, proposal.graph, on)]
    asks += (not each.allowed or "review" in each.obligations for each in answers)
    known = ledger.load(tx, proposal.id, proposal.tenant)
    deletions = _deletions_ahead(tx, proposal)
    if deletions:
        proposal.triggers.add("deletion_pending")
    if _restrictions_ahead(tx, proposal):
        proposal.triggers.add("restriction_pending")
    reasons = approval.review_reasons(tx, proposal, known, any(asks))
    case = ledger.open_case(tx, proposal, known, reasons)
    # Asking for what is approved already is applying it, and spoils no one's approval.
    if requested and not (case.requesters and approval.standing(tx, case) == "approved"):
        case.planned = False
        case.requesters = list(dict.fromkeys([*case.requesters, tx.actor]))
    in_ledger = {review["review_id"] for review in case.reviews}
    carried = [
        r for r in reviews if r.reviewed_action_id == case.id and r.review_id not in in_ledger
    ]
    rejected = approval.is_rejected(tx, case, carried)
    if not reasons and not rejected:
        return Decided(proposal, case)
    if deletions and not rejected:
        ahead = approval.short(min(deletions))
        problem = f"action {approval.short(case.id)} waits behind the deletion {ahead}"
        refusal = Refusal("deletion_pending", f"{problem}; apply or reject that first")
        return Decided(proposal, case, waits=refusal)
    if marker is not None and not rejected:
        carried.append(_marker_record(tx, case, marker))
    try:
        approvals = approval.verify_approval(tx, case, carried)
    except Refusal as refusal:
        return Decided(proposal, case, waits=refusal)
    for operation, subjects in implied:
        tx.authorize(operation, proposal.graph, subjects)
    for review in carried:
        if review in approvals:
            _admit(tx, case, review)
    return Decided(proposal, case, approvals)


def conclude(tx: Transaction, rulings: Sequence[Decided]) -> Outcome:
    """Carry out what may go ahead, and leave the rest in the ledger."""
    ready = [ruling for ruling in rulings if not ruling.waits]
    waiting = [ruling for ruling in rulings if ruling.waits]
    _verify_apart([ruling.proposal for ruling in ready])
    for ruling in ready:
        tx.obligations += (name for each in ruling.approvals for name in each.obligations)
    receipts = []
    if not tx.dry_run:
        for ruling in waiting:
            _leave_pending(tx, ruling)
        # Deletions go last, so that no other action writes after them.
        for ruling in sorted(ready, key=lambda each: each.proposal.kind == "delete"):
            if ruling.case.position or ruling.case.reviews:
                ledger.close(tx, ruling.case, ledger.APPLIED)
            receipts += carry_out(tx, ruling.proposal, ruling.approvals)
    if receipts:
        ledger.forget(tx, erasure.buried_now(tx))
        _ask_again(tx, [each.proposal for each in ready if each.proposal.kind == "delete"])
    status = {
        "applied": [] if tx.dry_run else [ruling.proposal.id for ruling in ready],
        "pending": [ruling.proposal.id for ruling in waiting],
    }
    used = tx.pseudonymize(review.review_id for each in ready for review in each.approvals)
    details = {**status, "reviews": used}
    if receipts:
        details["deleted"] = [*dict.fromkeys(id for each in receipts for id in each["deleted"])]
    data = {"actions": [each.proposal.action for each in rulings], **status, "receipts": receipts}
    done = [] if tx.dry_run else [each.proposal for each in ready]
    data["created"] = created = [each.after[0]["id"] for each in done if each.kind == "compact"]
    if created:
        details["created"] = tx.pseudonymize(created)
    return Outcome(data, [_notice(r.case, r.waits) for r in rulings if r.waits], details)


def note_review(tx: Transaction, case: Case, review: ReviewRecord) -> dict[str, Any]:
    """Put a review in its case, and return what its audit event says. The reason stays out."""
    case.reviews.append(review.to_dict())
    ids = case.action["nodes"]
    return {
        "review_id": tx.pseudonymize([review.review_id])[0],
        "reviewer": review.reviewer,
        "approved": review.approved,
        "marker": approval.is_marker(tx, review),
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
    if proposal.kind != "delete" or not (proposal.is_outside or "requester" in proposal.triggers):
        return set()
    doomed = [each.node for each in proposal.before]
    found = zip(doomed, nodes.verdicts(tx, proposal.graph, doomed), strict=True)
    return {(node.id, node.node_class) for node, verdict in found if verdict}


def _deletions_ahead(tx: Transaction, proposal: Proposal) -> set[str]:
    """The waiting deletions that a write would make stale."""
    if proposal.kind == "delete":
        return set()
    graph, tenant = proposal.graph, proposal.tenant
    sources = {id for node in proposal.written for id in source_ids(node.sources)}
    changed = {each.node.id for each in proposal.before}
    of_sources = deletions_of_others(tx, graph, near(tenant), sources)
    return of_sources | deletions_of_others(tx, graph, [tenant], changed)


def deletions_of_others(
    tx: Transaction, graph: str, tenants: Sequence[str], ids: Collection[str]
) -> set[str]:
    """The waiting deletions of these nodes, apart from those that the actor alone asked for."""
    waiting = set[str]().union(*pending.deletions(tx, graph, tenants, ids).values())
    own = (c.id for c in ledger.cases(tx, ids=waiting) if c.requesters == [tx.actor])
    return waiting.difference(own)


def _restrictions_ahead(tx: Transaction, proposal: Proposal) -> bool:
    """Whether a write would make a waiting change of restrictions stale, and so call it off."""
    addresses = ((RESTRICTION, *each.row[1:4]) for each in proposal.before)
    waiting = {id for address in addresses for id in tx.writes.load(address) or ()}
    return proposal.kind != "delete" and bool(waiting - {proposal.id})


def _marker_record(tx: Transaction, case: Case, marker: str) -> ReviewRecord:
    if not tx.review_rules.allow_marker:
        remedy = "record a review, or set allow_marker = true under [review] in the config"
        raise Refusal("review_required", f"approval markers are not accepted here; {remedy}")
    if not isinstance(marker, str) or not marker.strip():
        raise InvalidInput("must say who approved, or why", field="approval_marker")
    return ReviewRecord(
        review_id=approval.marker_id(tx, case.id),
        reviewed_action_id=case.id,
        reviewer=tx.actor,
        approved=True,
        timestamp=write_time(tx.now),
        reason=tx.release.strict.scrub([marker])[0][0],
        source_digests=case.action["source_digests"],
    )


def _admit(tx: Transaction, case: Case, review: ReviewRecord) -> None:
    """A record that the ledger lacks is the caller's word alone, unless it is signed."""
    vouchers = {review.reviewer} if tx.review_rules.reviewers else {review.reviewer, tx.actor}
    for actor in sorted(vouchers):
        graph = case.action["graph_id"] or ""
        tx.authorize(MemoryOperation.REVIEW_RECORD, graph, [(case.id, None)], actor)
    tx.reviews.append(note_review(tx, case, review))


def _verify_apart(listed: Sequence[Proposal]) -> None:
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


def _leave_pending(tx: Transaction, ruling: Decided) -> None:
    proposal, case = ruling.proposal, ruling.case
    if proposal.kind == "delete" and case.state == ledger.OPEN:
        found = nodes.verdicts(tx, proposal.graph, [each.node for each in proposal.before])
        visible = [
            each for each, verdict in zip(proposal.before, found, strict=True) if not verdict
        ]
        ledger.hold(tx, case, (s for s in visible if s.node.phase in ("ephemeral", "fluid")))
    if case.state == ledger.OPEN:
        ledger.claim(tx, case, proposal)
    ledger.save(tx, case)


def _ask_again(tx: Transaction, deletions: Sequence[Proposal]) -> None:
    """A deletion that was withdrawn, as another took some of its nodes, waits on for the rest."""
    gone = {each.row[:4] for deletion in deletions for each in deletion.before}
    for old in [] if tx.outside else ledger.cases(tx, [ledger.OPEN]):  # as committed
        tenant = old.action["tenant"] or SHARED
        now = ledger.load(tx, old.id, tenant)
        if old.action["kind"] != "delete" or now is None or now.state != ledger.WITHDRAWN:
            continue
        with suppress(InvalidInput, Refusal):  # it was stale, or is a wrapped store's
            whole = proposals.rebuild(tx, old.action, None, None)
            if whole.id == old.id and whole.before[0].row[:4] not in gone:
                left = [each for each in whole.before if each.row[:4] not in gone]
                rest = replace(whole, before=left).with_id(tx)
                case = ledger.open_case(tx, rest, ledger.load(tx, rest.id, tenant), old.reasons)
                case.requesters, case.planned = old.requesters, old.planned
                if old.planned:
                    ledger.save(tx, case)
                else:
                    _leave_pending(tx, Decided(rest, case))


def carry_out(
    tx: Transaction, proposal: Proposal, approvals: Sequence[ReviewRecord]
) -> list[dict[str, Any]]:
    """Returns the receipt, if it is a deletion."""
    graph = proposal.graph
    facts = {"action_id": proposal.id, "reviewers": [each.reviewer for each in approvals]}
    kept: list[str] = []
    if proposal.is_outside:
        tx.effects.append(partial(_replace_outside, tx, proposal, kept))
    elif proposal.kind == "profile":
        tx.writes.save((PROFILE, EVERY_GRAPH, SHARED, graph), proposal.content)
    else:
        _write(tx, proposal)
    by_tenant = {proposal.tenant: [node.id for node in proposal.written]}
    if proposal.kind == "delete":
        erasure.erase(tx, proposal.before)
        if retained := tx.store.retains:
            kept += retained
            tx.about["kept"] = facts["kept"] = retained
        for each in proposal.before:
            by_tenant.setdefault(each.row.tenant, []).append(each.node.id)
    if not proposal.is_outside:
        for tenant, ids in by_tenant.items():
            tx.remember(graph, tenant, proposal.kind, nodes=tx.pseudonymize(ids), **facts)
    if proposal.kind != "delete":
        return []
    deleted = proposal.action["nodes"]
    when = {"operation_id": tx.operation_id, "timestamp": write_time(tx.now)}
    return [{**facts, **when, "deleted": deleted, "erased": False, "kept": kept}]


def _write(tx: Transaction, proposal: Proposal) -> None:
    replaced = {each.node.id: each.row for each in proposal.before}
    now = write_time(tx.now)
    for record, node in zip(proposal.after, proposal.written, strict=True):
        if proposal.parameters.get("renew"):
            record = records.restate(record, {"updated_at": now}, tx.layout)
        nodes.write_node(tx, proposal.graph, record, replaced.get(node.id))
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


def _replace_outside(tx: Transaction, proposal: Proposal, kept: list[str]) -> None:
    assert tx.outside is not None
    record = proposal.after[0] if proposal.after else None
    id = proposal.written[0].id if record else proposal.before[0].node.id
    kept += tx.outside.replace(proposal.tenant or None, id, record)
    tx.about["kept"] = sorted({*tx.about.get("kept", ()), *kept})
