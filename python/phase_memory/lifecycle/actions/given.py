"""Actions that a caller hands back. Nothing in one is believed: it is built again and compared."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from phase_memory.digest import action_id
from phase_memory.lifecycle.actions import applying, approval, ledger, proposals
from phase_memory.lifecycle.actions.proposals import OPERATIONS, Action, Proposal
from phase_memory.lifecycle.actions.review_records import read_review
from phase_memory.lifecycle.stored import records
from phase_memory.lifecycle.stored.session import Session
from phase_memory.lifecycle.stored.shelves import SHARED
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal, choices
from phase_memory.model.review import ReviewRecord

Actions = Iterable[Mapping[str, Any] | str] | Mapping[str, Any] | str
Reviews = Iterable[ReviewRecord | Mapping[str, Any]]


def apply(session: Session, passed: Actions, reviews: Reviews, marker: str | None) -> Outcome:
    """All of the actions or none."""
    listed = [passed] if isinstance(passed, str | Mapping) else _listed(passed, "actions")
    actions = list({a["id"]: a for a in (read_action(session, each) for each in listed)}.values())
    if session.outside and len(actions) > 1:
        raise InvalidInput("a wrapped store cannot undo a change; apply its actions one at a time")
    applying.describe(session, actions)
    for graph in sorted({action["graph_id"] or "" for action in actions} - {""}):
        if session.authorize(session.request.operation, graph):
            session.granted = [*session.granted, "review"]
    carried = [read_review(r, f"reviews[{at}]") for at, r in enumerate(_listed(reviews, "reviews"))]
    ids = {action["id"] for action in actions}
    strays = [review for review in carried if review.reviewed_action_id not in ids]
    rulings = []
    for action in actions:
        unreviewed = all(review.reviewed_action_id != action["id"] for review in carried)
        try:
            ruling = applying.decide(session, current(session, action), carried, marker)
            if ruling.waits:
                raise ruling.waits
        except Refusal as refusal:
            if strays and unreviewed and refusal.code in ("review_required", "review_stale"):
                raise _mismatch(action, strays) from None
            raise
        rulings.append(ruling)
    return applying.conclude(session, rulings)


def current(session: Session, action: Action) -> Proposal:
    """The action built again from the store. Raises unless it is still the same one."""
    id, tenant = action["id"], action["tenant"] or SHARED
    session.verify_writable(tenant, f"action {approval.short(id)}")
    outside = session.outside.name if session.outside else None
    if outside != (action["graph_id"] if "outside" in action["parameters"] else None):
        problem = "is for another store; a wrapped store's actions are applied by its wrapper"
        raise InvalidInput(f"action {approval.short(id)} {problem}")
    case = ledger.load(session, id, tenant)
    content = case.content if case else None
    refusal = approval.stale(id)
    if case and case.state == ledger.APPLIED:
        refusal = Refusal("review_used", f"action {approval.short(id)} has been applied already")
    elif case and case.state == ledger.REJECTED and content is None and action["content_digest"]:
        remedy = "was rejected, and its text erased; to have it reviewed anew, ask for it again"
        refusal = Refusal("review_rejected", f"action {approval.short(id)} {remedy}")
    elif case is None and action["content_digest"] is not None:
        remedy = "is not in the ledger, which keeps an action's text; ask for the change again"
        refusal = Refusal("review_required", f"action {approval.short(id)} {remedy}")
    if content is None and (action["content_digest"] or action["kind"] in ("add", "profile")):
        raise refusal
    try:
        proposal = proposals.rebuild(session, action, content, case.present if case else None)
    except InvalidInput:
        raise refusal from None
    if proposal.id != id and proposal.action["source_digests"] == action["source_digests"]:
        remedy = "is not as it was planned, so no review can fit it; pass it on unchanged"
        raise Refusal("review_required", f"action {approval.short(id)} {remedy}")
    if proposal.id != id:
        raise refusal
    return proposal


def read_action(session: Session, passed: Mapping[str, Any] | str) -> Action:
    """An action, or the one in the ledger that an id names. Its own `id` is not believed."""
    if isinstance(passed, str):
        return ledger.find(session, passed).action
    # Some writers of JSON leave out what is null.
    action: Action = {**dict.fromkeys(_ACTION_FIELDS), **records.plain(passed, "action")}
    for name, types in _ACTION_FIELDS.items():
        if not isinstance(action[name], types):
            raise InvalidInput(
                "is missing or changed; pass the action on as it was", "action", name
            )
    if action["kind"] not in OPERATIONS:
        raise InvalidInput(f"is unknown; {choices(action['kind'], OPERATIONS)}", "action", "kind")
    if not all(isinstance(id, str) for id in action["nodes"]):
        raise InvalidInput("must be a list of ids", "action", "nodes")
    return action | {"id": action_id(action)}


_ACTION_FIELDS: dict[str, Any] = {
    "kind": str,
    "graph_id": str | None,
    "tenant": str | None,
    "nodes": list,
    "parameters": dict,
    "source_digests": dict,
    "content_digest": str | None,
}


def _listed(items: Any, name: str) -> list[Any]:
    if isinstance(items, ReviewRecord | Mapping):
        return [items]
    if not isinstance(items, Iterable):
        raise InvalidInput(f"must be a list, not {type(items).__name__}", field=name)
    return list(items)


def _mismatch(action: Action, strays: Sequence[ReviewRecord]) -> Refusal:
    digests = action["source_digests"]
    for theirs in (review.source_digests for review in strays):
        if theirs.keys() == digests.keys() and theirs != digests:
            return approval.stale(action["id"])
    problem = "is not the one that was reviewed; get a review of this very action"
    return Refusal("review_mismatch", f"action {approval.short(action['id'])} {problem}")
