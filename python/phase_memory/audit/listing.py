"""The events that meet a filter, and how many there are.

A kernel groups the lines by the fields that the filter reads, and the filter decides each group
by one of its events. Only the lines that are returned, or that are in doubt, are parsed.
"""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from phase_memory import _kernels
from phase_memory.audit.query import Entry, opens_source, read_entries, read_entry
from phase_memory.ports import AuditLog

_MOST_PAGES_KEPT = 64


class Filter(NamedTuple):
    """Which events to keep: those that meet each condition given, by any of its values."""

    actors: Collection[str] = ()
    operations: Collection[str] = ()
    verdicts: Collection[str] = ()
    since: datetime | None = None
    until: datetime | None = None
    """The first moment that is left out."""
    tenant: str | None = None

    def keeps(self, entry: Entry) -> bool:
        if not entry.event:
            return not any(self) and self.tenant is None
        if self.since or self.until:
            time = entry.time
            if not time or time < (self.since or time) or (self.until and time >= self.until):
                return False
        return (
            (not self.actors or entry.text("actor") in self.actors)
            and (not self.operations or entry.text("operation_kind") in self.operations)
            and self.tenant in (None, entry.tenant)
            and (not self.verdicts or entry.verdict in self.verdicts)
        )

    @property
    def paths(self) -> list[list[str]]:
        """All that `keeps` reads, beside the time."""
        read = {
            "actor": self.actors,
            "operation_kind": self.operations,
            "policy_decision.context.tenant": self.tenant is not None,
            "policy_decision.allowed": self.verdicts,
            "details.observed": self.verdicts,
            "stage": self.verdicts,
        }
        return [path.split(".") for path, is_read in read.items() if is_read]

    def may_divide(self, earliest: Entry, latest: Entry) -> bool:
        """Whether `since` or `until` may fall between two events."""
        start, end = earliest.time, latest.time
        limits = filter(None, (self.since, self.until))
        return not start or not end or any(start < limit <= end for limit in limits)


def search(log: AuditLog, wanted: Filter) -> Iterator[Entry]:
    for page in _pages(log, wanted):
        yield from page.found()


def latest(log: AuditLog, wanted: Filter, limit: int, sealed: int) -> tuple[list[Entry], int]:
    """The last `limit` of what `search` finds, and how many it finds.

    Only the first `sealed` lines are counted unparsed, since only those are surely a writer's.
    """
    last: deque[Entry] = deque(maxlen=limit)
    unread: deque[tuple[int, Iterator[Entry]]] = (
        deque()
    )  # with the running total at each page's end
    total = 0
    for page in _pages(log, wanted):
        count, found = page.count(sealed)
        total += count
        if count:
            unread.append((total, found))
        while unread and total - unread[0][0] >= limit:
            unread.popleft()
        if len(unread) > _MOST_PAGES_KEPT:
            last += unread.popleft()[1]
    last += chain.from_iterable(found for _, found in unread)
    return [*last], total


class _Page:
    """One run of lines. Each is known by its position in the run."""

    def __init__(self, lines: bytes, first: int, wanted: Filter, refused: set[bytes]) -> None:
        """`refused` has the keys of the groups that the filter rejects whatever their time."""
        starts, groups = _kernels.active.group_lines(lines, "timestamp", wanted.paths)
        self._lines, self._starts, self._wanted = lines, memoryview(starts).cast("Q"), wanted
        self.first, self.size = first, len(self._starts) - 1
        self._sure: list[Sequence[int]] = []
        self._doubtful: list[int] = []
        at_any_time = wanted._replace(since=None, until=None)
        for key, earliest, latest, packed in groups:
            if key in refused:
                continue
            positions = memoryview(packed).cast("I")
            if not key or not (sample := self._read(earliest)).event:
                self._doubtful += positions
            elif not at_any_time.keeps(sample):
                refused.add(key)
            elif wanted.may_divide(sample, self._read(latest)):
                self._doubtful += positions
            elif wanted.keeps(sample):
                self._sure.append(positions)

    def found(self) -> Iterator[Entry]:
        yield from self._kept(sorted(chain(self._doubtful, *self._sure)))

    def count(self, sealed: int) -> tuple[int, Iterator[Entry]]:
        """How many entries `found` gives, and those entries, parsed lazily if possible."""
        if self.first + self.size > sealed or not self._sure:
            found = [*self.found()]
            return len(found), iter(found)
        others = sum(1 for _ in self._kept(self._doubtful))
        return sum(map(len, self._sure)) + others, self.found()

    def _kept(self, positions: list[int]) -> Iterator[Entry]:
        read = (each for at in positions for each in read_entries(self.first + at, self._line(at)))
        return filter(self._wanted.keeps, read)

    def _read(self, at: int) -> Entry:
        return read_entry(self.first + at, self._line(at))

    def _line(self, at: int) -> bytes:
        return self._lines[self._starts[at] : self._starts[at + 1] - 1]


def _pages(log: AuditLog, wanted: Filter) -> Iterator[_Page]:
    index, previous = 0, None
    refused: set[bytes] = set()
    for run in log.lines():
        page = _Page(run.data, run.first if opens_source(run, previous) else index, wanted, refused)
        index, previous = page.first + page.size, run
        yield page
