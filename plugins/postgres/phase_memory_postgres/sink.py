"""The `postgres` sink: one log for many hosts, whose every commit carries its checkpoint.

A writer trusts only its key and its memory. It appends in one statement, on condition that the
checkpoint is the one that it knows. If another has written since, it locks the log and catches up.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from phase_memory import AuditError, ConfigError, InvalidInput
from phase_memory.audit import (
    HASH_BYTES,
    GroupCommit,
    KeyRetired,
    LogDamaged,
    SigningKey,
    Tree,
    continues,
    hash_count,
    resume_signing,
    resume_tree,
    sign_checkpoint,
)
from phase_memory.ports import AuditEvent, AuditLog, Bookmark
from phase_memory_postgres import tables
from phase_memory_postgres.lock import idle_holder
from phase_memory_postgres.log import TABLES, PostgresLog
from phase_memory_postgres.pool import Pool
from phase_memory_postgres.server import Server, Session

_START = "INSERT INTO log_head (checkpoint, public_key) VALUES (%s, %s)"
_HAND_OVER = "UPDATE log_head SET checkpoint = %b"
_APPEND = """
WITH moved AS (UPDATE log_head SET checkpoint = %b WHERE checkpoint = %b RETURNING 1),
hashed AS (INSERT INTO log_hashes SELECT %b::bigint, %b FROM moved)
INSERT INTO log_events
SELECT %b::bigint + n, line FROM moved, unnest(%b::bytea[]) WITH ORDINALITY AS new(line, n)
"""
_SOME_HASHES = f"""
SELECT at, substr(hashes, (at - start)::int * {HASH_BYTES} + 1, {HASH_BYTES})
FROM unnest(%b::bigint[]) AS at,
LATERAL (SELECT * FROM log_hashes WHERE start <= at ORDER BY start DESC LIMIT 1) AS run
"""
_BOOKMARKS = """
CREATE TABLE log_bookmarks (
    place text PRIMARY KEY, store text NOT NULL, change text, position bigint NOT NULL
)
"""
_SET_BOOKMARK = """
INSERT INTO log_bookmarks VALUES (%s, %s, %s, %s) ON CONFLICT (place)
DO UPDATE SET store = excluded.store, change = excluded.change, position = excluded.position
"""


class _Head(NamedTuple):
    """The log's end, as one writer knows it, and the key that goes on from there."""

    checkpoint: bytes
    tree: Tree
    key: SigningKey


