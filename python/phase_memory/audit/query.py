"""Finding events in a log. Nothing here verifies: call `verify_log` on the same log for that.

A crash can leave unauthenticated lines, or strays, and so can anyone with write access. Signing
them as they are would forge events, and dropping them could lose some. So they are sealed as one
line that is not JSON.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from phase_memory import _kernels
from phase_memory.ports import AuditLog, Lines

VERDICTS = ("allowed", "denied", "failed", "observed")
STRAY_SEPARATOR = b"\x1e"
"""Stands for each LF of the strays, so that they keep their length. No JSON text holds it."""
_STRAY_LABEL = b"(stray: no writer vouches for this line)"
STRAY_ENDING = STRAY_SEPARATOR + _STRAY_LABEL + b"\n"


class Entry(NamedTuple):
    """One line of a log. A tampered log may hold any JSON, so fields are read by type."""

    number: int
    """Counted from 1."""
    line: bytes
    event: dict[str, Any]
    """Empty for a line that is not an event, such as the fragment that a crash left."""
    stray: bool = False
    """It is one part of a line of strays, and may be forged."""

    def is_proven(self, sealed: int) -> bool:
        """Whether a verified checkpoint of that size vouches for it."""
        return self.number <= sealed and not self.stray

    def text(self, *path: str) -> str:
        return value if isinstance(value := self.get(*path), str) else ""

    def items(self, *path: str) -> list[Any]:
        return value if isinstance(value := self.get(*path), list) else []

    def records(self, *path: str) -> list[dict[str, Any]]:
        return [each for each in self.items(*path) if isinstance(each, dict)]

    def get(self, *path: str) -> Any:
        value: Any = self.event
        for name in path:
            if not isinstance(value, dict):
                return None
            value = value.get(name)
        return value

    @property
    def verdict(self) -> str:
        """`denied` if it was refused, `failed` if it was allowed and came to nothing."""
        if self.is_observed:
            return "observed"
        if self.get("policy_decision", "allowed") is False:
            return "denied"
        return "failed" if self.text("stage") == "aborted" else "allowed"

    @property
    def is_observed(self) -> bool:
        """A wrapper only watched this call, so its event stands for no protection."""
        return self.get("details", "observed") is True

    @property
    def tenant(self) -> str:
        """For whom the call was made. Empty for a call that was for all tenants, or for none."""
        return self.text("policy_decision", "context", "tenant")

    @property
    def time(self) -> datetime | None:
        try:
            time = datetime.fromisoformat(self.text("timestamp"))
        except ValueError:
            return None
        return time if time.tzinfo else None


def opens_source(run: Lines, previous: Lines | None) -> bool:
    return previous is None or (previous.source, previous.first) != (run.source, run.first)


def numbered_lines(log: AuditLog) -> Iterator[tuple[int, bytes]]:
    """Each complete line, with its index in the log."""
    index, previous = 0, None
    for run in log.lines():
        if opens_source(run, previous):
            index = run.first
        previous = run
        lines = run.data.split(b"\n")[:-1]
        yield from enumerate(lines, index)
        index += len(lines)


class Watchlist:
    """Strings that make a line worth parsing. More can be added while `entries` is being read."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._needles = _kernels.active.Needles()
        self.find = self._needles.find
        self.skipped = 0
        """How many lines were left out so far, which tells them from lines that the log lacks."""
        self.add(texts)

    def add(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._needles.add(orjson.dumps(text.encode(errors="replace").decode())[1:-1])


def entries(log: AuditLog, holding: Iterable[str] | Watchlist | None = None) -> Iterator[Entry]:
    """The log's entries. With `holding`, those that have none of its strings may be left out.

    The first of each segment never is, so that a reader sees where the log starts or has a gap.
    """
    if holding is None:
        for index, line in numbered_lines(log):
            yield from read_entries(index, line)
        return
    watched = holding if isinstance(holding, Watchlist) else Watchlist(holding)
    index, previous = 0, None
    for run in log.lines():
        if is_first := opens_source(run, previous):
            index = run.first
        previous, start = run, 0
        while True:
            skipped, start = (0, start) if is_first else watched.find(run.data, start)
            index += skipped
            watched.skipped += skipped
            if (end := run.data.find(b"\n", start)) < 0:
                break
            yield from read_entries(index, run.data[start:end])
            index, start, is_first = index + 1, end + 1, False


def read_entries(index: int, line: bytes) -> list[Entry]:
    """One, unless it is a line of strays."""
    if STRAY_SEPARATOR not in line:
        return [read_entry(index, line)]
    return [read_entry(index, part)._replace(stray=True) for part in split_strays(line)]


def read_entry(index: int, line: bytes) -> Entry:
    try:
        event = orjson.loads(line)
    except orjson.JSONDecodeError:
        event = None
    return Entry(index + 1, line, event if isinstance(event, dict) else {})


def last_observed(log: AuditLog) -> list[str]:
    """The backends whose latest call was only observed."""
    latest = {entry.text("graph_id"): entry.is_observed for entry in entries(log)}
    return sorted(name for name, is_observed in latest.items() if is_observed)


def join_strays(lines: bytes) -> bytes:
    return lines.replace(b"\n", STRAY_SEPARATOR)


def split_strays(line: bytes) -> list[bytes]:
    return [part for part in line.split(STRAY_SEPARATOR) if part not in (b"", _STRAY_LABEL)]


def stray_positions(lines: bytes) -> list[int]:
    """Which of these whole lines, counted from 0, hold strays."""
    if STRAY_SEPARATOR not in lines:
        return []
    return [at for at, line in enumerate(lines.split(b"\n")[:-1]) if STRAY_SEPARATOR in line]
