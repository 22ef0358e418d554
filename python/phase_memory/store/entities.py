"""Tying edges to the entities that they know by a name, whichever of the two is stored first.

A stored node is found only by its id. So an edge derives from each entity of its ends' names, and
is thereby withheld and deleted with any of them. `ImportBatch` ties those that come in one input.

As tying changes an edge, and its tenant may be inferred, an id does not tell whether it is stored.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from phase_memory.digest import Key
from phase_memory.formats import mcp
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.layout import LINEAGE_FIELDS
from phase_memory.model.node import Record, Source, source_ids
from phase_memory.ports import Row
from phase_memory.store import nodes, records
from phase_memory.store.nodes import SPANNING, edge_ends
from phase_memory.store.rows import EDGE, NODE, SHARED, body_of
from phase_memory.store.transaction import Transaction, with_shared

Owned = tuple[str, str, Record]
"""A tenant, an id, and the node or edge that has them."""
_Entities = Mapping[str, Sequence[tuple[str, str]]]
"""By each name that an edge may use, the tenants and ids of the entities."""


def repeated_edges(
    tx: Transaction, graph: str, edges: Sequence[Owned], new_nodes: Sequence[Owned]
) -> set[str]:
    """The ids of those of one tenant's edges that are stored, apart from their tenant and ties."""
    stored = _between_same_ends(tx, graph, edges)
    if not stored:
        return set()
    both = [*(record for *_, record in edges), *map(body_of, stored)]
    sources = {id for each in both for id in source_ids(records.PARSER.read_edge(each).sources)}
    found = tx.store.read([NODE], graph, tx.readable, sources)
    known = [*new_nodes, *((row.tenant, row.id, body_of(row)) for row in found)]
    entities = _by_name(tx.release.key, known)
    alike = defaultdict(list)
    for row in stored:
        alike[_untied_digest(tx.release.key, body_of(row), entities)].append(row)
    new_ids = {id for _, id, _ in new_nodes}
    repeated = set()
    for tenant, id, record in edges:
        edge = records.PARSER.read_edge(record)
        # Its tenant is that of its ends as they are now, which may have been another before.
        inferred = tx.all_tenants and not edge.node_class.tenant
        may_have_moved = inferred and new_ids.isdisjoint(edge_ends(edge))
        copies = sum(
            _is_seen_by(tenant, row) or (may_have_moved and _may_be_moved(tenant, id, row))
            for row in alike[_untied_digest(tx.release.key, record, entities)]
        )
        # An input may have one edge several times, and its id says which of them this is.
        if copies >= int(id.removesuffix(SPANNING).rpartition("-")[2]):
            repeated.add(id)
    return repeated


def to_stored_entities(tx: Transaction, graph: str, edges: Sequence[Owned]) -> list[Owned]:
    """New edges, as they are to be stored. Names have no index, so this may read the scope."""
    if not _use_names(tx, graph, edges):
        return list(edges)
    rows = (r for r in tx.store.read([NODE], graph, tx.readable) if b'"name"' in r.body)
    entities = _by_name(tx.release.key, ((row.tenant, row.id, body_of(row)) for row in rows))
    return [(tenant, id, _tied(tenant, id, edge, entities)) for tenant, id, edge in edges]


def tie_stored_edges(tx: Transaction, graph: str, written: Iterable[Owned]) -> None:
    """To these nodes. An edge keeps its id, so that its file can be imported again."""
    entities = _by_name(tx.release.key, written)
    # What is shared bears on every tenant, and a tenant cannot change what is shared.
    tenants = tx.writable if tx.tenant else None
    ids = {address[3] for _, address in nodes.referrers(tx, graph, tenants, entities, EDGE)}
    for row in tx.store.read([EDGE], graph, tenants, ids):
        edge = tx.writes.instead_of(row)
        if edge and (tied := _tied(row.tenant, row.id, old := body_of(edge), entities)) is not old:
            tx.writes.put(row._replace(body=records.check_size(dump_json(tied))))
            nodes.link(tx, row[:4], edge_ends(records.PARSER.read_edge(tied)))


def _between_same_ends(tx: Transaction, graph: str, edges: Sequence[Owned]) -> list[Row]:
    """The stored edges in scope that join the same two nodes as one of these."""
    pairs = {records.PARSER.read_edge(record)[:2] for *_, record in edges}
    ends = {end for pair in pairs for end in pair}
    touching = defaultdict(set)
    for end, (*_, id) in nodes.referrers(tx, graph, tx.readable, ends, EDGE):
        touching[end].add(id)
    ids = {id for source, target in pairs for id in touching[source] & touching[target]}
    return tx.store.read([EDGE], graph, tx.readable, ids)


def _untied_digest(key: Key, record: Record, entities: _Entities) -> str:
    edge = records.PARSER.read_edge(record)
    tied = {id for end in edge[:2] for _, id in entities.get(end, ())}
    sources = [
        [id, [each.to_dict() for each in saved]]
        for id, saved in edge.sources
        if saved or id not in tied
    ]
    content = records.restate(record, dict.fromkeys(LINEAGE_FIELDS), records.PARSER.layout)
    content.pop("tenant", None)
    return key.content_digest([content, sources])


def _is_seen_by(tenant: str, edge: Row) -> bool:
    return edge.tenant in with_shared(tenant) and not edge.id.endswith(SPANNING)


def _may_be_moved(tenant: str, id: str, stored: Row) -> bool:
    """Whether the tenant inferred for a new edge may differ from `stored`'s only by later nodes."""
    if id.endswith(SPANNING) or stored.id.endswith(SPANNING):
        return True
    return tenant == SHARED and not records.PARSER.read_edge(body_of(stored)).node_class.tenant


def _use_names(tx: Transaction, graph: str, edges: Sequence[Owned]) -> bool:
    """False if every end is the plain id of a node."""
    ends = {end for *_, edge in edges for end in records.PARSER.read_edge(edge)[:2]}
    if not ends:
        return False
    if any(end.startswith("id:") for end in ends):
        return True
    ends -= {row.id for row in tx.writes.rows(NODE).values()}
    return bool(ends - {r.id for r in tx.store.read([NODE], graph, tx.readable, ends)})


def _by_name(key: Key, nodes: Iterable[Owned]) -> _Entities:
    entities = defaultdict(list)
    for tenant, id, record in nodes:
        if names := mcp.names_of(id, record):
            first_of_its_name = id.partition("-")[0] if id.startswith("id:") else id
            for name in {first_of_its_name, *names, *key.opaque_ids(names)}:
                entities[name].append((tenant, id))
    return entities


def _tied(tenant: str, id: str, record: Record, entities: _Entities) -> Record:
    edge = records.PARSER.read_edge(record)
    meant = dict.fromkeys(
        entity
        for end in edge[:2]
        for owner, entity in entities.get(end, ())
        if (owner in with_shared(tenant) or id.endswith(SPANNING)) and entity not in edge_ends(edge)
    )
    sources = [*edge.sources, *map(Source, meant)]
    return records.with_sources(record, sources, records.PARSER.layout) if meant else record
