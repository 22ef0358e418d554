"""The text as rules see it: one spelling for each character, and a way back to the original."""

import re
from bisect import bisect_right
from collections.abc import Collection, Mapping
from operator import itemgetter

# These bytes never occur in UTF-8, so no text can pose as one of them.
PLACEHOLDER = b"\xfa"
"""Stands for an earlier replacement, so that its words are no context for anything."""

KEY_END = b"\xff"
"""Stands between a JSON key and its value."""

QUOTES = {b"\xfe": b'\\"', b"\xfd": b'\\\\\\"'}
"""The quotes of JSON inside a string, one and two levels down."""

# An escaped line break is not a real one: it may lie inside a quoted value.
_ESCAPES = {b"n": b"\v", b"r": b"\v", b"t": b"\t", b"b": b"\b", b"f": b"\b", b"/": b"/"}

_FOLDABLE = re.compile(
    rb"""(?P<slashes>\\+)(?:(?P<letter>[nrtbf/"])|u(?P<code>[0-9A-Fa-f]{4}))?"""
    rb"|\[REDACTED(?::(?P<kind>[A-Za-z0-9_-]{1,32})(?::[0-9a-f]{12})?)?\]"
    rb"|%40"
    rb"|(?P<character>[\xc2-\xe3\xef][\x80-\xbf]+)"
)


class Folded:
    """`text` is `original` with escapes read, and wide or invisible characters made plain."""

    def __init__(self, original: bytes, folds: Mapping[str, bytes], kinds: Collection[str]) -> None:
        self.original = original
        self._marks = [(0, 0)]  # an offset in `text`, and the same place in `original`
        parts = []
        for found in _FOLDABLE.finditer(original):
            if (plain := _plain(found, folds, kinds)) is not None:
                length, copied = self._marks[-1]
                parts += [original[copied : found.start()], plain]
                self._marks.append((length + found.start() - copied + len(plain), found.end()))
        self.text = b"".join([*parts, original[self._marks[-1][1] :]])

    def unfold(self, offset: int) -> int:
        """Where an offset in `text` lies in `original`."""
        folded, original = self._marks[bisect_right(self._marks, offset, key=itemgetter(0)) - 1]
        return original + offset - folded

    def fold(self, offset: int, *, end: bool) -> int:
        """The way there. Inside something folded, a start moves left and an end moves right."""
        after = bisect_right(self._marks, offset, key=itemgetter(1))
        folded, original = self._marks[after - 1]
        place = folded + offset - original
        if after < len(self._marks):
            place = min(place, self._marks[after][0] - (not end))
        return max(place, folded)


def _plain(
    found: re.Match[bytes], folds: Mapping[str, bytes], kinds: Collection[str]
) -> bytes | None:
    if found["character"]:
        return folds.get(found["character"].decode())
    if found["code"]:
        code = int(found["code"], 16)
        character = "\ufffd" if 0xD800 <= code <= 0xDFFF else chr(code)
        return b"\xfe" if character == '"' else folds.get(character, character.encode())
    if found["letter"] == b'"':
        # Each level of nesting doubles the slashes before a quote, and adds one.
        return {1: b"\xfe", 5: b"\xfe", 3: b"\xfd", 7: b"\xfc"}.get(len(found["slashes"]) % 8)
    if found["slashes"]:
        return _ESCAPES.get(found["letter"])
    if found[0] == b"%40":
        return b"@"
    return PLACEHOLDER if not found["kind"] or found["kind"].decode() in kinds else None
