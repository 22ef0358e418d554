"""Review records as callers give them, and their signatures."""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key

from phase_memory.digest import canonical_json
from phase_memory.formats.settings_file import read_small
from phase_memory.model.errors import InvalidInput
from phase_memory.model.review import ReviewRecord

SigningKey = Ed25519PrivateKey | str | os.PathLike[str]


class PassphraseNeeded(InvalidInput):
    """The private key is encrypted."""


def read_public_key(line: str, owner: str) -> Ed25519PublicKey:
    with suppress(ValueError, UnsupportedAlgorithm):
        if line.split()[:1] == ["ssh-ed25519"]:
            key = load_ssh_public_key(line.strip().encode())
            assert isinstance(key, Ed25519PublicKey)
            return key
    raise InvalidInput(f"the key of {owner!r} must be the line in an id_ed25519.pub file")


def load_signing_key(key: SigningKey, passphrase: str | None = None) -> Ed25519PrivateKey:
    if isinstance(key, Ed25519PrivateKey):
        return key
    path = Path(key).expanduser()
    # A key that was pasted in place of its path must not be quoted.
    place = str(path) if "PRIVATE KEY" not in str(path) else "signing_key"
    try:
        loaded = load_ssh_private_key(read_small(path), passphrase.encode() if passphrase else None)
    except InvalidInput as error:
        raise InvalidInput(error.problem, place) from None
    except (TypeError, ValueError, UnsupportedAlgorithm) as error:
        if passphrase is None and "password" in str(error).lower():
            raise PassphraseNeeded("is encrypted; load it with its passphrase", place) from None
        loaded = None
    if not isinstance(loaded, Ed25519PrivateKey):
        raise InvalidInput("is no OpenSSH Ed25519 private key, or the passphrase is wrong", place)
    return loaded


def sign_review(review: ReviewRecord, key: SigningKey) -> ReviewRecord:
    signature = load_signing_key(key).sign(_message(review))
    return replace(review, signature=b64encode(signature).decode())


def is_signed(review: ReviewRecord, keys: Iterable[Ed25519PublicKey]) -> bool:
    for key in keys:
        with suppress(InvalidSignature, ValueError):
            key.verify(b64decode(review.signature or "", validate=True), _message(review))
            return True
    return False


def _message(review: ReviewRecord) -> bytes:
    fields = review.to_dict()
    del fields["signature"]
    return b"phase-memory review v1\n" + canonical_json(fields)
