"""CSV: a record in each row, with the header for its keys."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from phase_memory.formats import exports
from phase_memory.formats.document import Document
from phase_memory.formats.json_text import check_room, parse_json
from phase_memory.formats.layout import Layout, fold
from phase_memory.formats.plain import Unreadable
from phase_memory.formats.shapes import has_text
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_LINE_BYTES

Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

_DELIMITERS = ",;\t|"
_TITLE_ROWS, _TITLE_CELLS = 20, 2  # at most, above the header
_NUMBER_FIELDS = ("score", "expires_at", "created_at", "updated_at")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def read_table(data: bytes, file: str, layout: Layout) -> Document:
    check_room(20 * len(data))
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput("is not UTF-8; save the file as UTF-8", f"{file}, line {line}") from None
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    delimiter, above = _find_header(text, file, layout)
    rows = _rows(text, delimiter, file)
    titles = [line for line, _ in islice(rows, above)]
    line, header = next(rows, (1, []))
    keys = [name.strip() or f"column {at}" for at, name in enumerate(header, 1)]
    if len({*keys}) < len(keys):
        raise InvalidInput("names a column twice; rename one of the two", f"{file}, line {line}")
    # Files that were joined repeat their header.
    body = [(line, cells) for line, cells in rows if cells != header]
    is_text = {key: has_text({key: ""}, layout) for key in keys}
    records = [_record(keys, cells, is_text, layout) for _, cells in body]
    lines = [line for line, _ in body]

    def place(position: int) -> str:
        return f"{file}, line {lines[position]}"

    message = "stands above the header, and was not read"
    notices = tuple(
        {"code": "unread_section", "field": f"line {n}", "message": f"{file}, line {n} {message}"}
        for n in titles
    )
    return Document(None, exports.ordinary(records, layout), [], place, place, notices=notices)


def _rows(text: str, delimiter: str, file: str) -> Iterator[Row]:
    """Those that are not empty."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if _filled(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        remedy = "put quotes around the cell, and double each quote within it"
        raise InvalidInput(
            f"is not valid CSV ({error}); {remedy}", f"{file}, line {line}"
        ) from None


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _find_header(text: str, file: str, layout: Layout) -> tuple[str, int]:
    """The delimiter, and how many rows stand above the header, which is the widest of the first."""
    choices = []
    for delimiter in _DELIMITERS:
        widest = 0
        with suppress(InvalidInput):
            for at, (_, cells) in enumerate(islice(_rows(text, delimiter, file), _TITLE_ROWS)):
                if (width := _filled(cells)) > widest:
                    names_text = has_text(dict.fromkeys(cells, ""), layout)
                    # Only a header that names a text can be told from a row of data.
                    choices.append(
                        ((names_text, width if names_text or not at else 0), delimiter, at)
                    )
                if (widest := max(widest, width)) > _TITLE_CELLS:
                    break
    return max(choices, key=lambda choice: choice[0], default=(None, ",", 0))[1:]


def _record(
    keys: list[str], cells: list[str], is_text: dict[str, bool], layout: Layout
) -> dict[str, Any]:
    """An empty cell states nothing."""
    record: dict[str, Any] = {}
    for key, cell in zip(keys, cells, strict=False):
        if is_text[key] and (cell or sum(is_text.values()) == 1):
            record[key] = cell
        elif cell.strip():
            record[key] = _value(cell.strip(), layout.tree.get(fold(key)) in _NUMBER_FIELDS)
    # Its restrictions may have been cut off, or have moved to other columns.
    if len(cells) < len(keys) or _filled(cells[len(keys) :]):
        problem = f"has {len(cells)} cells, but the header has {len(keys)}"
        remedy = "give every cell, and put quotes around one that holds the delimiter"
        return Unreadable(record, InvalidInput(f"{problem}; {remedy}"))
    return record


def _value(cell: str, may_be_number: bool) -> Any:
    if cell.startswith(("[", "{")) or (may_be_number and _NUMBER.fullmatch(cell)):
        with suppress(InvalidInput):
            return parse_json(cell.encode(), "")
    return cell
