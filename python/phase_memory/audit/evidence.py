"""A proof of one event that needs nothing else but the public key: a C2SP `tlog-proof` file."""

import re

from phase_memory.audit import strays
from phase_memory.audit.checkpoint import stated_size, verify_checkpoint
from phase_memory.audit.errors import LogDamaged
from phase_memory.audit.notes import PublicKey, decode, encode
from phase_memory.audit.proofs import prove_inclusion, verify_inclusion
from phase_memory.audit.tree import leaf_hash
from phase_memory.model.errors import AuditError
from phase_memory.ports import AuditLog

_HEADER = "c2sp.org/tlog-proof@v1"
_PROOF = re.compile(
    re.escape(_HEADER) + r"\nextra (\S+)\nindex (0|[1-9][0-9]{0,17})\n((?:\S+\n)*)\n(.+)", re.DOTALL
)


def prove_event(log: AuditLog, index: int, line: bytes) -> bytes:
    """A proof that `line` is the log's event at `index`, counted from 0."""
    note = log.seal().checkpoint or b""
    if index >= (size := stated_size(note)):
        raise AuditError(
            f"event {index + 1:,} is not sealed yet; try again after the next checkpoint"
        )
    path = map(encode, prove_inclusion(log.hashes, index, size))
    return (
        "\n".join([_HEADER, f"extra {encode(line)}", f"index {index}", *path, "\n"]).encode() + note
    )


def verify_event(proof: bytes, key: PublicKey) -> tuple[int, bytes]:
    """The index and the line that a proof is about. Raises `LogDamaged` unless it holds."""
    if not (fields := _PROOF.fullmatch(proof.decode(errors="replace"))):
        raise LogDamaged("the proof is not as `audit prove` wrote it: it was edited or cut off")
    line, index = decode(fields[1]), int(fields[2])
    size, root = verify_checkpoint(fields[4].encode(), key, "the proof's checkpoint")
    verify_inclusion(leaf_hash(line), index, size, root, [*map(decode, fields[3].split())])
    if strays.SEPARATOR in line:
        raise LogDamaged("the proof is of a stray line, for which no writer vouches")
    return index, line
