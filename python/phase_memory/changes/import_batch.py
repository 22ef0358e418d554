"""An import's records in the form in which they would be stored, before the store is consulted."""

import re
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, count
from typing import Any

import orjson

from phase_memory.changes import backups
from phase_memory.changes.requests import StoredForm
from phase_memory.formats import mcp
from phase_memory.formats.fields import read_sources
from phase_memory.formats.json_text import dump_json, parse_json
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_LINE_BYTES
from phase_memory.model.node import Node, NodeClass, Source, source_ids
from phase_memory.policy import labels
from phase_memory.policy.write import Content, Derived, Write
from phase_memory.recall import notices
from phase_memory.recall.index import NO_CLASS, Classes, GraphIndex
from phase_memory.recall.packed import ByteColumn
from phase_memory.store import nodes, records
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import SHARED
from phase_memory.store.transaction import Transaction, with_shared

REPEATED_ID = "has the same id as another node of its tenant; give each node its own"

_OPENS_WITH_ID = re.compile(rb'\{\s*"id"\s*:\s*["\d]')
_MAY_NAME_TENANT = re.compile(rb'"tenant"|\\u00[67]')
_DELETION_NOTE = backups.KEY.encode()


class ImportBatch(StoredForm):
    """Columns by position in the input: each record's id, tenant and JSON.

    Only the records that had to be rewritten are copied. The others stay in the index.
    """

    def __init__(self, tx: Transaction, index: GraphIndex) -> None:
        self._tx = tx
        self._made: Counter[str] = Counter()
        self.index, self.edges = index, index.edges
        # A document's edges come after its nodes, and the index has no columns for them.
        rest = sum(at >= len(index.ids) for at in index.edges)
        self.kinds = [*map(sys.intern, index.kinds.to_list()), *[""] * rest]
        self.ids = index.ids.to_list() + [""] * rest
        self.class_numbers = index.class_numbers + array("i", [NO_CLASS] * rest)
        self.derived = array("i", (at for at, node in index.linked.items() if node.sources))
        self.node_classes = [self._owned(each, n) for n, each in enumerate(index.classes)]
        by_class = [*(each.tenant or SHARED for each in self.node_classes), SHARED]
        self.owners = list(map(by_class.__getitem__, self.class_numbers))
        for at, edge in self.edges.items():
            self.owners[at] = self._owned(edge.node_class, NO_CLASS, at).tenant or SHARED
        self.tenants = set(self.owners)
        self._unowned = {n for n, each in enumerate(index.classes) if each != self.node_classes[n]}
        """The classes whose records get the caller's tenant."""
        for first, at in index.repeated_ids(self.owners.__getitem__) if self._unowned else ():
            raise InvalidInput(f"{REPEATED_ID} (see {index.place(first)})", index.place(at))
        self._ending = b',"tenant":' + orjson.dumps(tx.tenant) + b"}"
        self._rewritten: dict[int, bytes] = {}
        self._source_classes = ByteColumn()
        """The JSON that ends a record, with numbers for classes. In full it outgrows the input."""
        self._saved = Classes()
        self._saved_fields: list[dict[str, Any]] = []
        self.replaced: dict[int, tuple[Stored, bool]] = {}
        """The stored node that a record replaces, and whether the importer may read it."""
        self.replaces_untrusted: set[int] = set()
        self.flags: dict[int, set[str]] = defaultdict(set)
        self.position: int | None = None
        """Of the record that a check was last given, for the place of its error."""
        self.deletions: dict[int, backups.DeletionNote] = {}
        """The nodes that were exported while they waited for their deletion."""
        irregular = self._irregular()
        for at in sorted({*irregular, *index.linked}):
            with self.placed(at):
                record = self._stored_form(at)
                if at not in self.edges and (note := backups.read_note(record)):
                    self.deletions[at] = note
                    record = backups.without_note(record, note, index.parser.layout)
                if at in irregular or dump_json(record) != dump_json(self.record(at)):
                    self.set(at, record)

    def bodies(self) -> Iterator[bytes]:
        """Each record's JSON, as it is to be stored."""
        if not (self._rewritten or self._unowned or self.derived):
            return self._as_given()
        return map(self._body, count(), self._as_given())

    def record(self, at: int) -> dict[str, Any]:
        record: dict[str, Any] = parse_json(self._body(at, self._given(at)), "record")
        return record

    def node(self, at: int) -> Node:
        return records.read_node(self.record(at))

    def source_ids(self, at: int) -> list[str]:
        node = self.node(at) if at in self._rewritten else self.index.linked[at]
        return source_ids(node.sources)

    def ends(self, at: int) -> list[str]:
        return nodes.edge_ends(records.PARSER.read_edge(self.record(at)))

    def classes(self) -> Iterator[NodeClass]:
        first_of_class = dict(zip(reversed(self.class_numbers), count(len(self.ids) - 1, -1)))
        for number, node_class in enumerate(self.node_classes):
            self.position = first_of_class.get(number)
            yield node_class
        for at, edge in self.edges.items():
            self.position = at
            yield self._owned(edge.node_class, NO_CLASS, at)

    def all(self) -> Iterator[Write]:
        return map(self._write, range(len(self.ids)))

    def replacing(self) -> Iterator[Write]:
        return map(self._write, self.replaced)

    def referring(self) -> Iterator[Write]:
        return map(self._write, self.derived)

    def deriving(self) -> Iterator[Derived]:
        for write in self.referring():
            sources = write.refers_to or source_ids(read_sources(self.fields(write.content)))
            yield Derived(write, self.ids[write.position], sources)

    def mentioning(self, word: bytes) -> Iterator[Write]:
        return (self._write(at) for at, text in enumerate(self._as_given()) if word in text.lower())

    def update(self, write: Write, content: Content) -> None:
        self.set(write.position, content)
        if write.new_id is not None:
            self.kinds[write.position] = records.read_node(content).kind  # it may be scrubbed

    def flag(self, position: int, trigger: str) -> None:
        self.flags[position].add(trigger)

    def _write(self, at: int) -> Write:
        self.position = at
        write = Write(at, self.owners[at], self.record(at))
        if at in self.edges:
            return write._replace(refers_to=self.ends(at))
        if at in self.replaced:
            old, is_readable = self.replaced[at]
            present = [records.text_of(old.record)]
            if at in self.replaces_untrusted:  # none of whose restrictions is to be kept
                return write._replace(present_texts=present)
            return write._replace(
                replaces=old.record, is_readable=is_readable, present_texts=present
            )
        sources = self.source_ids(at) if at in self.index.linked else []
        return write._replace(new_id=self.ids[at], refers_to=sources)

    def own_keys(self) -> dict[str, str]:
        """By id, what LangGraph or the MCP server calls a node, so that the log can be asked."""
        keys = {}
        for at, id in enumerate(self.ids):
            if id.startswith(mcp.NAMED_PREFIXES):
                # The first line of either is the entity's name.
                keys[id] = records.text_of(self.record(at)).partition("\n")[0]
            elif id.startswith("id:") and {"namespace", "key"} <= (item := self.record(at)).keys():
                keys[id] = str(item["key"])
        return keys

    def set(self, at: int, record: dict[str, Any]) -> None:
        self._rewritten[at] = records.check_size(dump_json(record))
        self._source_classes.pop(at, None)

    def add_source_classes(self, at: int, saved: Mapping[str, Sequence[NodeClass]]) -> None:
        numbered = dump_json({id: self._saved.numbers(classes) for id, classes in saved.items()})
        self._saved_fields += (each.to_dict() for each in self._saved[len(self._saved_fields) :])
        if "source_classes" in (record := self.record(at)):  # as null, and no key may stand twice
            self.set(at, record | {"source_classes": self._in_full(numbered)})
            return
        self._source_classes[at] = numbered
        records.check_size(self._body(at, self._given(at)))

    def _in_full(self, numbered: bytes) -> dict[str, list[dict[str, Any]]]:
        fields = self._saved_fields.__getitem__
        return {id: [*map(fields, numbers)] for id, numbers in orjson.loads(numbered).items()}

    @cached
    def nodes_by_tenant(self) -> Mapping[str, Sequence[int]]:
        positions: dict[str, array[int]] = defaultdict(partial(array, "i"))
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
            *index.parser.unmatched_paths(),
        ]

    def _owned(self, node_class: NodeClass, number: int, at: int | None = None) -> NodeClass:
        """The class under its tenant, which is the caller's unless the record names one."""
        settled = labels.settle(node_class, self._tx.layout) if node_class.owners else node_class
        if settled.owners and self._tx.tenant:
            at = self.index.class_numbers.index(number) if at is None else at
            with self.placed(at):  # or the caller's tenant would get what may be another's
                self._tx.reader.check_owner(node_class, self.index.record(at))
        tenant = settled.tenant or self._tx.tenant or None
        return node_class if tenant == node_class.tenant else node_class._replace(tenant=tenant)

    def _as_given(self) -> Iterator[bytes]:
        if not self.index.chunks:
            return iter(self._dumped)
        return chain.from_iterable(lines.texts() for lines in self.index.chunks)

    def _given(self, at: int) -> bytes:
        return self.index.text(at) if self.index.chunks else self._dumped[at]

    @cached
    def _dumped(self) -> list[bytes]:
        """The records of an input that is not JSONL."""
        return [dump_json(self.index.record(at)) for at in range(len(self.ids))]

    def _body(self, at: int, given: bytes) -> bytes:
        if at in self._rewritten:
            body = self._rewritten[at]
        else:
            body = given[:-1] + self._ending if self.class_numbers[at] in self._unowned else given
        if at in self._source_classes:
            saved = self._in_full(self._source_classes[at])
            return b'%b,"source_classes":%b}' % (body[:-1], dump_json(saved))
        return body

    def _irregular(self) -> Collection[int]:
        """The records that must be written anew, and not just get a tenant appended."""
        if self.index.parser.layout.mapped:
            return range(len(self.ids))
        found, longest = {*self.edges}, MAX_LINE_BYTES - len(self._ending)
        for at, (id, number, text) in enumerate(
            zip(self.ids, self.class_numbers, self._as_given(), strict=True)
        ):
            may_lack_id = id.isdecimal() and not _OPENS_WITH_ID.match(text)
            # It may name its tenant as null, and a key may not stand twice.
            may_have_key = number in self._unowned and _MAY_NAME_TENANT.search(text)
            if may_lack_id or may_have_key or len(text) > longest or text.find(_DELETION_NOTE) > 0:
                found.add(at)
        return found

    def _stored_form(self, at: int) -> dict[str, Any]:
        record: dict[str, Any] = parse_json(self._given(at), "record")
        layout, tenant = self.index.parser.layout, self.owners[at]
        if at in self.edges:
            edge = self.edges[at]
            record = records.stored_edge(record, edge, tenant, layout)
            # A stored node has only its id, so an edge that knew another name derives from it.
            ends = (id for name in edge.ids() for id in self._also_called(name, tenant))
            hidden_ends = [Source(id) for id in dict.fromkeys(ends) if id not in edge[:2]]
            meant = (*self._by_stored_ids(edge.sources, tenant), *hidden_ends)
            read = records.PARSER.read_edge(record).sources
            return record if read == meant else records.with_sources(record, meant, layout)
        # A row's number would be the id of another node in the next file.
        is_number = self.ids[at].isdecimal() and "id" not in layout.find(record)
        if is_number and self.ids[at] not in self._referred:
            key = self._tx.release.key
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
        return [
            self.ids[at] for at in positions if not tenant or self.owners[at] in with_shared(tenant)
        ]

    @cached
    def _other_names(self) -> dict[str, list[int]]:
        positions, linked = defaultdict(list), self.index.linked
        others = {name for n in linked.values() for name in (n.link, *n.aliases) if name != n.id}
        for at, node in linked.items() if others else ():
            for name in others.intersection((node.link, *node.aliases)):
                positions[name].append(at)
        for at, id in enumerate(self.ids if positions else ()):
            if id in positions and at not in positions[id]:
                positions[id].append(at)
        return positions

    @cached
    def _referred(self) -> frozenset[str]:
        return frozenset(self.index.references())
