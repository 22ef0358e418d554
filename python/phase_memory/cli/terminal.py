"""Printing. Users' text stays text: no escape code or markup in it reaches the terminal."""

import io
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from phase_memory.formats.json_text import dump_json
from phase_memory.formats.printable import CONTROLS, printable
from phase_memory.model.envelope import Diagnostic

_INSIDE_LINES = re.compile(f"[{CONTROLS}](?<![\n\t])")
_NOTICES_SHOWN = 3


def say(text: str = "") -> None:
    """A line of the result."""
    write(printable(text).encode() + b"\n")


def note(text: str) -> None:
    """A line about the result, on standard error so that it stays out of pipes."""
    print(printable(text), file=sys.stderr)


def write(data: bytes) -> None:
    """A pipe gets the bytes as they are. A terminal gets control characters as JSON's escapes."""
    if sys.stdout.isatty():
        text = data.decode(errors="replace")
        data = _INSIDE_LINES.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


class _TerminalStream(io.RawIOBase):
    name = "<stdout>"

    def write(self, data: Any) -> int:
        write(bytes(data))
        return len(data)


def output_stream() -> BinaryIO:
    """Standard output, for an operation that writes JSONL."""
    return cast("BinaryIO", _TerminalStream()) if sys.stdout.isatty() else sys.stdout.buffer


def print_json(value: Any) -> None:
    write(dump_json(value) + b"\n")


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, whole: bool = False
) -> None:
    """Aligned columns. The last is cut to fit a terminal, but not a pipe, unless `whole`."""
    from shutil import get_terminal_size

    from rich.cells import cell_len, set_cell_size

    table = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)][:-1]
    room = max(get_terminal_size().columns - sum(widths) - 2 * len(widths) - 2, 20)
    for *cells, last in table:
        if not whole and sys.stdout.isatty() and cell_len(last) > room:
            last = set_cell_size(last, room - 1) + "…"
        say("  ".join(["", *map(set_cell_size, cells, widths), last]).rstrip())


def print_some(headings: Sequence[str], rows: Sequence[Sequence[object]], total: int) -> None:
    print_table(headings, rows)
    if total > len(rows):
        say(f"  and {total - len(rows):,} more; --json lists them all")


def note_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    """One line for each kind of notice, with its first few places."""
    notices = list(diagnostics)
    for message, count in Counter(notice["message"] for notice in notices).most_common(10):
        places = [n["place"] for n in notices if n["message"] == message and "place" in n]
        more = f" and {count - _NOTICES_SHOWN} more" if count > _NOTICES_SHOWN else ""
        where = f" ({'; '.join(places[:_NOTICES_SHOWN])}{more})" if places else ""
        note(f"note: {message}{where}")


@contextmanager
def progress(label: str, total_bytes: int | None = None) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, which the function that is yielded advances by a number of bytes."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total_bytes)
        yield lambda size: bar.advance(task, size)
