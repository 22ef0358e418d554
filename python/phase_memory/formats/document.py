"""A graph that is in memory whole: a list of nodes, a graph mapping or a JSON file of either."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from phase_memory.formats.json_text import item_lines, mend_json, parse_with_halves
from phase_memory.formats.layout import POLICY_FIELDS, TEXT_FIELDS, fold, layout_for
from phase_memory.formats.plain import Place, plain_records
from phase_memory.formats.values import read_field, read_name
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH

_NODE_KEYS = ("nodes", "entities", "results")  # ours, the MCP memory server's and mem0's
_EDGE_KEYS = ("edges", "relations", "links")


class Document(NamedTuple):
    id: str | None
    nodes: list[Any]
    edges: list[Any]
    node_place: Place
    edge_place: Place
    unread: tuple[str, ...] = ()
    """The keys of the lists and objects beside the nodes and the edges."""
    from_caller: bool = True

    def plain(self, *, strict: bool) -> "Document":
        """With each record as `plain_records` makes it."""
        nodes, edges = (plain_records(each, strict=strict) for each in (self.nodes, self.edges))
        return self._replace(nodes=nodes, edges=edges)


def holds_records(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value)


def is_graph(value: Any) -> bool:
    """Whether a parsed value is a graph mapping, as against a node."""
    members = {fold(key): item for key, item in value.items()} if isinstance(value, dict) else {}
    if not members.keys().isdisjoint(TEXT_FIELDS):
        return holds_records(members.get("nodes"))
    return any(members.get(key) == [] or holds_records(members.get(key)) for key in _NODE_KEYS)


def parse_document(text: bytes, file: str) -> Document:
    graph, original = parse_with_halves(text, file)
    try:
        if original is None:
            return as_document(graph, (file, text))
        return as_document(original, (file, mend_json(text))).plain(strict=False)
    except InvalidInput as error:
        raise error.at(file) from None


def as_document(graph: Any, origin: tuple[str, bytes] | None = None) -> Document:
    """`origin` is the name and content of the file that `graph` was parsed from."""

    def place(key: str | None) -> Place:
        if origin is None:
            return lambda position: f"{key or 'nodes'}[{position}]"
        lines = cache(partial(item_lines, origin[1], key))

        def in_file(position: int) -> str:
            line = lines()[position]
            is_shared = lines()[max(position - 1, 0) : position + 2].count(line) > 1
            return f"{origin[0]}, line {line}" + f", {key or 'nodes'}[{position}]" * is_shared

        return in_file

    if not isinstance(graph, Mapping):
        return Document(None, _records(graph), [], place(None), place("edges"))
    is_one_record = not graph or any(fold(str(key)) in TEXT_FIELDS for key in graph)
    if origin and is_one_record and not is_graph(graph):
        return Document(None, [graph], [], lambda _: origin[0], place("edges"))
    nodes, edges = _key(graph, _NODE_KEYS), _key(graph, _EDGE_KEYS)
    if nodes is None:
        raise InvalidInput('is missing; a graph is {"id", "nodes", "edges"}', field="nodes")
    if edges and graph[edges] and fold(nodes) == "results":
        problem = "are not tied to memories, so the read rule cannot guard them; remove them"
        raise InvalidInput(problem, field=edges)
    stated = layout_for().find(graph)
    for field in stated:
        if field in POLICY_FIELDS and field != "label":
            problem = "restricts nothing when it stands on the graph; put it on each node"
            raise InvalidInput(problem, field=stated[field][0][0])
    return Document(
        None if graph.get("id") is None else read_field(read_name, graph["id"], "id"),
        read_field(_records, graph[nodes], nodes),
        [] if edges is None else read_field(_records, graph[edges], edges),
        place(nodes),
        place(edges),
        _unread_sections({str(key): graph[key] for key in graph if key not in (nodes, edges)}),
    )


def _key(graph: Mapping[Any, Any], spellings: tuple[str, ...]) -> str | None:
    keys = [str(key) for key in graph if fold(str(key)) in spellings and graph[key] is not None]
    if len(keys) > 1:
        raise InvalidInput(f"stands beside '{keys[0]}'; keep one of the two", field=keys[1])
    return keys[0] if keys else None


def _records(value: Any) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InvalidInput(f"must be a list of objects, not {type(value).__name__}")
    return list(value)


_ABOUT_THE_FILE = {
    *("metadata", "meta", "exportmetadata", "info", "graph", "schema", "context", "config"),
    *("settings", "stats", "pagination", "tags", "keywords", "authors", "warnings", "errors"),
}
_LISTS_OF_MEMORIES = {
    *("memories", "facts", "episodes", "messages", "observations", "summaries", "records"),
    *("items", "documents", "nodes", "entities", "edges", "relations"),
}
_TEXT_KEYS = {*TEXT_FIELDS, "fact", "summary", "body"}


def _unread_sections(sections: Mapping[str, Any]) -> tuple[str, ...]:
    """The keys of the lists and objects that deserve a notice. Raises if any holds memories."""
    containers = {key: value for key, value in sections.items() if _members(value)}
    if refused := [key for key, value in containers.items() if _holds_memories(fold(key), value)]:
        others = "".join(f", as does '{key}'" for key in refused[1:])
        problem = (
            f"seems to hold memories that would not be read{others}; "
            "move them to the list of nodes or of edges, or remove them"
        )
        raise InvalidInput(problem, field=refused[0])
    return tuple(key for key in containers if fold(key) not in _ABOUT_THE_FILE)


def _holds_memories(key: str, section: Any) -> bool:
    if key in _LISTS_OF_MEMORIES:
        return True
    if key not in _ABOUT_THE_FILE:
        is_list = not isinstance(section, Mapping)
        if _has_text(section) or (is_list and any(map(_is_object_or_sentence, section))):
            return True
    level = [section]
    for _ in range(MAX_DEPTH):
        if any(map(_has_list_of_memories, level)):
            return True
        # By identity, since a caller's objects may contain themselves.
        level = [
            *{id(each): each for v in level for each in _members(v) if _members(each)}.values()
        ]
        if any(map(_has_text, level)):
            return True
    return False


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _is_object_or_sentence(value: Any) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, str) and " " in value.strip())


def _has_text(value: Any) -> bool:
    items = value.items() if isinstance(value, Mapping) else ()
    return any(fold(str(key)) in _TEXT_KEYS and isinstance(item, str) for key, item in items)


def _has_list_of_memories(value: Any) -> bool:
    items = value.items() if isinstance(value, Mapping) else ()
    return any(
        fold(str(key)) in _LISTS_OF_MEMORIES and isinstance(item, list | tuple) and len(item) > 0
        for key, item in items
    )
