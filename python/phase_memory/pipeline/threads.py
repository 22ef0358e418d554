"""The worker threads on which async callers are served."""

from collections.abc import Callable, Coroutine
from contextvars import copy_context
from functools import cache, partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from phase_memory.ports import on_fork

P = ParamSpec("P")
T = TypeVar("T")


@cache
def _workers() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    # Not the loop's own pool: a backend may need that while our threads wait for the backend.
    return ThreadPoolExecutor(thread_name_prefix="phase-memory")


on_fork(after_in_child=_workers.cache_clear)  # a child has none of its parent's threads


async def run_in_thread(work: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
    """On a worker thread, with the caller's context variables, which tell the current run."""
    import asyncio  # which is slow to load

    call = partial(copy_context().run, work, *args, **keywords)
    return await asyncio.get_running_loop().run_in_executor(_workers(), call)


def awaitable(
    method: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """`method` for an async class, which keeps the object that does the work in `blocking`."""

    @wraps(method)
    async def call(self: Any, /, *args: P.args, **keywords: P.kwargs) -> T:
        return await run_in_thread(method, self.blocking, *args, **keywords)

    return call
