"""Whether an action needs a review, and whether it has one that counts."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from phase_memory.changes.proposals import OPERATIONS, Proposal
from phase_memory.formats import values
from phase_memory.model.errors import Refusal
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import ReviewRecord
from phase_memory.policy.profile import ALWAYS_REVIEWED, TRIGGERS
from phase_memory.store import nodes
from phase_memory.store.ledger import OPEN, REJECTED, Case
from phase_memory.store.transaction import Subject, Transaction

_CLOCK_SKEW = timedelta(minutes=5)
_WHY = TRIGGERS | ALWAYS_REVIEWED


def short(action_id: str) -> str:
    return action_id.removeprefix("action:")[:12]


def explain(reasons: Iterable[str]) -> str:
    return ", and ".join(_WHY[reason] for reason in reasons)


def questions(proposal: Proposal) -> list[tuple[MemoryOperation, list[Subject]]]:
    """What a gateway must allow. An edit that stabilizes or archives is asked as that too."""
    touched = [each.node for each in proposal.before] + proposal.written
    subjects: list[Subject] = [*dict.fromkeys((node.id, node.node_class) for node in touched)]
    also = (
        sorted(proposal.triggers & {"stabilize", "archive"}) if proposal.kind == "refresh" else []
    )
    return [(OPERATIONS[kind], subjects or [(None, None)]) for kind in (proposal.kind, *also)]


def review_reasons(
    tx: Transaction, proposal: Proposal, case: Case | None, asked: bool
) -> list[str]:
    """Why it needs a review, if it does. `asked` is whether the gateway wants one."""
    found = proposal.triggers & (tx.profile(proposal.graph).reviewed | ALWAYS_REVIEWED.keys())
    if any(nodes.verdicts(tx, proposal.graph, [each.node for each in proposal.before])):
        found.add("withheld_node")
    if asked:
        found.add("gateway")
    # What held for the requester is not waived because someone else applies the action.
    if case and case.state in (OPEN, REJECTED) and not case.planned:
        found.update(case.reasons)
    return [reason for reason in _WHY if reason in found]


def is_rejected(tx: Transaction, case: Case, carried: Sequence[ReviewRecord] = ()) -> bool:
    counted = _in_order(tx, case, carried)
    return bool(counted) and not counted[-1].approved


def verify_approval(
    tx: Transaction, case: Case, carried: Sequence[ReviewRecord] = ()
) -> list[ReviewRecord]:
    """The approvals that let the action through. `carried` are records that the ledger lacks."""
    name = short(case.id)
    if is_rejected(tx, case, carried):
        raise Refusal(
            "review_rejected", f"action {name} was rejected; only a later approval lifts that"
        )
    counted = _in_order(tx, case, carried)
    since = max((at + 1 for at, review in enumerate(counted) if not review.approved), default=0)
    approvals = counted[since:] or [r for r in (*case.records, *carried) if not _counts(tx, r)]
    refusal = Refusal(
        "review_required",
        f"action {name} needs a review, as {explain(case.reasons) or 'it was put under review'}; "
        f"have someone run `phase-memory review approve {name}`",
    )
    valid = []
    for review in approvals:
        try:
            verify_review(tx, case, review)
            valid.append(review)
        except Refusal as latest:
            refusal = latest
    if not valid:
        raise refusal
    return valid


def standing(tx: Transaction, case: Case) -> str:
    """`approved`, `rejected`, or `pending` for want of an approval that counts."""
    with suppress(Refusal):
        verify_approval(tx, case)
        return "approved"
    return "rejected" if is_rejected(tx, case) else "pending"


def verify_review(tx: Transaction, case: Case, review: ReviewRecord) -> None:
    rules, name = tx.review_rules, short(case.id)
    if not _counts(tx, review):
        remedy = "sign it (--key) with a key that [review.reviewers] lists for the reviewer"
        raise Refusal("review_unsigned", f"the review of action {name} does not count; {remedy}")
    if not review.approved:
        return
    if review.review_id in case.used:
        raise Refusal("review_used", f"the approval of action {name} was used; get a new one")
    if review.source_digests and review.source_digests != case.action["source_digests"]:
        raise stale(case.id)
    age = tx.now - _time(review)
    if age < -_CLOCK_SKEW or (rules.expires_after is not None and age > rules.expires_after):
        problem = "is older than [review] expires_after, or is dated in the future"
        raise Refusal("review_expired", f"the approval of action {name} {problem}; get a new one")
    is_own = review.reviewer in (case.requesters or [tx.actor])
    if is_own and not rules.allow_self_review and not is_marker(tx, review):
        raise Refusal(
            "review_by_requester",
            f"whoever asked for action {name} cannot approve it; have someone else do so, or if "
            "you work alone, set allow_self_review = true under [review] in the config",
        )


def stale(action_id: str) -> Refusal:
    problem = "is for content that has since changed; ask for it again, and review that"
    return Refusal("review_stale", f"action {short(action_id)} {problem}")


def marker_id(tx: Transaction, action_id: str) -> str:
    """Made from the operation's id, which no caller knows beforehand, so none can forge it."""
    return f"marker:{tx.operation_id.removeprefix('op:')}:{short(action_id)}"


def is_marker(tx: Transaction, review: ReviewRecord) -> bool:
    return review.review_id == marker_id(tx, review.reviewed_action_id)


def _time(review: ReviewRecord) -> datetime:
    time = values.read_time(review.timestamp)
    assert time is not None
    return time


def _counts(tx: Transaction, review: ReviewRecord) -> bool:
    if (reviewers := tx.review_rules.reviewers) is None:
        return True
    from phase_memory.policy.review_records import is_signed

    return is_signed(review, reviewers.get(review.reviewer, ()))


def _in_order(tx: Transaction, case: Case, carried: Sequence[ReviewRecord]) -> list[ReviewRecord]:
    """The ledger's order holds. A carried record goes by its time; a rejection wins a tie."""
    # A rejection in the ledger counted when it was made, and stays when its reviewer's key goes.
    ordered = [each for each in case.records if not each.approved or _counts(tx, each)]
    for review in filter(lambda each: _counts(tx, each), carried):
        rank = (_time(review), not review.approved)
        later = [at for at, each in enumerate(ordered) if (_time(each), not each.approved) > rank]
        ordered.insert(later[0] if later else len(ordered), review)
    return ordered
