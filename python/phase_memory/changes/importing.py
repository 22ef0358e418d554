"""Adding nodes and edges. What would change a stored node goes through the door for actions.

A clean line is stored as it is and never parsed in Python, which is what makes imports fast.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import compress, count, repeat
from typing import Any

from phase_memory.changes import applying, backups, proposals
from phase_memory.changes.applying import Decided
from phase_memory.changes.import_batch import ImportBatch
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import Source, source_ids
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy.read import ALLOWED
from phase_memory.policy.write import check_write
from phase_memory.ports import Row
from phase_memory.recall.index import GraphIndex, lineage_node
from phase_memory.recall.packed import PackedNodes
from phase_memory.store import entities, nodes, origins, records, stamps
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import (
    EDGE,
    IMPORT,
    META,
    NODE,
    SHARED,
)
from phase_memory.store.tombstones import GraphHistory
from phase_memory.store.transaction import MOST_IDS, Transaction, with_shared

_MOST_OWN_ORIGINS = 100


def import_graph(
    tx: Transaction, graph: str, index: GraphIndex, once: str | None = None
) -> Outcome:
    if once is None:
        return _Import(tx, graph, ImportBatch(tx, index), is_migration=False).run()
    mark = (META, graph, tx.tenant, f"once:{tx.release.key.opaque_id(once)}")
    if tx.store.read([META], graph, tx.with_erased([tx.tenant]), [mark[3]]):
        return Outcome({"graph_id": graph, "repeated": True}, [], {"repeated": True})
    tx.writes.save(mark, tx.operation_id)
    outcome = _Import(tx, graph, ImportBatch(tx, index), is_migration=True).run()
    return outcome._replace(data=outcome.data | {"repeated": False})


class _Import:
    """Positions are the input's. Each is in the end unchanged, replaced, held back or added."""

    def __init__(self, tx: Transaction, graph: str, batch: ImportBatch, is_migration: bool) -> None:
        self._is_migration = is_migration
        self._tx, self._graph, self._batch = tx, graph, batch
        # What is shared bears on every tenant.
        concerned = tx.readable if tx.tenant else None
        self._stocked = {row.tenant for row in stamps.read(tx.store, graph, concerned)}
        self._new = [at not in batch.edges for at in range(len(batch.ids))]
        self._held: dict[str, dict[int, set[str]]] = defaultdict(dict)
        """By tenant, the new records that wait, with their triggers."""
        self._edge_ids: dict[int, str] = {}
        self._spanning: set[int] = set()
        self._decided: list[Decided] = []
        self._unchanged: set[int] = set()
        self._first = 0
        """The position of the first row that it adds."""

    def run(self) -> Outcome:
        tx, batch = self._tx, self._batch
        if len(batch.ids) - len(batch.edges) <= MOST_IDS:
            tx.about["nodes"] = tx.pseudonymize(dict.fromkeys(compress(batch.ids, self._new)))
            if keys := batch.own_keys():
                digests = tx.release.key.opaque_ids(keys.values())
                tx.about["keys"] = dict(zip(tx.pseudonymize(keys), digests, strict=True))
        nodes.check_is_stored(tx, self._graph)
        self._find_edge_owners()
        self._authorize()
        for tenant in sorted(self._stocked & batch.tenants):
            self._find_replaced(tenant)
        self._check()
        self._replace_stored()
        self._save_source_classes()
        for tenant in sorted(batch.tenants):
            self._flag_new_sources(tenant)
        for at, flags in batch.flags.items():
            if at not in batch.replaced:
                self._held[batch.owners[at]][at] = flags
        edges = self._sort_edges()
        for tenant, held in self._held.items():
            self._propose_addition(tenant, held)
        added = self._add_nodes()
        self._add_edges(edges)
        self._record_origins(added, edges)
        self._link_derived()  # last, so that its memory is not needed beside the origins'
        return self._report(added, len(edges))

    def _positions(self) -> Iterator[int]:
        return compress(count(), self._new)

    def _new_of(self, tenant: str) -> dict[str, int]:
        ids = self._batch.ids
        return {ids[at]: at for at in self._batch.nodes_by_tenant[tenant] if self._new[at]}

    def _find_edge_owners(self) -> None:
        """An edge that names no tenant is that of its ends, or it would tell others of them."""
        tx, batch = self._tx, self._batch
        unowned = {at: edge[:2] for at, edge in batch.edges.items() if not batch.owners[at]}
        if not unowned or not tx.all_tenants:
            return
        owners: dict[str, set[str]] = {id: set() for ends in unowned.values() for id in ends}
        for at in self._positions():
            owners.get(batch.ids[at], set()).add(batch.owners[at])
        elsewhere = [id for id, tenants in owners.items() if not tenants]
        for row in tx.store.read([NODE], self._graph, None, elsewhere):
            owners[row.id].add(row.tenant)
        for at, ends in unowned.items():
            if private := [owners[id] for id in ends if owners[id] and SHARED not in owners[id]]:
                if len(common := set.intersection(*private)) == 1:
                    (batch.owners[at],) = common
                else:
                    self._spanning.add(at)
        batch.tenants.update(batch.owners[at] for at in unowned)

    def _authorize(self) -> None:
        """Each class is asked about, so that a gateway can limit what an actor writes."""
        tx, classes = self._tx, self._batch.node_classes
        subjects = [(None, each) for each in classes]
        if tx.authorize(MemoryOperation.GRAPH_IMPORT, self._graph, subjects):
            answers = tx.ask(MemoryOperation.GRAPH_IMPORT, self._graph, subjects)
            spared = {n for n, each in enumerate(answers) if "review" not in each.obligations}
            for at, number in enumerate(self._batch.class_numbers):
                if number not in spared or "review" in tx.granted:
                    self._batch.flag(at, "gateway")

    def _find_replaced(self, tenant: str) -> None:
        positions = self._new_of(tenant)
        found = nodes.lookup(self._tx, self._graph, [tenant], positions)
        verdicts = nodes.verdicts(self._tx, self._graph, [each.node for each in found])
        untrusted = origins.replaceable(self._tx, self._graph, [each.row[2:4] for each in found])
        for old, verdict in zip(found, verdicts, strict=True):
            at = positions[old.node.id]
            if old.row[2:4] in untrusted and verdict != ALLOWED:
                self._batch.replaces_untrusted.add(at)
            self._new[at] = False
            self._batch.replaced[at] = old, verdict == ALLOWED
            if at in self._batch.deletions:
                self._batch.set(at, self._replacing(at, old))

    def _check(self) -> None:
        tx, batch = self._tx, self._batch
        history = GraphHistory(tx, self._graph)
        if len(batch.ids) > MOST_IDS:
            history.look_for_deletions(batch.tenants)
        try:
            check_write(history.writer(is_restoring=tx.all_tenants or self._is_migration), batch)
        except InvalidInput as error:
            raise error.at(batch.index.place(batch.position or 0)) from None
        except Refusal as refusal:
            place = batch.index.place(batch.position or 0)
            raise Refusal(refusal.code, f"{place}: {refusal.reason}") from None

    def _replace_stored(self) -> None:
        tx, batch = self._tx, self._batch
        # "Unchanged" would confirm a guess at a withheld node, to one who may not see it raw.
        reads_all = all(is_readable for _, is_readable in batch.replaced.values())
        may_compare = reads_all or all(tx.ask(MemoryOperation.MEMORY_REVEAL, self._graph))
        for at, (old, is_readable) in batch.replaced.items():
            with batch.placed(at):
                record, renew = self._completed(batch.record(at), old)
                if record == old.record and (may_compare or is_readable):
                    self._unchanged.add(at)
                    continue
                proposal = proposals.refresh(tx, old, record, renew=renew)
            proposal.flags.update(batch.flags.get(at, ()))
            proposal.replaces_untrusted = at in batch.replaces_untrusted
            self._decided.append(applying.decide(tx, proposal, requested=True))

    def _replacing(self, at: int, old: Stored) -> dict[str, Any]:
        """An export restates `archived` for a held node, and that is no change to the node."""
        record = self._batch.record(at)
        if note := self._batch.deletions.get(at):
            exported = backups.with_note(old.record, note, self._tx.layout)
            if record == backups.without_note(exported, note, self._tx.layout):
                return old.record
        return record

    def _completed(self, record: dict[str, Any], old: Stored) -> tuple[dict[str, Any], bool]:
        """With the fields that the store itself wrote, and whether `updated_at` is left to us."""
        stated = records.PARSER.layout.find(record)
        node = old.node if record == old.record else records.read_node(record)
        ours = ["archived", "updated_at"]
        if source_ids(node.sources) == source_ids(old.node.sources):
            ours.append("source_classes")
        elif "source_classes" not in stated:
            record = nodes.with_source_classes(self._tx, self._graph, record)
        kept = {
            name: old.record[name] for name in ours if name in old.record and name not in stated
        }
        return record | kept, "updated_at" not in stated

    def _save_source_classes(self) -> None:
        batch = self._batch
        derived = array("i", filter(self._new.__getitem__, batch.derived))
        known: PackedNodes[tuple[str, str]] = PackedNodes({})
        for at in self._new_sources() if derived else ():
            if nodes.is_safe_to_copy(self._tx, record := batch.record(at)):
                known[batch.owners[at], batch.ids[at]] = records.read_node(record)
        for tenant in {batch.owners[at] for at in derived} if self._stocked else ():
            own = (batch.node(at) for at in derived if batch.owners[at] == tenant)
            known.update(nodes.source_nodes(self._tx, self._graph, tenant, own))
        for at in derived:
            record = batch.record(at)
            if "source_classes" in records.PARSER.layout.find(record):
                continue
            if saved := nodes.classes_to_save(node := records.read_node(record), known):
                batch.add_source_classes(at, saved)
                if (address := (batch.owners[at], batch.ids[at])) in known:
                    sources = tuple(Source(id, saved.get(id or "", ())) for id, _ in node.sources)
                    known[address] = lineage_node(node.id, node.node_class, sources)

    def _new_sources(self) -> Iterable[int]:
        """The new nodes from which another in the input derives."""
        batch = self._batch
        wanted = {id for at in batch.derived for id in batch.source_ids(at)}
        return array("i", (at for at in self._positions() if batch.ids[at] in wanted))

    def _flag_new_sources(self, tenant: str) -> None:
        """A new node with the id of a stored node's source would take that source's place."""
        tx = self._tx
        tenants = with_shared(tenant) if tenant else None
        if self._stocked and "lineage" in tx.profile(self._graph).reviewed:
            positions = self._new_of(tenant)
            for id, (_, _, owner, _) in nodes.referrers(tx, self._graph, tenants, positions, NODE):
                # Beside a source that is at hand, a namesake can only withhold more.
                if owner == tenant or not nodes.lookup(tx, self._graph, [owner], [id]):
                    self._batch.flag(positions[id], "lineage")

    def _sort_edges(self) -> list[int]:
        """The edges to add now. One that is stored is left, and one to a held node waits."""
        tx, batch = self._tx, self._batch
        seen: Counter[str] = Counter()
        by_tenant: dict[str, dict[str, int]] = defaultdict(dict)
        for at in batch.edges:
            digest = tx.release.key.content_digest(batch.record(at))[:32]
            seen[digest] += 1
            ending = nodes.SPANNING if at in self._spanning else ""
            self._edge_ids[at] = f"{digest}-{seen[digest]}{ending}"
            by_tenant[batch.owners[at]][self._edge_ids[at]] = at
        ready = []
        for tenant, positions in by_tenant.items():
            held = self._held.get(tenant, {})
            for row in tx.store.read([EDGE], self._graph, [tenant], positions):
                held.pop(positions.pop(row.id), None)
            if self._stocked and positions:
                edges = [(tenant, id, batch.record(at)) for id, at in positions.items()]
                for id in entities.repeated_edges(tx, self._graph, edges, self._new_nodes):
                    held.pop(positions.pop(id), None)
            waiting = {batch.ids[at] for at in held if at not in batch.edges}
            for at in positions.values():
                if waiting and not waiting.isdisjoint(batch.ends(at)):
                    held.setdefault(at, set())
                if at not in held:
                    ready.append(at)
        return sorted(ready)

    @cached
    def _new_nodes(self) -> list[entities.Owned]:
        batch = self._batch
        referred = {id for at in batch.edges for id in batch.ends(at)}
        positions = (at for at in self._positions() if batch.ids[at] in referred)
        return [(batch.owners[at], batch.ids[at], batch.record(at)) for at in positions]

    def _propose_addition(self, tenant: str, held: dict[int, set[str]]) -> None:
        if not held:
            return
        batch, edge_ids = self._batch, self._edge_ids
        # Its deletion cannot be asked for before it is stored, so it stays as it was exported.
        for at in held.keys() & batch.deletions.keys():
            note = batch.deletions.pop(at)
            batch.set(at, backups.with_note(batch.record(at), note, self._tx.layout))
        content = {
            "nodes": [batch.record(at) for at in sorted(held) if at not in edge_ids],
            "edges": {edge_ids[at]: batch.record(at) for at in sorted(held) if at in edge_ids},
        }
        for at in held:
            self._new[at] = False
        proposal = proposals.add(self._tx, self._graph, tenant, content)
        proposal.flags.update(*held.values())
        self._decided.append(applying.decide(self._tx, proposal, requested=True))

    def _add_nodes(self) -> Counter[str]:
        """Returns how many each tenant got."""
        tx, batch, graph = self._tx, self._batch, self._graph
        added = Counter(compress(batch.owners, self._new))
        if not added:
            return added
        first = self._first = tx.writes.positions(len(batch.ids))
        plain = list(self._new)
        zoned = self._positions() if tx.origin.sources else ()  # whose class has changed
        # A deletion must find what derives from its node among the drafted rows.
        drafted = batch.derived if batch.deletions else ()
        for at in (*drafted, *batch.deletions, *zoned):
            if plain[at]:
                plain[at] = False
                with batch.placed(at):
                    nodes.write_node(tx, graph, batch.record(at), None, first + at)
        by_class = [*map(nodes.group_of, batch.node_classes), ""]
        groups = [*map(by_class.__getitem__, batch.class_numbers)]
        for at in filter(plain.__getitem__, batch.derived):
            groups[at] = nodes.DERIVED
        # A column for each field of `Row`, since a loop in Python would be most of the work.
        columns = zip(
            repeat(NODE),
            repeat(graph),
            batch.owners,
            batch.ids,
            batch.bodies(),
            count(first),
            groups,
            batch.kinds,
            repeat(1),
            repeat(int(tx.now.timestamp())),
        )
        rows = map(partial(tuple.__new__, Row), compress(columns, plain))
        tx.writes.put_nodes(graph, added, rows)
        return added

    def _add_edges(self, positions: list[int]) -> None:
        """And tie this import's edges and entities to those of earlier ones."""
        tx, batch, graph = self._tx, self._batch, self._graph
        owners = batch.owners
        if positions and not self._first:
            self._first = tx.writes.positions(0)
        edges: Iterable[entities.Owned] = (
            (owners[at], self._edge_ids[at], batch.record(at)) for at in positions
        )
        if self._stocked:
            edges = entities.to_stored_entities(tx, graph, [*edges])
            named = (at for at in batch.index.linked if self._new[at] or at in self._unchanged)
            stored = ((owners[at], batch.ids[at], batch.record(at)) for at in named)
            entities.tie_stored_edges(tx, graph, stored)
        for at, edge in zip(positions, edges, strict=True):
            with batch.placed(at):
                nodes.write_edge(tx, graph, *edge)

    def _record_origins(self, added: Counter[str], edges: list[int]) -> None:
        """The nodes of a large import share one row, unless they are untrusted."""
        tx, batch, graph = self._tx, self._batch, self._graph
        own, is_named = origins.inherit(tx.origin, ()), added.total() <= MOST_IDS
        is_shared = added.total() > _MOST_OWN_ORIGINS and not own.sources
        for tenant in dict.fromkeys([*added, *(batch.owners[at] for at in edges)]):
            derived = (at for at in batch.derived if self._new[at] and batch.owners[at] == tenant)
            built_on = {batch.ids[at]: tuple(batch.source_ids(at)) for at in derived}
            stamps = {} if is_shared else dict.fromkeys(self._new_of(tenant), own)
            stamps |= origins.of_derived(tx, graph, tenant, built_on)
            for id, origin in stamps.items():
                tx.writes.put(origins.row_of(graph, tenant, id, origin))
            rows = {"first": self._first, "has_edges": bool(edges)}
            facts = origins.facts(tx, tx.origin, {}, built_on, **rows)
            facts |= {"nodes": tx.pseudonymize(self._new_of(tenant))} if is_named else {}
            tx.remember(graph, tenant, "import", count=added[tenant], **facts)
            if is_shared:
                address = (IMPORT, graph, tenant, str(self._first))
                tx.writes.save(address, own.to_dict(), tx.writes.positions(0))

    def _link_derived(self) -> None:
        batch = self._batch
        for at in filter(self._new.__getitem__, batch.derived):
            referrer = NODE, self._graph, batch.owners[at], batch.ids[at]
            nodes.link(self._tx, referrer, batch.source_ids(at))

    def _request_deletions(self) -> list[Decided]:
        batch = self._batch
        if not batch.deletions:
            return []
        addresses = {at: (batch.owners[at], batch.ids[at]) for at in batch.deletions}
        notes = {addresses[at]: note for at, note in batch.deletions.items()}
        added = {address for at, address in addresses.items() if self._new[at]}
        return backups.request_again(self._tx, self._graph, notes, added)

    def _report(self, added: Counter[str], edges: int) -> Outcome:
        tx, batch = self._tx, self._batch
        applying.describe(tx, [each.proposal.action for each in self._decided])
        outcome = applying.conclude(tx, self._decided)
        if deletions := self._request_deletions():
            every = [each.proposal.action for each in (*self._decided, *deletions)]
            applying.describe(tx, every)
            waiting = applying.conclude(tx, deletions)
            pending = {"pending": outcome.data["pending"] + waiting.data["pending"]}
            outcome = Outcome(
                outcome.data | pending | {"actions": every},
                [*outcome.diagnostics, *waiting.diagnostics],
                outcome.details | pending,
            )
        approved = [r.proposal for r in self._decided if not r.waits]
        additions = [each.content for each in approved if each.kind == "add"]
        counts = {
            "added": added.total() + sum(len(each["nodes"]) for each in additions),
            "updated": len(approved) - len(additions),
            "unchanged": len(self._unchanged),
            "edges_added": edges + sum(len(each["edges"]) for each in additions),
            "scrubbed": tx.release.scrubbed_kinds(),
        }
        return Outcome(
            {"graph_id": self._graph, **counts, **outcome.data},
            [*outcome.diagnostics, *batch.notices()],
            counts | outcome.details,
        )
