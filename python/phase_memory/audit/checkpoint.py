"""C2SP checkpoints: a signed statement of a tree's size and root."""

import re
from typing import NamedTuple

from phase_memory.audit.errors import LogDamaged
from phase_memory.audit.notes import PublicKey, SigningKey, decode, encode
from phase_memory.audit.tree import ReadHashes, Tree

# Ends the first line of an archive note, so that neither kind of note can pass for the other.
_ARCHIVED = " archived v1"
_TEXT = re.compile(r"(.+)\n(0|[1-9][0-9]{0,17})\n([A-Za-z0-9+/]{43}=)\n")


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
