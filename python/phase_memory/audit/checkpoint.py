"""C2SP checkpoints, which sign a tree's size and root, and `tlog-proof` files of one event."""

import re
from typing import NamedTuple

from phase_memory.audit.keys import PublicKey, SigningKey, decode, encode
from phase_memory.audit.query import STRAY_SEPARATOR
from phase_memory.audit.tree import (
    LogDamaged,
    ReadHashes,
    Tree,
    leaf_hash,
    prove_inclusion,
    verify_inclusion,
)
from phase_memory.model.errors import AuditError
from phase_memory.ports import AuditLog

# Ends the first line of an archive note, so that neither kind of note can pass for the other.
_ARCHIVED = " archived v1"
_TEXT = re.compile(r"(.+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n")
_HEADER = "c2sp.org/tlog-proof@v1"
_PROOF = re.compile(
    re.escape(_HEADER) + r"\nextra (\S+)\nindex (0|[1-9][0-9]{0,17})\n((?:\S+\n)*)\n(.+)", re.DOTALL
)


class Checkpoint(NamedTuple):
    size: int
    root: bytes


def sign_checkpoint(key: SigningKey, tree: Tree, *, archived: bool = False) -> bytes:
    """`tree` must be new, or extend what `resume_tree` gave for the last checkpoint.

    With `archived`, the note says that this tree's events were moved away on purpose.
    """
    return key.sign(f"{_origin(key.public, archived)}\n{tree.size}\n{encode(tree.root)}\n")


def verify_checkpoint(
    note: bytes, key: PublicKey, what: str = "the checkpoint", *, archived: bool = False
) -> Checkpoint:
    fields = _TEXT.fullmatch(key.verify(note, what))
    if not fields or fields[1] != _origin(key, archived):
        raise LogDamaged(f"{what} is a note of another kind")
    return Checkpoint(int(fields[2]), decode(fields[3]))


def resume_tree(checkpoint: Checkpoint, hashes: ReadHashes) -> Tree:
    """The tree that was signed, from a few stored hashes. Whatever extends it is consistent."""
    tree = Tree.stored(hashes, checkpoint.size)
    if tree.root != checkpoint.root:
        raise LogDamaged("the stored hashes do not lead to the signed root")
    return tree


def stated_size(note: bytes | None) -> int:
    """The size that a note claims, unverified; 0 if it has none."""
    fields = _TEXT.match((note or b"").decode(errors="replace"))
    return int(fields[2]) if fields else 0


def _origin(key: PublicKey, archived: bool) -> str:
    return key.name + _ARCHIVED if archived else key.name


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
    if STRAY_SEPARATOR in line:
        raise LogDamaged("the proof is of a stray line, for which no writer vouches")
    return index, line
