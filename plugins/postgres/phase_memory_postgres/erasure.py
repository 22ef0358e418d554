"""Dropping deleted rows from the table's files, and knowing whether that worked.

A plain VACUUM leaves their bytes in the pages. CLUSTER writes new files like VACUUM FULL, and can
run in the transaction that holds the lock. It silently copies what an older one might still read.
"""

import time

from psycopg.errors import InsufficientPrivilege

from phase_memory_postgres.lock import commit_and_continue
from phase_memory_postgres.server import Session

_READERS_WAIT_SECONDS = 1.0

_NOW = "SELECT pg_current_xact_id()::xid::text, pg_relation_filenode('rows')"
_OLDER_READERS = """
SELECT 1 FROM pg_stat_activity
WHERE datname = current_database() AND backend_type <> 'autovacuum worker'
AND age(backend_xmin) >= age(%s::xid)
"""
# A rewrite sets `relfrozenxid` to the transaction before which it kept no deleted row.
_REWRITTEN = """
SELECT 1 FROM pg_class
WHERE oid = 'rows'::regclass AND age(relfrozenxid) < age(%s::xid) AND relfilenode <> %s::oid
"""


def rewrite_table(session: Session) -> bool:
    """True if the table now lies in new files that hold no row which was deleted before."""
    now, old_file = session.execute(_NOW).fetchall()[0]
    commit_and_continue(session)  # or our own transaction would be an older one
    try:
        with session.transaction():  # a savepoint, so that a failure does not cost the lock
            if not _outwait_readers(session, now):
                return False  # such as a running pg_dump; a rewrite would stall others for nothing
            session.execute("SET LOCAL enable_seqscan = on; CLUSTER rows USING rows_pkey")
    except InsufficientPrivilege:  # the table is not the role's own
        return False
    commit_and_continue(session)
    return bool(session.execute(_REWRITTEN, [now, old_file]).rowcount)


def _outwait_readers(session: Session, now: str) -> bool:
    deadline = time.monotonic() + _READERS_WAIT_SECONDS
    while session.execute(_OLDER_READERS, [now]).rowcount:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
        session.execute("SELECT pg_stat_clear_snapshot()")  # a transaction caches that view
    return True
