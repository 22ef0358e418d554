"""Finding and writing stored nodes, with their sources, revisions and links."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import orjson

from phase_memory.digest import Key
from phase_memory.formats.fields import read_class
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.plain import take_apart
from phase_memory.model.errors import InvalidInput, NotFound, StoreError
from phase_memory.model.node import DEFAULT_KIND, Edge, Node, NodeClass, Record, source_ids
from phase_memory.policy.classifiers import as_memory
from phase_memory.policy.labels import settle
from phase_memory.policy.read import ALLOWED, Link, Lookup, in_scope
from phase_memory.ports import Address, Memory, Row
from phase_memory.store import pending, records
from phase_memory.store.rows import (
    BACKEND,
    EDGE,
    ITEM,
    LINK,
    NODE,
    RESTRICTION,
    SHARED,
    VERSION,
    body_of,
)
from phase_memory.store.transaction import Transaction, with_shared

DERIVED = ""
"""The group of nodes whose verdict takes more than their class."""
MOST_SAVED = 32
"""The classes that a node saves for one source."""
SPANNING = "spanning"
"""Ends the id of an edge that joins nodes of several tenants. It is in no one tenant's scope."""


class RecordedNode(Node):
    """A node that has its record at hand, since no verdict on it is whole without classifiers."""

    record: Record
    is_item: bool
    """Whether that is the ledger's record of a backend's item."""

    @classmethod
    def of(cls, node: Node, record: Record, *, is_item: bool) -> Self:
        made = cls._make(node)
        made.record, made.is_item = record, is_item
        return made

    def memory(self) -> Memory:
        record = self.record.get("item", self.record) if self.is_item else self.record
        return as_memory(self.id, records.text_of(self.record), record)


class _Stored(NamedTuple):
    row: Row
    record: dict[str, Any]
    node: RecordedNode


class Stored(_Stored):
    __slots__ = ()

    def __new__(cls, row: Row, record: dict[str, Any], node: Node) -> Self:
        recorded = RecordedNode.of(node, record, is_item=row.shelf == ITEM)
        return super().__new__(cls, row, record, recorded)

    @classmethod
    def of(cls, row: Row) -> "Stored":
        record = body_of(row)
        return cls(row, record, records.read_node(record))

    def digest(self, key: Key) -> str:
        return digest_of(key, self.row, self.record)


def digest_of(key: Key, row: Row, record: Record) -> str:
    return key.content_digest([row.tenant, row.revision, record])


@lru_cache(maxsize=1 << 14)
def group_of(node_class: NodeClass) -> str:
    """The JSON of its `basic` fields that are set."""
    fields = zip(NodeClass._fields, (sorted(node_class.labels), *node_class[1:5]), strict=False)
    return orjson.dumps({name: value for name, value in fields if value}).decode()


@lru_cache(maxsize=1 << 14)
def class_of(group: str) -> NodeClass:
    return read_class(records.PARSER.layout.find(orjson.loads(group)))


def lookup(
    tx: Transaction, graph: str, tenants: Sequence[str] | None, ids: Collection[str]
) -> list[Stored]:
    return list(map(Stored.of, tx.store.read([NODE], graph, tenants, ids)))


def resolve(
    tx: Transaction, graph: str, tenants: Sequence[str] | None, names: Collection[str]
) -> list[Stored]:
    """As `lookup`, where a name may also be the digest that stands for an unsafe id."""
    found = lookup(tx, graph, tenants, names)
    if digests := {n for n in names if n.startswith("id:")} - {each.node.id for each in found}:
        groups = tx.store.groups(NODE, graph, tenants)
        ids = [row.id for row in tx.store.read([NODE], graph, tenants, None, groups)]
        meant = [id for id, name in zip(ids, tx.pseudonymize(ids), strict=True) if name in digests]
        found += lookup(tx, graph, tenants, meant)
    return found


def find(tx: Transaction, graph: str, id: str) -> Stored:
    """The caller's own node of this id, else the shared one. Another tenant's is not found."""
    found = [each for each in resolve(tx, graph, tx.readable, [id]) if is_in_scope(tx, each.row)]
    if not found:
        check_is_stored(tx, graph)
        problem = "is not in this graph, within this scope; check --graph and --tenant"
        raise NotFound(f"{tx.name(id)} {problem}")
    nearest = [each for each in found if each.row.tenant == tx.tenant] or found
    if len(nearest) > 1:
        raise InvalidInput(f"several tenants have a {tx.name(id)}; name one (--tenant)")
    return nearest[0]


