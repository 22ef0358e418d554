"""A `Row` as the table has it, and writing rows: a few in one statement, and many with COPY."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from hashlib import sha256
from itertools import chain, islice
from typing import Any, TypeVar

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

_FEW, _BATCH = 32, 5000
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


def write(session: Session, put: Iterable[Row], remove: Iterable[Address]) -> None:
    for addresses in _batches(remove):
        session.execute(_DELETE, _columns([*map(key, address)] for address in addresses))
    for rows in _batches(map(_encode, put)):  # kept `Row`s would set off the garbage collector
        latest = {fields[:4]: fields for fields in rows}
        if len(latest) <= _FEW:
            statement = _REPLACE.format(values=", ".join([_VALUES] * len(latest)))
            session.execute(statement, [*_columns(latest), *chain(*latest.values())])
        else:
            session.execute(_DELETE, _columns(latest))
            _copy(session, latest.values())


def _copy(session: Session, rows: Collection[Fields]) -> None:
    with session.cursor().copy("COPY rows FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(_TYPES)
        for fields in rows:
            copy.write_row(fields)


def _encode(row: Row) -> Fields:
    shelf, graph, tenant, id, body, position, group, kind, revision, stored_at = row
    address, long = [shelf.encode(), graph.encode(), tenant.encode(), id.encode()], None
    if max(map(len, address)) > _LONGEST_KEY:
        address, long = [*map(key, row.address)], address
    return (*address, body, position, group.encode(), kind.encode(), revision, stored_at, long)


def _columns(keys: Iterable[Sequence[bytes]]) -> list[list[bytes]]:
    return [list(column) for column in zip(*keys, strict=True)]


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _BATCH)), [])
