"""LangGraph's search filters, applied to scrubbed values."""

import operator
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from phase_memory.model.errors import InvalidInput, choices

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = {"$eq": operator.eq, "$ne": operator.ne, **_ORDERS}


def matches(value: Mapping[str, Any], conditions: Mapping[str, Any]) -> bool:
    return all(_fits(_at(value, key), wanted) for key, wanted in conditions.items())


def _at(value: Any, path: str) -> Any:
    """A dotted key is a path, as in the SQLite store."""
    for key in [path] if path in value else str(path).split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _fits(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, Mapping):
        if any(str(key).startswith("$") for key in wanted):
            return all(_holds(value, name, operand) for name, operand in wanted.items())
        return isinstance(value, dict) and matches(value, wanted)
    if isinstance(wanted, list | tuple):
        return (
            isinstance(value, list) and len(value) == len(wanted) and all(map(_fits, value, wanted))
        )
    return bool(value == wanted)


def _holds(value: Any, name: str, operand: Any) -> bool:
    if name not in _OPERATORS:
        raise InvalidInput(f"has an unknown operator; {choices(name, _OPERATORS)}", "filter")
    if name in _ORDERS:
        with suppress(TypeError, ValueError):
            value, operand = float(value), float(operand)
        if type(value) is not type(operand) or not isinstance(value, float | str):
            return False
    return bool(_OPERATORS[name](value, operand))
