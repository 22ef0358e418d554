"""Finding plugins by their entry points. Only one that is asked for gets imported."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from phase_memory.model.errors import ConfigError, choices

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

    return sorted(
        Installed(port, entry.name, entry.dist.name, entry.dist.version)
        for entry in entry_points(group=f"phase_memory.{port}")
        if entry.dist
    )


@cache
def load_factory(port: str, name: str) -> Callable[..., Any]:
    """Import one plugin, and start nothing."""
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
        problem = f"is provided by both {_owners(port, name)}"
        raise ConfigError(f"{problem}; pip uninstall one of them") from None
    except (Exception, SystemExit) as error:
        problem = f"cannot be imported ({type(error).__name__}: {error})"
        raise ConfigError(f"{problem}; reinstall or mend {_owners(port, name)}") from error
    factory: Callable[..., Any] = manager.extensions[0].plugin
    return factory


def _owners(port: str, name: str) -> str:
    return " and ".join(each.distribution for each in installed(port) if each.name == name)
