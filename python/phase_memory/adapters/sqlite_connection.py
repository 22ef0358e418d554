"""One SQLite connection that threads take turns on, and that no fork inherits.

A child that inherits an open connection believes that it holds the parent's file locks, which
can corrupt the database. So every connection is closed before a fork, and reopened on demand.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Lock, RLock
from weakref import WeakSet

from phase_memory.adapters.private_files import overwrite
from phase_memory.model.errors import StoreError
from phase_memory.ports import on_fork

_SETTINGS = """
PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF;
PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 16777216
"""
_REMEDIES = {
    "SQLITE_NOTADB": "check the store's path, or restore the file from a backup",
    "SQLITE_CORRUPT": "restore it from a backup",
    "SQLITE_FULL": "make room on the disk",
    "SQLITE_BUSY": "close the other program that has it open",
}

_CONNECTIONS: WeakSet["Connection"] = WeakSet()
_REGISTRY = Lock()
_paused: list["Connection"] = []


class Connection:
    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._turn = RLock()
        self._db: sqlite3.Connection | None = None
        self._file = DatabaseFile(path)
        with _REGISTRY:
            _CONNECTIONS.add(self)

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        with self._turn:
            try:
                was_written = self._file.check()
                if self._db is None:
                    self._db = self._open()
                elif was_written:
                    self._db.execute("PRAGMA shrink_memory")  # cached pages may be another file's
                yield self._db
                self._file.note_open()
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorname", None)
                # Messages of the driver's own, which have no code, can quote a row.
                problem = str(error) if code else type(error).__name__
                remedy = _REMEDIES.get(code or "", "check the file, its folder and their modes")
                raise StoreError(f"{self._path}: {problem}; {remedy}") from None

    @contextmanager
    def transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        with self.use() as db, db:
            db.execute(begin)
            yield db

    def check_file(self) -> None:
        with self._turn:
            self._file.check()

    def note_rewrite(self) -> None:
        with self._turn:
            self._file.note_rewrite()

    def close(self) -> None:
        with self._turn:
            if self._db is not None:
                self._db.close()
                self._db = None
                self._file.note_closed()

    __del__ = close

    def _open(self) -> sqlite3.Connection:
        # With mode=rw, a file that has gone is an error and not a new, world-readable one.
        uri = f"{self._path.as_uri()}?mode=rw"
        db = sqlite3.connect(
            uri, self._timeout, isolation_level=None, check_same_thread=False, uri=True
        )
        try:
            db.executescript(_SETTINGS)
        except BaseException:
            db.close()
            raise
        return db


def _pause() -> None:
    _REGISTRY.acquire()
    for connection in _CONNECTIONS:
        connection._turn.acquire()
        _paused.append(connection)
        connection.close()


def _resume() -> None:
    while _paused:
        _paused.pop()._turn.release()
    _REGISTRY.release()


on_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume)


class DatabaseFile:
    """Notices that the files were removed, emptied or replaced. For one thread at a time.

    SQLite goes on writing to a file that has no name, and lays a write-ahead log over whatever
    file has the database's name. Over a copy from before an erasure, that mixes erased rows with
    later ones. So the lock file keeps the schema version that the last erasure left, which each
    `VACUUM` raises.
    """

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

    def check(self) -> bool:
        """Raise unless it is the file that was opened. True if it was written since last time."""
        seen = self._seen
        now = _check_same(self._path, seen)
        if seen and seen.st_size and not now.st_size:
            raise _error(self._path, "was emptied")
        for path, opened in self._open_files.items():
            _check_same(path, opened)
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
            overwrite(self._lock, b"%10d\n" % self._version(), self._path, sync=True)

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


def _check_same(path: Path, opened: os.stat_result | None) -> os.stat_result:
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
