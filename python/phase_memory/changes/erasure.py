"""Deleting a node with everything that holds its text, or was made from it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from phase_memory.model.errors import Refusal
from phase_memory.model.node import source_ids
from phase_memory.ports import Address
from phase_memory.store import nodes, tombstones
from phase_memory.store.nodes import SPANNING, Stored
from phase_memory.store.rows import (
    EDGE,
    HOLD,
    ITEM,
    NODE,
    ORIGIN,
    SHARED,
    TOMBSTONE,
    VERSION,
    body_of,
)
from phase_memory.store.transaction import Transaction, with_shared


def with_descendants(tx: Transaction, root: Stored) -> list[Stored]:
    """The node, then all that derive from it, in the store's order."""
    found, waiting = {root.row[:4]: root}, [root]
    while waiting:
        parent = waiting.pop()
        for address in _referring(tx, parent, NODE):
            _, graph, tenant, id = address
            for child in nodes.lookup(tx, graph, [tenant], [] if address in found else [id]):
                if _derives(tx, child, parent):
                    found[address] = child
                    waiting.append(child)
    if not tx.all_tenants and any(tenant != tx.tenant for _, _, tenant, _ in found):
        reason = "deleting it would reach beyond this scope; ask with all_tenants (--all-tenants)"
        raise Refusal("out_of_scope", f"{tx.name(root.node.id)}: {reason}")
    return sorted(found.values(), key=lambda each: (each is not root, each.row.position))


def erase(tx: Transaction, doomed: Sequence[Stored]) -> None:
    """Tombstones keep the marks of their ids, and of every text that they had."""
    writes, key = tx.writes, tx.release.key
    gone, linked = {each.row[:4] for each in doomed}, _linked(tx, doomed)
    for each in doomed:
        _, graph, tenant, id = each.row[:4]
        versions = nodes.earlier_versions(tx, each)
        texts = [each.record, *map(body_of, versions)]
        marks = {
            tombstones.id_digest(key, graph, id),
            *(tombstones.text_digest(key, text) for text in texts),
        }
        if each.row.shelf == ITEM:
            marks.add(tombstones.item_digest(key, graph, id, each.record))
        for mark in marks:
            tx.add_tombstone(tenant, mark)
        if each.row.shelf == ITEM:
            continue
        writes.remove((HOLD, graph, tenant, id))
        writes.remove((ORIGIN, graph, tenant, id))
        made_from = _versions_made_from(tx, each) if id in linked else ()
        for stored in (each, *map(Stored.of, versions), *made_from):
            writes.remove(stored.row[:4])
            nodes.link(tx, stored.row[:4], source_ids(stored.node.sources), holds=False)
        for address in _referring(tx, each, EDGE) if id in linked else ():
            _remove_edge(tx, address, each, gone)


def new_tombstones(tx: Transaction) -> dict[str, set[str]]:
    """The marks that this operation has left, by tenant."""
    marks = defaultdict(set)
    for _, _, tenant, mark in tx.writes.rows(TOMBSTONE):
        marks[tenant].add(mark)
    return marks


def _linked(tx: Transaction, stored: Sequence[Stored]) -> set[str]:
    """The ids to which a revision or an edge may refer. One read spares two for each node."""
    ids = defaultdict(list)
    for _, graph, tenant, id in (each.row[:4] for each in stored if each.row.shelf != ITEM):
        ids[graph, tenant].append(id)
    return {
        id
        for (graph, tenant), own in ids.items()
        for shelf in (VERSION, EDGE)
        for id, _ in nodes.referrers(tx, graph, with_shared(tenant) if tenant else None, own, shelf)
    }


def _referring(tx: Transaction, stored: Stored, shelf: str) -> list[Address]:
    _, graph, tenant, id = stored.row[:4]
    tenants = with_shared(tenant) if tenant else None
    return [address for _, address in nodes.referrers(tx, graph, tenants, [id], shelf)]


def _versions_made_from(tx: Transaction, source: Stored) -> Iterator[Stored]:
    """A node that no longer derives from `source` can still have its text in a revision."""
    for _, graph, tenant, id in _referring(tx, source, VERSION):
        if tenant != SHARED or source.row.tenant == SHARED:  # a tenant cannot change what is shared
            found = map(Stored.of, tx.store.read([VERSION], graph, [tenant], [id]))
            yield from (each for each in found if _derives(tx, each, source))


def _derives(tx: Transaction, child: Stored, parent: Stored) -> bool:
    """Whether the source that `child` names is `parent`, and not another node of the same id."""
    _, graph, tenant, id = parent.row[:4]
    if child.row.tenant == tenant:
        return True
    saved = [source.saved[0] for source in child.node.sources if source.id == id and source.saved]
    if saved and saved[0].tenant == parent.node.node_class.tenant:
        return True
    if nodes.lookup(tx, graph, [child.row.tenant], [id]):
        return False
    return tenant == SHARED or not saved


def _remove_edge(tx: Transaction, address: Address, end: Stored, gone: set[Address]) -> None:
    _, graph, tenant, id = address
    for row in tx.store.read([EDGE], graph, [tenant], [id]):
        if tenant != end.row.tenant:
            if tenant == SHARED and not id.endswith(SPANNING):
                continue  # a tenant cannot change what is shared
            namesakes = nodes.lookup(tx, graph, [tenant] if tenant else None, [end.node.id])
            if any(each.row[:4] not in gone for each in namesakes):
                continue
        nodes.remove_edge(tx, address, body_of(row))
