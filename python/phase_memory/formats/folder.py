"""Files under one folder, which no path or link can leave.

Each folder on the way is opened from the one before it, without following links, so a link that
appears meanwhile leads nowhere either. A name counts only as its folder lists it, since some file
systems would open `Alice` for `alice`.
"""

import fcntl
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from unicodedata import normalize

from phase_memory.model.errors import InvalidInput

Names = Sequence[str]

_LARGEST, _DEEPEST, _LONGEST_NAME = 16 << 20, 32, 255
_NO_MEMORY = {".git", ".gitattributes", ".gitignore", ".gitkeep", ".DS_Store"}
_RULE = (
    'must be a relative path such as "notes/tea.md", in which each name is printable, has at most '
    "255 bytes and no backslash, and does not start with a dot"
)


def check(names: Names) -> None:
    """Hidden names are refused too: `.git` and its like hold what other programs run."""
    for name in names:
        is_plain = name.isprintable() and name[:1] not in ("", ".") and not {*name} & {*"/\\"}
        if not is_plain or len(name.encode()) > _LONGEST_NAME or len(names) > _DEEPEST:
            raise InvalidInput(_RULE, field="path")


def walk(folder: int, only: str | None = None, above: Names = ()) -> Iterator[tuple[Names, int]]:
    """Every entry that is not entered, with its open folder. `only` picks one entry of `folder`."""
    for name in sorted(os.listdir(folder)):
        if name in _NO_MEMORY or only not in (None, name):
            continue
        names = [*above, name]
        with ExitStack() as stack:
            try:
                check(names)
                inner = stack.enter_context(_opened(name, folder, os.O_DIRECTORY))
            except (InvalidInput, OSError):
                yield names, folder
            else:
                yield from walk(inner, None, names)


@contextmanager
def parents(root: Path, names: Names, *, create: bool = False) -> Iterator[list[int]]:
    """The open folders from `root` down to the one for the last name. Empty if one is missing."""
    with ExitStack() as stack:
        folders = [os.open(root, os.O_RDONLY | os.O_DIRECTORY)]
        stack.callback(os.close, folders[0])
        if create:
            fcntl.flock(folders[0], fcntl.LOCK_SH)  # so that `remove` takes no folder from under us
        for name in names[:-1]:
            if create and _is_new(name, folders[-1]):
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=folders[-1])
                os.fsync(folders[-1])
            found = status(name, folders[-1])
            if not found or not stat.S_ISDIR(found.st_mode):
                break
            try:
                folders.append(stack.enter_context(_opened(name, folders[-1], os.O_DIRECTORY)))
            except FileNotFoundError:  # another deletion has just taken it
                break
        yield folders if len(folders) >= len(names) else []


def status(name: str, folder: int) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        if name in os.listdir(folder):
            return os.lstat(name, dir_fd=folder)
    return None


def is_link(found: os.stat_result) -> bool:
    return stat.S_ISLNK(found.st_mode) or (stat.S_ISREG(found.st_mode) and found.st_nlink > 1)


def read(name: str, folder: int) -> bytes:
    """Raises `InvalidInput` for anything but an ordinary file with one name."""
    _check_file(os.lstat(name, dir_fd=folder))
    # Without O_NONBLOCK, a pipe that took the file's place would hang the call.
    with _opened(name, folder, os.O_NONBLOCK) as opened, open(opened, "rb", closefd=False) as file:
        _check_file(os.fstat(opened))
        return file.read()


def write(name: str, folder: int, data: bytes) -> None:
    """A reader gets the old file or the new one, which only its owner may read."""
    if len(data) > _LARGEST:
        raise InvalidInput("is larger than 16 MiB; split it", field="text")
    _is_new(name, folder)
    draft = _draft_prefix(name) + secrets.token_hex(8)
    try:
        with _opened(draft, folder, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as opened:
            with open(opened, "wb", closefd=False) as file:
                file.write(data)
            os.fsync(opened)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
    os.fsync(folder)


def remove(names: Names, folders: list[int]) -> None:
    """With the drafts of it that a crash has left, and the folders that it leaves empty."""
    name, prefix = names[-1], _draft_prefix(names[-1])
    folder: int = folders[-1]
    for each in os.listdir(folder):
        if each == name or each.startswith(prefix):
            os.unlink(each, dir_fd=folder)
    os.fsync(folder)
    with suppress(OSError):  # a write is under way, or a folder is not empty
        fcntl.flock(folders[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
        for depth in reversed(range(len(names) - 1)):
            os.rmdir(names[depth], dir_fd=folders[depth])


def _check_file(found: os.stat_result) -> None:
    if is_link(found):
        raise InvalidInput("it is a link, which may lead out of its folder; put a copy there")
    if not stat.S_ISREG(found.st_mode) or found.st_size > _LARGEST:
        raise InvalidInput("it cannot be read as a file of up to 16 MiB; fix it, or move it away")


def _is_new(name: str, folder: int) -> bool:
    """Raises for a name that some file systems would take for one that is there."""
    if name in (present := os.listdir(folder)):
        return False
    if normalize("NFD", name).casefold() in (normalize("NFD", each).casefold() for each in present):
        raise InvalidInput("has a name that differs from another only in case", field="path")
    return True


def _draft_prefix(name: str) -> str:
    return f".draft-{sha256(os.fsencode(name)).hexdigest()[:16]}-"


@contextmanager
def _opened(name: str, folder: int, flags: int) -> Iterator[int]:
    opened = os.open(name, flags | os.O_NOFOLLOW, 0o600, dir_fd=folder)
    try:
        yield opened
    finally:
        os.close(opened)
