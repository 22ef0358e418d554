"""Hashing in bulk: keyed digests of short texts, and the RFC 6962 tree over the lines of a log."""

from hashlib import sha256

from blake3 import blake3

from phase_memory.model.errors import InvalidInput


def keyed_digests(messages: list[bytes], key: bytes, size: int) -> list[str]:
    """The first `size` bytes, of at most 32, of each keyed BLAKE3 hash, in hex."""
    return [blake3(message, key=key).hexdigest(size) for message in messages]


def extend_tree(size: int, frontier: bytes, lines: bytes) -> tuple[int, bytes, bytes]:
    """Add each line that ends in LF as a leaf: the new size and frontier, and the new hashes.

    A frontier is the roots of a tree's full subtrees, largest first: one for each bit of its
    size. The new hashes are each leaf's, followed by those of the subtrees that it completes.
    """
    if len(frontier) != 32 * size.bit_count():
        raise InvalidInput("the frontier does not fit the tree's size")
    roots = [frontier[at : at + 32] for at in range(0, len(frontier), 32)]
    completed = []
    for line in lines.split(b"\n")[:-1]:
        completed.append(sha256(b"\0" + line).digest())
        size += 1
        while len(roots) >= size.bit_count():
            completed.append(sha256(b"\1" + roots.pop() + completed[-1]).digest())
        roots.append(completed[-1])
    return size, b"".join(roots), b"".join(completed)
