"""The tools, as calls of the runtime. No argument says who asks, or under which policy."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from phase_memory.integrations.mcp import edits, nodes, shapes
from phase_memory.integrations.mcp.graph import Entity, KnowledgeGraph, answer
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import InvalidInput, choices
from phase_memory.recall.presenting import Presentation, Presenter, Scrubbed, Visible
from phase_memory.runtime import Runtime
from phase_memory.runtime.call import Caller


class Tool(NamedTuple):
    description: str
    arguments: type[BaseModel]
    result: type[BaseModel]
    work: Callable[[KnowledgeGraph, Any], Presentation | edits.Edit] | None
    """None for `recall`, which is the runtime's own."""
    writes: bool = True


def _read_graph(graph: KnowledgeGraph, _: shapes.Shape) -> Presentation:
    return answer(graph.entities, graph.relations)


def _search_nodes(graph: KnowledgeGraph, given: shapes.Search) -> Presentation:
    wanted = given.query.lower()

    def matches(entity: Entity) -> bool:
        texts = (entity.name, entity.node.get("kind") or "", *entity.contents)
        return any(wanted in text.lower() for text in texts)

    return graph.part(matches, given.query)


def _open_nodes(graph: KnowledgeGraph, given: shapes.Names) -> Presentation:
    names = set(given.names)
    return graph.part(lambda entity: entity.name in names, "\n".join(given.names))


_WAITS = "It is erased once a person approves."
TOOLS = {
    "create_entities": Tool(
        "Add entities to the knowledge graph. A name that is there already is skipped.",
        shapes.Entities,
        shapes.Entities,
        edits.create_entities,
    ),
    "create_relations": Tool(
        "Add relations between entities.",
        shapes.Relations,
        shapes.Relations,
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
        "Read the whole knowledge graph. `recall` takes far fewer tokens.",
        shapes.Shape,
        shapes.Graph,
        _read_graph,
        writes=False,
    ),
    "search_nodes": Tool(
        "Find the entities whose name, type or observations contain a text, with their relations.",
        shapes.Search,
        shapes.Graph,
        _search_nodes,
        writes=False,
    ),
    "open_nodes": Tool(
        "Read entities by name, with their relations.",
        shapes.Names,
        shapes.Graph,
        _open_nodes,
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


class Reply(NamedTuple):
    text: str
    result: dict[str, Any]


class MemoryTools:
    """One client's tools on a stored graph. Its methods block.

    `max_tokens` is the most that a recall gives. `fields` go on every node that is written, as
    where the policy requires a label.
    """

    def __init__(
        self,
        runtime: Runtime,
        graph_id: str = "memory",
        *,
        policy_context: Mapping[str, Any] | None = None,
        actor: str = "agent:mcp",
        max_tokens: int = 2000,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        self._runtime = runtime
        self._graph = graph_id
        self._caller = Caller(policy_context=policy_context, actor=actor)
        self._max_tokens = max_tokens
        self._fields = dict(fields or {})
        self._scrubbed = Scrubbed()
        self._lock = Lock()  # a write builds on the read before it

    def import_file(self, path: str | os.PathLike[str]) -> Envelope | None:
        """Take in the reference server's file, unless the graph has had one. None if empty."""
        if not (made := [self._fields | node for node in nodes.read_file(Path(path))]):
            return None
        caller = self._as(os.fsencode(path).decode(errors="replace"))
        return self._runtime.import_graph(made, self._graph, once="mcp", **caller)

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        caller = self._as(f"mcp:{name if name in TOOLS else 'unknown'}")

        def begin(visible: Visible) -> Presentation:
            # Checked within the operation, so that a bad call is in the log too.
            given = _read_arguments(name, arguments)
            work = TOOLS[name].work
            assert work is not None
            done = work(KnowledgeGraph(visible), given)
            return done if isinstance(done, Presentation) else Presentation("", value=done)

        def present(presenter: Presenter) -> Reply:
            data = self._runtime.present_graph(
                self._graph, presenter, scrubbed=self._scrubbed, **caller
            ).data
            return Reply(data["text"], data["value"])

        if name == "recall":
            with suppress(ValidationError):
                question = shapes.Question.model_validate(arguments)
                return self._recall(question, caller)
        with self._lock:
            reply = present(begin)
            if not isinstance(edit := reply.result, edits.Edit):
                return reply
            for id in edit.delete:
                self._runtime.request_delete(self._graph, id, review=True, **caller)
            if edit.add:
                self._add(edit.add, caller)
            return present(lambda visible: _confirm(edit, visible))

    def _add(self, made: Sequence[nodes.Node], caller: Caller) -> None:
        records = [self._fields | node for node in made]
        if self._runtime.import_graph(records, self._graph, **caller).data["pending"]:
            raise NotShown(
                "some of this waits for a person's review, as when it repeats what was deleted; "
                "the rest is stored, so do not send it again"
            )

    def _recall(self, question: shapes.Question, caller: Caller) -> Reply:
        data = self._runtime.compile_package(
            self._graph,
            query=question.query,
            max_items=question.max_items,
            max_tokens=min(question.max_tokens or self._max_tokens, self._max_tokens),
            **caller,
        ).data
        # The other counts, and the reason for an empty result, tell of what is withheld.
        result = {"text": data["text"], "over_budget": data["over_budget"]}
        return Reply(data["text"] or "No memory fits the query and the budget.", result)

    def _as(self, source_ref: str) -> Caller:
        return {**self._caller, "source_ref": source_ref}


class NotShown(InvalidInput):
    """A write was taken, and the model cannot read it back."""

    code = "not_shown"


def _confirm(edit: edits.Edit, visible: Visible) -> Presentation:
    if {node["id"] for node in edit.add} - {node["id"] for node in visible.nodes}:
        raise NotShown(
            "this is stored, but the server's policy withholds it; its operator can start the "
            "server with --write-label or --write-zone"
        )
    return edit.reply(KnowledgeGraph(visible))


def _read_arguments(name: str, arguments: Mapping[str, Any]) -> BaseModel:
    if name not in TOOLS:
        raise InvalidInput(f"there is no such tool; {choices(name[:100], TOOLS)}")
    try:
        return TOOLS[name].arguments.model_validate(arguments)
    except ValidationError as error:  # whose own message quotes the input
        first = error.errors()[0]
        raise InvalidInput(first["msg"], name, ".".join(map(str, first["loc"]))) from None
