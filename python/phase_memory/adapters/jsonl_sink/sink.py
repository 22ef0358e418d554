"""The `jsonl` sink: its options, its threads, and when it seals."""

import atexit
import errno
import os
import stat
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from phase_memory.adapters.jsonl_sink import bookmarks, disk
from phase_memory.adapters.jsonl_sink.files import LogFiles
from phase_memory.adapters.jsonl_sink.keys import find_signer
from phase_memory.adapters.jsonl_sink.reader import JsonlLog
from phase_memory.adapters.jsonl_sink.signer import Signer
from phase_memory.adapters.jsonl_sink.writer import Writer, refusal
from phase_memory.audit import GroupCommit, SigningKey, Tree
from phase_memory.formats.output import make_folder
from phase_memory.model.errors import AuditError, ConfigError, InvalidInput
from phase_memory.ports import AuditEvent, AuditLog, on_fork
from phase_memory.ports.log import Bookmark

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class JsonlSink:
    """Appends events to a private JSONL file, and signs checkpoints of the tree over its lines.

    Safe among threads, processes and forks, on a local disk. The key is `signing_key` itself,
    or in `signing_key_file`, or else one that is made with the log and kept outside its folder.
    """

    name = "jsonl"
    _timer: threading.Timer | None
    """Set while events wait for their checkpoint."""

    def __init__(
        self,
        path: Path,
        *,
        signing_key_file: Path | None = None,
        signing_key: str | None = None,
        max_bytes: int = 64 << 20,
        checkpoint_seconds: float = 1.0,
        config_folder: Path | None = None,
    ) -> None:
        if signing_key_file and signing_key is not None:
            raise ConfigError("give either signing_key_file or signing_key")
        if max_bytes < 1 or not 0 < checkpoint_seconds <= 86_400:
            raise ConfigError("max_bytes must be above 0, and checkpoint_seconds from 0 to 86400")
        self.path = Path(path).resolve()
        with suppress(FileNotFoundError):  # one look, since another writer may rename it meanwhile
            if not stat.S_ISREG(self.path.stat().st_mode):
                raise ConfigError(f"{path} is no plain file; name one, as in audit/events.jsonl")
        self._files = LogFiles(self.path)
        self._delay = checkpoint_seconds
        key_file = Path(signing_key_file) if signing_key_file else None
        self._signer = self._start(signing_key, key_file, config_folder)
        self._writer = Writer(self._files, self._signer, max_bytes)
        self._reset_threads()
        try:
            self._writer.seal()  # takes in what a crashed writer left; damage stops start-up
            self._writer.drop_stale_bookmarks()
        except OSError as error:
            if error.errno not in _NO_ROOM:  # that fails operations, and only while it lasts
                raise
        _sinks.add(self)

    @staticmethod
    def open_log(path: Path, archives: Sequence[Path] = (), **_: object) -> AuditLog:
        """The log at `path`, for reading only. `archives` are folders of archived segments."""
        return JsonlLog(Path(path), [*map(Path, archives)])

    def write(self, events: Sequence[AuditEvent]) -> None:
        if events:
            self._group.submit(b"\n".join([*[event.line for event in events], b""]))

    def bookmarks(self) -> dict[str, Bookmark]:
        return bookmarks.read(self._files)[1]

    def set_bookmarks(self, changed: dict[str, Bookmark]) -> None:
        bookmarks.update(self._files, self._writer.size, changed)

    def read_log(self, archives: Sequence[Path]) -> AuditLog:
        return self.open_log(self.path, archives)

    def archive(self, folder: Path) -> list[Path]:
        from phase_memory.adapters.jsonl_sink.archive import archive_segments

        return archive_segments(self._files, self._signer.key, Path(folder))

    def close(self) -> None:
        """Seal what was written. If the disk is full, the log's next writer does."""
        with self._group.turn:
            timer, self._timer = self._timer, None
            if timer:
                timer.cancel()
                with suppress(OSError):
                    self._writer.seal()

    def _start(self, secret: str | None, key_file: Path | None, folder: Path | None) -> Signer:
        """Find the key. A new log gets a checkpoint at once, so that none ever lacks one."""
        files = self._files
        try:
            key = None if secret is None else SigningKey.parse(secret)
        except InvalidInput as error:
            raise ConfigError(f"signing_key {error}") from None
        make_folder(files.folder)
        with files.locked(os.O_RDWR | os.O_CREAT) as hashes:
            is_new = not files.checkpoint.exists()
            length = files.active.stat().st_size if files.active.exists() else 0
            if is_new and (length or os.fstat(hashes).st_size or files.before_active()):
                raise refusal(files, "the checkpoint is missing")
            signer = Signer(files, key) if key else find_signer(files, key_file, folder)
            if is_new:
                files.bookmarks.unlink(missing_ok=True)
                disk.replace(files.public_key, f"{signer.key.public}\n".encode(), files.hashes)
                signer.sign(Tree())
        return signer

    def _commit(self, lines: bytes) -> None:
        self._writer.append(lines)
        self._seal_soon()

    def _seal_soon(self) -> None:
        if self._timer is None:
            self._timer = threading.Timer(self._delay, self._seal_on_time)
            self._timer.daemon = True
            with suppress(RuntimeError):  # the interpreter is exiting, and seals as it does
                self._timer.start()

    def _seal_on_time(self) -> None:
        with self._group.turn:
            if self._timer is threading.current_thread():
                self._timer = None
                try:
                    self._writer.seal()
                except FileNotFoundError:
                    pass  # the log is gone, as the next write will say
                except OSError:
                    self._seal_soon()
                except AuditError:
                    pass  # the next write meets the same refusal, and has a caller to tell

    def _reset_threads(self) -> None:
        self._group = GroupCommit(self._commit)
        self._timer = None


_sinks: weakref.WeakSet[JsonlSink] = weakref.WeakSet()


@atexit.register
def _seal_at_exit() -> None:
    for sink in list(_sinks):
        with suppress(AuditError):
            sink.close()


def _after_fork() -> None:
    for sink in _sinks:
        sink._reset_threads()


on_fork(after_in_child=_after_fork)
