"""Review records and actions as callers give them, and the signatures on records."""

import os
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NotRequired

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key, load_ssh_public_key
from pydantic import BaseModel, ConfigDict, ValidationError

from phase_memory.digest import canonical_json
from phase_memory.formats import values
from phase_memory.formats.input import read_small
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_SETTINGS_BYTES
from phase_memory.model.review import ReviewRecord
from phase_memory.policy.tables import Name, Names, Table, read_by, validate

SigningKey = Ed25519PrivateKey | str | os.PathLike[str]


def _verdict(value: Any) -> bool:
    if isinstance(value, str) and not value.strip():
        raise InvalidInput("is empty; give true or false")
    return values.read_flag(value)


def _timestamp(value: Any) -> str:
    if (time := values.read_time(value)) is None:
        raise InvalidInput("is empty")
    return value if isinstance(value, str) else values.write_time(time)


def _digests(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise InvalidInput("must be the action's source_digests")
    return {values.read_name(id): values.read_string(digest) for id, digest in value.items()}


class _Record(Table):
    review_id: Name
    reviewed_action_id: Name
    reviewer: Name
    approved: Annotated[bool, read_by(_verdict)]
    timestamp: Annotated[str, read_by(_timestamp)]
    reason: NotRequired[Annotated[str, read_by(values.read_string)]]
    signature: NotRequired[Annotated[str, read_by(values.read_string)]]
    obligations: NotRequired[Names]
    source_digests: NotRequired[Annotated[Any, read_by(_digests)]]


def read_review(given: ReviewRecord | Mapping[str, Any], place: str = "review") -> ReviewRecord:
    fields = validate(_Record, given.to_dict() if isinstance(given, ReviewRecord) else given, place)
    review = ReviewRecord(obligations=tuple(fields.pop("obligations", ())), **fields)
    if len("".join([review.reason, *review.obligations]).encode()) > MAX_SETTINGS_BYTES:
        limit = f"{MAX_SETTINGS_BYTES >> 20} MiB, which is the limit"
        raise InvalidInput(f"its reason and obligations are over {limit}; shorten them", place)
    return review


class _Action(BaseModel):
    """Strict, since a converted value would give another id. JSON writers may leave out nulls."""

    model_config = ConfigDict(strict=True, defer_build=True)

    kind: str
    graph_id: str | None = None
    tenant: str | None = None
    nodes: list[str]
    parameters: dict[Any, Any]
    source_digests: dict[Any, Any]
    content_digest: str | None = None


def read_action_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """An action with each field present and of its type. Its kind and id are not checked."""
    try:
        return {**dict(_Action.model_validate(dict(given))), **given}
    except ValidationError as error:
        field, *within = error.errors(include_input=False)[0]["loc"]
    if within:
        raise InvalidInput("must be a list of ids", "action", str(field))
    raise InvalidInput("is missing or changed; pass the action on as it was", "action", str(field))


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
        raise InvalidInput(
            "is not an OpenSSH Ed25519 private key, or the passphrase is wrong", place
        )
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
