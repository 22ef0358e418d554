"""Reading one field's value, as programs write it and as people type it.

Each reader raises `InvalidInput` with the problem alone; its caller adds the field and place.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from enum import Enum
from numbers import Integral
from typing import Any, TypeVar
from uuid import UUID

import orjson

from phase_memory.formats.json_text import TOO_DEEP
from phase_memory.model.errors import InvalidInput
from phase_memory.model.invisible import INVISIBLE
from phase_memory.model.limits import MAX_LABELS
from phase_memory.model.node import PHASES, SCRUBBED_LABEL

T = TypeVar("T")

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0", "0.0", ""), False),
}
_CONTROL = re.compile("[\x01-\x08\x0e-\x1f\x7f]")
_INVISIBLE = re.compile("[\0" + "".join(f"{first:c}-{last:c}" for first, last in INVISIBLE) + "]")
_LABEL_SEPARATOR = re.compile(r"""[,;|\t-\r\x85\u2028\u2029、]|["']\s+["']""")
_CLEAN_LABEL = re.compile(r"(?!.*redacted:)[a-z0-9_.:/-]+")
_LIST_SYNTAX = "()[]{}\"'`“”‘’«»\\ \t"  # around the items of a list that was saved as a string
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_MILLISECONDS_FROM = 1e11  # as seconds, the year 5138; as milliseconds, 1973
_LAST_TIME = datetime.max.replace(tzinfo=UTC)
_UNSET_TIME = re.compile(r"(0|-1)(\.0+)?|000[01]-\d\d-\d\d([T ].*)?")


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


def _is_clean_list(value: Any) -> bool:
    """Whether these are labels that reading would leave as they are, as most are."""
    is_short_list = type(value) is list and len(value) <= MAX_LABELS
    try:
        return is_short_list and all(map(_CLEAN_LABEL.fullmatch, value))
    except TypeError:
        return False


def read_labels(value: Any) -> frozenset[str]:
    if _is_clean_list(value):
        return frozenset(value)
    labels: set[str] = set()
    for item in read_list(_decoded(value)):
        for label in () if item is None else _labels_in(item):
            labels.add(label)
            if len(labels) > MAX_LABELS:
                raise InvalidInput(f"has more than {MAX_LABELS} labels, which is the limit")
    if any("redacted:" in label for label in labels):
        labels.add(SCRUBBED_LABEL)
    return frozenset(labels - {""})


def read_tags(value: Any) -> frozenset[str]:
    """As labels, but from any value, since tags were not written for us."""
    if _is_clean_list(value):
        return frozenset(value)
    texts = (_LONE_SURROGATE.sub("", _CONTROL.sub(" ", text)) for text in _tag_texts(value))
    return frozenset(tag for text in texts for tag in _labels_in(text) if tag)


def _tag_texts(value: Any) -> Iterator[str]:
    """The strings and integers at any depth, and keys that are set, as in `{"hr": true}`."""
    waiting = [value]
    seen: dict[int, Any] = {}  # a list can hold itself
    while waiting:
        item = _decoded(waiting.pop())
        if isinstance(item, Enum):
            waiting.append(item.value)
        elif isinstance(item, str):
            yield item
        elif type(item) is int and abs(item) < 2**63:
            yield str(item)
        elif id(item) not in seen:
            seen[id(item)] = item
            if isinstance(item, Mapping):
                waiting += (key for key, each in item.items() if _is_set(each))
                waiting += item.values()
            elif isinstance(item, list | tuple | set | frozenset):
                waiting += item
            elif hasattr(item, "tolist"):  # NumPy's arrays and numbers
                waiting.append(item.tolist())


def _is_set(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value) or as_flag(value) is True


def _decoded(value: Any) -> Any:
    """A list that was saved as a string of JSON, once or several times."""
    with suppress(ValueError):
        while isinstance(value, str) and value.lstrip().startswith(("[", '"')):
            value = orjson.loads(value)
    return value


def _labels_in(text: Any) -> Iterator[str]:
    for part in _LABEL_SEPARATOR.split(read_word(text)):
        yield part.strip().strip(_LIST_SYNTAX).lstrip("#" + _LIST_SYNTAX)


def read_approval(value: Any) -> str | None:
    return None if value is False else read_string(value).strip() or None


def read_flag(value: Any) -> bool:
    flag = value if type(value) is bool else _FLAGS.get(str(value).strip().lower())
    if flag is None:
        raise InvalidInput("must be true or false")
    return flag


def as_flag(value: Any) -> bool | None:
    """None for a value that is not a flag."""
    with suppress(ValueError):
        if not isinstance(value, Mapping | list | tuple):
            return read_flag(value)
    return None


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
    """ISO 8601 or Unix time. A time with no offset is UTC.

    None for what programs write in place of no time: 0, -1 and the year 1, as numbers or as dates.
    """
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, int | float) and not isinstance(value, bool):
            if value <= 0 and math.isfinite(value):
                return None
            return datetime.fromtimestamp(value / (1000 if value > _MILLISECONDS_FROM else 1), UTC)
        if isinstance(value, str | date):
            text = str(value).strip().upper().removesuffix(" UTC")
            if not text or _UNSET_TIME.fullmatch(text):
                return None
            time = datetime.fromisoformat(text)
            time = time if time.tzinfo else time.replace(tzinfo=UTC)
            return None if time.year == 1 or -1 <= time.timestamp() <= 0 else time
    raise InvalidInput("must be an RFC 3339 time, such as 2027-01-31T09:00:00Z")


def write_time(time: datetime) -> str:
    time = min(time, _LAST_TIME)  # west of Greenwich, the year 9999 ends beyond it
    return time.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def _wrong_type(wanted: str, value: Any) -> InvalidInput:
    return InvalidInput(f"must be {wanted}, not {type(value).__name__}")


def comparable(text: str) -> str:
    """The text with its case and spacing normalized."""
    return " ".join(text.casefold().split())
