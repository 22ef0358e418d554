"""The port through which a verifiable log is read back."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable


class Lines(NamedTuple):
    """A run of a log's lines, each with its LF. Only the log's last line may lack one."""

    data: bytes
    source: str
    """What people call the file or table that holds them."""
    first: int = 0
    """How many of the log's events come before the first line of that source."""


class Seal(NamedTuple):
    """What a log holds beside its lines, as it is stored. Whatever is missing is None."""

    checkpoint: bytes | None
    public_key: bytes | None
    archive_note: bytes | None = None
    """Signs that the oldest events were moved away on purpose."""


@runtime_checkable
class AuditLog(Protocol):
    """A log as it was at one moment. Reading changes nothing, and needs no private key.

    A sink offers one through a static method `open_log`, which takes the sink's options. The
    `audit` commands then work on it. Nothing that it returns is trusted: `phase_memory.audit`
    checks it.

    To keep such a log, a sink does the following with `phase_memory.audit`, under a lock that all
    its writers share:

    1. When the log is new, store `sign_checkpoint(key, Tree())`.
    2. Get the tree from `resume_tree(verify_checkpoint(note, key.public), hashes)`.
    3. Call `tree, new = tree.extend(lines)`, only for lines that a holder of the key wrote.
    4. Store the lines, and store `new` from hash number `hash_count(the old size)`.
    5. Once both are durable, store `sign_checkpoint(key, tree)`.

    For `keys rotate`, also give it the members of `RotatingSink`. It hands over by storing
    `sign_checkpoint(key.hand_over(successor, tree), tree)` under the lock. In step 2 it then calls
    `resume_signing(note, key, spares)` in place of `verify_checkpoint`, and signs with the key that
    it gets. The `postgres` sink is made this way.
    """

    def seal(self) -> Seal:
        """The checkpoint, the public key and the archive note, as they are stored."""

    def lines(self) -> Iterator[Lines]:
        """The lines that are not archived, oldest first. May be called more than once."""

    def hashes(self, start: int, count: int) -> bytes:
        """`count` of the 32-byte hashes that `Tree.extend` gave, or as many as there are."""

    def close(self) -> None:
        """Release the files or the connection."""


@runtime_checkable
class ArchivingSink(Protocol):
    """A sink on which `phase-memory audit archive` works."""

    def archive(self, folder: Path) -> list[Path]:
        """Move the oldest sealed events into `folder`, and return the files that now hold them."""


class Bookmark(NamedTuple):
    """How far a store had come, by what its log knows."""

    store: str
    """The store's id."""
    change: str | None
    """The operation id of its last change, if the log has one that names the store."""
    position: int = 0
    """Without such a change, the store's next position when the bookmark was made."""


@runtime_checkable
class BookmarkingSink(Protocol):
    """Lets the runtime refuse a store that is behind the log, without reading the log each time.

    Bookmarks must go when the log does, and go back when it is restored from a backup.

    With such a sink, the `done` event of each change has `details.store`. That holds the store's
    `id`, a digest of its `place`, the `tombstones`, `cases` and `erasures` that the change wrote,
    and the tombstones that it `lifted`. They are keyed digests and ids, and no text.
    """

    def bookmarks(self) -> dict[str, Bookmark]:
        """The latest of any process, by the place of each store. Asked for by every operation."""

    def set_bookmarks(self, changed: dict[str, Bookmark]) -> None:
        """Add or replace these, durably, and keep the others."""

    def read_log(self, archives: Sequence[Path]) -> AuditLog:
        """The sink's own log, with the segments in `archives`."""
