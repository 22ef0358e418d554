"""What adapters share about locks: waiting for one, and making them anew after a fork."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import TIMEOUT_MAX, Lock
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from phase_memory.model.errors import StoreError
from phase_memory.ports.adapter import on_fork

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.0002
_resets: WeakKeyDictionary[object, Callable[[Any], None]] = WeakKeyDictionary()


def reset_now_and_after_fork(owner: T, reset: Callable[[T], None]) -> None:
    """A child has none of the threads that held its parent's locks, so it needs new ones."""
    reset(owner)
    _resets[owner] = reset


def check_lock_name(name: str) -> None:
    if not re.fullmatch("[0-9a-f]{1,64}", name):
        raise StoreError("the name of an item lock must be 1 to 64 lower-case hex digits")


class LockQueue:
    """Threads queue for a lock, and only the first polls for other processes.

    So a lock passes from thread to thread at once, and those that wait cost the backend nothing.
    After `timeout` seconds a wait raises a `StoreError` whose message is `timed_out`.
    """

    def __init__(
        self, timeout: float = math.inf, timed_out: str = "", longest_pause: float = 0.002
    ) -> None:
        self._timeout = min(max(timeout, 0), TIMEOUT_MAX)
        self._timed_out, self._longest_pause = timed_out, longest_pause
        reset_now_and_after_fork(self, LockQueue._start_afresh)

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
    for owner, reset in list(_resets.items()):
        reset(owner)


on_fork(after_in_child=_after_fork)
