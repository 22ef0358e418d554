"""From a name in the config to an adapter."""

import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from phase_memory.audit import OptionalSink
from phase_memory.config.entry_points import load_factory
from phase_memory.config.options import bind_options, option_names
from phase_memory.model.errors import AuditError, ConfigError, PhaseMemoryError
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

_recipes: dict[int, tuple[Any, ...]] = {}
"""By the `id` of each living adapter, which need not be hashable."""


def activate(
    port: str, name: str, options: dict[str, Any] | None = None, folder: Path | None = None
) -> Any:
    """Build and check an adapter. Relative paths among its options start at `folder`."""
    own = dict(options or {})
    optional = port == "sinks" and own.pop("required", True) is False
    try:
        factory = load_factory(port, name)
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
    factory = load_factory(port, name)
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
        if (opener := getattr(load_factory("sinks", name), "open_log", None)) is None:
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
