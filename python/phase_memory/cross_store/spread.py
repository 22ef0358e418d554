"""Following what was planted: through the store's history of writes, and the log's recalls.

A write is *planted* if it is among those that were asked about, if its run had recalled something
planted, or if it builds on something planted. The log gives the order of writes and recalls.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from phase_memory.audit.query import Entry
from phase_memory.model.origin import Origin, has_source
from phase_memory.store.origins import Written
from phase_memory.store.rows import EDGE, NODE, SHARED
from phase_memory.store.transaction import Transaction, with_shared

Place = tuple[str, str, str]
"""A graph, a tenant, and a memory's name in the log."""

_WRITES_TEXT = ("import", "add", "refresh", "compact")


class Selector(NamedTuple):
    """Which writes are asked about. It has one of the first three."""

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


@dataclass
class Planted:
    """A memory whose latest revisions are planted."""

    before: int | None
    """Its last revision that is not. 0 if it has none, and None if the history does not say."""
    is_transcript: bool
    last: int | None = None
    """Its last revision that is planted in its own right, and not just by keeping some text."""
    is_edited: bool = False
    """Whether it has had a later write by someone who had not recalled it."""
    labels: set[str] = field(default_factory=set)
    """What those writers have added."""


class Spread:
    def __init__(self, tx: Transaction, selector: Selector, writes: Sequence[Written]) -> None:
        self._tx, self._selector, self._waiting = tx, selector, deque(writes)
        self._by_operation = defaultdict(list)
        for each in writes:
            self._by_operation[each.operation_id].append(each)
        graphs = [*{each.graph for each in writes}]
        self._graphs = dict(zip(tx.pseudonymize(graphs), graphs, strict=True))
        self._tenants: dict[tuple[str, str], set[str]] = defaultdict(set)
        """By graph and name, who has a memory with planted text."""
        self._revisions: dict[Place, set[int]] = defaultdict(set)
        """The planted ones of each memory, which a later write may put back."""
        self._operations: set[str] = set()
        """Those of the runs that were reached, from then on."""
        self.memories: dict[Place, Planted] = {}
        self.labels: dict[Place, dict[str, set[str]]] = {}
        """What planted writes have `added` to a backend's item, and `removed` from it."""
        self.edges: list[Place] = []
        self.runs: dict[str, None] = dict.fromkeys(filter(None, [selector.run]))
        self.prompts: list[dict[str, Any]] = []
        self.erased: list[Place] = []
        """What planted deletions have erased."""
        self.is_unlogged = False
        """Whether the log lacks a planted write, and so perhaps the recalls after it too."""
        self.observed = 0
        """How many planted changes a wrapper only observed, so that no history has them."""
        self.unnamed = 0
        """How many planted imports of an earlier release do not say which nodes they added."""

    def follow(self, log: Iterable[Entry]) -> None:
        is_first = True
        for entry in (each for each in log if each.event and not each.stray):
            id, is_done = entry.text("operation_id"), entry.text("stage") == "done"
            while is_first and self._waiting and self._is_before(self._waiting[0], entry):
                self._note(self._waiting.popleft(), is_logged=False)
            is_first = False
            self._read(entry, id)
            if id not in self._by_operation:
                continue
            own = self._by_operation[id]
            while self._waiting and self._waiting[0].position <= own[-1].position and is_done:
                self._note(write := self._waiting.popleft(), is_logged=write.operation_id == id)
            # A backend gives out a write before we have logged that it is done.
            for write in () if is_done else own:
                for name in (
                    (write.names or ()) if self.is_planted(write.origin, write.tenant) else ()
                ):
                    self._tenants[write.graph, name].add(write.tenant)
        while self._waiting:
            self._note(self._waiting.popleft(), is_logged=False)

    def is_planted(self, origin: Origin, tenant: str) -> bool:
        readable = self._tx.readable
        is_asked = (readable is None or tenant in readable) and self._selector.matches(origin)
        return is_asked or origin.operation_id in self._operations

    def has_planted_text(self, graph: str, tenant: str, name: str) -> bool:
        return not self._tenants.get((graph, name), set()).isdisjoint(with_shared(tenant))

    def _is_before(self, write: Written, entry: Entry) -> bool:
        return write.operation_id != entry.text("operation_id") and write.at < entry.text(
            "timestamp"
        )

    def _read(self, entry: Entry, id: str) -> None:
        run = entry.text("details", "run")
        runs = [run, *entry.items("details", "outer_runs")] if run else []
        if names := self._recalled(entry) if self._tenants else []:
            said = {
                key: entry.text(key) for key in ("operation_id", "timestamp", "actor", "graph_id")
            }
            self.prompts.append(said | {"tenant": entry.tenant or None, "run": run or None})
            self.prompts[-1]["memories"] = names
        if runs and (names or any(each in self.runs for each in runs)):
            self.runs.update(dict.fromkeys(runs))
            self._operations.add(id)
        if entry.is_observed and entry.text("stage") == "done":
            sources = entry.items("details", "sources")
            origin = Origin(entry.text("actor"), id, entry.text("timestamp"), run or None, sources)
            changed = [*entry.items("details", "written"), *entry.items("details", "removed")]
            if changed and self.is_planted(origin, entry.tenant or SHARED):
                self.observed += len(changed)

    def _recalled(self, entry: Entry) -> list[str]:
        graph = self._graphs.get(entry.text("graph_id"), "")
        everyones = entry.get("policy_decision", "context", "all_tenants") is True
        names = [str(each.get("id")) for each in entry.records("details", "selected")]
        if entry.text("operation_kind") == "graph.export" and entry.text("stage") == "done":
            is_read = entry.text("details", "run") and not entry.get("dry_run")
            names = [name for each, name in self._tenants if each == graph and is_read]
        scope = with_shared(entry.tenant or SHARED)
        owners = ((name, self._tenants.get((graph, name))) for name in names)
        return [name for name, own in owners if own and (everyones or not own.isdisjoint(scope))]

    def _note(self, write: Written, *, is_logged: bool) -> None:
        is_planted = self.is_planted(write.origin, write.tenant)
        self.is_unlogged |= is_planted and not is_logged
        places = [(write.graph, write.tenant, name) for name in self._names(write, is_planted)]
        if write.kind == "delete":
            self.erased += places if is_planted else ()
            for place in places:
                self._clear(place)
                self.labels.pop(place, None)
                self._revisions.pop(place, None)
        elif write.kind == "label" and not write.replaced:  # a backend's, which is no revision
            for place in places:
                self._note_labels(place, write.labels or {}, is_planted)
        else:
            built = set() if is_planted else self._built_on_planted(write)
            for place in places:
                is_own = is_planted or write.restores in self._revisions.get(place, ())
                if is_own or place[2] in built:
                    self._plant(place, write, is_own)
                else:
                    self._clear(place)

    def _names(self, write: Written, is_planted: bool) -> Iterator[str]:
        """A large import names no nodes, and none names its edges. Their positions tell."""
        tx, first = self._tx, write.first
        yield from write.names if write.names is not None else write.built_on
        self.unnamed += is_planted and write.names is None and first is None
        if is_planted and first is not None and (write.has_edges or write.names is None):
            groups = tx.store.groups(NODE, write.graph, [write.tenant]) | {""}
            rows = tx.store.read([NODE, EDGE], write.graph, [write.tenant], None, groups)
            rows = [row for row in rows if first <= row.position < write.position]
            self.edges += (row[1:4] for row in rows if row.shelf == EDGE)
            if write.names is None:
                yield from tx.pseudonymize(row.id for row in rows if row.shelf == NODE)

    def _built_on_planted(self, write: Written) -> set[str]:
        """Also through one another, as within one import."""
        children, found = defaultdict(list), set[str]()
        for name, parents in write.built_on.items():
            for parent in parents:
                children[parent].append(name)
        waiting = [
            name for name in children if self.has_planted_text(write.graph, write.tenant, name)
        ]
        while waiting:
            new = set(children[waiting.pop()]) - found
            found |= new
            waiting += new
        # One that a planted write only labelled or archived stays so until its text is replaced.
        own = (name for name, parents in write.built_on.items() if name in parents)
        return found | {name for name in own if (write.graph, write.tenant, name) in self.memories}

    def _plant(self, place: Place, write: Written, is_own: bool) -> None:
        graph, tenant, name = place
        is_new = write.kind in ("import", "add")
        replaced = 0 if is_new else None if write.replaced is None else write.replaced.get(name, 0)
        planted = self.memories.setdefault(place, Planted(replaced, write.is_transcript))
        others = (each for each in write.built_on.get(name, ()) if each != name)
        is_own = is_own or any(
            self.has_planted_text(write.graph, write.tenant, each) for each in others
        )
        if is_own or not replaced:
            planted.last, planted.is_edited = (replaced or 0) + 1, False
            # A compaction only archives the nodes that it merges.
            if write.kind in _WRITES_TEXT and not (write.kind == "compact" and replaced):
                self._tenants[graph, name].add(tenant)
        else:
            planted.is_edited |= write.kind == "refresh"
            planted.labels.update((write.labels or {}).get("added", ()))
        self._revisions[place].add((replaced or 0) + 1)

    def _clear(self, place: Place) -> None:
        graph, tenant, name = place
        self.memories.pop(place, None)
        self._tenants.get((graph, name), set()).discard(tenant)

    def _note_labels(self, place: Place, change: Any, is_planted: bool) -> None:
        if is_planted or place in self.labels:
            net = self.labels.setdefault(place, {"added": set(), "removed": set()})
            for way, back in (("added", "removed"), ("removed", "added")):
                labels = set(change.get(way, ()))
                net[way] |= labels - net[back] if is_planted else set()
                net[back] -= labels
