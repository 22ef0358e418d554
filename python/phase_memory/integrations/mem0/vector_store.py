"""mem0's adapters for vector stores, made to answer alike.

Left to themselves, some cut a listing short, answer a failure with an empty result, raise for an
id that is not there, or return only a part of each payload.
"""

import json
import logging
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from copy import copy
from functools import partial
from threading import Lock
from types import SimpleNamespace
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from phase_memory import InvalidInput, StoreError
from phase_memory.guard import RESTRICTIONS
from phase_memory.integrations.mem0.files import faiss_exists, faiss_is_clean, purge_qdrant

Rows = list[Any]

_MOST_ROWS = {
    **dict.fromkeys(("elasticsearch", "opensearch", "redis", "valkey", "weaviate"), 10_000),
    **dict.fromkeys(("databricks", "pinecone", "turbopuffer"), 10_000),
    "milvus": 16_384,
    "supabase": 1_000,
}
"""What one request returns, unless the server is set up for more. No adapter has a next page."""
_UUID_IDS = ("pgvector", "qdrant", "weaviate")
_LATE_WRITES = (
    *("azure_ai_search", "baidu", "cassandra", "databricks", "milvus", "opensearch", "pinecone"),
    *("upstash_vector", "vertex_ai_vector_search"),
)
_KEEP_VECTORS = ("faiss", "pgvector", "qdrant")
"""Known to keep a row's vector in an update that gives none."""
_ADAPTERS = "mem0.vector_stores."

_locks: WeakKeyDictionary[Any, AbstractContextManager[Any]] = WeakKeyDictionary()
"""FAISS and local Qdrant are not safe across threads, nor is pgvector until it has its table."""
_logged_errors: ContextVar[list[BaseException | None]] = ContextVar("logged_errors")


class IncompleteListing(StoreError):
    """The store has more than the `rows` that it will list."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(
            f"mem0's vector store lists only {len(rows):,} memories at a time, and may have more; "
            "narrow the call by agent_id or run_id, or give a smaller top_k"
        )
        self.rows = rows


class _ErrorLog(logging.LoggerAdapter[logging.Logger]):
    """Tells of a failure that an adapter only logs. A handler would miss it with logging off."""

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        if level >= logging.ERROR:
            _logged_errors.get([]).append(sys.exc_info()[1])
        options["stacklevel"] = 2
        self.logger.log(level, msg, *args, **options)


class VectorStore:
    """Has the methods of `adapter`, so that mem0 can work through it too."""

    def __init__(self, adapter: Any) -> None:
        modules = [each.__module__ for each in type(adapter).__mro__]
        module = next((each for each in modules if each.startswith(_ADAPTERS)), modules[0])
        self.provider = module.removeprefix(_ADAPTERS)
        self._adapter = _with_all_properties(adapter) if self.provider == "weaviate" else adapter
        self.shows_writes_late = self.provider in _LATE_WRITES
        self.keeps_vectors = self.provider in _KEEP_VECTORS
        is_local = self.provider == "faiss" or self._local_collections() is not None
        is_new = self.provider == "pgvector" and not getattr(adapter, "_collection_ensured", True)
        self._lock = _locks.setdefault(adapter, Lock()) if is_local or is_new else nullcontext()
        names = vars(sys.modules[module])
        if module.startswith(_ADAPTERS) and isinstance(names.get("logger"), logging.Logger):
            names["logger"] = _ErrorLog(names["logger"])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._adapter, name)

    def get(self, vector_id: Any) -> Any:
        """None only if the store has said that there is no such id."""
        vector_id = vector_id if isinstance(vector_id, int) else str(vector_id)
        if self.provider in _UUID_IDS and not self._could_have(vector_id):
            return None
        try:
            return self._call(self._adapter.get, vector_id=vector_id) or None
        except KeyError as error:  # Valkey and Databricks
            if error.args != (f"Vector with ID {vector_id} not found",):
                raise
        except StoreError as error:  # Elasticsearch, whose error has no `found` for a lost index
            body = getattr(error.__cause__, "body", None)
            if not (isinstance(body, Mapping) and body.get("found") is False):
                raise
        return None

    def first(self, filters: Mapping[str, Any], size: int) -> Rows:
        """`size` rows, or all that there are."""
        if self.provider == "supabase" and hasattr(self._adapter.collection, "table"):
            return _from_table(self._adapter.collection, filters, size)
        most = _MOST_ROWS.get(self.provider, size)
        rows = self._list(filters, min(size, most))
        if size > most and len(rows) == most:
            try:
                rows = self._list(filters, size)
            except Exception as error:
                raise IncompleteListing(rows) from error
            if len(rows) == most:
                raise IncompleteListing(rows)
        return rows

    def search(self, *, top_k: int, **query: Any) -> Rows:
        return list(self._call(self._returning(top_k).search, top_k=top_k, **query))

    def keyword_search(self, **query: Any) -> Any:
        with self._lock:
            return self._adapter.keyword_search(**query)

    def insert(self, **rows: Any) -> None:
        self._call(self._adapter.insert, **rows)

    def update(self, **row: Any) -> None:
        self._call(self._adapter.update, **row)

    def delete(self, vector_id: str) -> None:
        self._call(self._adapter.delete, vector_id=vector_id)

    def check_storable(self, payload: dict[str, Any]) -> None:
        """PostgreSQL's own error would quote the text."""
        if self.provider == "pgvector" and "\\u0000" in json.dumps(payload).replace("\\\\", ""):
            raise InvalidInput("has a NUL character, which PostgreSQL cannot store", "memory")

    def stored_part(self, payload: dict[str, Any]) -> dict[str, Any]:
        """Databricks has a fixed table, and drops the rest of a payload."""
        if self.provider != "databricks":
            return payload
        return {k: v for k, v in payload.items() if k in ("data", *self._adapter.column_names)}

    def purge(self, ids: Collection[str]) -> bool:
        """Whether its files are now rid of these deleted rows. No server can show that."""
        with self._lock:
            if collections := self._local_collections():
                return purge_qdrant(collections[self._adapter.collection_name])
            return self.provider == "faiss" and faiss_is_clean(self._adapter, ids)

    def has_collection(self, name: str) -> bool | None:
        """None if the store cannot be asked."""
        if self.provider == "qdrant":
            return bool(self._adapter.client.collection_exists(name))
        if self.provider == "faiss":
            return faiss_exists(self._adapter.path, name) or faiss_exists(None, name)
        if self.provider == "pgvector":
            with self._adapter._get_cursor() as cursor:
                cursor.execute("SELECT to_regclass(quote_ident(%s))", [name])
                return cursor.fetchone()[0] is not None
        return None

    def close(self) -> None:
        """mem0 leaves this to the garbage collector, and local Qdrant stays locked until then."""
        if self.provider == "qdrant":
            self._adapter.client.close()
        elif self.provider == "pgvector":
            self._adapter.__del__()

    def _call(self, method: Callable[..., Any], /, **arguments: Any) -> Any:
        with self._lock:
            return _checked(method, **arguments)

    def _local_collections(self) -> Any:
        """Those of a Qdrant client that needs no server."""
        client = self._adapter.client._client if self.provider == "qdrant" else None
        return getattr(client, "collections", None)

    def _could_have(self, id: int | str) -> bool:
        """These stores raise for an id of another form, as they do for an outage."""
        if isinstance(id, int):
            return self.provider == "qdrant" and id >= 0
        try:
            return UUID(id).hex == id.lower().replace("-", "")
        except ValueError:
            return False

    def _list(self, filters: Mapping[str, Any], size: int) -> Rows:
        # Cassandra's adapter limits first and filters then, so a short page would not be the last.
        narrowing = None if self.provider == "cassandra" else dict(filters) or None
        listed = self._call(self._returning(size).list, filters=narrowing, top_k=size)
        if listed is None:
            raise StoreError("mem0 cannot list this vector store; use search, or delete by id")
        # Most adapters wrap their rows in another sequence. Qdrant's adds where to go on.
        is_wrapped = listed and isinstance(listed[0], list | tuple)
        rows, *rest = listed if is_wrapped else [listed]
        if len(rows) < size and any(each is not None for each in rest):
            raise IncompleteListing(list(rows))
        return list(rows)

    def _returning(self, size: int) -> Any:
        """Valkey's adapter leaves its searches and listings at the client's limit of ten rows."""
        if self.provider != "valkey":
            return self._adapter
        from valkey.commands.search.query import Query

        adapter, execute = copy(self._adapter), self._adapter._execute_search
        adapter._execute_search = lambda text, values: execute(Query(text).paging(0, size), values)
        return adapter


