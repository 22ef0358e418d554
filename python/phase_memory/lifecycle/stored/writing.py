"""Drafting nodes and edges, with the links by which a deletion finds what refers to a node."""

from collections.abc import Iterable, Sequence

from phase_memory.formats.json_text import dump_json
from phase_memory.lifecycle.stored import records
from phase_memory.lifecycle.stored.nodes import DERIVED, Stored, edge_ends, group_of
from phase_memory.lifecycle.stored.session import Session
from phase_memory.lifecycle.stored.shelves import (
    EDGE,
    LINK,
    NODE,
    SHARED,
    VERSION,
    body_of,
)
from phase_memory.model.node import Record, source_ids
from phase_memory.ports import Address, Row


def write_node(
    session: Session, graph: str, record: Record, replaces: Row | None, position: int | None = None
) -> None:
    """The version that it replaces is kept."""
    node = records.read_node(record)
    tenant = node.node_class.tenant or SHARED
    if replaces:
        earlier = replaces._replace(shelf=VERSION, id=f"{replaces.revision}:{node.id}")
        session.draft.put(earlier)
        old_sources = source_ids(Stored.of(replaces).node.sources)
        link(session, replaces[:4], old_sources, holds=False)
        link(session, earlier[:4], old_sources)
    row = replaces or Row(
        *(NODE, graph, tenant, node.id, b"", position or session.draft.positions()),
        stored_at=int(session.now.timestamp()),
    )
    group = DERIVED if node.sources else group_of(node.node_class)
    body = records.verify_size(dump_json(record))
    session.draft.put(
        row._replace(body=body, group=group, kind=node.kind, revision=row.revision + 1)
    )
    link(session, row[:4], source_ids(node.sources))


def write_edge(session: Session, graph: str, tenant: str, id: str, record: Record) -> None:
    edge = records.READER.read_edge(record)
    body = records.verify_size(dump_json(record))
    session.draft.put(Row(EDGE, graph, tenant, id, body, session.draft.positions()))
    link(session, (EDGE, graph, tenant, id), edge_ends(edge))


def link(session: Session, referrer: Address, ids: Iterable[str], *, holds: bool = True) -> None:
    for id in ids:
        session.draft.link(session.outlet.key.opaque_id(id), referrer, holds=holds)


def referrers(
    session: Session, graph: str, tenants: Sequence[str] | None, ids: Iterable[str], shelf: str
) -> list[tuple[str, Address]]:
    """The derived nodes, earlier versions or edges that refer to these ids, each after the id."""
    names = {session.outlet.key.opaque_id(id): id for id in ids}
    return [
        (names[row.id], (shelf, graph, row.tenant, id))
        for row in session.store.read([LINK], graph, tenants, names)
        for each, id in body_of(row)
        if each == shelf
    ]
