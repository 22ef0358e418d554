"""Recognising the plain digests of what was scrubbed, by computing them."""

import hashlib
import re
import zlib
from base64 import b32encode, b64encode
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from uuid import NAMESPACE_DNS, NAMESPACE_OID, NAMESPACE_URL, NAMESPACE_X500, UUID, uuid3, uuid5

from blake3 import blake3

_ALGORITHMS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512", "sha3_256", "sha3_512")
_NAMESPACES = (NAMESPACE_DNS, NAMESPACE_URL, NAMESPACE_OID, NAMESPACE_X500, UUID(int=0))
_SHORTEST = 6
"""Fewer characters of a digest would match by chance."""
_MOST_WORDS = 32
_WORD = re.compile(r"[\w@.+-]*\w")
_URL_SAFE = str.maketrans("-_", "+/")


class Digests:
    """Those of each text that differs between a record and its scrubbed copy."""

    def __init__(self, record: Any, scrubbed: Any) -> None:
        self._record, self._scrubbed = record, scrubbed

    def include(self, token: str) -> bool:
        """Whether `token` is one of them or its start: in hex, base64, base32 or decimal."""
        is_word = token.isalpha() and token[1:].islower() and len(token) < 2 * _SHORTEST
        if len(token) < _SHORTEST or (is_word and token.strip("abcdef")):
            return False
        forms = {token, token.lower().replace("-", ""), token.translate(_URL_SAFE).rstrip("=")}
        return any(
            spelling.startswith(form)
            for form in forms
            for spelling in self._spellings.get(form[:_SHORTEST], ())
        )

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        sources: set[str] = set()
        words: list[str] = []
        for text, clean in _changes(self._record, self._scrubbed):
            sources |= {text, text + "\n", text.strip(), " ".join(text.lower().split())}
            kept = set(_WORD.findall(clean))
            words += (word for word in _WORD.findall(text) if word not in kept)
        by_start: dict[str, list[str]] = {}
        for source in sources.union(words[:_MOST_WORDS]):
            for spelling in _spellings(source):
                by_start.setdefault(spelling[:_SHORTEST], []).append(spelling)
        return by_start


def _changes(value: Any, scrubbed: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        value, scrubbed = [*value, *value.values()], [*scrubbed, *scrubbed.values()]
    if isinstance(value, list):
        for item, clean in zip(value, scrubbed, strict=True):
            if item != clean:
                yield from _changes(item, clean)
    elif isinstance(scrubbed, str):
        yield str(value), scrubbed


def _spellings(text: str) -> Iterator[str]:
    data = text.encode()
    digests = [hashlib.new(name, data, usedforsecurity=False).digest() for name in _ALGORITHMS]
    digests += [blake3(data).digest(), hashlib.blake2s(data).digest()]
    digests += (hashlib.blake2b(data, digest_size=size).digest() for size in (8, 16, 32, 64))
    digests += (checksum(data).to_bytes(4) for checksum in (zlib.crc32, zlib.adler32))
    for digest in digests:
        yield from (digest.hex(), digest.hex().lstrip("0"), b64encode(digest).decode())
        yield b32encode(digest).decode().lower()
        for start in {digest[:4], digest[:8], digest}:
            yield str(int.from_bytes(start))
            yield str(int.from_bytes(start, signed=True))
            yield str(int.from_bytes(start, "little"))
    for namespace in _NAMESPACES:
        yield from (uuid3(namespace, text).hex, uuid5(namespace, text).hex)
