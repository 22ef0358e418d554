"""Removing what mem0 keeps of a memory beside its row: history, saved messages and entities."""

import logging
import sqlite3
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote
from uuid import uuid4

from mem0 import Memory
from mem0.memory.main import _build_session_scope, _entity_collection_name

from phase_memory import StoreError
from phase_memory.integrations.mem0.files import purge_sqlite
from phase_memory.integrations.mem0.payloads import own_ids
from phase_memory.integrations.mem0.vector_store import IncompleteListing, VectorStore
from phase_memory.ports import Item, Traces

_MOST_ENTITIES = 1_000_000
_TEXTS = {"history": ("old_memory", "new_memory", "actor_id"), "messages": ("content", "name")}
_log = logging.getLogger("phase_memory")


def erase(memory: Memory, items: Sequence[Item]) -> list[str]:
    """Returns the places that may still hold their text. It needs no model, and may be repeated.

    mem0's own `delete` copies the text into the history, and embeds the entities again.
    """
    store, ids = VectorStore(memory.vector_store), {item.ref.key for item in items}
    for id in ids:
        if store.get(id):
            store.delete(id)
    try:
        kept = _clear_history(memory.db, items)
    except sqlite3.Error as error:
        problem = f"mem0's history cannot be changed ({error}), so the deletion is not finished"
        raise StoreError(f"{problem}; apply it again") from error
    return kept + _purge_vectors(memory, ids, lambda index: _clear_entities(index, store, items))


def purge(memory: Memory, traces: Traces) -> list[str]:
    """Clear a person from what other memories, and messages that became none, have left."""

    def clear_entities(index: VectorStore) -> None:
        for row in _all_entities(index, {}):
            owner, words = str(row.payload.get("user_id")), str(row.payload.get("data"))
            if traces.is_subject(owner) or traces.replace(words) != words:
                index.delete(row.id)

    try:
        kept = _rewrite_history(memory.db, traces)
    except sqlite3.Error as error:
        raise StoreError(f"mem0's history cannot be changed ({error}); try again") from error
    return kept + _purge_vectors(memory, (), clear_entities)


def _purge_vectors(
    memory: Memory, ids: Collection[str], clear_entities: Callable[[VectorStore], None]
) -> list[str]:
    """Of the vector store and its index of entities. Returns those that may still hold text."""
    store, kept = VectorStore(memory.vector_store), []
    is_purged = store.purge(ids)
    try:
        if index := _entity_index(memory, store):
            clear_entities(index)
            is_purged &= index.purge(ids)
    except Exception as error:  # some stores can have no such index, or cannot list it
        _log.warning("mem0's index of entities was not cleared: %s", type(error).__name__)
        kept.append("entities")
    return kept if is_purged else [*kept, "vector_store"]


def _rewrite_history(db: Any, traces: Traces) -> list[str]:
    def is_theirs(scope: str) -> bool:
        parts = (part.partition("=") for part in scope.split("&"))
        owners = (unquote(name) for key, _, name in parts if key == "user_id")
        return any(map(traces.is_subject, owners)) or traces.replace(scope) != scope

    with db._lock:
        sql = db.connection
        sql.create_function("is_theirs", 1, lambda scope: is_theirs(scope or ""))
        sql.create_function("clean", 1, lambda text: text and traces.replace(text))
        with sql:
            sql.execute("DELETE FROM messages WHERE is_theirs(session_scope)")
            for table, columns in _TEXTS.items():
                for each in columns:
                    change = f"{each} = clean({each}) WHERE {each} != clean({each})"
                    sql.execute(f"UPDATE {table} SET {change}")
        # mem0's own `delete` keeps the text, and nothing says whose it was.
        unowned = sql.execute(
            "SELECT 1 FROM history WHERE event = 'DELETE' AND old_memory IS NOT NULL LIMIT 1"
        ).fetchall()
        if not purge_sqlite(sql):
            return ["history", "messages"]
    return ["history"] if unowned else []


def _clear_history(db: Any, items: Sequence[Item]) -> list[str]:
    """The rows stay, without text or names. They show that this is the file that had the text."""
    is_ours, has_messages = True, False
    with db._lock:
        sql = db.connection
        with sql:
            for item in items:
                is_ours &= _blank_rows(sql, item.ref.key)
                scope = _build_session_scope(own_ids(item))
                sql.execute("DELETE FROM messages WHERE session_scope = ?", [scope])
            # Of a memory that was already gone, we may not know the agent or the run.
            for owner in {item.ref.tenant for item in items if "data" not in item.value}:
                has_messages |= _has_messages(sql, owner)
        is_purged = purge_sqlite(sql)
    places = {"history": not (is_ours and is_purged), "messages": has_messages or not is_purged}
    return [name for name, keeps in places.items() if keeps]


def _blank_rows(sql: sqlite3.Connection, id: str) -> bool:
    """Whether the memory was added through this file. Each machine has a history of its own."""
    events = sql.execute("SELECT event FROM history WHERE memory_id = ?", [id]).fetchall()
    sql.execute(
        "UPDATE history SET old_memory = NULL, new_memory = NULL, actor_id = NULL, role = NULL "
        "WHERE memory_id = ?",
        [id],
    )
    if events and ("DELETE",) not in events:
        now = datetime.now(UTC).isoformat()
        sql.execute(
            "INSERT INTO history (id, memory_id, event, created_at, updated_at, is_deleted) "
            "VALUES (?, ?, 'DELETE', ?, ?, 1)",
            [str(uuid4()), id, now, now],
        )
    return ("ADD",) in events


def _has_messages(sql: sqlite3.Connection, owner: str | None) -> bool:
    scopes = [scope for (scope,) in sql.execute("SELECT DISTINCT session_scope FROM messages")]
    if owner is None:
        return any("user_id=" not in scope for scope in scopes)
    return any(_build_session_scope({"user_id": owner}) in scope.split("&") for scope in scopes)


def _entity_index(memory: Memory, store: VectorStore) -> VectorStore | None:
    """Only if some process has made one, since opening it would create it."""
    if memory._entity_store is None:
        name = _entity_collection_name(store.provider, memory.collection_name)
        if (exists := store.has_collection(name)) is False:
            return None
        if not exists and name not in str(store.list_cols()):  # each adapter has its own form
            raise StoreError("the store does not say whether it has an index of entities")
    return VectorStore(memory.entity_store)


def _clear_entities(index: VectorStore, store: VectorStore, items: Sequence[Item]) -> None:
    """An entity stays only if another memory has its words: mem0 also links ones that are alike."""
    ids = {item.ref.key for item in items}
    for scope in {tuple(own_ids(item).items()) for item in items}:
        for row in _all_entities(index, dict(scope)):
            linked = row.payload.get("linked_memory_ids") or []
            if ids.isdisjoint(linked):
                continue
            others = [id for id in linked if id not in ids]
            words = _words(row)
            if any(words in _words(other) for other in map(store.get, others) if other):
                payload = row.payload | {"linked_memory_ids": others}
                index.update(vector_id=row.id, vector=None, payload=payload)
            else:
                index.delete(row.id)


def _all_entities(index: VectorStore, scope: dict[str, Any]) -> list[Any]:
    rows = index.first(scope, _MOST_ENTITIES)
    if len(rows) == _MOST_ENTITIES:
        raise IncompleteListing(rows)
    return rows


def _words(row: Any) -> str:
    return str(Memory._normalize_entity_text(str(row.payload.get("data"))))
