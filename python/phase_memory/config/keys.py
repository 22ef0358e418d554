"""The digest key of a config, and the store that depends on it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from phase_memory.config.file import Config, key_file, load_key
from phase_memory.config.plugins import activate, close_adapter
from phase_memory.digest import Key
from phase_memory.ports import MemoryStore


def open_key(config: Config) -> Key:
    """As `load_key`, but a store that has lost its key is never given a new one."""
    folder = config.path.parent
    is_missing = not config.keys and not key_file({}, folder).exists()
    return load_key(config.keys, folder, create=is_missing and not stored_fingerprint(config))


@contextmanager
def existing_store(config: Config) -> Iterator[MemoryStore | None]:
    """The config's store, which takes no key. None rather than a new, empty file."""
    with ExitStack() as stack:
        adapter, folder = None, config.path.parent
        for table in config.plugins["stores"]:
            path = table.options.get("path")
            if not isinstance(path, str) or (folder / Path(path).expanduser()).exists():
                adapter = activate("stores", *table, folder)
                stack.callback(close_adapter, adapter)
        yield adapter


def stored_fingerprint(config: Config) -> str | None:
    """That of the key which the store was made with, if there is a store yet."""
    from phase_memory.store.rows import META, Store, body_of

    with existing_store(config) as adapter:
        rows = [] if adapter is None else Store(adapter).read([META], ids=["store"])
    return body_of(rows[0])["key"] if rows else None
