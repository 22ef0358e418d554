"""What LangGraph's interface hides of a SQL store that we opened: TTLs, vectors and old pages."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from langgraph.store.base import BaseStore
from langgraph.store.base.batch import AsyncBatchedBaseStore

from phase_memory.ports import Ref


def engine_of(store: BaseStore) -> str | None:
    """By name, since neither driver need be installed."""
    modules = {each.__module__ for each in type(store).__mro__}
    engines = ("sqlite", "postgres")
    return next((each for each in engines if f"langgraph.store.{each}.base" in modules), None)


def tables_of(store: BaseStore) -> "SqliteTables | PostgresTables | None":
    if isinstance(store, AsyncBatchedBaseStore) or not (engine := engine_of(store)):
        return None
    return SqliteTables(store) if engine == "sqlite" else PostgresTables(store)


class SqliteTables:
    def __init__(self, store: Any) -> None:
        self._db: sqlite3.Connection = store.conn
        self._lock = store.lock
        # The store leaves this off, so the vectors of a replaced or deleted row would stay.
        self._rows("PRAGMA foreign_keys = ON")
        self._rows("PRAGMA journal_size_limit = 0")  # for a journal that is kept between commits

    def has(self, table: str) -> bool:
        return bool(self._rows("SELECT 1 FROM sqlite_master WHERE name = ?", table))

    def ttls(self, refs: Sequence[Ref]) -> dict[Ref, float | None]:
        """In minutes, for those that exist."""
        query = "SELECT ttl_minutes FROM store WHERE prefix = ? AND key = ?"
        return {ref: ttl for ref in refs for (ttl,) in self._rows(query, *_address(ref))}

    def drop_old_vectors(self, refs: Sequence[Ref]) -> None:
        """They went with the row that was replaced."""

    def roll_back(self) -> None:
        """The store leaves its transaction open if a reader keeps it from committing."""
        with self._lock, suppress(sqlite3.Error):
            self._db.rollback()

    def purge(self) -> list[str]:
        """Rewrite the file with its live rows alone. Returns where deleted ones may still be."""
        is_rewritten = False
        with suppress(sqlite3.OperationalError):  # another connection is busy, or the disk is full
            if self.has("store_vectors"):  # the application's own deletions leave theirs behind
                orphans = "(prefix, key) NOT IN (SELECT prefix, key FROM store)"
                self._rows(f"DELETE FROM store_vectors WHERE {orphans}")
            # `secure_delete` would miss the copies that earlier writes left in unused space.
            self._rows("VACUUM")
            ((is_busy, _, _),) = self._rows("PRAGMA wal_checkpoint(TRUNCATE)")
            is_rewritten = not is_busy
        if is_rewritten:
            kept = []
        else:
            file = self._rows("PRAGMA database_list")[0][2]
            kept = (
                ["sqlite_file", "sqlite_wal"] if Path(f"{file}-wal").exists() else ["sqlite_file"]
            )
        # A checkpointer that shares the file has the conversations in which the item came up.
        if self.has("checkpoints") and self._rows("SELECT 1 FROM checkpoints LIMIT 1"):
            kept.append("checkpoints")
        return kept

    def _rows(self, statement: str, *values: str) -> list[Any]:
        with self._lock, self._db:
            return self._db.execute(statement, values).fetchall()


class PostgresTables:
    def __init__(self, store: Any) -> None:
        self._cursor = store._cursor  # which knows a connection from a pool

    def has(self, table: str) -> bool:
        return bool(self._rows("SELECT 1 WHERE to_regclass(%s) IS NOT NULL", table))

    def ttls(self, refs: Sequence[Ref]) -> dict[Ref, float | None]:
        query = "SELECT ttl_minutes FROM store WHERE prefix = %s AND key = %s"
        return {
            ref: row["ttl_minutes"] for ref in refs for row in self._rows(query, *_address(ref))
        }

    def drop_old_vectors(self, refs: Sequence[Ref]) -> None:
        """A put replaces only the vectors of the fields that the new value has."""
        statement = """
            DELETE FROM store_vectors v USING store s
            WHERE s.prefix = %s AND s.key = %s AND v.prefix = s.prefix AND v.key = s.key
            AND v.updated_at < s.updated_at
        """
        with self._cursor() as cursor:
            cursor.executemany(statement, map(_address, refs))

    def roll_back(self) -> None:
        """The driver has done so."""

    def purge(self) -> list[str]:
        """Vectors go with their row. Dead rows, the WAL and replicas are the server's."""
        return ["storage"]

    def _rows(self, query: str, *values: str) -> list[Any]:
        with self._cursor() as cursor:
            return list(cursor.execute(query, values))


def _address(ref: Ref) -> tuple[str, str]:
    return ".".join(ref.namespace), ref.key
