"""The agents' runs that are open here. Each operation of any runtime looks at them."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from phase_memory.pipeline.agent_run import AgentRun

RunFinder = Callable[[], str | None]
"""Gives the id of the run that a framework's own context stands for, if there is one."""

OPEN_RUNS: ContextVar[tuple["AgentRun", ...]] = ContextVar("open runs", default=())
"""The outermost first."""
READING: ContextVar[tuple[str, ...]] = ContextVar("reading", default=())


def open_runs() -> tuple["AgentRun", ...]:
    return OPEN_RUNS.get()


def current_run() -> "AgentRun | None":
    """The innermost run that is open in this thread or task."""
    return runs[-1] if (runs := open_runs()) else None


def sources_of(runs: Iterable["AgentRun"]) -> list[str]:
    distinct = {id(run._state): run for run in runs}.values()
    return [*dict.fromkeys(source for run in distinct for source in run.sources)]


def sources_here(runs: Iterable["AgentRun"]) -> list[str]:
    """With those that only the present task is reading."""
    return [*dict.fromkeys([*sources_of(runs), *READING.get()])]
