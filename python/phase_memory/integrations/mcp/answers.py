"""What each reading tool answers, and the text and receipt of any answer."""

from collections.abc import Iterable
from typing import Any

import orjson

from phase_memory.integrations.mcp import shapes
from phase_memory.integrations.mcp.graph import Entity, KnowledgeGraph, Observation, Relation
from phase_memory.recall.presenting import Presentation


def read_graph(graph: KnowledgeGraph, _: shapes.Shape) -> Presentation:
    return _subgraph([*graph.entities.values()], graph.relations)


def search_nodes(graph: KnowledgeGraph, given: shapes.Search) -> Presentation:
    lowered = given.query.lower()
    found = [each for each in graph.entities.values() if each.mentions(lowered)]
    return _with_relations(graph, found)._replace(query=given.query)


def open_nodes(graph: KnowledgeGraph, given: shapes.Names) -> Presentation:
    names = set(given.names)
    found = [each for each in graph.entities.values() if each.name in names]
    return _with_relations(graph, found)._replace(query="\n".join(given.names))


def presented(
    result: dict[str, Any], parts: Iterable[Entity | Observation | Relation]
) -> Presentation:
    """As on the reference server, a result that is one list has just that list for its text."""
    bare = next(iter(result.values())) if len(result) == 1 else result
    text = orjson.dumps(bare, option=orjson.OPT_INDENT_2).decode()
    return Presentation(text, [part.node for part in parts if part.node], value=result)


def parts_of(entities: Iterable[Entity]) -> list[Entity | Observation]:
    parts: list[Entity | Observation] = []
    for each in entities:
        parts.append(each)
        parts += each.observations
    return parts


def _with_relations(graph: KnowledgeGraph, entities: list[Entity]) -> Presentation:
    names = {each.name for each in entities}
    touching = [each for each in graph.relations if each.key[0] in names or each.key[1] in names]
    return _subgraph(entities, touching)


def _subgraph(entities: list[Entity], relations: list[Relation]) -> Presentation:
    result = {
        "entities": [each.to_dict() for each in entities],
        "relations": [each.to_dict() for each in relations],
    }
    return presented(result, [*parts_of(entities), *relations])
