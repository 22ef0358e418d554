"""mem0's memories, as the runtime asks for them.

An item's value is mem0's payload without the ids and, if it is a stored one, without its traces.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from hashlib import md5
from typing import Any

from mem0 import Memory
from mem0.memory.main import _build_session_scope, _validate_and_trim_entity_id
from mem0.utils.lemmatization import lemmatize_for_bm25

from phase_memory.digest import Key
from phase_memory.formats.layout import Found, Layout
from phase_memory.formats.values import read_field, read_name, read_string
from phase_memory.integrations.mem0.traces import with_traces, without_traces
from phase_memory.integrations.mem0.vector_store import VectorStore
from phase_memory.model.errors import InvalidInput, StoreError
from phase_memory.model.node import Record
from phase_memory.recall.wrapped import Item, Terms, read_terms

Result = dict[str, Any]

IDS = ("user_id", "agent_id", "run_id")
_NOT_IN_VALUE = {*IDS, "id", "hash", "text_lemmatized"}
_TIMES = ("created_at", "updated_at")
_BESIDE_METADATA = (*_TIMES, "actor_id", "role", "attributed_to", "expiration_date")
_NOT_METADATA = {"data", *_BESIDE_METADATA}
_NOT_KEPT = (
    "mem0's vector store does not return this memory as it was written, with its owner, labels "
    "and expiry, so the write is not kept; check the store, or use one that keeps metadata"
)


def value_of(payload: Mapping[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in payload.items() if key not in _NOT_IN_VALUE}


def from_row(row: Any) -> Item:
    """From a row of the vector store."""
    payload = row.payload or {}
    return {"id": str(row.id), **ids_of(payload), "value": without_traces(value_of(payload))}


def from_result(result: Mapping[str, Any]) -> Item:
    value = without_traces(result["metadata"] or {})
    value["data"] = result["memory"]
    _copy(result, _BESIDE_METADATA, value)
    scores = _copy(result, ("score", "score_details"), {})
    return {"id": result["id"], **ids_of(result), "value": value, "scores": scores}


def as_result(item: Item, value: Mapping[str, Any]) -> Result:
    metadata = {key: each for key, each in value.items() if key not in _NOT_METADATA}
    result = {"id": item["id"], "memory": value.get("data", ""), "metadata": metadata or None}
    result |= item.get("scores", ())
    result["created_at"] = result["updated_at"] = None  # mem0's results always have these
    return _copy(value, _BESIDE_METADATA, _copy(item, IDS, result))


def ids_of(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: record[key] for key in IDS if record.get(key) is not None}


def read_id(value: Any, key: str) -> str:
    """One of `IDS`, as mem0 stores it: any value counts as its trimmed string."""
    try:
        return str(_validate_and_trim_entity_id(value, key))
    except ValueError:
        raise InvalidInput("cannot be empty or hold a space", field=key) from None


def text_hash(text: str) -> str:
    """By which mem0 knows a duplicate."""
    return md5(text.encode(), usedforsecurity=False).hexdigest()


def _copy(source: Mapping[str, Any], keys: Sequence[str], target: dict[str, Any]) -> dict[str, Any]:
    """Those of `keys` that `source` has, into `target`."""
    for key in keys:
        if key in source:
            target[key] = source[key]
    return target


class Items:
    def __init__(self, memory: Memory, name: str, layout: Layout) -> None:
        self.name = name
        self._memory, self._layout = memory, layout
        self.vectors: dict[str, Any] = {}
        """By text, while an `add` is under way, so that nothing is embedded twice."""

    @property
    def store(self) -> VectorStore:
        return VectorStore(self._memory.vector_store)

    def first(self, filters: Mapping[str, Any], size: int) -> list[Item]:
        """`size` items, or all that there are. Raises `IncompleteListing` for anything less."""
        return list(map(from_row, self.store.first(filters, size)))

    def search(
        self, query: str, options: Mapping[str, Any], filters: Mapping[str, Any], size: int
    ) -> list[Item]:
        with self._mem0() as memory:
            asked = {"top_k": size, "filters": dict(filters), "show_expired": True}
            return list(map(from_result, memory.search(query, **asked, **options)["results"]))

    def id(self, address: Item, key: Key) -> str:
        return str(address["id"])

    def owner(self, address: Item) -> str | None:
        owner = address.get("user_id")
        return None if owner is None else read_field(read_name, owner, "user_id")

    def fields(self, item: Item, layout: Layout) -> Found:
        read_field(read_string, item["value"].get("data"), "memory")
        return layout.find(as_result(item, item["value"]))

    def text(self, value: Record) -> str:
        return str(value["data"])

    def source(self, item: Item, name: str) -> Item:
        return {"id": name}

    def fetch(self, address: Item) -> Item | None:
        row = self.store.get(address["id"])
        return from_row(row) if row else None

    def put(self, item: Item) -> Sequence[str]:
        """Raises, and leaves what was there, if the store would lose a restriction."""
        store = self.store
        if self._terms(item | {"value": store.stored_part(item["value"])}) != self._terms(item):
            raise StoreError(_NOT_KEPT)
        if not (row := store.get(item["id"])):
            self._insert(item)
            return []
        self._update(item, row)
        return [*self._kept(item), "vector_store"]

    def delete(self, item: Item) -> Sequence[str]:
        with self._mem0() as memory:
            memory.delete(item["id"])
        return self._kept(item) + ([] if self.store.has_erased(item["id"]) else ["vector_store"])

    @contextmanager
    def _mem0(self) -> Iterator[Memory]:
        """mem0 itself, working through `store`."""
        memory = copy(self._memory)
        memory.vector_store = self.store
        try:
            yield memory
        finally:
            if self._memory._entity_store is None:  # mem0 opens it on first use
                self._memory._entity_store = memory._entity_store

    def _insert(self, item: Item) -> None:
        """mem0's own `add` would choose another id than the one that is in the log."""
        memory, id, value = self._memory, item["id"], item["value"]
        text = value["data"]
        traces = {"hash": text_hash(text), "text_lemmatized": lemmatize_for_bm25(text)}
        if (vector := self.vectors.get(text)) is None:
            vector = memory.embedding_model.embed(text, "add")
        payload = value | ids_of(item) | traces
        self.store.insert(vectors=[vector], ids=[id], payloads=[payload])
        try:
            self._verify_stored(item, None)
        except Exception:
            self.store.delete(id)
            raise
        facts = {key: value.get(key) for key in (*_TIMES, "actor_id", "role")}
        memory.db.add_history(id, None, text, "ADD", **facts)
        if "role" not in value:  # mem0 links the entities of inferred memories alone
            memory._link_entities_for_memory(id, text, ids_of(item))

    def _update(self, item: Item, row: Any) -> None:
        before, stored = from_row(row), value_of(row.payload or {})
        metadata = with_traces(item["value"], stored)
        with self._mem0() as memory:
            memory.update(item["id"], metadata.pop("data"), metadata)
            try:
                self._verify_stored(item, before)
            except Exception:
                # mem0 keeps what an update does not name, so the new keys are set to null.
                restored = dict.fromkeys(metadata) | stored
                memory.update(item["id"], restored.pop("data", ""), restored)
                raise

    def _verify_stored(self, item: Item, before: Item | None) -> None:
        found = self.fetch(item)
        if found == before and self.store.shows_writes_late:
            return
        # An update leaves in place what it does not name.
        written = item | {"value": before["value"] | item["value"]} if before else item
        if found is None or self._terms(found) != self._terms(written):
            raise StoreError(_NOT_KEPT)

    def _terms(self, item: Item) -> Terms | None:
        try:
            return read_terms(self.fields(item, self._layout), self.owner(item))
        except InvalidInput:
            return None

    def _kept(self, item: Item) -> list[str]:
        places = {
            "history": True,
            "messages": self._memory.db.get_last_messages(_build_session_scope(item), limit=1),
            # mem0 clears its index of entities only if this process has happened to open it.
            "entities": self._memory._entity_store is None,
        }
        return [name for name, keeps in places.items() if keeps]
