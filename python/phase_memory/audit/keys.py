"""The Ed25519 keys of a log, their files, and C2SP signed notes."""

import os
import re
from base64 import b64decode, b64encode
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, Self

from phase_memory.audit.tree import LogDamaged
from phase_memory.formats.input import read_small
from phase_memory.formats.output import create_file, create_key_folder
from phase_memory.model.errors import ConfigError, InvalidInput

_ED25519 = b"\1"
_PRIVATE = "PRIVATE+KEY+"
_KEY = re.compile(r"([!-*,-~]+)\+[0-9a-f]{8}\+([A-Za-z0-9+/]{44})")
_NOTE = re.compile(r"((?:[^\0-\x1f]+\n)+)\n((?:— [^\s+]+ [A-Za-z0-9+/=]+\n){1,100})")


class PublicKey(NamedTuple):
    """Verifies one log, whose origin is the key's name. `str` gives the line to hand out."""

    name: str
    raw: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.strip().startswith(_PRIVATE):
            raise InvalidInput("is a private key; give the public key, from the .pub file")
        fields = _split_key(text.strip())
        if not fields or str(key := cls(*fields)) != text.strip():
            raise InvalidInput("is no public key; it is one line, NAME+ID+KEY, as in a .pub file")
        return key

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.raw).digest()[:4]

    def verify(self, note: bytes, what: str) -> str:
        """The text of a note that this key signed. Others' signatures are passed over."""
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        if not (parts := _NOTE.fullmatch(note.decode(errors="replace"))):
            raise LogDamaged(f"{what} is no signed note: it was edited or cut off")
        signed = False
        for line in parts[2].split("\n")[:-1]:
            _, name, encoded = line.split(" ")
            signature = decode(encoded)
            if name == self.name and signature[:4] == self.id:
                try:
                    key = Ed25519PublicKey.from_public_bytes(self.raw)
                    key.verify(signature[4:], parts[1].encode())
                except InvalidSignature:
                    raise LogDamaged(f"{what} was edited: its signature does not hold") from None
                signed = True
        if not signed:
            raise LogDamaged(
                f"{what} is not signed by {self.name}+{self.id.hex()}: "
                "it was re-signed with another key, or belongs to another log"
            )
        return parts[1]

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{encode(_ED25519 + self.raw)}"


class SigningKey:
    """Signs for one log. Two logs must not share one, or each could pass for the other."""

    def __init__(self, name: str, seed: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = PublicKey(name, self._key.public_key().public_bytes_raw())

    @classmethod
    def generate(cls) -> Self:
        return cls(f"phase-memory/{os.urandom(8).hex()}", os.urandom(32))

    @classmethod
    def parse(cls, text: str) -> Self:
        fields = _split_key(text.strip().removeprefix(_PRIVATE))
        if not fields or (key := cls(*fields)).secret != text.strip():
            raise InvalidInput(
                f"is no signing key; it is one line that starts with {_PRIVATE}, "
                "as `phase-memory init` writes to keys/signing.key"
            )
        return key

    @property
    def secret(self) -> str:
        """The line that `parse` reads."""
        seed = encode(_ED25519 + self._key.private_bytes_raw())
        return f"{_PRIVATE}{self.public.name}+{self.public.id.hex()}+{seed}"

    def sign(self, text: str) -> bytes:
        signature = encode(self.public.id + self._key.sign(text.encode()))
        return f"{text}\n— {self.public.name} {signature}\n".encode()


def encode(raw: bytes) -> str:
    return b64encode(raw).decode()


def decode(text: str) -> bytes:
    """Nothing, unless `text` is the one base64 spelling of its bytes."""
    try:
        raw = b64decode(text)
    except ValueError:
        return b""
    return raw if encode(raw) == text else b""


def _split_key(text: str) -> tuple[str, bytes] | None:
    fields = _KEY.fullmatch(text)
    return (fields[1], decode(fields[2])[1:]) if fields else None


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
