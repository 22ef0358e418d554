"""Turning Python objects into plain JSON values, so that no text can hide from the scrubber."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any
from uuid import UUID

from phase_memory import _kernels
from phase_memory.formats.json_text import TOO_DEEP, Mended, check_room, mend_text
from phase_memory.formats.values import read_string
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH

Place = Callable[[int], str]
"""Names a record, given its position, for an error message."""

_BATCH = 4096
_SMALL = 1 << 14  # characters, among which the longest text is not worth finding


class Unreadable(dict[Any, Any]):
    """A record that cannot be parsed or made plain. The reader raises its `error`."""

    def __init__(self, record: Mapping[Any, Any], error: InvalidInput) -> None:
        super().__init__(record)
        self.error = error


def among(positions: Sequence[int], place: Place) -> Place:
    """Names the records of a batch that was taken from `positions`."""
    return lambda position: place(positions[position])


def take_apart(records: Sequence[Any], place: Place) -> tuple[list[Any], list[str], list[str]]:
    """The records as plain JSON, every text in them, and the key that holds each text."""
    plain = list(records)
    check_room(256 * len(plain))
    if (leaves := _kernels.active.leaves(plain, MAX_DEPTH)) is None:
        for position, record in enumerate(plain):
            try:
                plain[position] = as_plain(record)
            except InvalidInput as error:
                raise error.at(place(position)) from None
        leaves = _kernels.active.leaves(plain, MAX_DEPTH)
        assert leaves is not None
    # For whatever is done to the texts next. One text can be dense with things to scrub.
    size = sum(map(len, texts := leaves[0]))
    longest = max(map(len, texts)) if size > _SMALL else size
    check_room(64 * len(texts) + 4 * size + 20 * longest)
    return plain, *leaves


def copy_records(records: Sequence[Any], place: Place) -> list[Any]:
    """Plain copies that share nothing mutable with `records`."""
    copies = []
    for start in range(0, len(records), _BATCH):
        batch = range(len(records))[start : start + _BATCH]
        plain, texts, _ = take_apart(records[start : batch.stop], among(batch, place))
        copies += _kernels.active.rebuild(plain, texts)
    return copies


def is_plain(records: Sequence[Any]) -> bool:
    batches = (list(records[at : at + _BATCH]) for at in range(0, len(records), _BATCH))
    return all(_kernels.active.leaves(batch, MAX_DEPTH) is not None for batch in batches)


def plain_records(records: Sequence[Any], *, strict: bool) -> list[Any]:
    """Plain copies, which are `Mended` where half a character was replaced.

    If `strict`, a record that cannot be made plain is `Unreadable`. Otherwise it stays as it is,
    and fails only if it is to be shown.
    """

    def plain(record: Any) -> Any:
        if not isinstance(record, Mapping) or isinstance(record, Unreadable):
            return record
        record = record.original if isinstance(record, Mended) else record
        with suppress(InvalidInput):
            return as_plain(record)
        try:
            mended = as_plain(record, read_text=mend_text)
        except InvalidInput as error:
            return Unreadable(record, error) if strict else record
        return Mended(mended, as_plain(record, read_text=str.__str__))

    return list(map(plain, records))


def as_plain(
    value: Any, levels_left: int = MAX_DEPTH, read_text: Callable[[str], str] = read_string
) -> Any:
    if isinstance(value, Enum):
        value = value.value
    if hasattr(value, "tolist"):  # NumPy arrays and scalars
        value = value.tolist()
    match value:
        case None | bool():
            return value
        case str():
            return read_text(value)
        case Integral() if int(value).bit_length() > 4096:
            raise InvalidInput("holds an integer too long to write; make it a string")
        case Integral():
            return int(value)
        case Real():
            return float(value)
        case date() | time():
            return value.isoformat()
        case UUID() | Decimal() | PurePath():
            return read_text(str(value))
        case Mapping() | list() | tuple() | set() | frozenset() if levels_left == 0:
            raise InvalidInput(TOO_DEEP)
        case Mapping():
            members = {
                str(as_plain(k, 1, read_text)): as_plain(v, levels_left - 1, read_text)
                for k, v in value.items()
            }
            if len(members) < len(value):
                raise InvalidInput("has two keys that are the same in JSON; rename one")
            return members
        case list() | tuple():
            return [as_plain(item, levels_left - 1, read_text) for item in value]
        case set() | frozenset():
            return sorted((as_plain(item, levels_left - 1, read_text) for item in value), key=str)
    raise InvalidInput(
        f"holds a value of type {type(value).__name__}, which cannot be scrubbed; "
        "convert it to JSON types"
    )


def rename(
    records: list[Any], handles: Sequence[tuple[str, ...]], names: dict[str, str], place: Place
) -> list[Any]:
    """In each record, replace every string that is one of its `handles` and is in `names`."""
    if not names:
        return records
    for at, own in enumerate(handles):
        if renamed := {handle: names[handle] for handle in own if handle in names}:
            plain, texts, _ = take_apart([records[at]], among([at], place))
            (records[at],) = _kernels.active.rebuild(plain, [renamed.get(t, t) for t in texts])
    return records


def spare(spared: list[Any], original: Any, scrubbed: Any) -> Any:
    """`scrubbed`, with those very objects of `original` put back."""
    if any(original is each for each in spared):
        return original
    if isinstance(original, dict):
        members = zip(original.values(), scrubbed.items(), strict=True)
        return {key: spare(spared, was, clean) for was, (key, clean) in members}
    if isinstance(original, list):
        return [spare(spared, *pair) for pair in zip(original, scrubbed, strict=True)]
    return scrubbed
