"""Working out which memories are planted, by replaying the store's history of writes.

A *planted* write is one that an undo is to take back; `spread.py` decides which those are.
A memory is planted from a planted write on, and so is one that builds on it. That ends when it is
deleted, or when a good write leaves nothing of what was planted.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from phase_memory.ports import Row
from phase_memory.store.origins import Written
from phase_memory.store.rows import EDGE, NODE
from phase_memory.store.transaction import Transaction, with_shared

Place = tuple[str, str, str]
"""A graph, a tenant, and a memory's name in the log."""

_WRITES_TEXT = ("import", "add", "refresh", "compact")


@dataclass
class Planted:
    """A memory whose latest revisions are planted."""

    before: int | None
    """Its last good revision. 0 if it has none, and None if the history does not say."""
    is_transcript: bool
    last: int = 0
    """Its last revision that is planted in its own right, and not just by keeping some text."""


IsCleaned = Callable[[Place, Planted, int], bool]
"""Whether that revision of a memory has nothing left of what was planted."""


class PlantedMemories:
    def __init__(self, tx: Transaction, writes: Sequence[Written], is_cleaned: IsCleaned) -> None:
        self._tx, self._is_cleaned = tx, is_cleaned
        self._rows = cache(self._read_rows)
        self._deleted_at = {
            (write.graph, write.tenant, name): write.position
            for write in writes
            if write.kind == "delete"
            for name in write.names or ()
        }
        self._revisions: dict[Place, set[int]] = defaultdict(set)
        """The planted revisions of each memory, which a later write may put back."""
        self.owners: dict[tuple[str, str], set[str]] = defaultdict(set)
        """By graph and name, the tenants whose memory has planted text."""
        self.memories: dict[Place, Planted] = {}
        self.writes: dict[Place, dict[int, bool]] = defaultdict(dict)
        """The position of each write that made a planted revision, and its `Mark.is_own`."""
        self.covered: set[Place] = set()
        """Planted memories that another untrusted source overwrote. Its undo would restore them."""
        self.labels: dict[Place, dict[str, set[str]]] = {}
        """What planted writes have `added` to a backend's item, and `removed` from it."""
        self.edges: list[Place] = []
        self.erased: list[Place] = []
        """What planted deletions have erased."""
        self.unnamed = 0
        """How many planted imports of an earlier release do not say which nodes they added."""

    def has_text(self, graph: str, name: str, reader: str) -> bool:
        """Whether the tenant `reader` can read a memory with that name that has planted text."""
        return not self.owners.get((graph, name), set()).isdisjoint(with_shared(reader))

    def replay(self, write: Written, *, is_planted: bool) -> None:
        places = [(write.graph, write.tenant, name) for name in self._names(write, is_planted)]
        if write.kind == "delete":
            self.erased += places if is_planted else ()
            for place in places:
                self._forget(place)
        elif write.kind == "label" and not write.replaced:  # in a backend, this makes no revision
            for place in places:
                self._relabel(place, write.labels or {}, is_planted)
        else:
            built = set() if is_planted else self._built_on_planted(write)
            for place in places:
                if is_planted or write.restores in self._revisions.get(place, ()):
                    self._plant(place, write, is_own=True)
                elif place[2] in built:
                    self._build_on(place, write)
                else:
                    self._replace(place, write)

    def _names(self, write: Written, is_planted: bool) -> Iterator[str]:
        """The names of the memories that a write changed. A planted import's edges are noted too.

        The history lists no edges, and no nodes of a large import, so their rows are found by
        position.
        """
        is_large = write.names is None
        yield from write.built_on if write.names is None else write.names
        if not is_planted or not (is_large or write.has_edges):
            return
        if write.first is None:
            self.unnamed += is_large
            return
        rows = self._rows(write.graph, write.tenant)
        start, end = (bisect_left(rows, at, key=_position) for at in (write.first, write.position))
        self.edges += (row[1:4] for row in rows[start:end] if row.shelf == EDGE)
        if is_large:
            yield from self._tx.pseudonymize(r.id for r in rows[start:end] if r.shelf == NODE)

    def _read_rows(self, graph: str, tenant: str) -> list[Row]:
        return sorted(read_without_bodies(self._tx, [NODE, EDGE], graph, tenant), key=_position)

    def _built_on_planted(self, write: Written) -> set[str]:
        """The write's memories that build on a planted one, directly or through each other."""
        children, found = defaultdict(list), set[str]()
        for name, parents in write.built_on.items():
            for parent in parents:
                if parent != name or write.revision_of(name) == 1:  # or else it is just an edit
                    children[parent].append(name)
        waiting = [name for name in children if self.has_text(write.graph, name, write.tenant)]
        while waiting:
            new = set(children[waiting.pop()]) - found
            found |= new
            waiting += new
        # An edit of a planted memory, also of one that was only labelled or archived.
        own = (name for name, parents in write.built_on.items() if name in parents)
        return found | {name for name in own if (write.graph, write.tenant, name) in self.memories}

    def _build_on(self, place: Place, write: Written) -> None:
        """The write is a good one, but has kept or taken something from a planted memory."""
        graph, tenant, name = place
        others = (each for each in write.built_on.get(name, ()) if each != name)
        planted, revision = self.memories.get(place), write.revision_of(name)
        if not planted or not revision or any(self.has_text(graph, o, tenant) for o in others):
            self._plant(place, write, is_own=True)
            return
        # A deletion has taken the revisions with it, so there is nothing to compare.
        can_compare = write.kind == "refresh" and self._deleted_at.get(place, 0) < write.position
        if can_compare and self._is_cleaned(place, planted, revision):
            self._replace(place, write)
        else:
            self._plant(place, write, is_own=False)

    def _plant(self, place: Place, write: Written, *, is_own: bool) -> None:
        graph, tenant, name = place
        revision = write.revision_of(name)
        first = Planted(None if revision is None else revision - 1, write.is_transcript)
        planted = self.memories.setdefault(place, first)
        self._revisions[place].add(revision or 1)
        self.writes[place][write.position] = is_own
        if is_own:
            planted.last = revision or 1
            only_archives = write.kind == "compact" and planted.last > 1  # a node that it merges
            if write.kind in _WRITES_TEXT and not only_archives:
                self.owners[graph, name].add(tenant)

    def _replace(self, place: Place, write: Written) -> None:
        if place in self.memories and write.origin.sources:
            self.covered.add(place)
        self._clear(place)

    def _clear(self, place: Place) -> None:
        graph, tenant, name = place
        self.memories.pop(place, None)
        self.owners.get((graph, name), set()).discard(tenant)

    def _forget(self, place: Place) -> None:
        self._clear(place)
        self.covered.discard(place)
        for each in (self.labels, self.writes, self._revisions):
            each.pop(place, None)

    def _relabel(self, place: Place, change: Mapping[str, list[str]], is_planted: bool) -> None:
        """A later change in the other direction, by anyone, leaves nothing to reverse."""
        if is_planted or place in self.labels:
            net = self.labels.setdefault(place, {"added": set(), "removed": set()})
            for way, back in (("added", "removed"), ("removed", "added")):
                labels = set(change.get(way, ()))
                if is_planted:
                    net[way] |= labels - net[back]
                net[back] -= labels


def read_without_bodies(
    tx: Transaction, shelves: Sequence[str], graph: str, tenant: str
) -> list[Row]:
    every_group = tx.store.groups(NODE, graph, [tenant]) | {""}
    return tx.store.read(shelves, graph, [tenant], None, every_group)


def _position(row: Row) -> int:
    return row.position
