"""The two classes that stand in for mem0's. Their methods are in `reads` and `changes`."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from mem0 import AsyncMemory, Memory

from phase_memory.integrations._governor import Actor, Context, Governor
from phase_memory.integrations._threads import off_loop
from phase_memory.integrations.mem0.changes import Changes
from phase_memory.integrations.mem0.items import Items
from phase_memory.integrations.mem0.reads import Reads
from phase_memory.model.errors import ConfigError
from phase_memory.runtime import Runtime

P = ParamSpec("P")
T = TypeVar("T")


class GovernedMemory(Reads, Changes):
    """Shows only what `policy_context` allows, scrubbed, and holds protected changes for review.

    The tenant is mem0's `user_id`. Given an `AsyncMemory`, this makes an `AsyncGovernedMemory`.
    `policy_context` and `actor` may be functions, which are asked on each call. `name` stands for
    the memory in events and reviews, so each needs its own.
    """

    def __new__(cls, memory: Memory | AsyncMemory, *args: Any, **keywords: Any) -> Any:
        if isinstance(memory, AsyncMemory):
            return AsyncGovernedMemory(memory, *args, **keywords)
        return super().__new__(cls)

    def __init__(
        self,
        memory: Memory | AsyncMemory,
        runtime: Runtime,
        policy_context: Context = None,
        *,
        actor: Actor = "agent:mem0",
        name: str = "mem0",
    ) -> None:
        if not isinstance(memory, Memory):
            raise ConfigError("this wraps mem0's Memory or AsyncMemory, and not its hosted client")
        self._memory, self._runtime = memory, runtime
        self._items = Items(memory, name, runtime._layout)
        self._governor = Governor(self._items, runtime, policy_context, actor)

    def close(self) -> None:
        """Closes mem0. The runtime stays open, since others may share it."""
        self._memory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _awaitable(
    method: Callable[Concatenate[GovernedMemory, P], T],
) -> Callable[Concatenate["AsyncGovernedMemory", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncGovernedMemory", /, *args: P.args, **keywords: P.kwargs) -> T:
        return await off_loop(method, self._governed, *args, **keywords)

    return call


class AsyncGovernedMemory:
    """`GovernedMemory` on worker threads, where `AsyncMemory` does its own work too."""

    def __init__(self, memory: Memory | AsyncMemory, *args: Any, **keywords: Any) -> None:
        if isinstance(memory, AsyncMemory):
            # The two classes differ in their methods alone, so they can share one state.
            state, memory = vars(memory), Memory.__new__(Memory)
            memory.__dict__ = state
        self._governed = GovernedMemory(memory, *args, **keywords)

    def close(self) -> None:
        """Not awaited, like `AsyncMemory.close`."""
        self._governed.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    add = _awaitable(GovernedMemory.add)
    get = _awaitable(GovernedMemory.get)
    get_all = _awaitable(GovernedMemory.get_all)
    search = _awaitable(GovernedMemory.search)
    update = _awaitable(GovernedMemory.update)
    delete = _awaitable(GovernedMemory.delete)
    delete_all = _awaitable(GovernedMemory.delete_all)
    history = _awaitable(GovernedMemory.history)
    reset = _awaitable(GovernedMemory.reset)
    apply_approved = _awaitable(GovernedMemory.apply_approved)
