"""The events that meet a filter, and how many there are.

A kernel groups the lines by the fields that the filter reads, and the filter decides each group
by one of its events. Only the lines that are returned, or that are in doubt, are parsed.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from heapq import merge
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from phase_memory import _kernels
from phase_memory.audit.query import Entry, opens_source, read_entries, read_entry
from phase_memory.ports import AuditLog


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
        yield from page.kept(sorted(chain(page.doubtful, *page.sure)))


def latest(log: AuditLog, wanted: Filter, limit: int, sealed: int) -> tuple[list[Entry], int]:
    """The last `limit` of what `search` finds, and how many it finds.

    Only the first `sealed` lines are counted unparsed, since only those are surely a writer's.
    """
    last: deque[Entry] = deque(maxlen=limit)
    unread: Iterable[Entry] = ()
    total = 0
    for page in _pages(log, wanted):
        is_sealed = page.first + page.size <= sealed
        sure = sorted(chain(*page.sure)) if is_sealed else []
        found = [*page.kept(sorted(chain(page.doubtful, *(() if is_sealed else page.sure))))]
        total += len(sure) + len(found)
        if len(sure) < limit:  # or else this page displaces the one before, which stays unparsed
            last += unread
        unread = merge(found, page.kept(sure[-limit:]), key=attrgetter("number"))
    last += unread
    return [*last], total


class _Page:
    """One run of lines. Each is known by its position in the run."""

    def __init__(self, lines: bytes, first: int, wanted: Filter, refused: set[bytes]) -> None:
        """`refused` has the keys of the groups that the filter would keep at no time."""
        starts, groups = _kernels.active.group_lines(lines, "timestamp", wanted.paths)
        self._lines, self._starts, self._wanted = lines, memoryview(starts).cast("Q"), wanted
        self.first, self.size = first, len(self._starts) - 1
        self.sure: list[Sequence[int]] = []
        self.doubtful: list[int] = []
        at_any_time = wanted._replace(since=None, until=None)
        for key, earliest, latest, packed in groups:
            if key in refused:
                continue
            positions = memoryview(packed).cast("I")
            if not key or not (sample := self._read(earliest)).event:
                self.doubtful += positions
            elif not at_any_time.keeps(sample):
                refused.add(key)
            elif wanted.may_divide(sample, self._read(latest)):
                self.doubtful += positions
            elif wanted.keeps(sample):
                self.sure.append(positions)

    def kept(self, positions: list[int]) -> Iterator[Entry]:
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
