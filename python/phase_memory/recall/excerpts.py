"""The way back from a prompt to the texts that a receipt has digests of."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, product
from typing import NamedTuple

from phase_memory.formats.json_text import parse_json
from phase_memory.formats.plain import take_apart
from phase_memory.model.errors import InvalidInput
from phase_memory.recall.package import PREAMBLE

_FENCE = re.compile(r'(<memory kind="[^"<\n]*">)[ \t]*(\r?)\n([^<]*)\n</memory>')
_PACKAGE = re.compile(rf"(?:{_FENCE.pattern}\s*)+")
_ESCAPE = re.compile(r"&lt;|&#([0-9]{1,6});")
_BULLET = re.compile(r"^\s*(?:[-*•>]|[0-9]+[.)])\s+")
_SPELLING_BUDGET = 4 << 20  # characters: each memory of several lines multiplies the spellings


class Excerpts(NamedTuple):
    packages: list[set[str]]
    """For each run of fenced memories, the compiled texts that it may have been saved from."""
    memories: set[str]
    """Each piece that may be the text of one memory."""


def find_excerpts(saved: str) -> Excerpts:
    """`saved` is a compiled text, a prompt, or JSON that holds one, as a model's request does."""
    found = Excerpts([], set())
    for text in _texts(saved):
        text = re.sub(r"\r(?!\n)", "\n", text.replace("\r\r\n", "\r\n"))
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
    body = fence[3].removesuffix(fence[2])
    with_lf = body.replace("\r\n", "\n")
    unpadded = "\n".join(line.rstrip(" \t") for line in with_lf.split("\n"))
    return list(dict.fromkeys([with_lf, body, with_lf.replace("\n", "\r\n"), unpadded]))


def _spellings(package: str) -> Iterator[str]:
    fences = [
        [f"{fence[1]}\n{body}\n</memory>" for body in _bodies(fence)]
        for fence in _FENCE.finditer(package)
    ]
    alike = ([each[min(way, len(each) - 1)] for each in fences] for way in range(4))
    for choice in chain(alike, islice(product(*fences), _SPELLING_BUDGET // len(package))):
        yield "\n".join([PREAMBLE, *choice])


def _unescape(escape: re.Match[str]) -> str:
    return chr(int(escape[1])) if escape[1] else "<"
