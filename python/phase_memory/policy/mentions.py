"""Finding a person's name, address or number in other people's memories, however it is written.

A text is folded to its words: runs of letters or of digits, without case, width, accents or
invisible characters. A mention is a run of whole words that spells a value, so "Ann" spares
"Annual". The matcher knows a value only by keyed digests, so it still works once that is erased.

It finds spellings, and not meanings: no nickname, inflection, typo or "her husband".
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, compress, count
from operator import not_
from typing import Any
from urllib.parse import unquote

from phase_memory.digest import Key
from phase_memory.formats.json_text import mend_text
from phase_memory.formats.values import read_field, read_string
from phase_memory.model.errors import InvalidInput
from phase_memory.model.invisible import INVISIBLE

ERASED = "[ERASED]"
Span = tuple[int, int]

_LONG = 7
"""A shorter value occurs by chance: "Ina" in "in a", and "Ada" between the digits of a digest."""
_HEAD = 3
# Chinese, Japanese, Korean, Thai and their neighbours put no space after a name.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3005-\u9fff\U00020000-\U0003ffff"
_WORD = re.compile(f"[0-9]+|[{_UNSPACED}][\u1160-\u11ff\u3099\u309a]*|[^ 0-9{_UNSPACED}]+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_ESCAPE = r"%HH(?:%HH)*|\\uHHHH(?:\\uHHHH)*|\\[nrtbf]".replace("H", "[0-9a-fA-F]")
_HAS_ESCAPE, _UNITS = re.compile(_ESCAPE).search, re.compile(f"{_ESCAPE}|.", re.DOTALL).findall

_IS_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)").fullmatch
_PHONE = re.compile(r"[\W\d]+")
# No country code is the start of another, so a number shows where its own ends (ITU-T E.164).
_COUNTRY = r"(?:[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[2-9]\d\d)"
_INTERNATIONAL = re.compile(rf"(?:00|011)?{_COUNTRY}0?")
_TRUNK = re.compile("[08]")


class _Folding(dict[int, str]):
    """For `str.translate`. Anything that separates two words becomes a space."""

    def __missing__(self, code: int) -> str:
        plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", chr(code)).casefold())
        if any(first <= code <= last for first, last in INVISIBLE):
            plain = ""
        elif len(plain) > 1 and unicodedata.category(chr(code))[0] == "S":  # such as ™
            plain = " "
        self[code] = "".join(map(self._fold, plain.replace("\u0131", "i")))
        return self[code]

    @staticmethod
    def _fold(character: str) -> str:
        if character.isdecimal():
            return str(int(character))
        if unicodedata.combining(character) > 9:  # an accent; lower classes are parts of a letter
            return ""
        return character if unicodedata.category(character)[0] in "LMN" else " "


_FOLDING = _Folding()


def read_mentions(values: Iterable[str] | str) -> list[str]:
    """The distinct values. An error names a value by its position, since it is personal data."""
    given = [values] if isinstance(values, str) else values
    if not isinstance(given, Iterable):
        raise InvalidInput(f"must be a list, not {type(given).__name__}", field="mentions")
    found = [read_field(read_string, value, "mentions") for value in given]
    for number, value in enumerate(found, 1):
        letters = "".join(_words(value))
        least = 5 if letters.isdecimal() else 2 if _IS_UNSPACED(letters) else 3
        if len(letters) < least or letters == "erased":
            problem = f"value {number} would match too much that is not about this person"
            remedy = "give at least 3 letters or 5 digits, such as the full name"
            raise InvalidInput(f"{problem}; {remedy}", field="mentions")
    return sorted(set(found))


def marks_of(key: Key, values: Iterable[str]) -> list[str]:
    """What is kept of values: for each spelling its kind, length, and two keyed digests."""
    marks = set()
    for kind, spelling in (each for value in values for each in _spellings(value)):
        letters = spelling.replace(" ", "")
        head, whole = _digest(key, letters[:_HEAD])[:4], _digest(key, spelling)
        marks.add(f"{kind}:{len(letters)}:{head}:{whole}")
    return sorted(marks)


class Mentions:
    """Finds the values that have these marks."""

    def __init__(self, key: Key, marks: Collection[str]) -> None:
        self._key, self.marks = key, marks
        self._by_head: dict[str, set[int]] = defaultdict(set)
        self._kinds: dict[str, str] = {}
        for kind, length, head, whole in (mark.split(":") for mark in sorted(marks)):
            self._by_head[head].add(int(length))
            self._kinds.setdefault(whole, kind)
        self._has_phones = "phone" in self._kinds.values()
        self._lengths = lru_cache(maxsize=1 << 16)(self._lengths_after)

    def __bool__(self) -> bool:
        return bool(self.marks)

    def are_in(self, value: Any) -> bool:
        """In a key, a string or a whole number, at any depth."""
        if isinstance(value, dict):
            return any(map(self.are_in, value)) or any(map(self.are_in, value.values()))
        if isinstance(value, list | tuple):
            return any(map(self.are_in, value))
        return bool(self.find(_as_text(value)))

    def replace(self, value: Any, names: Mapping[str, str] = {}) -> Any:
        """A copy without them, in which a number that was one is a string.

        `names` has what takes the place of some whole strings instead, such as ids.
        """

        def change(leaf: Any) -> Any:
            text = _as_text(leaf)
            clean = names[text] if text in names else self._without(text, ERASED)
            return leaf if clean == text else clean

        return _walk(value, change)

    def rename(self, value: Any, names: Mapping[str, str] = {}) -> Any:
        """As `replace`, for ids, keys and file names. Different ones stay different."""

        def change(name: Any) -> Any:
            if not isinstance(name, str) or name in names or _IS_TIME(name) or not self.find(name):
                return names.get(name, name)
            return self._without(name, f"erased{self._key.opaque_id(name)[3:13]}x")

        return _walk(value, change)

    def _without(self, text: str, by: str) -> str:
        # Taking one out can make a whole word of what it touched. A few rounds find those.
        for _ in range(3):
            if not (spans := self.find(text)):
                break
            starts, ends = [0, *(end for _, end in spans)], [*(start for start, _ in spans), None]
            text = by.join(text[a:b] for a, b in zip(starts, ends, strict=True))
        return text

    def find(self, text: str) -> list[Span]:
        """Sorted spans that do not overlap. URL and JSON escapes are tried both raw and decoded."""
        if not (text and self.marks):
            return []
        spans = self._find(text, text)
        if _HAS_ESCAPE(text):
            units = _UNITS(text)
            spans += self._find(text, units)
        merged: list[Span] = []
        for start, end in sorted(spans):
            if merged and start < merged[-1][1]:
                start, earlier_end = merged.pop()
                end = max(end, earlier_end)
            merged.append((start, end))
        return merged

    def _find(self, text: str, units: Sequence[str]) -> list[Span]:
        """`units` are the text's characters, of which an escape may count as one."""
        plain = text if units is text else "".join(map(_unescaped, units))
        if not (found := [*self._in_folded(plain.translate(_FOLDING))]):
            return []
        offsets: Sequence[int] = range(len(text) + 1)
        folded = offsets
        if not (units is text and text.isascii()):
            offsets = [0, *accumulate(map(len, units))]
            folded = [0, *accumulate(len(_unescaped(each).translate(_FOLDING)) for each in units)]
        spans = []
        for first, last, is_phone, needs_plus in found:
            # An accent folds to nothing, and goes with the letter before it.
            after = bisect_right(folded, folded[bisect_left(folded, last)]) - 1
            start, end = offsets[bisect_right(folded, first) - 1], offsets[after]
            if is_phone:
                has_plus = text.endswith(("+", "\uff0b"), 0, start)
                if needs_plus and not has_plus:
                    continue
                start -= has_plus
                is_open = text.count(")", start, end) > text.count("(", start, end)
                start -= is_open and text.endswith("(", 0, start)
            spans.append((start, end))
        return spans

    def _in_folded(self, folded: str) -> Iterator[tuple[int, int, bool, bool]]:
        """Each span, whether it is a phone number, and whether it counts only after a plus."""
        words = _WORD.findall(folded)
        letters, starts = "".join(words), [0, *accumulate(map(len, words))]
        spans: list[Span] = []
        for first, word in enumerate(words):
            at = starts[first]
            skips = _prefixes(letters, at) if self._has_phones and word.isdecimal() else (0,)
            for skip in skips:
                for length in self._lengths(letters[at + skip : at + skip + _HEAD]):
                    last = bisect_left(starts, at + skip + length)
                    if last == len(starts) or starts[last] != at + skip + length:
                        continue
                    spelling = _spelling(words[first:last])[skip:]
                    kind = self._kinds.get(_digest(self._key, spelling))
                    if kind == "phone" or (kind and not skip):
                        spans = spans or [each.span() for each in _WORD.finditer(folded)]
                        start, end = spans[first][0], spans[last - 1][1]
                        # In "room 44, 7946 0958" the first number is not a country code.
                        needs_plus = skip >= len(word) and word[0] != "0" and word != "1"
                        if length >= _LONG or _stands_alone(folded, start, end):
                            yield start, end, kind == "phone", needs_plus

    def _lengths_after(self, head: str) -> tuple[int, ...]:
        """The lengths of the values that may start with `head`, or are its first two characters."""
        digests = (_digest(self._key, each)[:4] for each in {head, head[:2]})
        return tuple({length for each in digests for length in self._by_head.get(each, ())})


