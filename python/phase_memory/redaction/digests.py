"""Recognising the plain digests of what was scrubbed, by computing them."""

import hashlib
import re
import zlib
from base64 import b32encode, b64encode
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import chain, product
from typing import Any
from uuid import NAMESPACE_DNS, NAMESPACE_OID, NAMESPACE_URL, NAMESPACE_X500, UUID, uuid3, uuid5

from blake3 import blake3

from phase_memory.model.cached import cached

UUID_PATTERN = r"[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"

_Spelling = Callable[[bytes], Iterator[str]]

_ALGORITHMS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512", "sha3_256", "sha3_512")
_NAMESPACES = (NAMESPACE_DNS, NAMESPACE_URL, NAMESPACE_OID, NAMESPACE_X500, UUID(int=0))
_SHORTEST = 6
"""Fewer characters of a digest would match by chance."""
_MOST_WORDS = 32
_WORD = re.compile(r"\w+(?:[@.+-]\w+)*")
_UUID = re.compile(UUID_PATTERN)
_DECIMAL = re.compile(r"-?[0-9]+")
_HEX = re.compile(r"[0-9A-Fa-f]+")
_BASE32 = re.compile(r"[a-z2-7]{12,}|[A-Z2-7]{12,}")
_PLAIN_WORDS = re.compile(r"(?:[A-Z]?[a-z]{3,20}+[_-]?){1,6}[0-9]{0,3}|[A-Z]{1,12}")
_URL_SAFE = str.maketrans("-_", "+/")


class Digests:
    """Those of each text that differs between a record and its scrubbed copy.

    They are computed when a token could be one, and spelled only in the way that it is.
    """

    def __init__(self, record: Any, scrubbed: Any) -> None:
        self._record, self._scrubbed = record, scrubbed
        self._spelled: dict[_Spelling, list[str]] = {}

    def include(self, token: str) -> bool:
        """Whether `token` is one of them or its start: in hex, base64, base32 or decimal."""
        if len(token) < _SHORTEST:
            return False
        if _UUID.fullmatch(token):
            return self._include_uuid(UUID(token))
        if _DECIMAL.fullmatch(token) and self._start_with(token, _in_decimal):
            return True
        if _HEX.fullmatch(token):
            return self._start_with(token.lower(), _in_hex)
        if _PLAIN_WORDS.fullmatch(token):
            return False
        token = token.rstrip("=")
        if _BASE32.fullmatch(token):
            return self._start_with(token.upper(), _in_base32)
        has_both_cases = token not in (token.lower(), token.upper())
        return has_both_cases and self._start_with(token.translate(_URL_SAFE), _in_base64)

    def _include_uuid(self, id: UUID) -> bool:
        if id.version == 4:
            return False
        return id in self._named_uuids or self._start_with(id.hex, _in_hex)

    def _start_with(self, token: str, spelling: _Spelling) -> bool:
        if spelling not in self._spelled:
            self._spelled[spelling] = sorted(chain.from_iterable(map(spelling, self._digests)))
        spelled = self._spelled[spelling]
        at = bisect_left(spelled, token)
        return at < len(spelled) and spelled[at].startswith(token)

    @cached
    def _sources(self) -> set[str]:
        sources: set[str] = set()
        words: list[str] = []
        for text, clean in _changes(self._record, self._scrubbed):
            sources |= {text, text + "\n", text.strip(), " ".join(text.lower().split())}
            kept = set(_WORD.findall(clean))
            words += (word for word in _WORD.findall(text) if word not in kept)
        return sources.union(words[:_MOST_WORDS])

    @cached
    def _digests(self) -> list[bytes]:
        return [digest for source in self._sources for digest in _digests_of(source.encode())]

    @cached
    def _named_uuids(self) -> set[UUID]:
        recipes = product((uuid3, uuid5), _NAMESPACES, self._sources)
        return {make(namespace, source) for make, namespace, source in recipes}


def _changes(value: Any, scrubbed: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        value, scrubbed = [*value, *value.values()], [*scrubbed, *scrubbed.values()]
    if isinstance(value, list):
        for item, clean in zip(value, scrubbed, strict=True):
            if item != clean:
                yield from _changes(item, clean)
    elif isinstance(scrubbed, str):
        yield str(value), scrubbed


def _digests_of(data: bytes) -> Iterator[bytes]:
    yield from (hashlib.new(name, data, usedforsecurity=False).digest() for name in _ALGORITHMS)
    yield from (blake3(data).digest(), hashlib.blake2s(data).digest())
    yield from (hashlib.blake2b(data, digest_size=size).digest() for size in (8, 16, 32, 64))
    yield from (checksum(data).to_bytes(4) for checksum in (zlib.crc32, zlib.adler32))


def _in_hex(digest: bytes) -> Iterator[str]:
    yield from (digest.hex(), digest.hex().lstrip("0"))


def _in_base64(digest: bytes) -> Iterator[str]:
    yield b64encode(digest).decode()


def _in_base32(digest: bytes) -> Iterator[str]:
    yield b32encode(digest).decode()


def _in_decimal(digest: bytes) -> Iterator[str]:
    for start in {digest[:4], digest[:8], digest}:
        yield str(int.from_bytes(start))
        yield str(int.from_bytes(start, signed=True))
        yield str(int.from_bytes(start, "little"))
