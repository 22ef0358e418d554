"""What root creates in another user's workspace is that user's, or one `sudo` would lock them out.

Only what was created just now is given away: a file that was there could be a link to any other.
"""

import os
from contextlib import suppress
from pathlib import Path


def is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0


def hand_over(descriptor: int, folder: Path, like: Path | None = None) -> None:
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
            hand_over(descriptor, folder.parent, like)
        finally:
            os.close(descriptor)
