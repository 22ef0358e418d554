"""From entities, observations and relations to nodes, one for each.

An observation derives from its entity, and a relation from both ends. So the core withholds and
erases them along with those, can delete each alone, and never has to rewrite a stored text. Ids are
random: one made from a name would collide with a withheld namesake, and so betray it.
"""

import secrets
from collections.abc import Mapping
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from phase_memory.digest import Key
from phase_memory.formats import mcp
from phase_memory.formats.layout import layout_for
from phase_memory.formats.values import read_field, read_string
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Record
from phase_memory.recall.graph import build_index, open_graph

Node = dict[str, Any]

BULLET = "\n- "
OBSERVATION, RELATION, OPEN_END = "observation", "relation", "open end"

_RELATION_KEYS = ("from", "to", "relationType")
_TRANSLATED = {"type", "name", "entityType", "observations", *_RELATION_KEYS}


def entity(name: str, kind: str, id: str | None = None) -> Node:
    return {"id": id or _new_id("entity"), "kind": kind, "name": name, "text": _one_line(name)}


def observation(entity_id: str, name: str, content: str) -> Node:
    """Its text names the entity, so that it makes sense when it is recalled alone."""
    text = _one_line(name) + BULLET + content
    id = _new_id(OBSERVATION)
    return {"id": id, "kind": OBSERVATION, "text": text, "derived_from": [entity_id]}


def relation(source: str, target: str, kind: str, ids: dict[str, list[str]]) -> list[Node]:
    """The relation, after an open end for each name that `ids` lacks, which it then has.

    An entity that comes later takes the open end's id, and so guards the relation from then on.
    """
    made = []
    for name in (source, target):
        if not ids.get(name):
            ids[name] = [id := _new_id("entity")]
            made.append({"id": id, "kind": OPEN_END, "text": id.removeprefix("entity-")})
    (start, *others), (end, *more) = ids[source], ids[target]
    node = {
        "id": _new_id(RELATION),
        "kind": RELATION,
        "text": f"{source} {kind} {target}",
        RELATION: dict(zip(_RELATION_KEYS, (source, target, kind), strict=True)),
        "ends": [start, end],
        "derived_from": list(dict.fromkeys([start, end, *others, *more])),
    }
    return [*made, node]


def read_file(path: Path) -> list[Node]:
    """The reference server's file. Repeated names and relations stay, as they do there."""
    with open_graph(path) as source:
        index = build_index(source, layout_for(), Key.fixed())
        positions = sorted({*range(len(index.ids)), *index.edges}, key=index.edges.__contains__)
        made: list[Node] = []
        ids: dict[str, list[str]] = {}
        for at in positions:
            try:
                made += _from_record(index.record(at), ids)
            except InvalidInput as error:
                raise error.at(index.place(at)) from None
    return made


def _from_record(record: Record, ids: dict[str, list[str]]) -> list[Node]:
    def string(key: str) -> str:
        return read_field(read_string, "" if record.get(key) is None else record[key], key)

    if mcp.is_entity(record):
        name = string("name")
        head = entity(name, string("entityType"))
        ids.setdefault(name, []).append(head["id"])
        made = [head, *(observation(head["id"], name, o) for o in mcp.observations_of(record))]
    elif mcp.is_relation(record):
        made = relation(string("from"), string("to"), string("relationType"), ids)
    else:
        raise InvalidInput("is no entity or relation; use `phase-memory import` for other records")
    others = {key: value for key, value in record.items() if key not in _TRANSLATED}
    return [node if is_open_end(node) else _with_fields(node, others) for node in made]


def is_open_end(node: Record) -> bool:
    return node.get("kind") == OPEN_END and "name" not in node


def _with_fields(node: Node, others: Mapping[str, Any]) -> Node:
    """A record's further fields, its restrictions among them, go on each node made from it."""
    return node | {f"original_{k}" if k in node else k: value for k, value in others.items()}


def _one_line(name: str) -> str:
    return " ".join(name.split())


def _new_id(prefix: str) -> str:
    # Letters only, so that no rule for numbers finds something in it.
    return f"{prefix}-" + "".join(ascii_lowercase[n % 26] for n in secrets.token_bytes(16))
