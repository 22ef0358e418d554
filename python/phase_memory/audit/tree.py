"""The RFC 6962 tree over a log's lines, and the order in which its hashes are stored.

Each leaf's hash is stored, followed by those of the subtrees that it completes. Stored hashes
never change, and any root or proof takes a logarithmic number of them.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import NamedTuple

from phase_memory import _kernels
from phase_memory.audit.errors import LogDamaged

HASH_BYTES = 32

ReadHashes = Callable[[int, int], bytes]
"""As `AuditLog.hashes`."""


def leaf_hash(line: bytes) -> bytes:
    return sha256(b"\0" + line).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def hash_count(size: int) -> int:
    """How many hashes are stored for `size` leaves, and so where the next leaf's goes."""
    return 2 * size - size.bit_count()


class Tree(NamedTuple):
    """All that it takes to go on with a tree."""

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
