"""Other systems' exports as ordinary records: where each keeps them, and what it calls things.

A path is keys separated by dots, where `*` is any key, and it passes through lists.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from phase_memory.formats import shapes, zep
from phase_memory.formats.json_text import Trail
from phase_memory.formats.layout import HINTS, RESTRICTIONS, Layout, fold
from phase_memory.formats.sections import ABOUT_THE_FILE, is_object_or_sentence, unread_sections
from phase_memory.formats.shapes import EDGE_KEYS, NODE_KEYS, shown
from phase_memory.formats.values import read_list
from phase_memory.model.errors import InvalidInput

_USUAL_LISTS = (
    *("memories", "records", "items", "documents", "data", "notes", "entries", "passages"),
    *("messages", "observations", "summaries", "episodes", "facts", "communities"),
)
_LETTA_BLOCKS = ("blocks", "core_memory", "agents.memory_blocks")
_LETTA_LISTS = (*_LETTA_BLOCKS, "messages", "agents.messages", "passages", "archival_memory")
_CHROMA_COLUMNS = {
    "ids": "id",
    "documents": "text",
    "metadatas": "metadata",
    "embeddings": "embedding",
    "uris": "uri",
    "distances": "distance",
}
_INHERITED = {*RESTRICTIONS, *HINTS, "expires_at", "archived"}
_USUAL_KEYS = {"one_source": "derived_from"}


class Entry(NamedTuple):
    record: Any
    trail: Trail
    path: str
    position: int

    @property
    def name(self) -> str:
        return f"{self.path}[{self.position}]"


class Export(NamedTuple):
    nodes: list[Entry]
    edges: list[Entry]
    unread: tuple[str, ...]
    rest: list[dict[Any, Any]]
    """Everything outside the records, each part under its key."""


def are_strings(records: Sequence[Any]) -> bool:
    return bool(records) and all(isinstance(each, str) for each in records)


def ordinary(records: list[Any], layout: Layout) -> list[Any]:
    """A list that can be read as it is stays as it is."""
    is_foreign = are_strings(records) or zep.is_export(records, layout)
    return converted(records, layout) if is_foreign else records


def converted(records: list[Any], layout: Layout) -> list[Any]:
    return zep.as_records([_with_text(each, layout) for each in records], layout)


def _with_text(record: Any, layout: Layout) -> Any:
    return {layout.key_for("text"): record} if isinstance(record, str) else record


def is_export(value: Any, layout: Layout) -> bool:
    """Whether a file's only line holds records, as against being one."""
    try:
        return isinstance(value, Mapping) and read(value, layout) is not None
    except InvalidInput:
        return True


def read(graph: Mapping[Any, Any], layout: Layout) -> Export | None:
    """None for one record, or for a graph of our own shape. Raises for an unknown shape."""
    keys = {fold(str(key)): key for key in graph if graph[key] is not None}
    lists = [key for key in _USUAL_LISTS if _is_collection(graph.get(keys.get(key)), layout)]
    if layout.records and (found := _Search(layout, graph, layout.records)).is_reached:
        return found.export()
    own = [key for key in (*NODE_KEYS, *EDGE_KEYS) if key in keys]
    sections = {key: graph[keys[key]] for key in (*lists, *own)}
    if not shapes.has_text(graph, layout) and _is_zep(sections, layout):
        lists += own
    elif not keys.keys().isdisjoint(NODE_KEYS) or shapes.is_record(graph, layout):
        return None
    elif "corememory" in keys or {"agents", "blocks"} <= keys.keys():
        return _letta(graph, layout)
    elif {"ids", "documents"} <= graph.keys():
        return _chroma(graph, layout)
    elif not lists:
        return _unnamed(graph, layout)
    found = _Search(layout, graph, [*lists, *EDGE_KEYS])
    remedy = "remove them, or list under `records` in the config's [fields] all that is to be read"
    unread_sections(found.beside, lambda: shapes.records_lines(graph, layout) or remedy)
    return found.export()


def _is_zep(sections: Mapping[str, Any], layout: Layout) -> bool:
    return any(
        zep.is_export(records, layout) or (key == "episodes" and zep.uuid_of(records[0]))
        for key, records in sections.items()
        if isinstance(records, list | tuple) and records
    )


