"""What an undo would have to do now, to each memory in each store."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from phase_memory.audit.query import Entry, Watchlist
from phase_memory.changes import proposals
from phase_memory.cross_store.applying import noting_failure
from phase_memory.cross_store.memories import Address, Stores, address_of
from phase_memory.cross_store.planted import Place, Planted, read_without_bodies
from phase_memory.cross_store.revisions import Mark, Revisions
from phase_memory.cross_store.spread import Selector, Spread
from phase_memory.model.node import source_ids
from phase_memory.model.origin import Origin
from phase_memory.model.review import OPEN, Case
from phase_memory.pipeline.run import OperationContext
from phase_memory.store import ledger, origins, records
from phase_memory.store.rows import ITEM, LABELS, NODE, ORIGIN, SHARED
from phase_memory.store.transaction import Transaction

RESTORE, REMOVE, RELABEL, REMOVE_EDGE = "restore", "remove", "relabel", "remove_edge"
Log = Callable[[Watchlist | None], Iterable[Entry]]

_MOST_NAMED = 10
_UNLOGGED = (
    "the log lacks some of these writes or later events, so not every recall could be followed; "
    "name the folders of its archived segments (--archive DIR), or use a sink that can be read"
)


class Fix(NamedTuple):
    """What is to be done to one memory."""

    graph: str
    tenant: str
    id: str
    effect: str
    version: list[Any] | None = None
    """Its revision and the operation that wrote it. After a later write, it is left alone."""
    revision: int | None = None
    """The revision to restore."""
    add: Sequence[str] = ()
    remove: Sequence[str] = ()

    @property
    def location(self) -> tuple[str, str, str]:
        return self.graph, self.tenant, self.id


class Search:
    """The fixes that an undo with this selector would make now."""

    def __init__(self, stores: Stores, ctx: OperationContext, selector: Selector, log: Log) -> None:
        self._stores, self._ctx = stores, ctx
        self._tx = tx = stores.storage.tx(ctx)
        self._failures: dict[str, str] = {}
        self._ids = cache(self._read_ids)
        self._writes = [*origins.history(tx, None, None)]
        self.names: dict[str, str] = {}
        self.spread = Spread(tx, selector, self._writes, self._is_cleaned)
        self.spread.follow(log(self.spread.watched))
        self.planted = planted = self.spread.planted
        transcripts = {place for place, each in planted.memories.items() if each.is_transcript}
        self.transcripts = len(transcripts)
        by_graph: dict[str, list[Place]] = defaultdict(list)
        for place in {*planted.memories, *planted.labels} - transcripts:
            by_graph[place[0]].append(place)
        found = [fix for graph, places in by_graph.items() for fix in self._fixes(graph, places)]
        found += (Fix(*place, REMOVE_EDGE) for place in set(planted.edges))
        self.fixes = sorted((fix for fix in found if self.is_ours(fix.tenant)), key=lambda f: f[:4])
        self.gaps = [*self._gaps(out_of_scope=len(found) - len(self.fixes))]
        """What could not be looked at, or cannot be undone from here."""

    def is_ours(self, tenant: str | None) -> bool:
        return self._tx.all_tenants or (tenant or SHARED) == self._tx.tenant

    def requests(self) -> list[Case]:
        """The planted requests among those that wait for a review."""
        waiting = (each for each in ledger.cases(self._tx, [OPEN]) if not each.planned)
        return [
            case
            for case in waiting
            if case.origin and case.action["kind"] not in proposals.CROSS_STORE
            if self.spread.is_planted(Origin.of(case.origin), case.tenant)
            or self._derives_from_planted(case)
        ]

    def marks(self) -> list[Mark]:
        """The planted revisions in scope that will outlast the undo, and have no mark yet."""
        planted, known = self.planted, Revisions(self._writes)
        return [
            Mark(*place, position, is_own)
            for place, writes in sorted(planted.writes.items())
            if self.is_ours(place[1])
            if place not in planted.memories or planted.memories[place].before
            for position, is_own in writes.items()
            if not known.is_undone(place[2], position)
        ]

    def _derives_from_planted(self, case: Case) -> bool:
        """Otherwise it could be approved after the undo, when its source looks harmless."""
        graph, names = case.action["graph_id"], self._tx.pseudonymize(sources_of(case))
        return any(self.planted.has_text(graph, name, case.tenant) for name in names)

    def _fixes(self, graph: str, places: Sequence[Place]) -> Iterator[Fix]:
        tx, addresses = self._tx, {place: self._address(place) for place in places}
        versions, gone = versions_of(tx, graph, addresses.values()), set[Address]()
        with noting_failure(tx, graph, self._failures):  # after a failure, all still get fixes
            own = {each for each in addresses.values() if self.is_ours(each[0])}
            found = self._stores.open(graph).find(self._ctx, own)
            items = (each.record for each in found if each.row.shelf == ITEM)
            self.names |= proposals.item_names(tx, items)
            gone = own - {address_of(each.row) for each in found}
        for place, address in addresses.items():
            if address in gone:
                continue
            if any((net := self.planted.labels.get(place, {})).values()):
                add, remove = sorted(net["removed"]), sorted(net["added"])
                yield Fix(graph, *address, RELABEL, add=add, remove=remove)
            if (planted := self.planted.memories.get(place)) and planted.before is not None:
                effect = RESTORE if planted.before else REMOVE
                yield Fix(graph, *address, effect, versions.get(address), planted.before)

    def _gaps(self, out_of_scope: int) -> Iterator[str]:
        spread, planted = self.spread, self.planted
        if spread.is_unlogged:
            yield _UNLOGGED
        yield from self._failures.values()
        if out_of_scope:
            yield f"{out_of_scope:,} memories are outside this scope; ask with --all-tenants"
        if spread.observed:
            problem = "were only observed, so they are not undone or followed"
            yield f"{spread.observed:,} of these changes {problem}; see `audit trace`"
        if unknown := planted.unnamed + sum(p.before is None for p in planted.memories.values()):
            problem = "were made by an earlier release, which did not record what they changed"
            yield f"{unknown:,} of these writes {problem}; see `events`"
        if unsure := self._unsure():
            named = ", ".join(f"{name} in {graph!r}" for graph, name in unsure[:_MOST_NAMED])
            problem = f"an interrupted write may have changed {len(unsure):,} memories"
            yield f"{problem}, and the undo cannot tell; check them with `show`: {named}"

    def _unsure(self) -> list[tuple[str, str]]:
        """The graph and name of each memory whose last write was an interrupted one."""
        if not (entries := [e for e in self.spread.interrupted if self.is_ours(e.tenant)]):
            return []
        written_at = {name: write.at for write in self._writes for name in write.names or ()}
        unsure = {
            (entry.text("graph_id"), name)
            for entry in entries
            for name in [*(entry.get("details", "keys") or ()), *entry.items("details", "nodes")]
            if written_at.get(name, "") < entry.text("timestamp")
        }
        return sorted(unsure)

    def _address(self, place: Place) -> Address:
        """A name may be the digest that stands for an unsafe id."""
        graph, tenant, name = place
        return tenant, self._ids(graph, tenant).get(name, name) if name.startswith("id:") else name

    def _read_ids(self, graph: str, tenant: str) -> dict[str, str]:
        """The ids of a tenant's memories, by their names in the log."""
        rows = read_without_bodies(self._tx, [NODE, ORIGIN, LABELS], graph, tenant)
        ids = [*{row.id for row in rows}]
        return dict(zip(self._tx.pseudonymize(ids), ids, strict=True))

    def _is_cleaned(self, place: Place, planted: Planted, revision: int) -> bool:
        """Whether that edit took out every planted sentence. False if there is no telling."""
        graph, tenant, _ = place
        if planted.before is None or graph in self._failures or not self.is_ours(tenant):
            return False
        with noting_failure(self._tx, graph, self._failures):
            memories = self._stores.open(graph)
            for stored in memories.find(self._ctx, {self._address(place)}):
                earlier = partial(memories.earlier, self._tx, stored)
                good = earlier(planted.before) if planted.before else {"text": ""}
                if good and (bad := earlier(planted.last)) and (edited := earlier(revision)):
                    added = origins.statements(bad) - origins.statements(good)
                    return bool(added) and not origins.has_any(edited, added)
        return False


def sources_of(case: Case) -> list[str]:
    """The ids of the memories from which a waiting text derives."""
    if case.action["kind"] not in ("add", "refresh") or not case.content:
        return []
    if case.item:
        return [*(case.links or {}).get("built_on", ())]
    written = case.content["nodes"] if case.action["kind"] == "add" else [case.content]
    return [id for each in written for id in source_ids(records.read_node(each).sources)]


def versions_of(
    tx: Transaction, graph: str, wanted: Collection[Address]
) -> dict[Address, list[Any]]:
    """Each memory's `Fix.version`. A node of a large import has none until it is written again."""
    tenants, ids = {tenant for tenant, _ in wanted}, {id for _, id in wanted}
    rows = tx.store.read([ORIGIN], graph, [*tenants], ids)
    return {
        address_of(row): [row.revision, (each := origins.read(row)) and each.operation_id]
        for row in rows
    }
