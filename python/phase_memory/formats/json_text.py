"""Strict JSON: no repeated key, no NaN, and no nesting past the limit.

Rust ends the process when an allocation fails, in our extension and in the JSON libraries alike.
So before each large step we ask the system for the memory, and give it back untouched.

Text that was cut to length can end in half of a surrogate pair. In content the half is replaced by
U+FFFD. In an id or a policy field the rest of the value is unknown, so such a record is left out.
"""

import codecs
import mmap
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from typing import Any

import jiter
import orjson

from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH

OUT_OF_MEMORY = (
    "out of memory; allow the process more, or split the input "
    "(`redact` from JSONL to a file needs the least)"
)

_BETWEEN_CHECKS = 4 << 20  # small steps are too many to ask about each
_MARGIN = 24 << 20  # for those steps
# With no limit set, Linux refuses only a single request for more than the machine has.
_LARGEST_REQUEST = 256 << 20
_unchecked = 0


def has_room(size: int) -> bool:
    global _unchecked
    _unchecked += size
    if _unchecked < _BETWEEN_CHECKS:
        return True
    with ExitStack() as held:
        try:
            for left in range(size + _MARGIN, 0, -_LARGEST_REQUEST):
                block = mmap.mmap(-1, min(left, _LARGEST_REQUEST), access=mmap.ACCESS_COPY)
                held.enter_context(block)
        except OSError:
            return False
    _unchecked = 0
    return True


def check_room(size: int) -> None:
    if not has_room(size):
        raise MemoryError(OUT_OF_MEMORY)


_BACKSLASH = ord("\\")  # a number is found several times as fast as bytes are
_SURROGATE = re.compile(rb"\\u[dD]")
# Backslashes and whole pairs are matched too, so that neither is mistaken for a half.
_ESCAPE = re.compile(
    rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F][0-9a-fA-F]{2}))",
)


class Mended(dict[str, Any]):
    """A record whose lone surrogates were replaced. The parser compares it with `original`."""

    def __init__(self, record: dict[str, Any], original: dict[str, Any]) -> None:
        super().__init__(record)
        self.original = original


class CutField(InvalidInput):
    """A lone surrogate is in a field that says which record this is, or who may read it."""


def mend_json(text: bytes) -> bytes:
    """The same JSON with each lone surrogate replaced. Every offset stays as it was."""
    if _BACKSLASH not in text:
        return text
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], text)


def may_need_mending(text: bytes) -> bool:
    """False if neither `mend_json` nor `without_bom` would change any part of it."""
    return bool(_SURROGATE.search(text)) or (not text.isascii() and codecs.BOM_UTF8 in text)


