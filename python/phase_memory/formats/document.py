"""A graph that is in memory whole: a list of nodes, a graph mapping or a JSON file of either."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from phase_memory.formats import exports
from phase_memory.formats.json_text import item_lines, lines_at, mend_json, parse_with_halves
from phase_memory.formats.layout import POLICY_FIELDS, TEXT_FIELDS, Layout, fold, layout_for
from phase_memory.formats.plain import Place, plain_records
from phase_memory.formats.sections import unread_sections
from phase_memory.formats.shapes import EDGE_KEYS, NODE_KEYS, holds_records, records_lines
from phase_memory.formats.values import read_field, read_name
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput

MARKDOWN_SUFFIXES = (".md", ".markdown")
_BESIDE = "beside the records"


class Document(NamedTuple):
    id: str | None
    nodes: list[Any]
    edges: list[Any]
    node_place: Place
    edge_place: Place
    unread: tuple[str, ...] = ()
    """The keys of the lists and objects beside the nodes and the edges."""
    from_caller: bool = True
    notices: tuple[Diagnostic, ...] = ()
    """What else of a file or a folder was not read, or is in doubt."""
    rest: Callable[[], list[tuple[str, Any]]] = list
    """Gives what stands beside the records, with its place. Only a scan asks for it."""

    def plain(self, *, strict: bool) -> "Document":
        """With each record as `plain_records` makes it."""
        nodes, edges = (plain_records(each, strict=strict) for each in (self.nodes, self.edges))
        return self._replace(nodes=nodes, edges=edges)


def is_graph(value: Any) -> bool:
    """Whether a parsed value is a graph mapping, as against a node."""
    members = {fold(key): item for key, item in value.items()} if isinstance(value, dict) else {}
    if not members.keys().isdisjoint(TEXT_FIELDS):
        return holds_records(members.get("nodes"))
    return any(members.get(key) == [] or holds_records(members.get(key)) for key in NODE_KEYS)


def parse_document(text: bytes, file: str, layout: Layout) -> Document:
    graph, original = parse_with_halves(text, file)
    if isinstance(graph, str):  # Letta has saved agent files as a string of JSON
        return parse_document(graph.encode(), file, layout)
    try:
        if original is None:
            return as_document(graph, (file, text), layout)
        return as_document(original, (file, mend_json(text)), layout).plain(strict=False)
    except InvalidInput as error:
        raise error.at(file) from None


def as_document(
    graph: Any, origin: tuple[str, bytes] | None = None, layout: Layout | None = None
) -> Document:
    """`origin` is the name and content of the file that `graph` was parsed from."""
    layout = layout or layout_for()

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
        records = exports.ordinary(_records(graph), layout)
        return Document(None, records, [], place(None), place("edges"))
    if export := exports.read(graph, layout):
        places = (_place(each, graph, origin) for each in (export.nodes, export.edges))
        nodes, edges = ([each.record for each in part] for part in (export.nodes, export.edges))
        document = Document(None, nodes, edges, next(places), next(places), export.unread)
        return document._replace(rest=lambda: [(_BESIDE, export.rest)])
    keys = {fold(str(key)) for key in graph}
    is_one_record = keys.isdisjoint((*NODE_KEYS, "edges")) or not keys.isdisjoint(TEXT_FIELDS)
    if origin and is_one_record and not is_graph(graph):
        return Document(None, [graph], [], lambda _: origin[0], place("edges"))
    return _own_graph(graph, place, layout)


def _place(entries: list[exports.Entry], graph: Any, origin: tuple[str, bytes] | None) -> Place:
    """It names no key of an object of records, since that is an id, which may need scrubbing."""
    if origin is None:
        return lambda position: entries[position].name
    trails = [entry.trail for entry in entries]
    names = [entry.name for entry in entries]
    lines = cache(lambda: lines_at(origin[1], graph, {*trails}))
    return lambda at: f"{origin[0]}, line {lines()[trails[at]]}, {names[at]}"


def _own_graph(
    graph: Mapping[Any, Any], place: Callable[[str | None], Place], layout: Layout
) -> Document:
    def remedy() -> str:
        moved = "move them to the list of nodes or of edges, or remove them"
        return f"{moved}, or {lines}" if (lines := records_lines(graph, layout)) else moved

    nodes, edges = _key(graph, NODE_KEYS), _key(graph, EDGE_KEYS)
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
    rest = {str(key): graph[key] for key in graph if key not in (nodes, edges)}
    return Document(
        None if graph.get("id") is None else read_field(read_name, graph["id"], "id"),
        exports.ordinary(read_field(_records, graph[nodes], nodes), layout),
        [] if edges is None else read_field(_records, graph[edges], edges),
        place(nodes),
        place(edges),
        unread_sections(rest, remedy),
        rest=lambda: [(_BESIDE, rest)],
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
