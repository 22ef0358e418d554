"""What a reviewer does: list the cases, see what one would change, and give a verdict."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from phase_memory.formats.values import write_time
from phase_memory.lifecycle.actions import applying, approval, diffs, given, ledger
from phase_memory.lifecycle.actions.ledger import Case
from phase_memory.lifecycle.actions.proposals import Action, Proposal
from phase_memory.lifecycle.actions.review_records import read_review
from phase_memory.lifecycle.stored import nodes
from phase_memory.lifecycle.stored.session import Session
from phase_memory.lifecycle.stored.shelves import SHARED
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import Record
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import ReviewRecord
from phase_memory.recall.outlet import REDACTED

if TYPE_CHECKING:
    from phase_memory.lifecycle.signatures import SigningKey


class _Remembered(NamedTuple):
    """Stands in for a wrapped store, with the item as it was when the change was asked for."""

    name: str
    item: Record | None

    def fetch(self, tenant: str | None, id: str) -> Record | None:
        return self.item

    def replace(self, tenant: str | None, id: str, record: Record | None) -> Sequence[str]:
        raise AssertionError("reviewing changes no item")


def list_reviews(session: Session, graph: str | None, settled: bool) -> Outcome:
    found = ledger.cases(session, ledger.STATES if settled else [ledger.OPEN])
    graphs = {case.action["graph_id"] for case in found} if graph is None else {graph}
    graphs = {each for each in graphs if all(session.ask(session.request.operation, each or ""))}
    found = [case for case in found if case.action["graph_id"] in graphs]
    cases = {case.id: _summary(session, case, _proposal(session, case)) for case in found}
    data = {
        "actions": [case.action for case in found],
        "status": {id: summary["status"] for id, summary in cases.items()},
        "cases": cases,
    }
    return Outcome(data, [], {"listed": len(found)})


def show_review(session: Session, named: Mapping[str, Any] | str) -> Outcome:
    case = ledger.find(session, given.read_action(session, named)["id"])
    applying.describe(session, [case.action])
    session.authorize(MemoryOperation.EVENT_READ, case.action["graph_id"] or "")
    if session.raw:
        session.authorize(MemoryOperation.MEMORY_REVEAL, case.action["graph_id"] or "")
    proposal = _proposal(session, case)
    changes, withheld = diffs.changes(session, proposal) if proposal else ([], False)
    # A reviewer's words may quote the nodes, so they show only where those do.
    readable = session.raw or (not withheld and (proposal or _is_readable(session, case)))
    reviews = [
        r | {"reason": r["reason"] if readable or not r["reason"] else REDACTED}
        for r in case.reviews
    ]
    for review in [] if session.raw else reviews:
        review |= session.outlet.scrub([{k: review[k] for k in ("reason", "obligations")}], str)[0]
    scrubbed = session.outlet.scrubbed_kinds()
    data = {
        "action": case.action,
        **_summary(session, case, proposal),
        "reviews": reviews,
        "changes": changes,
        "diff": [line for change in changes for line in diffs.as_lines(**change)],
        "exact": not withheld and not scrubbed,
    }
    return Outcome(data, [], {"scrubbed": scrubbed})


def record_review(
    session: Session,
    named: Mapping[str, Any] | str,
    approved: bool,
    reason: str,
    obligations: Sequence[str],
    signing_key: "SigningKey | None",
) -> Outcome:
    if not isinstance(approved, bool):
        raise InvalidInput("must be True or False", field="approved")
    action = given.read_action(session, named)
    applying.describe(session, [action])
    session.about.update(reviewer=session.actor, approved=approved, marker=False)
    session.verify_writable(action["tenant"] or SHARED, f"action {approval.short(action['id'])}")
    session.authorize(session.request.operation, action["graph_id"] or "", [(action["id"], None)])
    case = _case_to_review(session, action, approved)
    review = ReviewRecord(
        reviewed_action_id=case.id,
        reviewer=session.actor,
        approved=approved,
        timestamp=write_time(session.now),
        source_digests=action["source_digests"],
    )
    review = read_review(review.to_dict() | {"reason": reason, "obligations": obligations})
    (reason, *names), _ = session.outlet.strict.scrub([review.reason, *review.obligations])
    review = replace(review, reason=reason, obligations=tuple(names))
    if signing_key is not None:
        from phase_memory.lifecycle.signatures import sign_review

        review = sign_review(review, signing_key)
    approval.verify_review(session, _for_any_applier(case), review)
    session.about.update(applying.note_review(session, case, review))
    session.obligations += review.obligations
    case.state = ledger.OPEN if approved else ledger.REJECTED
    if not approved:
        ledger.release(session, case)
    data = {"review": review.to_dict(), "actions": [case.action]}
    if not approved and "deleted_content" in case.reasons:
        # Nothing else could erase this copy, as the node that it was of is gone already.
        ledger.close(session, case, ledger.REJECTED)
        return Outcome(data, [], {"deleted": []})
    ledger.save(session, case)
    return Outcome(data, [], {})


def _case_to_review(session: Session, action: Action, approved: bool) -> Case:
    """A stale action can be rejected, which closes it, and cannot be approved."""
    case = next(iter(ledger.cases(session, ids=[action["id"]])), None)
    if case and not approved and case.state in (ledger.OPEN, ledger.REJECTED):
        return case
    proposal = _current(session, action, case)
    reasons = approval.review_reasons(session, proposal, case, False)
    return ledger.open_case(session, proposal, case, reasons or (case.reasons if case else []))


def _for_any_applier(case: Case) -> Case:
    """With no requester yet, whoever applies the action will count as one, and not the caller."""
    return replace(case, requesters=case.requesters or [""])


def _current(session: Session, action: Action, case: Case | None) -> Proposal:
    if case and "outside" in action["parameters"]:
        session = replace(session, outside=_Remembered(action["graph_id"], case.present))
    return given.current(session, action)


def _proposal(session: Session, case: Case) -> Proposal | None:
    """None once the action no longer fits the store."""
    if case.state in (ledger.OPEN, ledger.REJECTED):
        with suppress(Refusal):
            return _current(session, case.action, case)
    return None


def _is_readable(session: Session, case: Case) -> bool:
    graph, ids = case.action["graph_id"] or "", case.action["nodes"]
    found = nodes.resolve(session, graph, [case.action["tenant"] or SHARED], ids)
    return len(found) == len(ids) and not any(
        nodes.verdicts(session, graph, [s.node for s in found])
    )


def _summary(session: Session, case: Case, proposal: Proposal | None) -> dict[str, Any]:
    status = case.state
    if status == ledger.OPEN:
        status = approval.standing(session, _for_any_applier(case)) if proposal else "stale"
    return {
        "status": status,
        "requesters": case.requesters,
        "requested_at": case.requested_at,
        "reasons": case.reasons,
    }
