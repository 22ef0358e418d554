"""The tools that a model is offered."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from phase_memory.integrations.mcp import answers, edits, shapes
from phase_memory.integrations.mcp.graph import KnowledgeGraph
from phase_memory.model.errors import InvalidInput, choices
from phase_memory.recall.presenting import Presentation


class Tool(NamedTuple):
    description: str
    arguments: type[BaseModel]
    result: type[BaseModel]
    work: Callable[[KnowledgeGraph, Any], Presentation | edits.Edit] | None
    """None for `recall`, which is the runtime's own."""
    writes: bool = True


_WAITS = "It is erased once a person approves."
TOOLS = {
    "create_entities": Tool(
        "Add entities to the knowledge graph. A name that is there already is skipped.",
        shapes.Entities,
        shapes.CreatedEntities,
        edits.create_entities,
    ),
    "create_relations": Tool(
        "Add relations between entities.",
        shapes.Relations,
        shapes.CreatedRelations,
        edits.create_relations,
    ),
    "add_observations": Tool(
        "Add facts to entities that exist.",
        shapes.Additions,
        shapes.AddedResults,
        edits.add_observations,
    ),
    "delete_entities": Tool(
        f"Ask to delete each entity, with its observations and relations. {_WAITS}",
        shapes.EntityNames,
        shapes.Status,
        edits.delete_entities,
    ),
    "delete_observations": Tool(
        f"Ask to delete each observation, given exactly as it is shown. {_WAITS}",
        shapes.Deletions,
        shapes.Status,
        edits.delete_observations,
    ),
    "delete_relations": Tool(
        f"Ask to delete each relation. {_WAITS}",
        shapes.Relations,
        shapes.Status,
        edits.delete_relations,
    ),
    "read_graph": Tool(
        "Read the knowledge graph, in pages if it is large. `recall` takes far fewer tokens.",
        shapes.Paged,
        shapes.Graph,
        answers.read_graph,
        writes=False,
    ),
    "search_nodes": Tool(
        "Find the entities whose name, type or observations contain a text, with their relations.",
        shapes.Search,
        shapes.Graph,
        answers.search_nodes,
        writes=False,
    ),
    "open_nodes": Tool(
        "Read entities by name, with their relations.",
        shapes.Names,
        shapes.Graph,
        answers.open_nodes,
        writes=False,
    ),
    "recall": Tool(
        "Get the memories most relevant to a query, within a budget of tokens.",
        shapes.Question,
        shapes.Recalled,
        None,
        writes=False,
    ),
}


def read_arguments(name: str, arguments: Mapping[str, Any]) -> BaseModel:
    if name not in TOOLS:
        raise InvalidInput(f"there is no such tool; {choices(name[:100], TOOLS)}")
    try:
        return TOOLS[name].arguments.model_validate(arguments)
    except ValidationError as error:  # whose own message quotes the input
        first = error.errors()[0]
        raise InvalidInput(first["msg"], name, ".".join(map(str, first["loc"]))) from None
