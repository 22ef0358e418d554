"""Undoing planted writes: asking for that as one action, and carrying it out."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from phase_memory.changes import applying, proposals, requests
from phase_memory.changes.proposals import Proposal
from phase_memory.cross_store import revisions
from phase_memory.cross_store.applying import Step, noting_failure
from phase_memory.cross_store.memories import Address, Stores, address_of
from phase_memory.cross_store.planted import Place
from phase_memory.cross_store.revisions import Mark, Revisions
from phase_memory.cross_store.search import (
    RELABEL,
    REMOVE,
    REMOVE_EDGE,
    RESTORE,
    Fix,
    Log,
    Search,
    sources_of,
    versions_of,
)
from phase_memory.cross_store.spread import Selector
from phase_memory.formats.values import read_time, write_time
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import Refusal
from phase_memory.model.node import Record, source_ids
from phase_memory.model.review import OPEN, WITHDRAWN, Case
from phase_memory.pipeline.run import OperationContext
from phase_memory.policy.review import counts_while_waiting
from phase_memory.policy.write import Write, flag_deleted_content
from phase_memory.store import ledger, nodes, origins, records, runs
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import EDGE, ITEM, SHARED, body_of
from phase_memory.store.tombstones import GraphHistory
from phase_memory.store.transaction import Transaction, with_shared


def request(stores: Stores, ctx: OperationContext, selector: Selector, log: Log) -> Outcome:
    """The log is read without the store's lock. The read-back finds any write that this misses."""
    search = Search(stores, ctx, selector, log)
    spread, waiting, marks = search.spread, search.requests(), search.marks()
    since = selector.since and write_time(selector.since)
    asked = {name: each for name, each in (selector._asdict() | {"since": since}).items() if each}
    covered = {mark.place for mark in marks} & search.planted.covered
    places = covered.union(fix.location for fix in search.fixes)
    tenants = {tenant for _, tenant, _ in places} | {case.tenant for case in waiting}
    spans = len(tenants) > 1 or any(case.spans_tenants for case in waiting)
    content = {
        "fixes": [[*fix] for fix in search.fixes],
        "requests": [[case.tenant, case.id] for case in waiting],
        "marks": [[*mark] for mark in marks if spans or mark.tenant in tenants],
    }

    def work(tx: Transaction) -> Outcome:
        tx.about["undo"] = asked
        for graph in sorted({graph for graph, _, _ in places}):
            tx.authorize(tx.request.operation, graph)
        if not tenants:
            return applying.conclude(tx, [])
        tenant = SHARED if spans else min(tenants)
        parameters = asked | ({"all_tenants": True} if spans else {})
        proposal = proposals.cross_store(
            tx, "undo", tenant, parameters, records.plain(content, "undo")
        )
        (decided,) = requests.decide(tx, [proposal])
        if not tx.dry_run and decided.case.state == OPEN:
            held = [fix.location for fix in search.fixes if fix.effect != RELABEL]
            runs.note_reach(decided.case, held, spread.runs)
            runs.contain(tx, decided.case)
        waits = decided.waits or Refusal("review_required", "it is approved; apply it")
        return applying.conclude(tx, [decided._replace(waits=waits)])

    outcome = stores.storage.change(work, ctx)
    tx = stores.storage.tx(ctx)
    data = {
        "memories": [_listed(tx, fix.location) | {"effect": fix.effect} for fix in search.fixes],
        "requests": [case.id for case in waiting],
        "prompts": [each for each in spread.prompts if search.is_ours(each["tenant"])],
        "erased": [_listed(tx, each) for each in search.planted.erased if search.is_ours(each[1])],
        "covered": [_listed(tx, place) for place in sorted(covered)],
        "transcripts": search.transcripts,
        "gaps": search.gaps,
        "names": search.names,
    }
    return outcome._replace(data=outcome.data | data)


def _listed(tx: Transaction, place: Place) -> dict[str, Any]:
    graph, id = tx.pseudonymize([place[0], place[2]])
    return {"graph_id": graph, "tenant": place[1] or None, "id": id}


def _place(tx: Transaction, fix: Fix) -> Place:
    return fix.graph, fix.tenant, tx.pseudonymize([fix.id])[0]


