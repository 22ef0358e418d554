"""A runtime's backends by name: those of its config, and those that the application has wrapped."""

from collections.abc import Callable
from threading import Lock
from typing import TYPE_CHECKING, Any

from phase_memory.config.plugins import activate
from phase_memory.model.errors import ConfigError, StoreError, choices
from phase_memory.ports import MemoryBackend, adapter_name
from phase_memory.ports.locks import reset_now_and_after_fork

if TYPE_CHECKING:
    from phase_memory.config.file import Config

_MODES = ("enforce", "observe")


class Backends:
    """A configured one is opened on first use, and not at all if the application has wrapped it,
    since some systems cannot be opened twice."""

    def __init__(self, config: "Config | None" = None) -> None:
        self.tables, self._config = config.backends if config else {}, config
        self.observing = {name for name in self.tables if self.observes(name)}
        """Those whose table says so."""
        self._wrapped: dict[str, MemoryBackend] = {}
        self.opened: dict[str, MemoryBackend] = {}
        """Those that are ours to close."""
        reset_now_and_after_fork(self, Backends._start_afresh)

    def _start_afresh(self) -> None:
        self._opening = Lock()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self._wrapped or name in self.tables)

    def names(self) -> set[str]:
        return {*self.tables, *self._wrapped}

    def has_name(self, name: str, is_stored_graph: Callable[[str], bool]) -> bool:
        """A stored graph keeps its name from a wrapper, but cannot share it with the config."""
        is_stored = is_stored_graph(name)
        if is_stored and name in self.tables:
            raise ConfigError(f"[backends.{name}] has the name of a stored graph; rename it")
        return name in self and not is_stored

    def add(self, backend: MemoryBackend) -> None:
        # One that reaches a single namespace would pass a part off as the whole.
        if not getattr(backend, "namespace", None):
            self._wrapped[adapter_name(backend)] = backend

    def options(self, name: str, use: str) -> dict[str, Any]:
        if (table := self.tables.get(name)) and table.name != use:
            raise ConfigError(f'[backends.{name}] has use = "{table.name}", and this is "{use}"')
        # The mode is a wrapper's, and no option of its backend.
        return {key: each for key, each in table.options.items() if key != "mode"} if table else {}

    def observes(self, name: str, keyword: str | None = None) -> bool:
        """Whether the wrapper of that name only observes, by its table or by its keyword."""
        stated = self.tables[name].options.get("mode") if name in self.tables else None
        for place, mode in (("mode", keyword), (f"[backends.{name}] mode", stated)):
            if mode not in (None, *_MODES):
                raise ConfigError(f"{place} cannot be {mode!r}; {choices(mode, _MODES)}")
        if keyword and stated and keyword != stated:
            remedy = "set it there, and leave out the keyword"
            raise ConfigError(f"mode is not as in [backends.{name}]; {remedy}")
        return "observe" in (keyword, stated)

    def get(self, name: str) -> MemoryBackend:
        if name in self._wrapped:
            return self._wrapped[name]
        if name not in self.tables or not self._config:
            problem = f"the backend {name!r} cannot be reached from here"
            otherwise = "its wrapper applies approved actions with the tenant's next write"
            remedy = f"LangGraph, mem0 and Markdown can be named in the config as [backends.{name}]"
            raise StoreError(f"{problem}, so {otherwise}. {remedy}")
        folder, fields = self._config.path.parent, self._config.fields
        use = self.tables[name].name
        with self._opening:
            if name not in self.opened:
                try:
                    backend = activate("backends", use, self.options(name, use), folder, fields)
                except ConfigError as error:
                    raise ConfigError(f"[backends.{name}]: {error}") from error.__cause__
                backend.name = name
                self.opened[name] = backend
        return self.opened[name]
