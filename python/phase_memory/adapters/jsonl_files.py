"""The files of one JSONL log, and reading them back."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from phase_memory.adapters.private_files import (
    LOCKS_BAR_READING,
    NO_LINK,
    lock_file,
    open_private,
    overwrite,
    read_all,
    read_at,
    write_at,
)
from phase_memory.audit.checkpoint import stated_size
from phase_memory.audit.tree import HASH_BYTES
from phase_memory.formats.output import sync_folder
from phase_memory.model.errors import InvalidInput
from phase_memory.ports import Bookmark, Lines, Seal

# Larger chunks are slower, since more of their memory comes fresh from the system.
_CHUNK_BYTES, _PEEK_BYTES = 1 << 20, 4 << 10


class Segment(NamedTuple):
    """A closed part of the log: its events from index `first` up to `end`."""

    first: int
    end: int
    path: Path


class LogFiles:
    def __init__(self, path: Path) -> None:
        self.active = path
        self.folder = path.parent
        self.checkpoint = Path(f"{path}.checkpoint")
        self.hashes = Path(f"{path}.hashes")
        self.public_key = Path(f"{path}.pub")
        self.archive_note = Path(f"{path}.archived")
        self.offset = Path(f"{path}.offset")
        self.tail_mac = Path(f"{path}.voucher")
        self.bookmarks = Path(f"{path}.stores")

    def segment(self, first: int, end: int) -> Path:
        """Named so that the segments, and then the active file, sort in the log's order."""
        return self.active.with_stem(f"{self.active.stem}.{first + 1:012}-{end:012}")

    def segments(self, folder: Path | None = None) -> list[Segment]:
        stem, suffix = map(re.escape, (self.active.stem, self.active.suffix))
        name = re.compile(rf"{stem}\.([0-9]{{12,18}})-([0-9]{{12,18}}){suffix}")
        return sorted(
            Segment(int(found[1]) - 1, int(found[2]), path)
            for path in (folder or self.folder).iterdir()
            if (found := name.fullmatch(path.name)) and path.is_file()
        )

    def archived(self) -> int:
        return stated_size(read_file(self.archive_note))

    def before_active(self) -> int:
        """How many events are in segments, here or archived."""
        return max([self.archived(), *(segment.end for segment in self.segments())])

    def open_active(self) -> int:
        return open_private(self.active, os.O_RDWR | os.O_CREAT, self.hashes)

    def overwrite(self, path: Path, content: bytes, flags: int = 0) -> None:
        overwrite(path, content, self.hashes, flags)

    def replace(self, path: Path, content: bytes) -> None:
        """Whole or not at all. Under the lock, one draft serves all, so crashes leave no pile."""
        draft = path.with_name(f".{path.name}.part")
        draft.unlink(missing_ok=True)  # a crash may have left it, and as another user's
        overwrite(draft, content, self.hashes, os.O_TRUNC, sync=True)
        draft.replace(path)
        sync_folder(path.parent)

    def read_bookmarks(self) -> tuple[int, dict[str, Bookmark]]:
        """How many events the log had when they were last set, and the bookmarks."""
        try:
            with lock_file(self.bookmarks, os.O_RDONLY) as file:
                file.take(shared=True)
                return _parse_bookmarks(read_all(file.descriptor))
        except FileNotFoundError:
            self.hashes.stat()  # raises if the whole log has gone
            return 0, {}

    def update_bookmarks(self, size: int, changed: dict[str, Bookmark]) -> None:
        """In place, which takes one sync and no new room on a full disk."""
        with lock_file(self.bookmarks, os.O_RDWR | os.O_CREAT | NO_LINK, self.hashes) as file:
            file.take()
            old = read_all(file.descriptor)
            old_size, bookmarks = _parse_bookmarks(old)
            stores = {place: each._asdict() for place, each in (bookmarks | changed).items()}
            new = orjson.dumps({"size": max(size, old_size), "stores": stores})
            write_at(file.descriptor, 0, new.ljust(len(old)))
            os.fsync(file.descriptor)
        if not old:
            sync_folder(self.folder)

    @contextmanager
    def locked(self, flags: int = os.O_RDWR) -> Iterator[int]:
        """The file of hashes, which is never renamed: locked alone to write, shared to read."""
        shared = flags == os.O_RDONLY
        with lock_file(self.hashes, flags) as hashes:
            if LOCKS_BAR_READING:  # readers go on with the hashes after their turn
                stand_in = Path(f"{self.active}.lock")
                with lock_file(stand_in, flags if shared else flags | os.O_CREAT) as lock:
                    lock.take(shared=shared)
                    yield hashes.descriptor
            else:
                hashes.take(shared=shared)
                yield hashes.descriptor


