"""Reading what the sieve copied out of records, with the code that reads a whole record.

A projection that cannot be read gives None: its records must go to the reader, which says why.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import orjson

from phase_memory.formats.fields import CLASS_READERS, read_sources
from phase_memory.formats.layout import LINEAGE_FIELDS, Found
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass, Source

T = TypeVar("T")

_remembered = lru_cache(maxsize=1 << 14)


def _reader(fields: tuple[str, ...], read: Callable[[Found], T]) -> Callable[..., T]:
    """`read` as a function of the lines of a projection that hold `fields`."""

    def read_lines(*lines: bytes) -> T:
        found: Found = {}
        for field, line in zip(fields, lines, strict=False):
            if line:
                found[field] = stated = []
                for value in orjson.loads(b"[%b]" % line):
                    stated.append(("", value))
        return read(found)

    return read_lines


# Classes are many, but mostly other combinations of the same few parts.
_PARTS: list[Callable[..., Any]] = [_remembered(_reader(*each)) for each in CLASS_READERS.items()]
_labels, _zone, _tenant, _secret, _approval = _PARTS
_sources = _reader(LINEAGE_FIELDS, read_sources)


@_remembered
def read_projection(projection: bytes) -> NodeClass | None:
    labels, label, zone, tenant, user_id, secret, approval = projection.split(b"\n")
    try:
        return NodeClass(
            _labels(labels, label),
            _zone(zone),
            _tenant(tenant, user_id),
            _secret(secret),
            _approval(approval),
        )
    except InvalidInput:
        return None


@_remembered
def read_lineage(lineage: bytes) -> tuple[Source, ...] | None:
    try:
        return _sources(*lineage.split(b"\n"))
    except InvalidInput:
        return None
