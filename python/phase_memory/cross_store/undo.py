"""Undoing planted writes: what is to be done to each memory, asking for that, and doing it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from phase_memory.audit.query import Entry
from phase_memory.changes import applying, proposals, requests
from phase_memory.changes.proposals import Proposal
from phase_memory.cross_store.applying import Step, noting_failure
from phase_memory.cross_store.memories import Address, Stores
from phase_memory.cross_store.spread import Place, Planted, Selector, Spread
from phase_memory.formats.values import comparable, read_list, read_time, write_time
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import Refusal
from phase_memory.model.node import Record, source_ids
from phase_memory.model.origin import Origin
from phase_memory.model.review import OPEN, WITHDRAWN, Case
from phase_memory.pipeline.run import OperationContext
from phase_memory.policy.review import counts_while_waiting
from phase_memory.policy.write import Write, flag_deleted_content
from phase_memory.store import ledger, nodes, origins, records, runs
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import EDGE, ITEM, LABELS, ORIGIN, SHARED, body_of
from phase_memory.store.tombstones import GraphHistory
from phase_memory.store.transaction import Transaction

RESTORE, REMOVE, RELABEL, REMOVE_EDGE = "restore", "remove", "relabel", "remove_edge"
Log = Callable[[], Iterable[Entry]]

_UNLOGGED = (
    "the log lacks some of these writes, so not every recall of them could be followed; "
    "name the folders of its archived segments (--archive DIR), or use a sink that can be read"
)


class Fix(NamedTuple):
    """What is to be done to one memory."""

    graph: str
    tenant: str
    id: str
    effect: str
    version: list[Any] | None = None
    """Its revision and the operation that wrote it. If either changes, it is left alone."""
    revision: int | None = None
    """The one to restore."""
    add: Sequence[str] = ()
    remove: Sequence[str] = ()


class Search:
    """What a selector finds now."""

    def __init__(self, stores: Stores, ctx: OperationContext, selector: Selector, log: Log) -> None:
        self._stores, self._ctx = stores, ctx
        self._tx = tx = stores.storage.tx(ctx)
        self.spread = spread = Spread(tx, selector, [*origins.history(tx, None, None)])
        spread.follow(log())
        self.gaps = [_UNLOGGED] if spread.is_unlogged else []
        """What could not be looked at, or cannot be undone from here."""
        self.names: dict[str, str] = {}
        self.transcripts = sum(each.is_transcript for each in spread.memories.values())
        self._unknown = spread.unnamed
        by_graph: dict[str, list[Place]] = defaultdict(list)
        for place in dict.fromkeys([*spread.memories, *spread.labels]):
            if not (place in spread.memories and spread.memories[place].is_transcript):
                by_graph[place[0]].append(place)
        found = [fix for graph, places in by_graph.items() for fix in self._fixes(graph, places)]
        found += (Fix(*place, REMOVE_EDGE) for place in dict.fromkeys(spread.edges))
        self.fixes = sorted((fix for fix in found if self.is_ours(fix.tenant)), key=lambda f: f[:4])
        if others := len(found) - len(self.fixes):
            self.gaps.append(f"{others:,} memories are outside this scope; ask with --all-tenants")
        if spread.observed:
            problem = "were only observed, so they are not undone or followed"
            self.gaps.append(f"{spread.observed:,} of these changes {problem}; see `audit trace`")
        if self._unknown:
            problem = "were made by an earlier release, which did not record what they changed"
            self.gaps.append(f"{self._unknown:,} of these writes {problem}; see `events`")

    def is_ours(self, tenant: str | None) -> bool:
        return self._tx.all_tenants or (tenant or SHARED) == self._tx.tenant

    def requests(self) -> list[Case]:
        """The planted ones among those that wait for a review."""
        waiting = (each for each in ledger.cases(self._tx, [OPEN]) if not each.planned)
        return [
            case
            for case in waiting
            if case.origin and case.action["kind"] not in proposals.CROSS_STORE
            if self.spread.is_planted(Origin.of(case.origin), case.tenant)
            or self._derives_from_planted(case)
        ]

    def _derives_from_planted(self, case: Case) -> bool:
        """Otherwise it could be approved after the undo, when its source looks harmless."""
        if case.action["kind"] not in ("add", "refresh") or not case.content:
            return False
        if case.item:
            ids = (case.links or {}).get("built_on", [])
        else:
            written = case.content["nodes"] if case.action["kind"] == "add" else [case.content]
            ids = [id for each in written for id in source_ids(records.read_node(each).sources)]
        place = case.action["graph_id"], case.tenant
        return any(self.spread.has_planted_text(*place, id) for id in self._tx.pseudonymize(ids))

    def _fixes(self, graph: str, places: Sequence[Place]) -> Iterator[Fix]:
        tx, spread = self._tx, self.spread
        addresses = self._addresses(graph, places)
        versions, present = _versions(tx, graph, addresses.values()), dict[Address, Stored]()
        failures: dict[str, str] = {}
        with noting_failure(tx, graph, failures):  # they are held all the same
            own = {each for each in addresses.values() if self.is_ours(each[0])}
            found = self._stores.open(graph).find(self._ctx, own)
            present = {each.row[2:4]: each for each in found}
            self.names |= proposals.item_names(tx, (each.record for each in found))
            addresses = {p: a for p, a in addresses.items() if a in present or a not in own}
        self.gaps += failures.values()
        for place, address in addresses.items():
            if any((net := spread.labels.get(place, {})).values()):
                add, remove = sorted(net["removed"]), sorted(net["added"])
                yield Fix(graph, *address, RELABEL, add=add, remove=remove)
            planted = spread.memories.get(place)
            if planted and planted.before is None:
                self._unknown += 1
            elif planted and not self._is_mended(planted, present.get(address)):
                effect, version = RESTORE if planted.before else REMOVE, versions.get(address)
                yield Fix(graph, *address, effect, version, planted.before, sorted(planted.labels))

    def _addresses(self, graph: str, places: Sequence[Place]) -> dict[Place, Address]:
        """A name may be the digest that stands for an unsafe id."""
        tx, tenants = self._tx, [*{tenant for _, tenant, _ in places}]
        if self._stores.is_backend(graph):
            rows = tx.store.read([ORIGIN, LABELS], graph, tenants)
        else:
            rows = [s.row for s in nodes.resolve(tx, graph, tenants, {name for *_, name in places})]
        named = zip(rows, tx.pseudonymize(row.id for row in rows), strict=True)
        ids = {(row.tenant, name): row.id for row, name in named}
        return {place: (place[1], ids.get(place[1:], place[2])) for place in places}

    def _is_mended(self, planted: Planted, present: Stored | None) -> bool:
        """Whether a later writer has taken out all that was planted, and kept the rest."""
        if not (present and planted.is_edited and planted.last):
            return False
        earlier = partial(self._stores.open(present.row.graph).earlier, self._tx, present)
        before = earlier(planted.before) if planted.before else {"text": ""}
        if before is None or (after := earlier(planted.last)) is None:
            return False
        old, new = (origins.statements(records.text_of(each)) for each in (before, after))
        text = comparable(records.text_of(present.record))
        return bool(new - old) and not any(each in text for each in new - old)


def _versions(tx: Transaction, graph: str, wanted: Iterable[Address]) -> dict[Address, list[Any]]:
    """A node of a large import has none until it is written again."""
    tenants, ids = zip(*wanted, strict=True) if (wanted := [*wanted]) else ((), ())
    rows = tx.store.read([ORIGIN], graph, [*{*tenants}], {*ids})
    return {
        row[2:4]: [row.revision, (each := origins.read(row)) and each.operation_id] for row in rows
    }


def request(stores: Stores, ctx: OperationContext, selector: Selector, log: Log) -> Outcome:
    """The log is read without the store's lock. What is missed so is found in the read-back."""
    search = Search(stores, ctx, selector, log)
    spread, waiting = search.spread, search.requests()
    since = selector.since and write_time(selector.since)
    asked = {name: each for name, each in (selector._asdict() | {"since": since}).items() if each}
    content = {
        "fixes": [[*fix] for fix in search.fixes],
        "requests": [[case.tenant, case.id] for case in waiting],
    }
    tenants = {*(fix.tenant for fix in search.fixes), *(case.tenant for case in waiting)}
    spans = len(tenants) > 1 or any(case.spans_tenants for case in waiting)

    def work(tx: Transaction) -> Outcome:
        tx.about["undo"] = asked
        for graph in sorted({fix.graph for fix in search.fixes}):
            tx.authorize(tx.request.operation, graph)
        if not tenants:
            return applying.conclude(tx, [])
        tenant, parameters = (
            SHARED if spans else min(tenants),
            asked | ({"all_tenants": True} if spans else {}),
        )
        proposal = proposals.cross_store(
            tx, "undo", tenant, parameters, records.plain(content, "undo")
        )
        (decided,) = requests.decide(tx, [proposal])
        if not tx.dry_run and decided.case.state == OPEN and counts_while_waiting(decided.case):
            held = (fix[:3] for fix in search.fixes if fix.effect != RELABEL)
            ledger.hold_at(tx, decided.case, held)
            # They still have it in their context.
            runs.mark_for(tx, decided.case, [*spread.runs])
        waits = decided.waits or Refusal("review_required", "it is approved; apply it")
        return applying.conclude(tx, [decided._replace(waits=waits)])

    outcome = stores.storage.change(work, ctx)
    tx = stores.storage.tx(ctx)
    data = {
        "memories": [_listed(tx, fix[:3]) | {"effect": fix.effect} for fix in search.fixes],
        "requests": [case.id for case in waiting],
        "prompts": [each for each in spread.prompts if search.is_ours(each["tenant"])],
        "erased": [_listed(tx, place) for place in spread.erased if search.is_ours(place[1])],
        "transcripts": search.transcripts,
        "gaps": search.gaps,
        "names": search.names,
    }
    return outcome._replace(data=outcome.data | data)


