"""Actions that a caller hands back. Nothing in one is believed: it is built again and compared."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from phase_memory.changes import applying, proposals
from phase_memory.changes.applying import Decided
from phase_memory.changes.proposals import OPERATIONS, Proposal
from phase_memory.digest import action_id
from phase_memory.model.errors import InvalidInput, Refusal, choices
from phase_memory.model.node import Record
from phase_memory.model.review import APPLIED, REJECTED, Action, ReviewRecord
from phase_memory.policy.review import short, stale
from phase_memory.policy.review_records import read_action_fields, read_review
from phase_memory.store import ledger, records
from phase_memory.store.rows import SHARED
from phase_memory.store.transaction import Transaction

Actions = Iterable[Mapping[str, Any] | str] | Mapping[str, Any] | str
Reviews = Iterable[ReviewRecord | Mapping[str, Any]]

_WITH_CONTENT = ("add", "label", "profile", *proposals.CROSS_STORE)


def read_actions(tx: Transaction, passed: Actions) -> list[Action]:
    given = [passed] if isinstance(passed, str | Mapping) else listed(passed, "actions")
    actions = list({a["id"]: a for a in (read_action(tx, each) for each in given)}.values())
    applying.describe(tx, actions)
    for action in actions:
        tx.check_writable(action["tenant"] or SHARED, f"action {short(action['id'])}")
    return actions


def backend_of(actions: Sequence[Action]) -> str | None:
    """The backend that all of them are for. None if they are for our own store."""
    if actions[1:] and any(each["kind"] in proposals.CROSS_STORE for each in actions):
        raise InvalidInput("one of these actions reaches several stores; apply it by itself")
    targets = {each["graph_id"] if "outside" in each["parameters"] else None for each in actions}
    if len(targets) > 1:
        raise InvalidInput("these actions are for several systems; apply each backend's apart")
    return next(iter(targets), None)


def decide(
    tx: Transaction,
    actions: Sequence[Action],
    reviews: Reviews,
    marker: str | None,
    rebuild: Callable[[Action], Proposal] | None = None,
) -> list[Decided]:
    """Raises unless every action may be applied."""
    rebuild = rebuild or partial(current, tx)
    for graph in sorted({action["graph_id"] or "" for action in actions} - {""}):
        if tx.authorize(tx.request.operation, graph):
            tx.granted = [*tx.granted, "review"]
    carried = [read_review(r, f"reviews[{at}]") for at, r in enumerate(listed(reviews, "reviews"))]
    ids = {action["id"] for action in actions}
    others = [review for review in carried if review.reviewed_action_id not in ids]
    ready = []
    for action in actions:
        unreviewed = all(review.reviewed_action_id != action["id"] for review in carried)
        try:
            decided = applying.decide(tx, rebuild(action), carried, marker)
            if decided.waits:
                raise decided.waits
        except Refusal as refusal:
            if others and unreviewed and refusal.code in ("review_required", "review_stale"):
                raise _mismatch(action, others) from None
            raise
        ready.append(decided)
    return ready


def current(tx: Transaction, action: Action, item: Record | None = None) -> Proposal:
    """The action built again from the store. Raises unless it is still the same one.

    `item` is the backend's, for an action that is in no ledger.
    """
    id, tenant = action["id"], action["tenant"] or SHARED
    tx.check_writable(tenant, f"action {short(id)}")
    case = ledger.load(tx, id, tenant)
    content = case.content if case else None
    refusal = stale(id)
    if case and case.state == APPLIED:
        refusal = Refusal("review_used", f"action {short(id)} has been applied already")
    elif case and case.state == REJECTED and content is None and action["content_digest"]:
        remedy = "was rejected, and its text erased; to have it reviewed anew, ask for it again"
        refusal = Refusal("review_rejected", f"action {short(id)} {remedy}")
    elif case is None and action["content_digest"] is not None:
        remedy = "is not in the ledger, which keeps an action's text; ask for the change again"
        refusal = Refusal("review_required", f"action {short(id)} {remedy}")
    if content is None and (action["content_digest"] or action["kind"] in _WITH_CONTENT):
        raise refusal
    try:
        proposal = proposals.rebuild(tx, action, content, (case and case.present) or item)
    except InvalidInput:
        raise refusal from None
    if proposal.id != id and proposal.action["source_digests"] == action["source_digests"]:
        remedy = "is not as it was planned, so no review can fit it; pass it on unchanged"
        raise Refusal("review_required", f"action {short(id)} {remedy}")
    if proposal.id != id:
        raise refusal
    return proposal


def read_action(tx: Transaction, passed: Mapping[str, Any] | str) -> Action:
    """An action, or the one in the ledger that an id names. Its own `id` is not believed."""
    if isinstance(passed, str):
        return ledger.find(tx, passed).action
    action = read_action_fields(records.plain(passed, "action"))
    if action["kind"] not in OPERATIONS:
        raise InvalidInput(f"is unknown; {choices(action['kind'], OPERATIONS)}", "action", "kind")
    if tx.about.get("queue_only"):  # a made-up action would reach nodes that are in no queue
        return ledger.find(tx, action_id(action)).action
    return action | {"id": action_id(action)}


def listed(items: Any, name: str) -> list[Any]:
    if isinstance(items, ReviewRecord | Mapping):
        return [items]
    if not isinstance(items, Iterable):
        raise InvalidInput(f"must be a list, not {type(items).__name__}", field=name)
    return list(items)


def _mismatch(action: Action, others: Sequence[ReviewRecord]) -> Refusal:
    digests = action["source_digests"]
    for theirs in (review.source_digests for review in others):
        if theirs.keys() == digests.keys() and theirs != digests:
            return stale(action["id"])
    problem = "is not the one that was reviewed; get a review of this very action"
    return Refusal("review_mismatch", f"action {short(action['id'])} {problem}")
