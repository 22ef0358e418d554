"""The log's tables, and reading them back. `phase_memory.audit` does all the checking."""

from collections.abc import Iterator

from phase_memory import AuditError, InvalidInput
from phase_memory.audit import HASH_BYTES
from phase_memory.ports import Lines, Seal
from phase_memory_postgres import tables
from phase_memory_postgres.pool import Pool
from phase_memory_postgres.server import Server, Session

TABLES = """
CREATE TABLE log_head (
    only_row bool PRIMARY KEY DEFAULT true CHECK (only_row),
    checkpoint bytea NOT NULL, public_key bytea NOT NULL
);
CREATE TABLE log_events (number bigint PRIMARY KEY, line bytea NOT NULL);
CREATE TABLE log_hashes (start bigint PRIMARY KEY, hashes bytea NOT NULL);
ALTER TABLE log_hashes ALTER hashes SET STORAGE EXTERNAL
"""

_HEAD = """
SELECT (SELECT checkpoint FROM log_head), (SELECT public_key FROM log_head),
    (SELECT coalesce(max(number), 0) FROM log_events)
"""
_LINES = "SELECT * FROM log_events WHERE number BETWEEN %s AND %s ORDER BY number LIMIT 5000"
_HASHES = """
SELECT * FROM log_hashes
WHERE start >= (SELECT max(start) FROM log_hashes WHERE start <= %s) AND start < %s ORDER BY start
"""


class PostgresLog:
    """The log as it was when opened. Rows are only ever added, so that takes no transaction."""

    def __init__(self, server: Server) -> None:
        def prepare(session: Session) -> None:
            if not tables.exists(session, server.schema, "log"):
                problem = "there is no log here; the first operation starts one"
                raise InvalidInput(problem, f"PostgreSQL, schema {server.schema}")

        self._source = f"{server.schema}.log_events"
        self._pool = Pool(server, 1, prepare, AuditError)
        with self._pool.transaction() as session:
            checkpoint, public_key, self._last = session.execute(_HEAD).fetchall()[0]
        self._seal = Seal(checkpoint, public_key)

    def seal(self) -> Seal:
        return self._seal

    def lines(self) -> Iterator[Lines]:
        first = -(2**63)
        while first <= self._last:
            with self._pool.transaction() as session:
                page = session.execute(_LINES, [first, self._last], binary=True).fetchall()
            if not page:
                return
            yield Lines(b"\n".join([*[line for _, line in page], b""]), self._source)
            first = page[-1][0] + 1

    def hashes(self, start: int, count: int) -> bytes:
        with self._pool.transaction() as session:
            runs = session.execute(_HASHES, [start, start + count], binary=True).fetchall()
        found = bytearray()
        for first, hashes in runs:
            if (skipped := (start - first) * HASH_BYTES + len(found)) < 0:
                break  # a run is missing
            found += hashes[skipped:]
        return bytes(found[: count * HASH_BYTES])

    def close(self) -> None:
        self._pool.close()
