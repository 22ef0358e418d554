"""The tools that a model is offered. All but `recall` are the reference server's.

Arguments are compared with visible text alone, so no answer confirms a guess at anything hidden.
"""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
    model_validator,
)
from pydantic.alias_generators import to_camel

from phase_memory.formats.json_text import mend_text
from phase_memory.integrations.mcp import nodes
from phase_memory.integrations.mcp.graph import (
    KnowledgeGraph,
    Observation,
    Relation,
    content_of,
)
from phase_memory.integrations.mcp.pages import listed, page, presented
from phase_memory.model.errors import InvalidInput, NotFound, choices
from phase_memory.policy.write import check_no_placeholder
from phase_memory.recall.presenting import Node, Presentation

T = TypeVar("T")


def _from_json(value: Any) -> Any:
    """Some clients send a list or an object as a string of JSON."""
    with suppress(ValueError, RecursionError):  # it is then refused as the string that it is
        while isinstance(value, str):
            value = json.loads(value, strict=False)
    return value


Text = Annotated[str, BeforeValidator(lambda v: mend_text(v) if isinstance(v, str) else v)]
Listed = Annotated[list[T], BeforeValidator(_from_json)]
Query = Annotated[Text, Field(description="Text to look for in names, types and observations")]
Cursor = Annotated[str | None, Field(description="The nextCursor of the page before")]


class Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)

    _parse = model_validator(mode="before")(_from_json)


class Noted(Shape):
    note: str = Field("", description="What was left out, if anything, and what to do about it")


class EntityShape(Shape):
    name: Text
    entity_type: Text = Field(description="What it is, such as person or project")
    observations: Listed[Text] = Field(description="Facts about it, one in each string")


class RelationShape(Shape):
    source: Text = Field(alias="from", description="The name of the entity at its start")
    target: Text = Field(alias="to", description="The name of the entity at its end")
    relation_type: Text = Field(description="A verb in the active voice, such as works_at")

    @property
    def key(self) -> tuple[str, str, str]:
        return self.source, self.target, self.relation_type


class Entities(Noted):
    entities: Listed[EntityShape]


class Relations(Noted):
    relations: Listed[RelationShape]


class Graph(Relations, Entities):
    next_cursor: str = Field("", description="Absent on the last page")


class Addition(Shape):
    entity_name: Text
    contents: Listed[Text]


class Added(Shape):
    entity_name: Text
    added_observations: Listed[Text]


class AddedResults(Noted):
    results: Listed[Added]


class Deletion(Shape):
    entity_name: Text
    observations: Listed[Text]


class Status(Shape):
    success: bool
    message: Text


class Question(BaseModel):
    query: Text = Field(description="Keywords, or a question")
    max_tokens: int | None = Field(None, ge=1, description="At most the server's own limit")
    max_items: int | None = Field(None, ge=1)


class Recalled(BaseModel):
    text: Text
    over_budget: int = Field(description="How many more memories matched, and did not fit")
    note: str = Field("", description="How to get those")


class Edit(NamedTuple):
    """What a writing tool asks of the store."""

    reply: Callable[[KnowledgeGraph], Presentation]
    """Made from the graph as it is afterwards, so that it says only what is so."""
    add: Sequence[Node] = ()
    delete: Sequence[str] = ()


Work = Callable[..., Presentation | Edit]


class Tool(NamedTuple):
    description: str
    arguments: type[BaseModel]
    result: type[BaseModel]
    work: Work | None = None
    """None for `recall`, which is the runtime's own."""
    writes: bool = False


TOOLS: dict[str, Tool] = {}
_WAITS = "It is erased once a person approves."


def run_tool(name: str, arguments: Mapping[str, Any], graph: KnowledgeGraph) -> Presentation | Edit:
    if name not in TOOLS:
        raise InvalidInput(f"there is no such tool; {choices(name[:100], TOOLS)}")
    tool = TOOLS[name]
    try:
        given = tool.arguments.model_validate(arguments)
    except ValidationError as error:  # whose own message quotes the input
        first = error.errors()[0]
        raise InvalidInput(first["msg"], name, ".".join(map(str, first["loc"]))) from None
    assert tool.work is not None
    return tool.work(graph, **dict(given))


def _tool(description: str, result: type[BaseModel]) -> Callable[[Work], Work]:
    """Offers a function under its name. Its parameters after the graph are the tool's arguments."""

    def offer(work: Work) -> Work:
        signature = inspect.signature(work)
        _, *parameters = signature.parameters.values()
        fields: dict[str, Any] = {
            p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in parameters
        }
        arguments = create_model(work.__name__, __base__=Shape, **fields)
        writes = signature.return_annotation is Edit
        TOOLS[work.__name__] = Tool(description, arguments, result, work, writes)
        return work

    return offer


@_tool("Add entities to the knowledge graph. A name that is there already is skipped.", Entities)
def create_entities(graph: KnowledgeGraph, entities: Listed[EntityShape]) -> Edit:
    made: list[Node] = []
    taken = set()
    for each in entities:
        if each.name not in taken and each.name not in graph.named:
            taken.add(each.name)
            _check_real(each.name, each.entity_type, *each.observations)
            open_end = graph.open_ends.get(each.name, ())
            made += nodes.entity_with(each.name, each.entity_type, each.observations, *open_end)

    def reply(after: KnowledgeGraph) -> Presentation:
        new = [after.entities[node["id"]] for node in made if node["id"] in after.entities]
        return listed("entities", new)

    return Edit(reply, made)