_END = b"\xff"  # of each text in a batch; UTF-8 has no such byte
_ASCII = bytes(range(128))
_LOWER = bytes(range(256)).lower()
_SEPARATORS = bytes(code for code in _ASCII if not chr(code).isalnum())
_ESCAPES_IN_TURN = (  # those of the JSON, then those within its strings, and how each starts
    (re.compile(rb"\\(?:u[0-9a-fA-F]{4}(?:\\u[0-9a-fA-F]{4})*|[nrtbf\\])"), b"\\"),
    (re.compile(_ESCAPE.encode()), b"%\\"),
)


def prefilter(values: Iterable[str]) -> Callable[[Sequence[bytes]], set[int]]:
    """A quick search of JSON texts. It gives the positions of at least those with a mention.

    It ignores the ends of words, and folds a whole batch at once, since a call for each text
    would take several times as long as the database does to read it.
    """
    spellings = {each.replace(" ", "") for value in values for _, each in _spellings(value)}
    needles = [each.encode() for each in spellings]

    def suspects(texts: Sequence[bytes]) -> set[int]:
        joined = _END.join(texts)
        found = _holding(needles, joined.translate(_LOWER, _SEPARATORS), len(texts))
        for escapes, first_bytes in _ESCAPES_IN_TURN:
            if any(each in joined for each in first_bytes):
                joined, changes = escapes.subn(_unescaped_bytes, joined)
                found |= _holding(needles, _letters(joined), len(texts)) if changes else set()
        if others := [*compress(count(), map(not_, map(bytes.isascii, texts)))]:
            letters = _letters(_END.join(map(texts.__getitem__, others)))
            found.update(others[at] for at in _holding(needles, letters, len(others)))
        return found

    return suspects


