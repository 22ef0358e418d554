"""Threads for the kernels that release the GIL, so that reading, work and writing overlap."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Self, TypeVar

from phase_memory import _kernels
from phase_memory.formats.json_text import has_room

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 4  # each holds chunks in memory, and more would only wait for the disk
_THREAD_BYTES = 160 << 20  # of address space: its stack, and the heap that glibc sets aside for it


class Workers:
    """A pool that lasts for one operation, and so is never inherited by a fork."""

    def __init__(self) -> None:
        self._count = min(_kernels.threads(), _MOST_THREADS)
        self._pool: ThreadPoolExecutor | None = None

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order. Unlike `Executor.map`, it reads only a few items ahead."""
        items = iter(items)
        first = deque(islice(items, 2))
        alone = len(first) < 2 or self._count == 1
        alone = alone or (self._pool is None and not has_room(self._count * _THREAD_BYTES))
        items = chain((first.popleft() for _ in range(len(first))), items)
        if alone:
            yield from map(work, items)
            return
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            # Freeing one large block teaches glibc to keep freed chunks for reuse. Otherwise it
            # returns each to the kernel, and page faults take a quarter of the time.
            bytes(30 << 20)
            self._pool = ThreadPoolExecutor(self._count, "phase-memory")
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(self._pool.submit(work, item))
            if len(running) > self._count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def drain(self, work: Callable[[T], object], items: Iterable[T]) -> None:
        """`work` on one item after another, while the next is being made."""
        running = None
        for item in items:
            if running:
                running.result()
            if self._pool:
                running = self._pool.submit(work, item)
            else:
                work(item)
        if running:
            running.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
