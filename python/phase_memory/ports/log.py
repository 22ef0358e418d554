"""The port through which a verifiable log is read back."""

from collections.abc import Iterator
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

    A sink offers one through a static method `open_log`, which takes the sink's options.
    Nothing that it returns is trusted: `phase_memory.audit` checks it.
    """

    def seal(self) -> Seal: ...

    def lines(self) -> Iterator[Lines]:
        """The lines that are not archived, oldest first. May be called more than once."""

    def hashes(self, start: int, count: int) -> bytes:
        """`count` of the 32-byte hashes that `Tree.extend` gave, or as many as there are."""

    def close(self) -> None: ...


@runtime_checkable
class ArchivingSink(Protocol):
    def archive(self, folder: Path) -> list[Path]:
        """Move the oldest sealed events into `folder`, and return the files that now hold them."""
