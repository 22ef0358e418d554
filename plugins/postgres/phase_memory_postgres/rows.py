"""A `Row` as the table has it, and writing rows: a few in one statement, and many with COPY."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from hashlib import sha256
from itertools import chain, islice
from typing import Any, TypeVar

from psycopg.adapt import PyFormat

from phase_memory.ports import Address, Row
from phase_memory_postgres.server import Session

T = TypeVar("T")
Fields = tuple[Any, ...]

_TYPES = [*["bytea"] * 5, "int8", "bytea", "bytea", "int8", "int8", "bytea[]"]
_VALUES = f"({', '.join(f'%b::{each}' for each in _TYPES)})"
_DELETE = """
DELETE FROM rows WHERE ctid = ANY(ARRAY(
    SELECT (SELECT ctid FROM rows WHERE (shelf, graph, tenant, id) = (s, g, t, i))
    FROM unnest(%b::bytea[], %b::bytea[], %b::bytea[], %b::bytea[]) AS key(s, g, t, i)
))
"""
# The count makes the deletion come first. ON CONFLICT would need the right to UPDATE.
_REPLACE = f"""
WITH gone AS ({_DELETE} RETURNING 1)
INSERT INTO rows SELECT * FROM (VALUES {{values}}) AS new WHERE (SELECT count(*) FROM gone) >= 0
"""
_EMPTY = """
SELECT * FROM unnest(%b::bytea[], %b::bytea[], %b::bytea[]) AS scope(s, g, t)
WHERE (SELECT 1 FROM rows WHERE (shelf, graph, tenant) = (s, g, t) LIMIT 1) IS NULL
"""

_FEW, _MANY, _BATCH = 32, 1000, 5000
_LONGEST_KEY = 500
_as_row = partial(tuple.__new__, Row)


def key(name: str) -> bytes:
    """An index entry has at most 2,704 bytes, so a long name is cut, and ends in its digest."""
    whole = name.encode()
    return whole if len(whole) <= _LONGEST_KEY else whole[:_LONGEST_KEY] + sha256(whole).digest()


def decode(fields: Fields) -> Row:
    shelf, graph, tenant, id, body, position, group, kind, revision, stored_at, long = fields
    if long:
        shelf, graph, tenant, id = long
    address = shelf.decode(), graph.decode(), tenant.decode(), id.decode()
    row: Row = _as_row(
        (*address, body, position, group.decode(), kind.decode(), revision, stored_at)
    )
    return row


class _FreeKeys:
    """The keys that one commit knows to have no row. Only the lock's holder writes, so that lasts.

    A scope is a shelf, a graph and a tenant. The server is asked about each only once.
    """

    def __init__(self) -> None:
        self._asked: set[Fields] = set()
        self._used: dict[Fields, set[bytes]] = {}
        """For each scope that was empty, the ids that the commit has written to it."""

    def find_empty_scopes(self, session: Session, rows: Iterable[Fields]) -> None:
        if scopes := {fields[:3] for fields in rows} - self._asked:
            self._asked |= scopes
            for scope in session.execute(_EMPTY, _columns(scopes), binary=True).fetchall():
                self._used[scope] = set()

    def take(self, rows: Iterable[Fields], others: list[Fields]) -> Iterator[Fields]:
        """Yields the rows whose keys were free, and adds the rest to `others`."""
        for fields in rows:
            used = self._used.get(fields[:3])
            if used is None or fields[3] in used:
                others.append(fields)
            else:
                used.add(fields[3])
                yield fields


def write(session: Session, put: Iterable[Row], remove: Iterable[Address]) -> None:
    """A row that can replace none goes out as it is made, so the server works while we do."""
    for addresses in _batches(remove):
        session.execute(_DELETE, _columns([*map(key, address)] for address in addresses))
    free = _FreeKeys()
    for rows in _batches(map(_encode, put)):  # kept `Row`s would set off the garbage collector
        unknown: list[Fields] = []
        _copy(session, free.take(rows, unknown))
        if len(unknown) >= _MANY:
            free.find_empty_scopes(session, unknown)
            rows, unknown = iter(unknown), []
            _copy(session, free.take(rows, unknown))
        if unknown:
            _replace(session, unknown)


def _replace(session: Session, rows: list[Fields]) -> None:
    latest = {fields[:4]: fields for fields in rows}
    if len(latest) <= _FEW:
        statement = _REPLACE.format(values=", ".join([_VALUES] * len(latest)))
        session.execute(statement, [*_columns(latest), *chain(*latest.values())])
    else:
        session.execute(_DELETE, _columns(latest))
        _copy(session, iter(latest.values()))


def _copy(session: Session, rows: Iterator[Fields]) -> None:
    if (first := next(rows, None)) is None:
        return
    cursor = session.cursor()
    # For a column of the type `bytea`, psycopg would choose a dumper that is written in Python.
    cursor.adapters.register_dumper(None, cursor.adapters.get_dumper(bytes, PyFormat.BINARY))
    with cursor.copy("COPY rows FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(_TYPES)
        for fields in chain([first], rows):
            copy.write_row(fields)


def _encode(row: Row) -> Fields:
    shelf, graph, tenant, id, body, position, group, kind, revision, stored_at = row
    address, long = (shelf.encode(), graph.encode(), tenant.encode(), id.encode()), None
    if len(b"".join(address)) > _LONGEST_KEY and max(map(len, address)) > _LONGEST_KEY:
        address, long = (key(shelf), key(graph), key(tenant), key(id)), [*address]
    return (*address, body, position, group.encode(), kind.encode(), revision, stored_at, long)


def _columns(keys: Iterable[Sequence[bytes]]) -> list[list[bytes]]:
    return [list(column) for column in zip(*keys, strict=True)]


def _batches(items: Iterable[T]) -> Iterator[Iterator[T]]:
    """Each must be used up before the next."""
    remaining = iter(items)
    return (chain([first], islice(remaining, _BATCH - 1)) for first in remaining)
