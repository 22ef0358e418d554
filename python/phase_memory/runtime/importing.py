"""The work of an import. Its input is read and checked before the store's lock is taken."""

from phase_memory.changes import importing, rejected_lines
from phase_memory.config.backends import Backends
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.pipeline.run import OperationContext
from phase_memory.pipeline.storage import Storage
from phase_memory.recall.graph import Source, build_index, checked_copy


def import_source(
    storage: Storage,
    backends: Backends,
    source: Source,
    ctx: OperationContext,
    once: str | None,
    skip_invalid: bool,
) -> Outcome:
    if (graph := ctx.call.graph_id) is None:
        raise InvalidInput("name the graph to import into: graph_id, or --graph")
    if graph in backends.tables:
        raise InvalidInput("a backend is written through its wrapper; name another graph")
    key = ctx.release.key
    copy = checked_copy(source)
    index = build_index(copy, ctx.reader.layout, key, skip_invalid=skip_invalid, packed=True)
    good, skipped = rejected_lines.good_records(index, key, ctx.request.context.tenant)
    return storage.change(
        lambda tx: skipped.added_to(importing.import_graph(tx, graph, good, once)), ctx
    )
