"""From entities, observations and relations to nodes, one for each.

An observation derives from its entity, and a relation from both ends. So the core withholds and
erases them along with those, can delete each alone, and never has to rewrite a stored text. Ids are
random: one made from a name would collide with a withheld namesake, and so betray it.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from phase_memory.changes.locked_import import LockedGraph
from phase_memory.changes.rejected_lines import good_records
from phase_memory.digest import Key
from phase_memory.formats import mcp
from phase_memory.formats.layout import layout_for
from phase_memory.formats.values import comparable, read_field, read_list, read_string
from phase_memory.integrations.mcp.graph import (
    BULLET,
    OBSERVATION,
    OPEN_END,
    RELATION,
    RELATION_KEYS,
    KnowledgeGraph,
    content_of,
    is_open_end,
)
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Record
from phase_memory.recall.graph import build_index, open_graph
from phase_memory.recall.notices import skipped_line
from phase_memory.recall.presenting import Node

_TRANSLATED = {"type", "name", "entityType", "observations", *RELATION_KEYS}


def entity(name: str, kind: str, id: str | None = None) -> Node:
    id = id or mcp.ENTITY_PREFIX + _letters()
    return {"id": id, "kind": kind, "name": name, "text": _one_line(name)}


def observation(entity_id: str, name: str, content: str) -> Node:
    """Its text names the entity, so that it makes sense when it is recalled alone."""
    id, text = mcp.OBSERVATION_PREFIX + _letters(), _one_line(name) + BULLET + content
    return {"id": id, "kind": OBSERVATION, "text": text, "derived_from": [entity_id]}


def entity_with(name: str, kind: str, contents: Iterable[str], id: str | None = None) -> list[Node]:
    """The entity, and then its observations."""
    head = entity(name, kind, id)
    return [head, *(observation(head["id"], name, content) for content in contents)]


def relation(source: str, target: str, kind: str, ids: dict[str, list[str]]) -> list[Node]:
    """The relation, after an open end for each name that `ids` lacks, which it then has.

    An entity that comes later takes the open end's id, and so guards the relation from then on.
    """
    made = []
    for name in (source, target):
        if not ids.get(name):
            text = _letters()
            ids[name] = [mcp.ENTITY_PREFIX + text]
            made.append({"id": ids[name][0], "kind": OPEN_END, "text": text})
    (start, *others), (end, *more) = ids[source], ids[target]
    node = {
        "id": f"{RELATION}-{_letters()}",
        "kind": RELATION,
        **_relation_texts(source, target, kind),
        "ends": [start, end],
        "derived_from": list(dict.fromkeys([start, end, *others, *more])),
    }
    return [*made, node]


def read_file(path: Path, graph: KnowledgeGraph) -> tuple[list[Node], list[Diagnostic]]:
    """The reference server's file as nodes, and a notice for each record mended or left out.

    Repeated names and relations stay, as they do there. A relation derives from every entity of its
    names, in the file and in `graph`.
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
        made = entity_with(name, string("entityType"), mcp.observations_of(record), id)
        vacant.discard(name)
        ids.setdefault(name, []).append(made[0]["id"])
    elif mcp.is_relation(record):
        made = relation(string("from"), string("to"), string("relationType"), ids)
    else:
        raise InvalidInput("is no entity or relation; use `phase-memory import` for other records")
    return [node if is_open_end(node) else _with_fields(node, others) for node in made]


def _with_fields(node: Node, others: Mapping[str, Any]) -> Node:
    """A record's further fields, its restrictions among them, go on each node made from it."""
    return node | {f"original_{k}" if k in node else k: value for k, value in others.items()}


def to_store(made: Sequence[Node], graph: KnowledgeGraph, locked: LockedGraph) -> list[Node]:
    """With real names, and without what repeats or adds to a node that waits for its deletion.

    A copy would outlast the erasure, or be a duplicate if the deletion is rejected. An addition
    would make the request stale, so that it could not be approved.
    """
    lineages = [{node["id"], *node.get("derived_from", ())} for node in made]
    doomed = locked.ids_being_deleted(graph.nodes.keys() & set().union(*lineages))
    being_deleted = locked.texts_being_deleted()
    named, wanted = [], set()
    for node, ids in zip(made, lineages, strict=True):
        real, shown_text = _with_real_names(node, graph, locked)
        named.append(real)
        # The shown text must match too, or leaving it out would confirm a guess at a value.
        is_copy = (comparable(real["text"]), comparable(shown_text)) in being_deleted
        # An open end, or a copy of an entity, is stored only for the sake of what derives from it.
        if not is_copy and doomed.isdisjoint(ids) and not is_open_end(node):
            wanted.update(ids)
    return [node for node in named if node["id"] in wanted]


def as_records(
    made: list[Node], fields: Mapping[str, Any], graph: KnowledgeGraph, locked: LockedGraph
) -> list[Node]:
    """With the server's fields. An entity's labels add to those of the open end it replaces."""
    records = [{**fields, **node} for node in made]
    labelled = {r["id"]: r for r in records if "labels" in r and r["id"] in graph.nodes}
    for id, old in locked.originals(labelled).items():
        labels = [*read_list(old.get("labels", ())), *read_list(labelled[id]["labels"])]
        labelled[id]["labels"] = list(dict.fromkeys(labels))
    return records


def _with_real_names(node: Node, graph: KnowledgeGraph, locked: LockedGraph) -> tuple[Node, str]:
    """The node with no placeholder for an entity's name, and its text with the names scrubbed."""
    ends = node.get("ends") or node.get("derived_from", ())
    names = {id: graph.entities[id].node["name"] for id in ends if id in graph.entities}
    scrubbed = {id: name for id, name in names.items() if "[REDACTED" in name}
    if not scrubbed:
        return node, node["text"]
    real = _renamed(node, {id: old["name"] for id, old in locked.originals(scrubbed).items()})
    masked = _renamed(node, scrubbed)["text"]
    found, expected = locked.visible.scrub([real["text"], masked])
    if found != expected:
        raise InvalidInput("this wording would expose a name that is scrubbed; reword it")
    return real, masked


def _renamed(node: Node, names: dict[str, str]) -> Node:
    """A new observation or relation, with other names for the entities of these ids."""
    if node["kind"] == OBSERVATION:
        ((id, name),) = names.items()
        return observation(id, name, content_of(node)) | {"id": node["id"]}
    (start, end), (source, target, kind) = node["ends"], node[RELATION].values()
    return node | _relation_texts(names.get(start, source), names.get(end, target), kind)


def _relation_texts(source: str, target: str, kind: str) -> Node:
    parts = dict(zip(RELATION_KEYS, (source, target, kind), strict=True))
    return {"text": f"{source} {kind} {target}", RELATION: parts}


def _one_line(name: str) -> str:
    return " ".join(name.split())


def _letters() -> str:
    """For an id. It has no digits, so that no rule for numbers finds something in it."""
    return "".join(ascii_lowercase[n % 26] for n in secrets.token_bytes(16))
