"""JSON Lines, read in chunks so that memory stays flat, on threads so that the steps overlap."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import orjson

from phase_memory import _kernels
from phase_memory.formats import outline
from phase_memory.formats.fast_path import Outlines, fast_path_for
from phase_memory.formats.json_text import (
    STRING,
    TOO_DEEP,
    Mended,
    check_room,
    depth,
    has_room,
    may_need_mending,
    mend_json,
    parse_with_halves,
    without_bom,
)
from phase_memory.formats.layout import Layout
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH, MAX_LINE_BYTES

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 4  # each holds chunks in memory, and more would only wait for the disk
_THREAD_BYTES = 160 << 20  # of address space: its stack, and the heap that glibc sets aside for it


class Workers:
    """A pool that lasts for one operation, and so is never inherited by a fork."""

    def __init__(self) -> None:
        self._count = min(_kernels.threads(), _MOST_THREADS)
        self._pool: ThreadPoolExecutor | None = None

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Results in order. Unlike `Executor.map`, it reads only a few items ahead."""
        items = iter(items)
        first = deque(islice(items, 2))
        alone = len(first) < 2 or self._count == 1
        alone = alone or (self._pool is None and not has_room(self._count * _THREAD_BYTES))
        items = chain((first.popleft() for _ in range(len(first))), items)
        if alone:
            yield from map(work, items)
            return
        if self._pool is None:
            from concurrent.futures import ThreadPoolExecutor

            # Freeing one large block teaches glibc to keep freed chunks for reuse. Otherwise it
            # returns each to the kernel, and page faults take a quarter of the time.
            bytes(30 << 20)
            self._pool = ThreadPoolExecutor(self._count, "phase-memory")
        running: deque[Future[R]] = deque()
        for item in items:
            running.append(self._pool.submit(work, item))
            if len(running) > self._count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def drain(self, work: Callable[[T], object], items: Iterable[T]) -> None:
        """`work` on one item after another, while the next is being made."""
        running = None
        for item in items:
            if running:
                running.result()
            if self._pool:
                running = self._pool.submit(work, item)
            else:
                work(item)
        if running:
            running.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


_PIECE = b"\0piece "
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
            check_room(20 * len(text))
        return mend_json(without_bom(text))

    def texts(self) -> list[bytes]:
        """Each `text`. Few chunks have a line that needs more than cutting out."""
        positions = range(self.chunk.rows)
        texts = [text for _, text in map(self.chunk.line, positions)]
        if max(map(len, texts), default=0) > _LONG_LINE or may_need_mending(b"\n".join(texts)):
            return [*map(self.text, positions)]
        return texts

    def place(self, position: int) -> str:
        return f"{self.file}, line {self.first_line + self.chunk.line(position)[0]}"

    def record(self, position: int) -> Any:
        offset, text = self.chunk.line(position)
        if len(text) > MAX_LINE_BYTES:
            raise InvalidInput(_TOO_LONG, self.place(position))
        if text.startswith(_PIECE):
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
        self,
        layout: Layout,
        workers: Workers,
        scanner: "_kernels.active.Scanner | None" = None,
        outlines: Outlines | None = None,
    ) -> Iterator[Lines]:
        fast_path = fast_path_for(layout, outlines)
        line = row = self.first_row

        def scanned(data: bytes) -> tuple["_kernels.active.Chunk", bytes]:
            check_room(_WORKING_SPACE * len(data))
            return fast_path.scan(data, scanner), data

        for chunk, data in workers.map(scanned, self.chunks()):
            # The reader cut this line, and its rest must not be mistaken for a record.
            if len(data) - data.rfind(b"\n") - 1 > MAX_LINE_BYTES:
                raise InvalidInput(_TOO_LONG, f"{self.name}, line {line + chunk.newlines}")
            yield Lines(chunk, self.name, line, row, len(data))
            line += chunk.newlines
            row += chunk.rows


_COMMENT = rb"(?://|#).*|/\*.*?\*/"
_CUT_STRING = rb'".*'
_TOKEN = re.compile(rb"%b|(%b|%b|[\[\]{},:]|\w+)" % (_COMMENT, STRING, _CUT_STRING))
_ESCAPE = re.compile(rb"\\.")


