"""Cutting a text into the passages that the model reads, each by itself."""

import re
from collections.abc import Iterator

from phase_memory.ports import split_passages

# spaCy refuses a long text, and Presidio is quadratic in its findings. A name that the end of
# one window cuts lies whole in the next.
WINDOW = 10_000
_OVERLAP = 300

# The model was trained on prose. It misses a name that stands amid JSON, and runs one on into
# the next string or the next item of a list.
_QUOTE = r'\\{0,7}"'
_GAP = r"(?:\s|\\{1,4}n)"
_NO_STRING = rf"(?:{_GAP}|[-+.\d:,\[\]{{}}]|true|false|null)"
_BREAK = re.compile(
    rf"""[\[{{](?:{_GAP}|[\[{{]){{0,80}}{_QUOTE}  # into a first string
    | {_QUOTE}{_GAP}{{0,80}}[:,\]}}]{_NO_STRING}{{0,200}}{_QUOTE}  # from one to the next
    | {_QUOTE}(?::{_NO_STRING}{{1,200}}?)?{_GAP}{{0,80}}[\]}}]  # out of a last one
    | \n[ \t]{{0,16}}[-*•][ ]""",
    re.VERBOSE,
)


def passages(text: str) -> Iterator[tuple[int, str]]:
    """Each with its offset in `text`."""
    for start, part in split_passages(text, _BREAK):
        for at in range(0, max(len(part) - _OVERLAP, 1), WINDOW - _OVERLAP):
            yield start + at, part[at : at + WINDOW]
