"""What a report says of a log, gathered in one pass."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from datetime import UTC, datetime

from phase_memory.audit.query import Entry

ROWS_KEPT = 200


class Summary:
    """An operation counts once, by its last event. An intent with none after it is unfinished."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.verdicts: Counter[str] = Counter()
        self.by_hour: defaultdict[int, Counter[str]] = defaultdict(Counter)
        """By hours since 1970."""
        self.by_operation: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.by_actor: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.refusals: Counter[str] = Counter()
        self.withheld: Counter[str] = Counter()
        self.scrubbed: Counter[str] = Counter()
        self.totals: Counter[str] = Counter()
        self.reviews: deque[Entry] = deque(maxlen=ROWS_KEPT)
        self.deletions: deque[Entry] = deque(maxlen=ROWS_KEPT)
        self.erased_later: set[str] = set()
        """The deletions whose erasure a later operation finished."""
        self.unfinished: set[str] = set()
        self.first: datetime | None = None
        self.last: datetime | None = None
        for entry in entries:
            if entry.stray:
                continue  # the verification's remarks name it
            if not entry.event:
                self.totals["unreadable"] += 1
            elif entry.text("stage") == "intent":
                self.unfinished.add(entry.text("operation_id"))
            else:
                self.unfinished.discard(entry.text("operation_id"))
                self._count(entry)

    def _count(self, entry: Entry) -> None:
        verdict = entry.verdict
        self.verdicts[verdict] += 1
        self.by_operation[entry.text("operation_kind")][verdict] += 1
        self.by_actor[entry.text("actor")][verdict] += 1
        if (time := entry.time) and 1970 < time.year < 9999:
            time = time.astimezone(UTC)
            self.first, self.last = min(self.first or time, time), max(self.last or time, time)
            self.by_hour[int(time.timestamp()) // 3600][verdict] += 1
        if verdict == "denied":
            self.refusals[entry.text("details", "code")] += 1
        if verdict != "allowed":
            return
        _add(self.withheld, entry.get("details", "withheld_by_reason"))
        _add(self.scrubbed, entry.get("details", "scrubbed"))
        _add(self.totals, {"withheld": entry.get("details", "withheld")})
        if entry.text("details", "review_id"):
            self.totals["reviews"] += 1
            self.reviews.append(entry)
        if entry.get("details", "erased") is True and (id := entry.text("details", "completes")):
            self.erased_later.add(id)
        if deleted := entry.items("details", "deleted"):
            self.totals["deletions"] += 1
            self.totals["deleted"] += len(deleted)
            self.deletions.append(entry)


def _add(counts: Counter[str], more: object) -> None:
    for name, count in more.items() if isinstance(more, dict) else ():
        if isinstance(count, int) and count > 0:
            counts[name] += count
