"""Reading what the sieve copied out of records, with the code that reads a whole record.

A projection that cannot be read gives None: its records must go to the reader, which says why.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import orjson

from phase_memory.formats.fields import CLASS_READERS, read_sources
from phase_memory.formats.layout import LINEAGE_FIELDS, Found
from phase_memory.model.cached import Memo
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass, Source

T = TypeVar("T")


def _reader(fields: tuple[str, ...], read: Callable[[Found], T]) -> Callable[[bytes], T]:
    """`read` as a function of the lines of a projection that hold `fields`."""

    def read_lines(lines: bytes) -> T:
        found: Found = {}
        for field, line in zip(fields, lines.split(b"\n"), strict=False):
            if line:
                found[field] = stated = []
                for value in orjson.loads(b"[%b]" % line):
                    stated.append(("", value))
        return read(found)

    return read_lines


# Classes are many, but mostly other combinations of the same few parts.
_PARTS: list[Memo[bytes, Any]] = [Memo(_reader(*each)) for each in CLASS_READERS.items()]
_labels, _zone, _tenant, _secret, _approval = _PARTS
_sources = _reader(LINEAGE_FIELDS, read_sources)


def _read_projection(projection: bytes) -> NodeClass | None:
    labels, label, zone, tenant, user_id, secret, approval = projection.split(b"\n")
    try:
        return NodeClass(
            _labels[labels + b"\n" + label],
            _zone[zone],
            _tenant[tenant + b"\n" + user_id],
            _secret[secret],
            _approval[approval],
        )
    except InvalidInput:
        return None


def _read_lineage(lineage: bytes) -> tuple[Source, ...] | None:
    try:
        return _sources(lineage)
    except InvalidInput:
        return None


read_projection = Memo(_read_projection).__getitem__
read_lineage = Memo(_read_lineage).__getitem__
