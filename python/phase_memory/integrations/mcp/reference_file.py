"""The reference server's file as nodes. Repeated names and relations stay, as they do there."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phase_memory.changes.rejected_lines import good_records
from phase_memory.digest import Key
from phase_memory.formats import mcp
from phase_memory.formats.layout import layout_for
from phase_memory.formats.values import read_field, read_string
from phase_memory.integrations.mcp import nodes
from phase_memory.integrations.mcp.graph import KnowledgeGraph
from phase_memory.integrations.mcp.nodes import RELATION_KEYS, Node
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Record
from phase_memory.recall.graph import build_index, open_graph
from phase_memory.recall.notices import skipped_line

_TRANSLATED = {"type", "name", "entityType", "observations", *RELATION_KEYS}


def read_file(path: Path, graph: KnowledgeGraph) -> tuple[list[Node], list[Diagnostic]]:
    """The nodes, and a notice for each record that was mended or left out.

    A relation derives from every entity of its names, in the file and in `graph`.
    """
    ids = {name: graph.ids_of(name) for name in (*graph.named, *graph.open_ends)}
    vacant = graph.open_ends.keys() - graph.named.keys()
    made: list[Node] = []
    with open_graph(path) as source:
        whole = build_index(source, layout_for(), Key.fixed())
        index, (_, notices) = good_records(whole, Key.fixed(), None)
        entities_first = sorted(
            {*range(len(index.ids)), *index.edges}, key=index.edges.__contains__
        )
        for at in entities_first:
            record = index.record(at)
            if mcp.is_foreign(record) and not (mcp.is_entity(record) or mcp.is_relation(record)):
                problem = "is neither 'entity' nor 'relation'"
                notices.append(skipped_line(InvalidInput(problem, index.place(at), "type")))
                continue
            try:
                made += _from_record(record, ids, vacant)
            except InvalidInput as error:
                raise error.at(index.place(at)) from None
    return made, notices


def _from_record(record: Record, ids: dict[str, list[str]], vacant: set[str]) -> list[Node]:
    """`vacant` has the names whose id is still that of an open end."""

    def string(key: str) -> str:
        return read_field(read_string, "" if record.get(key) is None else record[key], key)

    others = {key: value for key, value in record.items() if key not in _TRANSLATED}
    if mcp.is_entity(record):
        name = string("name")
        # To restrict an open end waits for a review, and the file's relations would show meanwhile.
        id = ids[name].pop() if name in vacant and not others else None
        head = nodes.entity(name, string("entityType"), id)
        vacant.discard(name)
        ids.setdefault(name, []).append(head["id"])
        made = [
            head,
            *(nodes.observation(head["id"], name, o) for o in mcp.observations_of(record)),
        ]
    elif mcp.is_relation(record):
        made = nodes.relation(string("from"), string("to"), string("relationType"), ids)
    else:
        raise InvalidInput("is no entity or relation; use `phase-memory import` for other records")
    return [node if nodes.is_open_end(node) else _with_fields(node, others) for node in made]


def _with_fields(node: Node, others: Mapping[str, Any]) -> Node:
    """A record's further fields, its restrictions among them, go on each node made from it."""
    return node | {f"original_{k}" if k in node else k: value for k, value in others.items()}
