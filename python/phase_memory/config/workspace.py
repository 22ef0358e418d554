"""Starting a workspace: a commented config, keys and a `.gitignore`."""

import os
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template

import orjson

from phase_memory.audit.keys import SIGNING_KEY_FILE, create_signing_key
from phase_memory.config.file import (
    CONFIG_NAME,
    DEFAULT_KEY_FILE,
    create_key,
    key_file,
    load_config,
)
from phase_memory.config.keys import stored_fingerprint
from phase_memory.digest import IF_KEY_IS_LOST
from phase_memory.formats.output import create_file, inherit_owner, make_folder
from phase_memory.model.errors import ConfigError

_PRIVATE = (b"/keys/", b"/audit/", b"/memory.db*")


def create_workspace(folder: Path, owner: str) -> dict[str, bool]:
    """For each file, whether it was written now. What is there already is never replaced."""
    _check_key_is_not_lost(folder)
    make_folder(folder, 0o777)
    template = Template((files(__package__) / "template.toml").read_text(encoding="utf-8"))
    config = template.safe_substitute(owner=orjson.dumps(owner).decode())
    return {
        ".gitignore": ignore_private_files(folder / ".gitignore"),
        DEFAULT_KEY_FILE: create_key(folder / DEFAULT_KEY_FILE),
        SIGNING_KEY_FILE: create_signing_key(folder / SIGNING_KEY_FILE),
        CONFIG_NAME: create_file(folder / CONFIG_NAME, config.encode()),
    }


def _check_key_is_not_lost(folder: Path) -> None:
    """A new key would open nothing, and would hide that the old one is missing."""
    key, path = folder / DEFAULT_KEY_FILE, folder / CONFIG_NAME
    if key.exists():
        return
    try:
        keys = load_config(path, expand=False).keys
        if "digest_hex" in keys or key_file(keys, folder).resolve() != key.resolve():
            return
        has_store = bool(stored_fingerprint(load_config(path)))
    except ConfigError:  # there is no config, or none that can be used here
        has_store = (folder / "memory.db").exists()
    if has_store:
        raise ConfigError(
            f"{key} is missing, and the store that is here opens with no other key; restore it. "
            f"{IF_KEY_IS_LOST}. Once the store is moved aside, `init` writes a new key"
        )


def ignore_private_files(path: Path, patterns: Iterable[bytes] = _PRIVATE) -> bool:
    present = path.read_bytes() if path.exists() else b""
    missing = [pattern for pattern in patterns if pattern not in present.splitlines()]
    if missing:
        is_new = not os.path.lexists(path)
        with path.open("xb" if is_new else "ab") as file:
            if is_new:
                inherit_owner(file.fileno(), path.parent)
            file.write(b"\n" if present and not present.endswith(b"\n") else b"")
            file.writelines(pattern + b"\n" for pattern in missing)
    return bool(missing)
