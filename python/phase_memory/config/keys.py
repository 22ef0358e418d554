"""The digest key of a config, and the store that depends on it."""

from contextlib import ExitStack
from pathlib import Path

from phase_memory.config.file import Config, key_file, load_key
from phase_memory.config.plugins import activate
from phase_memory.digest import Key


def open_key(config: Config) -> Key:
    """As `load_key`, but a store that has lost its key is never given a new one."""
    folder = config.path.parent
    is_missing = not config.keys and not key_file({}, folder).exists()
    return load_key(config.keys, folder, create=is_missing and not stored_fingerprint(config))


def stored_fingerprint(config: Config) -> str | None:
    """That of the key which the store was made with, if there is a store yet."""
    from phase_memory.store.rows import META, Store, body_of

    if not config.plugins["stores"]:
        return None
    (table,), folder = config.plugins["stores"], config.path.parent
    path = table.options.get("path")
    if isinstance(path, str) and not (folder / Path(path).expanduser()).exists():
        return None  # opening it would make an empty one
    with ExitStack() as stack:
        adapter = activate("stores", *table, folder)
        stack.callback(getattr(adapter, "close", lambda: None))
        rows = Store(adapter).read([META], ids=["store"])
    return body_of(rows[0])["key"] if rows else None
