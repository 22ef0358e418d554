"""A stored graph as one scope sees it, in the index that every other graph is read through."""

import os
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from functools import partial
from itertools import compress
from operator import attrgetter

import orjson

from phase_memory.formats.jsonl import LineFile
from phase_memory.formats.parser import RecordParser
from phase_memory.model.errors import InvalidInput, StoreError
from phase_memory.policy.classifiers import Classifiers
from phase_memory.ports import Row
from phase_memory.recall.live_index import LiveIndex
from phase_memory.recall.view import View
from phase_memory.store import nodes, pending, stamps
from phase_memory.store.nodes import DERIVED, SPANNING, class_of
from phase_memory.store.records import PARSER
from phase_memory.store.rows import EDGE, HOLD, NODE, RESTRICTION, SHARED, STAMP
from phase_memory.store.transaction import Transaction

_ROWS_PER_CHUNK = 250  # so that a chunk of the largest records stays under the kernel's 4 GiB
_MOST_SCOPES, _MOST_NODES, _MOST_INDEXES = 1000, 1_000_000, 4
_MOST_TENANTS = 20  # to catch up with, as each id is looked for in each of them
_FEW_CHANGES = 1000
_TRIES = 5
_WRITERS_PATIENCE = 2.0  # seconds


class _Snapshot:
    """For the readers from whom the same groups are withheld, since their text is not read."""

    def __init__(self, tx: Transaction, graph: str) -> None:
        # Read before the rows, so that an index is never older than its stamps.
        self.stamps = stamps.read(tx.store, graph, tx.readable)
        self.is_stale = False
        self._graph, self._groups = graph, frozenset(tx.store.groups(NODE, graph, tx.readable))
        self._withheld = _withheld(tx, self._groups)
        self.index, self._positions = _read(tx, graph, self._withheld, tx.reader.classifiers)

    def suits(self, tx: Transaction) -> bool:
        return self._withheld == _withheld(tx, self._groups)

    def can_catch_up(self, tx: Transaction, latest: list[Row]) -> bool:
        if self.is_stale or not self._positions:
            return False
        return stamps.written_between(tx.store, self.stamps, latest) is not None

    def catch_up(self, tx: Transaction) -> bool:
        """Reads only what was written since. False if the stamps cannot tell what that is."""
        for _ in range(0 if self.is_stale else _TRIES):
            if (latest := stamps.read(tx.store, self._graph, tx.readable)) == self.stamps:
                return bool(self._positions)
            ids = stamps.written_between(tx.store, self.stamps, latest)
            changed = sorted({*latest} - {*self.stamps})
            # Each replaced text leaves some of its terms in the search index.
            is_worn = len(self.index.changes) > _FEW_CHANGES + 2 * len(self._positions)
            if ids is None or is_worn or len(changed) > _MOST_TENANTS:
                break
            shelves, tenants = [STAMP, NODE, EDGE, HOLD, RESTRICTION], [r.tenant for r in changed]
            rows = tx.store.read(shelves, self._graph, tenants, {"", *ids}, self._withheld)
            if sorted(row for row in rows if row.shelf == STAMP and not row.id) == changed:
                self.is_stale = True  # in case of an error on the way
                self.is_stale = not self._take(tx, _within(tx, rows))
                self.stamps = latest
                return not self.is_stale
        self.is_stale = True
        return False

    def _take(self, tx: Transaction, rows: list[Row]) -> bool:
        holds = {row[2:4] for row in rows if row.shelf == HOLD}
        restrictions = pending.restrictions(rows)
        records = [row for row in rows if row.shelf in (NODE, EDGE)]
        if any(row.shelf == EDGE and row[2:4] in holds for row in records):
            return False
        if groups := {row.group for row in records} - self._groups:
            self._groups, self._withheld = (
                self._groups | groups,
                self._withheld | _withheld(tx, groups),
            )
        for row in records:
            # A row keeps its position for life, and a new one comes after all others.
            at = bisect_left(self._positions, row.position)
            if at == len(self._positions):
                self._positions.append(row.position)
            elif self._positions[at] != row.position:
                return False
            line = _without_text(row) if row.group in self._withheld else row.body
            sources = restrictions.get(row[2:4], ()) if row.shelf == NODE else ()
            with _naming_damage():
                self.index.put(at, line, held=row[2:4] in holds, sources=sources)
        return True