def mend_text(text: str) -> str:
    return str.encode(text, "utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


TOO_DEEP = f"is nested deeper than {MAX_DEPTH} levels, which is the limit; flatten it"

_PARSER_ERROR = re.compile(r"(.*) at line (\d+) column (\d+)", re.DOTALL)
STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_SCALAR = re.compile(STRING + rb"|[-\w.+]+")
_TOKEN = re.compile(_SCALAR.pattern + rb"|[\[\]{}]")
_HINTS = [
    (re.compile(rb"^\s*```"), "remove the Markdown fence"),
    (re.compile(rb"^\s*(#|//|/\*)"), "remove the comment"),
    (re.compile(rb"\}\r\{"), "save the file with LF or CRLF line ends"),
    (re.compile(rb"^\{\s*$"), "put each record on one line, as `jq -c .` does"),
    (re.compile(rb'": ?(NaN|-?Infinity)\b'), "write null in place of NaN and Infinity"),
]


def without_bom(data: bytes) -> bytes:
    """Any line may start with a byte order mark, since people join files."""
    return data.removeprefix(codecs.BOM_UTF8)


def parse_json(data: bytes, file: str, first_line: int = 1) -> Any:
    """Parse `data`, which starts at `first_line` of `file`."""
    data = without_bom(data)
    # No JSON grows a hundredfold, and a closer estimate takes time.
    if not has_room(100 * len(data)):
        check_room(_parsed_size(data))
    try:
        return jiter.from_json(
            data, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys"
        )
    except ValueError as error:
        found = _PARSER_ERROR.fullmatch(str(error))
    # Raised out here because the parser's own message can quote the record.
    cause, line, column = found.groups() if found else ("cannot be parsed", "1", "1")
    if data.decode(errors="ignore").encode() != data or b"\0" in data[:2]:
        problem = "is not UTF-8; save the file as UTF-8"
    elif "duplicate key" in cause:
        problem = f"repeats a key at column {column}, which is ambiguous; keep one of the two"
    elif "recursion limit" in cause:
        problem = TOO_DEEP
    else:
        rest = data.split(b"\n", int(line))[int(line) - 1]
        remedy = next((hint for start, hint in _HINTS if start.search(rest)), "correct it")
        if first_line == 1 and not re.search(rb"[{\[]|^[`/]", data):
            remedy += "; CSV and Markdown are read from a file whose name ends in .csv or .md"
        problem = f"is not valid JSON ({cause} at column {column}); {remedy}"
    raise InvalidInput(problem, f"{file}, line {first_line + int(line) - 1}")


def _parsed_size(data: bytes) -> int:
    """A generous estimate of the memory that parsing takes."""
    bytes_a_character = 1 if data.isascii() and b"\\u" not in data else 4
    containers = data.count(b"{") + data.count(b"[")
    return bytes_a_character * len(data) + 100 * data.count(b",") + 300 * containers


def parse_with_halves(data: bytes, file: str, first_line: int = 1) -> tuple[Any, Any]:
    """The value with each half of a surrogate pair replaced and, if it has any, with them kept."""
    try:
        return parse_json(data, file, first_line), None
    except InvalidInput:
        if (mended := mend_json(data)) == data:
            raise
    import json  # the one parser that takes halves

    return parse_json(mended, file, first_line), json.loads(data)


def dump_json(value: Any) -> bytes:
    """Compact JSON."""
    try:
        # orjson's result keeps a buffer of kilobytes, and it crashes if it cannot get another.
        return memoryview(orjson.dumps(value)).tobytes()
    except TypeError:  # an integer past 64 bits
        import json

        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def depth(value: Any) -> int:
    """How many lists and objects lie inside one another in a parsed value."""
    levels, level = 0, [value]
    while containers := [item for item in level if isinstance(item, list | dict)]:
        levels += 1
        level = [v for c in containers for v in (c.values() if isinstance(c, dict) else c)]
    return levels


def rewrite(text: bytes, before: Any, after: Any) -> bytes:
    """`text`, which parses as `before`, with only those scalars replaced that differ in `after`.

    Spacing, key order and the spelling of numbers stay as they were.
    """
    if before == after:
        return text
    pairs = zip(_scalars(before), _scalars(after), strict=True)

    def replace(token: re.Match[bytes]) -> bytes:
        old, new = next(pairs)
        return token[0] if old == new else orjson.dumps(new)

    return _SCALAR.sub(replace, text)


def _scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield key
            yield from _scalars(item)
    elif isinstance(value, list):
        for item in value:
            yield from _scalars(item)
    else:
        yield value


def item_lines(text: bytes, key: str | None) -> list[int]:
    """The line on which each item starts, in the top-level list or in the one under `key`."""
    lines, line, counted = [], 1, 0
    level, list_level, inside = 0, 1 if key is None else 2, key is None
    for token in _TOKEN.finditer(text):
        if token[0] in b"]}":
            level -= 1
            continue
        if inside and level == list_level:
            line += text.count(b"\n", counted, token.start())
            counted = token.start()
            lines.append(line)
        if token[0] in b"[{":
            level += 1
        elif key is not None and level == 1:
            inside = token[0].startswith(b'"') and orjson.loads(token[0]) == key
    return lines


Trail = tuple[str | int, ...]
"""The keys and positions that lead to a value."""


def lines_at(text: bytes, parsed: Any, trails: Collection[Trail]) -> dict[Trail, int]:
    """The line on which each of these values starts in `text`, which parses as `parsed`."""
    tokens, lines, line, counted = _TOKEN.finditer(text), {}, 1, 0

    def visit(value: Any, trail: Trail) -> None:
        nonlocal line, counted
        start = next(tokens).start()
        if trail in trails:
            line += text.count(b"\n", counted, start)
            lines[trail], counted = line, start
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(value, dict):
                    next(tokens)
                visit(item, (*trail, key))
            next(tokens)

    visit(parsed, ())
    return lines
