"""A LangGraph store's items, as the runtime asks for them."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from threading import Lock
from typing import Any

from langgraph.store.base import BaseStore, GetOp, ListNamespacesOp, Op, PutOp, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore

from phase_memory.digest import Key
from phase_memory.formats import langgraph
from phase_memory.formats.layout import Found, Layout
from phase_memory.formats.values import read_name
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.node import Record
from phase_memory.ports import on_fork
from phase_memory.recall.wrapped import Item

Namespace = tuple[str, ...]

# `InMemoryStore` is not safe across threads, and async callers now reach it from several.
_IN_MEMORY = Lock()
on_fork(
    before=_IN_MEMORY.acquire, after_in_parent=_IN_MEMORY.release, after_in_child=_IN_MEMORY.release
)


class Items:
    def __init__(
        self, store: BaseStore, name: str, position: int | None, shared: Iterable[Namespace]
    ) -> None:
        self.name = name
        self._store = store
        self._position = position
        self._shared = list(shared)
        if position is not None and type(position) is not int:
            raise ConfigError("tenant_position must be an index into the namespace, such as 1")
        if not all(isinstance(prefix, tuple) for prefix in self._shared):
            raise ConfigError('shared must be a list of namespace prefixes, such as [("docs",)]')
        self._owner_of = lru_cache(maxsize=1 << 14)(self._read_owner)
        self._fills_pages = type(store).__module__.startswith("langgraph.store.")
        # A database keeps deleted rows in its files and logs, and another store may well do so.
        self._copies = [] if type(store) is InMemoryStore else ["storage"]
        in_memory = isinstance(store, InMemoryStore)
        self._turn: AbstractContextManager[Any] = _IN_MEMORY if in_memory else nullcontext()
        embeddings = getattr(store, "embeddings", None) if in_memory else None
        self._embeds_async = hasattr(embeddings, "afunc") and not hasattr(embeddings, "func")

    def run(self, *ops: Op) -> list[Any]:
        with self._turn:
            if self._embeds_async:
                return asyncio.run(self._store.abatch(ops))
            return self._store.batch(ops)

    def first(self, op: SearchOp | ListNamespacesOp, size: int) -> list[Any]:
        """The first `size` results, or all that there are, even if the store caps its pages."""
        found: dict[Any, Any] = {}
        while (known := len(found)) < size:
            (page,) = self.run(op._replace(limit=size - known, offset=known))
            if self._fills_pages:
                return list(page)
            found |= {_identity(each): each for each in page}
            if len(found) == known:
                break
        return list(found.values())

    def check_thread(self) -> None:
        """Let a store refuse a blocking call on its own event loop, before we wait for a lock."""
        if isinstance(self._store, AsyncBatchedBaseStore):
            try:
                asyncio.get_running_loop()
            except RuntimeError:
                return
            self._store.batch([])

    def narrowed(self, prefix: Namespace, tenant: str | None) -> Namespace:
        """The prefix with the tenant added, where that leaves out nothing in scope."""
        size = len(prefix)
        if not tenant or "." in tenant or self._position != size:
            return prefix
        has_shared = any(each[:size] == prefix[: len(each)] for each in self._shared)
        return prefix if has_shared else (*prefix, tenant)

    def id(self, address: Item, key: Key) -> str:
        return key.opaque_id(langgraph.item_name(address, address["key"]))

    def owner(self, address: Item) -> str | None:
        return self._owner_of(tuple(address["namespace"]))

    def fields(self, item: Item, layout: Layout) -> Found:
        return langgraph.value_fields(item, layout.find(item) if layout.mapped else {})

    def text(self, value: Record) -> str:
        return str(langgraph.item_as_node({"value": value})["text"])

    def source(self, item: Item, name: str) -> Item:
        return {"namespace": item["namespace"], "key": name}

    def fetch(self, address: Item) -> Item | None:
        (found,) = self.run(GetOp(tuple(address["namespace"]), address["key"], refresh_ttl=False))
        return found and {"namespace": found.namespace, "key": found.key, "value": found.value}

    def put(self, item: Item) -> Sequence[str]:
        options = {name: item.get(name) for name in ("index", "ttl")}
        self.run(PutOp(tuple(item["namespace"]), item["key"], item["value"], **options))
        # A store keeps the old vector of a field that the new value does not index.
        is_indexed = getattr(self._store, "index_config", None)
        return [*self._copies, "embeddings"] if is_indexed else self._copies

    def delete(self, item: Item) -> Sequence[str]:
        self.run(PutOp(tuple(item["namespace"]), item["key"], None))
        return self._copies

    def _read_owner(self, namespace: Namespace) -> str | None:
        if any(namespace[: len(prefix)] == prefix for prefix in self._shared):
            return None
        try:
            if self._position is not None:
                return read_name(namespace[self._position])
            found = langgraph.tenant_in_namespace([*namespace])
        except (IndexError, InvalidInput):
            remedy = "give GovernedStore its tenant_position, or list the namespace in `shared`"
            raise InvalidInput(f"does not show a tenant; {remedy}", field="namespace") from None
        return read_name(found["tenant"][0][1]) if found else None


def _identity(found: Any) -> Any:
    return found if isinstance(found, tuple) else (found.namespace, found.key)
