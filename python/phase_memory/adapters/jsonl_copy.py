"""Copying a JSONL log while it is written: into a backup, and over a log that was restored."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO

from phase_memory.adapters.jsonl_files import LogFiles, Segment, read_file
from phase_memory.formats.backup_file import write_new
from phase_memory.model.errors import AuditError

Part = tuple[str, IO[bytes], int]
"""A file's name, and the stream of which it is the first so many bytes."""


@contextmanager
def snapshot(files: LogFiles) -> Iterator[Iterator[Part]]:
    """The log's files as they are on entry. Writers wait only while the small ones are read."""
    with ExitStack() as opened:
        parts: list[Part] = []
        with files.locked(os.O_RDONLY):
            for path in _companions(files):
                if path != files.hashes and (content := read_file(path)) is not None:
                    parts.append((path.name, io.BytesIO(content), len(content)))
            for path in (files.hashes, files.active):  # these only grow, so a length fixes them
                with suppress(FileNotFoundError):  # verification says what is lacking
                    parts.append(_part(opened.enter_context(path.open("rb")), path))
            segments = files.segments()
        yield chain(parts, _closed(segments))


def catch_up(restored: LogFiles, newer: LogFiles, archives: Sequence[Path]) -> None:
    """Make the restored log a copy of the newer one, with nothing archived that it had not.

    So every event since the backup is there to be read. The bookmarks stay behind, since nothing
    vouches for them, and stale ones would pass the store off as up to date.
    """
    for path in (restored.active, *_companions(restored)):
        if path != restored.archive_note:
            path.unlink(missing_ok=True)
    left_out = {newer.archive_note.name, newer.bookmarks.name}
    archived = [each for folder in archives for each in newer.segments(folder)]
    with snapshot(newer) as parts:
        wanted = _closed([each for each in archived if each.end > restored.archived()])
        for name, source, size in chain(parts, wanted):
            if name not in left_out and not (restored.folder / name).exists():
                write_new(restored.folder / name, source, size)


def _companions(files: LogFiles) -> list[Path]:
    """The checkpoint, the hashes and whatever else is named after the active file."""
    prefix, segments = f"{files.active.name}.", {each.path for each in files.segments()}
    named = (path for path in files.folder.iterdir() if path.name.startswith(prefix))
    return sorted(p for p in named if p.is_file() and p.suffix != ".lock" and p not in segments)


def _closed(segments: Sequence[Segment]) -> Iterator[Part]:
    """Opened one at a time, since a log can have more of them than a process may hold open."""
    for _, _, path in segments:
        try:
            with path.open("rb") as file:
                yield _part(file, path)
        except FileNotFoundError:
            raise AuditError(f"{path} was archived while it was being copied; try again") from None


def _part(file: IO[bytes], path: Path) -> Part:
    return path.name, file, os.fstat(file.fileno()).st_size
