"""How other systems say that a memory no longer holds: an end, a status or a soft deletion.

Their keys are ordinary words too, as in `"state": "Texas"`, so no value is an error here.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from enum import Enum
from numbers import Real
from typing import Any

from phase_memory.formats import values
from phase_memory.formats.layout import STATE_FIELDS, Found, fold
from phase_memory.model.errors import InvalidInput

_RETIRED_STATUSES = frozenset(
    {
        *("deleted", "softdeleted", "removed", "trashed", "erased", "purged", "forgotten"),
        *("archived", "paused", "inactive", "expired", "tombstoned"),
        *("invalid", "invalidated", "superseded", "retracted", "revoked"),
    }
)
_LAST_DAY_KEYS = ("expirationdate", "expirydate", "validuntil", "validto", "validthrough")
# As MongoDB, Firestore, protobuf and Go's sql.NullTime wrap a time.
_TIME_KEYS = ("$date", "$numberLong", "seconds", "_seconds", "Time")
_SMALLEST_TIMESTAMP = 1e8  # 1973; a smaller number is a count or a duration
_TIMESTAMP = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR = re.compile(r"(?<!\d)(19[7-9]\d|2\d\d\d)(?!\d)")


def is_retired(found: Found) -> bool:
    return any(retires(field, value) for field in STATE_FIELDS for _, value in found.get(field, ()))


def retires(field: str, value: Any) -> bool:
    """Whether this value of one of the `STATE_FIELDS` takes its record out of use."""
    if field == "status":
        return any(map(_is_retired_status, values.read_list(value)))
    flag = values.as_flag(value)
    if field == "active":
        return flag is False and str(value).strip() != ""  # an empty cell says nothing
    if flag is not None:
        return flag
    time = as_time(value)
    return time is not None and time.year < date.max.year  # tables use the last year for "never"


def _is_retired_status(value: Any) -> bool:
    status = value.value if isinstance(value, Enum) else value
    with suppress(InvalidInput):
        # A dumped enum has its class in front, as in "MemoryState.deleted".
        return fold(values.read_word(status).split("state.")[-1]) in _RETIRED_STATUSES
    return False


def as_time(value: Any) -> datetime | None:
    """None for a value that is no time. A date in an unknown format is the start of its year."""
    for key in _TIME_KEYS:
        if isinstance(value, Mapping) and key in value:
            value = value[key]
    if isinstance(value, str) and _TIMESTAMP.fullmatch(value):
        value = float(value)
    with suppress(InvalidInput, OverflowError):
        if isinstance(value, Real):
            number = float(value)
            return values.read_time(number) if number >= _SMALLEST_TIMESTAMP else None
        return values.read_time(value)
    year = _YEAR.search(value) if isinstance(value, str) else None
    return datetime(int(year[0]), 1, 1, tzinfo=UTC) if year else None


def end(path: str, value: Any, time: datetime) -> datetime:
    """When an end that is read as `time` comes. A last day, such as mem0's, is still valid."""
    if fold(path).endswith(_LAST_DAY_KEYS):
        with suppress(ValueError, OverflowError):
            date.fromisoformat(str(value).strip())
            return time + timedelta(days=1)
    return time
