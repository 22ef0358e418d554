"""The one door through which actions change memory: decide each, then carry all of them out."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from phase_memory.formats.values import write_time
from phase_memory.lifecycle.actions import approval, effects, erasure, ledger, proposals
from phase_memory.lifecycle.actions.ledger import Case
from phase_memory.lifecycle.actions.proposals import Proposal
from phase_memory.lifecycle.stored import nodes, pending
from phase_memory.lifecycle.stored.session import Session, Subject, near
from phase_memory.lifecycle.stored.shelves import RESTRICTION, SHARED
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import source_ids
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import ReviewRecord


class Ruling(NamedTuple):
    proposal: Proposal
    case: Case
    approvals: Sequence[ReviewRecord] = ()
    waits: Refusal | None = None
    """Why it cannot be applied yet."""


def describe(session: Session, actions: Sequence[Mapping[str, Any]]) -> None:
    """Say in the audit event which actions the operation is about."""
    listed = [
        {"id": a["id"], "kind": a["kind"], "nodes": session.safe(a["nodes"])} for a in actions
    ]
    ids = [*session.about.get("nodes", ()), *(id for each in listed for id in each["nodes"])]
    session.about["actions"] = listed
    if ids or session.request.operation != MemoryOperation.GRAPH_IMPORT:
        session.about["nodes"] = list(dict.fromkeys(ids))
    if len(graphs := {action["graph_id"] for action in actions}) == 1 and None not in graphs:
        (graph,) = graphs
        session.about.update(graph_id=graph, profile_id=session.profile(graph).id)
    if session.request.graph_id is None and len(actions) == 1 and actions[0]["nodes"]:
        session.about["subject_id"] = actions[0]["nodes"][0]


def decide(
    session: Session,
    proposal: Proposal,
    reviews: Iterable[ReviewRecord] = (),
    marker: str | None = None,
    *,
    requested: bool = False,
) -> Ruling:
    """Ask the gateway and the ledger. `requested` makes the actor one of its requesters."""
    own, *implied = approval.questions(proposal)
    if requested and (unseen := _unseen(session, proposal)):
        implied.append((own[0], [each for each in own[1] if each in unseen]))
        own = (own[0], [each for each in own[1] if each not in unseen])
    asks = [session.authorize(own[0], proposal.graph, own[1])]
    # One who may edit, and not stabilize or archive, can still propose an edit that does.
    answers = [each for op, on in implied for each in session.ask(op, proposal.graph, on)]
    asks += (not each.allowed or "review" in each.obligations for each in answers)
    known = ledger.load(session, proposal.id, proposal.tenant)
    deletions = _deletions_ahead(session, proposal)
    if deletions:
        proposal.triggers.add("deletion_pending")
    if _restrictions_ahead(session, proposal):
        proposal.triggers.add("restriction_pending")
    reasons = approval.review_reasons(session, proposal, known, any(asks))
    case = ledger.open_case(session, proposal, known, reasons)
    # Asking for what is approved already is applying it, and spoils no one's approval.
    if requested and not (case.requesters and approval.standing(session, case) == "approved"):
        case.planned = False
        case.requesters = list(dict.fromkeys([*case.requesters, session.actor]))
    in_ledger = {review["review_id"] for review in case.reviews}
    carried = [
        r for r in reviews if r.reviewed_action_id == case.id and r.review_id not in in_ledger
    ]
    rejected = approval.is_rejected(session, case, carried)
    if not reasons and not rejected:
        return Ruling(proposal, case)
    if deletions and not rejected:
        ahead = approval.short(min(deletions))
        problem = f"action {approval.short(case.id)} waits behind the deletion {ahead}"
        refusal = Refusal("deletion_pending", f"{problem}; apply or reject that first")
        return Ruling(proposal, case, waits=refusal)
    if marker is not None and not rejected:
        carried.append(_marker_record(session, case, marker))
    try:
        approvals = approval.verify_approval(session, case, carried)
    except Refusal as refusal:
        return Ruling(proposal, case, waits=refusal)
    for operation, subjects in implied:
        session.authorize(operation, proposal.graph, subjects)
    for review in carried:
        if review in approvals:
            _admit(session, case, review)
    return Ruling(proposal, case, approvals)


def conclude(session: Session, rulings: Sequence[Ruling]) -> Outcome:
    """Carry out what may go ahead, and leave the rest in the ledger."""
    ready = [ruling for ruling in rulings if not ruling.waits]
    waiting = [ruling for ruling in rulings if ruling.waits]
    _verify_apart([ruling.proposal for ruling in ready])
    for ruling in ready:
        session.obligations += (name for each in ruling.approvals for name in each.obligations)
    receipts = []
    if not session.dry_run:
        for ruling in waiting:
            _leave_pending(session, ruling)
        # Deletions go last, so that no other action writes after them.
        for ruling in sorted(ready, key=lambda each: each.proposal.kind == "delete"):
            if ruling.case.position or ruling.case.reviews:
                ledger.close(session, ruling.case, ledger.APPLIED)
            receipts += effects.carry_out(session, ruling.proposal, ruling.approvals)
    if receipts:
        ledger.forget(session, erasure.buried_now(session))
        _ask_again(session, [each.proposal for each in ready if each.proposal.kind == "delete"])
    status = {
        "applied": [] if session.dry_run else [ruling.proposal.id for ruling in ready],
        "pending": [ruling.proposal.id for ruling in waiting],
    }
    used = session.safe(review.review_id for each in ready for review in each.approvals)
    details = {**status, "reviews": used}
    if receipts:
        details["deleted"] = [*dict.fromkeys(id for each in receipts for id in each["deleted"])]
    data = {"actions": [each.proposal.action for each in rulings], **status, "receipts": receipts}
    done = [] if session.dry_run else [each.proposal for each in ready]
    data["created"] = created = [each.after[0]["id"] for each in done if each.kind == "compact"]
    if created:
        details["created"] = session.safe(created)
    return Outcome(data, [_notice(r.case, r.waits) for r in rulings if r.waits], details)


def note_review(session: Session, case: Case, review: ReviewRecord) -> dict[str, Any]:
    """Put a review in its case, and return what its audit event says. The reason stays out."""
    case.reviews.append(review.to_dict())
    ids = case.action["nodes"]
    return {
        "review_id": session.safe([review.review_id])[0],
        "reviewer": review.reviewer,
        "approved": review.approved,
        "marker": approval.is_marker(session, review),
        "signed": session.review_rules.reviewers is not None,
        "nodes": ids,
        "actions": [{"id": case.id, "kind": case.action["kind"], "nodes": ids}],
    }


def _notice(case: Case, waits: Refusal) -> Diagnostic:
    facts = {"action_id": case.id, "reasons": case.reasons}
    return {"code": waits.code, **facts, "message": waits.reason}


def _unseen(session: Session, proposal: Proposal) -> set[Subject]:
    """The withheld nodes of a deletion, if its requester is not to learn that they exist.

    A refusal would tell, so the gateway's word on them counts only once the action is applied.
    """
    if proposal.kind != "delete" or not (proposal.is_outside or "requester" in proposal.triggers):
        return set()
    doomed = [each.node for each in proposal.before]
    found = zip(doomed, nodes.verdicts(session, proposal.graph, doomed), strict=True)
    return {(node.id, node.node_class) for node, verdict in found if verdict}


def _deletions_ahead(session: Session, proposal: Proposal) -> set[str]:
    """The waiting deletions that a write would make stale."""
    if proposal.kind == "delete":
        return set()
    graph, tenant = proposal.graph, proposal.tenant
    sources = {id for node in proposal.written for id in source_ids(node.sources)}
    changed = {each.node.id for each in proposal.before}
    of_sources = deletions_of_others(session, graph, near(tenant), sources)
    return of_sources | deletions_of_others(session, graph, [tenant], changed)


def deletions_of_others(
    session: Session, graph: str, tenants: Sequence[str], ids: Collection[str]
) -> set[str]:
    """The waiting deletions of these nodes, apart from those that the actor alone asked for."""
    waiting = set[str]().union(*pending.deletions(session, graph, tenants, ids).values())
    own = (c.id for c in ledger.cases(session, ids=waiting) if c.requesters == [session.actor])
    return waiting.difference(own)


def _restrictions_ahead(session: Session, proposal: Proposal) -> bool:
    """Whether a write would make a waiting change of restrictions stale, and so call it off."""
    addresses = ((RESTRICTION, *each.row[1:4]) for each in proposal.before)
    waiting = {id for address in addresses for id in session.draft.load(address) or ()}
    return proposal.kind != "delete" and bool(waiting - {proposal.id})


def _marker_record(session: Session, case: Case, marker: str) -> ReviewRecord:
    if not session.review_rules.allow_marker:
        remedy = "record a review, or set allow_marker = true under [review] in the config"
        raise Refusal("review_required", f"approval markers are not accepted here; {remedy}")
    if not isinstance(marker, str) or not marker.strip():
        raise InvalidInput("must say who approved, or why", field="approval_marker")
    return ReviewRecord(
        review_id=approval.marker_id(session, case.id),
        reviewed_action_id=case.id,
        reviewer=session.actor,
        approved=True,
        timestamp=write_time(session.now),
        reason=session.outlet.strict.scrub([marker])[0][0],
        source_digests=case.action["source_digests"],
    )


def _admit(session: Session, case: Case, review: ReviewRecord) -> None:
    """A record that the ledger lacks is the caller's word alone, unless it is signed."""
    vouchers = (
        {review.reviewer} if session.review_rules.reviewers else {review.reviewer, session.actor}
    )
    for actor in sorted(vouchers):
        graph = case.action["graph_id"] or ""
        session.authorize(MemoryOperation.REVIEW_RECORD, graph, [(case.id, None)], actor)
    session.reviews.append(note_review(session, case, review))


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


