"""Makes click's commands of functions, whose parameters are annotated as options or arguments.

Typer does this too, but it loads pydantic for it, which took a third of a short command's time.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from inspect import Parameter, signature
from pathlib import Path
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

import click

Function = TypeVar("Function", bound=Callable[..., None])
_TYPES: dict[type, Any] = {str: str, int: int, bool: bool, Path: click.Path(path_type=Path)}


class Option:
    """With no `flags`, it is named after its parameter. `settings` are those of `click.Option`."""

    def __init__(self, *flags: str, min: int | None = None, **settings: Any) -> None:
        self._flags = flags
        self._settings = settings if min is None else settings | {"type": click.IntRange(min)}

    def build(self, name: str, is_list: bool, **derived: Any) -> click.Parameter:
        flags = self._flags or ["--" + name.replace("_", "-")]
        derived |= {"multiple": is_list, "show_default": True, "show_envvar": True}
        return click.Option([*flags, name], **derived | self._settings)


class Argument:
    """`settings` are those of `click.Argument`."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def build(self, name: str, is_list: bool, **derived: Any) -> click.Parameter:
        return click.Argument([name], nargs=-1 if is_list else 1, **derived | self._settings)


class OptionGroup(ExitStack):
    """Options that several commands take: the parameters of a subclass's constructor.

    A command takes them as one parameter of that type. What is entered on it is closed when the
    command ends.
    """


class Group(click.Group):
    """Commands under one name, listed in the order in which they were added."""

    def add(self, name: str | None = None) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.add_command(command(name or function.__name__, function))
            return function

        return register

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands]


def command(name: str, function: Callable[..., None]) -> click.Command:
    def run(**given: Any) -> None:
        with ExitStack() as stack:
            _call(function, given, stack)

    parameters = [*map(_build, _parameters(function))]
    return click.Command(name, callback=run, params=parameters, help=function.__doc__)


def _is_group(parameter: Parameter) -> bool:
    return parameter.annotation in OptionGroup.__subclasses__()


def _parameters(function: Callable[..., Any]) -> Iterator[Parameter]:
    """Its own, and then those of its groups."""
    for parameter in sorted(signature(function).parameters.values(), key=_is_group):
        yield from _parameters(parameter.annotation) if _is_group(parameter) else [parameter]


def _build(parameter: Parameter) -> click.Parameter:
    kind, declared = get_args(parameter.annotation)
    if isinstance(kind, UnionType):
        kind, _ = get_args(kind)  # or None
    if is_list := get_origin(kind) is list:
        (kind,) = get_args(kind)
    derived = {"type": _TYPES[kind], "required": parameter.default is Parameter.empty}
    if kind is bool:
        derived["is_flag"] = True
    elif parameter.default not in (None, Parameter.empty):
        derived["default"] = parameter.default
    built: click.Parameter = declared.build(parameter.name, is_list, **derived)
    return built


def _call(function: Callable[..., Any], given: dict[str, Any], stack: ExitStack) -> Any:
    def value(parameter: Parameter) -> Any:
        if _is_group(parameter):
            return stack.enter_context(_call(parameter.annotation, given, stack))
        read = given[parameter.name]
        return ([*read] or None) if isinstance(read, tuple) else read

    return function(**{name: value(each) for name, each in signature(function).parameters.items()})
