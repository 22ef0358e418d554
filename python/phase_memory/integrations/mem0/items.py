"""mem0's memories, as the runtime asks for them.

An item's value is mem0's payload without the ids and, if it is a stored one, without its traces.
"""

from collections.abc import Mapping, Sequence
from hashlib import md5
from typing import Any

from mem0 import Memory
from mem0.memory.main import _build_session_scope
from mem0.utils.lemmatization import lemmatize_for_bm25

from phase_memory.digest import Key
from phase_memory.formats.layout import Found, Layout
from phase_memory.formats.values import read_field, read_name, read_string
from phase_memory.integrations.mem0.traces import with_traces, without_traces
from phase_memory.model.node import Record
from phase_memory.recall.wrapped import Item

Result = dict[str, Any]

IDS = ("user_id", "agent_id", "run_id")
_NOT_IN_VALUE = {*IDS, "id", "hash", "text_lemmatized"}
_TIMES = ("created_at", "updated_at")
_BESIDE_METADATA = (*_TIMES, "actor_id", "role", "attributed_to", "expiration_date")
_NOT_METADATA = {"data", *_BESIDE_METADATA}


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
    def __init__(self, memory: Memory, name: str) -> None:
        self.name = name
        self._memory = memory
        self.vectors: dict[str, Any] = {}
        """By text, while an `add` is under way, so that nothing is embedded twice."""

    def first(self, filters: Mapping[str, Any], size: int) -> list[Item]:
        rows = self._memory.vector_store.list(filters=dict(filters) or None, top_k=size) or []
        # Most of mem0's vector stores wrap their rows in another sequence.
        rows = rows[0] if rows and isinstance(rows[0], list | tuple) else rows
        return list(map(from_row, rows))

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
        row = self._memory.vector_store.get(vector_id=address["id"])
        return from_row(row) if row else None

    def put(self, item: Item) -> Sequence[str]:
        if not (row := self._memory.vector_store.get(vector_id=item["id"])):
            self._insert(item)
            return []
        metadata = with_traces(item["value"], value_of(row.payload or {}))
        self._memory.update(item["id"], metadata.pop("data"), metadata)
        return self._kept(item)

    def delete(self, item: Item) -> Sequence[str]:
        self._memory.delete(item["id"])
        return self._kept(item)

    def _insert(self, item: Item) -> None:
        """mem0's own `add` would choose another id than the one that is in the log."""
        memory, id, value = self._memory, item["id"], item["value"]
        text = value["data"]
        traces = {"hash": text_hash(text), "text_lemmatized": lemmatize_for_bm25(text)}
        if (vector := self.vectors.get(text)) is None:
            vector = memory.embedding_model.embed(text, "add")
        payload = value | ids_of(item) | traces
        memory.vector_store.insert(vectors=[vector], ids=[id], payloads=[payload])
        facts = {key: value.get(key) for key in (*_TIMES, "actor_id", "role")}
        memory.db.add_history(id, None, text, "ADD", **facts)
        if "role" not in value:  # mem0 links the entities of inferred memories alone
            memory._link_entities_for_memory(id, text, ids_of(item))

    def _kept(self, item: Item) -> list[str]:
        places = {
            "history": True,
            "messages": self._memory.db.get_last_messages(_build_session_scope(item), limit=1),
            # mem0 clears its index of entities only if this process has happened to open it.
            "entities": self._memory._entity_store is None,
        }
        return [name for name, keeps in places.items() if keeps]