def is_in_scope(tx: Transaction, row: Row) -> bool:
    """A row that was stored as shared may be a tenant's by a later line under `[fields]`."""
    if row.tenant != SHARED or not tx.layout.tenant_keys:
        return True
    node_class = read_class(records.PARSER.layout.find(body_of(row)))
    return in_scope(settle(node_class, tx.layout).tenant, tx.reader.context)


def check_is_stored(tx: Transaction, graph: str) -> None:
    """Raise if the graph's memories lie in a backend, where we have not looked."""
    if tx.store.read([BACKEND], ids=[graph]) and not tx.store.groups(NODE, graph, None):
        raise StoreError(
            f"{tx.pseudonymize([graph])[0]!r} is a backend, which cannot be reached from here; "
            "describe it under [backends] in the config, or use its wrapper in your application"
        )


def sources_in(tx: Transaction, graph: str, beside: Sequence[RecordedNode] = ()) -> Lookup:
    """How the reader finds stored nodes, with `beside` as if they were stored too."""

    def look_up(ids: Collection[str]) -> list[Link]:
        stored = [each.node for each in lookup(tx, graph, tx.readable, ids)]
        return _links(tx, graph, [*(node for node in beside if node.id in ids), *stored])

    return look_up


def verdicts(
    tx: Transaction, graph: str, nodes: Sequence[RecordedNode], beside: Sequence[RecordedNode] = ()
) -> list[int]:
    if tx.raw:
        return [ALLOWED] * len(nodes)
    return tx.reader_in(graph).verdicts(_links(tx, graph, nodes), sources_in(tx, graph, beside))


def _links(tx: Transaction, graph: str, nodes: Sequence[RecordedNode]) -> list[Link]:
    ids = {node.id for node in nodes}
    waiting = pending.restrictions(tx.store.read([RESTRICTION], graph, tx.readable, ids))
    more = (waiting.get((node.node_class.tenant or SHARED, node.id), ()) for node in nodes)
    links = [
        Link(n.id, n.node_class, n.sources + each) for n, each in zip(nodes, more, strict=True)
    ]
    return tx.reader.labelled(links, lambda at: nodes[at].memory())


def shown(tx: Transaction, record: Record, node: Node, verdict: int) -> Any:
    if verdict != ALLOWED:
        memory = as_memory(node.id, records.text_of(record), record)
        kind = DEFAULT_KIND if tx.reader.classifiers.labels({0: memory}) else node.kind
        return tx.release.withhold([node.id], [kind], [verdict])[0]
    if tx.raw:
        return record
    return tx.release.nodes([records.PARSER.as_node(record)], [node.id], lambda _: "node")[0]


def is_safe_to_copy(tx: Transaction, record: Record) -> bool:
    """A class has its labels in lower case, in which the scrubber may not know a key among them."""
    found = records.PARSER.layout.find(record)
    fields = ("labels", "label", "tags", "trust_zone")
    _, texts, _ = take_apart([value for field in fields for _, value in found.get(field, ())], str)
    texts = [text for text in texts if text != text.lower()]
    lowered = tx.release.scrub_texts([text.lower() for text in texts])
    return [*map(str.lower, tx.release.scrub_texts(texts))] == [*map(str.lower, lowered)]


def source_nodes(
    tx: Transaction, graph: str, tenant: str, nodes: Iterable[Node]
) -> dict[tuple[str, str], Node]:
    """By tenant and id, the stored ancestors that `source_classes` needs for these nodes.

    One that is not safe to copy is left out, so that its class is not saved.
    """
    found: dict[tuple[str, str], Node] = {}
    asked, followed = set[str](), set[str]()
    # What a source has saved covers its ancestors, but these nodes' own may be yet to be written.
    sources = [source._replace(saved=()) for node in nodes for source in node.sources]
    for _ in range(MOST_SAVED + 1):
        asked |= (wanted := {id for id, _ in sources if id} - asked)
        level = lookup(tx, graph, with_shared(tenant), wanted)
        found |= {each.row[2:4]: each.node for each in level if is_safe_to_copy(tx, each.record)}
        followed |= (new := {id for id, saved in sources if id and not saved} - followed)
        parents = (found.get((owner, id)) for id in new for owner in with_shared(tenant))
        if not (sources := [source for node in parents if node for source in node.sources]):
            break
    return found


def with_source_classes(tx: Transaction, graph: str, record: dict[str, Any]) -> dict[str, Any]:
    node = records.read_node(record)
    saved = source_classes(node, source_nodes(tx, graph, node.node_class.tenant or SHARED, [node]))
    return record | {"source_classes": saved} if saved else record