def _holding(needles: Sequence[bytes], batch: bytes, size: int) -> set[int]:
    """The positions of the texts in a batch that hold one of the needles."""
    found = set()
    for needle in needles:
        position = done = 0
        while (at := batch.find(needle, done)) >= 0:
            position, done = position + batch.count(_END, done, at), at + 1
            found.add(position)
    is_damaged = found and batch.count(_END) >= size
    return {*range(size)} if is_damaged else found


def _letters(batch: bytes) -> bytes:
    """Folded, with nothing between its words."""
    letters = batch.translate(_LOWER, _SEPARATORS)
    others = {*letters.translate(None, _ASCII + _END).decode(errors="ignore")}
    folded = {each: _FOLDING[ord(each)].replace(" ", "") for each in others}
    changes = {old: new for old, new in folded.items() if old != new}
    if len(changes) > 40:  # from about there, one slow pass beats a quick one for each
        text = letters.decode(errors="surrogateescape").translate(str.maketrans(changes))
        return text.encode(errors="surrogateescape")
    for old, new in changes.items():
        letters = letters.replace(old.encode(), new.encode())
    return letters


def _unescaped_bytes(escape: re.Match[bytes]) -> bytes:
    return _unescaped(escape[0].decode()).encode()


def _walk(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return [_walk(member, change) for member in value]
    if not isinstance(value, dict):
        return change(value)
    copy: dict[Any, Any] = {}
    for key, member in value.items():
        name = change(key)
        while name in copy or (name != key and name in value):  # so that no member is lost
            name += "'"
        copy[name] = _walk(member, change)
    return copy


def _words(text: str) -> list[str]:
    return _WORD.findall(text.translate(_FOLDING))


def _spelling(words: Sequence[str]) -> str:
    """A short value keeps its word breaks, unless it is spelled letter by letter."""
    letters = "".join(words)
    return letters if len(letters) >= _LONG or len(letters) == len(words) else " ".join(words)


def _spellings(value: str) -> set[tuple[str, str]]:
    """Pairs of a kind and a spelling. A phone number is reduced to its national digits."""
    words = _words(value)
    letters = "".join(words)
    found = {("text", _spelling(words)), ("text", letters)}
    if not (_PHONE.fullmatch(value) and len(letters) >= _LONG):
        return found
    has_plus = "+" in unicodedata.normalize("NFKC", value)
    has_country = has_plus or letters.startswith("00") or words[0] in ("1", "011")
    prefix = _INTERNATIONAL.match(letters) if has_country else None
    national = letters[prefix.end() :] if prefix else letters.removeprefix("0")
    return {("phone", national if len(national) >= _LONG else letters)}


def _prefixes(letters: str, at: int) -> set[int]:
    """How many digits may stand before a national number: a trunk prefix, or a country's code."""
    found = (pattern.match(letters, at) for pattern in (_TRUNK, _INTERNATIONAL))
    return {0, *(each.end() - at for each in found if each)}


def _stands_alone(folded: str, start: int, end: int) -> bool:
    edges = (folded[max(start - 1, 0) : start + 1] if start else "", folded[end - 1 : end + 1])
    return not any(
        len(pair) == 2 and " " not in pair and not any(map(_IS_UNSPACED, pair)) for pair in edges
    )


@lru_cache(maxsize=1 << 12)
def _unescaped(unit: str) -> str:
    if len(unit) == 1:
        return unit
    if unit[0] == "%":
        return unquote(unit)
    return mend_text(unit.encode().decode("unicode_escape"))


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    is_whole = type(value) is int or (isinstance(value, float) and value.is_integer())
    return str(int(value)) if is_whole else ""


def _digest(key: Key, spelling: str) -> str:
    return key.text_digest(f"mention\0{spelling}")[:32]
