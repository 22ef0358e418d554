"""Actions that a caller hands back. Nothing in one is believed: it is built again and compared."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from phase_memory.changes import applying, proposals
from phase_memory.changes.proposals import OPERATIONS, Action, Proposal
from phase_memory.digest import action_id
from phase_memory.formats import values
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal, choices
from phase_memory.model.limits import MAX_SETTINGS_BYTES
from phase_memory.model.review import ReviewRecord
from phase_memory.policy import review as approval
from phase_memory.policy.profile import read_table
from phase_memory.store import ledger, records
from phase_memory.store.rows import SHARED
from phase_memory.store.transaction import Transaction

Actions = Iterable[Mapping[str, Any] | str] | Mapping[str, Any] | str
Reviews = Iterable[ReviewRecord | Mapping[str, Any]]


def apply(tx: Transaction, passed: Actions, reviews: Reviews, marker: str | None) -> Outcome:
    """All of the actions or none."""
    listed = [passed] if isinstance(passed, str | Mapping) else _listed(passed, "actions")
    actions = list({a["id"]: a for a in (read_action(tx, each) for each in listed)}.values())
    if tx.outside and len(actions) > 1:
        raise InvalidInput("a wrapped store cannot undo a change; apply its actions one at a time")
    applying.describe(tx, actions)
    for graph in sorted({action["graph_id"] or "" for action in actions} - {""}):
        if tx.authorize(tx.request.operation, graph):
            tx.granted = [*tx.granted, "review"]
    carried = [read_review(r, f"reviews[{at}]") for at, r in enumerate(_listed(reviews, "reviews"))]
    ids = {action["id"] for action in actions}
    strays = [review for review in carried if review.reviewed_action_id not in ids]
    rulings = []
    for action in actions:
        unreviewed = all(review.reviewed_action_id != action["id"] for review in carried)
        try:
            ruling = applying.decide(tx, current(tx, action), carried, marker)
            if ruling.waits:
                raise ruling.waits
        except Refusal as refusal:
            if strays and unreviewed and refusal.code in ("review_required", "review_stale"):
                raise _mismatch(action, strays) from None
            raise
        rulings.append(ruling)
    return applying.conclude(tx, rulings)


def current(tx: Transaction, action: Action) -> Proposal:
    """The action built again from the store. Raises unless it is still the same one."""
    id, tenant = action["id"], action["tenant"] or SHARED
    tx.verify_writable(tenant, f"action {approval.short(id)}")
    outside = tx.outside.name if tx.outside else None
    if outside != (action["graph_id"] if "outside" in action["parameters"] else None):
        problem = "is for another store; a wrapped store's actions are applied by its wrapper"
        raise InvalidInput(f"action {approval.short(id)} {problem}")
    case = ledger.load(tx, id, tenant)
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
        proposal = proposals.rebuild(tx, action, content, case.present if case else None)
    except InvalidInput:
        raise refusal from None
    if proposal.id != id and proposal.action["source_digests"] == action["source_digests"]:
        remedy = "is not as it was planned, so no review can fit it; pass it on unchanged"
        raise Refusal("review_required", f"action {approval.short(id)} {remedy}")
    if proposal.id != id:
        raise refusal
    return proposal


def read_action(tx: Transaction, passed: Mapping[str, Any] | str) -> Action:
    """An action, or the one in the ledger that an id names. Its own `id` is not believed."""
    if isinstance(passed, str):
        return ledger.find(tx, passed).action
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


def read_review(given: ReviewRecord | Mapping[str, Any], place: str = "review") -> ReviewRecord:
    fields = read_table(
        given.to_dict() if isinstance(given, ReviewRecord) else given, _FIELDS, place
    )
    for name in ("review_id", "reviewed_action_id", "reviewer", "approved", "timestamp"):
        if name not in fields:
            raise InvalidInput("is missing", place, name)
    review = ReviewRecord(**fields)
    if len("".join([review.reason, *review.obligations]).encode()) > MAX_SETTINGS_BYTES:
        limit = f"{MAX_SETTINGS_BYTES >> 20} MiB, which is the limit"
        raise InvalidInput(f"its reason and obligations are over {limit}; shorten them", place)
    return review


def _verdict(value: Any) -> bool:
    if isinstance(value, str) and not value.strip():
        raise InvalidInput("is empty; give true or false")
    return values.read_flag(value)


def _timestamp(value: Any) -> str:
    if (time := values.read_time(value)) is None:
        raise InvalidInput("is empty")
    return value if isinstance(value, str) else values.write_time(time)


def _digests(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise InvalidInput("must be the action's source_digests")
    return {values.read_name(id): values.read_string(digest) for id, digest in value.items()}


_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("review_id", "reviewed_action_id", "reviewer"), values.read_name),
    **dict.fromkeys(("reason", "signature"), values.read_string),
    "approved": _verdict,
    "timestamp": _timestamp,
    "obligations": lambda names: tuple(map(values.read_name, values.read_list(names))),
    "source_digests": _digests,
}
