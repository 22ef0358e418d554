"""The conditions under which every port must hold: odd strings, threads and forks."""

import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from unittest import SkipTest

T = TypeVar("T")

AWKWARD = (
    '"quoted" \\ and \'',
    "two\nlines\r\n",
    "nul\x00",
    "記憶 🙂 e\u0301",
    "%s {0} ${x} *",
    " ",
)
THREADS = 8
_TIMEOUT_SECONDS = 60


def in_threads(work: Callable[[int], T]) -> list[T]:
    """Run `work(0)`, `work(1)` and so on at once."""
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, range(THREADS)))


def across_a_fork(work: Callable[[int], None]) -> None:
    """Run `work(0)`, then fork, and run `work(1)` here while the child runs `work(2)`."""
    if "fork" not in multiprocessing.get_all_start_methods():
        raise SkipTest("this system has no fork")
    work(0)
    child = multiprocessing.get_context("fork").Process(target=work, args=(2,))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child.start()  # Python warns of forking beside threads, which servers do all the same
    try:
        work(1)
        child.join(_TIMEOUT_SECONDS)
        assert child.exitcode == 0, "it failed or hung in a forked child; reconnect in each process"
    finally:
        child.kill()
        child.join()
