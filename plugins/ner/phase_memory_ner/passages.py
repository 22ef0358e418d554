"""Cutting a text into the passages that the model reads, each by itself."""

import re
from collections.abc import Iterator

from phase_memory.ports import split_passages

# A model sees no white space and has learned from prose. It reads a heading as the start of the
# next sentence, and misses a name that stands amid JSON.
_BREAK = re.compile(
    r"""\n\s*\n | (?:\\{1,8}n){2}  # a blank line
    | [\[{,:]\s{0,80}\\{0,8}"  # into a string
    | \\{0,8}"(?=\s{0,80}[:,\]}])  # out of one""",
    re.VERBOSE,
)


def passages(text: str) -> Iterator[tuple[int, str]]:
    return split_passages(text, _BREAK)
