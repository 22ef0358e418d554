"""Private files that appear whole or not at all."""

import errno
import io
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Self

from phase_memory.formats.input import File, check_binary, file_name
from phase_memory.model.errors import InvalidInput


def draft_beside(path: Path) -> Path:
    """A hidden name for what is to become `path` once it is whole."""
    return path.with_name(f".{path.name[:64]}.{os.urandom(6).hex()}.part")


def has_draft_name(path: Path) -> bool:
    return re.fullmatch(r"\..+\.[0-9a-f]{12}\.part", path.name) is not None


class _Draft(io.BufferedWriter):
    def write(self, data: Any) -> int:
        size = super().write(data)
        if size > io.DEFAULT_BUFFER_SIZE and hasattr(os, "posix_fadvise"):
            # Starts the write to disk now, which leaves little for the final sync to wait for.
            os.posix_fadvise(self.fileno(), self.tell() - size, size, os.POSIX_FADV_DONTNEED)
        return size


class Output:
    """Writes beside the target, which `publish` replaces. Streams and devices are written as is."""

    def __init__(self, target: File) -> None:
        self.name = file_name(target)
        self._draft: Path | None = None
        check_binary(target)
        self._owned = isinstance(target, str | os.PathLike)
        try:
            self.stream = self._open(target) if isinstance(target, str | os.PathLike) else target
        except OSError as error:
            raise InvalidInput(f"cannot be written ({error.strerror})", self.name) from None

    def _open(self, target: str | os.PathLike[str]) -> BinaryIO:
        if os.fspath(target).endswith(os.sep):
            raise IsADirectoryError(errno.EISDIR, "it names a folder")
        path = Path(target)
        # What /dev/stdout leads to may be a file that the shell is appending to.
        if path.exists() and (
            not path.is_file() or (path.parts[1:2] in [("dev",), ("proc",)] and path.is_symlink())
        ):
            return path.open("ab")
        self._path = Path(os.path.realpath(path))
        self._draft = draft_beside(self._path)
        draft = _Draft(io.FileIO(self._draft, "x", opener=partial(os.open, mode=0o600)))
        # A new export stays root's, since it may hold what the folder's owner must not read.
        if self._path.exists() and self._path.stat().st_uid == self._path.parent.stat().st_uid:
            inherit_owner(draft.fileno(), self._path.parent)
        return draft

    @property
    def is_draft(self) -> bool:
        return self._draft is not None

    def sync(self) -> None:
        """Have all that was written on the disk, so that a crash cannot publish a part."""
        self.stream.flush()
        if self._draft:
            os.fsync(self.stream.fileno())

    def publish(self, *, replace: bool = True) -> None:
        """Make the synced file appear. Without `replace`, `FileExistsError` if one is there."""
        if self._draft:
            self.stream.close()
            (os.replace if replace else os.link)(self._draft, self._path)
            sync_folder(self._path.parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._owned:
                self.stream.close()
        finally:
            if self._draft:
                self._draft.unlink(missing_ok=True)


def check_distinct(source: File | None, target: File | None) -> None:
    """Raise if writing `target` would replace `source`, and so lose what is withheld."""
    try:
        first, second = (
            Path(file).stat() if isinstance(file, str | os.PathLike) else os.fstat(file.fileno())
            for file in (source, target)
            if file is not None
        )
    except (OSError, ValueError, AttributeError):  # one of them is no file yet, or none at all
        return
    if target and stat.S_ISREG(first.st_mode) and os.path.samestat(first, second):
        raise InvalidInput("is also the input; write to another file", file_name(target))


def check_unowned(target: File, owned: Iterable[Path]) -> None:
    """Raise if `target` is a key, a config, or one of the files that go by an `owned` path."""
    if not isinstance(target, str | os.PathLike):
        return
    path = Path(os.path.realpath(target))
    # Beside "events.jsonl" lie "events.jsonl.pub" and "events.0001-0002.jsonl"; beside "a.db",
    # "a.db-wal".
    is_owned = any(
        re.fullmatch(
            rf"{re.escape(own.stem)}(\.[\d-]+)?{re.escape(own.suffix)}([.-]\w+)?", path.name
        )
        for own in map(Path.resolve, owned)
        if own.parent == path.parent
    )
    if is_owned or (path.suffix in (".key", ".toml") and path.exists()):
        problem = "is a log, a store, a key or a config; write to another file"
        raise InvalidInput(problem, file_name(target))


def create_file(path: Path, content: bytes) -> bool:
    """Write a new private file. False, with nothing changed, if there is one already."""
    with Output(path) as output:
        if output.is_draft and not path.is_symlink():
            inherit_owner(output.stream.fileno(), path.parent)
        output.stream.write(content)
        output.sync()
        try:
            output.publish(replace=False)
        except FileExistsError:
            return False
    return True


def create_key_folder(folder: Path) -> None:
    """Make a private folder that version control ignores, unless there is one."""
    if not folder.exists():
        make_folder(folder)
        create_file(folder / ".gitignore", b"*\n")
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    """Make a new name in `folder` survive a crash."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0


def inherit_owner(descriptor: int, folder: Path, like: Path | None = None) -> None:
    """Give a new file in `folder` to the owner of the file `like`, or else of the folder."""
    if not is_root():
        return
    model = like if like and like.exists() else folder
    with suppress(OSError):  # some volumes have no owners, and some containers no other users
        owner = model.stat()
        if owner.st_uid != 0:
            os.fchown(descriptor, owner.st_uid, owner.st_gid)


def make_folder(folder: Path, mode: int = 0o700, like: Path | None = None) -> None:
    """Make a folder and those above it, unless they are there."""
    if folder.is_dir():
        return
    make_folder(folder.parent, 0o777, like)
    try:
        folder.mkdir(mode)
    except FileExistsError:
        if folder.is_dir():  # another process made it meanwhile
            return
        raise
    if is_root():
        descriptor = os.open(folder, os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0))
        try:
            inherit_owner(descriptor, folder.parent, like)
        finally:
            os.close(descriptor)
