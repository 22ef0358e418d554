"""The files of one log, and the lock that its writers and readers share."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from phase_memory.adapters.descriptors import NO_LINK, open_private, read_at, write_all
from phase_memory.adapters.file_lock import LOCKS_BAR_READING, lock_file
from phase_memory.audit.checkpoint import stated_size
from phase_memory.audit.tree import HASH_BYTES
from phase_memory.formats.output import sync_folder

_CHUNK_BYTES, _PEEK_BYTES = 4 << 20, 4 << 10


class Segment(NamedTuple):
    """A closed part of the log: its events from index `first` up to `end`."""

    first: int
    end: int
    path: Path


class LogFiles:
    def __init__(self, path: Path) -> None:
        self.active = path
        self.folder = path.parent
        self.checkpoint = Path(f"{path}.checkpoint")
        self.hashes = Path(f"{path}.hashes")
        self.public_key = Path(f"{path}.pub")
        self.archive_note = Path(f"{path}.archived")
        self.offset = Path(f"{path}.offset")
        self.voucher = Path(f"{path}.voucher")

    def segment(self, first: int, end: int) -> Path:
        """Named so that the segments, and then the active file, sort in the log's order."""
        return self.active.with_stem(f"{self.active.stem}.{first + 1:012}-{end:012}")

    def segments(self, folder: Path | None = None) -> list[Segment]:
        stem, suffix = map(re.escape, (self.active.stem, self.active.suffix))
        name = re.compile(rf"{stem}\.([0-9]{{12,18}})-([0-9]{{12,18}}){suffix}")
        return sorted(
            Segment(int(found[1]) - 1, int(found[2]), path)
            for path in (folder or self.folder).iterdir()
            if (found := name.fullmatch(path.name)) and path.is_file()
        )

    def before_active(self) -> int:
        """How many events are in segments, here or archived."""
        return max([stated_size(read(self.archive_note)), *(s.end for s in self.segments())])

    @contextmanager
    def locked(self, flags: int = os.O_RDWR) -> Iterator[int]:
        """The file of hashes, which is never renamed: locked alone to write, shared to read."""
        shared = flags == os.O_RDONLY
        with lock_file(self.hashes, flags) as hashes:
            if LOCKS_BAR_READING:  # readers go on with the hashes after their turn
                stand_in = Path(f"{self.active}.lock")
                with lock_file(stand_in, flags if shared else flags | os.O_CREAT) as lock:
                    lock.take(shared=shared)
                    yield hashes.descriptor
            else:
                hashes.take(shared=shared)
                yield hashes.descriptor


def read(path: Path) -> bytes | None:
    """One of the small files, if it is there."""
    try:
        descriptor = open_private(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        return os.read(descriptor, 1 << 15)
    finally:
        os.close(descriptor)


def replace(path: Path, content: bytes) -> None:
    """Whole or not at all. Under the lock, one draft serves all, so crashes leave no pile."""
    draft = path.with_name(f".{path.name}.part")
    overwrite(draft, content, os.O_TRUNC, sync=True)
    draft.replace(path)
    sync_folder(path.parent)


def overwrite(path: Path, content: bytes, flags: int = 0, *, sync: bool = False) -> None:
    """Write over the start of a small file, which takes no new room on a full disk."""
    descriptor = open_private(path, os.O_RDWR | os.O_CREAT | NO_LINK | flags)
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
