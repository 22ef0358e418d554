"""Canonical JSON, action ids and keyed digests of content.

A plain hash of a short text gives the text away to anyone who can guess it. A keyed one does so
only to those who hold the key.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from blake3 import blake3

from phase_memory import _kernels
from phase_memory.model.errors import ConfigError, InvalidInput


def canonical_json(value: object) -> bytes:
    """The RFC 8785 form of `value`.

    It takes `None`, `bool`, `str`, finite `float`, `int` up to 2^53 - 1 either way, `list`,
    `tuple`, `dict` with `str` keys, and subclasses of those. Anything else raises `InvalidInput`,
    as do lone surrogates and more than 100 levels of nesting. The message never quotes a key or a
    value.
    """
    return _kernels.active.canonical_json(value, False)


def action_id(action: object) -> str:
    """The id of `action`, a dict: `action:` and the BLAKE3 hash of its canonical JSON.

    The action's own `id` is left out. The JSON may take up to 1 GiB.
    """
    return _kernels.active.action_id(action)


def action_ids(actions: Iterable[object]) -> list[str]:
    """The id of each action, in order. An error names the first bad one, counting from 0.

    With Rust, a second thread does the hashing and ends with the call. `PHASE_MEMORY_THREADS=1`
    does without it.
    """
    if isinstance(actions, str | bytes | Mapping) or not isinstance(actions, Iterable):
        raise InvalidInput(
            f"expected an iterable of actions, not {type(actions).__name__}; "
            "for a single action call action_id"
        )
    return _kernels.active.action_ids(actions)


_SECRET_BYTES = 32
IF_KEY_IS_LOST = "If it is lost, `phase-memory keys salvage DIR` gets the memories out"


class Key:
    """A 32-byte secret. Each purpose has its own subkey, so no digest can pass for another kind.

    A key's `repr` shows only its fingerprint, but a pickled key holds the secret.

    `retired` are the secrets before this one, newest first. A store finds its rows by digests, and
    a tombstone's cannot be made again, so the methods here always use the oldest secret. Receipts
    are made with `current`, which has the newest.
    """

    __slots__ = ("_content", "_id", "_retired", "_secret", "_text", "current")

    def __init__(self, secret: bytes, retired: Sequence[bytes] = ()) -> None:
        if not isinstance(secret, bytes) or len(secret) != _SECRET_BYTES:
            found = f"{len(secret)} bytes" if isinstance(secret, bytes) else type(secret).__name__
            raise ConfigError(
                f"a key must be {_SECRET_BYTES} bytes, not {found}; "
                "restore the workspace's key, or make a new one with Key.generate()"
            )
        self._secret = secret
        self._retired = tuple(map(Key, retired))
        self.current: Key = Key(secret) if retired else self
        self._text = self._derive("text digest")
        self._content = self._derive("content digest")
        self._id = self._derive("opaque id")

    @classmethod
    def generate(cls) -> Self:
        """A new random key."""
        return cls(os.urandom(_SECRET_BYTES))

    @classmethod
    def from_hex(cls, digits: str) -> Self:
        try:
            raw = bytes.fromhex(digits)
        except ValueError:
            raise ConfigError("a key must be written in hex digits") from None
        starts = range(_SECRET_BYTES, len(raw), _SECRET_BYTES)
        return cls(raw[:_SECRET_BYTES], [raw[at : at + _SECRET_BYTES] for at in starts])

    @classmethod
    def fixed(cls) -> Self:
        """The public key of tests and local work. Its digests are repeatable, and hide nothing."""
        return cls(bytes(_SECRET_BYTES))

    @property
    def secret(self) -> bytes:
        """The newest one. To copy a key, use `hex`, which has the retired ones too."""
        return self._secret

    @property
    def history(self) -> tuple["Key", ...]:
        """A key for each secret by itself, newest first. To check an older receipt, try each."""
        return (self.current, *self._retired)

    def rotated(self) -> "Key":
        """A new random secret, with all of these retired."""
        return Key(os.urandom(_SECRET_BYTES), self._secrets())

    def hex(self) -> str:
        """What `from_hex` reads: 64 digits for each secret, newest first, on one line.

        Never shorten a saved key, since a store opens only with its oldest secret.
        """
        return b"".join(self._secrets()).hex()

    @property
    def fingerprint(self) -> str:
        """32 hex digits that recognise the key, rotated or not, and are safe to store or show."""
        return self._derive("key fingerprint")[:16].hex()

    def text_digest(self, text: str) -> str:
        """64 hex digits for exactly this text: nothing is trimmed or normalised."""
        return self.text_digests([text])[0]

    def text_digests(self, texts: Iterable[str]) -> list[str]:
        return _kernels.active.keyed_digests([*map(_utf8, texts)], self._text, 32)

    def content_digest(self, value: object) -> str:
        """64 hex digits for a JSON value, which may hold big integers, NaN and infinities.

        Values that are equal as JSON share a digest, such as `1` and `1.0`, or a list and a tuple.
        """
        return blake3(_kernels.active.canonical_json(value, True), key=self._content).hexdigest()

    @property
    def id_key(self) -> bytes:
        """For the fast path, which makes the same ids as `opaque_id`."""
        return self._id

    def opaque_id(self, name: str) -> str:
        """A stable id that does not reveal `name`: `id:` and 24 hex digits."""
        return self.opaque_ids([name])[0]

    def opaque_ids(self, names: Iterable[str]) -> list[str]:
        digests = _kernels.active.keyed_digests([*map(_utf8, names)], self._id, 12)
        return ["id:" + digest for digest in digests]

    def _derive(self, purpose: str) -> bytes:
        first = self.history[-1].secret
        return blake3(first, derive_key_context=f"phase-memory v1 {purpose}").digest()

    def _secrets(self) -> list[bytes]:
        return [each.secret for each in self.history]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self._secrets() == other._secrets()

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<Key with fingerprint {self.fingerprint}>"

    def __reduce__(self) -> tuple[type[Self], tuple[bytes, list[bytes]]]:
        return type(self), (self._secret, self._secrets()[1:])


def _utf8(text: str) -> bytes:
    try:
        return str.encode(text, "utf-8", "surrogatepass")
    except TypeError:
        raise InvalidInput(f"expected a str, not {type(text).__name__}") from None
