"""The `jsonl` sink: the audit log as plain JSONL files, with a signed tree beside them."""

import atexit
import errno
import filecmp
import os
import shutil
import stat
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from phase_memory.adapters.jsonl_files import JsonlLog, LogFiles, read_file, read_hashes
from phase_memory.adapters.jsonl_writer import Signer, Writer, refusal
from phase_memory.audit import (
    GroupCommit,
    KeyRetired,
    LogDamaged,
    SigningKey,
    Tree,
    sign_checkpoint,
    verify_log,
)
from phase_memory.audit.keys import SIGNING_KEY_FILE, create_signing_key, read_signing_key
from phase_memory.formats.output import Output, inherit_owner, make_folder
from phase_memory.model.errors import AuditError, ConfigError, InvalidInput
from phase_memory.ports import AuditEvent, AuditLog, Bookmark
from phase_memory.ports.locks import reset_now_and_after_fork

if TYPE_CHECKING:
    from phase_memory.adapters.jsonl_copy import Part

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class JsonlSink:
    """Keeps the verifiable audit log in a JSONL file, for the threads and processes of one host.

    `path` must be on a local disk. Each event is synced before its operation returns. Events are
    sealed on closing, and `checkpoint_seconds` after the first unsealed one. At `max_bytes` the
    file becomes a closed segment. After a failed sync, the sink refuses to write until it is
    restarted.

    A power cut can turn the events that were not sealed yet into strays. They stay in the log, but
    `audit prove` and the report's figures leave them out. Only the owner can read the log's files,
    and its hashes take 64 bytes for each event, including archived ones.

    The signing key is `signing_key`, which holds the line of a key file, or is in
    `signing_key_file`, outside the log's folder. With neither, a new log gets a key in `keys/`
    beside the config, or else in `phase-memory/keys/` under `$XDG_STATE_HOME` or `~/.local/state`.
    Give each log its own key, and in a container keep it in a variable or on a volume.

    Beside a key file, the sink keeps its last checkpoint as `signing.ID.checkpoint`, and refuses a
    log that was deleted or rolled back. To go on from an older log anyway, move that file
    elsewhere. A key in a variable or a read-only folder has no such protection.

    Several SQLite stores may share a log if their paths differ, so a new path starts a new store.
    Other stores need a log each. If you copy a running workspace by hand, copy the log before the
    store.

    On Windows, the file grows past `max_bytes` while another program reads it, and a new file's
    name may not survive a power cut. Do not write one log from both Windows and WSL.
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
        self._group = GroupCommit(self._commit)
        reset_now_and_after_fork(self, JsonlSink._forget_timer)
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
        return self._files.read_bookmarks()[1]

    def set_bookmarks(self, changed: dict[str, Bookmark]) -> None:
        self._files.update_bookmarks(self._writer.size, changed)

    def read_log(self, archives: Sequence[Path]) -> AuditLog:
        return self.open_log(self.path, archives)

    def archive(self, folder: Path) -> list[Path]:
        return _archive_segments(self._files, self._signer, Path(folder))

    def current_key(self) -> SigningKey:
        with self._group.turn:
            self._writer.seal()
            return self._signer.key

    def hand_over(self, successor: SigningKey, *, keep: bool) -> None:
        with self._group.turn:
            self._writer.hand_over(successor, keep=keep)

    @property
    def key_file(self) -> Path | None:
        return self._signer.key_file

    def snapshot(self) -> AbstractContextManager[Iterator["Part"]]:
        """Seal the log, and give its files for a backup."""
        from phase_memory.adapters.jsonl_copy import snapshot

        with self._group.turn:
            self._writer.seal()
        return snapshot(self._files)

    @staticmethod
    def catch_up(restored: Path, newer: Path, archives: Sequence[Path]) -> None:
        """Copy a newer log over one that came from a backup. The caller verifies it."""
        from phase_memory.adapters.jsonl_copy import catch_up

        catch_up(LogFiles(restored), LogFiles(newer), archives)

    def close(self) -> None:
        """Seal what was written. If the disk is full, the log's next writer does."""
        with self._group.turn:
            timer, self._timer = self._timer, None
            if timer:
                timer.cancel()
                with suppress(OSError, KeyRetired):  # a hand-over has sealed all before it
                    self._writer.seal()

    def _start(self, secret: str | None, key_file: Path | None, folder: Path | None) -> Signer:
        """Find the key. A new log gets a checkpoint at once, so that none ever lacks one."""
        files = self._files
        try:
            keys = None if secret is None else SigningKey.parse_all(secret)
        except InvalidInput as error:
            raise ConfigError(f"signing_key {error}") from None
        make_folder(files.folder)
        with files.locked(os.O_RDWR | os.O_CREAT) as hashes:
            is_new = not files.checkpoint.exists()
            length = files.active.stat().st_size if files.active.exists() else 0
            if is_new and (length or os.fstat(hashes).st_size or files.before_active()):
                raise refusal(files, "the checkpoint is missing")
            signer = Signer(files, keys) if keys else _find_signer(files, key_file, folder)
            if is_new:
                files.bookmarks.unlink(missing_ok=True)
                files.replace(files.public_key, f"{signer.key.public}\n".encode())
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

    def _forget_timer(self) -> None:
        self._timer = None


