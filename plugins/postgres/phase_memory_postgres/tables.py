"""Making the tables on first use, and refusing those of another format."""

from collections.abc import Sequence
from typing import Any

from phase_memory_postgres.server import Session, Unusable

FORMAT_VERSION = 1
LOCK_CLASS = int.from_bytes(b"PhMe")
"""The first half of each advisory lock's key."""

Statement = tuple[str, Sequence[Any]]

# Read from the catalogue itself: `to_regclass` can answer from a cache that predates our wait.
_EXISTS = "SELECT 1 FROM pg_tables WHERE schemaname = %s AND tablename = 'formats'"


def create(session: Session, schema: str, part: str, statements: Sequence[Statement]) -> None:
    """Run the statements unless `part` exists. Hosts that start together take turns."""
    if exists(session, schema, part):
        return
    session.execute("SELECT pg_advisory_xact_lock(%s, 0)", [LOCK_CLASS])
    if exists(session, schema, part):
        return
    # IF NOT EXISTS would ask for the right to make a schema even where there is one.
    if not session.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [schema]).rowcount:
        session.execute(f'CREATE SCHEMA "{schema}"')
    session.execute("CREATE TABLE IF NOT EXISTS formats (part text PRIMARY KEY, version int)")
    session.execute("INSERT INTO formats VALUES (%s, %s)", [part, FORMAT_VERSION])
    for statement, values in statements:
        session.execute(statement, values or None)


def exists(session: Session, schema: str, part: str) -> bool:
    if not session.execute(_EXISTS, [schema]).rowcount:
        return False
    found = session.execute("SELECT version FROM formats WHERE part = %s", [part]).fetchone()
    if found and found[0] != FORMAT_VERSION:
        problem = f"has format {found[0]}, and this release reads format {FORMAT_VERSION}"
        raise Unusable(f"its {part} {problem}; upgrade the plugin")
    return found is not None
