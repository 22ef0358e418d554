"""Telling from a conversation's items which untrusted sources its model has read."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, cast

from agents import Handoff
from agents.tool import DEFAULT_APPROVAL_REJECTION_MESSAGE

from phase_memory.integrations.tool_use import REFUSALS, ToolRules

_NAMED_CALLS = ("function_call", "custom_tool_call")
_HARMLESS_CALLS = ("tool_search_call", "clock_call")  # the application's own tools, and the time
_NEVER_RAN = (*REFUSALS, DEFAULT_APPROVAL_REJECTION_MESSAGE)


def sources_in(
    items: Iterable[Any], rules: ToolRules, own_tools: Collection[str], watched: Collection[str]
) -> Iterator[str]:
    """`own_tools` names handoffs and memory tools. `watched` has the ids of the calls that are
    judged as they start."""
    calls: dict[Any, Mapping[str, Any]] = {}
    hosted: list[tuple[str, Any]] = []
    cited: list[str] = []
    for each in items:
        item = each if isinstance(each, Mapping) else each.model_dump(warnings=False)
        kind = str(item.get("type"))
        if kind in _NAMED_CALLS:
            calls[item.get("call_id")] = item
        elif kind.removesuffix("_output") in _NAMED_CALLS:
            call, output = calls.get(item.get("call_id"), {}), item.get("output")
            name = call.get("name")
            if call.get("namespace") not in (None, name):
                name = f"{call['namespace']}.{name}"
            is_own = name in own_tools or output in _NEVER_RAN or _is_handoff(name, output)
            if not is_own and item.get("call_id") not in watched:
                yield from rules.sources(name, parsed(call.get("arguments", call.get("input"))))
        elif kind == "mcp_call":  # the server chooses the name, so it cannot stand alone
            name = f"{item.get('server_label')}.{item.get('name')}"
            yield from rules.sources(name, parsed(item.get("arguments")))
        elif kind.endswith("_call") and kind not in _HARMLESS_CALLS:
            hosted.append((kind.removesuffix("_call"), item.get("action")))
        elif item.get("role") == "assistant" and isinstance(item.get("content"), list):
            notes = [note for part in item["content"] for note in part.get("annotations") or ()]
            cited += [note["url"] for note in notes if note.get("url")]
    for name, action in hosted:
        yield from rules.sources(name, action)
    if cited:
        yield from rules.sources("web_search", cited)


def parsed(arguments: Any) -> Any:
    """A call's arguments are JSON, unless the tool takes free text or the model has slipped."""
    with suppress(TypeError, ValueError):
        return json.loads(arguments)
    return arguments


def _is_handoff(name: str | None, output: Any) -> bool:
    """Whether an earlier agent, which we may never meet, handed off under the SDK's usual name."""
    match parsed(output):
        case {"assistant": str(agent), **rest} if not rest:
            return name == Handoff.default_tool_name(cast(Any, SimpleNamespace(name=agent)))
    return False