def source_classes(node: Node, known: Mapping[tuple[str, str], Node]) -> dict[str, list[Any]]:
    """`classes_to_save`, as a record states them."""
    saved = classes_to_save(node, known)
    return {id: [each.to_dict() for each in classes] for id, classes in saved.items()}


def classes_to_save(
    node: Node, known: Mapping[tuple[str, str], Node]
) -> dict[str, tuple[NodeClass, ...]]:
    """For each source, its class and those of its ancestors. `known` is by tenant and id.

    A source with too many gets none, or a chain would grow with the square of its length. The node
    is then withheld wherever that source is absent.
    """
    owners = with_shared(node.node_class.tenant or SHARED)
    saved = {}
    for start in node.sources:
        classes: dict[NodeClass, None] = {}
        waiting, seen = [start], {start.id}
        while waiting:
            source = waiting.pop()
            at_hand = [known[o, source.id] for o in owners if source.id and (o, source.id) in known]
            if len(classes) > MOST_SAVED or not (at_hand or source.saved):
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
            if start.id and len(classes) <= MOST_SAVED:
                saved[start.id] = tuple(classes)
    return saved


def earlier_versions(tx: Transaction, stored: Stored) -> list[Row]:
    _, graph, tenant, id = stored.row[:4]
    ids = [f"{revision}:{id}" for revision in range(1, stored.row.revision)]
    return tx.store.read([VERSION], graph, [tenant], ids)


def at_revision(tx: Transaction, stored: Stored, revision: int) -> Stored:
    _, graph, tenant, id = stored.row[:4]
    if revision == stored.row.revision:
        return stored
    for row in tx.store.read([VERSION], graph, [tenant], [f"{revision}:{id}"]):
        return Stored.of(row)
    if revision in range(1, stored.row.revision):
        raise NotFound(f"that revision of {tx.name(id)} was erased with a source of it")
    raise NotFound(f"{tx.name(id)} has revisions 1 to {stored.row.revision}; name one of them")


def edge_ends(edge: Edge) -> list[str]:
    """The nodes with any of which it is withheld or deleted."""
    return [edge.source, edge.target, *source_ids(edge.sources)]


def write_node(
    tx: Transaction, graph: str, record: Record, replaces: Row | None, position: int | None = None
) -> None:
    """The version that it replaces is kept."""
    node = records.read_node(record)
    tenant = node.node_class.tenant or SHARED
    if replaces:
        earlier = replaces._replace(shelf=VERSION, id=f"{replaces.revision}:{node.id}")
        tx.writes.put(earlier)
        old_sources = source_ids(Stored.of(replaces).node.sources)
        link(tx, replaces[:4], old_sources, holds=False)
        link(tx, earlier[:4], old_sources)
    row = replaces or Row(
        *(NODE, graph, tenant, node.id, b"", position or tx.writes.positions()),
        stored_at=int(tx.now.timestamp()),
    )
    group = DERIVED if node.sources else group_of(node.node_class)
    body = records.check_size(dump_json(record))
    tx.writes.put(row._replace(body=body, group=group, kind=node.kind, revision=row.revision + 1))
    link(tx, row[:4], source_ids(node.sources))


def write_edge(tx: Transaction, graph: str, tenant: str, id: str, record: Record) -> None:
    edge = records.PARSER.read_edge(record)
    body = records.check_size(dump_json(record))
    tx.writes.put(Row(EDGE, graph, tenant, id, body, tx.writes.positions()))
    link(tx, (EDGE, graph, tenant, id), edge_ends(edge))


def remove_edge(tx: Transaction, address: Address, record: Record) -> None:
    tx.writes.remove(address)
    link(tx, address, edge_ends(records.PARSER.read_edge(record)), holds=False)


def link(tx: Transaction, referrer: Address, ids: Iterable[str], *, holds: bool = True) -> None:
    for id in ids:
        tx.writes.link(tx.release.key.opaque_id(id), referrer, holds=holds)


def referrers(
    tx: Transaction, graph: str, tenants: Sequence[str] | None, ids: Iterable[str], shelf: str
) -> list[tuple[str, Address]]:
    """The derived nodes, earlier versions or edges that refer to these ids, each after the id."""
    names = {tx.release.key.opaque_id(id): id for id in ids}
    return [
        (names[row.id], (shelf, graph, row.tenant, id))
        for row in tx.store.read([LINK], graph, tenants, names)
        for each, id in body_of(row)
        if each == shelf
    ]
