"""The embedded store: one private SQLite file, shared by the processes of one host."""

import os
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

from phase_memory.adapters.private_files import (
    is_exposed,
    lock_file,
    open_private,
    try_temporary_lock,
)
from phase_memory.adapters.sqlite_connection import Connection
from phase_memory.formats.output import make_folder, sync_folder
from phase_memory.model.errors import StoreError
from phase_memory.ports import Address, Row
from phase_memory.ports.locks import LockQueue, check_lock_name
from phase_memory.ports.store import Pick

APPLICATION_ID = int.from_bytes(b"PhMe")
FORMAT_VERSION = 1

# Without a rowid the rows lie in key order, so one tenant's are read from neighbouring pages.
SCHEMA = """
CREATE TABLE rows (
    shelf TEXT, graph TEXT, tenant TEXT, id TEXT, body BLOB NOT NULL,
    position INTEGER NOT NULL, "group" TEXT NOT NULL, kind TEXT NOT NULL,
    revision INTEGER NOT NULL, stored_at INTEGER NOT NULL,
    PRIMARY KEY (shelf, graph, tenant, id)
) WITHOUT ROWID
"""

# With the plus, no other statement that names a shelf is planned anew for the sake of these.
_CASES = "+shelf = 'case'"
_QUEUE_INDEXES = f"""
CREATE INDEX IF NOT EXISTS queue ON rows ("group", position) WHERE {_CASES};
CREATE INDEX IF NOT EXISTS tenant_queue ON rows (tenant, "group", position) WHERE {_CASES}
"""

# Steps from one tenant to the next, so that looking for an id among all does not scan the graph.
_TENANTS = """
WITH RECURSIVE found (name) AS (
    SELECT min(tenant) FROM rows WHERE shelf = ? AND graph = ?
    UNION ALL
    SELECT (SELECT min(tenant) FROM rows WHERE shelf = ? AND graph = ? AND tenant > name)
    FROM found WHERE name IS NOT NULL
) SELECT name FROM found
"""
_FEW_IDS = 100
_VALUES_PER_QUERY = 10_000  # SQLite binds at most 32,766
_ROWS_PER_SEARCH = 512
_READERS_WAIT_MS = 2000
_as_row = partial(tuple.__new__, Row)


