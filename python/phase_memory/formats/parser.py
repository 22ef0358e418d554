"""Turning a record of any format into a node or an edge."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import orjson

from phase_memory.formats import langgraph, mcp, outline, values
from phase_memory.formats.fast_path import read_policy_key
from phase_memory.formats.fields import preferred, read_class, read_node, read_sources, read_text
from phase_memory.formats.json_text import CutField, Mended
from phase_memory.formats.layout import RESTRICTIONS, TEXT_FIELDS, Found, Layout, fold
from phase_memory.formats.plain import Unreadable
from phase_memory.formats.shapes import chat_text, ends, holds_records, text_line
from phase_memory.model.cached import Memo
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import DEFAULT_KIND, Edge, Node, NodeClass, Record, source_ids

if TYPE_CHECKING:
    from phase_memory._kernels.pure.fast_path import Edges

_NO_TEXT = "is missing; give `text`, `content` or `memory`, or map it in the config's [fields]"
_EXACT_FIELDS = (*RESTRICTIONS, "id")
_CUT = "holds half of a surrogate pair, so the rest of it is unknown; write it out in full"


class RecordParser:
    """Reads the records of one input, in order. `opaque_ids` makes ids from names."""

    def __init__(self, layout: Layout, opaque_ids: Callable[[Sequence[str]], list[str]]) -> None:
        self.layout = layout
        self.made_ids = False
        """Whether any id so far depends on `opaque_ids`."""
        self._make_ids = opaque_ids
        self.entities: Counter[str] = Counter()
        """How many entities so far had each name, by its digest."""
        self._unmatched = set(layout.mapped)
        self._relations: Memo[bytes, NodeClass | None] = Memo(
            lambda key: outline.as_relation(key, _read_outline(layout, key))
        )

    def anew(self) -> "RecordParser":
        """For another pass over the same input."""
        return RecordParser(self.layout, self._make_ids)

    def read(self, record: Any, row: int) -> Node | Edge:
        """Read the `row`th record, counting from 1. The caller adds the place to any error."""
        self._check(record)
        found = self.layout.find(record)
        has_text = read_text(found) is not None
        if (self.layout.mapped or not has_text) and langgraph.is_item(record):
            return self._read_item(record, langgraph.item_fields(record, found, self.layout))
        if not has_text and mcp.is_entity(record):
            return self._read_entity(record, found)
        # An edge may have a text too, and is then told from a node by having no id.
        if ends(record) and not (has_text and ("id" in found or _is_message(record))):
            return self.read_edge(record)
        if not has_text and "observations" in record and "name" not in record:
            raise InvalidInput("is missing; give the entity one", field="name")
        if not has_text and chat_text(record) is None:
            line = text_line([record], self.layout)
            raise InvalidInput(_NO_TEXT + (line and f", as in {line}"), field="text")
        if holds_records(record.get("nodes")):
            raise InvalidInput("is a graph inside a node; give the graph alone", field="nodes")
        id = preferred(found, "id", values.read_name, str(row))
        node = read_node(
            found, id, preferred(found, "kind", values.read_string, DEFAULT_KIND), id, id
        )
        if mcp.is_entity(record):
            return node._replace(aliases=(self._opaque_id(str(record["name"])),))
        return node

    def _read_entity(self, entity: Record, found: Found) -> Node:
        kind = mcp.entity_as_node(entity).get("kind") or DEFAULT_KIND
        kind = values.read_field(values.read_string, kind, "entityType")
        link = self._opaque_id(entity["name"])
        self.entities[link] += 1
        id = link if self.entities[link] == 1 else f"{link}-{self.entities[link]}"
        own_id = preferred(found, "id", values.read_name, None)
        node = read_node(found, id, kind, link, entity["name"])
        return node._replace(aliases=(own_id,)) if own_id else node

    def _read_item(self, item: Record, found: Found) -> Node:
        def id_for(key: str) -> str:
            return self._opaque_id(langgraph.item_name(item, key))

        key = values.read_field(values.read_name, item["key"], "key")
        kind = preferred(found, "kind", values.read_string, DEFAULT_KIND)
        node = read_node(found, id_for(key), kind, id_for(key), key)
        sources = tuple(each._replace(id=each.id and id_for(each.id)) for each in node.sources)
        return node._replace(sources=sources)

    def read_edge(self, record: Any) -> Edge:
        self._check(record)
        keys = ends(record) or ("source", "target")
        read_end = _read_entity_name if mcp.is_relation(record) else values.read_name
        names = tuple(values.read_field(read_end, record.get(key), key) for key in keys)
        digests = tuple(self._opaque_ids(names))
        (source, target), aliases = (
            (digests, names) if mcp.is_relation(record) else (names, digests)
        )
        found = self.layout.find(record)
        sources = read_sources(found)
        handles = *names, *source_ids(sources)
        return Edge(source, target, read_class(found), handles, sources, aliases)

    def plain_edges(self, scanned: "Edges") -> dict[int, Edge]:
        """By position, those of the fast path's edges whose class can be read."""
        digests = iter(self._opaque_ids([name for edge in scanned for name in edge[2:]]))
        edges = {}
        for (at, key, source, target), made in zip(
            scanned, zip(digests, digests, strict=True), strict=True
        ):
            names = source, target
            if not outline.is_outline(key):
                if node_class := read_policy_key(key):
                    edges[at] = Edge(source, target, node_class, names, (), made)
            elif node_class := self._relations[key]:
                edges[at] = Edge(*made, node_class, names, (), names)
        return edges

    def outlined(self, policy_key: bytes) -> outline.Outlined | None:
        """None unless the records with this outline are plain items or entities."""
        return outline.as_named(policy_key, _read_outline(self.layout, policy_key))

    def as_node(self, record: Record) -> Record:
        """A node that was read, with its memory under the key `text`."""
        if not self.layout.mapped and isinstance(record.get("text"), str):
            return record
        if (text := read_text(self.layout.find(record))) is None:
            if langgraph.is_item(record):
                return langgraph.item_as_node(record)
            if mcp.is_entity(record):
                return mcp.entity_as_node(record)
            text = chat_text(record)
        return {
            key: value
            for key, value in record.items()
            if value is not text or fold(str(key)) not in TEXT_FIELDS
        } | {"text": text}

    def as_edge(self, record: Record) -> Record:
        return mcp.relation_as_edge(record) if ends(record) == ("from", "to") else record

    def _check(self, record: Any) -> None:
        if type(record) is dict:
            return
        if not isinstance(record, Mapping):
            raise InvalidInput(f"must be an object, not {type(record).__name__}")
        if isinstance(record, Unreadable):
            raise record.error
        if isinstance(record, Mended):
            mended = self._exact_values(record)
            for field, stated in self._exact_values(record.original).items():
                if mended.get(field) != stated:
                    raise CutField(_CUT, field=field)

    def _exact_values(self, record: Record) -> dict[str, Any]:
        """What says which record this is, and who may read it. An entity's name is its text too,
        and is mended alike wherever it stands."""
        found, keys = self.layout.find(record), []
        if langgraph.is_item(record):
            found, keys = langgraph.value_fields(record, found, self.layout), ["namespace", "key"]
        elif ends(record) == ("source", "target"):
            keys = ["source", "target"]
        exact = {field: [value for _, value in found.get(field, ())] for field in _EXACT_FIELDS}
        return exact | {key: record[key] for key in keys}

    def _opaque_id(self, name: str) -> str:
        return self._opaque_ids([name])[0]

    def _opaque_ids(self, names: Sequence[str]) -> list[str]:
        self.made_ids |= bool(names)
        return self._make_ids(names)

    def look_for_mapped_paths(self, records: Iterable[Any]) -> None:
        """Tick off the `[fields]` paths that `records` use, reading no more than it takes."""
        for record in records if self._unmatched else ():
            found = self.layout.find(record) if isinstance(record, Mapping) else {}
            self._unmatched = {
                (field, path)
                for field, path in self._unmatched
                if all(fold(path) != fold(at) for at, _ in found.get(field, ()))
            }
            if not self._unmatched:
                return

    def unmatched_paths(self) -> list[Diagnostic]:
        return [
            {
                "code": "unmatched_field_path",
                "field": field,
                "message": f"[fields] puts {field} at {path}, but no record has that path",
            }
            for field, path in sorted(self._unmatched)
        ]


def _read_outline(layout: Layout, text: bytes) -> Node | Edge | None:
    try:
        return RecordParser(layout, list).read(orjson.loads(text), 1)
    except (InvalidInput, orjson.JSONDecodeError):
        return None


def _read_entity_name(value: Any) -> str:
    """The MCP memory server takes an empty one."""
    return "" if value == "" else values.read_name(value)


def _is_message(record: Record) -> bool:
    return ends(record) == ("from", "to") and record.get("relationType") is None