class Undo:
    """The `Plan` of an undo."""

    def __init__(self, stores: Stores, ctx: OperationContext, log: Log, case: Case) -> None:
        self._stores, self._ctx, self._log, self._case = stores, ctx, log, case
        self._fixes = [Fix(*each) for each in case.content["fixes"]]
        self._marks = [Mark(*each) for each in case.content["marks"]]

    @cached
    def _revisions(self) -> Revisions:
        tx = self._stores.storage.tx(self._ctx)
        undos = (case for case in ledger.cases(tx, [OPEN]) if case.action["kind"] == "undo")
        others = (each for c in filter(counts_while_waiting, undos) for each in c.content["marks"])
        waiting = [*(Mark(*each) for each in others), *self._marks]
        return Revisions(origins.history(tx, None, None), waiting)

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
        search = Search(self._stores, self._ctx, selector, self._log)
        tx = self._stores.storage.tx(self._ctx)
        # These edges are still there, since `close` removes them later.
        ours = {fix.location for fix in self._fixes if fix.effect == REMOVE_EDGE}
        left = (
            fix for fix in search.fixes if fix.effect != REMOVE_EDGE or fix.location not in ours
        )
        return {"left": [_listed(tx, fix.location) for fix in left], "unsearched": search.gaps}

    def interrupted(self) -> None:
        return None

    def close(self, tx: Transaction, case: Case) -> None:
        for graph, tenant, edges in self._edges(tx):
            for id, record in edges.items():
                nodes.remove_edge(tx, (EDGE, graph, tenant, id), record)
        revisions.remember(tx, self._marks)
        runs.mark_reached(tx, self._case)
        for tenant, id in [*self._case.content["requests"], *self._queued_behind(tx)]:
            if (planted := ledger.load(tx, id, tenant)) and planted.state == OPEN:
                ledger.close(tx, planted, WITHDRAWN)
                tx.about.setdefault("withdrawn", []).append(id)

    def _queued_behind(self, tx: Transaction) -> Iterator[tuple[str, str]]:
        """The requests that came while it waited, and derive from what it takes out."""
        undone = {fix.location for fix in self._fixes if fix.effect in (RESTORE, REMOVE)}
        for case in ledger.cases(tx, [OPEN]):
            graph, owners = case.action["graph_id"], with_shared(case.tenant)
            sources = sources_of(case) if "deletion_pending" in case.reasons else []
            if any((graph, owner, id) in undone for owner in owners for id in sources):
                yield case.tenant, case.id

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
        versions = versions_of(tx, graph, fixes)
        proposed = []
        for stored in found:
            address = address_of(stored.row)
            fix, version = fixes[address], versions.get(address)
            if self._is_due(tx, fix, version) and (proposal := way(tx, stored, fix)):
                proposed.append(proposal)
        return proposed

    def _is_due(self, tx: Transaction, fix: Fix, version: list[Any] | None) -> bool:
        """False for a memory that has been written since the request, even by an earlier step."""
        if fix.effect == RELABEL or fix.version == version:
            return True
        # An interrupted write names no operation. It may never have been made, so it is ignored.
        if version is None or fix.version is None or version[1] is not None:
            return False
        return bool(self._revisions.latest(_place(tx, fix)) <= fix.version[0])

    def _relabel(self, tx: Transaction, stored: Stored, fix: Fix) -> Proposal | None:
        change = {"deny": [*fix.add], "grant": [], "remove": [*fix.remove]}
        proposal = proposals.label(tx, stored, change)
        return proposal if proposal.written[0].node_class != stored.node.node_class else None

    def _restore(self, tx: Transaction, stored: Stored, fix: Fix) -> Proposal | None:
        """None if the earlier revision is gone, or has been erased elsewhere."""
        place = _place(tx, fix)
        earlier = partial(self._stores.open(fix.graph).earlier, tx, stored)
        revision = self._revisions.last_good(place, fix.revision or 0)
        if not revision or (record := earlier(revision)) is None:
            return None
        sources = [] if stored.row.shelf == ITEM else source_ids(records.read_node(record).sources)
        present = [records.text_of(stored.record)]
        write = Write(0, fix.tenant, dict(record), present_texts=present, refers_to=sources)
        batch = requests.OneWrite(write)
        flag_deleted_content(GraphHistory(tx, fix.graph).writer(), batch)
        if batch.flags:
            return None
        if fields := self._revisions.restrictions_since(place, revision, earlier):
            is_item = stored.row.shelf == ITEM
            record = revisions.restricted(record, fields, tx.layout, is_item=is_item)
        proposal = proposals.refresh(tx, stored, record, renew=False)
        proposal.replaces_untrusted, proposal.restores = True, revision
        return proposal

    def _remove(self, tx: Transaction, stored: Stored, fix: Fix) -> Proposal:
        return proposals.delete(tx, stored)
