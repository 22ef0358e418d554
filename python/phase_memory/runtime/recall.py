"""Recall and redaction. To a recall, a string is the id of a stored graph."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from phase_memory.formats.input import File, file_name
from phase_memory.formats.jsonl import LineFile
from phase_memory.formats.output import verify_distinct
from phase_memory.formats.values import read_field, read_name
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.recall import activation
from phase_memory.recall.activation import Budget
from phase_memory.recall.export import export
from phase_memory.recall.graph import Graph, Source, as_file, build_index, mended, open_graph
from phase_memory.recall.skips import InputView
from phase_memory.runtime.call import Call
from phase_memory.runtime.core import Context, Core
from phase_memory.runtime.pipeline import OperationContext

if TYPE_CHECKING:
    from phase_memory.runtime.batches import BatchRedactor, Totals
    from phase_memory.store.transaction import Transaction


Finish = Callable[[Outcome], Outcome]


class Recall(Core):
    def plan_activation(
        self,
        graph: Graph | str,
        *,
        max_items: int | None = None,
        max_tokens: int | None = None,
        query: str | None = None,
        count_tokens: Callable[[str], int] | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope:
        """Select the memories that may enter a prompt: `data["selected"]`, scrubbed, best first.

        With `query`, best means most relevant to its words, and memories without any are left out.
        """
        budget = Budget(max_items, max_tokens, count_tokens or self._count_tokens, query)
        operation = MemoryOperation.GRAPH_ACTIVATION_PLAN
        call = Call(operation, actor, source_ref, policy_context, dry_run=True)
        return self._recall(call, graph, budget, lambda selection: selection)

    def compile_package(
        self,
        graph: Graph | str,
        *,
        max_items: int | None = None,
        max_tokens: int | None = None,
        query: str | None = None,
        count_tokens: Callable[[str], int] | None = None,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope:
        """Select as `plan_activation` does, and render the selection in `data["text"]`."""
        budget = Budget(max_items, max_tokens, count_tokens or self._count_tokens, query)
        call = Call(MemoryOperation.PACKAGE_COMPILE, actor, source_ref, policy_context)
        return self._recall(
            call, graph, budget, partial(activation.compile_package, budget=budget, key=self._key)
        )

    def redact(
        self,
        graph: Graph | str,
        output: File | None = None,
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
        skip_invalid: bool = False,
        progress: Callable[[int], None] | None = None,
    ) -> Envelope:
        """Every node in scope, in order: scrubbed if allowed, else as a redacted record.

        They are in `data["nodes"]`, or are written to `output` as JSONL; from a JSONL file that
        streams. A string is a path. `progress` gets the size of each piece of input that is done.
        With `skip_invalid`, records that cannot be read are left out, and counted.
        """
        graph = Path(graph) if isinstance(graph, str) else graph
        verify_distinct(as_file(graph), output)

        with ExitStack() as stack:

            def work(source: Source, ctx: OperationContext) -> Outcome:
                source = mended(source, strict=skip_invalid)
                view = partial(self._view, source, ctx, skip_invalid=skip_invalid)
                if output is None:
                    return export(view(), ctx.release, None)
                target = stack.enter_context(self._open_output(output))
                if isinstance(source, LineFile):
                    from phase_memory.recall.stream import StreamRedaction

                    redaction = StreamRedaction(
                        source, self._layout, ctx.reader, ctx.release, skip_invalid=skip_invalid
                    )
                    outcome = redaction.run(target.stream, progress, is_ours=target.is_draft)
                else:
                    outcome = export(view(), ctx.release, target.stream)
                target.sync()
                return outcome._replace(publish=target.publish)

            call = Call(MemoryOperation.GRAPH_EXPORT, actor, source_ref, policy_context)
            return self._run(call._replace(announced=output is not None), graph, work)

    def redact_job(
        self,
        job: Callable[["BatchRedactor"], Iterable["Totals"]],
        *,
        policy_context: Context = None,
        actor: str | None = None,
        source_ref: str | None = None,
    ) -> Envelope:
        """Redact on other processes or machines, as one audited operation.

        `job` gets a picklable function that redacts a batch of JSON lines. It runs that wherever
        it likes, and returns the totals of each batch once.
        """
        from phase_memory.runtime.batches import BatchRedactor, add_totals

        def work(ctx: OperationContext) -> Outcome:
            redactor = BatchRedactor.of(self._pipeline, ctx.request, self._layout)
            totals = add_totals([redactor(b"").totals, *job(redactor)])
            return Outcome(totals, [], totals)

        call = Call(MemoryOperation.GRAPH_EXPORT, actor, source_ref, policy_context)
        return self._pipeline.run(call._replace(announced=True), work)

    def _run(
        self, call: Call, graph: Graph, work: Callable[[Source, OperationContext], Outcome]
    ) -> Envelope:
        if call.source_ref is None and (file := as_file(graph)) is not None:
            call = call._replace(source_ref=file_name(file))
        with open_graph(graph) as source:
            if call.graph_id is None and not isinstance(source, LineFile):
                call = call._replace(graph_id=source.id)
            return self._pipeline.run(call, partial(work, source))

    def _view(
        self, source: Source, ctx: OperationContext, *, skip_invalid: bool = False
    ) -> InputView:
        index = build_index(source, self._layout, self._key, skip_invalid=skip_invalid)
        return InputView(index, ctx.reader)

    def _recall(self, call: Call, graph: Graph | str, budget: Budget, finish: Finish) -> Envelope:
        def activate(source: Source, ctx: OperationContext) -> Outcome:
            view = self._view(source, ctx)
            return finish(activation.activate(view, ctx.release, budget, ctx.now))

        def from_source(source: Source, ctx: OperationContext) -> Outcome:
            # Searching every list for cut characters would cost more than the recall itself.
            try:
                return activate(source, ctx)
            except InvalidInput:
                if (repaired := mended(source)) is source:
                    raise
            ctx.release.found.clear()
            return activate(repaired, ctx)

        if not isinstance(graph, str):
            return self._run(call, graph, from_source)

        def from_store(tx: "Transaction") -> Outcome:
            view, profile = self._storage.snapshots.view(tx, graph), tx.profile(graph)
            limits = budget.or_else(profile.max_items, profile.max_tokens)
            return finish(activation.activate(view, tx.release, limits, tx.now))

        return self._read(call._replace(graph_id=read_field(read_name, graph, "graph")), from_store)
