"""The local files of mem0: showing that they hold nothing which has been deleted."""

import json
import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path
from typing import Any


def purge_sqlite(connection: sqlite3.Connection) -> bool:
    """Rewrite the file, whose unused space keeps deleted rows. False if others hold it up."""
    try:
        connection.execute("VACUUM")
        is_busy, *_ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    except sqlite3.OperationalError:
        return False
    return not is_busy


def purge_qdrant(collection: Any) -> bool:
    """Of a local client, which keeps each collection in a SQLite file, or in memory alone."""
    if collection.storage is None:
        return True
    file = collection.storage.location
    with closing(sqlite3.connect(file)) as connection:  # its own may be tied to another thread
        is_purged = purge_sqlite(connection)
    return is_purged and [*file.parent.iterdir()] == [file]  # and no file of an older format


def faiss_is_clean(adapter: Any, ids: Collection[str]) -> bool:
    """FAISS rewrites its files, but goes on after a failure to, and leaves an older format's."""
    saved, older = (Path(adapter.path, adapter.collection_name + end) for end in (".json", ".pkl"))
    try:
        is_saved = json.loads(saved.read_bytes())["docstore"].keys() <= adapter.docstore.keys()
        left = older.read_bytes() if older.exists() else b""
    except (OSError, ValueError):
        return False
    return is_saved and not any(id.encode() in left for id in ids)


def faiss_exists(folder: str | None, name: str) -> bool:
    folder = folder or f"/tmp/faiss/{name}"  # as mem0 has it
    index, *payloads = (Path(folder, name + end).is_file() for end in (".faiss", ".json", ".pkl"))
    return index and any(payloads)
