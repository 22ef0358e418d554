"""Finding stored nodes with their sources and revisions, and judging them by the read rule."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from phase_memory.digest import Key
from phase_memory.formats.fields import read_class
from phase_memory.lifecycle.stored import pending, records, wrapped_names
from phase_memory.lifecycle.stored.session import Session, near
from phase_memory.lifecycle.stored.shelves import (
    NODE,
    RESTRICTION,
    SHARED,
    VERSION,
    body_of,
)
from phase_memory.model.errors import InvalidInput, NotFound
from phase_memory.model.node import Edge, Node, NodeClass, Record, source_ids
from phase_memory.policy.lineage import Lineage, Link
from phase_memory.policy.verdict import ALLOWED
from phase_memory.ports import Row

DERIVED = ""
"""The group of nodes whose verdict takes more than their class."""
SPANNING = "spanning"
"""Ends the id of an edge that joins nodes of several tenants. It is in no one tenant's scope."""


class Stored(NamedTuple):
    row: Row
    record: dict[str, Any]
    node: Node

    @classmethod
    def of(cls, row: Row) -> "Stored":
        record = body_of(row)
        return cls(row, record, records.read_node(record))

    def digest(self, key: Key) -> str:
        return key.content_digest([self.row.tenant, self.row.revision, self.record])


@lru_cache(maxsize=1 << 14)
def group_of(node_class: NodeClass) -> str:
    return orjson.dumps({k: v for k, v in node_class.basic().to_dict().items() if v}).decode()


@lru_cache(maxsize=1 << 14)
def class_of(group: str) -> NodeClass:
    return read_class(records.READER.layout.find(orjson.loads(group)))


def lookup(
    session: Session, graph: str, tenants: Sequence[str] | None, ids: Collection[str]
) -> list[Stored]:
    return list(map(Stored.of, session.store.read([NODE], graph, tenants, ids)))


def resolve(
    session: Session, graph: str, tenants: Sequence[str] | None, names: Collection[str]
) -> list[Stored]:
    """As `lookup`, where a name may also be the digest that stands for an unsafe id."""
    found = lookup(session, graph, tenants, names)
    if digests := {n for n in names if n.startswith("id:")} - {each.node.id for each in found}:
        groups = session.store.groups(NODE, graph, tenants)
        ids = [row.id for row in session.store.read([NODE], graph, tenants, None, groups)]
        meant = [id for id, safe in zip(ids, session.safe(ids), strict=True) if safe in digests]
        found += lookup(session, graph, tenants, meant)
    return found


def find(session: Session, graph: str, id: str) -> Stored:
    """The caller's own node of this id, else the shared one. Another tenant's is not found."""
    found = resolve(session, graph, session.readable, [id])
    if not found:
        wrapped_names.verify_stored(session, graph)
        problem = "is not in this graph, within this scope; check --graph and --tenant"
        raise NotFound(f"{session.name(id)} {problem}")
    nearest = [each for each in found if each.row.tenant == session.tenant] or found
    if len(nearest) > 1:
        raise InvalidInput(f"several tenants have a {session.name(id)}; name one (--tenant)")
    return nearest[0]


def ancestors(
    session: Session, graph: str, tenants: Sequence[str] | None, nodes: Iterable[Node]
) -> list[Stored]:
    """The stored nodes that these derive from, however far back."""
    found: list[Stored] = []
    asked: set[str] = set()
    while wanted := {id for node in nodes for id in source_ids(node.sources)} - asked:
        asked |= wanted
        level = lookup(session, graph, tenants, wanted)
        found += level
        nodes = [each.node for each in level]
    return found


