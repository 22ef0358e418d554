"""The one reader of records. Whatever the Rust sieve is not sure of comes here."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from phase_memory.formats import mcp, values
from phase_memory.formats.fields import agreed, preferred, read_class, read_sources, read_text
from phase_memory.formats.layout import TEXT_FIELDS, Layout, fold
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import DEFAULT_KIND, DEFAULT_PHASE, Edge, Node, Record

_NO_TEXT = "is missing; give `text`, `content` or `memory`, or map it in the config's [fields]"


class Reader:
    """Reads the records of one input, in order. `opaque_id` makes an id from a name."""

    def __init__(self, layout: Layout, opaque_id: Callable[[str], str]) -> None:
        self.layout = layout
        self._opaque_id = opaque_id
        self._entities: Counter[str] = Counter()
        self._unmatched = set(layout.mapped)

    def read(self, record: Any, row: int) -> Node | Edge:
        """Read the `row`th record, counting from 1. The caller adds the place to any error."""
        if not isinstance(record, Mapping):
            raise InvalidInput(f"must be an object, not {type(record).__name__}")
        found = self.layout.find(record)
        if read_text(found) is not None:
            id = link = handle = preferred(found, "id", values.read_name, str(row))
            kind = preferred(found, "kind", values.read_string, DEFAULT_KIND)
        elif mcp.is_entity(record):
            kind = mcp.entity_as_node(record).get("kind") or DEFAULT_KIND
            kind = values.read_field(values.read_string, kind, "entityType")
            handle = record["name"]
            link = self._opaque_id(handle)
            self._entities[link] += 1
            id = link if self._entities[link] == 1 else f"{link}-{self._entities[link]}"
        elif mcp.is_relation(record) or ("source" in record and "target" in record):
            return self.read_edge(record)
        else:
            raise InvalidInput(_NO_TEXT, field="text")
        sources = read_sources(found)
        return Node(
            id,
            kind,
            preferred(found, "score", values.read_score, 0.0),
            preferred(found, "phase", values.read_phase, DEFAULT_PHASE),
            read_class(found),
            sources,
            agreed(found, "expires_at", values.read_time, None),
            agreed(found, "archived", values.read_flag, False),
            link,
            (handle, *(source.id for source in sources if source.id is not None)),
        )

    def read_edge(self, record: Any) -> Edge:
        if not isinstance(record, Mapping):
            raise InvalidInput(f"must be an object, not {type(record).__name__}")
        by_name = mcp.is_relation(record)
        ends = ("from", "to") if by_name else ("source", "target")
        handles = tuple(values.read_field(values.read_name, record.get(end), end) for end in ends)
        source, target = map(self._opaque_id, handles) if by_name else handles
        return Edge(source, target, read_class(self.layout.find(record)), handles)

    def as_node(self, record: Record) -> Record:
        """A node that was read, with its memory under the key `text`."""
        if not self.layout.mapped and isinstance(record.get("text"), str):
            return record
        if (text := read_text(self.layout.find(record))) is None:
            return mcp.entity_as_node(record)
        return {
            key: value
            for key, value in record.items()
            if value is not text or fold(str(key)) not in TEXT_FIELDS
        } | {"text": text}

    def as_edge(self, record: Record) -> Record:
        return mcp.relation_as_edge(record) if mcp.is_relation(record) else record

    @property
    def made_ids(self) -> bool:
        """Whether any id so far depends on `opaque_id`."""
        return bool(self._entities)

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
