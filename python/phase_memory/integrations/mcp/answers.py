"""What each reading tool answers."""

from phase_memory.integrations.mcp import shapes
from phase_memory.integrations.mcp.graph import Entity, KnowledgeGraph, Relation
from phase_memory.integrations.mcp.pages import page
from phase_memory.recall.presenting import Presentation


def read_graph(graph: KnowledgeGraph, given: shapes.Paged) -> Presentation:
    return page("read_graph", [*graph.entities.values()], graph.relations, given.cursor)


def search_nodes(graph: KnowledgeGraph, given: shapes.Search) -> Presentation:
    lowered = given.query.lower()
    found = [each for each in graph.entities.values() if each.mentions(lowered)]
    shown = page("search_nodes", found, _relations_of(graph, found), given.cursor)
    return shown._replace(query=given.query)


def open_nodes(graph: KnowledgeGraph, given: shapes.Names) -> Presentation:
    names = set(given.names)
    found = [each for each in graph.entities.values() if each.name in names]
    shown = page("open_nodes", found, _relations_of(graph, found), given.cursor)
    return shown._replace(query="\n".join(given.names))


def _relations_of(graph: KnowledgeGraph, entities: list[Entity]) -> list[Relation]:
    names = {each.name for each in entities}
    return [each for each in graph.relations if each.key[0] in names or each.key[1] in names]
