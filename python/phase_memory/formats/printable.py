"""Spelling out the characters that could drive a terminal, or reorder what a page shows.

It imports no kernel, since it also prints the error of one that cannot be loaded.
"""

import re

CONTROLS = "\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_UNPRINTABLE = re.compile(f"[{CONTROLS}\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