def _leave_pending(session: Session, ruling: Ruling) -> None:
    proposal, case = ruling.proposal, ruling.case
    if proposal.kind == "delete" and case.state == ledger.OPEN:
        found = nodes.verdicts(session, proposal.graph, [each.node for each in proposal.before])
        visible = [
            each for each, verdict in zip(proposal.before, found, strict=True) if not verdict
        ]
        ledger.hold(session, case, (s for s in visible if s.node.phase in ("ephemeral", "fluid")))
    if case.state == ledger.OPEN:
        ledger.claim(session, case, proposal)
    ledger.save(session, case)


def _ask_again(session: Session, deletions: Sequence[Proposal]) -> None:
    """A deletion that was withdrawn, as another took some of its nodes, waits on for the rest."""
    gone = {each.row[:4] for deletion in deletions for each in deletion.before}
    for old in [] if session.outside else ledger.cases(session, [ledger.OPEN]):  # as committed
        tenant = old.action["tenant"] or SHARED
        now = ledger.load(session, old.id, tenant)
        if old.action["kind"] != "delete" or now is None or now.state != ledger.WITHDRAWN:
            continue
        with suppress(InvalidInput, Refusal):  # it was stale, or is a wrapped store's
            whole = proposals.rebuild(session, old.action, None, None)
            if whole.id == old.id and whole.before[0].row[:4] not in gone:
                left = [each for each in whole.before if each.row[:4] not in gone]
                rest = replace(whole, before=left).sealed(session)
                case = ledger.open_case(
                    session, rest, ledger.load(session, rest.id, tenant), old.reasons
                )
                case.requesters, case.planned = old.requesters, old.planned
                if old.planned:
                    ledger.save(session, case)
                else:
                    _leave_pending(session, Ruling(rest, case))
