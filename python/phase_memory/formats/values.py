"""Reading one field's value, as programs write it and as people type it.

Each reader raises `InvalidInput` with the problem alone; its caller adds the field and place.
"""

import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime
from numbers import Integral
from typing import Any, TypeVar
from uuid import UUID

import orjson

from phase_memory.formats.json_text import TOO_DEEP
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_LABELS
from phase_memory.model.node import PHASES, SCRUBBED_LABEL

T = TypeVar("T")

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", ""), False),
}
_CONTROL = re.compile("[\x01-\x08\x0e-\x1f\x7f]")
# What Unicode calls default ignorable, and NUL.
_INVISIBLE = re.compile(
    "[\0\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e0fff]"
)
_LABEL_SEPARATOR = re.compile(r"""[,;|\t-\r\x85\u2028\u2029、]|["']\s+["']""")
_CLEAN_LABEL = re.compile(r"(?!.*redacted:)[a-z0-9_.:/-]+")
_LIST_SYNTAX = "()[]{}\"'`“”‘’«»\\ \t"  # around the items of a list that was saved as a string
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_MILLISECONDS_FROM = 1e11  # as seconds, the year 5138; as milliseconds, 1973


def read_field(read: Callable[[Any], T], value: Any, field: str) -> T:
    try:
        return read(value)
    except InvalidInput as error:
        raise InvalidInput(error.problem, field=field) from None
    except RecursionError:
        raise InvalidInput(TOO_DEEP, field=field) from None


def read_string(value: Any) -> str:
    if not isinstance(value, str):
        raise _wrong_type("a string", value)
    if not value.isascii() and _LONE_SURROGATE.search(value):
        raise InvalidInput("holds half of a surrogate pair; repair the text's encoding")
    return str.__str__(value)  # the characters, whatever a subclass would print


def read_name(value: Any) -> str:
    """An id or a tenant, which is compared exactly."""
    if type(value) is str and value.isascii() and value:
        return value
    if isinstance(value, Integral | UUID) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))  # as data frames save a column of integers that has gaps
    if not (name := read_string(value)):
        raise InvalidInput("is empty; give a name, or null for none")
    return name


def read_list(value: Any) -> list[Any]:
    """A list, where a single item stands for a list of one."""
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def read_word(value: Any) -> str:
    """A label or a zone, in the form in which they are compared."""
    if type(value) is str and value.isascii() and value.isprintable():
        return value.strip().lower()
    word = _INVISIBLE.sub("", read_string(value)).strip()
    if _CONTROL.search(word):
        raise InvalidInput("holds a control character, such as a colour code; remove it")
    # NFKC rather than NFC, so that full-width letters cannot hide a restriction.
    word = unicodedata.normalize("NFKD", word).casefold()
    # A Turkish locale gives the capital I a dot, and takes the small one's away.
    return unicodedata.normalize("NFKC", word.replace("i\u0307", "i").replace("ı", "i"))


def read_labels(value: Any) -> frozenset[str]:
    if type(value) is list and len(value) <= MAX_LABELS:
        try:
            if all(map(_CLEAN_LABEL.fullmatch, value)):
                return frozenset(value)
        except TypeError:
            pass
    with suppress(ValueError):
        while isinstance(value, str) and value.lstrip().startswith(("[", '"')):
            value = orjson.loads(value)
    labels: set[str] = set()
    for item in read_list(value):
        for part in () if item is None else _LABEL_SEPARATOR.split(read_word(item)):
            labels.add(part.strip().strip(_LIST_SYNTAX).lstrip("#" + _LIST_SYNTAX))
            if len(labels) > MAX_LABELS:
                raise InvalidInput(f"has more than {MAX_LABELS} labels, which is the limit")
    if any("redacted:" in label for label in labels):
        labels.add(SCRUBBED_LABEL)
    return frozenset(labels - {""})


def read_approval(value: Any) -> str | None:
    return None if value is False else read_string(value).strip() or None


def read_flag(value: Any) -> bool:
    flag = value if type(value) is bool else _FLAGS.get(str(value).strip().lower())
    if flag is None:
        raise InvalidInput("must be true or false")
    return flag


def read_score(value: Any) -> float:
    if isinstance(value, str) and not value:
        return 0.0
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and math.isfinite(score := float(value)):
            return score
    raise InvalidInput("must be a finite number, such as 0.8")


def read_phase(value: Any) -> str:
    phase = read_word(value).replace("stabilised", "stabilized")
    if phase not in PHASES:
        raise InvalidInput(f"must be one of {', '.join(PHASES)}")
    return phase


def read_time(value: Any) -> datetime | None:
    """ISO 8601 or Unix time. A time with no offset is UTC."""
    if value == "":
        return None
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, int | float) and not isinstance(value, bool):
            return datetime.fromtimestamp(value / (1000 if value > _MILLISECONDS_FROM else 1), UTC)
        if isinstance(value, str | date):
            time = datetime.fromisoformat(str(value).strip().upper().removesuffix(" UTC"))
            return time if time.tzinfo else time.replace(tzinfo=UTC)
    raise InvalidInput("must be an RFC 3339 time, such as 2027-01-31T09:00:00Z")


def write_time(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def _wrong_type(wanted: str, value: Any) -> InvalidInput:
    return InvalidInput(f"must be {wanted}, not {type(value).__name__}")