def lineage(session: Session, graph: str, ids: Iterable[str], beside: Sequence[Node]) -> Lineage:
    """Of the stored nodes with these ids, with `beside` as if they were stored too."""
    known, asked = list(beside), set[str]()
    wanted = {*ids, *(id for node in beside for id in source_ids(node.sources))}
    while wanted:
        found = lookup(session, graph, session.readable, wanted)
        level = _with_pending(session, graph, [each.node for each in found])
        known += level
        asked |= wanted
        wanted = {id for node in level for id in source_ids(node.sources)} - asked
    return Lineage((Link(n.id, n.node_class, n.sources) for n in known), session.rule_in(graph))


def verdicts(
    session: Session, graph: str, nodes: Sequence[Node], beside: Sequence[Node] = ()
) -> list[int]:
    if session.raw:
        return [ALLOWED] * len(nodes)
    nodes = _with_pending(session, graph, nodes)
    classes = [node.node_class for node in nodes]
    session.rule_in(graph).verdicts(classes)  # so that the gateway gets them in one batch
    sources = lineage(
        session, graph, (id for node in nodes for id in source_ids(node.sources)), beside
    )
    return [sources.verdict(node.node_class, node.sources) for node in nodes]


def _with_pending(session: Session, graph: str, nodes: Sequence[Node]) -> list[Node]:
    ids = {node.id for node in nodes}
    more = pending.restrictions(session.store.read([RESTRICTION], graph, session.readable, ids))
    return [
        n._replace(sources=n.sources + more.get((n.node_class.tenant or SHARED, n.id), ()))
        for n in nodes
    ]


def shown(session: Session, record: Record, node: Node, verdict: int) -> Any:
    """A node on its way out. Its id is the caller's handle, and so is left as it is."""
    if session.raw:
        return record
    if verdict != ALLOWED:
        return session.outlet.withhold([node.id], [node.kind], [verdict])[0]
    unnamed = {**records.READER.as_node(record), "id": None}
    return session.outlet.scrub([unnamed], lambda _: "node")[0] | {"id": node.id}


def source_classes(node: Node, known: Mapping[tuple[str, str], Node]) -> dict[str, list[Any]]:
    """For each source, its class and those of its ancestors. `known` is by tenant and id."""
    owners = near(node.node_class.tenant or SHARED)
    saved = {}
    for start in node.sources:
        classes: dict[NodeClass, None] = {}
        waiting, seen = [start], {start.id}
        while waiting:
            source = waiting.pop()
            at_hand = [known[o, source.id] for o in owners if source.id and (o, source.id) in known]
            if not at_hand and not source.saved:
                break  # saving only some would make an unresolved source look resolved
            classes |= dict.fromkeys([each.node_class for each in at_hand] or source.saved)
            for further in (s for each in at_hand for s in each.sources):
                if further.saved:  # which covers its ancestors, so long chains stay cheap
                    nearest = [known.get((owner, further.id or "")) for owner in owners]
                    classes |= dict.fromkeys(
                        [*(n.node_class for n in nearest if n), *further.saved]
                    )
                elif further.id not in seen:
                    seen.add(further.id)
                    waiting.append(further)
        else:
            if start.id:
                saved[start.id] = [each.to_dict() for each in classes]
    return saved


def earlier_versions(session: Session, stored: Stored) -> list[Row]:
    _, graph, tenant, id = stored.row[:4]
    ids = [f"{revision}:{id}" for revision in range(1, stored.row.revision)]
    return session.store.read([VERSION], graph, [tenant], ids)


def at_revision(session: Session, stored: Stored, revision: int) -> Stored:
    _, graph, tenant, id = stored.row[:4]
    if revision == stored.row.revision:
        return stored
    for row in session.store.read([VERSION], graph, [tenant], [f"{revision}:{id}"]):
        return Stored.of(row)
    if revision in range(1, stored.row.revision):
        raise NotFound(f"that revision of {session.name(id)} was erased with a source of it")
    raise NotFound(f"{session.name(id)} has revisions 1 to {stored.row.revision}; name one of them")


def edge_ends(edge: Edge) -> list[str]:
    """The nodes with any of which it is withheld or deleted."""
    return [edge.source, edge.target, *source_ids(edge.sources)]
