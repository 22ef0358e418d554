"""CSV: a record in each row, with the header for its keys."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from phase_memory.formats import exports, zep
from phase_memory.formats.document import Document
from phase_memory.formats.fields import written_days
from phase_memory.formats.json_text import check_room, parse_json
from phase_memory.formats.layout import HINTS, RESTRICTIONS, Layout, fold
from phase_memory.formats.plain import Unreadable
from phase_memory.formats.shapes import ends, has_text
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_LINE_BYTES

Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""

_DELIMITERS = ",;\t|"
_TITLE_ROWS, _TITLE_CELLS = 20, 2  # at most, above the header
_TIME_FIELDS = ("expires_at", "created_at", "updated_at")
# A smaller number is a spreadsheet's count of days, whose start depends on the program.
_UNIX_TIME = re.compile(r"\d{9,13}(\.\d+)?")
_WHOLE_DAY = re.compile(r"\w+[ ./-]+\w+[ ,./-]+\d+")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_SCORE = re.compile(r"(?![1-9]\d*,\d{3}$)-?\d+([.,]\d+)?")  # "1,250" has two readings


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
    text_keys = {key for key in keys if has_text({key: ""}, layout)}
    records, lines = [], []
    unread = dict.fromkeys(titles, "stands above the header")
    for line, cells in body:
        record = _record(keys, cells, text_keys, layout)
        if text_keys and _is_no_memory(record, text_keys, layout):
            unread[line] = "has no text"
        else:
            records.append(record)
            lines.append(line)

    def place(position: int) -> str:
        return f"{file}, line {lines[position]}"

    notices = tuple(
        {
            "code": "unread_section",
            "field": f"line {line}",
            "message": f"{file}, line {line} {reason}, and was not read",
        }
        for line, reason in unread.items()
    )
    return Document(None, exports.ordinary(records, layout), [], place, place, notices=notices)


def _is_no_memory(record: dict[str, Any], text_keys: set[str], layout: Layout) -> bool:
    """As a row of totals is. A restricted row stays, since an edge may lead to it."""
    if any(map(record.get, text_keys)) or isinstance(record, Unreadable) or ends(record):
        return False
    if zep.uuid_of(record):
        return False
    with suppress(InvalidInput):
        return layout.find(record).keys().isdisjoint((*RESTRICTIONS, *HINTS))
    return False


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
    keys: list[str], cells: list[str], text_keys: set[str], layout: Layout
) -> dict[str, Any]:
    """An empty cell states nothing."""
    record: dict[str, Any] = {}
    for key, cell in zip(keys, cells, strict=False):
        if key in text_keys and (cell or len(text_keys) == 1):
            record[key] = cell
        elif cell.strip():
            record[key] = _value(cell.strip(), layout.tree.get(fold(key)))
    # Its restrictions may have been cut off, or have moved to other columns.
    if len(cells) < len(keys) or _filled(cells[len(keys) :]):
        problem = f"has {len(cells)} cells, but the header has {len(keys)}"
        remedy = "give every cell, and put quotes around one that holds the delimiter"
        return Unreadable(record, InvalidInput(f"{problem}; {remedy}"))
    return record


def _value(cell: str, field: object) -> Any:
    """Numbers and dates are read only where we need them, and where they have one reading."""
    if cell.startswith(("[", "{")):
        with suppress(InvalidInput):
            return parse_json(cell.encode(), "")
    if field == "score" and _SCORE.fullmatch(cell):
        return float(cell.replace(",", "."))
    if field in _TIME_FIELDS and _UNIX_TIME.fullmatch(cell):
        return float(cell)
    is_written_day = field in _TIME_FIELDS and _WHOLE_DAY.fullmatch(cell)
    if is_written_day and not _ISO_DAY.fullmatch(cell) and len(days := written_days(cell)) == 1:
        return days.pop().date().isoformat()
    return cell
