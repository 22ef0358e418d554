"""The tools, as calls of the runtime. No argument says who asks, or under which policy."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from pydantic import ValidationError

from phase_memory.formats.input import file_name
from phase_memory.integrations.mcp import shapes
from phase_memory.integrations.mcp.catalog import TOOLS, read_arguments
from phase_memory.integrations.mcp.edits import Edit
from phase_memory.integrations.mcp.graph import KnowledgeGraph
from phase_memory.integrations.mcp.nodes import Node
from phase_memory.integrations.mcp.reference_file import read_file
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import InvalidInput
from phase_memory.recall.presenting import Presentation, Scrubbed, Visible
from phase_memory.runtime import Runtime
from phase_memory.runtime.call import Caller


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
        self._graph_id = graph_id
        self._caller = Caller(policy_context=policy_context, actor=actor)
        self._max_tokens = max_tokens
        self._fields = dict(fields or {})
        self._scrubbed = Scrubbed()
        self._last_graph: KnowledgeGraph | None = None
        self._lock = Lock()  # a write builds on the read before it

    def import_file(self, path: str | os.PathLike[str]) -> Envelope | None:
        """Take in the reference server's file, unless the graph has had one. None if empty."""
        caller = self._as(file_name(path))
        with self._lock:
            graph = self._present(lambda graph: Presentation("", value=graph), caller)["value"]
            made = read_file(Path(path), graph)
            return self._import(made, caller, once="mcp") if made else None

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        caller = self._as(f"mcp:{name if name in TOOLS else 'unknown'}")
        if name == "recall":
            with suppress(ValidationError):  # `_begin` refuses it, in the log too
                return self._recall(shapes.Question.model_validate(arguments), caller)
        with self._lock:
            data = self._present(partial(_begin, name, arguments), caller)
            if isinstance(edit := data["value"], Edit):
                self._apply(edit, caller)
                data = self._present(partial(_confirm, edit), caller)
        return Reply(data["text"], data["value"])

    def _present(
        self, answer: Callable[[KnowledgeGraph], Presentation], caller: Caller
    ) -> Mapping[str, Any]:
        """The runtime decides anew what is visible. Only the translation of that is kept."""

        def presenter(visible: Visible) -> Presentation:
            last, self._last_graph = self._last_graph, None  # an error may leave it half grown
            self._last_graph = last.updated(visible) if last else KnowledgeGraph(visible)
            return answer(self._last_graph)

        return self._runtime.present_graph(
            self._graph_id, presenter, scrubbed=self._scrubbed, **caller
        ).data

    def _import(self, made: Sequence[Node], caller: Caller, once: str | None = None) -> Envelope:
        records = [self._fields | node for node in made]
        return self._runtime.import_graph(records, self._graph_id, once=once, **caller)

    def _apply(self, edit: Edit, caller: Caller) -> None:
        for id in edit.delete:
            self._runtime.request_delete(self._graph_id, id, review=True, **caller)
        if edit.add and self._import(edit.add, caller).data["pending"]:
            raise NotShown(
                "some of this waits for a person's review, as when it repeats what was deleted; "
                "the rest is stored, so do not send it again"
            )

    def _recall(self, question: shapes.Question, caller: Caller) -> Reply:
        data = self._runtime.compile_package(
            self._graph_id,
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


def _begin(name: str, arguments: Mapping[str, Any], graph: KnowledgeGraph) -> Presentation:
    """The arguments are checked within the operation, so that a bad call is in the log too."""
    given = read_arguments(name, arguments)
    work = TOOLS[name].work
    assert work is not None
    done = work(graph, given)
    return Presentation("", value=done) if isinstance(done, Edit) else done


def _confirm(edit: Edit, graph: KnowledgeGraph) -> Presentation:
    if any(node["id"] not in graph.nodes for node in edit.add):
        raise NotShown(
            "this is stored, but the server's policy withholds it; its operator can start the "
            "server with --write-label or --write-zone"
        )
    return edit.reply(graph)
