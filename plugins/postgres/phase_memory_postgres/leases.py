"""Item locks as leases: rows that expire unless their holder keeps renewing them.

An advisory lock would take up a session, ours and a pooler's, for as long as its holder waits for
an outside system. The price is that a dead holder's lock comes free only when its lease ends.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread, get_ident
from typing import Any

from phase_memory.ports import StoreError
from phase_memory_postgres import tables
from phase_memory_postgres.lock import commit_and_continue, keeping_lock
from phase_memory_postgres.pool import Busy, Pool
from phase_memory_postgres.server import Server, Session

# Unlogged, so a lease waits for no disk. A crash of the server ends them all, as it does any lock.
_TABLE = """
CREATE UNLOGGED TABLE item_locks (
    name text PRIMARY KEY, holder text NOT NULL, expires timestamptz NOT NULL
)
"""
_EXPIRY = "clock_timestamp() + make_interval(secs => %(seconds)s)"
_TAKE = f"""
INSERT INTO item_locks VALUES (%(name)s, %(holder)s, {_EXPIRY}) ON CONFLICT (name)
DO UPDATE SET holder = excluded.holder, expires = excluded.expires
WHERE item_locks.expires < clock_timestamp()
"""
_RENEW = f"UPDATE item_locks SET expires = {_EXPIRY} WHERE name = %(name)s AND holder = %(holder)s"
_RELEASE = "DELETE FROM item_locks WHERE name = %(name)s AND holder = %(holder)s"
_DROP_ABANDONED = "DELETE FROM item_locks WHERE expires < now() - interval '1 day'"

_TIMEOUTS_PER_LEASE = 3  # so that a lease outlasts a renewal that gets no answer
_RENEWALS_PER_LEASE = 6

Lease = dict[str, Any]
"""The values of the statements above."""


class Leases:
    def __init__(self, pool: Pool, server: Server) -> None:
        self._pool, self._schema = pool, server.schema
        self._seconds = server.timeout * _TIMEOUTS_PER_LEASE
        self._has_table = False
        self._by_thread: dict[tuple[int, int], list[Lease]] = {}

    @contextmanager
    def attempt(self, name: str, wait: bool) -> Iterator[bool]:
        """Try once. `wait` is about a session, which a pooler may be slow to lend."""
        lease = {"name": name, "holder": secrets.token_hex(16), "seconds": self._seconds}
        if not self._run(_TAKE, lease, wait):
            yield False
            return
        thread, released = _this_thread(), Event()
        held = self._by_thread.setdefault(thread, [])
        held.append(lease)
        try:
            Thread(target=self._keep_renewing, args=(lease, released), daemon=True).start()
            yield True
        finally:
            held.remove(lease)
            if not held:
                del self._by_thread[thread]
            if thread == _this_thread():  # not so in a child that was forked meanwhile
                released.set()
                with suppress(StoreError):  # the lease then ends by itself
                    self._run(_RELEASE, lease)

    def check_held(self, session: Session) -> None:
        """Raise if this thread has lost a lease. None can be lost until the transaction ends."""
        for lease in self._by_thread.get(_this_thread(), []):
            if not session.execute(_RENEW, lease).rowcount:
                raise self._pool.error("this writer's lock on an item has expired; try again")

    def _keep_renewing(self, lease: Lease, released: Event) -> None:
        while not released.wait(self._seconds / _RENEWALS_PER_LEASE):
            with suppress(StoreError):
                self._run(_RENEW, lease)

    def _run(self, statement: str, lease: Lease, wait: bool = True) -> bool:
        """Whether it changed the lease's row."""
        with suppress(Busy), self._pool.transaction(wait=wait) as session:
            with keeping_lock(session):
                if not self._has_table:  # made late, since a role that only reads may not make it
                    tables.create(session, self._schema, "item locks", [(_TABLE, ())])
                    session.execute(_DROP_ABANDONED)
                changed = session.execute(statement, lease).rowcount == 1
            if session.holds_lock:
                commit_and_continue(session)
            else:
                session.commit()
            self._has_table = True
            return changed
        return False


def _this_thread() -> tuple[int, int]:
    return os.getpid(), get_ident()
