"""Telling an agent that its write was not made, through a store whose `put` returns nothing.

A `ToolNode` names the tool call in the run's metadata. By default it turns one exception,
`ToolInvocationError`, into the call's result, and lets every other end the run. So within a tool
call we raise that one.
"""

import logging
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config

from phase_memory import Denied, Envelope, InvalidInput, PhaseMemoryError
from phase_memory.guard import for_model

_log = logging.getLogger("phase_memory")


def is_tool_call() -> bool:
    config = var_child_runnable_config.get()
    return bool(config and "lc_tool_call_id" in config.get("metadata", ()))


def write_for_model(writes: Iterable[Callable[[], Envelope[Any]]]) -> None:
    """Make the writes, and raise a tool result unless all of them were made."""
    done = []
    try:
        for write in writes:
            done.append(for_model(write()))
    except PhaseMemoryError as error:
        if not isinstance(error, Denied | InvalidInput):
            _log.warning("a tool's write failed, and its model was told so: %s", error)
        words = ["A first part was accepted.", *done, "As for the rest:"] if done else []
        raise tool_result(" ".join(filter(None, [*words, for_model(error)])), error) from error
    if any(done):
        raise tool_result(" ".join(dict.fromkeys(filter(None, done))))


def tool_result(message: str, error: PhaseMemoryError | None = None) -> Exception:
    """It is also of `error`'s class, so that a tool which catches that still does."""
    notice = _notice_class(type(error) if error else Exception)(message)
    vars(notice).update(vars(error) if error else {})
    return notice


@cache
def _notice_class(kind: type[Exception]) -> type[Exception]:
    from langgraph.prebuilt.tool_node import ToolInvocationError  # which is slow to load

    class MemoryNotice(ToolInvocationError, kind):  # type: ignore[misc,valid-type]
        """Handlers of tool errors show its `message`, `args`, `str` or `repr` to the model."""

        def __init__(self, message: str) -> None:
            self.args, self.message = (message,), message

        def __str__(self) -> str:
            return self.message

    return MemoryNotice
