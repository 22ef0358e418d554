"""Cutting a text into the passages that the model reads, each by itself."""

import re
from collections.abc import Iterator

# A model sees no white space and has learned from prose. It reads a heading as the start of the
# next sentence, and misses a name that stands amid JSON.
_BREAK = re.compile(
    r"""\n\s*\n | (?:\\{1,8}n){2}  # a blank line
    | [\[{,:]\s{0,80}\\{0,8}"  # into a string
    | \\{0,8}"(?=\s{0,80}[:,\]}])  # out of one""",
    re.VERBOSE,
)

# Ids and the keys of a node come here too. Taking one for a name would break the node.
_ID = re.compile(
    r"(?=.*\d)([a-z\d_:.-]+|[A-Z\d_:.-]+)|(entity|observation|relation)-[a-z]{16}", re.ASCII
)
_NODE_WORDS = re.compile(
    "id|text|content|memory|kind|score|phase|labels|trust_zone|tenant|user_id|secret|policy"
    "|reauthorization|derived_from|source_classes|created_at|updated_at|expires_at|source|target"
    "|metadata|note|local|ephemeral|fluid|stabilized|rigid"
)


def passages(text: str) -> Iterator[tuple[int, str]]:
    """Each with its offset in `text`."""
    start = 0
    for end, after in [*(each.span() for each in _BREAK.finditer(text)), (len(text), 0)]:
        part = text[start:end]
        if any(map(str.isalnum, part)) and not (_ID.fullmatch(part) or _NODE_WORDS.fullmatch(part)):
            yield start, part
        start = after
