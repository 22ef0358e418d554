"""A lock among threads and processes, which the system frees when its holder dies."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import portalocker

from phase_memory.adapters.descriptors import NO_LINK, open_private
from phase_memory.ports import on_fork

LOCKS_BAR_READING = sys.platform == "win32"
"""Whether a lock also keeps out those who only read the file, and never ask for the lock."""

if sys.platform == "win32":
    # The default there tries once a second, and gives up after ten.
    _locker = portalocker.portalocker.Win32Locker()
else:
    _locker = portalocker.portalocker.FlockLocker()


class LockFile:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.is_held = False

    def take(self, *, shared: bool = False, wait: bool = True) -> bool:
        """False if another holds it, and we do not wait."""
        flags = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
        try:
            _locker.lock(self.descriptor, flags if wait else flags | portalocker.LOCK_NB)
        except portalocker.LockException as error:
            if wait or not isinstance(error, portalocker.AlreadyLocked):
                raise OSError(
                    f"no lock is to be had ({error.strerror}); use a local disk"
                ) from None
        else:
            self.is_held = True
        return self.is_held


_open: set[LockFile] = set()


@contextmanager
def lock_file(path: Path, flags: int, like: Path | None = None) -> Iterator[LockFile]:
    """Opened for each use, so that a lock is never shared between threads or across a fork."""
    _open.add(file := LockFile(open_private(path, flags, like)))
    try:
        yield file
    finally:
        if file in _open:  # not so in a child that was forked meanwhile
            try:
                if file.is_held:
                    _locker.unlock(file.descriptor)
            finally:
                _open.discard(file)
                os.close(file.descriptor)


@contextmanager
def try_temporary_lock(path: Path) -> Iterator[bool]:
    """Try once for the lock on a file that exists only while it is held."""
    while True:
        with lock_file(path, os.O_CREAT | os.O_RDWR | NO_LINK) as file:
            if not file.take(wait=False):
                break
            if not os.fstat(file.descriptor).st_nlink:
                continue  # its last holder removed it after we had opened it
            try:
                yield True
            finally:
                if file in _open:
                    with suppress(OSError):
                        path.unlink()
        if sys.platform == "win32":  # there, a file can be removed only while nobody has it open
            with suppress(OSError):
                path.unlink()
        return
    yield False


def _drop_inherited_locks() -> None:
    # Left open in a child, a lock would outlive a parent that is killed while it holds it.
    while _open:
        os.close(_open.pop().descriptor)


on_fork(after_in_child=_drop_inherited_locks)
