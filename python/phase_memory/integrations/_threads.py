"""The worker threads on which the wrappers serve async callers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

# Not the loop's own pool: a wrapped store may need that while our threads wait for the store.
_WORKERS = ThreadPoolExecutor(thread_name_prefix="phase-memory")


async def off_loop(work: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
    """On a worker thread, with the caller's context variables, which tell the current run."""
    call = partial(copy_context().run, work, *args, **keywords)
    return await asyncio.get_running_loop().run_in_executor(_WORKERS, call)