@contextmanager
def working_through(store: Any, memory: Any) -> Iterator[Any]:
    """A copy of mem0 with `store` as its vector store, as other threads may use the original."""
    own = copy(memory)
    own.vector_store = store
    try:
        yield own
    finally:
        if memory._entity_store is None:  # mem0 opens it on first use
            memory._entity_store = own._entity_store


def _checked(method: Callable[..., Any], /, **arguments: Any) -> Any:
    """Raises if the adapter logs an error and has nothing to return."""
    errors: list[BaseException | None] = []
    token = _logged_errors.set(errors)
    try:
        result = method(**arguments)
    finally:
        _logged_errors.reset(token)
    if errors and result in (None, [], [[]]):
        problem = "mem0's vector store failed; the logger mem0.vector_stores has the reason"
        raise StoreError(problem) from errors[-1]
    return result


def _from_table(collection: Any, filters: Mapping[str, Any], size: int) -> Rows:
    """Supabase's adapter lists by a vector search, which an HNSW index ends after 40 rows."""
    table = collection.table
    query = table.select().with_only_columns(table.c.id, table.c.metadata).limit(size)
    if filters:
        query = query.where(table.c.metadata.contains(dict(filters)))
    with collection.client.Session() as session:
        return [SimpleNamespace(id=id, payload=payload) for id, payload in session.execute(query)]


def _with_all_properties(adapter: Any) -> Any:
    """Weaviate stores a whole payload, but its adapter asks for eight properties, and no label."""

    def ask(method: Callable[..., Any], /, **arguments: Any) -> Any:
        try:
            response = method(**arguments | {"return_properties": None})
        except TypeError:  # a client that insists on names
            names = [*arguments["return_properties"], *RESTRICTIONS, "expires_at"]
            response = method(**arguments | {"return_properties": list(dict.fromkeys(names))})
        for found in getattr(response, "objects", [response] if response else []):
            # Each object has every property that another has, as a null.
            for key in [key for key, value in found.properties.items() if value is None]:
                del found.properties[key]
        return response

    def collection(name: str) -> SimpleNamespace:
        real = adapter.client.collections.get(name)
        reads = ("fetch_object_by_id", "fetch_objects", "hybrid", "bm25")
        query = {read: partial(ask, getattr(real.query, read)) for read in reads}
        return SimpleNamespace(query=SimpleNamespace(**query))

    reader = copy(adapter)
    reader.client = SimpleNamespace(collections=SimpleNamespace(get=collection))
    whole = copy(adapter)
    for name in ("get", "list", "search", "keyword_search"):
        setattr(whole, name, getattr(reader, name))
    return whole
