"""A stored graph as one scope sees it, in the index that every other graph is read through."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

import orjson

from phase_memory.formats.jsonl import LineFile
from phase_memory.model.cached import Latest
from phase_memory.model.errors import InvalidInput, StoreError
from phase_memory.ports import Row
from phase_memory.recall.graph import build_index
from phase_memory.recall.index import GraphIndex
from phase_memory.recall.view import View
from phase_memory.store import nodes, pending
from phase_memory.store.nodes import DERIVED, SPANNING, class_of
from phase_memory.store.records import PARSER
from phase_memory.store.rows import EDGE, HOLD, NODE, RESTRICTION, SHARED, STAMP
from phase_memory.store.transaction import Transaction
from phase_memory.store.write_set import written_between

_ROWS_PER_CHUNK = 250  # so that a chunk of the largest records stays under the kernel's 4 GiB
_MOST_SCOPES, _MOST_NODES, _MOST_INDEXES = 1000, 1_000_000, 4
_MOST_TENANTS = 20  # to catch up with, as each id is looked for in each of them


class _Snapshot(NamedTuple):
    stamps: list[Row]
    groups: frozenset[str]
    withheld: frozenset[str]
    """The groups whose text was not read."""
    positions: "array[int]"
    """The store's position of each record in the index."""
    held: list[int]
    """The records that wait for their deletion."""
    indexed: GraphIndex


class Snapshots:
    """Keeps indexes, and catches up with the commits of any process. No verdict is kept."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str | None], list[_Snapshot]] = {}

    def clear(self) -> None:
        self._kept = {}

    def exists(self, tx: Transaction, graph: str) -> bool:
        """Whether anything was ever stored under that name, within the caller's scope."""
        return bool(tx.store.read([STAMP], graph, tx.readable))

    def view(self, tx: Transaction, graph: str) -> View:
        scope = (graph, None if tx.all_tenants else tx.tenant)
        kept = self._kept.get(scope, [])
        # Read before the rows, so that an index is never older than its stamps.
        stamps = sorted(tx.store.read([STAMP], graph, tx.readable))
        usable = [each for each in kept if written_between(each.stamps, stamps) is not None]
        old = next((s for s in usable if s.withheld == _withheld(tx, s.groups)), None)
        if old and old.stamps == stamps and old.positions:
            return View(old.indexed, tx.reader)
        if not (new := old and old.positions and _caught_up(tx, graph, old, stamps)):
            groups = frozenset(tx.store.groups(NODE, graph, tx.readable))
            new = _read(tx, graph, stamps, groups)
        others = [each for each in usable if each is not old]
        self._keep(scope, [new, *others[: _MOST_INDEXES - 1]])
        return View(new.indexed, tx.reader)

    def _keep(self, scope: tuple[str, str | None], snapshots: list[_Snapshot]) -> None:
        """The newest stay. The mapping is replaced whole, so threads need no lock."""
        kept, size = {}, 0
        older = [pair for pair in reversed(self._kept.items()) if pair[0] != scope]
        for each, held in [(scope, snapshots), *older[: _MOST_SCOPES - 1]]:
            if size > _MOST_NODES:
                break
            kept[each] = held
            size += sum(len(snapshot.positions) for snapshot in held)
        self._kept = dict(reversed(kept.items()))


def rows_in_scope(tx: Transaction, graph: str, skip: frozenset[str] = frozenset()) -> list[Row]:
    """Nodes, edges and holds, as they were at one moment."""
    rows = tx.store.read([NODE, EDGE, HOLD], graph, tx.readable, None, skip)
    if all(row.shelf == HOLD for row in rows):
        nodes.check_is_stored(tx, graph)
    return _within(tx, rows)


def index_rows(tx: Transaction, graph: str, rows: Iterable[Row]) -> GraphIndex:
    return _index(tx, graph, [row.body or _without_text(row) for row in rows])


def whole_index(tx: Transaction, graph: str) -> GraphIndex:
    """With the text of every class."""
    return _read(tx, graph, [], frozenset()).indexed


def _read(tx: Transaction, graph: str, stamps: list[Row], groups: frozenset[str]) -> _Snapshot:
    withheld = _withheld(tx, groups)
    rows, held = rows_in_scope(tx, graph, withheld), []
    if holds := {row[2:4] for row in rows if row.shelf == HOLD}:
        rows = [r for r in rows if r.shelf == NODE or (r.shelf == EDGE and r[2:4] not in holds)]
        held = [at for at, row in enumerate(rows) if row.shelf == NODE and row[2:4] in holds]
    index = index_rows(tx, graph, rows)
    index.archived.update(held)
    index.answers = Latest()
    positions = array("q", map(attrgetter("position"), rows))
    return _Snapshot(stamps, groups, withheld, positions, held, index)


def _caught_up(tx: Transaction, graph: str, old: _Snapshot, stamps: list[Row]) -> _Snapshot | None:
    """Reads only what was written since. None if that is much, or yet another commit has come."""
    ids = {"", *(written_between(old.stamps, stamps) or ())}  # a stamp's id is empty
    changed = [new for new, was in zip(stamps, old.stamps, strict=True) if new != was]
    tenants = [row.tenant for row in changed]
    if len(tenants) > _MOST_TENANTS:
        return None
    found = tx.store.read([STAMP, NODE, EDGE], graph, tenants, ids, old.withheld)
    if sorted(row for row in found if row.shelf == STAMP) != changed:
        return None
    rows = _within(tx, [row for row in found if row.shelf != STAMP])
    groups = old.groups.union(row.group for row in rows)
    withheld = _withheld(tx, groups)
    positions, lines = old.positions[:], old.indexed.lines[:]
    for row in rows:
        # A row keeps its position for life, and a new one comes after all others.
        at = bisect_left(positions, row.position)
        positions[at : at + 1] = array("q", [row.position])
        lines[at : at + 1] = [_without_text(row) if row.group in withheld else row.body]
    index = _index(tx, graph, lines)
    index.lines, index.answers = lines, old.indexed.answers  # for the next time
    index.archived.update(old.held)
    return _Snapshot(stamps, groups, withheld, positions, old.held, index)


def _withheld(tx: Transaction, groups: frozenset[str]) -> frozenset[str]:
    listed = [*groups - {DERIVED}]
    return frozenset(compress(listed, tx.reader.class_verdicts([*map(class_of, listed)])))


def _within(tx: Transaction, rows: list[Row]) -> list[Row]:
    if tx.all_tenants:
        return rows
    return [row for row in rows if row.shelf != EDGE or not row.id.endswith(SPANNING)]


def _index(tx: Transaction, graph: str, lines: Sequence[bytes]) -> GraphIndex:
    file = LineFile(f"graph {tx.pseudonymize([graph])[0]!r}", partial(_chunks, lines))
    try:
        index = build_index(file, PARSER.layout, tx.release.key)
    except InvalidInput:
        raise StoreError("a stored node is damaged; run `phase-memory doctor`") from None
    if more := pending.restrictions(tx.store.read([RESTRICTION], graph, tx.readable)):
        for at, id in enumerate(index.ids.to_list()):
            if at not in index.edges:
                node_class = index.classes[index.class_numbers[at]]
                if sources := more.get((node_class.tenant or SHARED, id)):
                    index.link_to(at, sources)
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
