"""A LangGraph store as a `MemoryBackend`."""

import asyncio
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from langgraph.store import base
from langgraph.store.base import BaseStore, GetOp, ListNamespacesOp, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from phase_memory import ConfigError, InvalidInput, PhaseMemoryError, StoreError
from phase_memory.guard import tenant_in_namespace
from phase_memory.integrations.langgraph.opening import from_factory, from_url
from phase_memory.integrations.langgraph.tables import engine_of, tables_of
from phase_memory.ports import Item, Page, Query, Ref, Traces, on_fork

Namespace = tuple[str, ...]

_GROWTH, _NAMESPACES_AT_ONCE = 8, 10_000
_OPS_AT_ONCE = 5000  # a put binds five values, and SQLite at most 32,766 to a statement
_UNTRANSLATABLE = "22P05"
_NO_TENANT = (
    "its namespace does not show a tenant; "
    "give the store its tenant_position, or list the namespace in `shared`"
)
# `InMemoryStore` is not safe across threads, and async callers reach it from several.
_IN_MEMORY = Lock()
on_fork(
    before=_IN_MEMORY.acquire, after_in_parent=_IN_MEMORY.release, after_in_child=_IN_MEMORY.release
)


class LangGraphBackend:
    """An item's `native` is the store's own item. Only `renew` renews a TTL."""

    def __init__(
        self, store: BaseStore, name: str, position: int | None, shared: Iterable[Namespace]
    ) -> None:
        self.name, self.is_observed = name, False
        self._store, self._position, self._shared = store, position, list(shared)
        if position is not None and type(position) is not int:
            raise ConfigError("tenant_position must be an index into the namespace, such as 1")
        if not all(isinstance(prefix, tuple) for prefix in self._shared):
            raise ConfigError('shared must be a list of namespace prefixes, such as [("docs",)]')
        self.tenant_of = lru_cache(maxsize=1 << 14)(self._read_tenant)
        self._fills_pages = type(store).__module__.startswith("langgraph.store.")
        # A database keeps deleted rows in its files and logs, and another store may well do so.
        self._copies = [] if type(store) is InMemoryStore else ["storage"]
        self._is_indexed = bool(getattr(store, "index_config", None))
        self._is_sqlite = engine_of(store) == "sqlite"
        # `AsyncSqliteStore` has TTLs, but inherits a denial of that first.
        self.supports_ttl = store.supports_ttl or self._is_sqlite
        renews_on_read = (store.ttl_config or {}).get("refresh_on_read")
        self._renews = renews_on_read if self._is_sqlite else self.supports_ttl
        in_memory = isinstance(store, InMemoryStore)
        self._turn: AbstractContextManager[Any] = _IN_MEMORY if in_memory else nullcontext()
        embeddings = getattr(store, "embeddings", None) if in_memory else None
        self._embeds_async = hasattr(embeddings, "afunc") and not hasattr(embeddings, "func")

    def get(self, refs: Sequence[Ref]) -> list[Item]:
        # This store creates each namespace that it is asked about, which the application would see.
        if self.is_observed and isinstance(self._store, InMemoryStore):
            refs = [ref for ref in refs if ref.namespace in self._store._data]
        found = self.run(GetOp(ref.namespace, ref.key, refresh_ttl=False) for ref in refs)
        return [self.item(each) for each in found if each]

    def list_items(self, query: Query, cursor: int | None) -> Page:
        """Each page starts over, since few stores keep an order from one offset to the next."""
        prefix, size = self._narrowed(query.namespace, query.tenant), cursor or query.limit
        op = SearchOp(prefix, dict(query.where) or None, query=query.text, refresh_ttl=False)
        found = self._first(op, size)
        return Page([*map(self.item, found)], size * _GROWTH if len(found) >= size else None)

    search = list_items

    def put(self, items: Sequence[Item]) -> Sequence[str]:
        self.run(PutOp(i.ref.namespace, i.ref.key, i.value, **i.options) for i in items)
        # A store keeps the old vector of a field that the new value does not index.
        return [*self._copies, "embeddings"] if self._is_indexed else self._copies

    def delete(self, items: Sequence[Item]) -> Sequence[str]:
        self.run(PutOp(item.ref.namespace, item.ref.key, None) for item in items)
        keeps_vectors = self._is_indexed and self._is_sqlite
        return [*self._copies, "embeddings"] if keeps_vectors else self._copies

    def renew(self, items: Sequence[Item]) -> None:
        """Let them live longer for having been read, if the store does that."""
        if items and self._renews:
            self.run(GetOp(item.ref.namespace, item.ref.key) for item in items)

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
        ops, results = list(ops), []
        with self._turn:
            for start in range(0, len(ops), _OPS_AT_ONCE):
                results += self._batch(ops[start : start + _OPS_AT_ONCE])
        return results

    def _batch(self, ops: list[Op]) -> list[Any]:
        try:
            if self._embeds_async:
                return asyncio.run(self._store.abatch(ops))
            return self._store.batch(ops)
        except Exception as error:
            if getattr(error, "sqlstate", None) == _UNTRANSLATABLE:  # its message quotes the text
                problem = "has a character that PostgreSQL cannot store, such as NUL"
                raise InvalidInput(problem, "value") from None
            raise

    def item(self, found: base.Item) -> Item:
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


