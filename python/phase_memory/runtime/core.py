"""Putting a runtime together. The operations are in the modules beside this one."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from phase_memory.audit import OptionalSink
from phase_memory.config.plugins import PORTS, activate
from phase_memory.digest import Key
from phase_memory.formats.input import File
from phase_memory.formats.layout import layout_for
from phase_memory.formats.output import Output, verify_unowned
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import ConfigError
from phase_memory.policy.context import read_policy
from phase_memory.policy.gateway import all_of
from phase_memory.policy.release import Redactors
from phase_memory.ports import AuditSink, MemoryStore, PolicyGateway, Redactor, verify_adapter
from phase_memory.recall.tokens import estimate_tokens
from phase_memory.runtime.call import Call
from phase_memory.runtime.pipeline import Pipeline

if TYPE_CHECKING:
    from phase_memory.runtime.storage import Storage, Work

Context = Mapping[str, Any] | None


class Core:
    def __init__(
        self,
        *,
        gateway: PolicyGateway | list[PolicyGateway] | tuple[PolicyGateway, ...] | None = None,
        sinks: Iterable[AuditSink] | None = None,
        redactors: Iterable[Redactor] | None = None,
        store: MemoryStore | Literal[False] | None = None,
        key: Key | bytes | None = None,
        policy: Context = None,
        fields: Mapping[str, str] | None = None,
        review: Mapping[str, Any] | None = None,
        writes: Mapping[str, Any] | None = None,
        count_tokens: Callable[[str], int] = estimate_tokens,
        clock: Callable[[], datetime] = partial(datetime.now, UTC),  # noqa: B008 - holds no state
    ) -> None:
        named = activate("gateways", "allow-all") if gateway is None else gateway
        self.gateways = tuple(named) if isinstance(named, list | tuple) else (named,)
        self.gateway = all_of(self.gateways)
        self.sinks = tuple([activate("sinks", "memory")] if sinks is None else sinks)
        self.redactors = tuple(
            [activate("redactors", "patterns")] if redactors is None else redactors
        )
        if all(isinstance(sink, OptionalSink) for sink in self.sinks):
            raise ConfigError("a runtime needs at least one sink that is not optional")
        given = {"gateways": self.gateways, "sinks": self.sinks, "redactors": self.redactors}
        for port, adapters in given.items():
            for adapter in adapters:
                verify_adapter(adapter, PORTS[port])
        self._key = key if isinstance(key, Key) else Key.fixed() if key is None else Key(key)
        self._layout = layout_for(tuple((fields or {}).items()))
        self._count_tokens = count_tokens
        scrubbers = Redactors(self.redactors, self._key, self._layout)
        self.scrubber = scrubbers.strict
        floor = read_policy(policy, "policy")
        self._pipeline = Pipeline(self.gateway, self.sinks, scrubbers, floor, clock, self._layout)
        is_local = gateway is None and review is None
        self._tables = ({"allow_marker": True} if is_local else review or {}, writes or {})
        self._opened: dict[str, Any] = {}
        self._has_store = store is not False
        if store is not None and store is not False:
            verify_adapter(store, MemoryStore)
            self._opened["store"] = store
        if self._opened or (self._has_store and (review or writes)):
            _ = self._storage  # a wrong key or table stops start-up, and a crash is settled

    @property
    def store(self) -> MemoryStore:
        if not self._has_store:
            raise ConfigError(
                'stored graphs need a store; add [store] with use = "sqlite" and a path to the '
                "config, or to read a file, pass a pathlib.Path"
            )
        # `setdefault` is atomic, so threads that race to open the default one agree on it.
        if "store" not in self._opened:
            self._opened.setdefault("store", activate("stores", "memory"))
        store: MemoryStore = self._opened["store"]
        return store

    @cached_property
    def _storage(self) -> "Storage":
        from phase_memory.runtime.storage import Storage

        return Storage(self.store, self._pipeline, self._layout, *self._tables)

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], **others: Any) -> Self:
        """A runtime with the adapters that a TOML file names. `others` go to the constructor."""
        from phase_memory.config.file import load_config
        from phase_memory.config.keys import load_key

        config = load_config(path)
        folder = config.path.parent
        try:
            key = load_key(config.keys, folder)
            adapters = {
                port: [activate(port, name, options, folder) for name, options in tables]
                for port, tables in config.plugins.items()
            }
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from error.__cause__
        return cls(
            gateway=adapters["gateways"],
            sinks=adapters["sinks"],
            redactors=adapters["redactors"],
            key=key,
            policy=config.policy,
            fields=config.fields,
            **{
                "store": adapters["stores"][0] if adapters["stores"] else False,
                "review": config.review,
                "writes": config.writes,
                **others,
            },
        )

    def close(self) -> None:
        """Close each adapter that has a `close` method."""
        with ExitStack() as stack:
            for adapter in (*self.sinks, *self.redactors, *self.gateways, *self._opened.values()):
                if close := getattr(adapter, "close", None):
                    stack.callback(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_output(self, target: File) -> Output:
        adapters = (*self.sinks, *self._opened.values())
        paths = (getattr(adapter, "path", None) for adapter in adapters)
        verify_unowned(target, [path for path in paths if isinstance(path, Path)])
        return Output(target)

    def _read(self, call: Call, work: "Work") -> Envelope:
        return self._pipeline.run(call, lambda ctx: self._storage.read(work, ctx))

    def _change(self, call: Call, work: "Work") -> Envelope:
        return self._pipeline.run(call, lambda ctx: self._storage.change(work, ctx))