class PostgresSink:
    """Keeps one verifiable audit log for many hosts. Each event is sealed as it is written.

    Every host needs the same `signing_key`, which is the line that `init` writes to
    `keys/signing.key`. It should sign no other log. The other options are those of the store.

    The log is in the tables `log_events`, `log_hashes` and `log_head`. In SQL, an event is
    `convert_from(line, 'UTF8')`. The `audit` commands need only `url` and the right to SELECT.

    To write, a role that does not own the tables needs USAGE on the schema, SELECT on `formats`,
    SELECT and INSERT on `log_events` and `log_hashes`, and those two and UPDATE on `log_head` and
    `log_bookmarks`.
    """

    name = "postgres"
    key_file = None

    def __init__(
        self,
        url: str,
        *,
        signing_key: str,
        password: str | None = None,
        schema: str = "phase_memory",
        timeout: float = 10.0,
    ) -> None:
        try:
            self._spares = SigningKey.parse_all(signing_key)
        except InvalidInput as error:
            raise ConfigError(f"signing_key {error}") from None
        key = self._spares[0]
        empty, public = sign_checkpoint(key, Tree()), f"{key.public}\n".encode()
        statements = [(TABLES, ()), (_START, (empty, public))]

        def prepare(session: Session) -> None:
            tables.create(session, schema, "log", statements)
            tables.create(session, schema, "bookmarks", [(_BOOKMARKS, ())])

        self._server = Server(url, password, schema, timeout)
        self._pool = Pool(self._server, 1, prepare, AuditError)
        self._head = _Head(empty, Tree(), key)
        self._group = GroupCommit(self._commit)

    @staticmethod
    def open_log(
        url: str,
        *,
        password: str | None = None,
        schema: str = "phase_memory",
        timeout: float = 10.0,
        **_: object,
    ) -> AuditLog:
        """The log, for reading only. That takes no key, and no more than SELECT."""
        return PostgresLog(Server(url, password, schema, timeout))

    def write(self, events: Sequence[AuditEvent]) -> None:
        if not events:
            return
        lines = b"\n".join([*[event.line for event in events], b""])
        if idle_holder(self._server):
            self._commit(lines)
        else:
            self._group.submit(lines)

    def bookmarks(self) -> dict[str, Bookmark]:
        with self._session(writes=False) as session:
            rows = session.execute("SELECT * FROM log_bookmarks").fetchall()
        return {place: Bookmark(*rest) for place, *rest in rows}

    def set_bookmarks(self, changed: dict[str, Bookmark]) -> None:
        with self._session() as session:
            for place, bookmark in sorted(changed.items()):
                session.execute(_SET_BOOKMARK, [place, *bookmark])

    def read_log(self, archives: Sequence[Path]) -> AuditLog:
        return PostgresLog(self._server)

    def current_key(self) -> SigningKey:
        with self._session() as session:
            return self._catch_up(session).key

    def hand_over(self, successor: SigningKey, *, keep: bool) -> None:
        if keep:
            raise ConfigError("the postgres sink has no key file; save the new key first")
        with self._session() as session:
            _, tree, key = self._catch_up(session)
            successor = key.hand_over(successor, tree)
            note = sign_checkpoint(successor, tree)
            self._spares.append(successor)
            if not session.execute(_HAND_OVER, [note]).rowcount:
                raise self._pool.error("the log took no new key; check its row policies")
        self._head = _Head(note, tree, successor)

    def close(self) -> None:
        self._pool.close()

    def _session(self, *, writes: bool = True) -> AbstractContextManager[Session]:
        # A writer that waited for a second session could wait for ever: a pooler may have lent
        # all of them to writers.
        holder = idle_holder(self._server)
        return self._pool.borrow(holder, writes=writes) if holder else self._pool.transaction()

    def _commit(self, lines: bytes) -> None:
        with self._session() as session:
            head = self._append(session, self._head, lines)
            if not head:
                head = self._append(session, self._catch_up(session), lines)
            if not head:
                raise self._pool.error("the log took no event; check its triggers and row policies")
        self._head = max(self._head, head, key=lambda each: each.tree.size)  # a writer may overtake

    def _append(self, session: Session, head: _Head, lines: bytes) -> _Head | None:
        known, tree, key = head
        grown, hashes = tree.extend(lines)
        note, each = sign_checkpoint(key, grown), lines.split(b"\n")[:-1]
        values = note, known, hash_count(tree.size), hashes, tree.size, each
        appended = session.execute(_APPEND, values).rowcount
        return _Head(note, grown, key) if appended == len(each) else None

    def _catch_up(self, session: Session) -> _Head:
        """Lock the log, and find its end."""
        (note,) = session.execute("SELECT checkpoint FROM log_head FOR UPDATE").fetchone() or [b""]
        _, known, key = self._head
        try:
            key, signed = resume_signing(note, key, self._spares)

            def walk(hashes: Callable[[int, int], bytes]) -> bool:
                Tree.stored(hashes, signed.size)
                return continues(hashes, known.size, known.root, *signed)

            hashes = _fetch_hashes(session, walk)
            if not walk(hashes):
                raise LogDamaged("it was rolled back or rewritten while this process ran")
            return _Head(note, resume_tree(signed, hashes), key)
        except KeyRetired as retired:
            raise self._pool.error(f"the log cannot be continued: {retired}") from None
        except LogDamaged as damage:
            remedy = "check signing_key, and run `phase-memory audit verify`"
            raise self._pool.error(f"the log cannot be continued: {damage}; {remedy}") from None


def _fetch_hashes(
    session: Session, walk: Callable[[Callable[[int, int], bytes]], object]
) -> Callable[[int, int], bytes]:
    """The single hashes that `walk` reads. A dry run lists them, so that one query gets all."""
    wanted: dict[int, bytes] = {}
    walk(lambda at, _: wanted.setdefault(at, bytes(HASH_BYTES)))
    found = {row[0]: row[1] for row in session.execute(_SOME_HASHES, [[*wanted]], binary=True)}
    return lambda at, _: found.get(at, b"")
