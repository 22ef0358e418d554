"""One option's value, as the type that its plugin declares.

pydantic decides what converts to what. Loading it takes longer than the rest of a config, so it
is asked only about a value that does not plainly have its type already.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin

from phase_memory.model.errors import ConfigError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

# By the first word of pydantic's name for the error.
_WANTED = {
    "string": "text, in quotes",
    "path": "a path, in quotes",
    "int": "a whole number, as in 10",
    "float": "a number, as in 1.5",
    "bool": "true or false",
    "list": 'a list, as in ["a", "b"]',
    "sequence": 'a list, as in ["a", "b"]',
    "dict": "a table, as in { name = ... }",
}


def read_option(name: str, annotation: Any, value: Any) -> Any:
    if annotation in (Path, Path | None) and type(value) is str:
        return Path(value)
    if _has_type(value, annotation):
        return value
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        problems = error.errors(include_input=False)
    raise ConfigError(_describe(name, value, problems))


def _has_type(value: Any, annotation: Any) -> bool:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_has_type(value, part) for part in parts)
    if origin in (list, Sequence) and parts and type(value) is list:
        return all(_has_type(item, parts[0]) for item in value)
    if origin in (dict, Mapping) and parts and type(value) is dict:
        return all(_has_type(k, parts[0]) and _has_type(v, parts[1]) for k, v in value.items())
    return annotation in (str, int, float, bool) and type(value) is annotation


def _describe(name: str, value: Any, problems: list["ErrorDetails"]) -> str:
    """Each member of a union objects. The one that got deepest is the one that was meant."""
    placed = [([*_steps(value, problem["loc"])], problem) for problem in problems]
    steps, problem = max(placed, key=lambda each: len(each[0]))
    place = ", ".join([f"option {name!r}", *steps])
    kind, _, fault = problem["type"].partition("_")
    if problem.get("ctx", {}).get("class") == "Sequence":
        kind, fault = "sequence", "type"
    if kind in _WANTED and fault in ("type", "parsing", "str", "from_float"):
        return f"{place}: must be {_WANTED[kind]}"
    missing = f" ({problem['loc'][-1]})" if kind == "missing" else ""
    return f"{place}: {problem['msg']}{missing}"


def _steps(value: Any, location: Iterable[int | str]) -> Iterator[str]:
    """The parts of pydantic's location that lead into `value`. The others name types."""
    for part in location:
        if isinstance(value, list) and isinstance(part, int) and part < len(value):
            yield f"item {part + 1}"
            value = value[part]
        elif isinstance(value, dict) and part in value:
            yield f"key {part!r}"
            value = value[part]
