"""A phase-memory store and verifiable log in PostgreSQL."""

from phase_memory_postgres.sink import PostgresSink
from phase_memory_postgres.store import PostgresStore

__all__ = ["PostgresSink", "PostgresStore"]
