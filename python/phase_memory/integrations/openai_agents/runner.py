"""The SDK's `Runner`, inside an agent run and with our hooks."""

from collections.abc import Callable, Iterable
from typing import Any

from agents import Agent, RunHooks, Runner, RunResult, RunResultStreaming, RunState
from agents.lifecycle import RunHooksBase

from phase_memory import AgentRun, ConfigError, Runtime, current_run
from phase_memory.guard import Context
from phase_memory.integrations.openai_agents.hooks import GovernedHooks


class GovernedRunner:
    """Takes the place of `Runner`, and makes each session or conversation one agent run.

    The keywords are those of `GovernedHooks`. Hooks that you pass to a run are called after ours.

    The run's id is the session's, or else the `conversation_id`. With neither, it uses the run that
    is open, or a new one for that call. It refuses to continue from a `RunState` or a
    `previous_response_id` in a new run, since it cannot tell what was read before.
    """

    def __init__(
        self, runtime: Runtime, *, trusted: Iterable[Any] = (), policy_context: Context = None
    ) -> None:
        if not isinstance(runtime, Runtime):
            raise ConfigError("give a Runtime first, and the tools as trusted=[...]")
        self._runtime = runtime
        self.hooks = GovernedHooks(trusted=trusted, policy_context=policy_context)

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        run, options = self._prepare(input, options)
        with run:
            return await Runner.run(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        run, options = self._prepare(input, options)
        with run:
            return Runner.run_sync(starting_agent, input, **options)

    def run_streamed(
        self, starting_agent: Agent[Any], input: Any, **options: Any
    ) -> RunResultStreaming:
        run, options = self._prepare(input, options)
        with run:  # the task that this starts keeps the run
            return Runner.run_streamed(starting_agent, input, **options)

    def _prepare(self, input: Any, options: dict[str, Any]) -> tuple[AgentRun, dict[str, Any]]:
        id = getattr(options.get("session"), "session_id", None) or options.get("conversation_id")
        run = None if id else current_run()
        # Nothing names the run that began this conversation, so what it has read is unknown.
        is_continued = isinstance(input, RunState) or options.get("previous_response_id")
        if is_continued and not id and not run:
            remedy = "pass its session, or call the runner inside `with runtime.agent_run(ID)`"
            raise ConfigError(f"this goes on with a conversation whose run is unknown; {remedy}")
        theirs = options.get("hooks")
        hooks = self.hooks if theirs in (None, self.hooks) else _Both(self.hooks, theirs)
        return run or self._runtime.agent_run(id), options | {"hooks": hooks}


class _Both(RunHooks[Any]):
    """The SDK takes one set of hooks. This calls ours, and then the application's."""

    def __init__(self, ours: RunHooks[Any], theirs: Any) -> None:
        if not isinstance(theirs, RunHooksBase):
            raise ConfigError(f"hooks must be RunHooks, not {type(theirs).__name__}")
        for name in dir(RunHooksBase):
            if name.startswith("on_"):
                setattr(self, name, _in_turn(getattr(ours, name), getattr(theirs, name)))


def _in_turn(*hooks: Callable[..., Any]) -> Callable[..., Any]:
    async def call(*arguments: Any, **keywords: Any) -> None:
        for hook in hooks:
            await hook(*arguments, **keywords)

    return call
