"""mem0's filters, applied to scrubbed memories, and alike for every vector store."""

import operator
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from phase_memory import InvalidInput
from phase_memory.guard import as_plain
from phase_memory.integrations.mem0.payloads import IDS, read_id

Test = Callable[[Mapping[str, Any]], bool]

_GROUPS: dict[str, Callable[[Any], bool]] = {"AND": all, "OR": any, "NOT": lambda r: not any(r)}
_OPPOSITES = {"ne": "eq", "nin": "in"}
_RANGES = ("gt", "gte", "lt", "lte")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "in": lambda value, wanted: value in _listed(wanted),
    "contains": operator.contains,
    "icontains": lambda value, wanted: str.casefold(wanted) in str.casefold(value),
}


def plain_filters(filters: Any) -> dict[str, Any]:
    """With each value as it is stored: an id as a string, and likewise a UUID or a date."""
    if not isinstance(filters, Mapping) or not all(isinstance(key, str) for key in filters):
        raise InvalidInput("must be a mapping, with a list under AND, OR and NOT", "filters")
    plain: dict[str, Any] = {}
    for key, wanted in filters.items():
        if _group(key):
            plain[key] = list(map(plain_filters, _listed(wanted)))
        elif key in IDS:
            plain[key] = _plain_ids(wanted, key)
        else:
            plain[key] = as_plain(wanted)
    return plain


def read_filters(filters: Mapping[str, Any]) -> Test:
    """Of what `plain_filters` gave."""
    tests = [test for key, wanted in filters.items() for test in _conditions(key, wanted)]
    return tests[0] if len(tests) == 1 else lambda payload: all(test(payload) for test in tests)


def _group(key: str) -> Callable[[Any], bool] | None:
    return _GROUPS.get(key.removeprefix("$").upper() if key[:1] == "$" else key)


def _plain_ids(wanted: Any, key: str) -> Any:
    if isinstance(wanted, Mapping):
        return {name: _plain_ids(operand, key) for name, operand in wanted.items()}
    if isinstance(wanted, list | tuple | set | frozenset):
        return [_plain_ids(each, key) for each in wanted]
    return None if wanted is None else read_id(wanted, key)


def _conditions(key: str, wanted: Any) -> list[Test]:
    if group := _group(key):
        parts = list(map(read_filters, wanted))
        return [lambda payload: group(part(payload) for part in parts)]
    if wanted == "*":
        return [lambda payload: bool(_values(payload, key))]
    if not isinstance(wanted, Mapping):
        wanted = {"in": wanted}
    return [_condition(key, name, operand) for name, operand in wanted.items()]


def _condition(key: str, name: str, operand: Any) -> Test:
    """A list meets a condition if any member does, and `ne` or `nin` if none is excluded."""
    if (compare := _OPERATORS.get(_OPPOSITES.get(name, name))) is None:
        known = [*_OPERATORS, *_OPPOSITES]
        raise InvalidInput(f"has an unknown operator; use one of: {', '.join(known)}", "filters")

    def meets(value: Any) -> bool:
        try:
            return bool(compare(*_ordered(value, operand) if name in _RANGES else (value, operand)))
        except TypeError:
            return False

    return lambda payload: any(map(meets, _values(payload, key))) != (name in _OPPOSITES)


def _ordered(value: Any, bound: Any) -> tuple[Any, Any]:
    """A bound that is a time or a number compares as one, however it is written."""
    if time := _time(bound):
        return _time(value), time
    if isinstance(bound, str) and isinstance(value, int | float):
        with suppress(ValueError):
            return value, float(bound)
    return value, bound


def _time(value: Any) -> datetime | None:
    """A time with no offset is UTC."""
    if isinstance(value, str) and _DATE.match(value):
        with suppress(ValueError):
            time = datetime.fromisoformat(value.upper())
            return time if time.tzinfo else time.replace(tzinfo=UTC)
    return None


def _values(payload: Mapping[str, Any], path: str) -> list[Any]:
    if path in payload:
        return [] if payload[path] is None else _listed(payload[path])
    values: list[Any] = [payload]
    for key in path.split("."):
        found = (each.get(key) for each in values if isinstance(each, Mapping))
        values = [value for each in found if each is not None for value in _listed(each)]
    return values


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
