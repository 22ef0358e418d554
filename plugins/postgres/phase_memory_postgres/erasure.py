"""Dropping deleted rows from the table's files, and knowing whether that worked.

A plain VACUUM leaves their bytes in the pages. VACUUM FULL writes new files, but silently copies
what an older transaction might still read, and silently skips a table that is not the role's own.
"""

import time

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
    deadline = time.monotonic() + _READERS_WAIT_SECONDS
    while session.execute(_OLDER_READERS, [now]).rowcount:
        if time.monotonic() > deadline:
            return False  # such as a running pg_dump; a rewrite would stall the others for nothing
        time.sleep(0.02)
    session.execute("VACUUM FULL rows")
    return bool(session.execute(_REWRITTEN, [now, old_file]).rowcount)
