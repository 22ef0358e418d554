"""The writers' lock, which belongs to a transaction and yet lasts through many commits.

A pooler in transaction mode gives a server's session to another client whenever no transaction is
open. So the holder always has one open: each commit starts the next, and hands the lock on to it.
The commits run in the transaction that has the lock, so a holder that has lost it cannot commit.

Every other writer waits while the holder waits for the server, so a holder sends few messages.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import local

import psycopg
from psycopg.pq import TransactionStatus

from phase_memory_postgres.server import Server, Session
from phase_memory_postgres.tables import LOCK_CLASS

# Release 0.2.0 takes the same key for its whole session, so its writers and ours take turns.
_KEY = f"{LOCK_CLASS}, 'rows'::regclass::int"

# A session may take its own lock twice, and a pooler may have lent us one that holds it.
_TRY = f"""
SELECT 1 WHERE CASE WHEN NOT EXISTS (
    SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND (classid::int, objid::int) = ({_KEY})
) THEN pg_try_advisory_xact_lock({_KEY}) END
"""
# A holder may work for long between statements. Keep-alives free the lock if its host vanishes.
_HOLD = """
SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL tcp_keepalives_idle = 10;
SET LOCAL tcp_keepalives_interval = 5; SET LOCAL tcp_keepalives_count = 3
"""
# What a failure goes back to. It comes after the lock, which therefore stays.
_MARK = "SAVEPOINT locked"
# The session holds the lock from one transaction to the next, within this one message. A failed
# COMMIT would give the session back to the pooler with the lock, so `exit_on_error` ends it.
_HAND_ON = f"""
SET LOCAL exit_on_error = on; SELECT pg_advisory_lock({_KEY});
COMMIT AND CHAIN; {{settings}}; {_HOLD};
SELECT pg_advisory_xact_lock({_KEY}); SELECT pg_advisory_unlock({_KEY}); {_MARK}
"""

_thread = local()


def try_lock(session: Session) -> bool:
    if not session.execute(f"{_TRY}; {_HOLD}; {_MARK}").rowcount:
        return False
    session.holds_lock = True
    _thread.holder = os.getpid(), session
    return True


def idle_holder(server: Server) -> Session | None:
    """The session in which this thread holds a lock, if it has that login and is free to use."""
    process, session = getattr(_thread, "holder", (None, None))
    if session is None or process != os.getpid() or session.in_use:
        return None
    sound = session.pgconn.transaction_status == TransactionStatus.INTRANS
    return session if sound and session.server.parameters == server.parameters else None


@contextmanager
def keeping_lock(session: Session) -> Iterator[None]:
    """A failure undoes what the session has not committed, and does not cost it the lock."""
    was_sound = session.pgconn.transaction_status == TransactionStatus.INTRANS
    try:
        yield
    except BaseException:
        if session.holds_lock and was_sound:
            try:
                session.execute(f"ROLLBACK TO {_MARK}")
            except BaseException:
                session.close()  # or a later commit would take half of this one along
        raise


def commit_and_continue(session: Session) -> None:
    """Commit durably, and start another transaction that has the lock if this one had."""
    statements = _HAND_ON if session.holds_lock else "COMMIT AND CHAIN; {settings}"
    try:
        session.execute(statements.format(settings=session.server.settings))
    except BaseException:
        session.close()  # the session may be left holding the lock
        raise


def unlock(session: Session) -> None:
    """Ending the session frees the lock as well, so this cannot fail what was committed."""
    session.holds_lock = False
    _thread.holder = None, None
    with suppress(psycopg.Error):
        session.rollback()
        return
    session.close()
