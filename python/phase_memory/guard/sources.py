"""Noticing a new item that would take the place of a stored item's missing source.

What derives from a missing source is withheld. Whoever could write any text under that source's key
would set it free, so such a write waits for a review, as it does in a stored graph.
"""

from collections import defaultdict
from collections.abc import Sequence

from phase_memory.guard.items import Items
from phase_memory.guard.reading import Reading
from phase_memory.model.errors import StoreError
from phase_memory.model.node import source_ids
from phase_memory.pipeline.run import OperationContext
from phase_memory.pipeline.storage import Storage
from phase_memory.ports import Query, Ref
from phase_memory.store.rows import EVERY_GRAPH, SHARED, SOURCE, TOMBSTONE
from phase_memory.store.tombstones import id_digest


def missing_sources(
    items: Items, storage: Storage, ctx: OperationContext, new: Sequence[Ref]
) -> dict[Ref, list[str]]:
    """With the trigger of each. The backend is searched only for a key that we have erased, or
    that a write has named as a source."""
    ids = dict(zip(new, items.ids(new), strict=True))
    digests = {id_digest(ctx.release.key, items.name, id): id for id in ids.values()}
    tenants = {ref.tenant or SHARED for ref in new}
    scope = None if SHARED in tenants else [*tenants]
    known = defaultdict(set)
    for row in storage.store.read([SOURCE, TOMBSTONE], EVERY_GRAPH, scope, digests):
        known[digests[row.id]].add(row.shelf)
    suspects = [ref for ref in new if ids[ref] in known]
    wanted: set[str] = set()
    for tenant, namespace in {(ref.tenant, ref.namespace) for ref in suspects}:
        # A shared item can be any tenant's source, but such a caller is shown no tenant's items.
        everyones = ctx.request.context._replace(tenant=tenant, all_tenants=tenant is None)
        widened = ctx._replace(request=ctx.request._replace(context=everyones))
        reading = Reading(items, widened, storage.tx(widened))
        try:
            listed = reading.candidates(Query(tenant, tenant is None, namespace, limit=10_000))
            wanted.update(
                id for node in reading.nodes([*listed]) for id in source_ids(node.sources)
            )
        except StoreError:  # it cannot be listed, so only what was written through us is known
            wanted.update(id for id, shelves in known.items() if SOURCE in shelves)
    return {
        ref: ["deleted_content" if TOMBSTONE in known[ids[ref]] else "lineage"]
        for ref in suspects
        if ids[ref] in wanted
    }
