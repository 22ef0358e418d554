"""Getting memories into the store, and reading them back."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from phase_memory.changes import importing, inspection, rejected_lines
from phase_memory.formats.input import File
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.recall.export import export
from phase_memory.recall.graph import Graph, Source, build_index, checked_copy
from phase_memory.recall.presenting import Presenter, Scrubbed, present
from phase_memory.runtime.call import Caller, stored_call
from phase_memory.runtime.pipeline import OperationContext
from phase_memory.runtime.recall import Recall
from phase_memory.store import doctor

if TYPE_CHECKING:
    from phase_memory.store.transaction import Transaction


class Graphs(Recall):
    def import_graph(
        self,
        graph: Graph | str,
        graph_id: str | None = None,
        *,
        once: str | None = None,
        skip_invalid: bool = False,
        **caller: Unpack[Caller],
    ) -> Envelope:
        """Add nodes and edges under the caller's tenant, all or nothing. A string is a path.

        A node that is stored already is replaced, and its earlier version kept. Whatever needs a
        review is left as it was, and is named in `data["pending"]`. If the tenant's graph has
        had an import of the name `once`, nothing is added and `data["repeated"]` is true.
        With `skip_invalid`, bad records are left out, with those that may refer to
        them, and counted in `data["skipped"]`.
        """

        def work(source: Source, ctx: OperationContext) -> Outcome:
            if (target := ctx.call.graph_id) is None:
                raise InvalidInput("name the graph to import into: graph_id, or --graph")
            index = build_index(
                checked_copy(source), self._layout, self._key, skip_invalid=skip_invalid
            )
            good, skipped = rejected_lines.good_records(
                index, self._key, ctx.request.context.tenant
            )

            def add(tx: "Transaction") -> Outcome:
                return skipped.added_to(importing.import_graph(tx, target, good, once))

            return self._storage.change(add, ctx)

        named = {} if graph_id is None else {"graph_id": graph_id}
        call = stored_call(MemoryOperation.GRAPH_IMPORT, caller, **named)
        return self._run(call, Path(graph) if isinstance(graph, str) else graph, work)

    def export_graph(
        self,
        graph_id: str,
        output: File | None = None,
        *,
        raw: bool = False,
        **caller: Unpack[Caller],
    ) -> Envelope:
        """As `redact`, for a stored graph.

        `raw` takes a backup: nothing is withheld or scrubbed, and unless the call or the config
        names a tenant, every tenant is in it.
        """
        with ExitStack() as stack:

            def work(ctx: OperationContext) -> Outcome:
                tx = self._storage.tx(ctx)
                target = None if output is None else stack.enter_context(self._open_output(output))
                stream = target.stream if target else None
                if raw:
                    outcome = inspection.export_raw(tx, graph_id, stream)
                else:
                    view = inspection.export_view(tx, graph_id, self._storage.snapshots)
                    outcome = export(view, ctx.release, stream)
                if target is None:
                    return outcome._replace(data={"id": graph_id} | outcome.data)
                target.sync()
                return outcome._replace(publish=target.publish)

            call = stored_call(MemoryOperation.GRAPH_EXPORT, caller, graph_id=graph_id)
            return self._pipeline.run(call._replace(raw=raw, announced=output is not None), work)

    def present_graph(
        self,
        graph_id: str,
        presenter: Presenter,
        *,
        scrubbed: Scrubbed | None = None,
        **caller: Unpack[Caller],
    ) -> Envelope:
        """As `compile_package`, where `presenter` does the selecting and the rendering.

        It is given only what is visible, and the receipt is for what it returns. Pass the same
        `scrubbed` to each call, and only what has changed is scrubbed again.
        """

        def work(tx: "Transaction") -> Outcome:
            view = self._storage.snapshots.view(tx, graph_id)
            return present(
                view,
                tx.release,
                tx.request.context,
                tx.now,
                presenter,
                scrubbed or Scrubbed(),
            )

        call = stored_call(MemoryOperation.PACKAGE_COMPILE, caller, graph_id=graph_id)
        return self._read(call, work)

    def read_node(
        self,
        graph_id: str,
        node_id: str,
        *,
        revision: int | None = None,
        raw: bool = False,
        **caller: Unpack[Caller],
    ) -> Envelope:
        """`data["node"]` is the scrubbed node or, if it is withheld, its redacted record."""
        call = stored_call(MemoryOperation.NODE_READ, caller, graph_id=graph_id, node_id=node_id)
        work = partial(inspection.read_node, graph=graph_id, id=node_id, revision=revision)
        return self._read(call._replace(raw=raw), work)

    def explain_node(self, graph_id: str, node_id: str, **caller: Unpack[Caller]) -> Envelope:
        """Whether a recall could select the node, and in `data["remedies"]` what stops it."""
        call = stored_call(MemoryOperation.NODE_READ, caller, graph_id=graph_id, node_id=node_id)
        return self._read(call, partial(inspection.explain_node, graph=graph_id, id=node_id))

    def read_events(
        self, graph_id: str, node_id: str | None = None, **caller: Unpack[Caller]
    ) -> Envelope:
        """`data["events"]`: the graph's changes, oldest first, receipts of deletions included."""
        node = {} if node_id is None else {"node_id": node_id}
        call = stored_call(MemoryOperation.EVENT_READ, caller, graph_id=graph_id, **node)
        work = partial(inspection.read_events, graph=graph_id, id=call.subject_id)
        return self._read(call, work)

    def diagnose_store(self, graph_id: str | None = None, **caller: Unpack[Caller]) -> Envelope:
        """Finish what a dead writer left, then list the damage in scope, each with its remedy."""

        def work(tx: "Transaction") -> Outcome:
            self._storage.journal.recover()
            return doctor.diagnose_store(tx, graph_id)

        named = {} if graph_id is None else {"graph_id": graph_id}
        return self._read(
            stored_call(MemoryOperation.STORE_REPAIR_DIAGNOSTICS, caller, **named), work
        )