def _is_collection(value: Any, layout: Layout) -> bool:
    if isinstance(value, Mapping):
        are_texts = are_strings([*value.values()]) and not layout.find(value)
        return not value or are_texts or shapes.is_keyed(value, layout)
    return isinstance(value, list | tuple)


def _unnamed(graph: Mapping[Any, Any], layout: Layout) -> Export | None:
    """Records by their ids, or else one record whose text is not mapped yet."""
    lists = shapes.lists_in(graph, layout)
    members = [*graph.values()]
    # Objects that have fields of their own, and more than lists, are records without a text.
    are_records = len(members) > 1 and all(
        isinstance(each, Mapping) and each.keys() == members[0].keys() for each in members
    )
    is_nested = any(fold(path.split(".")[-1]) in _USUAL_LISTS for path in lists)
    if shapes.is_keyed(graph, layout) or (are_records and not is_nested):
        return _Search(layout, graph, [""]).export()
    has_sentence = any(isinstance(each, str) and is_object_or_sentence(each) for each in members)
    if not lists or (has_sentence and not is_nested):
        return None
    found = ", ".join(f"{len(each):,} under '{path}'" for path, each in lists.items())
    remedy = shapes.records_lines(graph, layout) or (
        "they have no text in common, so name one list as `records` in the config's [fields]"
    )
    raise InvalidInput(f"has no known list of memories, but has records ({found}); {remedy}")


class _Search:
    """The records at some paths, each with the restrictions of the objects around it."""

    def __init__(self, layout: Layout, graph: Mapping[Any, Any], paths: Sequence[str]) -> None:
        self._layout = layout
        self.entries: list[Entry] = []
        self.beside: dict[str, Any] = {}
        """What was passed over, by its path."""
        self._rest: list[dict[Any, Any]] = []
        self.is_reached = False
        steps = [[step if step == "*" else fold(step) for step in p.split(".") if p] for p in paths]
        self._visit(graph, steps, (), "", [])

    def _visit(
        self, value: Any, paths: list[list[str]], trail: Trail, path: str, around: list[Any]
    ) -> None:
        if [] in paths and isinstance(value, list | tuple | Mapping):
            self.is_reached = True
            for position, (key, record) in enumerate(self._members(value)):
                record = _inheriting(record, around)
                self.entries.append(Entry(record, (*trail, *key), path or "records", position))
        elif isinstance(value, list | tuple):
            for position, item in enumerate(value):
                self._visit(item, paths, (*trail, position), path, around)
        elif not isinstance(value, Mapping):
            self._pass_over(path, path, value)
        else:
            named = {steps[0] for steps in paths}
            others = {k: v for k, v in value.items() if not _leads_on(k, v, named)}
            around = [*around, *_restrictions(others, self._layout)]
            for key, item in value.items():
                is_any = key not in others and fold(str(key)) not in named
                below = f"{path}.{'*' if is_any else shown(key)}".lstrip(".")
                if key not in others:
                    rest = [steps[1:] for steps in paths if steps[0] in ("*", fold(str(key)))]
                    # Such a key is often a user's name. As an owner it is in doubt until settled.
                    owner = [{"owner": key}] if is_any and "*" not in path else []
                    self._visit(item, rest, (*trail, key), below, around + owner)
                elif not _restrictions({key: item}, self._layout):
                    self._pass_over(below, key, item)

    def _pass_over(self, path: str, key: Any, value: Any) -> None:
        self._rest.append({key: value})
        if value and (isinstance(value, list | tuple) or is_object_or_sentence(value)):
            self.beside.setdefault(path, value)

    def _members(self, value: Any) -> Iterator[tuple[Trail, Any]]:
        layout = self._layout
        if not isinstance(value, Mapping):
            yield from (((at,), _with_text(item, layout)) for at, item in enumerate(value))
        elif not shapes.is_keyed(value, layout) and (
            layout.find(value) or shapes.is_record(value, layout)
        ):
            yield (), value
        else:
            for key, item in value.items():
                if isinstance(record := _with_text(item, layout), Mapping):
                    id_key = "entry_key" if "id" in record else layout.key_for("id")
                    record = {id_key: key, **record}
                yield (key,), record

    def export(self) -> Export:
        records = [entry.record for entry in self.entries]
        sections: dict[str, list[Any]] = {}
        for entry in self.entries:
            sections.setdefault(entry.path.split(".")[-1], []).append(entry.record)
        if _is_zep(sections, self._layout):
            records = zep.as_records(records, self._layout)
        nodes: list[Entry] = []
        edges: list[Entry] = []
        for entry, record in zip(self.entries, records, strict=True):
            is_edge = fold(entry.path) in EDGE_KEYS and not zep.uuid_of(record)
            (edges if is_edge else nodes).append(entry._replace(record=record))
        unread = (path for path in self.beside if fold(path) not in ABOUT_THE_FILE)
        return Export(nodes, edges, tuple(unread), self._rest)


