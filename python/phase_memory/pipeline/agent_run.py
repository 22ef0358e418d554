"""An agent's run: what it has read that nobody vouches for, and the values that it may pass on."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self, TypeVar

from phase_memory.formats.json_text import mend_text
from phase_memory.formats.values import read_field, read_name, read_string
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, RedactorError, Refusal
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.origin import LONGEST_SOURCE
from phase_memory.pipeline.current import OPEN_RUNS, READING, open_runs, sources_here, sources_of
from phase_memory.pipeline.events import Call
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.pipeline.threads import awaitable
from phase_memory.policy.gateway import require
from phase_memory.policy.release import REDACTED, Release, Values, with_values, without_values
from phase_memory.policy.reveal import RevealRules, check_reveal
from phase_memory.store import erasures
from phase_memory.store import runs as stored
from phase_memory.store.rows import ERASURE, Store

T = TypeVar("T")

_MOST_RUNS = 10_000


@dataclass
class _State:
    """What a process knows of a run."""

    id: str
    owner: tuple[str | None, str | None]
    """The actor and the tenant of the runtime that opened it."""
    unsaved: list[str] = field(default_factory=list)
    """Sources that no store has taken. They count all the same."""
    shown: Values = field(default_factory=dict)
    shown_to: dict[str, tuple[str | None, datetime]] = field(default_factory=dict)
    """For each of those, the tenant of the call that last showed it, and when."""
    revealed: Values = field(default_factory=dict)


class AgentRuns:
    """A runtime's latest runs, so that each turn of one finds the values that it was shown."""

    def __init__(self, store: Store | None, reveal: RevealRules) -> None:
        self.store, self.reveal = store, reveal
        self._states: dict[str, _State] = {}

    def get(self, id: object, pipeline: Pipeline) -> "AgentRun":
        name = f"run:{os.urandom(12).hex()}" if id is None else read_field(read_name, id, "run id")
        states = self._states
        if (state := states.get(name)) is None:
            if len(states) >= _MOST_RUNS:  # replaced whole, so threads need no lock
                states = self._states = _newest_of_each_owner(states, _MOST_RUNS // 2)
            (safe_id,) = Release(pipeline.scrubbers).pseudonymize([name])
            owner = pipeline.actor, pipeline.floor.get("tenant")
            state = states.setdefault(name, _State(safe_id, owner))
        return AgentRun(self, state, pipeline)


def _newest_of_each_owner(states: dict[str, _State], count: int) -> dict[str, _State]:
    """Owners take turns, so one who opens many runs pushes out only its own."""
    oldest_first = [*states.items()]
    seen, turns = Counter[object](), {}
    for name, state in reversed(oldest_first):
        seen[state.owner] += 1
        turns[name] = seen[state.owner]
    kept = set(sorted(turns, key=turns.__getitem__)[:count])
    return {name: state for name, state in oldest_first if name in kept}


class AgentRun:
    """One conversation or job, from `Runtime.agent_run`. Operations in `with run:` belong to it.

    It follows asyncio tasks and `asyncio.to_thread`. In a thread that you start yourself, enter it
    again. Runs that are open within each other share their sources, since what one model says
    reaches the other.
    """

    def __init__(self, runs: AgentRuns, state: _State, pipeline: Pipeline) -> None:
        self._runs, self._state, self._pipeline = runs, state, pipeline
        self.id = state.id
        """As the log has it: a digest, if the id has something to scrub."""

    def __enter__(self) -> Self:
        together: tuple[AgentRun, ...] = (*OPEN_RUNS.get(), self)
        _share(together)
        OPEN_RUNS.set(together)
        return self

    def __exit__(self, *exception: object) -> None:
        together = OPEN_RUNS.get()
        # A generator may be closed in another task than the one in which it entered.
        if places := [at for at, run in enumerate(together) if run is self]:
            OPEN_RUNS.set(together[: places[-1]] + together[places[-1] + 1 :])
            _share(together)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def __repr__(self) -> str:
        return f"<AgentRun {self.id!r}>"

    @property
    def aio(self) -> "AsyncAgentRun":
        return AsyncAgentRun(self)

    @property
    def sources(self) -> tuple[str, ...]:
        """The untrusted sources that this run has read, in any turn or process."""
        store = self._runs.store
        saved = stored.sources_of(store, [self.id]).get(self.id, []) if store else []
        return tuple(dict.fromkeys([*saved, *self._state.unsaved]))

    @property
    def is_untrusted(self) -> bool:
        return bool(self.sources)

    def mark_untrusted(self, source: str, *more: str) -> None:
        """Record that the model has read an untrusted source, such as a URL or `tool:search`.

        Sources are scrubbed. A run keeps 500 of them, of 500 characters each. Past that, an undo
        counts it as having read any source.
        """
        together = self._with_open_ones()
        try:
            sources = self._scrubbed([source, *more])
        except (InvalidInput, RedactorError):  # it has read something all the same
            mark(together, [REDACTED])
            raise
        mark(together, sources)

    @contextmanager
    def reading(self, *sources: str) -> Iterator[None]:
        """Within this, what the present task writes counts as coming from `sources`.

        It is for a tool's own work, and leaves the run's other tasks as they are. Mark the run
        when the tool returns.
        """
        token = READING.set((*READING.get(), *self._scrubbed(sources)))
        try:
            yield
        finally:
            READING.reset(token)

    def reveals_for(self, tool: str) -> bool:
        """Whether the config has a table `[reveal.TOOL]`."""
        return tool in self._runs.reveal

    def reveal(
        self,
        arguments: T,
        *,
        actor: str | None = None,
        policy_context: Mapping[str, Any] | None = None,
        source_ref: str | None = None,
    ) -> T:
        """A tool's `arguments`, with the real values in place of this run's placeholders.

        `actor` is the tool, as in `tool:mail`, and needs `value.reveal` for each kind of value. The
        event counts the kinds, and holds no value. A placeholder that the run was not shown in this
        process is an error, so in another process, recall the memory again first.
        """
        together = self._with_open_ones()
        known = {name: value for run in together for name, value in run._state.shown.items()}
        revealed: T
        revealed, used = with_values(arguments, known)
        if not used:
            return arguments
        kinds = Counter(sorted(value.kind for value in dict.fromkeys(used)))

        def work(ctx: OperationContext) -> Outcome:
            sources = sources_here(together)
            ctx.events.about.update({"sources": sources} if sources else {})
            check_reveal(self._runs.reveal, ctx.request.actor, kinds, is_untrusted=bool(sources))
            self._check_not_erased(ctx, together, used)
            others = [ctx.request._replace(subject_id=kind) for kind in [*kinds][1:]]
            require(self._pipeline.gateway, others)
            return Outcome({}, [], {"revealed": dict(kinds)})

        first = next(iter(kinds))
        with self:
            call = Call(
                MemoryOperation.VALUE_REVEAL, actor, source_ref, policy_context, None, first
            )
            self._pipeline.run(call, work)
        self._state.revealed.update((value.placeholder, value) for value in used)
        return revealed

    def conceal(self, result: T) -> T:
        """A tool's `result`, with placeholders wherever it repeats a value that was revealed."""
        revealed = {k: v for run in self._with_open_ones() for k, v in run._state.revealed.items()}
        concealed: T = without_values(result, revealed)
        return concealed

    def note_shown(self, values: Values, tenant: str | None, at: datetime) -> None:
        self._state.shown.update(values)
        self._state.shown_to.update(dict.fromkeys(values, (tenant, at)))

    def _check_not_erased(
        self, ctx: OperationContext, runs: Sequence["AgentRun"], used: Sequence[Any]
    ) -> None:
        """A run outlives an erasure, and still has the values that it was shown before."""
        store, key = self._runs.store, ctx.release.key
        if store is None or not store.read([ERASURE], ids=[erasures.OVERVIEW]):
            return
        shown = [
            (value.text, *run._state.shown_to.get(name, (None, ctx.now)))
            for run in runs
            for name, value in [*run._state.shown.items()]
            if value in used
        ]
        if erasures.covers(store, key, shown):
            problem = "a value is of a person who was erased, or whose erasure is waiting"
            raise Refusal("subject_erased", f"{problem}; it is no longer given out")

    def _scrubbed(self, sources: Iterable[str]) -> list[str]:
        given = [mend_text(read_field(read_string, each, "source")) for each in sources]
        if not all(given := [" ".join(each.split()) for each in given]):
            raise InvalidInput("is empty; say what was read, such as a URL", field="source")
        # Cut after scrubbing, or half of a key would be kept.
        clean = Release(self._pipeline.scrubbers).scrub_texts(given)
        return [each[:LONGEST_SOURCE] for each in clean]

    def _with_open_ones(self) -> Sequence["AgentRun"]:
        together = open_runs()
        return together if any(run._state is self._state for run in together) else [self]

    def _save(self) -> None:
        unsaved = self._state.unsaved
        if self._runs.store is None:
            return
        store, sources = self._runs.store, unsaved.copy()
        if stored.marked(store, [self.id], sources):
            with store.lock():
                store.commit(stored.marked(store, [self.id], sources))
        for source in sources:
            with suppress(ValueError):  # another thread has saved it too
                unsaved.remove(source)


class AsyncAgentRun:
    """A run's methods on worker threads."""

    def __init__(self, blocking: AgentRun) -> None:
        self.blocking = blocking

    mark_untrusted = awaitable(AgentRun.mark_untrusted)
    reveal = awaitable(AgentRun.reveal)


def mark(runs: Sequence[AgentRun], sources: Sequence[str]) -> None:
    """All are marked in memory first, so that a store which fails leaves none of them trusted."""
    for run in runs:
        unsaved = run._state.unsaved
        unsaved += [each for each in sources if each not in unsaved]
    for run in runs:
        run._save()


def _share(runs: Sequence[AgentRun]) -> None:
    if any(run._state is not runs[0]._state for run in runs) and (sources := sources_of(runs)):
        mark(runs, sources)
