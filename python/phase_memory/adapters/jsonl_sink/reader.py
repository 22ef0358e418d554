"""Reading a log's folder as it was at one moment. Nothing is written, not even a lock file."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from phase_memory.adapters.jsonl_sink import disk
from phase_memory.adapters.jsonl_sink.files import LogFiles
from phase_memory.audit.checkpoint import stated_size
from phase_memory.model.errors import InvalidInput
from phase_memory.ports import Lines, Seal


class JsonlLog:
    """`path` is the log's active file, or its folder. With `archives`, the whole log is read."""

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
            note = None if archives else disk.read(files.archive_note)
            self._seal = Seal(disk.read(files.checkpoint), disk.read(files.public_key), note)
            found = {s[:2]: s for at in (*archives, files.folder) for s in files.segments(at)}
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
                for data in disk.read_lines(file.fileno(), 0, path.stat().st_size):
                    yield Lines(data, path.name, first)
        for data in disk.read_lines(self._active, 0, self._length):
            yield Lines(data, self._files.active.name, self._first)

    def hashes(self, start: int, count: int) -> bytes:
        return disk.read_hashes(self._hashes, start, count)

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