def _listed(tx: Transaction, place: Place) -> dict[str, Any]:
    graph, id = tx.pseudonymize([place[0], place[2]])
    return {"graph_id": graph, "tenant": place[1] or None, "id": id}


class Undo:
    """The `Plan` of an undo."""

    def __init__(self, stores: Stores, ctx: OperationContext, log: Log, case: Case) -> None:
        self._stores, self._ctx, self._log, self._case = stores, ctx, log, case
        self._fixes = [Fix(*each) for each in case.content["fixes"]]

    def steps(self) -> Iterator[Step]:
        """Removals go last, since their tombstones would keep an equal text from being restored."""
        ways = {
            (RELABEL,): self._relabel,
            (RESTORE,): self._restore,
            (RESTORE, REMOVE): self._remove,
        }
        for effects, way in ways.items():
            groups: dict[tuple[str, str], dict[Address, Fix]] = defaultdict(dict)
            for fix in (each for each in self._fixes if each.effect in effects):
                groups[fix.graph, fix.tenant][fix.tenant, fix.id] = fix
            for (graph, _), fixes in groups.items():
                yield Step(graph, fixes, partial(self._propose, way, graph, fixes))

    def preview(self, tx: Transaction) -> tuple[list[Proposal], list[str]]:
        """What it would do now, and the stores that cannot be asked."""
        proposed: dict[object, Proposal] = {}
        failures: dict[str, str] = {}
        for graph, wanted, propose, _ in self.steps():
            with noting_failure(tx, graph, failures):
                for each in propose(tx, self._stores.open(graph).find(self._ctx, wanted)):
                    proposed.setdefault((each.before[0].row.address, each.kind == "label"), each)
        for graph, tenant, edges in self._edges(tx):
            content = {"nodes": [], "edges": edges}
            proposed[graph, tenant] = Proposal("delete", graph, tenant, content=content)
        return [*proposed.values()], [*failures.values()]

    def read_back(self) -> dict[str, Any]:
        asked = self._case.action["parameters"]
        since = read_time(asked["since"]) if "since" in asked else None
        selector = Selector(asked.get("source"), asked.get("run"), asked.get("by"), since)
        search, tx = (
            Search(self._stores, self._ctx, selector, self._log),
            self._stores.storage.tx(self._ctx),
        )
        ours = {fix[:3] for fix in self._fixes if fix.effect == REMOVE_EDGE}  # they go at the close
        left = (fix for fix in search.fixes if fix.effect != REMOVE_EDGE or fix[:3] not in ours)
        return {"left": [_listed(tx, fix[:3]) for fix in left]}

    def interrupted(self) -> None:
        return None

    def close(self, tx: Transaction, case: Case) -> None:
        for graph, tenant, edges in self._edges(tx):
            for id, record in edges.items():
                nodes.remove_edge(tx, (EDGE, graph, tenant, id), record)
        for tenant, id in self._case.content["requests"]:
            if (planted := ledger.load(tx, id, tenant)) and planted.state == OPEN:
                ledger.close(tx, planted, WITHDRAWN)
                tx.about.setdefault("withdrawn", []).append(id)

    def _edges(self, tx: Transaction) -> Iterator[tuple[str, str, dict[str, Record]]]:
        groups = defaultdict(list)
        for fix in (each for each in self._fixes if each.effect == REMOVE_EDGE):
            groups[fix.graph, fix.tenant].append(fix.id)
        for (graph, tenant), ids in groups.items():
            rows = tx.store.read([EDGE], graph, [tenant], ids)
            yield graph, tenant, {row.id: body_of(row) for row in rows}

    def _propose(
        self,
        way: Callable[[Transaction, Stored, Fix], Proposal | None],
        graph: str,
        fixes: dict[Address, Fix],
        tx: Transaction,
        found: list[Stored],
    ) -> list[Proposal]:
        """One that has been written since the request, as by an earlier step, is left alone."""
        versions = _versions(tx, graph, fixes)
        pairs = ((stored, fixes[stored.row[2:4]]) for stored in found)
        current = (
            (stored, fix)
            for stored, fix in pairs
            if fix.effect == RELABEL or fix.version == versions.get((fix.tenant, fix.id))
        )
        return [proposal for stored, fix in current if (proposal := way(tx, stored, fix))]

    def _relabel(self, tx: Transaction, stored: Stored, fix: Fix) -> Proposal | None:
        change = {"deny": [*fix.add], "grant": [], "remove": [*fix.remove]}
        proposal = proposals.label(tx, stored, change)
        return proposal if proposal.written[0].node_class != stored.node.node_class else None

    def _restore(self, tx: Transaction, stored: Stored, fix: Fix) -> Proposal | None:
        """None if the earlier revision is gone, or has been erased elsewhere."""
        record = self._stores.open(fix.graph).earlier(tx, stored, fix.revision or 0)
        if record is None:
            return None
        sources = [] if stored.row.shelf == ITEM else source_ids(records.read_node(record).sources)
        present = [records.text_of(stored.record)]
        write = Write(0, fix.tenant, dict(record), present_texts=present, refers_to=sources)
        flag_deleted_content(
            GraphHistory(tx, fix.graph).writer(), batch := requests.OneWrite(write)
        )
        if batch.flags:
            return None
        if fix.add:
            record = {**record, "tags": [*read_list(record.get("tags") or []), *fix.add]}
        proposal = proposals.refresh(tx, stored, record, renew=False)
        proposal.replaces_untrusted, proposal.restores = True, fix.revision
        return proposal

    def _remove(self, tx: Transaction, stored: Stored, fix: Fix) -> Proposal:
        return proposals.delete(tx, stored)
