"""The actions that wait for a review, as far as a log can tell. The store's ledger knows better."""

from collections.abc import Sequence
from typing import NamedTuple

from phase_memory.audit.query import Entry
from phase_memory.model.review import OPEN, Case


class Waiting(NamedTuple):
    id: str
    since: str
    requesters: Sequence[str]
    graph: str
    kind: str
    nodes: list[object]
    has_approval: bool = False

    @classmethod
    def of(cls, case: Case) -> "Waiting":
        approvals = {each["review_id"] for each in case.reviews if each["approved"]}
        graph, kind, nodes = (case.action[name] for name in ("graph_id", "kind", "nodes"))
        since, is_approved = case.requested_at or "", bool(approvals.difference(case.used))
        return cls(case.id, since, case.requesters, graph or "", kind, nodes, is_approved)


def note_requests(waiting: dict[str, Waiting], entry: Entry) -> None:
    """Add the actions that an operation left pending."""
    if entry.text("stage") != "done" or entry.get("dry_run"):
        return
    pending = set(map(str, entry.items("details", "pending")))
    time, actor, graph = map(entry.text, ("timestamp", "actor", "graph_id"))
    for action in entry.records("details", "actions") if pending else ():
        if (id := str(action.get("id"))) in pending and id not in waiting:
            nodes = nodes if isinstance(nodes := action.get("nodes"), list) else []
            waiting[id] = Waiting(id, time, [actor], graph, str(action.get("kind")), nodes)


def note_outcomes(waiting: dict[str, Waiting], entry: Entry) -> None:
    """Take out those that an operation applied, rejected or withdrew, and mark an approval."""
    if not waiting or entry.text("stage") != "done" or entry.get("dry_run"):
        return
    closed = [*entry.items("details", "applied"), *entry.items("details", "withdrawn")]
    for case in entry.records("details", "store", "cases"):
        if case.get("state") != OPEN and isinstance(action := case.get("action"), dict):
            closed.append(action.get("id"))
    reviewed, approved = entry.text("planned_action_id"), entry.get("details", "approved")
    if approved is False:
        closed.append(reviewed)
    elif approved is True and reviewed in waiting:
        waiting[reviewed] = waiting[reviewed]._replace(has_approval=True)
    for id in closed:
        waiting.pop(str(id), None)
