"""The files of one log, and the lock that its writers and readers share."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from phase_memory.adapters.file_lock import LOCKS_BAR_READING, lock_file
from phase_memory.adapters.jsonl_sink import disk
from phase_memory.audit.checkpoint import stated_size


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
        self.bookmarks = Path(f"{path}.stores")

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
        return max([stated_size(disk.read(self.archive_note)), *(s.end for s in self.segments())])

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
