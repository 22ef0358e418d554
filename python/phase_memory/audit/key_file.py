"""A signing key in a file, with its public key beside it."""

from pathlib import Path

from phase_memory.audit.notes import SigningKey
from phase_memory.formats.output import create_file, create_key_folder
from phase_memory.formats.settings_file import read_small
from phase_memory.model.errors import ConfigError, InvalidInput

SIGNING_KEY_FILE = "keys/signing.key"


def create_signing_key(path: Path) -> bool:
    """Make a key file and its `.pub`, unless there is one: a key is never replaced."""
    if path.exists():
        return False
    create_key_folder(path.parent)
    key = SigningKey.generate()
    if created := create_file(path, f"{key.secret}\n".encode()):
        public = path.with_suffix(".pub")
        public.unlink(missing_ok=True)  # that of an earlier key, which was moved aside
        create_file(public, f"{key.public}\n".encode())
    return created


def read_signing_key(path: Path) -> SigningKey:
    try:
        line = read_small(path).decode("utf-8-sig", "replace")
    except InvalidInput as error:
        raise ConfigError(f"{error}; restore the key that signs the log") from None
    try:
        return SigningKey.parse(line)
    except InvalidInput as error:
        raise ConfigError(f"{path}: {error}") from None
