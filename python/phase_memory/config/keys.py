"""The workspace's key, which keeps the digests in its log from being guessed."""

from pathlib import Path
from typing import Any

from phase_memory.digest import Key
from phase_memory.formats.output import create_file, create_key_folder
from phase_memory.formats.settings_file import read_small
from phase_memory.model.errors import ConfigError, InvalidInput, choices

DEFAULT_KEY_FILE = "keys/digest.key"
_OPTIONS = ("digest_file", "digest_hex")


def load_key(table: dict[str, Any], folder: Path, *, create: bool = True) -> Key:
    """The key that `[keys]` gives. Without that table, the default file, made on first use."""
    for option, value in table.items():
        if option not in _OPTIONS:
            raise ConfigError(f"[keys] has no option {option!r}; {choices(option, _OPTIONS)}")
        if len(table) > 1 or not isinstance(value, str):
            raise ConfigError("[keys] takes one string, either digest_file or digest_hex")
    if "digest_hex" in table:
        return _parse(table["digest_hex"], "[keys] digest_hex")
    path = folder / Path(table.get("digest_file", DEFAULT_KEY_FILE)).expanduser()
    try:
        if create and not table:
            create_key(path)
        return _parse(read_small(path).decode("utf-8-sig", "replace"), str(path))
    except (OSError, InvalidInput) as error:
        raise ConfigError(
            f"the key file cannot be used ({error}); restore it, or give "
            '[keys] digest_hex = "${NAME}" with 64 hex digits in that environment variable'
        ) from None


def create_key(path: Path) -> bool:
    """Make a key file, unless there is one: a key is never replaced."""
    if path.exists():
        return False
    create_key_folder(path.parent)
    return create_file(path, Key.generate().secret.hex().encode() + b"\n")


def _parse(digits: str, place: str) -> Key:
    try:
        return Key(bytes.fromhex(digits))
    except (ValueError, ConfigError):
        raise ConfigError(f"{place} must be 64 hex digits; restore the workspace's key") from None