class Snapshots:
    """Keeps indexes, and catches up with the commits of any process. No verdict is kept."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._kept: dict[tuple[str, str | None], list[_Snapshot]] = {}
        self._process = os.getpid()

    def exists(self, tx: Transaction, graph: str) -> bool:
        """Whether anything was ever stored under that name, within the caller's scope."""
        return bool(stamps.read(tx.store, graph, tx.readable))

    @contextmanager
    def view(self, tx: Transaction, graph: str, *, is_writer: bool = False) -> Iterator[View]:
        """Its index takes in no write until the block ends.

        A writer has the store's lock and a connection. The index's present reader may be waiting
        for either, so a writer waits only briefly, and then reads the graph for itself.
        """
        if self._process != os.getpid():  # a fork may have copied an index while it changed
            self.clear()
        scope = (graph, None if tx.all_tenants else tx.tenant)
        kept = self._kept.get(scope, [])
        for snapshot in (each for each in kept if each.suits(tx)):
            if snapshot.index.lock.acquire(timeout=_WRITERS_PATIENCE if is_writer else -1):
                try:
                    if snapshot.catch_up(tx) and snapshot.suits(tx):
                        yield View(snapshot.index, tx.reader)
                        return
                finally:
                    snapshot.index.lock.release()
        new = _Snapshot(tx, graph)
        with new.index.lock:
            # The others may have texts that were deleted since.
            others = [each for each in kept if each.can_catch_up(tx, new.stamps)]
            self._keep(scope, [new, *others[: _MOST_INDEXES - 1]])
            yield View(new.index, tx.reader)

    def _keep(self, scope: tuple[str, str | None], snapshots: list[_Snapshot]) -> None:
        """The newest stay. The mapping is replaced whole, so threads need no lock."""
        kept, size = {}, 0
        older = [pair for pair in reversed(self._kept.items()) if pair[0] != scope]
        for each, held in [(scope, snapshots), *older[: _MOST_SCOPES - 1]]:
            if size > _MOST_NODES:
                break
            kept[each] = held
            size += sum(len(snapshot.index.lines) for snapshot in held)
        self._kept = dict(reversed(kept.items()))


def rows_in_scope(
    tx: Transaction, graph: str, *also: str, skip: frozenset[str] = frozenset()
) -> list[Row]:
    """Nodes, edges, holds and the rows of any other shelves, as they were at one moment."""
    rows = tx.store.read([NODE, EDGE, HOLD, *also], graph, tx.readable, None, skip)
    if not any(row.shelf in (NODE, EDGE) for row in rows):
        nodes.check_is_stored(tx, graph)
    return _within(tx, rows)


def index_rows(tx: Transaction, graph: str, rows: Iterable[Row]) -> LiveIndex:
    waiting = pending.restrictions(tx.store.read([RESTRICTION], graph, tx.readable))
    return _index(tx, graph, rows, waiting, tx.reader.classifiers)


def whole_index(tx: Transaction, graph: str) -> LiveIndex:
    """With the text of every class, and no classifier's labels."""
    return _read(tx, graph, frozenset(), None)[0]


def _read(
    tx: Transaction, graph: str, withheld: frozenset[str], classifiers: Classifiers | None
) -> tuple[LiveIndex, "array[int]"]:
    """With the store's position of each record."""
    rows, held = rows_in_scope(tx, graph, RESTRICTION, skip=withheld), []
    waiting, holds = pending.restrictions(rows), {row[2:4] for row in rows if row.shelf == HOLD}
    if waiting or holds:
        rows = [r for r in rows if r.shelf == NODE or (r.shelf == EDGE and r[2:4] not in holds)]
        held = [at for at, row in enumerate(rows) if row.shelf == NODE and row[2:4] in holds]
    index = _index(tx, graph, rows, waiting, classifiers)
    index.archived.update(held)
    index.held.update(held)
    return index, array("q", map(attrgetter("position"), rows))


def _withheld(tx: Transaction, groups: Set[str]) -> frozenset[str]:
    listed = [*groups - {DERIVED}]
    return frozenset(compress(listed, tx.reader.class_verdicts([*map(class_of, listed)])))


def _within(tx: Transaction, rows: list[Row]) -> list[Row]:
    if tx.all_tenants:
        return rows
    return [row for row in rows if row.shelf != EDGE or not row.id.endswith(SPANNING)]


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except InvalidInput:
        raise StoreError("a stored node is damaged; run `phase-memory doctor`") from None


def _index(
    tx: Transaction,
    graph: str,
    rows: Iterable[Row],
    waiting: pending.Restrictions,
    classifiers: Classifiers | None,
) -> LiveIndex:
    lines = [row.body or _without_text(row) for row in rows]
    file = LineFile(f"graph {tx.pseudonymize([graph])[0]!r}", partial(_chunks, lines))
    with _naming_damage():
        index = LiveIndex(file, lines, RecordParser(PARSER.layout, tx.release.key.opaque_ids))
    if waiting:
        for at, id in enumerate(index.ids.to_list()):
            if at not in index.edges:
                node_class = index.classes[index.class_numbers[at]]
                if sources := waiting.get((node_class.tenant or SHARED, id)):
                    index.link_to(at, sources)
    if classifiers is not None:
        index.classify(classifiers)
    return index


def _chunks(lines: Sequence[bytes]) -> Iterator[bytes]:
    small = max(map(len, lines), default=0) < 1 << 12
    step = _ROWS_PER_CHUNK * (64 if small else 1)
    for start in range(0, len(lines), step):
        yield b"\n".join([*lines[start : start + step], b""])


def _without_text(row: Row) -> bytes:
    """All that a redacted record takes: the id, the kind and the class."""
    head = orjson.dumps({"id": row.id, "kind": row.kind, "text": ""})
    return head if row.group == "{}" else head[:-1] + b"," + row.group[1:].encode()
