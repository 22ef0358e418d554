"""A signing key in a file, with its public key beside it."""

from pathlib import Path

from phase_memory.audit.notes import SigningKey
from phase_memory.formats.output import create_file, create_key_folder
from phase_memory.model.errors import ConfigError, InvalidInput

SIGNING_KEY_FILE = "keys/signing.key"


def create_signing_key(path: Path) -> bool:
    """Make a key file and its `.pub`, unless there is one: a key is never replaced."""
    if path.exists():
        return False
    create_key_folder(path.parent)
    key = SigningKey.generate()
    if created := create_file(path, f"{key.secret}\n".encode()):
        create_file(path.with_suffix(".pub"), f"{key.public}\n".encode())
    return created


def read_signing_key(path: Path) -> SigningKey:
    try:
        return SigningKey.parse(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        problem = f"cannot be read ({error.strerror}); restore the key that signs the log"
        raise ConfigError(f"{path}: {problem}") from None
    except InvalidInput as error:
        raise ConfigError(f"{path}: {error}") from None
