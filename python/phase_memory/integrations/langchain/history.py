"""Telling from a conversation's messages which untrusted sources its model has read.

Messages outlive their run: they are copied to a forked thread, or handed to another agent. So each
one that the middleware sees being made gets a stamp in its `response_metadata`, which names the
run if that was untrusted. A message without a stamp is judged by the names of its tools.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, FunctionMessage, ToolMessage
from langgraph.types import Command

from phase_memory import AgentRun, Runtime
from phase_memory.integrations.tool_use import ToolRules

_STAMP = "phase_memory"


def stamped(result: Any, run: AgentRun, call_id: str | None = None) -> Any:
    """A model's messages with their stamps, or a tool's result with one on its answer to the call.

    Whatever else a tool adds to the history was not made under our eyes, and is judged later.
    """
    stamp = {"untrusted_run": run.id if run.is_untrusted else None}

    def visit(value: Any) -> Any:
        if isinstance(value, BaseMessage) and call_id in (None, getattr(value, "tool_call_id", "")):
            metadata = value.response_metadata | {_STAMP: stamp}
            return value.model_copy(update={"response_metadata": metadata})
        if isinstance(value, Command):
            return replace(value, update=visit(value.update))
        if isinstance(value, dict) and "messages" in value:
            return value | {"messages": visit(value["messages"])}
        return [*map(visit, value)] if isinstance(value, list) else value

    return visit(result)


def sources_in(messages: Sequence[Any], rules: ToolRules, runtime: Runtime) -> Iterator[str]:
    calls: dict[str | None, tuple[Mapping[str, Any], bool]] = {}
    runs: dict[str | None, None] = {}
    for message in messages:
        stamp = message.response_metadata.get(_STAMP)
        is_stamped = isinstance(stamp, dict) and isinstance(
            stamp.get("untrusted_run", 0), str | None
        )
        if isinstance(message, AIMessage):
            every = (*message.tool_calls, *message.invalid_tool_calls)
            calls |= {call["id"]: (call, is_stamped) for call in every}
        if is_stamped:
            runs[stamp["untrusted_run"]] = None
        elif isinstance(message, AIMessage):
            yield from _hosted(message, rules)
        elif isinstance(message, FunctionMessage):
            yield from rules.sources(message.name, None)
        elif isinstance(message, ToolMessage):
            call, was_watched = calls.get(message.tool_call_id, ({}, False))
            # A call that we saw asked for and never saw start, such as one that a person rejected.
            if not (was_watched and message.status == "error"):
                yield from rules.sources(call.get("name", message.name), call.get("args"))
    for id in filter(None, runs):
        # Its sources are unknown if it was another workspace's, or one that kept nothing.
        yield from runtime.agent_run(id).sources or [f"run:{id}"]


def _hosted(message: BaseMessage, rules: ToolRules) -> Iterator[str]:
    """The tools that the provider ran itself, whose results the model read before it answered."""
    blocks: list[Any] = [*message.content_blocks]
    calls = [each for each in blocks if each["type"].startswith("server_tool_call")]
    notes = [note for each in blocks for note in each.get("annotations") or ()]
    cited = [note["url"] for note in notes if note.get("url")]
    for call in calls:
        yield from rules.sources(call.get("name"), [call.get("args"), cited])
    if not calls:
        # Blocks of a provider that LangChain has no translator for, or that only cites its search.
        for each in blocks:
            kind = str(each.get("value", each).get("type"))
            if kind.endswith(("_tool_result", "_search_call", "mcp_call")):
                yield from rules.sources(kind, cited)
        if cited or message.additional_kwargs.get("citations"):
            yield from rules.sources(
                "web_search", [cited, message.additional_kwargs.get("citations")]
            )