def with_pieces_marked(file: LineFile, layout: Layout) -> LineFile:
    """The same file, in which each line that may lie inside another record is a bad one.

    Such a line can be valid JSON on its own. If the lines around it were skipped, it would pass for
    a record, without the restrictions of the one that it belongs to.
    """
    if _is_all_json(file, layout):
        return file
    pieces = _find_pieces(line for chunk in file.chunks() for line in _split(chunk))

    def chunks() -> Iterator[bytes]:
        is_piece = iter(pieces)
        for chunk in file.chunks():
            lines = zip(_split(chunk), is_piece, strict=False)
            marked = b"\n".join(_PIECE + line if piece else line for line, piece in lines)
            yield marked + b"\n" * chunk.endswith(b"\n")

    return file._replace(chunks=chunks)


def _split(chunk: bytes) -> list[bytes]:
    return [without_bom(line) for line in chunk.removesuffix(b"\n").split(b"\n")]


def _is_all_json(file: LineFile, layout: Layout) -> bool:
    """The fast path has checked most lines already, which spares a sound file the slow search."""
    with Workers() as workers:
        for lines in file.scan(layout, workers, outlines=outline.outlines):
            _, slow_path = lines.chunk.matched()
            if not all(_is_json(lines.text(at)) for at in slow_path):
                return False
    return True


def _is_json(line: bytes) -> bool:
    try:
        orjson.loads(mend_json(line))
    except orjson.JSONDecodeError:
        return False
    return True


def _find_pieces(lines: Iterable[bytes]) -> bytearray:
    """For each line, whether it is valid JSON and yet may be a part of another record.

    That is so between a broken line that opens a bracket and one that closes it. If a bracket is
    never closed, as in a line that was cut short, later lines count as records, unless they are
    indented under it or stand where its next value would.
    """
    pieces = bytearray()
    opened: list[tuple[bytes, int]] = []  # each bracket, and how many lines were `free` before it
    free: list[range] = []  # the runs of valid lines that no closed bracket has enclosed
    value_is_due = False
    margin: int | None = None  # the indentation of the broken line that we may be under

    for number, line in enumerate(lines):
        indentation = len(line) - len(line.lstrip())
        pieces.append(False)
        if not line.strip(b" \t\r"):
            continue
        if _is_json(line):
            margin = margin if margin is not None and indentation > margin else None
            pieces[number] = value_is_due or margin is not None
            value_is_due = False
            continues_run = free and free[-1].stop == number
            free.append(range(free.pop().start if continues_run else number, number + 1))
            continue
        if not (tokens := _tokens(line)):
            continue
        if tokens[0] == b"," and free:
            pieces[free[-1][-1]] = True
        for token in tokens:
            if token in (b"[", b"{"):
                opened.append((token, len(free)))
            elif token in (b"]", b"}") and opened:
                _, before = opened.pop()
                for run in free[before:]:
                    pieces[run.start : run.stop] = b"\1" * len(run)
                del free[before:]
            elif token in (b"]", b"}") and free:  # the start of its record is lost
                pieces[free[-1][-1]] = True
        is_in_list = bool(opened) and opened[-1][0] == b"["
        value_is_due = tokens[-1] == b":" or (is_in_list and tokens[-1] in (b"[", b",", b"]", b"}"))
        margin = indentation if margin is None else min(margin, indentation)
    return pieces


def _tokens(line: bytes) -> list[bytes]:
    """A line with an odd number of quotes ends inside a string, or starts inside one."""
    tokens = [*filter(None, _TOKEN.findall(line))]
    if _ESCAPE.sub(b"", line).count(b'"') % 2 == 0:
        return tokens
    after_string = [*filter(None, _TOKEN.findall(b'"' + line))]
    if not line.lstrip().startswith(b"{"):
        return after_string
    # It may be either, so it closes what the one reading closes, and opens what the other opens.
    closed = sum((token in (b"]", b"}")) - (token in (b"[", b"{")) for token in after_string)
    return [b"}"] * closed + tokens
