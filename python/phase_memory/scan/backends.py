"""Scanning another system's items, a page at a time, with the labels that we keep for them."""

from copy import copy
from itertools import islice
from typing import Any

from phase_memory.guard.items import Items
from phase_memory.guard.listing import Listing
from phase_memory.guard.reading import Reading
from phase_memory.model.errors import InvalidInput
from phase_memory.pipeline.run import OperationContext
from phase_memory.ports import Item, MemoryBackend, Query, Ref
from phase_memory.scan.tally import Entry, Tally
from phase_memory.store.transaction import Transaction

_PAGE = 10_000


class _Reading(Reading):
    """Keeps each item's error, which a recall would turn into a notice."""

    def __init__(self, items: Items, ctx: OperationContext, tx: Transaction) -> None:
        # A reader for one tenant refuses an item with a doubtful owner, which here is a finding.
        reader = copy(ctx.reader)
        reader.context = reader.context._replace(tenant=None)
        super().__init__(items, ctx._replace(reader=reader), tx)
        self.errors: dict[Ref, InvalidInput] = {}

    def report(self, item: Item, error: InvalidInput) -> None:
        self.errors[item.ref] = error


def scan_backend(
    backend: MemoryBackend, ctx: OperationContext, tx: Transaction, tally: Tally
) -> None:
    context, items = ctx.request.context, Items(backend, ctx.reader.layout, ctx.release.key)
    reading, listing = _Reading(items, ctx, tx), Listing(items, ctx, tx)
    candidates = reading.candidates(Query(context.tenant, context.all_tenants, limit=_PAGE))

    def add(page: list[Item]) -> None:
        refs, entries = [item.ref for item in page], []
        names, ids = listing.names(refs), items.ids(refs)
        for item, node, name in zip(page, reading.nodes(page), names, strict=True):
            read = reading.errors.pop(item.ref, None) or node._replace(id=name)
            entries.append(Entry(_record(backend, item), read, reading.memory(item, node)))

        def place(at: int) -> str:
            # An unreadable item goes by its id in the log, as its path may be another tenant's.
            is_read = not isinstance(entries[at].item, InvalidInput)
            return "" if is_read else f"item {ctx.release.pseudonymize([ids[at]])[0]}"

        tally.add(dict(enumerate(entries)), place)

    while page := [*islice(candidates, _PAGE)]:
        add(page)


def _record(backend: MemoryBackend, item: Item) -> dict[str, Any]:
    """All that the backend keeps of an item, with nothing repeated and so counted twice."""
    key, tenant, namespace = item.ref
    is_stated = tenant in namespace or any(tenant == each for each in item.value.values())
    address = {"namespace": [*namespace], "tenant": None if is_stated else tenant}
    beside = backend.beside(item) if hasattr(backend, "beside") else {}
    return {**beside, **address, "value": item.value, "options": item.options, "key": key}
