"""A LangGraph store as a `MemoryBackend`."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from threading import Lock
from typing import Any

from langgraph.store import base
from langgraph.store.base import BaseStore, GetOp, ListNamespacesOp, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from phase_memory import ConfigError, InvalidInput
from phase_memory.guard import tenant_in_namespace
from phase_memory.ports import Item, Page, Query, Ref, on_fork

Namespace = tuple[str, ...]

_GROWTH, _NAMESPACES_AT_ONCE = 8, 10_000
_NO_TENANT = (
    "its namespace does not show a tenant; "
    "give GovernedStore its tenant_position, or list the namespace in `shared`"
)
# `InMemoryStore` is not safe across threads, and async callers reach it from several.
_IN_MEMORY = Lock()
on_fork(
    before=_IN_MEMORY.acquire, after_in_parent=_IN_MEMORY.release, after_in_child=_IN_MEMORY.release
)


class LangGraphBackend:
    """An item's `native` is the store's own item. Nothing here renews a TTL."""

    def __init__(
        self, store: BaseStore, name: str, position: int | None, shared: Iterable[Namespace]
    ) -> None:
        self.name = name
        self._store, self._position, self._shared = store, position, list(shared)
        if position is not None and type(position) is not int:
            raise ConfigError("tenant_position must be an index into the namespace, such as 1")
        if not all(isinstance(prefix, tuple) for prefix in self._shared):
            raise ConfigError('shared must be a list of namespace prefixes, such as [("docs",)]')
        self.tenant_of = lru_cache(maxsize=1 << 14)(self._read_tenant)
        self._fills_pages = type(store).__module__.startswith("langgraph.store.")
        # A database keeps deleted rows in its files and logs, and another store may well do so.
        self._copies = [] if type(store) is InMemoryStore else ["storage"]
        in_memory = isinstance(store, InMemoryStore)
        self._turn: AbstractContextManager[Any] = _IN_MEMORY if in_memory else nullcontext()
        embeddings = getattr(store, "embeddings", None) if in_memory else None
        self._embeds_async = hasattr(embeddings, "afunc") and not hasattr(embeddings, "func")

    def get(self, refs: Sequence[Ref]) -> list[Item]:
        found = self.run(GetOp(ref.namespace, ref.key, refresh_ttl=False) for ref in refs)
        return [self._item(each) for each in found if each]

    def list_items(self, query: Query, cursor: int | None) -> Page:
        """Each page starts over, since few stores keep an order from one offset to the next."""
        prefix, size = self._narrowed(query.namespace, query.tenant), cursor or query.limit
        op = SearchOp(prefix, dict(query.where) or None, query=query.text, refresh_ttl=False)
        found = self._first(op, size)
        return Page([*map(self._item, found)], size * _GROWTH if len(found) >= size else None)

    search = list_items

    def put(self, items: Sequence[Item]) -> Sequence[str]:
        self.run(PutOp(i.ref.namespace, i.ref.key, i.value, **i.options) for i in items)
        # A store keeps the old vector of a field that the new value does not index.
        is_indexed = getattr(self._store, "index_config", None)
        return [*self._copies, "embeddings"] if is_indexed else self._copies

    def delete(self, items: Sequence[Item]) -> Sequence[str]:
        self.run(PutOp(item.ref.namespace, item.ref.key, None) for item in items)
        return self._copies

    def namespaces(self, op: ListNamespacesOp) -> Iterator[Ref]:
        done, size = 0, _NAMESPACES_AT_ONCE
        while True:
            found = self._first(op._replace(max_depth=None), size)
            yield from (self.place(namespace, "")[0] for namespace in found[done:])
            if len(found) < size:
                return
            done, size = size, size * _GROWTH

    def place(self, namespace: Namespace, key: str) -> tuple[Ref, str | None]:
        """Its `Ref`, and the problem if its tenant cannot be told."""
        try:
            return Ref(key, self.tenant_of(namespace), namespace), None
        except InvalidInput as error:
            return Ref(key, None, namespace), str(error)

    def run(self, ops: Iterable[Op]) -> list[Any]:
        with self._turn:
            if self._embeds_async:
                return asyncio.run(self._store.abatch(list(ops)))
            return self._store.batch(list(ops))

    def _item(self, found: base.Item) -> Item:
        ref, problem = self.place(found.namespace, found.key)
        return Item(ref, found.value, native=found, problem=problem)

    def _first(self, op: SearchOp | ListNamespacesOp, size: int) -> list[Any]:
        """The first `size` results, or all that there are, even if the store caps its pages."""
        found: dict[Any, Any] = {}
        while (known := len(found)) < size:
            (page,) = self.run([op._replace(limit=size - known, offset=known)])
            if self._fills_pages:
                return list(page)
            found |= {r if isinstance(r, tuple) else (r.namespace, r.key): r for r in page}
            if len(found) == known:
                break
        return list(found.values())

    def _narrowed(self, prefix: Namespace, tenant: str | None) -> Namespace:
        """The prefix with the tenant added, where that leaves out nothing in scope."""
        size = len(prefix)
        if not tenant or "." in tenant or self._position != size:
            return prefix
        has_shared = any(each[:size] == prefix[: len(each)] for each in self._shared)
        return prefix if has_shared else (*prefix, tenant)

    def _read_tenant(self, namespace: Namespace) -> str | None:
        if any(namespace[: len(prefix)] == prefix for prefix in self._shared):
            return None
        try:
            if self._position is None:
                return tenant_in_namespace(namespace)
            if tenant := str(namespace[self._position]):
                return tenant
        except (IndexError, InvalidInput):
            pass
        raise InvalidInput(_NO_TENANT)
