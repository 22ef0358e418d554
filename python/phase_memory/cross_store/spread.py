"""Following what was planted: through the store's history of writes, and the log's recalls.

A write is *planted* if it is among those that were asked about, or if its run had recalled
something planted. The log gives the order of writes and recalls, so the two are read in step.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from phase_memory.audit.query import Entry, Watchlist
from phase_memory.cross_store.planted import IsCleaned, PlantedMemories
from phase_memory.model.origin import Origin, has_source
from phase_memory.store.origins import Written
from phase_memory.store.rows import SHARED
from phase_memory.store.transaction import Transaction


class Selector(NamedTuple):
    """Which writes are asked about. One of `source`, `run` and `by` is set."""

    source: str | None = None
    run: str | None = None
    by: str | None = None
    since: datetime | None = None

    def matches(self, origin: Origin) -> bool:
        if self.since and datetime.fromisoformat(origin.at) < self.since:
            return False
        if self.source is not None:
            return has_source(origin.sources, self.source)
        return origin.actor == self.by if self.run is None else origin.run == self.run


class Spread:
    def __init__(
        self, tx: Transaction, selector: Selector, writes: Sequence[Written], is_cleaned: IsCleaned
    ) -> None:
        self._tx, self._selector, self._waiting = tx, selector, deque(writes)
        self._by_operation = defaultdict(list)
        for each in writes:
            self._by_operation[each.operation_id].append(each)
        graphs = [*{each.graph for each in writes}]
        self._graphs = dict(zip(tx.pseudonymize(graphs), graphs, strict=True))
        self._operations: set[str] = set()
        """The operations that a run did after it had recalled something planted."""
        self.planted = PlantedMemories(tx, writes, is_cleaned)
        self.runs: dict[str, None] = dict.fromkeys(filter(None, [selector.run]))
        self.prompts: list[dict[str, Any]] = []
        self.is_unlogged = False
        """Whether the log lacks a planted write, or some of the events after one."""
        self.observed = 0
        """How many planted changes a wrapper only observed, so that no history has them."""
        self.interrupted: list[Entry] = []
        """Planted changes that a backend may have made, though no history has them."""
        keywords = ("graph.export", "observed", "outside")
        self.watched = Watchlist([*self._by_operation, *self.runs, *keywords])
        """An event that matters holds one of these, a run that was reached, or a planted name."""

    def follow(self, log: Iterable[Entry]) -> None:
        """`log` may leave out what is not `watched`."""
        is_first, number, names = True, 0, 0
        owners = self.planted.owners
        for entry in log:
            previous, number = number, entry.number - self.watched.skipped
            self.is_unlogged |= number > previous + 1 and bool(owners)
            if entry.event and not entry.stray:
                if is_first:
                    self._replay_older_than(entry)
                is_first = False
                self._read(entry)
                self._replay_writes_of(entry)
            if new := len(owners) - names:  # none is ever removed
                self.watched.add(name for _, name in islice(reversed(owners), new))
                names += new
        while self._waiting:
            self._replay_next(logged=None)

    def is_planted(self, origin: Origin, tenant: str) -> bool:
        readable = self._tx.readable
        is_asked = (readable is None or tenant in readable) and self._selector.matches(origin)
        return is_asked or origin.operation_id in self._operations

    def _replay_older_than(self, first: Entry) -> None:
        """Replay the writes from before the log's first event. Theirs are archived or lost."""
        id, time = first.text("operation_id"), first.text("timestamp")
        while self._waiting and self._waiting[0].operation_id != id and self._waiting[0].at < time:
            self._replay_next(logged=None)

    def _replay_writes_of(self, entry: Entry) -> None:
        id = entry.text("operation_id")
        if not (writes := self._by_operation.get(id)):
            return
        if entry.text("stage") == "done":
            while self._waiting and self._waiting[0].position <= writes[-1].position:
                self._replay_next(logged=id)
            return
        # A backend's write can be recalled before we have logged that it is done.
        for write in writes:
            if self.is_planted(write.origin, write.tenant):
                for name in write.names or ():
                    self.planted.owners[write.graph, name].add(write.tenant)

    def _replay_next(self, logged: str | None) -> None:
        """`logged` is the operation whose event is being read."""
        write = self._waiting.popleft()
        is_planted = self.is_planted(write.origin, write.tenant)
        self.is_unlogged |= is_planted and write.operation_id != logged
        self.planted.replay(write, is_planted=is_planted)

    def _read(self, entry: Entry) -> None:
        run = entry.text("details", "run")
        runs = [run, *entry.items("details", "outer_runs")] if run else []
        if names := self._recalled(entry):
            said = {k: entry.text(k) for k in ("operation_id", "timestamp", "actor", "graph_id")}
            whose = {"tenant": entry.tenant or None, "run": run or None}
            self.prompts.append(said | whose | {"memories": names})
        if runs and (names or any(each in self.runs for each in runs)):
            self.runs.update(dict.fromkeys(runs))
            self.watched.add(map(str, runs))
            self._operations.add(entry.text("operation_id"))
        stage = entry.text("stage")
        if stage == "done" and entry.is_observed and self._is_by_planter(entry):
            self.observed += sum(len(entry.items("details", k)) for k in ("written", "removed"))
        if stage == "aborted" and entry.get("details", "outside") and self._is_by_planter(entry):
            self._note_interrupted(entry)

    def _note_interrupted(self, entry: Entry) -> None:
        if not entry.get("details", "part_of"):  # an undo's own step plants nothing
            self.interrupted.append(entry)

    def _is_by_planter(self, entry: Entry) -> bool:
        actor, id, time = map(entry.text, ("actor", "operation_id", "timestamp"))
        run, sources = entry.text("details", "run") or None, entry.items("details", "sources")
        return self.is_planted(Origin(actor, id, time, run, sources), entry.tenant or SHARED)

    def _recalled(self, entry: Entry) -> list[str]:
        """The names of the planted memories that this event's operation gave out."""
        if not (owners := self.planted.owners):
            return []
        graph = self._graphs.get(entry.text("graph_id"), "")
        names = [str(each.get("id")) for each in entry.records("details", "selected")]
        if entry.text("operation_kind") == "graph.export" and entry.text("stage") == "done":
            is_read = entry.text("details", "run") and not entry.get("dry_run")
            names = [name for each, name in owners if each == graph] if is_read else []
        if entry.get("policy_decision", "context", "all_tenants") is True:
            return [name for name in names if owners.get((graph, name))]
        return [n for n in names if self.planted.has_text(graph, n, entry.tenant or SHARED)]
