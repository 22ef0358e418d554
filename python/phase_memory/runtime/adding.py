"""An import whose records are chosen under the store's lock, from the graph as it then is.

So of two writers that each add what is missing, the second finds it there.
"""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from phase_memory.changes import importing
from phase_memory.formats.document import as_document
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.node import Record
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy.read import ALLOWED
from phase_memory.recall.graph import build_index, checked_copy
from phase_memory.recall.presenting import Scrubbed, Visible
from phase_memory.recall.view import View
from phase_memory.runtime.call import Caller, stored_call
from phase_memory.runtime.core import Core
from phase_memory.store import ledger
from phase_memory.store.records import text_of
from phase_memory.store.rows import HOLD, NODE, body_of
from phase_memory.store.transaction import Transaction


class LockedGraph:
    """A stored graph that no one else can change. None of this has a receipt, so show none."""

    def __init__(self, tx: Transaction, graph_id: str, view: View, scrubbed: Scrubbed) -> None:
        self._tx = tx
        self._graph_id = graph_id
        self._view = view
        self._scrubbed = scrubbed

    @cached
    def visible(self) -> Visible:
        tx = self._tx
        context = tx.request.context
        return self._scrubbed.visible(self._view, tx.release, context, tx.now)

    def original(self, id: str) -> dict[str, Any]:
        """A visible node as it is stored. The caller's own comes before a shared namesake."""
        tx = self._tx
        rows = tx.store.read([NODE], self._graph_id, tx.readable, [id])
        record: dict[str, Any] = body_of(max(rows, key=lambda row: row.tenant == tx.tenant))
        return record

    def ids_being_deleted(self) -> set[str]:
        """Of the nodes whose deletion someone has asked for. A stabilized one is still visible."""
        asked = [c.action for c in ledger.cases(self._tx, [ledger.OPEN]) if not c.planned]
        deletions = [a for a in asked if a["kind"] == "delete" and a["graph_id"] == self._graph_id]
        return {id for action in deletions for id in action["nodes"]}

    def texts_being_deleted(self) -> list[str]:
        """Of the nodes that would be visible, but wait for their deletion. Not scrubbed."""
        tx, view, index = self._tx, self._view, self._view.index
        held = {row.id for row in tx.store.read([HOLD], self._graph_id, tx.readable)}
        waiting = [at for at in index.archived if index.ids[at] in held]
        return [text_of(index.record(at)) for at in waiting if view.verdict(at) == ALLOWED]


def add_to_graph(
    runtime: Core,
    graph_id: str,
    choose: Callable[[LockedGraph], Sequence[Record]],
    scrubbed: Scrubbed,
    once: str | None = None,
    **caller: Unpack[Caller],
) -> Envelope:
    """As `import_graph`, of the records that `choose` returns."""

    def work(tx: Transaction) -> Outcome:
        view = runtime._storage.snapshots.view(tx, graph_id)
        records = choose(LockedGraph(tx, graph_id, view, scrubbed))
        index = build_index(checked_copy(as_document(records)), tx.layout, tx.release.key)
        return importing.import_graph(tx, graph_id, index, once)

    call = stored_call(MemoryOperation.GRAPH_IMPORT, caller, graph_id=graph_id)
    return runtime._change(call, work)
