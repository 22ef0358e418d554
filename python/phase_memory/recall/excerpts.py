"""The way back from a prompt to the texts that a receipt has digests of."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple

from phase_memory.formats.json_text import parse_json
from phase_memory.formats.plain import take_apart
from phase_memory.model.errors import InvalidInput
from phase_memory.recall.package import PREAMBLE

_FENCE = re.compile(r'(<memory kind="[^"<\n]*">)\r?\n([^<]*)\n</memory>')
_PACKAGE = re.compile(rf"{re.escape(PREAMBLE)}(?:\r?\n{_FENCE.pattern})+")
_ESCAPE = re.compile(r"&lt;|&#([0-9]{1,6});")
_BULLET = re.compile(r"^\s*(?:[-*•>]|[0-9]+[.)])\s+")
_SPELLING_BUDGET = 4 << 20  # characters: each memory of several lines doubles the spellings


class Excerpts(NamedTuple):
    packages: list[set[str]]
    """For each compiled text in the prompt, what it may have been before it was saved."""
    memories: set[str]
    """Each piece that may be the text of one memory."""


def find_excerpts(saved: str) -> Excerpts:
    """`saved` is a compiled text, a prompt, or JSON that holds one, as a model's request does."""
    found = Excerpts([], set())
    for text in _texts(saved):
        found.packages.extend(set(_spellings(each[0])) for each in _PACKAGE.finditer(text))
        for fence in _FENCE.finditer(text):
            for body in _bodies(fence):
                found.memories.update((body, _ESCAPE.sub(_unescape, body)))
        plain = text.replace("\r\n", "\n")
        for piece in (text, plain, *plain.split("\n\n"), *plain.split("\n")):
            bare = piece.strip()
            found.memories.update((piece, piece.removesuffix("\n"), bare, _BULLET.sub("", bare)))
    found.memories.discard("")
    return found


def _texts(saved: str) -> list[str]:
    with suppress(InvalidInput):
        return [saved, *take_apart([parse_json(saved.encode(), "")], str)[1]]
    return [saved]


def _bodies(fence: re.Match[str]) -> list[str]:
    """Saving may have changed the line ends, and a memory may have had either kind."""
    body = fence[2]
    if fence.string[fence.end(1)] == "\r":
        body = body.removesuffix("\r")
    with_lf = body.replace("\r\n", "\n")
    return list(dict.fromkeys([with_lf, body, with_lf.replace("\n", "\r\n")]))


def _spellings(package: str) -> Iterator[str]:
    yield package
    fences = [
        [f"{fence[1]}\n{body}\n</memory>" for body in _bodies(fence)]
        for fence in _FENCE.finditer(package)
    ]
    for choice in islice(product(*fences), max(_SPELLING_BUDGET // len(package), 1)):
        yield "\n".join([PREAMBLE, *choice])


def _unescape(escape: re.Match[str]) -> str:
    return chr(int(escape[1])) if escape[1] else "<"
