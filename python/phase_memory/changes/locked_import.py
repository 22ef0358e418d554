"""An import whose records are chosen under the store's lock, from the graph as it then is.

So of two writers that each add what is missing, the second finds it there.
"""

from collections.abc import Callable, Collection, Sequence
from typing import cast

from phase_memory.changes import importing
from phase_memory.formats.document import as_document
from phase_memory.formats.values import comparable
from phase_memory.model.envelope import Outcome
from phase_memory.model.node import Record
from phase_memory.policy.read import ALLOWED
from phase_memory.recall.graph import build_index, checked_copy
from phase_memory.recall.live_index import LiveIndex
from phase_memory.recall.presenting import Node, Scrubbed
from phase_memory.recall.view import View
from phase_memory.store import pending
from phase_memory.store.records import text_of
from phase_memory.store.rows import NODE, body_of
from phase_memory.store.snapshots import Snapshots
from phase_memory.store.transaction import Transaction


class LockedGraph:
    """A stored graph that no one else can change. None of this has a receipt, so show none."""

    def __init__(self, tx: Transaction, view: View, graph_id: str, scrubbed: Scrubbed) -> None:
        self._tx = tx
        self._graph_id = graph_id
        self._view = view
        self.visible = scrubbed.visible(self._view, tx.release, tx.request.context, tx.now)

    @property
    def is_writer_untrusted(self) -> bool:
        return bool(self._tx.origin.sources)

    def originals(self, ids: Collection[str]) -> dict[str, Node]:
        """Those that are stored, unscrubbed. The caller's own comes before a shared namesake."""
        tx = self._tx
        rows = tx.store.read([NODE], self._graph_id, tx.readable, ids)
        return {r.id: body_of(r) for r in sorted(rows, key=lambda row: row.tenant == tx.tenant)}

    def ids_being_deleted(self, ids: Collection[str]) -> set[str]:
        """Those of `ids` that wait for their deletion. A stabilized node is still visible then."""
        return {id for _, id in pending.deletions(self._tx, self._graph_id, self._tx.writable, ids)}

    def texts_being_deleted(self) -> set[tuple[str, str]]:
        """Of the nodes that only a waiting deletion hides: each as stored and as shown, folded."""
        view, index = self._view, cast(LiveIndex, self._view.index)
        texts = [text_of(index.record(at)) for at in index.held if view.verdict(at) == ALLOWED]
        shown = self.visible.scrub(texts)
        return {*zip(map(comparable, texts), map(comparable, shown), strict=True)}


def import_chosen(
    tx: Transaction,
    snapshots: Snapshots,
    graph_id: str,
    choose: Callable[[LockedGraph], Sequence[Record]],
    scrubbed: Scrubbed,
    once: str | None = None,
) -> Outcome:
    """As `import_graph`, of the records that `choose` returns."""
    with snapshots.view(tx, graph_id, is_writer=True) as view:
        records = choose(LockedGraph(tx, view, graph_id, scrubbed))
    index = build_index(checked_copy(as_document(records)), tx.layout, tx.release.key)
    return importing.import_graph(tx, graph_id, index, once)
