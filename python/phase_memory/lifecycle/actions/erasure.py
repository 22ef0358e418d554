"""Deleting a node with everything that holds its text, or was made from it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from phase_memory.lifecycle.stored import nodes, records, tombstones, writing
from phase_memory.lifecycle.stored.nodes import SPANNING, Stored
from phase_memory.lifecycle.stored.session import Session, near
from phase_memory.lifecycle.stored.shelves import (
    EDGE,
    EVERY_GRAPH,
    HOLD,
    NODE,
    SHARED,
    TOMBSTONE,
    VERSION,
    body_of,
)
from phase_memory.model.errors import Refusal
from phase_memory.model.node import source_ids
from phase_memory.ports import Address, Row


def with_descendants(session: Session, root: Stored) -> list[Stored]:
    """The node, then all that derive from it, in the store's order."""
    found, waiting = {root.row[:4]: root}, [root]
    while waiting:
        parent = waiting.pop()
        for address in _referring(session, parent, NODE):
            _, graph, tenant, id = address
            for child in nodes.lookup(session, graph, [tenant], [] if address in found else [id]):
                if _derives(session, child, parent):
                    found[address] = child
                    waiting.append(child)
    if not session.all_tenants and any(tenant != session.tenant for _, _, tenant, _ in found):
        reason = "deleting it would reach beyond this scope; ask with all_tenants (--all-tenants)"
        raise Refusal("out_of_scope", f"{session.name(root.node.id)}: {reason}")
    return sorted(found.values(), key=lambda each: (each is not root, each.row.position))


def erase(session: Session, doomed: Sequence[Stored]) -> None:
    """Tombstones keep the marks of their ids, and of every text that they had."""
    draft, key = session.draft, session.outlet.key
    gone = {each.row[:4] for each in doomed}
    for each in doomed:
        _, graph, tenant, id = each.row[:4]
        versions = nodes.earlier_versions(session, each)
        texts = [each.record, *map(body_of, versions)]
        marks = {
            tombstones.id_mark(key, graph, id),
            *(tombstones.text_mark(key, text) for text in texts),
        }
        for mark in marks:
            draft.put(Row(TOMBSTONE, EVERY_GRAPH, tenant, mark, b""))
        if session.outside:
            continue
        draft.remove((HOLD, graph, tenant, id))
        for stored in (each, *map(Stored.of, versions), *_versions_made_from(session, each)):
            draft.remove(stored.row[:4])
            writing.link(session, stored.row[:4], source_ids(stored.node.sources), holds=False)
        for address in _referring(session, each, EDGE):
            _remove_edge(session, address, each, gone)


def buried_now(session: Session) -> dict[str, set[str]]:
    """The marks that this operation has left, by tenant."""
    marks = defaultdict(set)
    for _, _, tenant, mark in session.draft.rows(TOMBSTONE):
        marks[tenant].add(mark)
    return marks


def _referring(session: Session, stored: Stored, shelf: str) -> list[Address]:
    _, graph, tenant, id = stored.row[:4]
    tenants = near(tenant) if tenant else None
    return [address for _, address in writing.referrers(session, graph, tenants, [id], shelf)]


def _versions_made_from(session: Session, source: Stored) -> Iterator[Stored]:
    """A node that no longer derives from `source` can still have its text in a revision."""
    for _, graph, tenant, id in _referring(session, source, VERSION):
        if tenant != SHARED or source.row.tenant == SHARED:  # a tenant cannot change what is shared
            found = map(Stored.of, session.store.read([VERSION], graph, [tenant], [id]))
            yield from (each for each in found if _derives(session, each, source))


def _derives(session: Session, child: Stored, parent: Stored) -> bool:
    """Whether the source that `child` names is `parent`, and not another node of the same id."""
    _, graph, tenant, id = parent.row[:4]
    if child.row.tenant == tenant:
        return True
    saved = [source.saved[0] for source in child.node.sources if source.id == id and source.saved]
    if saved and saved[0].tenant == parent.node.node_class.tenant:
        return True
    if nodes.lookup(session, graph, [child.row.tenant], [id]):
        return False
    return tenant == SHARED or not saved


def _remove_edge(session: Session, address: Address, end: Stored, gone: set[Address]) -> None:
    _, graph, tenant, id = address
    for row in session.store.read([EDGE], graph, [tenant], [id]):
        if tenant != end.row.tenant:
            if tenant == SHARED and not id.endswith(SPANNING):
                continue  # a tenant cannot change what is shared
            namesakes = nodes.lookup(session, graph, [tenant] if tenant else None, [end.node.id])
            if any(each.row[:4] not in gone for each in namesakes):
                continue
        edge = records.READER.read_edge(body_of(row))
        session.draft.remove(address)
        writing.link(session, address, nodes.edge_ends(edge), holds=False)
