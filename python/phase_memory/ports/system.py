"""File locks and fork hooks: what adapters need of a POSIX system.

A portable lock would not be enough for Windows, where the log could not rename a file that a
reader has open, and no mode makes a file private.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from phase_memory.model.errors import ConfigError

try:
    import fcntl
except ImportError:
    _IS_POSIX = False
else:
    _IS_POSIX = True


def require_posix() -> None:
    if not _IS_POSIX:
        raise ConfigError("needs POSIX file locks, which this system lacks; on Windows, use WSL")


def on_fork(**hooks: Callable[[], object]) -> None:
    """Takes the keywords of `os.register_at_fork`. A system with no fork needs no hooks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


class LockFile:
    """An open file, whose lock the kernel frees when the process dies."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def take(self, *, shared: bool = False) -> None:
        fcntl.flock(self.descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)

    def try_take(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


_open: set[LockFile] = set()


@contextmanager
def lock_file(path: Path, flags: int) -> Iterator[LockFile]:
    """Opened for each use, so that a lock is never shared between threads or across a fork."""
    _open.add(file := LockFile(os.open(path, flags, 0o600)))
    try:
        yield file
    finally:
        if file in _open:  # not so in a child that was forked meanwhile
            fcntl.flock(file.descriptor, fcntl.LOCK_UN)
            _open.discard(file)
            os.close(file.descriptor)


def _drop_inherited_locks() -> None:
    # Left open in a child, a lock would outlive a parent that is killed while it holds it.
    while _open:
        os.close(_open.pop().descriptor)


on_fork(after_in_child=_drop_inherited_locks)
