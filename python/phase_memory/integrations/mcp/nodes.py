"""From entities, observations and relations to nodes, one for each.

An observation derives from its entity, and a relation from both ends. So the core withholds and
erases them along with those, can delete each alone, and never has to rewrite a stored text. Ids are
random: one made from a name would collide with a withheld namesake, and so betray it.
"""

import secrets
from string import ascii_lowercase
from typing import Any

from phase_memory.model.node import Record

Node = dict[str, Any]

BULLET = "\n- "
OBSERVATION, RELATION, OPEN_END = "observation", "relation", "open end"
RELATION_KEYS = ("from", "to", "relationType")


def entity(name: str, kind: str, id: str | None = None) -> Node:
    return {"id": id or _new_id("entity"), "kind": kind, "name": name, "text": _one_line(name)}


def observation(entity_id: str, name: str, content: str) -> Node:
    """Its text names the entity, so that it makes sense when it is recalled alone."""
    id, text = _new_id(OBSERVATION), _observation_text(name, content)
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
        **_relation_texts(source, target, kind),
        "ends": [start, end],
        "derived_from": list(dict.fromkeys([start, end, *others, *more])),
    }
    return [*made, node]


def renamed(node: Node, names: dict[str, str]) -> Node:
    """A new observation or relation, with other names for the entities of these ids."""
    if node["kind"] == OBSERVATION:
        content = node["text"].split(BULLET, 1)[1]
        return node | {"text": _observation_text(names[node["derived_from"][0]], content)}
    (start, end), (source, target, kind) = node["ends"], node[RELATION].values()
    return node | _relation_texts(names.get(start, source), names.get(end, target), kind)


def is_open_end(node: Record) -> bool:
    return node.get("kind") == OPEN_END and "name" not in node


def _observation_text(name: str, content: str) -> str:
    return _one_line(name) + BULLET + content


def _relation_texts(source: str, target: str, kind: str) -> Node:
    parts = dict(zip(RELATION_KEYS, (source, target, kind), strict=True))
    return {"text": f"{source} {kind} {target}", RELATION: parts}


def _one_line(name: str) -> str:
    return " ".join(name.split())


def _new_id(prefix: str) -> str:
    # Letters only, so that no rule for numbers finds something in it.
    return f"{prefix}-" + "".join(ascii_lowercase[n % 26] for n in secrets.token_bytes(16))
