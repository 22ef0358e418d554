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
        RELATION: dict(zip(RELATION_KEYS, (source, target, kind), strict=True)),
        "ends": [start, end],
        "derived_from": list(dict.fromkeys([start, end, *others, *more])),
    }
    return [*made, node]


def is_open_end(node: Record) -> bool:
    return node.get("kind") == OPEN_END and "name" not in node


def _one_line(name: str) -> str:
    return " ".join(name.split())


def _new_id(prefix: str) -> str:
    # Letters only, so that no rule for numbers finds something in it.
    return f"{prefix}-" + "".join(ascii_lowercase[n % 26] for n in secrets.token_bytes(16))
