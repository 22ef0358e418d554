"""Reading and writing a log's small files, lines and hashes."""

import os
from collections.abc import Iterator
from pathlib import Path

from phase_memory.adapters.descriptors import NO_LINK, open_private, read_at, write_all
from phase_memory.audit.tree import HASH_BYTES
from phase_memory.formats.output import sync_folder

_CHUNK_BYTES, _PEEK_BYTES = 4 << 20, 4 << 10


def read(path: Path) -> bytes | None:
    """One of the small files, if it is there."""
    try:
        descriptor = open_private(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        # Cosignatures can make a checkpoint of any size.
        return os.read(descriptor, os.fstat(descriptor).st_size)
    finally:
        os.close(descriptor)


def replace(path: Path, content: bytes, like: Path) -> None:
    """Whole or not at all. Under the lock, one draft serves all, so crashes leave no pile."""
    draft = path.with_name(f".{path.name}.part")
    draft.unlink(missing_ok=True)  # a crash may have left it, and as another user's
    overwrite(draft, content, like, os.O_TRUNC, sync=True)
    draft.replace(path)
    sync_folder(path.parent)


def overwrite(
    path: Path, content: bytes, like: Path, flags: int = 0, *, sync: bool = False
) -> None:
    """Write over the start of a small file, which takes no new room on a full disk.

    If root creates it, it goes to the owner of `like`.
    """
    descriptor = open_private(path, os.O_RDWR | os.O_CREAT | NO_LINK | flags, like)
    try:
        write_all(descriptor, content)
        if sync:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_hashes(descriptor: int, start: int, count: int) -> bytes:
    return read_at(descriptor, start * HASH_BYTES, count * HASH_BYTES)


def read_lines(descriptor: int, start: int, stop: int) -> Iterator[bytes]:
    """Runs of whole lines. Only the last can end without an LF."""
    while start < stop:
        end = start + _CHUNK_BYTES  # finding a run's end first saves copying it
        while end < stop and (ahead := read_at(descriptor, end, _PEEK_BYTES)):
            rest, found, _ = ahead.partition(b"\n")
            end += len(rest) + len(found)
            if found:
                break
        yield read_at(descriptor, start, min(end, stop) - start)
        start = end


def line_before(descriptor: int, offset: int) -> bytes | None:
    """The line whose LF is the last byte before `offset`, if there is one."""
    length = _PEEK_BYTES
    while True:
        start = max(offset - length, 0)
        data = read_at(descriptor, start, offset - start)
        if len(data) < offset - start or not data.endswith(b"\n"):
            return None
        _, found, line = data[:-1].rpartition(b"\n")
        if found or start == 0:
            return line
        length *= 16
