"""From what a caller asks for, or hands back, to proposals and their rulings."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from phase_memory.digest import action_id
from phase_memory.formats import values
from phase_memory.lifecycle import applying, approval, ledger, nodes, proposals, records
from phase_memory.lifecycle.nodes import Stored
from phase_memory.lifecycle.proposals import OPERATIONS, Action, Proposal
from phase_memory.lifecycle.session import Session, near
from phase_memory.lifecycle.shelves import SHARED
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal, choices
from phase_memory.model.node import Record
from phase_memory.model.review import ReviewRecord

Actions = Iterable[Mapping[str, Any] | str] | Mapping[str, Any] | str
Reviews = Iterable[ReviewRecord | Mapping[str, Any]]


def submit(session: Session, proposal: Proposal, marker: str | None = None) -> Outcome:
    """Apply it if it may be, and otherwise leave it pending. A rejection stands."""
    applying.describe(session, [proposal.action])
    ruling = applying.decide(session, proposal, marker=marker, requested=True)
    # A rejection that erased the proposed text can be lifted only once that is in the ledger again.
    refiled = proposal.content is not None and not ruling.case.position
    rejected = ruling.waits and ruling.waits.code == "review_rejected" and not refiled
    if ruling.waits and (marker is not None or rejected):
        raise ruling.waits
    return applying.conclude(session, [ruling])


def target(session: Session, graph: str, id: Any, *, readable: bool = False) -> Stored:
    id = values.read_field(values.read_name, id, "node_id")
    session.about.setdefault("nodes", []).extend(session.safe([id]))
    if session.outside:
        return proposals.fetch_outside(session, session.tenant, id)
    stored = nodes.find(session, graph, id)
    if readable and any(nodes.verdicts(session, graph, [stored.node])):
        raise Refusal("node_withheld", f"{session.name(id)} is withheld; `explain` says why")
    return stored


def compact(session: Session, graph: str, ids: Iterable[str], summary: str | None) -> Proposal:
    sources = [target(session, graph, id, readable=True) for id in values.read_list(ids)]
    if summary is not None:
        if not values.read_field(values.read_string, summary, "summary").strip():
            raise InvalidInput("is empty; give a text, or None to merge the texts", field="summary")
        if session.scrubs_writes:
            summary = session.outlet.strict.scrub([summary])[0][0]
    return proposals.compact(session, sources, summary)


def refresh(
    session: Session, stored: Stored, text: str | None, fields: Record | None, restore: int | None
) -> Proposal:
    changes = records.plain({} if fields is None else fields, "fields")
    if "id" in changes and changes["id"] is None:
        raise InvalidInput("cannot be removed", field="id")
    if text is not None:
        changes["text"] = values.read_field(values.read_string, text, "text")
    if restore is None and not changes:
        return proposals.refresh(session, stored, None, renew=True)
    base = stored if restore is None else nodes.at_revision(session, stored, restore)
    # Otherwise an edit could bring a withheld revision's text under the present, looser class.
    if (
        changes
        and base is not stored
        and any(nodes.verdicts(session, stored.row.graph, [base.node]))
    ):
        raise Refusal(
            "node_withheld", "that revision is withheld; restore it without other changes"
        )
    record = records.edited(base.record, changes, session.layout)
    record = records.settled(record, stored.row.tenant, session.layout)
    if "derived_from" in changes and "source_classes" not in changes:
        record = records.restate(record, {"source_classes": None}, session.layout)
        record = with_source_classes(session, stored.row.graph, record)
    record, edit = replacement(session, base, record), [restore, changes]
    return proposals.refresh(
        session, stored, record, renew=True, edit=session.outlet.key.content_digest(edit)
    )


def overwrite(session: Session, stored: Stored, item: Record) -> Proposal:
    """A wrapped store's item is replaced whole."""
    tenant, id = stored.row[2:4]
    record = records.stored_node(records.plain(item, "item"), id, tenant, records.READER.layout)
    return proposals.refresh(session, stored, replacement(session, stored, record), renew=False)


def replacement(session: Session, old: Stored, record: dict[str, Any]) -> dict[str, Any]:
    records.verify_no_new_placeholder(old.record, record)
    if records.without_secrets(old.record, session.outlet.strictly()) != old.record:
        records.verify_no_placeholder_in_new_text(old.record, record)
    return records.without_secrets(record, session.outlet) if session.scrubs_writes else record


def with_source_classes(session: Session, graph: str, record: dict[str, Any]) -> dict[str, Any]:
    node = records.read_node(record)
    known = nodes.ancestors(session, graph, near(node.node_class.tenant or SHARED), [node])
    saved = nodes.source_classes(node, {each.row[2:4]: each.node for each in known})
    return record | {"source_classes": saved} if saved else record


def apply(session: Session, given: Actions, reviews: Reviews, marker: str | None) -> Outcome:
    """All of the actions or none."""
    listed = [given] if isinstance(given, str | Mapping) else _listed(given, "actions")
    actions = list({a["id"]: a for a in (read_action(session, each) for each in listed)}.values())
    if session.outside and len(actions) > 1:
        raise InvalidInput("a wrapped store cannot undo a change; apply its actions one at a time")
    applying.describe(session, actions)
    for graph in sorted({action["graph_id"] or "" for action in actions} - {""}):
        if session.authorize(session.request.operation, graph):
            session.granted = [*session.granted, "review"]
    carried = [
        approval.read_review(r, f"reviews[{at}]")
        for at, r in enumerate(_listed(reviews, "reviews"))
    ]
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


def read_action(session: Session, given: Mapping[str, Any] | str) -> Action:
    """An action, or the one in the ledger that an id names. Its own `id` is not believed."""
    if isinstance(given, str):
        return ledger.find(session, given).action
    action = records.plain(given, "action")
    for name, types in _ACTION_FIELDS.items():
        if name not in action or not isinstance(action[name], types):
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
