"""Half of a surrogate pair, which JavaScript leaves behind when it cuts a text inside an emoji.

In content the half is replaced by U+FFFD. In an id or a policy field the rest of the value is
unknown, so such a record is left out.
"""

import re
from typing import Any

from phase_memory.model.errors import InvalidInput

_BACKSLASH = ord("\\")  # a number is found several times as fast as bytes are
# Backslashes and whole pairs are matched too, so that neither is mistaken for a half.
_ESCAPE = re.compile(
    rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F][0-9a-fA-F]{2}))",
)


class Mended(dict[str, Any]):
    """A record whose halves were replaced. The reader checks it against the `original`."""

    def __init__(self, record: dict[str, Any], original: dict[str, Any]) -> None:
        super().__init__(record)
        self.original = original


class CutField(InvalidInput):
    """The half is in a field that says which record this is, or who may read it."""


def mend_json(text: bytes) -> bytes:
    """The same JSON with each escaped half replaced. Every offset stays as it was."""
    if _BACKSLASH not in text:
        return text
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], text)


def mend_text(text: str) -> str:
    return str.encode(text, "utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