@_tool("Add relations between entities.", Relations)
def create_relations(graph: KnowledgeGraph, relations: Listed[RelationShape]) -> Edit:
    keys = dict.fromkeys(each.key for each in relations)
    ids = {name: graph.ids_of(name) for key in keys for name in key[:2]}
    made: list[Node] = []
    for source, target, kind in keys:
        if not graph.has_relation((source, target, kind)):
            _check_real(kind, *(name for name in (source, target) if name not in graph.named))
            unknown = [name for name in (source, target) if not ids[name]]
            if graph.visible.scrub(unknown) != unknown:  # it would miss the entity meant
                raise InvalidInput("a name is one that is scrubbed; give it as it is shown")
            made += nodes.relation(source, target, kind, ids)

    def reply(after: KnowledgeGraph) -> Presentation:
        return listed("relations", filter(None, (after.relation(node["id"]) for node in made)))

    return Edit(reply, made)


@_tool("Add facts to entities that exist.", AddedResults)
def add_observations(graph: KnowledgeGraph, observations: Listed[Addition]) -> Edit:
    known: dict[str, set[str]] = {}
    batches: list[list[Node]] = []
    for at, each in enumerate(observations):
        name = each.entity_name
        if name not in graph.named:
            problem = "entity not found; create it, or give its name as `search_nodes` shows it"
            raise NotFound(problem, f"observations[{at}]", "entityName")
        entity = graph.named[name][0]
        seen = known.setdefault(name, {old.content for old in entity.observations})
        new = [content for content in dict.fromkeys(each.contents) if content not in seen]
        seen.update(new)
        _check_real(*new)
        batches.append([nodes.observation(entity.node["id"], name, content) for content in new])

    def reply(after: KnowledgeGraph) -> Presentation:
        results, shown = [], []
        for each, batch in zip(observations, batches, strict=True):
            added = [after.nodes[node["id"]] for node in batch if node["id"] in after.nodes]
            contents = [content_of(node) for node in added]
            results.append({"entityName": each.entity_name, "addedObservations": contents})
            shown += added
        return presented({"results": results}, shown)

    return Edit(reply, [node for batch in batches for node in batch])


@_tool(f"Ask to delete each entity, with its observations and relations. {_WAITS}", Status)
def delete_entities(graph: KnowledgeGraph, entity_names: Listed[Text]) -> Edit:
    ids = [each.node["id"] for name in entity_names for each in graph.named.get(name, ())]
    ids += (id for name in entity_names for id in graph.open_ends.get(name, ()))
    return _deletion(ids)


@_tool(f"Ask to delete each observation, given exactly as it is shown. {_WAITS}", Status)
def delete_observations(graph: KnowledgeGraph, deletions: Listed[Deletion]) -> Edit:
    return _deletion(
        _own_id(observation)
        for each in deletions
        for entity in graph.named.get(each.entity_name, ())
        for observation in entity.observations
        if observation.content in each.observations
    )


@_tool(f"Ask to delete each relation. {_WAITS}", Status)
def delete_relations(graph: KnowledgeGraph, relations: Listed[RelationShape]) -> Edit:
    keys = {each.key for each in relations}
    return _deletion(_own_id(each) for each in graph.relations if each.key in keys)


@_tool("Read the knowledge graph, in pages if it is large. `recall` takes far fewer tokens.", Graph)
def read_graph(graph: KnowledgeGraph, cursor: Cursor = None) -> Presentation:
    return page("read_graph", [*graph.entities.values(), *graph.relations], cursor)


@_tool(
    "Find the entities whose name, type or observations contain a text, with their relations.",
    Graph,
)
def search_nodes(graph: KnowledgeGraph, query: Query, cursor: Cursor = None) -> Presentation:
    lowered = query.lower()
    found = [each for each in graph.entities.values() if each.mentions(lowered)]
    return page("search_nodes", graph.with_relations(found), cursor)._replace(query=query)


@_tool("Read entities by name, with their relations.", Graph)
def open_nodes(graph: KnowledgeGraph, names: Listed[Text], cursor: Cursor = None) -> Presentation:
    wanted = set(names)
    found = [each for each in graph.entities.values() if each.name in wanted]
    return page("open_nodes", graph.with_relations(found), cursor)._replace(query="\n".join(names))


TOOLS["recall"] = Tool(
    "Get the memories most relevant to a query, within a budget of tokens.", Question, Recalled
)


def _deletion(ids: Iterable[str]) -> Edit:
    doomed = list(dict.fromkeys(ids))
    message = (
        f"Deletion requested ({len(doomed)}). Nothing is erased until a person approves it; "
        "`phase-memory review list` shows what waits."
        if doomed
        else "Nothing matched, so nothing is deleted. Give the text as `search_nodes` shows it."
    )
    status = Presentation(message, value={"success": True, "message": message})
    return Edit(lambda _: status, delete=doomed)


def _own_id(part: Observation | Relation) -> str:
    if part.node is None:
        raise InvalidInput(
            "that was stored as part of its entity by `phase-memory import`, and is deleted only "
            "with the entity; `phase-memory mcp --import` stores each part by itself"
        )
    return str(part.node["id"])


def _check_real(*texts: str) -> None:
    """A reworded copy of a scrubbed text would pass for the original, which could then go.

    An import lets a bare placeholder inside a text pass, and any where writes are scrubbed.
    """
    check_no_placeholder({"texts": list(texts)})
