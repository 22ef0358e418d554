"""One SQLite connection that threads take turns on, and that no fork inherits.

A child that inherits an open connection believes that it holds the parent's file locks, which
can corrupt the database. So every connection is closed before a fork, and reopened on demand.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock, RLock
from weakref import WeakSet

from phase_memory.adapters.sqlite_file import DatabaseFile
from phase_memory.model.errors import StoreError
from phase_memory.ports import on_fork

_SETTINGS = """
PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA trusted_schema = OFF;
PRAGMA cache_size = -65536; PRAGMA journal_size_limit = 16777216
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
                was_written = self._file.verify()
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

    def verify_file(self) -> None:
        with self._turn:
            self._file.verify()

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