class JsonlLog:
    """A log as it was at one moment. Nothing is written, not even a lock file.

    `path` is the log's active file, or its folder. With `archives`, the whole log is read.
    """

    def __init__(self, path: Path, archives: Sequence[Path] = ()) -> None:
        self._files = files = LogFiles(_active_file(path))
        if not any(map(Path.exists, (files.active, files.checkpoint, files.hashes))):
            raise InvalidInput("there is no log here; the first operation starts one", str(path))
        for folder in archives:
            if not folder.is_dir():
                raise InvalidInput(
                    "is no folder; give one that `audit archive` filled", str(folder)
                )
        with ExitStack() as lock, ExitStack() as opened:
            with suppress(FileNotFoundError):
                lock.enter_context(files.locked(os.O_RDONLY))
            note = None if archives else read_file(files.archive_note)
            self._seal = Seal(read_file(files.checkpoint), read_file(files.public_key), note)
            folders = (*archives, files.folder)
            found = {(s.first, s.end): s for at in folders for s in files.segments(at)}
            self._segments = [s for s in sorted(found.values()) if s.end > stated_size(note)]
            self._first = files.before_active()
            self._hashes, self._active = (_open(at, opened) for at in (files.hashes, files.active))
            self._length = os.fstat(self._active).st_size
            self._opened = opened.pop_all()

    def seal(self) -> Seal:
        return self._seal

    def lines(self) -> Iterator[Lines]:
        for first, _, path in self._segments:
            with path.open("rb") as file:
                for data in read_lines(file.fileno(), 0, path.stat().st_size):
                    yield Lines(data, path.name, first)
        for data in read_lines(self._active, 0, self._length):
            yield Lines(data, self._files.active.name, self._first)

    def hashes(self, start: int, count: int) -> bytes:
        return read_hashes(self._hashes, start, count)

    def close(self) -> None:
        self._opened.close()


def _open(path: Path, opened: ExitStack) -> int:
    """A missing file reads as an empty one: verification says what is lacking."""
    return opened.enter_context((path if path.is_file() else Path(os.devnull)).open("rb")).fileno()


def _active_file(path: Path) -> Path:
    if not path.is_dir():
        return path.resolve()
    found = {at.with_suffix("") for end in ("checkpoint", "hashes") for at in path.glob(f"*.{end}")}
    if len(found) > 1:
        names = ", ".join(sorted(log.name for log in found))
        raise InvalidInput(f"holds several logs; name one of {names}", str(path))
    return found.pop() if found else path / "events.jsonl"


def _parse_bookmarks(content: bytes) -> tuple[int, dict[str, Bookmark]]:
    """A damaged file counts as none, and the runtime then reads the log instead."""
    try:
        found = orjson.loads(content)
        return int(found["size"]), {at: Bookmark(**each) for at, each in found["stores"].items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        return 0, {}


def read_file(path: Path) -> bytes | None:
    """One of the small files, if it is there."""
    try:
        descriptor = open_private(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        # Cosignatures can make a checkpoint of any size.
        return os.read(descriptor, os.fstat(descriptor).st_size)
    finally:
        os.close(descriptor)


def read_hashes(descriptor: int, start: int, count: int) -> bytes:
    return read_at(descriptor, start * HASH_BYTES, count * HASH_BYTES)


def read_lines(descriptor: int, start: int, stop: int) -> Iterator[bytes]:
    """Runs of whole lines. Only the last can end without an LF."""
    while start < stop:
        end = start + _CHUNK_BYTES  # finding a run's end first saves copying it
        while end < stop and (ahead := read_at(descriptor, end, _PEEK_BYTES)):
            rest, found, _ = ahead.partition(b"\n")
            end += len(rest) + len(found)
            if found:
                break
        yield read_at(descriptor, start, min(end, stop) - start)
        start = end


def line_before(descriptor: int, offset: int) -> bytes | None:
    """The line whose LF is the last byte before `offset`, if there is one."""
    length = _PEEK_BYTES
    while True:
        start = max(offset - length, 0)
        data = read_at(descriptor, start, offset - start)
        if len(data) < offset - start or not data.endswith(b"\n"):
            return None
        _, found, line = data[:-1].rpartition(b"\n")
        if found or start == 0:
            return line
        length *= 16
