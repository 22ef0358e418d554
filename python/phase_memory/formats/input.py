"""Opening the files that people give us: memories in any format, and settings."""

import io
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import Any, BinaryIO

from phase_memory.formats import exports, zep
from phase_memory.formats.document import MARKDOWN_SUFFIXES, Document, is_graph, parse_document
from phase_memory.formats.json_text import depth, parse_with_halves, without_bom
from phase_memory.formats.jsonl import LineFile, Workers
from phase_memory.formats.layout import Layout, layout_for
from phase_memory.formats.plain import Unreadable
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import (
    MAX_DOCUMENT_BYTES,
    MAX_LINE_BYTES,
    MAX_SETTINGS_BYTES,
    MAX_TOML_DEPTH,
)

File = str | os.PathLike[str] | BinaryIO

CHUNK_BYTES = 2 << 20
_SAMPLE = 1000  # lines
# A line that is cut short at this length is past the limit, and is refused when it is read.
_LONGEST_READ = MAX_LINE_BYTES + 1024
# gzip, zip, bzip2, xz, Zstandard and LZ4
_COMPRESSED = (b"\x1f\x8b", b"PK\3\4", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\4\x22\x4d\x18")
# A crash can leave zeros before a line of JSON or within one, and that is only a bad line.
_BINARY = re.compile(rb"[\0\s]*+[^{\[][^\0]{0,510}\0")
_JSON = re.compile(rb'\s*+(?:\{\s*["}]|\[\s*[{"]|\[\s*\]\s*\Z|\Z)')
_FACT_OR_ENTITY = re.compile(rb'"(?:fact|summary)"\s*:')
_EPISODE = re.compile(rb'"(?:source_description|entity_edges)"')
_TABLES = (".csv", ".tsv")
_OPENING = re.compile(rb"\s*([^\n]*)\s*(.?)")


def file_name(file: File) -> str:
    """What to call `file` in messages and events."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    if not isinstance(name, str | os.PathLike):
        return "<stream>"
    return os.fsencode(name).decode(errors="replace")


def check_binary(file: File) -> None:
    if isinstance(file, io.TextIOBase):
        raise InvalidInput("is open as text; open it in binary mode", file_name(file))


@contextmanager
def open_input(file: File, layout: Layout | None = None) -> Iterator[Document | LineFile]:
    """CSV and Markdown are known by the file's name, and every other format by its content."""
    check_binary(file)
    name, layout = file_name(file), layout or layout_for()
    if isinstance(file, str | os.PathLike) and os.path.isdir(file):  # noqa: PTH112 - never raises
        from phase_memory.formats.markdown import read_folder

        yield read_folder(Path(file), name, layout)
        return
    with ExitStack() as stack:
        if isinstance(file, str | os.PathLike):
            try:
                file = stack.enter_context(Path(file).open("rb"))
            except OSError as error:
                raise InvalidInput(f"cannot be read ({error.strerror})", name) from None
        # A compressed stream says that it can seek, but starts over to do so.
        if isinstance(getattr(file, "raw", file), io.FileIO | io.BytesIO) and file.seekable():
            start = file.tell()
            known_size = file.seek(0, os.SEEK_END) - start
            chunks: Callable[[], Iterator[bytes]] = partial(_file_chunks, file, start)
        else:
            known_size = 0
            chunks = stack.enter_context(closing(_Spool(file))).chunks
        lines = LineFile(name, lambda: map(without_bom, chunks()), from_caller=True)
        head = next(lines.chunks(), b"")
        _check_text(head, name)
        suffix = "" if _JSON.match(head) else Path(name).suffix.lower()
        if suffix in _TABLES:
            from phase_memory.formats.table import read_table

            yield read_table(_whole(lines, known_size, "a table"), name, layout)
        elif suffix in MARKDOWN_SUFFIXES:
            from phase_memory.formats.markdown import read_file

            yield read_file(_whole(lines, known_size, "a text"), name, layout)
        elif _is_document(head, layout):
            yield parse_document(_whole(lines, known_size), name, layout)
        elif _needs_converting(lines, head, layout):
            yield _converted(lines, layout)
        else:
            yield lines


def _file_chunks(file: BinaryIO, start: int) -> Iterator[bytes]:
    """Runs of whole lines. It keeps its own place, whoever else reads the file."""
    while True:
        # Finding the last line's end first saves joining two pieces, which is a copy.
        file.seek(start + CHUNK_BYTES)
        size = CHUNK_BYTES + len(file.readline(_LONGEST_READ))
        file.seek(start)
        if not (chunk := file.read(size)):
            return
        start += len(chunk)
        yield chunk


class _Spool:
    """Lets a pipe be read more than once, since a derived node may come before its source.

    What has passed is kept in a nameless temporary file, under a key that never leaves memory:
    withheld text must not reach the disk in clear.
    """

    def __init__(self, pipe: BinaryIO) -> None:
        import tempfile

        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._pipe = pipe
        # A terminal would wait for more if it were read again after its end.
        self._unread = iter(lambda: pipe.read(CHUNK_BYTES), b"")
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        self._cipher = AESGCM(AESGCM.generate_key(256))
        self._offsets = [0]

    def chunks(self) -> Iterator[bytes]:
        """Runs of whole lines, from the first. Several of these iterators can be under way."""
        for number in count():
            nonce = number.to_bytes(12)
            start = self._file.seek(self._offsets[number])
            if number + 1 < len(self._offsets):
                encrypted = self._file.read(self._offsets[number + 1] - start)
                yield self._cipher.decrypt(nonce, encrypted, None)
            elif chunk := next(self._unread, b""):
                chunk += self._pipe.readline(_LONGEST_READ)
                written = self._file.write(self._cipher.encrypt(nonce, chunk, None))
                self._offsets.append(start + written)
                yield chunk
            else:
                return

    def close(self) -> None:
        self._file.close()


def _check_text(head: bytes, name: str) -> None:
    """An archive or a database may have lines of JSON in it, which must not pass for the whole."""
    if head.startswith(_COMPRESSED):
        problem = "is compressed; unpack it first, as in `gunzip -c FILE | phase-memory ... -`"
        raise InvalidInput(problem, f"{name}, line 1")
    if _BINARY.match(head):
        problem = "is not UTF-8 text; export the memories as JSON or JSONL, in UTF-8"
        raise InvalidInput(problem, f"{name}, line 1")


def _is_document(head: bytes, layout: Layout) -> bool:
    opening = _OPENING.match(head)
    assert opening is not None  # the pattern matches any bytes
    first_line, following = opening[1].rstrip(), opening[2]
    if first_line.startswith(b"[") or first_line.endswith((b"[", b"{")):
        return True
    if following == b"{" and not first_line.endswith(b","):
        return False
    try:
        value = parse_with_halves(first_line, "")[0]
    except InvalidInput:
        return first_line.startswith(b"{")
    if isinstance(value, str):
        return not following and value.startswith("{")
    return is_graph(value) or (not following and exports.is_export(value, layout))


def _needs_converting(file: LineFile, head: bytes, layout: Layout) -> bool:
    """Whether these lines are bare strings or Zep's, which cannot be read one by one."""
    if head[:100].lstrip().startswith(b'"'):
        return exports.are_strings(_sample(head.split(b"\n", _SAMPLE)))
    if b'"uuid' not in head[:4096]:
        return False
    # Any number of episodes, which are ordinary records, may come before the first of the others.
    chunks = file.chunks() if _EPISODE.search(head) else [head]
    chunk = next(filter(_FACT_OR_ENTITY.search, chunks), b"")
    lines = filter(_FACT_OR_ENTITY.search, chunk.split(b"\n"))
    return zep.is_export(_sample(lines), layout)


def _sample(lines: Iterable[bytes]) -> list[Any]:
    values = []
    for line in islice(lines, _SAMPLE):
        with suppress(InvalidInput):
            values.append(parse_with_halves(line, "")[0])
    return values


def _converted(file: LineFile, layout: Layout) -> Document:
    records, places = [], []
    with Workers() as workers:
        for lines in file.scan(layout, workers):
            for at in range(lines.chunk.rows):
                places.append(lines.place(at))
                try:
                    records.append(lines.record(at))
                except InvalidInput as error:
                    records.append(Unreadable({}, error))
    place = places.__getitem__
    return Document(None, exports.converted(records, layout), [], place, place).plain(strict=False)


def _whole(lines: LineFile, known_size: int, what: str = "one JSON value") -> bytes:
    chunks, size = [], 0
    for chunk in lines.chunks():
        chunks.append(chunk)
        if max(known_size, size := size + len(chunk)) > MAX_DOCUMENT_BYTES:
            limit = f"{MAX_DOCUMENT_BYTES >> 20} MiB, which is the limit"
            raise InvalidInput(f"is {what} of over {limit}; save it as JSONL", lines.name)
    return b"".join(chunks)


_TOO_DEEP = f"is nested deeper than {MAX_TOML_DEPTH} levels, which is the limit; flatten it"
# The parser's time and memory grow with the square of a dotted key's parts.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}){{{MAX_TOML_DEPTH}}}", re.MULTILINE)
# What comes along when a file is pasted from a page or a chat.
_HINTS = [
    (r"(?m)^\s*```", "remove the Markdown fence"),
    ("[\xa0\u3000]", "replace its no-break or wide spaces with plain ones"),
    ("[“”‘’]", "use straight quotes"),
    (r"\r(?!\n)", "save the file with LF or CRLF line ends"),
]


def read_small(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot be read ({error.strerror})", str(path)) from None
    if len(data) > MAX_SETTINGS_BYTES:
        problem = f"is over {MAX_SETTINGS_BYTES >> 20} MiB, which is the limit"
        raise InvalidInput(problem, str(path))
    return data


def parse_toml(data: bytes, file: str) -> dict[str, Any]:
    try:
        text = data.decode("utf-8-sig")
        if not _DEEP_KEY.search(text) and depth(tables := tomllib.loads(text)) <= MAX_TOML_DEPTH:
            return tables
        problem = _TOO_DEEP
    except UnicodeDecodeError:
        problem = "is not UTF-8; save the file as UTF-8"
    except RecursionError:
        problem = _TOO_DEEP
    except tomllib.TOMLDecodeError as error:
        hints = (f"; {hint}" for pasted, hint in _HINTS if re.search(pasted, text))
        problem = f"is not valid TOML: {error}{''.join(hints)}"
    except ValueError:
        problem = "has a number with too many digits; shorten it, or put it in quotes"
    raise InvalidInput(problem, file)
