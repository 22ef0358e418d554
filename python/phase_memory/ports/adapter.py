"""What holds for an adapter of any port."""

import inspect

from phase_memory.model.errors import ConfigError


def adapter_name(adapter: object) -> str:
    """What events and errors call an adapter: its `name`, else the name of its class."""
    name = getattr(adapter, "name", None)
    return name if isinstance(name, str) else type(adapter).__name__


def verify_adapter(adapter: object, port: type) -> None:
    """Raise unless `adapter` has the port's methods, so that it fails before any operation."""
    if isinstance(adapter, type | str):
        raise ConfigError(f"a {port.__name__} must be an instance, not {adapter!r}")
    for name in (name for name in vars(port) if not name.startswith("_")):
        method = getattr(adapter, name, None)
        # A coroutine or a generator would return at once, with its work undone.
        lazy = inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method)
        if not callable(method) or lazy:
            raise ConfigError(
                f"{adapter_name(adapter)!r} is no {port.__name__}: "
                f"give it a plain method `{name}`, as in phase_memory.ports"
            )
