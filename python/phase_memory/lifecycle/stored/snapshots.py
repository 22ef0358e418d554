"""A stored graph as one scope sees it, in the index that every other graph is read through."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import orjson

from phase_memory.formats.fields import read_class
from phase_memory.formats.jsonl import LineFile
from phase_memory.lifecycle.stored.nodes import DERIVED, SPANNING
from phase_memory.lifecycle.stored.records import READER
from phase_memory.lifecycle.stored.session import Session
from phase_memory.lifecycle.stored.shelves import EDGE, HOLD, NODE, STAMP
from phase_memory.model.errors import InvalidInput, StoreError
from phase_memory.model.node import NodeClass
from phase_memory.ports import Row
from phase_memory.recall.graph import build_index
from phase_memory.recall.index import GraphIndex
from phase_memory.recall.view import View

_ROWS_PER_CHUNK = 250  # so that a chunk of the largest records stays under the sieve's 4 GiB
_MOST_SCOPES, _MOST_NODES, _MOST_INDEXES = 1000, 1_000_000, 4


class _Snapshot(NamedTuple):
    stamps: list[Row]
    classes: dict[str, NodeClass]
    indexes: dict[frozenset[str], GraphIndex]
    """By the classes that were withheld, whose text was not read."""


class Snapshots:
    """Keeps indexes until a commit, by any process, restamps their scope. No verdict is kept."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, str | None], _Snapshot] = {}

    def clear(self) -> None:
        self._kept = {}

    def view(self, session: Session, graph: str) -> View:
        scope = (graph, None if session.all_tenants else session.tenant)
        # Read before the rows, so that an index is never older than its stamps.
        stamps = sorted(session.store.read([STAMP], graph, session.readable))
        snapshot = self._kept.get(scope)
        if snapshot is None or snapshot.stamps != stamps:
            groups = session.store.groups(NODE, graph, session.readable) - {DERIVED}
            classes = {each: read_class(READER.layout.find(orjson.loads(each))) for each in groups}
            snapshot = _Snapshot(stamps, classes, {})
        verdicts = session.rule.verdicts(list(snapshot.classes.values()))
        withheld = frozenset(
            g for g, verdict in zip(snapshot.classes, verdicts, strict=True) if verdict
        )
        if (index := snapshot.indexes.get(withheld)) is None:
            index = read_index(session, graph, withheld)
            others = snapshot.indexes if len(snapshot.indexes) < _MOST_INDEXES else {}
            self._keep(scope, snapshot._replace(indexes=others | {withheld: index}))
        return View(index, session.rule)

    def _keep(self, scope: tuple[str, str | None], snapshot: _Snapshot) -> None:
        """The newest stay. The mapping is replaced whole, so threads need no lock."""
        kept, size = {}, 0
        older = [pair for pair in reversed(self._kept.items()) if pair[0] != scope]
        for each, held in [(scope, snapshot), *older[: _MOST_SCOPES - 1]]:
            if size > _MOST_NODES:
                break
            kept[each] = held
            size += sum(len(index.ids) for index in held.indexes.values())
        self._kept = dict(reversed(kept.items()))


def rows_in_scope(session: Session, graph: str, skip: frozenset[str] = frozenset()) -> list[Row]:
    """Nodes, edges and holds, as they were at one moment."""
    rows = session.store.read([NODE, EDGE, HOLD], graph, session.readable, None, skip)
    if session.all_tenants:
        return rows
    return [row for row in rows if row.shelf != EDGE or not row.id.endswith(SPANNING)]


def index_rows(session: Session, graph: str, rows: Sequence[Row]) -> GraphIndex:
    lines = LineFile(f"graph {session.safe([graph])[0]!r}", partial(_chunks, rows))
    try:
        return build_index(lines, READER.layout, session.outlet.key)
    except InvalidInput:
        raise StoreError("a stored node is damaged; run `phase-memory doctor`") from None


def read_index(session: Session, graph: str, withheld: frozenset[str]) -> GraphIndex:
    rows = rows_in_scope(session, graph, withheld)
    if held := {row[2:4] for row in rows if row.shelf == HOLD}:
        rows = [row for row in rows if row.shelf != HOLD]
    index = index_rows(session, graph, rows)
    if held:
        index.archived.update(at for at, r in enumerate(rows) if r.shelf == NODE and r[2:4] in held)
    return index


def _chunks(rows: Sequence[Row]) -> Iterator[bytes]:
    bodies = [row.body or _without_text(row) for row in rows]
    small = max(map(len, bodies), default=0) < 1 << 12
    step = _ROWS_PER_CHUNK * (64 if small else 1)
    for start in range(0, len(bodies), step):
        yield b"\n".join(bodies[start : start + step]) + b"\n"


def _without_text(row: Row) -> bytes:
    """All that a redacted record takes: the id, the kind and the class."""
    head = orjson.dumps({"id": row.id, "kind": row.kind, "text": ""})
    return head if row.group == "{}" else head[:-1] + b"," + row.group[1:].encode()
