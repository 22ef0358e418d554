"""The results of tools among the messages of an `add`, in the forms that models' APIs give them.

mem0 leaves most of them out of its own prompt, but the assistant's next message may repeat them.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from phase_memory import Runtime, current_run
from phase_memory.integrations.tool_use import ToolRules, mark
from phase_memory.ports import Item

_RESULT_TYPES = ("tool_result", "_call_output", "web_search_call", "file_search_call", "mcp_call")
_CALL_IDS = ("tool_call_id", "tool_use_id", "call_id")


class ToolMessages:
    def __init__(self, runtime: Runtime, rules: ToolRules, messages: Any) -> None:
        self._runtime = runtime
        self.sources: list[str] = []
        self._is_user_alone = True
        """Whether the messages with the role `user` have nothing but the user's own words."""
        calls: dict[str, tuple[Any, Any]] = {}
        for message in _mappings(messages):
            for part in (message, *_mappings(message.get("content"))):
                calls |= _calls(part)
                if _is_result(part):
                    id = next((str(part[key]) for key in _CALL_IDS if key in part), "")
                    name, arguments = calls.get(id, (part.get("name"), None))
                    sources = rules.sources(name if isinstance(name, str) else None, arguments)
                    self.sources += sources
                    self._is_user_alone &= not (sources and message.get("role") == "user")

    @contextmanager
    def read(self) -> Iterator[None]:
        """Within a run that has read them: the one that is open, or else one of their own."""
        if not self.sources:
            yield
            return
        with current_run() or self._runtime.agent_run() as run:
            mark(run, self.sources)
            yield

    def mark_open_run(self) -> None:
        if run := current_run():
            mark(run, self.sources)

    def split(self, items: list[Item], *, are_inferred: bool) -> tuple[list[Item], list[Item]]:
        """The memories in which no tool has had a say, and the others."""
        if not self.sources:
            return items, []
        is_verbatim = self._is_user_alone and not are_inferred
        own = [item for item in items if is_verbatim and item.value.get("role") == "user"]
        return own, [item for item in items if item not in own]


def _mappings(value: Any) -> list[Mapping[str, Any]]:
    """An SDK's own objects count too, as where a response's content is passed on as it came."""
    members = value if isinstance(value, list | tuple) else [value]
    found = (each.model_dump() if hasattr(each, "model_dump") else each for each in members)
    return [each for each in found if isinstance(each, Mapping)]


def _is_result(part: Mapping[str, Any]) -> bool:
    has_role = str(part.get("role")).lower() in ("tool", "function")
    return has_role or part.get("type") == "tool" or str(part.get("type")).endswith(_RESULT_TYPES)


def _calls(part: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """By id, the name and the arguments of each call that a message or a block makes."""
    is_call = str(part.get("type")).endswith(("tool_use", "_call"))
    found = {}
    for call in [part] if is_call else _mappings(part.get("tool_calls")):
        (function, *_) = _mappings(call.get("function")) or [call]
        arguments = [function.get(key) for key in ("arguments", "input", "args")]
        if id := call.get("call_id") or call.get("id"):
            found[str(id)] = function.get("name"), arguments
    return found
