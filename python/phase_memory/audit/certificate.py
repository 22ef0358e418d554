"""The certificate of an erasure: a statement in JSON, as a note that the log's key has signed."""

from collections.abc import Mapping
from json import dumps
from typing import Any

from phase_memory.audit.keys import PublicKey, SigningKey
from phase_memory.audit.tree import LogDamaged
from phase_memory.formats.json_text import parse_json
from phase_memory.model.errors import InvalidInput

# Ends the first line, so that no other kind of note can pass for a certificate.
_KIND = " erasure certificate v1"


def sign_certificate(key: SigningKey, statement: Mapping[str, Any]) -> str:
    """It is indented for people, and its JSON is ASCII so that mail leaves it as it is."""
    lines = dumps(statement, indent=2)
    return key.sign(f"{key.public.name}{_KIND}\n{lines}\n").decode()


def verify_certificate(certificate: str | bytes, key: PublicKey) -> dict[str, Any]:
    """Check an erasure's certificate, and return its statement.

    Raises `LogDamaged` unless this key, or a successor of it, has signed it. The statement has:

    - `case`, `requesters`, `reviewers`, `requested_at` and `issued_at`.
    - `subject`, a keyed digest of the tenant.
    - `complete`, if every store was read back and nothing was left or unreadable.
    - `stores` and `own_records`, which count what was `deleted`, `rewritten`, `left` and
      `unreadable`, and say where copies may be `kept`.
    - `unreached`, the backends that were down or left out, and `open`, if it can be resumed.
    - `mentions_searched`, if any was given, and `events_with_a_mention`, which counts the earlier
      events of the log that have one.
    - `replayed`, if this is the repetition after a restore.
    - `not_covered`, which says in words what no erasure reaches.
    """
    text = certificate if isinstance(certificate, str) else certificate.decode(errors="replace")
    lines = text.removeprefix("\ufeff").strip().splitlines()
    note = "".join(f"{line.rstrip()}\n" for line in lines).encode(errors="replace")
    heading, _, body = key.verify(note, "the certificate").partition("\n")
    try:
        statement = parse_json(body.encode(), "the certificate")
    except InvalidInput:
        statement = None
    if heading != key.name + _KIND or not isinstance(statement, dict):
        raise LogDamaged("the certificate is a note of another kind")
    return statement


def found_no_one(statement: Mapping[str, Any]) -> bool:
    """Whether the tenant may be mistyped. A replay often has nothing left to delete."""
    return not (statement["replayed"] or any(each["deleted"] for each in statement["stores"]))
