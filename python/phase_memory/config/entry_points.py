"""Finding plugins by name. Only one that is asked for gets imported."""

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple, NoReturn

from phase_memory.model.errors import ConfigError, choices
from phase_memory.model.version import VERSION

BUILT_IN = {
    ("gateways", "allow-all"): "phase_memory.adapters.allow_all:AllowAllGateway",
    ("gateways", "rules"): "phase_memory.adapters.rules:RulesGateway",
    ("sinks", "jsonl"): "phase_memory.adapters.jsonl_sink:JsonlSink",
    ("sinks", "memory"): "phase_memory.adapters.memory_sink:MemorySink",
    ("redactors", "patterns"): "phase_memory.adapters.patterns:PatternsRedactor",
    ("stores", "memory"): "phase_memory.adapters.memory_store:InMemoryStore",
    ("stores", "sqlite"): "phase_memory.adapters.sqlite_store:SqliteStore",
}
"""These are no entry points, because bundlers often leave out the dist-info that lists those."""

OURS = {
    "gateways": ("cedar", "opa"),
    "sinks": ("otlp", "postgres"),
    "redactors": ("presidio",),
    "stores": ("postgres",),
}
"""The plugins that have a folder under plugins/."""


class Installed(NamedTuple):
    port: str
    name: str
    distribution: str
    version: str


def installed(port: str) -> list[Installed]:
    """The plugins of one port, none of which is imported."""
    from importlib.metadata import entry_points

    found = [
        Installed(port, name, "phase-memory", VERSION) for each, name in BUILT_IN if each == port
    ]
    for entry in entry_points(group=f"phase_memory.{port}"):
        if entry.dist and entry.value != BUILT_IN.get((port, entry.name)):
            found.append(Installed(port, entry.name, entry.dist.name, entry.dist.version))
    return sorted(found)


@cache
def load_factory(port: str, name: str) -> Callable[..., Any]:
    """Import one plugin, and start nothing."""
    try:
        factories = _import_all(port, name)
    except (Exception, SystemExit) as error:
        problem = f"cannot be imported ({type(error).__name__}: {error})"
        raise ConfigError(f"{problem}; reinstall or mend {_owners(port, name)}") from error
    if not factories:
        names = {plugin.name for plugin in installed(port)}
        remedy = f"pip install the package that has it, or {choices(name, names)}"
        if name in OURS[port]:
            remedy = f"run `pip install ./plugins/{name}` in a clone of phase-memory"
        raise ConfigError(f"is not installed; {remedy}")
    if len(factories) > 1:
        raise ConfigError(f"is provided by both {_owners(port, name)}; pip uninstall one of them")
    return factories[0]


def _import_all(port: str, name: str) -> list[Callable[..., Any]]:
    """Everything that claims the name. Entry points count for a built-in's name too."""
    from stevedore import NamedExtensionManager

    manager: NamedExtensionManager[Any] = NamedExtensionManager(
        f"phase_memory.{port}",
        [name],
        on_load_failure_callback=_raise,  # by default it logs a broken plugin and carries on
        on_missing_entrypoints_callback=None,
    )
    built_in = BUILT_IN.get((port, name))
    # The dist-info of an earlier release lists the built-ins.
    others: list[Any] = [
        each.plugin for each in manager.extensions if each.entry_point_target != built_in
    ]
    return [resolve_name(built_in), *others] if built_in else others


def _raise(_manager: object, _entry_point: object, error: BaseException) -> NoReturn:
    raise error


def _owners(port: str, name: str) -> str:
    return " and ".join(each.distribution for each in installed(port) if each.name == name)
