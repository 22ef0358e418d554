"""The worker threads on which the wrappers serve async callers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import cache, partial
from typing import Any, TypeVar

from phase_memory.ports import on_fork

T = TypeVar("T")


@cache
def _workers() -> ThreadPoolExecutor:
    # Not the loop's own pool: a wrapped store may need that while our threads wait for the store.
    return ThreadPoolExecutor(thread_name_prefix="phase-memory")


on_fork(after_in_child=_workers.cache_clear)  # a child has none of its parent's threads


async def off_loop(work: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
    """On a worker thread, with the caller's context variables, which tell the current run."""
    call = partial(copy_context().run, work, *args, **keywords)
    return await asyncio.get_running_loop().run_in_executor(_workers(), call)
