"""What of a workspace goes into a backup and under which name, and its config after a restore.

A restored config is never believed about where the store, the log and the keys are. Each of
those is set to its place in the new folder, so the original's files are out of its reach.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomlkit

from phase_memory.audit.keys import SIGNING_KEY_FILE
from phase_memory.config.file import DEFAULT_KEY_FILE, Config, PluginTable, variables_in
from phase_memory.config.plugins import load_factory, path_options
from phase_memory.formats.backup_file import Manifest, is_plain
from phase_memory.model.errors import ConfigError

KEY_FILES = {"digest": DEFAULT_KEY_FILE, "signing": SIGNING_KEY_FILE}
"""Where a backup and a restored workspace keep them."""

_READ_FILES = {"gateways": "gateway", "redactors": "redactors", "classifiers": "classifiers"}
"""The ports whose plugins a restore starts beside the store and the log, and their tables."""
_BY_HAND = (
    "Back it up with its own tools, such as pg_dump, and the log before the store; keep the "
    "config and the keys. After putting a store back, run `phase-memory doctor --accept-store`"
)


def log_of_record(config: Config) -> int:
    """Its index among the sinks. Raises for a workspace that cannot be restored into a folder."""
    for store in config.plugins["stores"]:
        if store.name not in ("sqlite", "memory"):
            raise ConfigError(f"a backup cannot hold the store {store.name!r}. {_BY_HAND}")
    sinks = config.plugins["sinks"]
    for sink in sinks:
        if sink.name != "jsonl" and hasattr(load_factory("sinks", sink.name), "open_log"):
            raise ConfigError(f"a backup cannot hold the log of sink {sink.name!r}. {_BY_HAND}")
    for index, sink in enumerate(sinks):
        if sink.name == "jsonl" and sink.required:
            return index
    raise ConfigError('a backup needs a log; add [[sinks]] with use = "jsonl" and a path')


def has_literal_key(stated: Config) -> bool:
    """Whether the config, as it is written, holds a key itself."""
    given = [stated.keys.get("digest_hex")]
    given += [sink.options.get("signing_key") for sink in stated.plugins["sinks"]]
    return any(each and not variables_in(each) for each in given)


def names_in_backup(folder: Path, store: Path | None, log: Path) -> tuple[str | None, str]:
    """Those of the store and the log. The log knows a store by the way from one to the other,
    so they keep their places beneath the workspace, or else beneath the folder that they share."""
    roots = [folder.resolve(), *([store.parent] if store else [])]
    for root in roots:
        if log.parent != root and all(each.is_relative_to(root) for each in (store or log, log)):
            inside = store.relative_to(root).as_posix() if store else None
            return inside, log.relative_to(root).as_posix()
    return store.name if store else None, f"audit/{log.name}"


def files_of_key(path: Path, role: str) -> dict[str, Path]:
    """A key's file and those that belong with it, by their names in a backup.

    The last checkpoint that it signed stays behind, as that would refuse the backup's own log.
    """
    beside = {
        Path(SIGNING_KEY_FILE).with_suffix(".pub").as_posix(): path.with_suffix(".pub"),
        f"{SIGNING_KEY_FILE}.next": Path(f"{path}.next"),  # of a rotation that was interrupted
    }
    found = {name: each for name, each in beside.items() if role == "signing" and each.is_file()}
    return {KEY_FILES[role]: path} | found


def plugin_files(config: Config) -> tuple[dict[str, Path], list[str]]:
    """The files in the workspace that plugins read, such as a policy, and the paths left out."""
    folder, held, left_out = config.path.parent, {}, []
    for port, _, table, option, path in _plugin_paths(config):
        name = Path(os.path.normpath(table.options[option])).as_posix()
        may_be_secret = any(word in option for word in ("key", "client_cert", "token", "password"))
        if is_plain(name) and path.is_file() and not may_be_secret:
            held[name] = folder / name
        else:
            left_out.append(f"{path}, the {option} of {port.removesuffix('s')} {table.name!r}")
    return held, left_out


def relocate(stated: Config, manifest: Manifest) -> tuple[str, str]:
    """The config's text for its new folder, and the same with no backend and no other sink."""
    document = tomlkit.parse(stated.path.read_text(encoding="utf-8-sig"))
    for store in _tables(document, "store"):
        if store["use"] == "sqlite":
            _set(store, "path", manifest.store or "memory.db")
    if "digest_hex" not in stated.keys:
        _set(document.setdefault("keys", tomlkit.table()), "digest_file", KEY_FILES["digest"])
    sinks, index = _tables(document, "sinks"), log_of_record(stated)
    _set(sinks[index], "path", manifest.log)
    if "signing_key" not in sinks[index]:
        _set(sinks[index], "signing_key_file", KEY_FILES["signing"])
    for number, sink in enumerate(sinks):
        if number != index and sink["use"] == "jsonl":  # it starts a new log, with a new key
            sink.pop("signing_key", None)
            sink["path"] = f"audit-{number + 1}/events.jsonl"
            sink["signing_key_file"] = f"keys/audit-{number + 1}.key"
    for port, number, table, option, path in _plugin_paths(stated):
        value = table.options[option]
        if not (variables_in(value) or Path(value).expanduser().is_absolute() or path.exists()):
            original = os.path.normpath(Path(manifest.workspace, value))
            _tables(document, _READ_FILES[port])[number][option] = original
    whole = tomlkit.dumps(document)
    # A backend may be the original's live one. With no plugin to open it, it counts as unreached.
    closed = {name: {"use": "closed during a restore"} for name in stated.backends}
    alone = {"sinks": [sinks[index].unwrap()], "backends": closed}
    return whole, tomlkit.dumps(document.unwrap() | alone)


def _plugin_paths(config: Config) -> Iterator[tuple[str, int, PluginTable, str, Path]]:
    for port in _READ_FILES:
        # Counted from the end, as `patterns` may have been put in front of the redactors.
        tables = config.plugins[port]
        for number, table in enumerate(tables, -len(tables)):
            for option in path_options(port, table.name) if table.options else ():
                if isinstance(value := table.options.get(option), str):
                    yield port, number, table, option, config.path.parent / Path(value).expanduser()


def _tables(document: tomlkit.TOMLDocument, name: str) -> list[Any]:
    found = document.get(name, [])
    return found if isinstance(found, list) else [found]


def _set(table: Any, option: str, value: str) -> None:
    if table.get(option) != value:
        table[option] = value
