"""JSON Lines, read in chunks so that memory stays flat."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from phase_memory import _kernels
from phase_memory.formats.fast_path import sieve_for
from phase_memory.formats.json_text import (
    TOO_DEEP,
    Mended,
    depth,
    mend_json,
    parse_with_halves,
    verify_room,
    without_bom,
)
from phase_memory.formats.layout import Layout
from phase_memory.formats.workers import Workers
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH, MAX_LINE_BYTES

PIECE = b"\0piece "
"""Put before a line that lies inside another record, so that nothing can take it for JSON."""

_WORKING_SPACE = 8  # times the size of a chunk, for its index and its output
_LONG_LINE = 1 << 20
_IS_PIECE = "may be a part of the broken record beside it; put each record on one line"
_TOO_LONG = f"is longer than {MAX_LINE_BYTES >> 20} MiB, which is the limit; split the record"


class Lines(NamedTuple):
    """A scanned chunk and its place in the file. Positions count records, not blank lines."""

    chunk: "_kernels.active.Chunk"
    file: str
    first_line: int
    first_row: int
    size: int

    def text(self, position: int) -> bytes:
        text = self.chunk.line(position)[1]
        if len(text) > _LONG_LINE:  # orjson asks for this much to write it again
            verify_room(20 * len(text))
        return mend_json(without_bom(text))

    def place(self, position: int) -> str:
        return f"{self.file}, line {self.first_line + self.chunk.line(position)[0]}"

    def record(self, position: int) -> Any:
        offset, text = self.chunk.line(position)
        if len(text) > MAX_LINE_BYTES:
            raise InvalidInput(_TOO_LONG, self.place(position))
        if text.startswith(PIECE):
            raise InvalidInput(_IS_PIECE, self.place(position))
        record, original = parse_with_halves(text, self.file, self.first_line + offset)
        if text.count(b"[") + text.count(b"{") > MAX_DEPTH and depth(record) > MAX_DEPTH:
            raise InvalidInput(TOO_DEEP, self.place(position))
        return Mended(record, original) if isinstance(original, dict) else record

    def records(self) -> Iterator[Any]:
        """Those that are JSON. The others are refused when they are read in their turn."""
        for position in range(self.chunk.rows):
            with suppress(InvalidInput):
                yield self.record(position)


class LineFile(NamedTuple):
    """A JSONL input. Each call of `chunks` starts from the top, and yields whole lines."""

    name: str
    chunks: Callable[[], Iterator[bytes]]
    first_row: int = 1
    from_caller: bool = False
    """A caller's whole input, as against a batch of one, or the rows of a store."""

    def scan(
        self, layout: Layout, workers: Workers, scanner: "_kernels.active.Scanner | None" = None
    ) -> Iterator[Lines]:
        sieve = sieve_for(layout)
        line = row = self.first_row

        def scanned(data: bytes) -> tuple["_kernels.active.Chunk", bytes]:
            verify_room(_WORKING_SPACE * len(data))
            return sieve.scan(data, scanner), data

        for chunk, data in workers.map(scanned, self.chunks()):
            # The reader cut this line, and its rest must not be mistaken for a record.
            if len(data) - data.rfind(b"\n") - 1 > MAX_LINE_BYTES:
                raise InvalidInput(_TOO_LONG, f"{self.name}, line {line + chunk.newlines}")
            yield Lines(chunk, self.name, line, row, len(data))
            line += chunk.newlines
            row += chunk.rows