_sinks: weakref.WeakSet[JsonlSink] = weakref.WeakSet()


@atexit.register
def _seal_at_exit() -> None:
    for sink in list(_sinks):
        with suppress(AuditError):
            sink.close()


def _find_signer(files: LogFiles, named: Path | None, config_folder: Path | None) -> Signer:
    """A key is made only for a new log, and never in its folder. Call it with the log locked."""

    def signer(path: Path) -> Signer:
        return Signer(files, [read_signing_key(path)], path.absolute())

    note = read_file(files.checkpoint)
    if named:
        if named.resolve().is_relative_to(files.folder):
            raise ConfigError(
                f"{named} is inside the log's folder, which auditors get; "
                "give the log a folder of its own, or keep the key elsewhere"
            )
        if note is None:
            create_signing_key(named)
            if signer(named).has_signed():
                raise LogDamaged(
                    f"there is no log at {files.active}, but {named} has signed one. Restore that "
                    "log; or move the key and its .pub aside, and a new log starts with a new key"
                )
        return signer(named)
    usual = _usual_file(files, config_folder)
    if note is None:
        if usual.with_suffix(".pub").exists():  # its key may have been moved aside with a log
            create_signing_key(usual)
        if not usual.exists() or signer(usual).has_signed():  # `init` made it, for one log
            usual = usual.with_stem(f"{usual.stem}-{os.urandom(8).hex()}")
            create_signing_key(usual)
        return signer(usual)
    origin = note.partition(b"\n")[0]
    for path in sorted(usual.parent.glob(f"{usual.stem}*{usual.suffix}")):
        if b"+%s+" % origin in (read_file(path) or b""):
            return signer(path)
    raise ConfigError(
        f"the key that signs {files.active} is not in {usual.parent}; "
        "restore it there, or name it with signing_key_file or signing_key"
    )


def _usual_file(files: LogFiles, config_folder: Path | None) -> Path:
    if config_folder:
        beside_config = (config_folder / SIGNING_KEY_FILE).resolve()
        if not beside_config.is_relative_to(files.folder):
            return beside_config
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state) / "phase-memory" / SIGNING_KEY_FILE


def _archive_segments(files: LogFiles, signer: Signer, folder: Path) -> list[Path]:
    """Copies, signs and only then removes, so that a crash at any point loses nothing."""
    if folder.resolve() == files.folder:
        raise InvalidInput("is the log's own folder; archive to another", str(folder))
    segments = files.segments()
    with closing(JsonlLog(files.active)) as log:
        verify_log(log, signer.key.public)  # an archive must not become a place to hide damage
    if not segments:
        return []
    make_folder(folder, like=files.hashes)
    copies = [_copy(segment.path, folder / segment.path.name) for segment in segments]
    with files.locked() as hashes:
        if segments[-1].end > files.archived():
            tree = Tree.stored(partial(read_hashes, hashes), segments[-1].end)
            signer.resume(read_file(files.checkpoint) or b"")  # its key may have handed over
            note = sign_checkpoint(signer.key, tree, archived=True)
            files.replace(files.archive_note, note)
        for segment in segments:
            segment.path.unlink(missing_ok=True)
    return copies


def _copy(source: Path, target: Path) -> Path:
    if not target.exists():
        with source.open("rb") as original, Output(target) as output:
            if output.is_draft and not target.is_symlink():
                inherit_owner(output.stream.fileno(), target.parent, source)
            shutil.copyfileobj(original, output.stream)
            output.sync()
            output.publish()
    if target.is_symlink() or not filecmp.cmp(source, target, shallow=False):
        raise InvalidInput("is there already, and is no copy; use another folder", str(target))
    return target
