"""Turning Python objects into plain JSON values, so that no text can hide from the scrubber."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any
from uuid import UUID

from phase_memory import _kernels
from phase_memory.formats.json_text import TOO_DEEP
from phase_memory.formats.values import read_string
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH

Place = Callable[[int], str]
"""Names a record, given its position, for an error message."""

_BATCH = 4096


def among(positions: Sequence[int], place: Place) -> Place:
    """Names the records of a batch that was taken from `positions`."""
    return lambda position: place(positions[position])


def take_apart(records: Sequence[Any], place: Place) -> tuple[list[Any], list[str], list[str]]:
    """The records as plain JSON, every text in them, and the key that holds each text."""
    plain = list(records)
    if (leaves := _kernels.active.leaves(plain, MAX_DEPTH)) is None:
        for position, record in enumerate(plain):
            try:
                plain[position] = as_plain(record)
            except InvalidInput as error:
                raise error.at(place(position)) from None
        leaves = _kernels.active.leaves(plain, MAX_DEPTH)
        assert leaves is not None
    return plain, *leaves


def copy_records(records: Sequence[Any], place: Place) -> list[Any]:
    """Plain copies that share nothing mutable with `records`."""
    copies = []
    for start in range(0, len(records), _BATCH):
        batch = range(len(records))[start : start + _BATCH]
        plain, texts, _ = take_apart(records[start : batch.stop], among(batch, place))
        copies += _kernels.active.rebuild(plain, texts)
    return copies


def as_plain(value: Any, levels_left: int = MAX_DEPTH) -> Any:
    if isinstance(value, Enum):
        value = value.value
    if hasattr(value, "tolist"):  # NumPy arrays and scalars
        value = value.tolist()
    match value:
        case None | bool():
            return value
        case str():
            return read_string(value)
        case Integral() if int(value).bit_length() > 4096:
            raise InvalidInput("holds an integer too long to write; make it a string")
        case Integral():
            return int(value)
        case Real():
            return float(value)
        case date() | time():
            return value.isoformat()
        case UUID() | Decimal() | PurePath():
            return read_string(str(value))
        case Mapping() | list() | tuple() | set() | frozenset() if levels_left == 0:
            raise InvalidInput(TOO_DEEP)
        case Mapping():
            members = {str(as_plain(k, 1)): as_plain(v, levels_left - 1) for k, v in value.items()}
            if len(members) < len(value):
                raise InvalidInput("has two keys that are the same in JSON; rename one")
            return members
        case list() | tuple():
            return [as_plain(item, levels_left - 1) for item in value]
        case set() | frozenset():
            return sorted((as_plain(item, levels_left - 1) for item in value), key=str)
    raise InvalidInput(
        f"holds a value of type {type(value).__name__}, which cannot be scrubbed; "
        "convert it to JSON types"
    )
