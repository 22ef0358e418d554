"""An import's records in the form in which they would be stored, before the store is consulted."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import orjson

from phase_memory.formats.json_text import BOM, dump_json, parse_json
from phase_memory.lifecycle.stored import nodes, records
from phase_memory.lifecycle.stored.session import Session, near
from phase_memory.lifecycle.stored.shelves import SHARED
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_LINE_BYTES
from phase_memory.model.node import Node, NodeClass, Source
from phase_memory.recall import notices
from phase_memory.recall.index import NO_CLASS, GraphIndex

_OPENS_WITH_ID = re.compile(rb'\{\s*"id"\s*:\s*["\d]')
_MAY_NAME_TENANT = re.compile(rb'"tenant"|\\u00[67]')


class Intake:
    """Columns by position in the input: each record's id, tenant and JSON."""

    def __init__(self, session: Session, index: GraphIndex) -> None:
        self._session = session
        self._made: Counter[str] = Counter()
        self.index, self.edges = index, index.edges
        # A document's edges come after its nodes, and the index has no columns for them.
        rest = sum(at >= len(index.ids) for at in index.edges)
        self.ids, self.kinds = (
            index.ids.to_list() + [""] * rest,
            index.kinds.to_list() + [""] * rest,
        )
        self.class_numbers = [*index.class_numbers, *[NO_CLASS] * rest]
        self.derived = [at for at, node in index.linked.items() if node.sources]
        self.classes = [self._owned(each, number) for number, each in enumerate(index.classes)]
        owners = [*(each.tenant or SHARED for each in self.classes), SHARED]
        self.owners = list(map(owners.__getitem__, self.class_numbers))
        for at, edge in self.edges.items():
            self.owners[at] = self._owned(edge.node_class, NO_CLASS, at).tenant or SHARED
        self.tenants = set(self.owners)
        self.bodies = self._as_given()
        irregular = self._irregular()
        self._name_tenant(irregular)
        for at in sorted(irregular):
            with self.placed(at):
                self.set(at, self._stored_form(at))
        if max(map(len, self.bodies), default=0) > MAX_LINE_BYTES:
            for at, body in enumerate(self.bodies):
                with self.placed(at):
                    records.verify_size(body)

    def record(self, at: int) -> dict[str, Any]:
        record: dict[str, Any] = parse_json(self.bodies[at], "record")
        return record

    def node(self, at: int) -> Node:
        return records.read_node(self.record(at))

    def ends(self, at: int) -> list[str]:
        return nodes.edge_ends(records.READER.read_edge(self.record(at)))

    def set(self, at: int, record: dict[str, Any]) -> None:
        self.bodies[at] = records.verify_size(dump_json(record))

    @cached
    def nodes_by_tenant(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for at, tenant in enumerate(self.owners):
            if at not in self.edges:
                positions[tenant].append(at)
        return positions

    @contextmanager
    def placed(self, at: int) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            raise error.at(self.index.place(at)) from None

    def notices(self) -> list[Diagnostic]:
        index = self.index
        repeated = [at for at, node in index.linked.items() if node.id != node.link]
        return [
            *map(notices.repeated_name, map(index.place, repeated)),
            *index.reader.unmatched_paths(),
        ]

    def _owned(self, node_class: NodeClass, number: int, at: int | None = None) -> NodeClass:
        """The class under the caller's tenant. One that names another tenant is refused."""
        session = self._session
        tenant = node_class.tenant or session.tenant
        foreign = tenant != session.tenant and not session.all_tenants
        if foreign or records.is_redacted(node_class):
            at = self.index.class_numbers.index(number) if at is None else at
            with self.placed(at):
                records.verify_class(node_class)
            session.verify_writable(tenant, f"{self.index.place(at)}: this record's tenant")
        return node_class._replace(tenant=tenant or None)

    def _as_given(self) -> list[bytes]:
        if not self.index.chunks:
            return [*map(self._dump, range(len(self.ids)))]
        return [text.removeprefix(BOM) for text in self.index.lines]

    def _dump(self, at: int) -> bytes:
        record = self.index.record(at)
        try:
            return orjson.dumps(record)
        except TypeError:
            return dump_json(records.plain(record, self.index.place(at)))

    def _irregular(self) -> "Positions":
        """The records that cannot be stored as they are."""
        index, bodies = self.index, self.bodies
        if index.reader.layout.mapped:
            return {*range(len(bodies))}
        numbered = (at for at, id in enumerate(self.ids) if id.isdecimal())
        unnamed = (at for at in numbered if not _OPENS_WITH_ID.match(bodies[at]))
        return {*unnamed, *index.linked, *self.edges}

    def _name_tenant(self, irregular: "Positions") -> None:
        if not (tenant := self._session.tenant):
            return
        ending, bodies = b',"tenant":' + orjson.dumps(tenant) + b"}", self.bodies
        lacking = {n for n, each in enumerate(self.index.classes) if each.tenant is None}
        for at, number in enumerate(self.index.class_numbers if lacking else ()):
            if number in lacking and at not in irregular:
                if _MAY_NAME_TENANT.search(bodies[at]):  # as null, and a key may not stand twice
                    irregular.add(at)
                else:
                    bodies[at] = bodies[at][:-1] + ending

    def _stored_form(self, at: int) -> dict[str, Any]:
        record, layout, tenant = self.record(at), self.index.reader.layout, self.owners[at]
        if at in self.edges:
            edge = self.edges[at]
            record = records.stored_edge(record, edge, tenant, layout)
            # A stored node has only its id, so an edge that knew another name derives from it.
            ends = (id for name in edge.ids() for id in self._also_called(name, tenant))
            hidden_ends = [Source(id) for id in dict.fromkeys(ends) if id not in edge[:2]]
            meant = (*self._by_stored_ids(edge.sources, tenant), *hidden_ends)
            read = records.READER.read_edge(record).sources
            return record if read == meant else records.with_sources(record, meant, layout)
        # A row's number would be the id of another node in the next file.
        is_number = self.ids[at] == str(at + 1) and "id" not in layout.find(record)
        if is_number and self.ids[at] not in self._referred:
            key = self._session.outlet.key
            id = key.opaque_id(key.content_digest(record))
            self._made[id] += 1
            self.ids[at] = id if self._made[id] == 1 else f"{id}-{self._made[id]}"
        record = records.stored_node(record, self.ids[at], tenant, layout)
        linked = self.index.linked.get(at)
        meant = self._by_stored_ids(linked.sources, tenant) if linked else ()
        read = records.read_node(record).sources
        return record if read == meant else records.with_sources(record, meant, layout)

    def _by_stored_ids(self, sources: tuple[Source, ...], tenant: str) -> tuple[Source, ...]:
        meant: list[Source] = []
        for each in sources:
            meant += [Source(id, each.saved) for id in self._also_called(each.id, tenant)] or [each]
        return tuple(meant)

    def _also_called(self, name: str | None, tenant: str) -> list[str]:
        """The ids of the nodes that `name` means in this input, if any has it for another name."""
        positions = self._other_names.get(name or "", ())
        return [self.ids[at] for at in positions if not tenant or self.owners[at] in near(tenant)]

    @cached
    def _other_names(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for at, node in self.index.linked.items():
            for name in {node.link, *node.aliases}:
                positions[name].append(at)
        for at, id in enumerate(self.ids if positions else ()):
            if id in positions and at not in positions[id]:
                positions[id].append(at)
        return positions

    @cached
    def _referred(self) -> frozenset[str]:
        return frozenset(self.index.references())


Positions = set[int]
