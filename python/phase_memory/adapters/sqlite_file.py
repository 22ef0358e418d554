"""Noticing that a database's files were removed, emptied or replaced, which SQLite does not.

It goes on writing to a file that has no name, and lays a write-ahead log over whatever file has
the database's name. Over a copy from before an erasure, that mixes erased rows with later ones.
So the lock file keeps the schema version that the last erasure left, which each `VACUUM` raises.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from phase_memory.adapters.descriptors import NO_LINK, open_private, write_all
from phase_memory.model.errors import StoreError


class DatabaseFile:
    """For one thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._log, self._lock = Path(f"{path}-wal"), Path(f"{path}-lock")
        self._seen: os.stat_result | None = None
        self._open_files: dict[Path, os.stat_result] = {}

    def note_open(self) -> None:
        """The -wal and -shm files must stay for as long as a connection that has used them."""
        if not self._open_files:
            with suppress(FileNotFoundError):
                self._open_files = {at: at.stat() for at in (self._log, Path(f"{self._path}-shm"))}

    def note_closed(self) -> None:
        self._open_files = {}

    def verify(self) -> bool:
        """Raise unless it is the file that was opened. True if it was written since last time."""
        seen = self._seen
        now = _verify_same(self._path, seen)
        if seen and seen.st_size and not now.st_size:
            raise _error(self._path, "was emptied")
        for path, opened in self._open_files.items():
            _verify_same(path, opened)
        if seen and (seen.st_size, seen.st_mtime_ns) == (now.st_size, now.st_mtime_ns):
            return False
        if self._predates_erasure():
            if seen or (now.st_size and _size(self._log)):
                raise StoreError(
                    f"{self._path} was overwritten with an older copy, which {self._log.name} does "
                    "not belong to. Stop every process that uses it, remove the -wal and -shm "
                    "files, and put the copy back again. If the -wal file came with the copy, "
                    "remove the -lock file instead"
                )
            self.note_rewrite()  # restored properly; whether it is too old, its audit log tells
        self._seen = now
        return True

    def note_rewrite(self) -> None:
        """Call it while the write-ahead log is empty."""
        with suppress(OSError, sqlite3.Error):  # as on Windows, where a lock bars other writers
            version = self._version()
            descriptor = open_private(self._lock, os.O_WRONLY | NO_LINK)
            try:
                write_all(descriptor, b"%10d\n" % version)
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _predates_erasure(self) -> bool:
        try:
            noted = int(self._lock.read_bytes())
            return self._version() < noted
        except (OSError, ValueError, sqlite3.Error):  # nothing was erased, or a writer is at work
            return False

    def _version(self) -> int:
        """Of the file without its write-ahead log. SQLite reads it, and so keeps its locks."""
        uri = f"{self._path.as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(uri, uri=True)) as db:
            return int(db.execute("PRAGMA schema_version").fetchone()[0])


def _verify_same(path: Path, opened: os.stat_result | None) -> os.stat_result:
    try:
        now = path.stat()
    except FileNotFoundError:
        raise _error(path, "was removed") from None
    if opened and not os.path.samestat(opened, now):
        raise _error(path, "was replaced")
    return now


def _error(path: Path, what: str) -> StoreError:
    return StoreError(
        f"{path} {what} while this process had it open. Stop every process that uses the store, "
        "and run `phase-memory doctor`. Before a backup takes the store's place, remove the old "
        "-wal and -shm files"
    )


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
