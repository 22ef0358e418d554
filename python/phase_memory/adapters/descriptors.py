"""Private binary files by their descriptors, with calls that Linux, macOS and Windows share."""

import os
from pathlib import Path

from phase_memory.formats.output import hand_over, is_root

# Each system lacks some of these flags, and then has no need of them.
_BINARY = getattr(os, "O_BINARY", 0)
_NEVER_WAIT_FOR_A_PIPE = getattr(os, "O_NONBLOCK", 0)
NO_LINK = getattr(os, "O_NOFOLLOW", 0)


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
    hand_over(descriptor, path.parent, like)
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


def write_at(descriptor: int, offset: int, data: bytes) -> None:
    os.lseek(descriptor, offset, os.SEEK_SET)
    write_all(descriptor, data)


def write_all(descriptor: int, data: bytes) -> None:
    done = os.write(descriptor, data)
    while done < len(data):  # a full disk cuts one write short, and fails the next
        done += os.write(descriptor, data[done:])