class SqliteStore:
    """Keeps graphs, their history and reviews in one file, for the processes of one host.

    `path` must not be on a network file system, and only its owner can read the file. `timeout` is
    how many seconds a writer waits for another.

    To erase, it rewrites the whole file, because SQLite's `secure_delete` leaves copies of rows
    that have moved. That takes time in proportion to the file, and as much temporary space in
    `SQLITE_TMPDIR` or `TMPDIR`. That temporary copy has every remaining memory, so protect that
    disk as you do the store's. A running process refuses a store whose files were removed or
    replaced.
    """

    name = "sqlite"

    def __init__(self, path: Path, timeout: float = 60) -> None:
        self.path = Path(path).resolve()  # so that every name for the file shares one lock
        self._timeout = timeout
        problem = f"another writer has held it for {timeout:g} s"
        self._locks = LockQueue(timeout, f"{self.path}: {problem}; try again, or raise `timeout`")
        self._item_locks = Path(f"{self.path}-item-locks")
        self._held_lock: int | None = None
        self._is_indexed = False
        self._connection = Connection(self.path, timeout)
        make_folder(self.path.parent)
        # Only a new file is opened here: closing any descriptor would drop SQLite's locks.
        with suppress(FileExistsError):
            os.close(open_private(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY))
            sync_folder(self.path.parent)
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        if self._format() == (0, 0, 0):
            with self.lock():
                if self._format() == (0, 0, 0):
                    self._create()
        application, version, _ = self._format()
        if application != APPLICATION_ID:
            raise StoreError(f"{self.path} is another program's database; give the store its own")
        if version != FORMAT_VERSION:
            problem = f"has format {version}, and this release reads format {FORMAT_VERSION}"
            raise StoreError(f"{self.path} {problem}; upgrade phase-memory")
        for file in self._exposed_files():
            with suppress(OSError):  # another user's file, which `check` reports
                file.chmod(0o600)
        with suppress(OSError):  # usually there is no such folder
            for file in self._item_locks.iterdir():
                with try_temporary_lock(file):
                    pass  # which removes a file that a killed holder left

    def _format(self) -> tuple[int, int, int]:
        with self._connection.use() as db:
            found: tuple[int, int, int] = db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_schema)"
                " FROM pragma_application_id, pragma_user_version"
            ).fetchone()
        return found

    def _create(self) -> None:
        with self._connection.use() as db:
            db.executescript(
                f"PRAGMA journal_mode = WAL; BEGIN IMMEDIATE; {SCHEMA}; {_QUEUE_INDEXES};"
                f"PRAGMA application_id = {APPLICATION_ID};"
                f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
            )

    def read(
        self,
        shelves: Sequence[str],
        graph: str | None,
        tenants: Sequence[str] | None,
        ids: Collection[str] | None = None,
        skip: Collection[str] = (),
    ) -> list[Row]:
        skipped = list(skip)[:_VALUES_PER_QUERY]
        body = f"iif(\"group\" IN ({_marks(skipped)}), x'', body)" if skip else "body"
        columns = f'shelf, graph, tenant, id, {body}, position, "group", kind, revision, stored_at'
        rows: list[Row] = []
        batches = [None] if ids is None else _batches(list(set(ids)))
        # One statement sees one moment by itself.
        with self._connection.transaction("BEGIN") if batches[1:] else self._connection.use() as db:
            for batch in batches:
                where, values = _where(shelves, graph, tenants, batch)
                found = db.execute(f"SELECT {columns} FROM rows WHERE {where}", skipped + values)
                rows += map(_as_row, found)
        if len(skip) > len(skipped):
            rows = [row._replace(body=b"") if row.group in skip else row for row in rows]
        return sorted(rows, key=attrgetter("position"))

    def search(self, shelves: Sequence[str], pick: Pick) -> set[str]:
        where, values = _where(shelves, None, None, None)
        query, ids = f"SELECT CAST(id || x'00' || body AS BLOB) FROM rows WHERE {where}", set[str]()
        with self._connection.use() as db, closing(db.execute(query, values)) as rows:
            while batch := [*chain.from_iterable(rows.fetchmany(_ROWS_PER_SEARCH))]:
                ids.update(batch[at].rpartition(b"\0")[0].decode() for at in pick(batch))
        return ids

    def groups(self, shelf: str, graph: str, tenants: Sequence[str] | None) -> set[str]:
        where, values = _where([shelf], graph, tenants, None)
        with self._connection.use() as db:
            found = db.execute(f'SELECT DISTINCT "group" FROM rows WHERE {where}', values)
            return {group for (group,) in found}

    def read_queue(
        self, group: str, tenant: str | None, after: int, limit: int, parts: Sequence[bytes] = ()
    ) -> list[Row]:
        if not self._is_indexed:  # a file from 0.2.0 lacks them, and answers slowly without
            with suppress(StoreError), self._connection.use() as db:
                db.executescript(_QUEUE_INDEXES)
                self._is_indexed = True
        owners = [] if tenant is None else [tenant]
        where = f'{_CASES} AND "group" = ?' + " AND tenant = ?" * len(owners)
        where += " AND instr(body, ?)" * len(parts)
        query = f"SELECT * FROM rows WHERE {where} AND position > ? ORDER BY position LIMIT ?"
        with self._connection.use() as db:
            return [*map(_as_row, db.execute(query, [group, *owners, *parts, after, limit]))]

    def lock(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        return self._locks.hold("", wait, self._try_lock)

    def item_lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        check_lock_name(name)
        make_folder(self._item_locks, like=self.path)
        return self._locks.hold(name, wait, partial(try_temporary_lock, self._item_locks / name))

    @contextmanager
    def _try_lock(self) -> Iterator[bool]:
        with lock_file(Path(f"{self.path}-lock"), os.O_CREAT | os.O_RDWR, self.path) as file:
            if not file.take(wait=False):
                yield False
                return
            self._held_lock = file.descriptor
            try:
                yield True
            finally:
                self._held_lock = None

    def commit(self, put: Iterable[Row], remove: Iterable[Address] = ()) -> None:
        if self._held_lock is not None and not os.fstat(self._held_lock).st_nlink:
            problem = "was removed, so another writer may be at work"
            raise StoreError(f"{self.path}-lock {problem}; try again")
        with self._connection.transaction("BEGIN IMMEDIATE") as db:
            db.executemany("DELETE FROM rows WHERE (shelf, graph, tenant, id) = (?,?,?,?)", remove)
            db.executemany("INSERT OR REPLACE INTO rows VALUES (?,?,?,?,?,?,?,?,?,?)", put)
        self._connection.check_file()  # or the commit went to a file that has no name any more

    def purge(self) -> bool:
        # `secure_delete` is not enough: when SQLite moves rows between pages, it leaves copies
        # in the pages' unused space. Only rewriting the file is sure to drop those.
        with self._connection.use() as db:
            db.execute(f"PRAGMA busy_timeout = {min(_READERS_WAIT_MS, self._timeout * 1000):.0f}")
            try:
                if not _empty_log(db):
                    return False
                db.execute("VACUUM")
                if is_empty := _empty_log(db):
                    self._connection.note_rewrite()
                return is_empty
            finally:
                db.execute(f"PRAGMA busy_timeout = {self._timeout * 1000:.0f}")

    def check(self) -> list[str]:
        with self._connection.use() as db:
            sound = db.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
        damage = [] if sound else [f"{self.path} is damaged; restore it from a backup"]
        exposed = self._exposed_files()
        return damage + [f"other users can open {file}; run chmod 600 on it" for file in exposed]

    @contextmanager
    def snapshot(self, copy: Path) -> Iterator[Callable[[], None]]:
        """Yields what writes the rows, as they are on entry, to a new store. No writer waits.

        Rows are copied and not pages, whose unused space can hold what was replaced or removed.
        """
        SqliteStore(copy).close()
        with closing(Connection(self.path, self._timeout)) as own, own.use() as db:
            db.execute("ATTACH ? AS copy", [f"{copy.as_uri()}?mode=rw"])
            db.executescript("PRAGMA copy.journal_mode = OFF; PRAGMA copy.synchronous = OFF; BEGIN")
            db.execute("SELECT count(*) FROM main.sqlite_schema").fetchall()  # fixes the moment

            def write() -> None:
                db.execute("INSERT INTO copy.rows SELECT * FROM main.rows")
                db.execute("COMMIT")
                db.executescript("PRAGMA copy.journal_mode = WAL; DETACH copy")

            yield write

    def close(self) -> None:
        self._connection.close()

    def _exposed_files(self) -> list[Path]:
        exposed = []
        for file in (Path(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm")):
            with suppress(FileNotFoundError):
                if is_exposed(file.stat()):
                    exposed.append(file)
        return exposed


def _where(
    shelves: Sequence[str], graph: str | None, tenants: Sequence[str] | None, ids: list[str] | None
) -> tuple[str, list[Any]]:
    graphs = None if graph is None else [graph]
    columns = {"shelf": shelves, "graph": graphs, "tenant": tenants, "id": ids}
    given = {name: values for name, values in columns.items() if values is not None}
    where = " AND ".join(f"{name} IN ({_marks(values)})" for name, values in given.items())
    bound = [value for values in given.values() for value in values]
    if tenants is None and graph is not None and len(shelves) == 1 and ids and len(ids) <= _FEW_IDS:
        return f"{where} AND tenant IN ({_TENANTS})", bound + [*shelves, graph] * 2
    return where, bound


def _marks(values: Sequence[str]) -> str:
    return ",".join("?" * len(values))


def _batches(ids: list[str]) -> list[list[str]]:
    return [ids[at : at + _VALUES_PER_QUERY] for at in range(0, len(ids), _VALUES_PER_QUERY)]


def _empty_log(db: sqlite3.Connection) -> bool:
    """False while a reader still needs the write-ahead log."""
    busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not busy
