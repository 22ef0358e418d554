"""The Ed25519 keys of a log, their files, and C2SP signed notes.

A log's key can hand over to another. Every later note ends in all the hand-overs so far, so a
checkpoint or a proof leads by itself from the first public key to the one that signed it.
"""

import os
import re
from base64 import b64decode, b64encode
from copy import copy
from functools import cached_property, lru_cache
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

from phase_memory.audit.tree import LogDamaged, Tree
from phase_memory.formats.input import read_small
from phase_memory.formats.output import create_file, create_key_folder
from phase_memory.model.errors import ConfigError, InvalidInput

_ED25519 = b"\1"
_PRIVATE = "PRIVATE+KEY+"
_KEY = re.compile(r"([!-*,-~]+)\+[0-9a-f]{8}\+([A-Za-z0-9+/]{44})")
_NOTE = re.compile(r"((?:[^\0-\x1f]+\n)+)\n((?:— [^\s+]+ [A-Za-z0-9+/=]+\n){1,100})")
_HANDOVER = re.compile(r"handover (0|[1-9][0-9]{0,17}) ([A-Za-z0-9+/]{43}=) (\S+) (\S+) (\S+)")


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
            raise InvalidInput(
                "is not a public key; it is one line, NAME+ID+KEY, as in a .pub file"
            )
        return key

    @property
    def id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + _ED25519 + self.raw).digest()[:4]

    def verify(self, note: bytes, what: str) -> str:
        """The text of a note that this key signed, or one that took over from it."""
        return self.follow(note, what)[0]

    def follow(self, note: bytes, what: str) -> tuple[str, "Handovers"]:
        """As `verify`, with the note's hand-overs. Others' signatures are passed over.

        The hand-overs after this key are signed in a chain, and the note's own signature vouches
        for those before it.
        """
        if not (parts := _NOTE.fullmatch(note.decode(errors="replace"))):
            raise LogDamaged(f"{what} is not a signed note: it was edited or cut off")
        text, handovers = _split_handovers(parts[1], what)
        signer = handovers[-1].new if any(each.old == self for each in handovers) else self
        signed = False
        for line in parts[2].split("\n")[:-1]:
            _, name, encoded = line.split(" ")
            signature = decode(encoded)
            if name == signer.name and signature[:4] == signer.id:
                if not signer.has_signed(parts[1], signature[4:]):
                    raise LogDamaged(f"{what} was edited: its signature does not hold")
                signed = True
        if not signed or (handovers and handovers[-1].new != signer):
            raise LogDamaged(
                f"{what} is not signed by {signer.name}+{signer.id.hex()}: "
                "it was re-signed with another key, or belongs to another log"
            )
        return text, handovers

    def has_signed(self, text: str, signature: bytes) -> bool:
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        try:
            Ed25519PublicKey.from_public_bytes(self.raw).verify(signature, text.encode())
        except InvalidSignature:
            return False
        return True

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{encode(_ED25519 + self.raw)}"


class Handover(NamedTuple):
    """The old key's signed statement that it stops at `size` events and the new key continues."""

    size: int
    root: bytes
    old: PublicKey
    new: PublicKey
    signature: bytes = b""

    @property
    def statement(self) -> str:
        return f"handover {self.size} {encode(self.root)} {self.old} {self.new}"

    def __str__(self) -> str:
        return f"{self.statement} {encode(self.signature)}"


Handovers = tuple[Handover, ...]
"""Oldest first."""


def _split_handovers(text: str, what: str) -> tuple[str, Handovers]:
    lines = text.split("\n")[:-1]
    own = len(lines)
    while own and lines[own - 1].startswith("handover "):
        own -= 1
    if (handovers := _read_chain(tuple(lines[own:]))) is None:
        raise LogDamaged(f"{what} was edited: its hand-overs between keys do not hold")
    return "".join(f"{line}\n" for line in lines[:own]), handovers


@lru_cache(maxsize=16)  # writers that take turns meet the same chain in every checkpoint
def _read_chain(lines: tuple[str, ...]) -> Handovers | None:
    chain = tuple(each for line in lines if (each := _read_handover(line)))
    is_linked = all(a.new == b.old and a.size <= b.size for a, b in pairwise(chain))
    keys = [*(each.old for each in chain[:1]), *(each.new for each in chain)]
    no_key_returns = len(set(keys)) == len(keys)
    return chain if len(chain) == len(lines) and is_linked and no_key_returns else None


def _read_handover(line: str) -> Handover | None:
    if not (fields := _HANDOVER.fullmatch(line)):
        return None
    try:
        old, new = PublicKey.parse(fields[3]), PublicKey.parse(fields[4])
    except InvalidInput:
        return None
    found = Handover(int(fields[1]), decode(fields[2]), old, new, decode(fields[5]))
    holds = old.name == new.name and old.has_signed(f"{found.statement}\n", found.signature)
    return found if holds else None


class SigningKey:
    """Signs for one log. Two logs must not share one, or each could pass for the other."""

    def __init__(self, name: str, seed: bytes) -> None:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = PublicKey(name, self._key.public_key().public_bytes_raw())
        self.handovers: Handovers = ()
        """Those that led to this key. They are in the log, and not in the key's file."""

    @classmethod
    def generate(cls, name: str | None = None) -> Self:
        """The key of a new log or, with a log's `name`, one that can take it over."""
        return cls(name or f"phase-memory/{os.urandom(8).hex()}", os.urandom(32))

    @classmethod
    def parse_all(cls, text: str) -> list[Self]:
        """One key or, while hosts get ready for a hand-over, several with spaces between them."""
        return [cls.parse(each) for each in text.split() or [""]]

    @classmethod
    def parse(cls, text: str) -> Self:
        fields = _split_key(text.strip().removeprefix(_PRIVATE))
        if not fields or (key := cls(*fields)).secret != text.strip():
            raise InvalidInput(
                f"is not a signing key; it is one line that starts with {_PRIVATE}, "
                "as `phase-memory init` writes to keys/signing.key"
            )
        return key

    @cached_property
    def secret(self) -> str:
        """The line that `parse` reads."""
        seed = encode(_ED25519 + self._key.private_bytes_raw())
        return f"{_PRIVATE}{self.public.name}+{self.public.id.hex()}+{seed}"

    def after(self, handovers: Handovers) -> Self:
        key = copy(self)
        key.handovers = handovers
        return key

    def hand_over(self, successor: Self, tree: Tree) -> Self:
        """`successor`, able to go on from `tree`. Its first checkpoint retires this key."""
        used = {self.public, *(each.old for each in self.handovers)}
        if successor.public.name != self.public.name or successor.public in used:
            raise InvalidInput(
                f"{successor.public} is not a new key for {self.public.name}: it has signed "
                "before, or was made for another log; make a new one"
            )
        handover = Handover(tree.size, tree.root, self.public, successor.public)
        signature = self._key.sign(f"{handover.statement}\n".encode())
        return successor.after((*self.handovers, handover._replace(signature=signature)))

    def sign(self, text: str) -> bytes:
        text += "".join(f"{each}\n" for each in self.handovers)
        signature = encode(self.public.id + self._key.sign(text.encode()))
        return f"{text}\n— {self.public.name} {signature}\n".encode()


def encode(raw: bytes) -> str:
    return b64encode(raw).decode()


def decode(text: str) -> bytes:
    """Empty unless `text` is canonical base64."""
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
