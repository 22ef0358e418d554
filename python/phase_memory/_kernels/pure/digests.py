"""Hashing many short texts."""

from blake3 import blake3


def keyed_digests(messages: list[bytes], key: bytes, size: int) -> list[str]:
    """The first `size` bytes, of at most 32, of each keyed BLAKE3 hash, in hex."""
    return [blake3(message, key=key).hexdigest(size) for message in messages]
