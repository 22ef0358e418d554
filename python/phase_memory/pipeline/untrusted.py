"""A run that is given an untrusted memory has read that memory's sources.

Such a memory is in the trust zone `untrusted`, derives from one that is, or is in a transcript. So
most reads need no look at all.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from phase_memory.formats.fields import read_class
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.origin import UNTRUSTED_ZONE
from phase_memory.pipeline.agent_run import mark
from phase_memory.pipeline.current import open_runs
from phase_memory.pipeline.run import OperationContext
from phase_memory.store import origins, records

if TYPE_CHECKING:
    from phase_memory.pipeline.storage import Storage

_NO_ORIGIN = f"zone:{UNTRUSTED_ZONE}"


def mark_runs(
    ctx: OperationContext,
    outcome: Outcome,
    storage: "Storage | None",
    shown: Iterable[Any] | None = None,
    *,
    is_transcript: bool = False,
) -> None:
    """`shown` are the records that went out, where the outcome's data does not list them."""
    data, call = outcome.data, ctx.call
    # What waits for a review can be read there too.
    sources = [*(data.get("origin") or {}).get("sources", ())] if "changes" in data else []
    if is_transcript or call.raw or UNTRUSTED_ZONE in ctx.request.context.trust_zone:
        names: Collection[str] | None = [each["id"] for each in outcome.details.get("selected", ())]
        if call.operation == MemoryOperation.GRAPH_EXPORT and not call.dry_run:
            names = None
        if storage and call.graph_id:
            sources += origins.untrusted_sources(storage.tx(ctx), call.graph_id, names)
        if shown is None:
            shown = [*data.get("selected", ()), *data.get("nodes", ()), data.get("node", {})]
        if not sources and any(map(_is_in_zone, shown)):
            sources.append(_NO_ORIGIN)
    if sources:
        mark(open_runs(), sources)


def _is_in_zone(record: Any) -> bool:
    with suppress(InvalidInput):
        return read_class(records.PARSER.layout.find(record)).trust_zone == UNTRUSTED_ZONE
    return False
