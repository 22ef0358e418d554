"""From a name in the config to an adapter. Only the plugins that are named get imported."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from phase_memory.audit import OptionalSink
from phase_memory.config.options import bind_options, option_names
from phase_memory.model.errors import AuditError, ConfigError, PhaseMemoryError, choices
from phase_memory.ports import (
    AuditLog,
    AuditSink,
    MemoryStore,
    PolicyGateway,
    Redactor,
    verify_adapter,
)

PORTS: dict[str, type] = {
    "gateways": PolicyGateway,
    "sinks": AuditSink,
    "redactors": Redactor,
    "stores": MemoryStore,
}
"""By the last part of their entry-point group."""

OURS = {
    "gateways": ("cedar", "opa"),
    "sinks": ("otlp", "postgres"),
    "redactors": ("presidio",),
    "stores": ("postgres",),
}
"""The plugins that have a folder under plugins/."""

_recipes: dict[int, tuple[Any, ...]] = {}


class Installed(NamedTuple):
    port: str
    name: str
    distribution: str
    version: str


def installed(port: str) -> list[Installed]:
    """The plugins of one port, none of which is imported."""
    from importlib.metadata import entry_points

    return sorted(
        Installed(port, entry.name, entry.dist.name, entry.dist.version)
        for entry in entry_points(group=f"phase_memory.{port}")
        if entry.dist
    )


def activate(
    port: str, name: str, options: dict[str, Any] | None = None, folder: Path | None = None
) -> Any:
    """Build and check an adapter. Relative paths among its options start at `folder`."""
    own = dict(options or {})
    optional = port == "sinks" and own.pop("required", True) is False
    try:
        factory = _load(port, name)
        adapter = factory(**bind_options(factory, own, folder or Path()))
        verify_adapter(adapter, PORTS[port])
    except Exception as error:
        problem = (
            str(error)
            if isinstance(error, PhaseMemoryError)
            else f"did not start ({type(error).__name__}: {error}); check its options"
        )
        raise ConfigError(f"{port.removesuffix('s')} {name!r}: {problem}") from error
    with suppress(TypeError):  # with no weak reference to it, it can only be pickled itself
        weakref.finalize(adapter, _recipes.pop, id(adapter), None)
        _recipes[id(adapter)] = (port, name, options, folder)
    return OptionalSink(adapter) if optional else adapter


def options_of(port: str, name: str) -> list[str]:
    """The names of a plugin's options. This imports it, and starts nothing."""
    factory = _load(port, name)
    try:
        return option_names(factory)
    except (TypeError, ValueError):
        raise ConfigError("is no class or function; mend its entry point") from None


def recipe(adapter: object) -> tuple[Any, ...] | None:
    """The arguments of `activate` that made `adapter`, so that another process can do the same."""
    return _recipes.get(id(adapter))


def open_log(name: str, options: dict[str, Any], folder: Path) -> AuditLog | None:
    """The log of a sink, if it keeps one that can be verified. The sink itself is not started."""
    try:
        if (opener := getattr(_load("sinks", name), "open_log", None)) is None:
            return None
        own = {option: value for option, value in options.items() if option != "required"}
        log: AuditLog = opener(**bind_options(opener, own, folder))
        if not isinstance(log, AuditLog):
            raise ConfigError("its open_log must return a phase_memory.ports.AuditLog")
    except ConfigError as error:
        raise ConfigError(f"sink {name!r}: {error}") from error
    except PhaseMemoryError:
        raise
    except Exception as error:
        problem = f"its log cannot be read ({type(error).__name__}: {error})"
        raise AuditError(f"sink {name!r}: {problem}") from error
    return log


@cache
def _load(port: str, name: str) -> Callable[..., Any]:
    # Of stevedore's managers, only this one fails on a missing, broken or duplicate plugin.
    from stevedore import DriverManager
    from stevedore.exception import MultipleMatches, NoMatches

    try:
        manager: DriverManager[Any] = DriverManager(f"phase_memory.{port}", name)
    except NoMatches:
        names = {plugin.name for plugin in installed(port)}
        remedy = f"pip install the package that has it, or {choices(name, names)}"
        if name in OURS[port]:
            remedy = f"run `pip install ./plugins/{name}` in a clone of phase-memory"
        raise ConfigError(f"is not installed; {remedy}") from None
    except MultipleMatches:
        owners = " and ".join(p.distribution for p in installed(port) if p.name == name)
        raise ConfigError(f"is provided by both {owners}; pip uninstall one of them") from None
    except (Exception, SystemExit) as error:
        owners = " and ".join(p.distribution for p in installed(port) if p.name == name)
        problem = f"cannot be imported ({type(error).__name__}: {error})"
        raise ConfigError(f"{problem}; reinstall or mend {owners}") from error
    factory: Callable[..., Any] = manager.extensions[0].plugin
    return factory
