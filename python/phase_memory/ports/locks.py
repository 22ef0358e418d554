"""How a store waits for a lock. Threads queue, and only the first polls for other processes.

So a lock passes from thread to thread at once, and those that wait cost the backend nothing.
"""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import TIMEOUT_MAX, Lock
from weakref import WeakSet, WeakValueDictionary

from phase_memory.model.errors import StoreError
from phase_memory.ports.fork import on_fork

_FIRST_PAUSE_SECONDS = 0.0002
_QUEUES: WeakSet["LockQueue"] = WeakSet()


def check_lock_name(name: str) -> None:
    if not re.fullmatch("[0-9a-f]{1,64}", name):
        raise StoreError("the name of an item lock must be 1 to 64 lower-case hex digits")


class LockQueue:
    """After `timeout` seconds a wait raises a `StoreError` whose message is `timed_out`."""

    def __init__(
        self, timeout: float = math.inf, timed_out: str = "", longest_pause: float = 0.002
    ) -> None:
        self._timeout = min(max(timeout, 0), TIMEOUT_MAX)
        self._timed_out, self._longest_pause = timed_out, longest_pause
        self._start_afresh()
        _QUEUES.add(self)

    def _start_afresh(self) -> None:
        self._access = Lock()
        self._locks: WeakValueDictionary[str, Lock] = WeakValueDictionary()

    @contextmanager
    def hold(
        self,
        name: str,
        wait: bool,
        attempt: Callable[[], AbstractContextManager[bool]] = lambda: nullcontext(True),
    ) -> Iterator[bool]:
        """`attempt` tries once for the lock that other processes see, and says if it holds it."""
        deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE_SECONDS
        with self._access:
            among_threads = self._locks.setdefault(name, Lock())
        if among_threads.acquire(timeout=self._timeout if wait else 0):
            try:
                while True:
                    with attempt() as held:
                        if held:
                            yield True
                            return
                    if not wait or time.monotonic() > deadline:
                        break
                    time.sleep(pause)
                    pause = min(pause * 1.5, self._longest_pause)
            finally:
                among_threads.release()
        if wait:
            raise StoreError(self._timed_out)
        yield False


def _after_fork() -> None:
    for queue in _QUEUES:
        queue._start_afresh()  # the threads that held the old locks are not in this process


on_fork(after_in_child=_after_fork)
