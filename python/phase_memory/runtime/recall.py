"""The work of a recall or an export, on what a caller passes or on a stored graph."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from phase_memory.formats.document import Document
from phase_memory.formats.jsonl import LineFile
from phase_memory.formats.output import Output
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.pipeline.run import OperationContext
from phase_memory.recall.activation import Budget, activate
from phase_memory.recall.diagnostics import with_notices
from phase_memory.recall.export import export
from phase_memory.recall.graph import Source, build_index, mended
from phase_memory.recall.view import View

if TYPE_CHECKING:
    from phase_memory.pipeline.storage import Storage

_NO_GRAPH = (
    "no graph of that name is stored in this scope; check the name and the tenant, "
    "or give a file instead (in Python, as a pathlib.Path)"
)


def from_source(source: Source, ctx: OperationContext, budget: Budget) -> Outcome:
    outcome = _activate(source, ctx, budget)
    if isinstance(source, Document):
        # The diagnostics keep this copy of the caller's list, and each collection would walk it.
        source.nodes.clear()
    return outcome


def _activate(source: Source, ctx: OperationContext, budget: Budget) -> Outcome:
    # Searching every list for cut characters would cost more than the recall itself.
    try:
        return activate(_view(source, ctx), ctx.release, budget, ctx.now)
    except InvalidInput:
        if (repaired := mended(source)) is source:
            raise
    ctx.release.found.clear()
    return activate(_view(repaired, ctx), ctx.release, budget, ctx.now)


def from_store(storage: "Storage", graph: str, ctx: OperationContext, budget: Budget) -> Outcome:
    tx = storage.tx(ctx)
    budget = budget.or_else((profile := tx.profile(graph)).max_items, profile.max_tokens)
    with storage.snapshots.view(tx, graph) as view:
        outcome = activate(view, tx.release, budget, tx.now)
    if view.counts or storage.snapshots.exists(tx, graph):
        return outcome
    outcome.data["empty_reason"] += f": {_NO_GRAPH}"
    notice = {"code": "unknown_graph", "message": _NO_GRAPH}
    return outcome._replace(diagnostics=with_notices(outcome.diagnostics, [notice]))


def redact(
    source: Source,
    ctx: OperationContext,
    target: Output | None,
    skip_invalid: bool,
    progress: Callable[[int], None] | None,
) -> Outcome:
    source = mended(source, strict=skip_invalid)
    if target is None or not isinstance(source, LineFile):
        return export(
            _view(source, ctx, skip_invalid), ctx.release, target.stream if target else None
        )
    from phase_memory.recall.stream import StreamRedaction

    layout = ctx.reader.layout
    redaction = StreamRedaction(source, layout, ctx.reader, ctx.release, skip_invalid=skip_invalid)
    return redaction.run(target.stream, progress, is_ours=target.is_draft)


def _view(source: Source, ctx: OperationContext, skip_invalid: bool = False) -> View:
    index = build_index(source, ctx.reader.layout, ctx.release.key, skip_invalid=skip_invalid)
    return View(index, ctx.reader)
