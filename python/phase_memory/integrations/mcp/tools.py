"""The tools, as calls of the runtime. No argument says who asks, or under which policy."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from math import ceil
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from pydantic import ValidationError

from phase_memory.formats.input import file_name
from phase_memory.integrations.mcp import additions, shapes
from phase_memory.integrations.mcp.catalog import TOOLS, read_arguments
from phase_memory.integrations.mcp.edits import Edit
from phase_memory.integrations.mcp.graph import KnowledgeGraph
from phase_memory.integrations.mcp.nodes import Node
from phase_memory.integrations.mcp.pages import MAX_TOKENS, presented, tokens
from phase_memory.integrations.mcp.reference_file import read_file
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import InvalidInput
from phase_memory.recall.activation import PREAMBLE, render
from phase_memory.recall.presenting import Presentation, Scrubbed, Visible
from phase_memory.runtime import Runtime
from phase_memory.runtime.adding import LockedGraph, add_to_graph
from phase_memory.runtime.call import Caller

_KIND_TOKENS = 5  # set aside for the kind that a memory's fence names
_log = logging.getLogger(__name__)


class Reply(NamedTuple):
    text: str
    result: dict[str, Any]
    note: str = ""
    """What `text` leaves out, where it cannot say so itself."""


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
        """Take in the reference server's file, unless the graph has had one. None if empty.

        Each record that is mended or left out is named in a warning.
        """
        caller = self._as(file_name(path))
        with self._lock:
            graph = self._present(lambda graph: Presentation("", value=graph), caller)["value"]
            made, notices = read_file(Path(path), graph)
            envelope = self._add(lambda *_: made, caller, once="mcp") if made else None
        if envelope is None or not envelope.data["repeated"]:
            for notice in notices:
                _log.warning("%s: %s", notice.get("place", file_name(path)), notice["message"])
        return envelope

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        caller = self._as(f"mcp:{name if name in TOOLS else 'unknown'}")
        if name == "recall":
            with suppress(ValidationError):  # `_begin` refuses it, in the log too
                return self._recall(shapes.Question.model_validate(arguments), caller)
        with self._lock:
            data = self._present(partial(_begin, name, arguments), caller)
            if isinstance(edit := data["value"], Edit):
                for id in edit.delete:
                    self._runtime.request_delete(self._graph_id, id, review=True, **caller)
                stored: list[Node] = []
                if edit.add:
                    edit, stored = self._store(partial(_begin, name, arguments), caller)
                data = self._present(partial(_confirm, edit, stored), caller)
        return Reply(data["text"], data["value"])

    def _present(
        self, answer: Callable[[KnowledgeGraph], Presentation], caller: Caller
    ) -> Mapping[str, Any]:
        """The runtime decides anew what is visible. Only the translation of that is kept."""

        def presenter(visible: Visible) -> Presentation:
            return answer(self._translate(visible))

        return self._runtime.present_graph(
            self._graph_id, presenter, scrubbed=self._scrubbed, **caller
        ).data

    def _translate(self, visible: Visible) -> KnowledgeGraph:
        last, self._last_graph = self._last_graph, None  # an error may leave it half grown
        self._last_graph = last.updated(visible) if last else KnowledgeGraph(visible)
        return self._last_graph

    def _add(
        self,
        make: Callable[[KnowledgeGraph, LockedGraph], list[Node]],
        caller: Caller,
        once: str | None = None,
    ) -> Envelope:
        def choose(locked: LockedGraph) -> list[Node]:
            graph = self._translate(locked.visible)
            made = make(graph, locked)
            return [additions.as_record(node, self._fields, graph, locked) for node in made]

        return add_to_graph(self._runtime, self._graph_id, choose, self._scrubbed, once, **caller)

    def _store(
        self, begin: Callable[[KnowledgeGraph], Presentation], caller: Caller
    ) -> tuple[Edit, list[Node]]:
        """Work the edit out again under the store's lock, as another server may have written."""
        done: list[tuple[Edit, list[Node]]] = []

        def make(graph: KnowledgeGraph, locked: LockedGraph) -> list[Node]:
            edit = begin(graph).value
            stored = additions.to_store(edit.add, graph, locked)
            done.append((edit, stored))
            return stored

        if self._add(make, caller).data["pending"]:
            raise NotShown(
                "some of this waits for a person's review, as when it repeats what was deleted; "
                "the rest is stored, so do not send it again"
            )
        return done[0]

    def _recall(self, question: shapes.Question, caller: Caller) -> Reply:
        max_tokens = min(question.max_tokens or self._max_tokens, self._max_tokens)
        recall = partial(
            self._runtime.compile_package,
            self._graph_id,
            query=question.query,
            max_tokens=max_tokens,
            count_tokens=partial(_share, max_tokens, self._runtime._count_tokens),
            **caller,
        )
        data = recall(max_items=question.max_items).data
        while tokens(data["text"]) > MAX_TOKENS:  # very long entity types, which no budget counts
            data = recall(max_items=len(data["selected"]) // 2).data
        # The other counts, and the reason for an empty result, tell of what is withheld.
        result = {"text": data["text"], "over_budget": data["over_budget"]}
        if data["over_budget"]:
            result["note"] = (
                f"Left out to fit the budget: {data['over_budget']} more memories that match. "
                "Narrow the query, or read them all with `search_nodes` or `read_graph`."
            )
        text = data["text"] or "No memory fits the query and the budget."
        return Reply(text, result, result.get("note", ""))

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


def _confirm(edit: Edit, stored: list[Node], graph: KnowledgeGraph) -> Presentation:
    if any(node["id"] not in graph.nodes for node in stored):
        raise NotShown(
            "this is stored, but the server's policy withholds it; its operator can start the "
            "server with --write-label or --write-zone"
        )
    reply, notes = edit.reply(graph), []
    if len(stored) < len(edit.add):
        notes.append(
            "What repeats or adds to a memory that waits for its deletion was not stored. That "
            "memory stays if a person rejects the deletion."
        )
    if tokens(reply.text) > MAX_TOKENS:
        reply = Presentation("", value={key: [] for key in reply.value})
        notes.append("What was stored is too long to repeat here; `open_nodes` shows it.")
    if not notes:
        return reply
    return presented(reply.value | {"note": " ".join(notes)}, [])._replace(nodes=reply.nodes)


def _share(max_tokens: int, count_tokens: Callable[[str], int], text: str) -> int:
    """A memory's tokens, or more if it takes a larger share of a reply than of `max_tokens`.

    So whatever fits `max_tokens` fits a reply too, with its fences and escapes.
    """
    in_reply = tokens(render([{"text": text}]).removeprefix(PREAMBLE)) + _KIND_TOKENS
    return max(count_tokens(text), ceil(in_reply * max_tokens / MAX_TOKENS))
