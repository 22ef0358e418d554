"""mem0's memories as a `MemoryBackend`, below its model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from mem0 import Memory
from mem0.memory.main import _build_session_scope
from mem0.utils.lemmatization import lemmatize_for_bm25

from phase_memory import ConfigError, InvalidInput, StoreError
from phase_memory.integrations.mem0 import opening
from phase_memory.integrations.mem0.erasing import erase, purge
from phase_memory.integrations.mem0.payloads import (
    TIMES,
    Result,
    as_result,
    from_result,
    from_row,
    ids_of,
    own_ids,
    stated,
    text_hash,
    value_of,
    with_derived,
)
from phase_memory.integrations.mem0.vector_store import (
    IncompleteListing,
    VectorStore,
    working_through,
)
from phase_memory.ports import Item, Page, Query, Ref, Traces

_GROWTH = 8
_NOT_KEPT = (
    "mem0's vector store does not return this memory as it was written, with its owner, labels "
    "and expiry, so the write is not kept; check the store, or use one that keeps metadata"
)


def open_backend(
    config: dict[str, Any] | None = None, factory: str | None = None, config_folder: Path = Path()
) -> "Mem0Backend":
    """A mem0 memory that exists already. Give either `config` or `factory`.

    - `config` is a table with mem0's own config. Its `history_db_path` and the vector store's
      `path` are relative to the config file.
    - `factory` names a function, as in `"myapp.memory:open_memory"`, that returns your `Memory` or
      `AsyncMemory`. Its module must be installed or beside the config file.

    Opening it turns mem0's telemetry off for the whole process. The embedder starts only to search
    or to store new text. A missing history file or collection is an error. With a store other than
    Qdrant, FAISS or pgvector, mem0 may create the collection, so an empty one is an error too. The
    store must return all the metadata that it is given. Listing one tenant reads the whole
    collection, since mem0 has no filter for shared memories.

    A deletion rewrites the history file and local Qdrant's file, which takes time in proportion to
    their size. History rows keep their events and times. A receipt's `kept` names what may be left:

    - `vector_store`: it is not local Qdrant or FAISS, or its files could not be rewritten, or one
      has an older format.
    - `history`: the memory was added through another history file, or another process prevented the
      rewrite. We cannot tell that a memory was also updated on another machine, so that machine's
      history may hold its text although the receipt says `erased`.
    - `messages`: the file could not be rewritten, or the memory was already gone and its user has
      other saved messages.
    - `entities`: the index of entities could not be found, listed or changed.

    pgvector cannot store a NUL character, so a memory that has one is refused.
    """
    if config is not None and factory is None:
        return Mem0Backend(opening.from_config(config, config_folder), "mem0")
    if factory is not None and config is None:
        return Mem0Backend(opening.from_factory(factory, config_folder), "mem0")
    raise ConfigError('give either a table `config` with mem0\'s own, or factory = "module:name"')


class Mem0Backend:
    """A query's `options` may have mem0's `filters`, and for a search its other keywords. With
    `nearest`, they are the arguments of the vector store's own search."""

    def __init__(self, memory: Memory, name: str) -> None:
        self.name = name
        self._memory = memory
        self.restrictions: Callable[[Item], object] = stated
        """What each write must read back with. Our record of it is no substitute: a process with
        another workspace has only the store. A guard knows `[fields]`, and may ask for less."""
        self.vectors: dict[str, Any] = {}
        """By text, while an `add` is under way, so that nothing is embedded twice."""

    @property
    def store(self) -> VectorStore:
        return VectorStore(self._memory.vector_store)

    def as_record(self, item: Item) -> Result:
        if not isinstance(item.value.get("data"), str):
            raise InvalidInput("must be a string", field="memory")
        return as_result(item)

    def get(self, refs: Sequence[Ref]) -> list[Item]:
        rows = map(self.store.get, dict.fromkeys(ref.key for ref in refs))
        return [from_row(row) for row in rows if row]

    def list_items(self, query: Query, cursor: int | IncompleteListing | None) -> Page:
        """No adapter has a next page, so each starts over and asks for more."""
        if isinstance(cursor, IncompleteListing):  # its rows were not enough
            raise cursor
        size = cursor or query.limit
        try:
            found = self._first(query, size)
        except IncompleteListing as listing:
            return Page([*map(from_row, listing.rows)], listing)
        return Page(found, size * _GROWTH if len(found) >= size else None)

    search = list_items

    def put(self, items: Sequence[Item]) -> Sequence[str]:
        """Raises, and leaves what was there, if the store would lose a restriction.

        The new memories are stored all together or not at all.
        """
        store, kept, new = self.store, [], []
        for item in items:
            store.check_storable(item.value)
            stored = item._replace(value=store.stored_part(item.value))
            if self.restrictions(stored) != self.restrictions(item):
                raise StoreError(_NOT_KEPT)
        for item in items:
            if row := store.get(item.ref.key):
                self._update(item, row)
                kept += self._kept_by_update(item)
            else:
                new.append(item)
        if new:
            self._insert(new)
        return list(dict.fromkeys(kept))

    def delete(self, items: Sequence[Item]) -> Sequence[str]:
        return erase(self._memory, items)

    def purge(self, traces: Traces) -> Sequence[str]:
        return purge(self._memory, traces)

    def close(self) -> None:
        for adapter in filter(None, (self._memory._entity_store, self._memory.vector_store)):
            VectorStore(adapter).close()
        self._memory.close()

    def _first(self, query: Query, size: int) -> list[Item]:
        options = dict(query.options)
        if nearest := options.pop("nearest", None):
            items = map(from_row, self.store.search(**nearest, top_k=size))
            return [item._replace(native={"stored_text": item.value.get("data")}) for item in items]
        asked = options.pop("filters", {})
        filters = {key: each for key, each in query.where.items() if each != "*"}
        # No filter finds the memories that have no user_id, so a tenant's whole view needs all.
        is_whole_view = query.text is None and "filters" not in query.options
        if not ids_of(filters) and not is_whole_view:  # mem0 insists on one of its ids
            filters |= {"user_id": query.tenant} if query.tenant else ids_of(asked)
        if query.text is None:
            return [*map(from_row, self.store.first(filters, size))]
        with working_through(self.store, self._memory) as memory:
            found = memory.search(
                query.text, top_k=size, filters=filters, show_expired=True, **options
            )
        return [*map(from_result, found["results"])]

    def _insert(self, items: Sequence[Item]) -> None:
        """mem0's own `add` would choose other ids than those that are in the log."""
        memory, store = self._memory, self.store
        ids, vectors, payloads, history = [], [], [], []
        for item in items:
            text = item.value["data"]
            if (vector := self.vectors.get(text)) is None:
                vector = memory.embedding_model.embed(text, "add")
            derived = {"hash": text_hash(text), "text_lemmatized": lemmatize_for_bm25(text)}
            facts = {key: item.value.get(key) for key in (*TIMES, "actor_id", "role")}
            ids.append(item.ref.key)
            vectors.append(vector)
            payloads.append(item.value | own_ids(item) | derived)
            history.append({"memory_id": item.ref.key, "new_memory": text, "event": "ADD"} | facts)
        try:
            store.insert(vectors=vectors, ids=ids, payloads=payloads)
            for item in items:
                self._check_stored(item, None)
            memory.db.batch_add_history(history)
        except Exception:
            for id in ids:
                if store.shows_writes_late or store.get(id):
                    store.delete(id)
            raise
        for item in items:
            if "role" not in item.value:  # mem0 links the entities of inferred memories alone
                memory._link_entities_for_memory(item.ref.key, item.value["data"], own_ids(item))

    def _update(self, item: Item, row: Any) -> None:
        before, stored = from_row(row), value_of(row.payload or {})
        metadata = with_derived(item.value, stored)
        # mem0 keeps what an update does not name, so a key is removed by setting it to null.
        metadata |= dict.fromkeys(stored.keys() - metadata.keys() - {"data", *TIMES})
        text = metadata.pop("data")
        # A change to the metadata alone then needs no embedder.
        vectors = {text: None} if text == stored.get("data") and self.store.keeps_vectors else {}
        with working_through(self.store, self._memory) as memory:
            memory._update_memory(item.ref.key, text, vectors, metadata)
            try:
                self._check_stored(item, before)
            except Exception:
                restored = dict.fromkeys(metadata) | stored
                memory._update_memory(item.ref.key, restored.pop("data", ""), vectors, restored)
                raise

    def _check_stored(self, item: Item, before: Item | None) -> None:
        found = next(iter(self.get([item.ref])), None)
        if found == before and self.store.shows_writes_late:
            return
        if found is None or self.restrictions(found) != self.restrictions(item):
            raise StoreError(_NOT_KEPT)

    def _kept_by_update(self, item: Item) -> list[str]:
        scope = _build_session_scope(own_ids(item))
        places = {
            "history": True,
            "messages": self._memory.db.get_last_messages(scope, limit=1),
            # mem0 clears its index of entities only if this process has happened to open it.
            "entities": self._memory._entity_store is None,
            "vector_store": True,
        }
        return [name for name, keeps in places.items() if keeps]
