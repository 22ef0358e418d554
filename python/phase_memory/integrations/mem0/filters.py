"""mem0's filters, applied to scrubbed memories, and alike for every vector store."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from phase_memory.formats.values import read_list
from phase_memory.model.errors import InvalidInput, choices

Test = Callable[[Mapping[str, Any]], bool]

_GROUPS: dict[str, Callable[[Any], bool]] = {"AND": all, "OR": any, "NOT": lambda r: not any(r)}
_OPPOSITES = {"ne": "eq", "nin": "in"}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "in": lambda value, wanted: value in read_list(wanted),
    "contains": operator.contains,
    "icontains": lambda value, wanted: str.casefold(wanted) in str.casefold(value),
}


def read_filters(filters: Any) -> Test:
    if not isinstance(filters, Mapping) or not all(isinstance(key, str) for key in filters):
        raise InvalidInput("must be a mapping, with a list under AND, OR and NOT", "filters")
    tests = [test for key, wanted in filters.items() for test in _conditions(key, wanted)]
    return tests[0] if len(tests) == 1 else lambda payload: all(test(payload) for test in tests)


def _conditions(key: str, wanted: Any) -> list[Test]:
    if group := _GROUPS.get(key.removeprefix("$").upper() if key[:1] == "$" else key):
        parts = list(map(read_filters, read_list(wanted)))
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
        raise InvalidInput(f"has an unknown operator; {choices(name, known)}", "filters")

    def meets(value: Any) -> bool:
        try:
            return bool(compare(value, operand))
        except TypeError:
            return False

    return lambda payload: any(map(meets, _values(payload, key))) != (name in _OPPOSITES)


def _values(payload: Mapping[str, Any], path: str) -> list[Any]:
    if path in payload:
        return [] if payload[path] is None else read_list(payload[path])
    values: list[Any] = [payload]
    for key in path.split("."):
        found = (each.get(key) for each in values if isinstance(each, Mapping))
        values = [value for each in found if each is not None for value in read_list(each)]
    return values
