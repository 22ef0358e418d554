"""Private files and their locks, with calls that Linux, macOS and Windows share."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import portalocker

from phase_memory.formats.output import inherit_owner, is_root
from phase_memory.ports import on_fork

# Each system lacks some of these flags, and then has no need of them.
_BINARY = getattr(os, "O_BINARY", 0)
_NEVER_WAIT_FOR_A_PIPE = getattr(os, "O_NONBLOCK", 0)
NO_LINK = getattr(os, "O_NOFOLLOW", 0)
LOCKS_BAR_READING = sys.platform == "win32"
"""Whether a lock also keeps out those who only read the file, and never ask for the lock."""

if sys.platform == "win32":
    # The default there tries once a second, and gives up after ten.
    _locker = portalocker.portalocker.Win32Locker()
else:
    _locker = portalocker.portalocker.FlockLocker()


def open_private(path: Path, flags: int, like: Path | None = None) -> int:
    """A file that root creates goes to the owner of `like`, or else of its folder."""
    flags |= _BINARY | _NEVER_WAIT_FOR_A_PIPE
    if not (flags & os.O_CREAT and is_root()):
        return os.open(path, flags, 0o600)
    try:
        descriptor = os.open(path, flags | os.O_EXCL, 0o600)
    except FileExistsError:
        if flags & os.O_EXCL:
            raise
        try:
            return os.open(path, flags & ~os.O_CREAT)
        except FileNotFoundError:
            if path.is_symlink():
                raise
            return open_private(path, flags, like)  # it was removed meanwhile
    inherit_owner(descriptor, path.parent, like)
    return descriptor


def is_exposed(status: os.stat_result) -> bool:
    """Whether the mode lets other users in. On Windows the folder's access list decides."""
    return os.name == "posix" and bool(status.st_mode & 0o077)


def read_at(descriptor: int, offset: int, size: int) -> bytes:
    """Moves the descriptor's position, so threads must not share one."""
    if offset >= os.lseek(descriptor, 0, os.SEEK_END):  # a forged one can be too large to seek to
        return b""
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)


def read_all(descriptor: int) -> bytes:
    return read_at(descriptor, 0, os.fstat(descriptor).st_size)


def write_at(descriptor: int, offset: int, data: bytes) -> None:
    os.lseek(descriptor, offset, os.SEEK_SET)
    done = os.write(descriptor, data)
    while done < len(data):  # a full disk cuts one write short, and fails the next
        done += os.write(descriptor, data[done:])


def overwrite(
    path: Path, content: bytes, like: Path, flags: int = 0, *, sync: bool = False
) -> None:
    """Write over the start of a small file, which takes no new room on a full disk."""
    descriptor = open_private(path, os.O_RDWR | os.O_CREAT | NO_LINK | flags, like)
    try:
        write_at(descriptor, 0, content)
        if sync:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


class LockFile:
    """A lock among threads and processes, which the system frees when its holder dies."""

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