def _leads_on(key: Any, value: Any, named: set[str]) -> bool:
    is_container = isinstance(value, list | tuple | Mapping)
    return fold(str(key)) in named or ("*" in named and is_container)


def _restrictions(holder: Mapping[Any, Any], layout: Layout) -> list[dict[str, Any]]:
    """What an object says that restricts the records in it. Its `label` is only its title."""
    return [
        {_USUAL_KEYS.get(field, field) if field != "ends_at" else path.split(".")[-1]: value}
        for field, stated in layout.find(holder).items()
        for path, value in stated
        if field in _INHERITED and fold(path) != "label"
    ]


def _inheriting(record: Any, around: Sequence[Any]) -> Any:
    """They go under `policy`, where the reader compares them with the record's own."""
    if not around or not isinstance(record, Mapping):
        return record
    return {**record, "policy": [*read_list(record.get("policy") or []), *around]}


def _letta(graph: Mapping[Any, Any], layout: Layout) -> Export:
    """A block's `label` is its name. It has the restrictions of each agent that uses it."""
    agents = [each for each in read_list(graph.get("agents")) if isinstance(each, Mapping)]

    def as_node(entry: Entry) -> Entry:
        if entry.path not in _LETTA_BLOCKS or not isinstance(entry.record, Mapping):
            return entry
        names = {"label": "block_label", "value": layout.key_for("text")}
        block = {"kind": "block"} | {names.get(k, k): v for k, v in entry.record.items()}
        users = (a for a in agents if block.get("id") in read_list(a.get("block_ids") or []))
        around = [each for agent in users for each in _restrictions(agent, layout)]
        return entry._replace(record=_inheriting(block, around))

    export = _Search(layout, graph, _LETTA_LISTS).export()
    unread = tuple(path for path in export.unread if not path.endswith("_ids"))
    return Export([*map(as_node, export.nodes)], [], unread, export.rest)


def _chroma(graph: Mapping[Any, Any], layout: Layout) -> Export:
    """Parallel lists, as `get` returns them. `query` has a list of each for every query."""
    levels = 1 + any(isinstance(each, list | tuple) for each in read_list(graph["ids"]))
    ids = _cells(graph["ids"], levels)
    records: dict[Trail, dict[str, Any]] = {trail: {} for trail in ids}
    for key, field in _CHROMA_COLUMNS.items():
        if graph.get(key) is None:
            continue
        if (cells := _cells(graph[key], levels)).keys() != ids.keys():
            raise InvalidInput("is not as long as 'ids'; export them together", field=key)
        for trail, cell in cells.items():
            records[trail][layout.key_for(field)] = cell
    rest = {str(k): v for k, v in graph.items() if k not in (*_CHROMA_COLUMNS, "included")}
    around = _restrictions(rest, layout)
    entries = [
        Entry(_inheriting(record, around), ("ids", *trail), "ids", position)
        for position, (trail, record) in enumerate(records.items())
    ]
    return Export(entries, [], unread_sections(rest, lambda: "remove them"), [rest])


def _cells(column: Any, levels: int) -> dict[Trail, Any]:
    if not levels:
        return {(): column}
    if hasattr(column, "tolist"):  # Chroma gives its embeddings as a NumPy array
        column = column.tolist()
    rows = enumerate(read_list(column))
    return {(at, *rest): cell for at, row in rows for rest, cell in _cells(row, levels - 1).items()}
