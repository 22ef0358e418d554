"""The tools, as calls of the runtime. No argument says who asks, or under which policy."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from math import ceil
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from pydantic import ValidationError

from phase_memory.changes.locked_import import LockedGraph, import_chosen
from phase_memory.formats.input import file_name
from phase_memory.integrations.mcp import nodes
from phase_memory.integrations.mcp.catalog import TOOLS, Edit, Question, run_tool
from phase_memory.integrations.mcp.graph import KnowledgeGraph
from phase_memory.integrations.mcp.pages import MAX_TOKENS, presented, tokens
from phase_memory.model.envelope import Diagnostic, Envelope, Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.pipeline.current import current_run
from phase_memory.pipeline.events import Call
from phase_memory.recall.activation import PREAMBLE, render
from phase_memory.recall.presenting import Node, Presentation, Scrubbed, Visible
from phase_memory.runtime import Runtime
from phase_memory.store.transaction import Transaction

_Caller = dict[str, Any]
"""The keywords that tell the runtime who asks."""

_KIND_TOKENS = 5  # set aside for the kind that a memory's fence names
_HELD = (
    "This is not in the memory yet: it waits for a person's review. Until then it cannot be read "
    "or added to. Do not send it again."
)
_ZONED = (
    "This is stored apart, as untrusted, and cannot be read or added to from here. "
    "Do not send it again."
)
_STILL_SHOWN = "It is still shown until then, so do not ask again."
_log = logging.getLogger(__name__)


class Reply(NamedTuple):
    text: str
    result: dict[str, Any]
    note: str = ""
    """What `text` leaves out, where it cannot say so itself."""


class _Written(NamedTuple):
    edit: Edit
    stored: list[Node]
    if_unseen: str = ""
    """For an untrusted write, what to tell a model that cannot read it back."""
    waits: bool = False


class MemoryTools:
    """One client's tools on a stored graph. Its methods block.

    - `actor` needs `package.compile`, `node.read`, `graph.import`, `memory.refresh` and
      `memory.delete_request` from the gateway.
    - `max_tokens` is the most that `recall` returns.
    - `fields` go on every node that is written, for a policy that requires a label or a zone.
    - `untrusted` treats every write and deletion as that of an untrusted run. If you know what your
      model has read, call the tools within `runtime.agent_run(...)` instead. There, only `recall`
      gives placeholders that `run.reveal` knows.

    Several servers can share a workspace, and what two of them create at once is stored once.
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
        untrusted: bool = False,
    ) -> None:
        self._untrusted_run = runtime.agent_run() if untrusted else None
        self._runtime = runtime
        self._graph_id = graph_id
        self._caller: _Caller = {"policy_context": policy_context, "actor": actor}
        self._max_tokens = max_tokens
        self._fields = dict(fields or {})
        self._scrubbed = Scrubbed()
        self._last_graph: KnowledgeGraph | None = None
        self._lock = Lock()  # a write builds on the read before it

    def import_file(self, path: str | os.PathLike[str]) -> Envelope | None:
        """Import the reference server's file, once for each graph and tenant. None if it is empty.

        An empty object, a line of an unknown `type` and a record with half a character in a policy
        field are left out, and half an emoji in a text is replaced. A warning names each such line.
        Any other bad line is an error, and nothing is imported.

        Repeated names and relations without an entity are kept. A record's other fields are stored
        and not shown, and restrictions among them count. The file is never held as untrusted.
        """
        caller: _Caller = self._caller | {"source_ref": file_name(path)}
        with self._lock:
            graph = self._read(lambda graph: graph, caller).value
            made, notices = nodes.read_file(Path(path), graph)
            choose = partial(nodes.as_records, made, self._fields, graph)
            envelope = self._import(choose, caller, once="mcp") if made else None
        if envelope is None or not envelope.data["repeated"]:
            for notice in notices:
                _log.warning("%s: %s", notice.get("place", file_name(path)), notice["message"])
        return envelope

    def call(self, name: str, arguments: Mapping[str, Any]) -> Reply:
        """Run one tool. The tools differ from the reference server's in these ways:

        - A withheld entity, or another tenant's, is treated as missing, so creating its name makes
          a separate entity. A scrubbed name gets a suffix to refer to it by, as in
          `[REDACTED:email] #kqzmtw`.
        - `search_nodes` matches visible text only. It and `open_nodes` give the relations with at
          least one end among the entities found.
        - A write's result is read back and scrubbed. Text with a `[REDACTED]` placeholder is
          refused.
        - Each deletion waits for a review, whatever the profile says. Meanwhile, a write that
          repeats its text or adds to its entity is left out, with a `note`.
        - `recall(query, max_tokens, max_items)` gives prompt text in `text`, and in `over_budget`
          how many more memories matched.
        - A list or an object may be sent as a string of JSON, and unknown arguments are ignored.

        Clients refuse large results, so a result's text is kept within 11,000 estimated tokens and
        44,000 characters. A longer read has a `nextCursor`, to send as `cursor` with the same
        arguments. A large entity or text continues over several pages. Writes between pages make it
        skip nothing, but the call fails if the memory at the cursor has gone. `recall` keeps to the
        same size whatever `max_tokens` is, and a write whose result would be too long returns a
        `note` instead.

        Events have the `source_ref` `mcp:TOOL`. A call's last event is a `package.compile`, whose
        receipt `phase-memory audit match` finds from the result's text.
        """
        caller: _Caller = self._caller | {
            "source_ref": f"mcp:{name if name in TOOLS else 'unknown'}"
        }
        if name == "recall":
            with suppress(ValidationError):  # `run_tool` refuses it, in the log too
                return self._recall(Question.model_validate(arguments), caller)
        # The arguments are checked within an operation, so that a bad call is in the log too.
        work = partial(run_tool, name, arguments)
        with self._lock:
            shown = self._read(work, caller)
            if isinstance(edit := shown.value, Edit):
                with self._writing():
                    note = self._delete(edit.delete, caller)
                    written = self._store(work, caller) if edit.add else _Written(edit, [])
                shown = self._read(partial(_confirm, written), caller)
                return Reply(shown.text, shown.value, note)
        return Reply(shown.text, shown.value)

    def _writing(self) -> AbstractContextManager[object]:
        """A caller's own run is used if there is one, or its sources would pass to the next."""
        if self._untrusted_run is None:
            return nullcontext()
        run = current_run() or self._untrusted_run
        run.mark_untrusted(f"mcp:{self._caller['actor']}")
        return run

    def _delete(self, ids: Sequence[str], caller: _Caller) -> str:
        """Returns a note for the model, if asking hides nothing."""
        notices: list[Diagnostic] = []
        for id in ids:
            asked = self._runtime.request_delete(self._graph_id, id, review=True, **caller)
            notices += asked.diagnostics
        return _STILL_SHOWN if any("untrusted" in n.get("reasons", ()) for n in notices) else ""

    def _read(self, work: Callable[[KnowledgeGraph], Any], caller: _Caller) -> Presentation:
        """What `work` presents. Anything else that it returns is shown to no one."""

        def presenter(visible: Visible) -> Presentation:
            done = work(self._translate(visible))
            return done if isinstance(done, Presentation) else Presentation("", value=done)

        data = self._runtime.present_graph(
            self._graph_id, presenter, scrubbed=self._scrubbed, **caller
        ).data
        return Presentation(data["text"], value=data["value"])

    def _translate(self, visible: Visible) -> KnowledgeGraph:
        """The runtime decides anew what is visible. Only the translation of that is kept."""
        last, self._last_graph = self._last_graph, None  # an error may leave it half grown
        self._last_graph = last.updated(visible) if last else KnowledgeGraph(visible)
        return self._last_graph

    def _import(
        self, choose: Callable[[LockedGraph], list[Node]], caller: _Caller, once: str | None = None
    ) -> Envelope:
        def work(tx: Transaction) -> Outcome:
            snapshots = self._runtime._storage.snapshots
            return import_chosen(tx, snapshots, self._graph_id, choose, self._scrubbed, once)

        call = Call(MemoryOperation.GRAPH_IMPORT, graph_id=self._graph_id, **caller)
        return self._runtime._change(call, work)

    def _store(self, work: Callable[[KnowledgeGraph], Any], caller: _Caller) -> _Written:
        """Work the edit out again under the store's lock, as another server may have written."""
        done: list[_Written] = []

        def choose(locked: LockedGraph) -> list[Node]:
            graph = self._translate(locked.visible)
            edit = work(graph)
            stored = nodes.to_store(edit.add, graph, locked)
            done.append(_Written(edit, stored, _ZONED if locked.is_writer_untrusted else ""))
            return nodes.as_records(stored, self._fields, graph, locked)

        if not self._import(choose, caller).data["pending"]:
            return done[0]
        if done[0].if_unseen:  # an untrusted write is meant to wait, so that is no error
            return done[0]._replace(if_unseen=_HELD, waits=True)
        raise NotShown(
            "some of this waits for a person's review, as when it repeats what was deleted; "
            "the rest is stored, so do not send it again"
        )

    def _recall(self, question: Question, caller: _Caller) -> Reply:
        max_tokens = min(question.max_tokens or self._max_tokens, self._max_tokens)
        recall = partial(
            self._runtime.compile_package,
            self._graph_id,
            query=question.query,
            max_tokens=max_tokens,
            count_tokens=partial(_share, max_tokens, self._runtime.count_tokens),
            **caller,
        )
        data = recall(max_items=question.max_items).data
        while tokens(data["text"]) > MAX_TOKENS:  # very long entity types, which no budget counts
            data = recall(max_items=len(data["selected"]) // 2).data
        # The other counts, and the reason for an empty result, tell of what is withheld.
        result: dict[str, Any] = {"text": data["text"], "over_budget": data["over_budget"]}
        if data["over_budget"]:
            result["note"] = (
                f"Left out to fit the budget: {data['over_budget']} more memories that match. "
                "Narrow the query, or read them all with `search_nodes` or `read_graph`."
            )
        text = data["text"] or "No memory fits the query and the budget."
        return Reply(text, result, result.get("note", ""))


class NotShown(InvalidInput):
    """A write was taken, and the model cannot read it back."""

    code = "not_shown"


def _confirm(written: _Written, graph: KnowledgeGraph) -> Presentation:
    edit, stored, if_unseen, waits = written
    is_unseen = waits or any(node["id"] not in graph.nodes for node in stored)
    if is_unseen and not if_unseen:
        raise NotShown(
            "this is stored, but the server's policy withholds it; its operator can start the "
            "server with --write-label or --write-zone"
        )
    reply, notes = edit.reply(graph), [if_unseen] if is_unseen else []
    if len(stored) < len(edit.add):
        notes.append(
            "What repeats or adds to a memory that waits for its deletion was not stored. That "
            "memory stays if a person rejects the deletion."
        )
    if tokens(reply.text) > MAX_TOKENS:
        reply = Presentation("", value={key: [] for key in reply.value})
        notes.append("What was stored is too long to repeat here; `open_nodes` shows it.")
    return presented(reply.value | {"note": " ".join(notes)}, reply.nodes) if notes else reply


def _share(max_tokens: int, count_tokens: Callable[[str], int], text: str) -> int:
    """A memory's tokens, or more if it takes a larger share of a reply than of `max_tokens`.

    So whatever fits `max_tokens` fits a reply too, with its fences and escapes.
    """
    in_reply = tokens(render([{"text": text}]).removeprefix(PREAMBLE)) + _KIND_TOKENS
    return max(count_tokens(text), ceil(in_reply * max_tokens / MAX_TOKENS))