class OpenedBackend(LangGraphBackend):
    """A store that is ours to close, and whose tables we may therefore look after."""

    def __init__(
        self,
        opener: AbstractContextManager[BaseStore],
        position: int | None,
        shared: Iterable[Namespace],
    ) -> None:
        self._tables = None
        with ExitStack() as stack, self._as_store_error():
            store = stack.enter_context(opener)
            super().__init__(store, "langgraph", position, shared)
            tables = tables_of(store)
            if tables and not (tables.has("store") and tables.has("store_migrations")):
                remedy = "name the application's own, once its store's setup() has run"
                raise ConfigError(f"the database has no LangGraph store; {remedy}")
            self._tables, self.close = tables, stack.pop_all().close

    def put(self, items: Sequence[Item]) -> Sequence[str]:
        """An item that names no TTL keeps the one that it has. A new one gets the default."""
        refs, tables = [item.ref for item in items], self._tables
        default = (self._store.ttl_config or {}).get("default_ttl")
        with self._as_store_error():
            has_vectors = tables and tables.has("store_vectors")
            is_embedded = any(item.options.get("index") is not False for item in items)
            if has_vectors and is_embedded and not self._is_indexed:
                raise StoreError(
                    f"{self.name} has a vector index, and was opened without its embedder; let the "
                    "application apply this, or name a `factory` that opens it with `index=`"
                )
            ttls = tables.ttls(refs) if tables else {}
            kept = super().put(
                [
                    item._replace(options={"ttl": ttls.get(item.ref, default), **item.options})
                    for item in items
                ]
            )
            if tables and has_vectors:
                tables.drop_old_vectors(refs)
        return self._copies if tables else kept

    def delete(self, items: Sequence[Item]) -> Sequence[str]:
        kept = super().delete(items)
        with self._as_store_error():
            return self._tables.purge() if self._tables else kept

    def purge(self, traces: Traces) -> Sequence[str]:
        return self.delete([])

    def run(self, ops: Iterable[Op]) -> list[Any]:
        with self._as_store_error():
            return super().run(ops)

    @contextmanager
    def _as_store_error(self) -> Iterator[None]:
        """Only SQLite's messages are passed on. Others may quote a row or a password."""
        try:
            yield
        except PhaseMemoryError:
            raise
        except Exception as error:
            if self._tables:
                self._tables.roll_back()
            problem = error if isinstance(error, sqlite3.Error) else type(error).__name__
            remedy = "check its database, and try again"
            raise StoreError(f"the LangGraph store failed ({problem}); {remedy}") from None


def open_backend(
    url: str | None = None,
    factory: str | None = None,
    tenant_position: int | None = None,
    shared: list[list[str]] | None = None,
    *,
    config_folder: Path = Path(),
    config_fields: Mapping[str, str] | None = None,
) -> OpenedBackend:
    """A LangGraph store that exists already. Give either `url` or `factory`.

    - `url` is `"sqlite:///store.db"`, relative to the config file (an absolute path has four
      slashes), or `"postgresql://app:${PASSWORD}@db/memory"`, which needs the extra
      `langgraph-postgres`.
    - `factory` names a function, as in `"myapp.memory:open_store"`, that returns a store or a
      context manager of one. Its module must be installed or beside the config file. It cannot be
      async, but `SqliteStore` and `PostgresStore` open what their async forms wrote.
    - `tenant_position` and `shared` are as in `GovernedStore`.

    A store with a vector index needs a factory that passes `index=`. Through a `url`, applying a
    write to it fails, and the action stays approved for the application to carry out. An overwrite
    that is applied from here replaces all of the item's vectors. It keeps the item's TTL unless the
    application gave it a new one.

    A SQLite file is rewritten after each deletion. That takes time in proportion to its size, and
    the application's writes wait meanwhile. A receipt's `kept` names what may be left:

    - `sqlite_file`, `sqlite_wal`: another connection prevented the rewrite. The next deletion from
      the command line tries again.
    - `checkpoints`: a checkpointer shares the file.
    - `storage`: the store is neither SQLite nor in memory, or the application applied the deletion.
    - `embeddings`: the application applied the deletion to an indexed SQLite store, from which
      LangGraph does not delete vectors.

    PostgreSQL cannot store a NUL character, so a value that has one is refused.
    """
    if url and not factory:
        opener = from_url(url, config_folder)
    elif factory and not url:
        opener = from_factory(factory, config_folder)
    else:
        raise ConfigError('needs either `url`, as in "sqlite:///store.db", or `factory`')
    position = position_of(tenant_position, config_fields or {})
    return OpenedBackend(opener, position, read_prefixes(shared or []))


def position_of(given: int | None, fields: Mapping[str, str]) -> int | None:
    """The tenant's index in a namespace: the one given, else that of `tenant = "namespace.1"`."""
    path = fields.get("tenant", "").removeprefix("namespace.")
    return int(path) if given is None and path.isdecimal() else given


def read_prefixes(shared: object) -> list[Namespace]:
    """From a table's `shared`."""
    if not isinstance(shared, list) or not all(isinstance(each, list) for each in shared):
        raise ConfigError('shared must be a list of namespace prefixes, such as [["docs"]]')
    return [*map(tuple, shared)]
