"""Strict JSON: no repeated key, no NaN, and no nesting past the limit."""

import re
from collections.abc import Iterator
from typing import Any

import jiter
import orjson

from phase_memory.formats.headroom import has_room, verify_room
from phase_memory.formats.surrogates import mend_json
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH

BOM = b"\xef\xbb\xbf"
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


def parse_json(data: bytes, file: str, first_line: int = 1) -> Any:
    """Parse `data`, which starts at `first_line` of `file`."""
    # No JSON grows a hundredfold, and a closer estimate takes time.
    if not has_room(100 * len(data)):
        verify_room(_parsed_size(data))
    try:
        return jiter.from_json(
            data.removeprefix(BOM),
            allow_inf_nan=False,
            catch_duplicate_keys=True,
            cache_mode="keys",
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
        rest = data.removeprefix(BOM).split(b"\n", int(line))[int(line) - 1]
        remedy = next((hint for start, hint in _HINTS if start.search(rest)), "correct it")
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
