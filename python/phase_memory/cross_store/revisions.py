"""What an undo puts back: the last revision that is good, with the restrictions added since.

Planted revisions stay among a memory's earlier ones. So each undo marks them in the history, and
no other undo then takes one of them for the good revision that was overwritten.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from phase_memory.cross_store.planted import Place
from phase_memory.formats.layout import Layout
from phase_memory.formats.values import read_list, write_time
from phase_memory.model.node import DEFAULT_ZONE, Node, Record
from phase_memory.store import origins, records
from phase_memory.store.origins import Written
from phase_memory.store.transaction import Transaction


class Mark(NamedTuple):
    """The write at this position of the history made a planted revision of a memory."""

    graph: str
    tenant: str
    name: str
    position: int
    is_own: bool
    """False for a good write that only kept what was planted."""

    @property
    def place(self) -> Place:
        return self.graph, self.tenant, self.name


def remember(tx: Transaction, marks: Iterable[Mark]) -> None:
    groups = defaultdict(list)
    for graph, tenant, *mark in marks:
        groups[graph, tenant].append(mark)
    for (graph, tenant), undone in groups.items():
        tx.remember(graph, tenant, "undo", nodes=[], **origins.facts(tx, tx.origin, undone=undone))


class Revisions:
    """The revisions of each memory in a history. `waiting` are the marks of unapplied undos."""

    def __init__(self, history: Iterable[Written], waiting: Iterable[Mark] = ()) -> None:
        self._marks = {(mark.name, mark.position): mark.is_own for mark in waiting}
        self._writes: dict[Place, dict[int, Written]] = defaultdict(dict)
        deleted_at: dict[Place, int] = {}
        large: dict[int, Written] = {}
        for write in history:
            self._marks.update({(name, at): is_own for name, at, is_own in write.undone})
            if write.names is None:
                large[write.position] = write
            for name in write.names or ():
                place = write.graph, write.tenant, name
                if write.kind == "delete":
                    self._writes.pop(place, None)
                    deleted_at[place] = write.position
                elif write.kind != "label" or write.replaced:  # a backend's label is no revision
                    self._writes[place][write.revision_of(name) or 0] = write
        for name, position in self._marks:  # a large import's nodes are named only in marks
            if imported := large.get(position):
                place = imported.graph, imported.tenant, name
                if deleted_at.get(place, 0) < position:
                    self._writes[place][1] = imported

    def is_undone(self, name: str, position: int) -> bool:
        return (name, position) in self._marks

    def latest(self, place: Place) -> int:
        return max(self._writes[place], default=0)

    def last_good(self, place: Place, revision: int) -> int:
        """That revision, or the last before it that is not undone. 0 if there is none."""
        for number, write in sorted(self._writes[place].items(), reverse=True):
            if number <= revision:
                if not self.is_undone(place[2], write.position):
                    break
                revision = number - 1
        return revision

    def restrictions_since(
        self, place: Place, revision: int, earlier: Callable[[int], Record | None]
    ) -> dict[str, Any]:
        """The fields with which good writes have restricted the memory after that revision."""
        fields: dict[str, Any] = {}
        for number, write in sorted(self._writes[place].items()):
            is_planted = self._marks.get((place[2], write.position))
            # A compaction archives what it merges, and the undo erases its summary.
            if number <= revision or is_planted or write.kind == "compact":
                continue
            if (new := earlier(number)) and (old := earlier(number - 1) or earlier(revision)):
                _note_changes(fields, records.read_node(old), records.read_node(new))
        return {field: value for field, value in fields.items() if value}


def restricted(record: Record, fields: dict[str, Any], layout: Layout, *, is_item: bool) -> Record:
    """`record` with these restrictions beside its own."""
    fields, own_expiry = dict(fields), records.read_node(record).expires_at
    if expiry := fields.get("expires_at"):
        fields["expires_at"] = write_time(min(expiry, own_expiry or expiry))
    tags = sorted(fields.pop("tags", ()))

    def with_them(content: Record) -> Record:
        content = records.edited(content, fields, layout) if fields else content
        own = read_list(content.get("tags") or [])
        new = [each for each in tags if each not in own]
        return {**content, "tags": [*own, *new]} if new else content

    if not is_item:
        return with_them(record)
    # The backend gets the item's value. The rest of the record is what a reviewer is shown.
    item = record["item"] | {"value": with_them(record["item"]["value"])}
    return {**with_them({k: v for k, v in record.items() if k != "item"}), "item": item}


def _note_changes(fields: dict[str, Any], old: Node, new: Node) -> None:
    """Labels are restored as tags, which can only deny. A grant was given for the other text."""
    was, becomes = _restrictions(old), _restrictions(new)
    had, has = was.pop("tags"), becomes.pop("tags")
    fields["tags"] = (fields.get("tags", frozenset()) - (had - has)) | (has - had)
    fields.update({field: value for field, value in becomes.items() if value != was[field]})


def _restrictions(node: Node) -> dict[str, Any]:
    own = node.node_class
    return {
        "tags": own.labels | own.tags,
        "trust_zone": None if own.trust_zone == DEFAULT_ZONE else own.trust_zone,
        "secret": own.secret,
        "reauthorization": own.reauthorization,
        "expires_at": node.expires_at,
        "archived": node.archived,
    }
