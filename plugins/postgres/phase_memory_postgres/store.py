"""The `postgres` store: one table of rows, and one advisory lock for its writers."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any

from phase_memory.ports import Address, LockQueue, Row, StoreError, check_lock_name
from phase_memory_postgres import tables
from phase_memory_postgres.erasure import rewrite_table
from phase_memory_postgres.leases import Leases
from phase_memory_postgres.lock import commit_and_continue, keeping_lock, try_lock, unlock
from phase_memory_postgres.pool import Busy, Pool
from phase_memory_postgres.rows import decode, key, write
from phase_memory_postgres.server import Server

# Names are bytes, since `text` cannot hold NUL. The planner's statistics would keep sample bodies.
_TABLE = """
CREATE TABLE rows (
    shelf bytea, graph bytea, tenant bytea, id bytea, body bytea NOT NULL,
    position bigint NOT NULL, "group" bytea NOT NULL, kind bytea NOT NULL,
    revision bigint NOT NULL, stored_at bigint NOT NULL, long_address bytea[],
    PRIMARY KEY (shelf, graph, tenant, id)
);
ALTER TABLE rows ALTER body SET STATISTICS 0
"""
_QUEUE_INDEXES = """
CREATE INDEX IF NOT EXISTS queue ON rows ("group", position) WHERE shelf = 'case';
CREATE INDEX IF NOT EXISTS tenant_queue ON rows (tenant, "group", position) WHERE shelf = 'case'
"""
_HAS_QUEUE_INDEXES = "SELECT 1 WHERE to_regclass('tenant_queue') IS NOT NULL"
# Steps from one tenant to the next, so that looking for an id among all does not scan the graph.
_NEXT_TENANT = "SELECT tenant FROM rows WHERE shelf = each_shelf AND graph = each_graph"
_TENANTS = f"""LATERAL (
    WITH RECURSIVE owners (name) AS (
        ({_NEXT_TENANT} ORDER BY tenant LIMIT 1)
        UNION ALL
        SELECT ({_NEXT_TENANT} AND tenant > name ORDER BY tenant LIMIT 1)
        FROM owners WHERE name IS NOT NULL
    ) SELECT name FROM owners
) AS every (each_tenant)"""
_LIST = "(SELECT unnest(%b::bytea[]))"
_UNSAFE = "SELECT name FROM pg_settings WHERE name = 'fsync' AND setting = 'off'"

_LONGEST_PAUSE_SECONDS = 0.01
_FEW_IDS = 100


class PostgresStore:
    """Keeps graphs, their history and reviews in PostgreSQL, for many hosts. Tested on version 15.

    - `url` is a libpq URL or connection string. Beyond loopback, `sslmode` defaults to
      `verify-full`. Use `password` for one that would need escaping.
    - `schema` is where the tables are made on first use.
    - `timeout` is the seconds to wait for a statement, and `lock_timeout` for another writer.
    - `max_connections` is for each process. The sink takes one more.
    - With `rewrite`, a deletion rewrites the table with `CLUSTER`, which needs its owner's role and
      makes every host's reads wait. If that cannot finish, `doctor` tries again.

    During an outage, operations raise `StoreError`, and afterwards they reconnect. A change that
    raised may still have been committed, and its events are then completed later.

    PgBouncer works in session or transaction mode, with a pool of any size. A writer is idle in a
    transaction while it works, so `idle_transaction_timeout` must allow for your longest import.
    Turn on `tcp_keepalive`, which frees the lock of a host that has vanished.

    To make the tables, the role needs CREATE on the schema, or on the database if the schema does
    not exist yet. A role that does not own them needs USAGE on the schema; SELECT on `formats`;
    SELECT, INSERT and DELETE on `rows`; and those three and UPDATE on `item_locks`, which is made
    at the first write to a backend.

    You can upgrade from 0.2.0 one host at a time. The first paged list of reviews adds two indexes
    if the role owns the table. Without them the queue works, but slowly.
    """

    name = "postgres"

    def __init__(
        self,
        url: str,
        *,
        password: str | None = None,
        schema: str = "phase_memory",
        timeout: float = 10.0,
        lock_timeout: float = 60.0,
        max_connections: int = 4,
        rewrite: bool = True,
    ) -> None:
        statements = [(_TABLE, ()), (_QUEUE_INDEXES, ())]
        prepare = partial(tables.create, schema=schema, part="store", statements=statements)
        server = Server(url, password, schema, timeout)
        self._pool = Pool(server, max_connections, prepare, StoreError)
        problem = f"another writer has held it for {lock_timeout:g} s"
        timed_out = self._pool.error(f"{problem}; try again, or raise `lock_timeout`")
        self._locks = LockQueue(lock_timeout, str(timed_out), _LONGEST_PAUSE_SECONDS)
        self._leases = Leases(self._pool, server)
        self._rewrite = rewrite
        self._looked_for_indexes = False
        # No client can see into these, so no deletion here is ever called erased.
        self.retains = ["PostgreSQL's write-ahead log, replicas and backups"]
        if not rewrite:
            self.retains.append("PostgreSQL's dead rows")

    def read(
        self,
        shelves: Sequence[str],
        graph: str | None,
        tenants: Sequence[str] | None,
        ids: Collection[str] | None = None,
        skip: Collection[str] = (),
    ) -> list[Row]:
        source, values = _matching(shelves, graph, tenants, ids)
        body = "body"
        if skip:
            body = f"""CASE WHEN "group" IN {_LIST} THEN '' ELSE body END"""
            values.insert(0, [group.encode() for group in skip])
        columns = f'shelf, graph, tenant, id, {body}, position, "group", kind, revision, stored_at'
        found = self._query(f"SELECT {columns}, long_address FROM {source}", values)
        return sorted(map(decode, found), key=attrgetter("position"))

    def groups(self, shelf: str, graph: str, tenants: Sequence[str] | None) -> set[str]:
        source, values = _matching([shelf], graph, tenants, None)
        found = self._query(f'SELECT DISTINCT "group" FROM {source}', values)
        return {group.decode() for (group,) in found}

    def read_queue(
        self, group: str, tenant: str | None, after: int, limit: int, parts: Sequence[bytes] = ()
    ) -> list[Row]:
        # A table from 0.2.0 lacks the indexes. Where the role may not add them, it answers slowly.
        if not self._looked_for_indexes and not self._query(_HAS_QUEUE_INDEXES, []):
            with suppress(StoreError), self._pool.transaction() as session, session.transaction():
                session.execute(_QUEUE_INDEXES)
        self._looked_for_indexes = True
        owners = [] if tenant is None else [key(tenant)]
        where = f"""shelf = 'case' AND "group" = %b{" AND tenant = %b" * len(owners)}"""
        where += " AND position(%b IN body) > 0" * len(parts)
        query = f"SELECT * FROM rows WHERE {where} AND position > %s ORDER BY position LIMIT %s"
        with self._pool.transaction() as session:
            # Before the table is analysed, the planner expects few cases, and would sort them all.
            session.execute("SET LOCAL enable_sort = off")
            values = [group.encode(), *owners, *parts, after, limit]
            return [*map(decode, session.execute(query, values, binary=True).fetchall())]

    def lock(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        return self._locks.hold("", wait, partial(self._try_lock, wait))

    def item_lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        check_lock_name(name)
        return self._locks.hold(name, wait, partial(self._leases.attempt, name, wait))

    @contextmanager
    def _try_lock(self, wait: bool) -> Iterator[bool]:
        # Waiting inside the server would take up one of a pooler's sessions. It would also pin a
        # snapshot, and with it the rows that a purge must drop.
        with suppress(Busy), self._pool.transaction(wait=wait) as session:
            if try_lock(session):
                try:
                    yield True
                finally:
                    unlock(session)
                return
        yield False

    def commit(self, put: Iterable[Row], remove: Iterable[Address] = ()) -> None:
        with self._pool.transaction() as session:
            with keeping_lock(session):
                write(session, put, remove)
                self._leases.check_held(session)
            commit_and_continue(session)

    def purge(self) -> bool:
        with self._pool.transaction() as session:
            return not self._rewrite or rewrite_table(session)

    def check(self) -> list[str]:
        if self._query(_UNSAFE, []):
            return ["the server runs with fsync off, so a crash can lose commits; turn it on"]
        return []

    def close(self) -> None:
        self._pool.close()

    def _query(self, statement: str, values: list[Any]) -> list[tuple[Any, ...]]:
        with self._pool.transaction() as session:
            return session.execute(statement, values, binary=True).fetchall()


def _matching(
    shelves: Sequence[str],
    graph: str | None,
    tenants: Sequence[str] | None,
    ids: Collection[str] | None,
) -> tuple[str, list[Any]]:
    """A FROM clause, and its values.

    Given a list for a column, the planner may scan every tenant's rows and filter them. So each
    combination of the key's leading columns is looked up by itself, which OFFSET 0 enforces.
    """
    graphs = None if graph is None else [graph]
    columns = {"shelf": shelves, "graph": graphs, "tenant": tenants, "id": ids}
    given = {name: [*{*map(key, names)}] for name, names in columns.items() if names is not None}
    sources = {name: f"unnest(%b::bytea[]) AS each_{name}" for name in given}
    if tenants is None and ids is not None and len(ids) <= _FEW_IDS:
        sources["tenant"] = _TENANTS
    leading = [*takewhile(sources.__contains__, columns)]
    lists = "".join(f"{sources[name]}, " for name in leading)
    equal = " AND ".join(f"{name} = each_{name}" for name in leading)
    # IS TRUE makes the other lists hash tables, and not joins.
    rest = "".join(f" AND ({name} IN {_LIST}) IS TRUE" for name in given if name not in leading)
    lookup = f"LATERAL (SELECT * FROM rows WHERE {equal} OFFSET 0) AS found"
    return f"{lists}{lookup} WHERE true{rest}", [*given.values()]
