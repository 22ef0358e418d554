"""From the nodes that a tool has made of visible text to those that are stored."""

from collections.abc import Mapping, Sequence
from typing import Any

from phase_memory.formats.values import read_list
from phase_memory.integrations.mcp import nodes
from phase_memory.integrations.mcp.graph import Entity, KnowledgeGraph
from phase_memory.integrations.mcp.nodes import Node
from phase_memory.model.errors import InvalidInput
from phase_memory.runtime.adding import LockedGraph
from phase_memory.store.records import comparable


def to_store(made: Sequence[Node], graph: KnowledgeGraph, locked: LockedGraph) -> list[Node]:
    """With real names, and without what repeats or adds to a node that waits for its deletion.

    A copy would outlast the erasure, or be a duplicate if the deletion is rejected. An addition
    would make the request stale, so that it could not be approved.
    """
    originals = locked.texts_being_deleted()
    shown = graph.scrubber.scrub(originals, ["text"] * len(originals))[0]
    being_deleted = {*zip(map(comparable, originals), map(comparable, shown), strict=True)}
    doomed = locked.ids_being_deleted()
    named, wanted = [], set()
    for node in made:
        real, shown_text = _with_real_names(node, graph, locked)
        named.append(real)
        # The shown text must match too, or leaving it out would confirm a guess at a value.
        is_copy = (comparable(real["text"]), comparable(shown_text)) in being_deleted
        ids = [node["id"], *node.get("derived_from", ())]
        # An open end, or a copy of an entity, is stored only for the sake of what derives from it.
        if not is_copy and doomed.isdisjoint(ids) and not nodes.is_open_end(node):
            wanted.update(ids)
    return [node for node in named if node["id"] in wanted]


def as_record(
    node: Node, fields: Mapping[str, Any], graph: KnowledgeGraph, locked: LockedGraph
) -> Node:
    """With the server's fields. An entity keeps the restrictions of the open end it replaces."""
    record = {**fields, **node}
    if node["id"] not in graph.nodes:
        return record
    old = locked.original(node["id"])
    if "labels" in old and "labels" in record:
        labels = [*read_list(old["labels"]), *read_list(record["labels"])]
        record["labels"] = list(dict.fromkeys(labels))
    return old | record


def _with_real_names(node: Node, graph: KnowledgeGraph, locked: LockedGraph) -> tuple[Node, str]:
    """The node with no placeholder for an entity's name, and its text with the names scrubbed."""
    ends = node.get("ends") or node.get("derived_from", ())
    entities = (graph.entities[id] for id in ends if id in graph.entities)
    hidden: list[Entity] = [each for each in entities if "[REDACTED" in each.name]
    if not hidden:
        return node, node["text"]
    real = nodes.renamed(
        node, {e.node["id"]: locked.original(e.node["id"])["name"] for e in hidden}
    )
    masked = nodes.renamed(node, {e.node["id"]: e.node["name"] for e in hidden})
    found, expected = graph.scrubber.scrub([real["text"], masked["text"]], ["text", "text"])[0]
    if found != expected:
        raise InvalidInput("this wording would expose a name that is scrubbed; reword it")
    return real, masked["text"]
