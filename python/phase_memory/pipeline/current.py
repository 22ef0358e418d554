"""The agents' runs that are open here. Each operation of any runtime looks at them."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from phase_memory.pipeline.agent_run import AgentRun

RunFinder = Callable[[], str | None]
"""Gives the id of the run that a framework's own context stands for, if there is one."""

OPEN_RUNS: ContextVar[tuple["AgentRun", ...]] = ContextVar("open runs", default=())
"""The outermost first."""


def open_runs() -> tuple["AgentRun", ...]:
    return OPEN_RUNS.get()


def current_run() -> "AgentRun | None":
    """The innermost run that is open in this thread or task."""
    return runs[-1] if (runs := open_runs()) else None
