"""A plugin's options are the parameters of its factory, checked against their annotations."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from phase_memory.config.option_types import read_option
from phase_memory.model.errors import ConfigError, choices


def option_names(factory: Callable[..., Any]) -> list[str]:
    return [name for name in _named(inspect.signature(factory)) if name != "config_folder"]


def bind_options(
    factory: Callable[..., Any], options: dict[str, Any], folder: Path
) -> dict[str, Any]:
    """The arguments for `factory`. No message quotes a value, which may be a password.

    A parameter named `config_folder` is no option: it gets the folder of the config file.
    """
    signature = inspect.signature(factory, eval_str=bool(options))
    named, parameters = _named(signature), signature.parameters.values()
    given = {"config_folder": folder} if named.pop("config_folder", None) else {}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    for name in options:
        if name not in named and not takes_any:
            raise ConfigError(f"has no option {name!r}; {choices(name, named)}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in options:
            raise ConfigError(f"needs the option {name!r}; add it to the plugin's table")
    return {
        name: _anchor(_read(named[name], value), folder) if name in named else value
        for name, value in options.items()
    } | given


def _named(signature: inspect.Signature) -> dict[str, inspect.Parameter]:
    parameters = signature.parameters.values()
    return {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def _read(parameter: inspect.Parameter, value: Any) -> Any:
    if parameter.annotation is parameter.empty:
        return value
    return read_option(parameter.name, parameter.annotation, value)


def _anchor(value: Any, folder: Path) -> Any:
    if isinstance(value, Path):
        return folder / value.expanduser()
    return [_anchor(item, folder) for item in value] if isinstance(value, list) else value
