"""The file in which a log keeps the last change of each of its stores."""

import os

import orjson

from phase_memory.adapters.descriptors import NO_LINK, read_at, write_at
from phase_memory.adapters.file_lock import lock_file
from phase_memory.adapters.jsonl_sink.files import LogFiles
from phase_memory.formats.output import sync_folder
from phase_memory.ports.log import Bookmark


def read(files: LogFiles) -> tuple[int, dict[str, Bookmark]]:
    """How many events the log had when they were last set, and the bookmarks."""
    try:
        with lock_file(files.bookmarks, os.O_RDONLY) as file:
            file.take(shared=True)
            return _parse(_content(file.descriptor))
    except FileNotFoundError:
        files.hashes.stat()  # raises if the whole log has gone
        return 0, {}


def update(files: LogFiles, size: int, changed: dict[str, Bookmark]) -> None:
    """In place, which takes one sync and no new room on a full disk."""
    with lock_file(files.bookmarks, os.O_RDWR | os.O_CREAT | NO_LINK, files.hashes) as file:
        file.take()
        old = _content(file.descriptor)
        old_size, bookmarks = _parse(old)
        stores = {place: each._asdict() for place, each in (bookmarks | changed).items()}
        new = orjson.dumps({"size": max(size, old_size), "stores": stores})
        write_at(file.descriptor, 0, new.ljust(len(old)))
        os.fsync(file.descriptor)
    if not old:
        sync_folder(files.folder)


def _content(descriptor: int) -> bytes:
    return read_at(descriptor, 0, os.fstat(descriptor).st_size)


def _parse(content: bytes) -> tuple[int, dict[str, Bookmark]]:
    """A damaged file counts as none, and the runtime then reads the log instead."""
    try:
        found = orjson.loads(content)
        return int(found["size"]), {at: Bookmark(**each) for at, each in found["stores"].items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        return 0, {}
