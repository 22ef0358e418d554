"""Getting memories into the store, and reading them back."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from phase_memory import lifecycle
from phase_memory.formats.input import File
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.recall.export import export
from phase_memory.recall.graph import Graph, Source, build_index, checked_copy
from phase_memory.recall.presenting import Presenter, Scrubbed, present
from phase_memory.runtime.call import Caller, stored_call
from phase_memory.runtime.pipeline import Permit
from phase_memory.runtime.recall import Recall

if TYPE_CHECKING:
    from phase_memory.lifecycle.stored.session import Session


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

        def work(source: Source, permit: Permit) -> Outcome:
            if (target := permit.call.graph_id) is None:
                raise InvalidInput("name the graph to import into: graph_id, or --graph")
            index = build_index(
                checked_copy(source), self._layout, self._key, skip_invalid=skip_invalid
            )
            good, skipped = lifecycle.skipping.good_records(
                index, self._key, permit.request.context.tenant
            )

            def add(session: "Session") -> Outcome:
                return skipped.added_to(
                    lifecycle.importing.import_graph(session, target, good, once)
                )

            return self._storage.change(add, permit)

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

            def work(permit: Permit) -> Outcome:
                session = self._storage.session(permit)
                target = None if output is None else stack.enter_context(self._open_output(output))
                stream = target.stream if target else None
                if raw:
                    outcome = lifecycle.reading.export_raw(session, graph_id, stream)
                else:
                    view = lifecycle.reading.export_view(session, graph_id, self._storage.snapshots)
                    outcome = export(view, permit.outlet, stream)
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

        def work(session: "Session") -> Outcome:
            view = self._storage.snapshots.view(session, graph_id)
            return present(
                view,
                session.outlet,
                session.request.context,
                session.now,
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
        work = partial(lifecycle.reading.read_node, graph=graph_id, id=node_id, revision=revision)
        return self._read(call._replace(raw=raw), work)

    def explain_node(self, graph_id: str, node_id: str, **caller: Unpack[Caller]) -> Envelope:
        """Whether a recall could select the node, and in `data["remedies"]` what stops it."""
        call = stored_call(MemoryOperation.NODE_READ, caller, graph_id=graph_id, node_id=node_id)
        return self._read(call, partial(lifecycle.reading.explain_node, graph=graph_id, id=node_id))

    def read_events(
        self, graph_id: str, node_id: str | None = None, **caller: Unpack[Caller]
    ) -> Envelope:
        """`data["events"]`: the graph's changes, oldest first, receipts of deletions included."""
        node = {} if node_id is None else {"node_id": node_id}
        call = stored_call(MemoryOperation.EVENT_READ, caller, graph_id=graph_id, **node)
        work = partial(lifecycle.reading.read_events, graph=graph_id, id=call.subject_id)
        return self._read(call, work)

    def diagnose_store(self, graph_id: str | None = None, **caller: Unpack[Caller]) -> Envelope:
        """Finish what a dead writer left, then list the damage in scope, each with its remedy."""

        def work(session: "Session") -> Outcome:
            self._storage.journal.recover()
            return lifecycle.doctor.diagnose_store(session, graph_id)

        named = {} if graph_id is None else {"graph_id": graph_id}
        return self._read(
            stored_call(MemoryOperation.STORE_REPAIR_DIAGNOSTICS, caller, **named), work
        )
