"""What must hold for any bytes. An exception that is not ours, or a panic, is a finding too."""

import io
import json
import struct
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from itertools import product
from types import SimpleNamespace

import backups
import readers
import rfc8785
import sequences

from phase_memory import InvalidInput, Runtime, _kernels, audit
from phase_memory.adapters.patterns import PatternsRedactor
from phase_memory.digest import Key, canonical_json
from phase_memory.ports import Seal
from phase_memory.redaction import Scrubber
from phase_memory.testing import FixedClock
from scrub_examples import FOUND, HARD_CASES, SPARED, fill, unmarked
from twins import assert_twins_agree

POLICY = {"policy_context": {"denied_labels": ["restricted"], "tenant": "acme"}}
FIELDS = {"content": "value.text", "kind": "entityType", "labels": "tags"}
RECORDS = rb"""
{"id": "a", "text": "to ann@example.com \u00e9\ud83d\ude42\n", "score": -1.5e3, "kind": "fact"}
{"id": 7, "content": "x", "labels": ["restricted"], "metadata": {"n": [1, null, true, {}]}}
{"memory": "x", "user_id": "acme", "metadata": {"Labels": "a,b", "secret": "no"}, "hash": "1"}
{"text": "x", "phase": "rigid", "expires_at": "2031-01-01T00:00:00+01:00", "archived": false}
{"text": "x", "policy": {"trustZone": "web", "reauthorization": "boss"}, "tenant": "other"}
{"id": "b", "text": "x", "derived_from": ["a"], "source_classes": {"a": {"secret": true}}}
{"text": "", "card": 4111111111111111, "password": "Zx9qw77", "metadata.labels": ["x"]}
{"text": "x", "metadata": [{"key": "secret", "value": true}], "policy": "{\"label\": \"a\"}"}
{"source": "a", "target": "b", "kind": "cites"}
{"source": 7, "target": "ann@example.com", "tenant": "acme"}
{"type": "entity", "name": "Ann", "entityType": "person", "observations": ["x"]}
{"namespace": ["memories", "acme"], "key": "k", "value": {"text": "x"}}
""".strip().splitlines()
TIED = b"\n".join(RECORDS[at] for at in (0, 1, 5, 8, 9))
"""Edges and a derived node, with what they refer to."""
SIGNER = audit.SigningKey("example.com/log", bytes(32))
LINES = [b"event %d" % number for number in range(11)]


@cache
def runtime(_backend, mapped):
    return Runtime(clock=FixedClock(), fields=FIELDS if mapped else None)


@cache
def scrubber(_backend):
    return Scrubber([PatternsRedactor(pseudonyms=True)], bytes(32))


def jsonl(data):
    """The twins redact and select alike, and the standard library can parse what they write."""

    def redact(mapped):
        output = io.BytesIO()
        totals = runtime(_kernels.backend(), mapped).redact(io.BytesIO(data), output, **POLICY).data
        for line in output.getvalue().split(b"\n")[:-1]:
            assert isinstance(json.loads(line), dict)
        return output.getvalue(), totals | {"read_in_python": None, "slow_path": None}

    def select(mapped):
        envelope = runtime(_kernels.backend(), mapped).plan_activation(io.BytesIO(data), **POLICY)
        return envelope.data | {"read_in_python": None, "slow_path": None}, list(
            envelope.diagnostics
        )

    for work, mapped in product((redact, select), (False, True)):
        assert_twins_agree(partial(work, mapped))


def canonical(data):
    """The twins write what the `rfc8785` package writes, and refuse what it refuses."""
    values = [*struct.unpack_from("d", data.ljust(8)), data.decode(errors="ignore")]
    with suppress(ValueError, RecursionError):
        values.append(json.loads(data))
    for value in values:
        assert_twins_agree(lambda value=value: Key.fixed().content_digest(value))
        written = assert_twins_agree(lambda value=value: canonical_json(value))
        if isinstance(written, tuple) and "100 levels" in written[1]:
            continue
        try:
            expected = rfc8785.dumps(value)
        except ValueError:
            assert written[0] is InvalidInput
        else:
            assert written == expected


def scrub(data):
    """The twins replace the same values, and a second pass finds none. A tab ends the JSON key."""
    key, _, text = data.decode(errors="ignore").partition("\t")

    def once(text):
        return scrubber(_kernels.backend()).scrub([text], [key])

    (scrubbed,), _ = assert_twins_agree(lambda: once(text))
    assert once(scrubbed)[0] == [scrubbed]


def root_by_definition(leaves):
    if len(leaves) < 2:
        return sha256(b"".join(b"\0" + leaf for leaf in leaves)).digest()
    half = 1 << (len(leaves) - 1).bit_length() - 1
    halves = root_by_definition(leaves[:half]) + root_by_definition(leaves[half:])
    return sha256(b"\1" + halves).digest()


def reader(hashes):
    return lambda start, count: hashes[32 * start : 32 * (start + count)]


def proofs(data):
    """Only what was signed verifies, and any lines give the tree and the proofs of RFC 6962."""
    with suppress(audit.LogDamaged):
        assert audit.verify_checkpoint(data, SIGNER.public) == (len(LINES), TREE.root)
    with suppress(audit.LogDamaged):
        index, line = audit.verify_event(data, SIGNER.public)
        assert LINES[index] == line
    for kind in (audit.PublicKey, audit.SigningKey):
        with suppress(InvalidInput):
            kind.parse(data.decode(errors="replace"))

    tree, hashes = assert_twins_agree(lambda: audit.Tree().extend(data))
    leaves = data.split(b"\n")[:-1]
    assert tree.root == root_by_definition(leaves)
    if leaves:
        index, size = data[0] % tree.size, tree.size
        path = audit.prove_inclusion(reader(hashes), index, size)
        audit.verify_inclusion(root_by_definition([leaves[index]]), index, size, tree.root, path)
        path = audit.prove_consistency(reader(hashes), index + 1, size)
        old_root = root_by_definition(leaves[: index + 1])
        audit.verify_consistency(index + 1, old_root, size, tree.root, path)


TREE, HASHES = audit.Tree().extend(b"\n".join([*LINES, b""]))
NOTE = audit.sign_checkpoint(SIGNER, TREE)
LOG = SimpleNamespace(seal=lambda: Seal(NOTE, None, None), hashes=reader(HASHES))
PROOFS = [audit.prove_event(LOG, index, line) for index, line in enumerate(LINES)]
TEXTS = [*FOUND, *SPARED, *(unmarked(fill(case)) for case in HARD_CASES)]
TARGETS = {
    "jsonl": (jsonl, [*RECORDS, TIED, b"\r\n".join(RECORDS), b"[%b]" % b",".join(RECORDS[:3])]),
    "canonical": (canonical, [*RECORDS, b"[1e21, 1e-7, -0.0, 9007199254740991]"]),
    "scrub": (scrub, [b"password\tZx9qw77", *(f"\t{text}".encode() for text in TEXTS)]),
    "proofs": (proofs, [NOTE, *PROOFS, str(SIGNER.public).encode(), SIGNER.secret.encode()]),
    **readers.TARGETS,
    **backups.TARGETS,
    **sequences.TARGETS,
}
"""Each target's check, and the inputs that it starts from."""
