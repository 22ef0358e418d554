"""The RFC 6962 tree over a log's lines: its stored hashes, and its proofs.

Each leaf's hash is stored, followed by those of the subtrees that it completes. Stored hashes
never change, and any root or proof takes a logarithmic number of them.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import NamedTuple

from phase_memory import _kernels
from phase_memory.model.errors import AuditError

HASH_BYTES = 32

ReadHashes = Callable[[int, int], bytes]
"""As `AuditLog.hashes`."""


class LogDamaged(AuditError):
    """A log, checkpoint or proof is not what was signed. The message names the place."""

    code = "log_damaged"


def leaf_hash(line: bytes) -> bytes:
    return sha256(b"\0" + line).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def hash_count(size: int) -> int:
    """How many hashes are stored for `size` leaves, and so where the next leaf's goes."""
    return 2 * size - size.bit_count()


class Tree(NamedTuple):
    """A Merkle tree's state, which is enough to append to it and to compute its root."""

    size: int = 0
    frontier: bytes = b""
    """The roots of its full subtrees, largest first."""

    @classmethod
    def stored(cls, hashes: ReadHashes, size: int, start: int = 0) -> "Tree":
        """The subtree of `size` leaves from `start`, as the stored hashes have it: unverified."""
        frontier = b""
        for level in reversed(range(size.bit_length())):
            if size >> level & 1:
                start += 1 << level
                frontier += hashes(hash_count(start - 1) + level, 1)
        if len(frontier) != HASH_BYTES * size.bit_count():
            raise LogDamaged("the stored hashes are missing or cut off; restore them from a backup")
        return cls(size, frontier)

    def extend(self, lines: bytes) -> tuple["Tree", bytes]:
        """The tree with each line that ends in LF, and the hashes to store after the others."""
        size, frontier, hashes = _kernels.active.extend_tree(self.size, self.frontier, lines)
        return Tree(size, frontier), hashes

    @property
    def root(self) -> bytes:
        root = self.frontier[-HASH_BYTES:] or sha256().digest()
        for at in reversed(range(0, len(self.frontier) - HASH_BYTES, HASH_BYTES)):
            root = node_hash(self.frontier[at : at + HASH_BYTES], root)
        return root


def prove_inclusion(hashes: ReadHashes, index: int, size: int) -> list[bytes]:
    """The siblings of leaf `index`, from the bottom up."""
    return _roots(hashes, _descend(index + 1, size, to_leaf=True)[1:])


def verify_inclusion(
    leaf: bytes, index: int, size: int, root: bytes, proof: Sequence[bytes]
) -> None:
    """Raise unless the hash `leaf` is at `index` in the tree of that size and root."""
    if not 0 <= index < size or _climb(index + 1, size, [leaf, *proof], to_leaf=True)[1] != root:
        raise LogDamaged("the proof does not lead from the event to the signed root")


def prove_consistency(hashes: ReadHashes, old_size: int, size: int) -> list[bytes]:
    """The hashes which show that the tree of `old_size` is the start of the tree of `size`."""
    subtrees = _descend(old_size, size, to_leaf=False)
    return _roots(hashes, subtrees[1:] if subtrees[0].start == 0 else subtrees)


def verify_consistency(
    old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> None:
    """Raise unless the old tree, which is not empty, is the start of the other."""
    if old_size == size > 0 and old_root == root and not proof:
        return
    if 0 < old_size < size:
        # An old tree that is a full subtree of the new one is left out of the proof.
        path = [old_root, *proof] if old_size.bit_count() == 1 else proof
        if _climb(old_size, size, path, to_leaf=False) == (old_root, root):
            return
    raise LogDamaged(f"the tree of {size:,} events does not continue the one of {old_size:,}")


def continues(hashes: ReadHashes, old_size: int, old_root: bytes, size: int, root: bytes) -> bool:
    """Whether the stored hashes prove that the old tree is the start of the other."""
    if not 0 < old_size <= size:
        return old_size == 0
    proof = prove_consistency(hashes, old_size, size)
    try:
        verify_consistency(old_size, old_root, size, root, proof)
    except LogDamaged:
        return False
    return True


def _descend(end: int, size: int, *, to_leaf: bool) -> list[range]:
    """The leaves of the largest subtree that stops at `end`, or of the smallest; then those of
    its sibling, of its parent's sibling and so on."""
    if not 0 < end <= size:
        raise ValueError(f"a tree of {size} leaves has no leaf {end - 1}")
    start, stop, siblings = 0, size, []
    while stop - start > 1 and (to_leaf or stop != end):
        middle = start + (1 << (stop - start - 1).bit_length() - 1)
        if end <= middle:
            siblings.append(range(middle, stop))
            stop = middle
        else:
            siblings.append(range(start, middle))
            start = middle
    return [range(start, stop), *reversed(siblings)]


def _roots(hashes: ReadHashes, subtrees: list[range]) -> list[bytes]:
    return [Tree.stored(hashes, len(leaves), leaves.start).root for leaves in subtrees]


def _climb(
    end: int, size: int, path: Sequence[bytes], *, to_leaf: bool
) -> tuple[bytes, bytes] | tuple[None, None]:
    """From a hash for each subtree of `_descend`, the roots at `end` leaves and at `size`."""
    subtrees = _descend(end, size, to_leaf=to_leaf)
    if len(path) != len(subtrees) or any(len(each) != HASH_BYTES for each in path):
        return None, None
    old = new = path[0]
    for leaves, sibling in zip(subtrees[1:], path[1:], strict=True):
        if leaves.start < end:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
    return old, new
