"""The audit log as a plain file, one event a line."""

import fcntl
import os
from collections.abc import Sequence
from pathlib import Path

from phase_memory.formats.output import sync_folder
from phase_memory.ports import AuditEvent


class JsonlSink:
    """Appends events to a private JSONL file, and syncs it before returning."""

    name = "jsonl"

    def __init__(self, path: Path) -> None:
        self.path = Path(path).absolute()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.write([])  # a log that cannot be written stops start-up

    def write(self, events: Sequence[AuditEvent]) -> None:
        lines = b"".join(event.line + b"\n" for event in events)
        # Opened each time, so that the lock is never shared between threads or across a fork.
        descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        with os.fdopen(descriptor, "ab") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            status = os.fstat(descriptor)
            if status.st_size == 0:
                sync_folder(self.path.parent)
            elif os.pread(descriptor, 1, status.st_size - 1) != b"\n":
                log.write(b"\n")  # a writer died mid-line; its fragment must not spoil ours
            log.write(lines)
            log.flush()
            os.fsync(descriptor)
            if status.st_mode & 0o077:
                os.fchmod(descriptor, 0o600)
