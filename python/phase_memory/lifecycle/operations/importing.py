"""Adding nodes and edges. What would change a stored node goes through the door for actions.

A clean line is stored as it is and never parsed in Python, which is what makes imports fast.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import compress, count, repeat
from typing import Any

from phase_memory.lifecycle.actions import applying, proposals, requests
from phase_memory.lifecycle.actions.applying import Ruling
from phase_memory.lifecycle.operations import pending_deletions
from phase_memory.lifecycle.operations.intake import Intake
from phase_memory.lifecycle.stored import (
    deletion_notes,
    nodes,
    placeholders,
    records,
    ties,
    tombstones,
    wrapped_names,
    writing,
)
from phase_memory.lifecycle.stored.nodes import Stored
from phase_memory.lifecycle.stored.session import MOST_IDS, Session, near
from phase_memory.lifecycle.stored.shelves import (
    EDGE,
    EVERY_GRAPH,
    META,
    NODE,
    SHARED,
    STAMP,
    TOMBSTONE,
)
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Outcome
from phase_memory.model.node import Node, source_ids
from phase_memory.model.operations import MemoryOperation
from phase_memory.ports import Row
from phase_memory.recall.index import GraphIndex


def import_graph(
    session: Session, graph: str, index: GraphIndex, once: str | None = None
) -> Outcome:
    if once is None:
        return _Import(session, graph, Intake(session, index), is_migration=False).run()
    mark = (META, graph, session.tenant, f"once:{session.outlet.key.opaque_id(once)}")
    if session.draft.load(mark):
        return Outcome({"graph_id": graph, "repeated": True}, [], {"repeated": True})
    session.draft.save(mark, session.operation_id)
    outcome = _Import(session, graph, Intake(session, index), is_migration=True).run()
    return outcome._replace(data=outcome.data | {"repeated": False})


class _Import:
    """Positions are the input's. Each is in the end unchanged, replaced, held back or added."""

    def __init__(self, session: Session, graph: str, intake: Intake, is_migration: bool) -> None:
        self._is_migration = is_migration
        self._session, self._graph, self._intake = session, graph, intake
        # What is shared bears on every tenant.
        concerned = session.readable if session.tenant else None
        self._stocked = {row.tenant for row in session.store.read([STAMP], graph, concerned)}
        self._new = [at not in intake.edges for at in range(len(intake.ids))]
        self._held: dict[str, dict[int, set[str]]] = defaultdict(dict)
        self._edge_ids: dict[int, str] = {}
        self._spanning: set[int] = set()
        self._rulings: list[Ruling] = []
        self._unchanged: set[int] = set()

    def run(self) -> Outcome:
        session, intake = self._session, self._intake
        if len(intake.ids) - len(intake.edges) <= MOST_IDS:
            session.about["nodes"] = session.safe(dict.fromkeys(compress(intake.ids, self._new)))
            if keys := intake.own_keys():
                digests = session.outlet.key.opaque_ids(keys.values())
                session.about["keys"] = dict(zip(session.safe(keys), digests, strict=True))
        wrapped_names.verify_stored(session, self._graph)
        self._find_edge_owners()
        self._authorize()
        for tenant in sorted(self._stocked & intake.tenants):
            self._replace_stored(tenant)
        if not (session.scrubs_writes or session.all_tenants or self._is_migration):
            self._refuse_placeholders()
        if session.scrubs_writes:
            for at in (*self._positions(), *intake.edges):
                intake.set(at, records.without_secrets(intake.record(at), session.outlet))
        self._save_source_classes()
        for tenant in sorted(intake.tenants):
            self._hold_revivals(tenant)
            self._hold_new_sources(tenant)
            self._hold_behind_deletions(tenant)
        edges = self._sort_edges()
        for tenant, held in self._held.items():
            self._propose_addition(tenant, held)
        added = self._add_nodes()
        self._add_edges(edges)
        return self._report(added, len(edges))

    def _positions(self) -> Iterator[int]:
        return compress(count(), self._new)

    def _new_of(self, tenant: str) -> dict[str, int]:
        ids = self._intake.ids
        return {ids[at]: at for at in self._intake.nodes_by_tenant[tenant] if self._new[at]}

    def _hold(self, at: int, reason: str) -> None:
        self._held[self._intake.owners[at]].setdefault(at, set()).add(reason)

    def _find_edge_owners(self) -> None:
        """An edge that names no tenant is that of its ends, or it would tell others of them."""
        session, intake = self._session, self._intake
        unowned = {at: edge[:2] for at, edge in intake.edges.items() if not intake.owners[at]}
        if not unowned or not session.all_tenants:
            return
        owners: dict[str, set[str]] = {id: set() for ends in unowned.values() for id in ends}
        for at in self._positions():
            owners.get(intake.ids[at], set()).add(intake.owners[at])
        elsewhere = [id for id, tenants in owners.items() if not tenants]
        for row in session.store.read([NODE], self._graph, None, elsewhere):
            owners[row.id].add(row.tenant)
        for at, ends in unowned.items():
            if private := [owners[id] for id in ends if owners[id] and SHARED not in owners[id]]:
                if len(common := set.intersection(*private)) == 1:
                    (intake.owners[at],) = common
                else:
                    self._spanning.add(at)
        intake.tenants.update(intake.owners[at] for at in unowned)

    def _authorize(self) -> None:
        """Each class is asked about, so that a gateway can limit what an actor writes."""
        session, classes = self._session, self._intake.classes
        subjects = [(None, each) for each in classes]
        if session.authorize(MemoryOperation.GRAPH_IMPORT, self._graph, subjects):
            answers = session.ask(MemoryOperation.GRAPH_IMPORT, self._graph, subjects)
            spared = {n for n, each in enumerate(answers) if "review" not in each.obligations}
            for at, number in enumerate(self._intake.class_numbers):
                if number not in spared or "review" in session.granted:
                    self._hold(at, "gateway")

    def _replace_stored(self, tenant: str) -> None:
        session, intake, positions = self._session, self._intake, self._new_of(tenant)
        found = nodes.lookup(session, self._graph, [tenant], positions)
        verdicts = nodes.verdicts(session, self._graph, [each.node for each in found])
        # "Unchanged" would confirm a guess at a withheld node, to one who may not see it raw.
        may_compare = not any(verdicts) or all(
            session.ask(MemoryOperation.MEMORY_REVEAL, self._graph)
        )
        for old, verdict in zip(found, verdicts, strict=True):
            at = positions[old.node.id]
            self._new[at] = False
            obliged = self._held.get(tenant, {}).pop(at, None)
            with intake.placed(at):
                record, renew = self._completed(self._replacing(at, old), old)
                record = requests.replacement(session, old, record)
                if record == old.record and (may_compare or not verdict):
                    self._unchanged.add(at)
                    continue
                proposal = proposals.refresh(session, old, record, renew=renew)
            proposal.triggers.update(obliged or ())
            self._rulings.append(applying.decide(session, proposal, requested=True))

    def _replacing(self, at: int, old: Stored) -> dict[str, Any]:
        """An export restates `archived` for a held node, and that is no change to the node."""
        record = self._intake.record(at)
        if note := self._intake.deletions.get(at):
            exported = deletion_notes.with_note(old.record, note, self._session.layout)
            if record == deletion_notes.without_note(exported, note, self._session.layout):
                return old.record
        return record

    def _completed(self, record: dict[str, Any], old: Stored) -> tuple[dict[str, Any], bool]:
        """With the fields that the store itself wrote, and whether `updated_at` is left to us."""
        stated = records.READER.layout.find(record)
        record = (
            record if record == old.record else requests.with_omitted(self._session, old, record)
        )
        node = old.node if record == old.record else records.read_node(record)
        ours = ["archived", "updated_at"]
        if source_ids(node.sources) == source_ids(old.node.sources):
            ours.append("source_classes")
        elif "source_classes" not in stated:
            record = requests.with_source_classes(self._session, self._graph, record)
        kept = {
            name: old.record[name] for name in ours if name in old.record and name not in stated
        }
        return record | kept, "updated_at" not in stated

    def _refuse_placeholders(self) -> None:
        intake = self._intake
        for at in intake.mentioning_placeholders:
            if self._new[at] or at in intake.edges:
                with intake.placed(at):
                    placeholders.verify_new(intake.record(at))

    def _save_source_classes(self) -> None:
        intake, index = self._intake, self._intake.index
        derived = {at: intake.node(at) for at in intake.derived if self._new[at]}
        wanted = index.references() if derived else set()
        known: dict[tuple[str, str], Node] = {
            (intake.owners[at], intake.ids[at]): intake.node(at)
            for at in (self._positions() if wanted else ())
            if intake.ids[at] in wanted
        }
        for tenant in {intake.owners[at] for at in derived} if self._stocked else ():
            own = [node for at, node in derived.items() if intake.owners[at] == tenant]
            stored = nodes.ancestors(self._session, self._graph, near(tenant), own)
            known |= {each.row[2:4]: each.node for each in stored}
        for at, node in derived.items():
            record = intake.record(at)
            if "source_classes" not in records.READER.layout.find(record):
                classes = nodes.source_classes(node, known)
                intake.set(at, record | {"source_classes": classes} if classes else record)
                if (address := (intake.owners[at], node.id)) in known:
                    known[address] = intake.node(at)

    def _hold_revivals(self, tenant: str) -> None:
        session, intake, key = self._session, self._intake, self._session.outlet.key
        is_large = len(intake.ids) > MOST_IDS  # then a look at all tombstones may save the digests
        if is_large and not session.store.groups(TOMBSTONE, EVERY_GRAPH, near(tenant)):
            return
        positions = self._new_of(tenant)
        marks = {
            at: {
                tombstones.id_mark(key, self._graph, id),
                tombstones.text_mark(key, intake.record(at)),
            }
            for id, at in positions.items()
        }
        # What is made from a deleted node, or names one, can carry its content too.
        referring = {
            at: source_ids(intake.node(at).sources) for at in intake.derived if at in marks
        }
        referring |= {at: intake.ends(at) for at in intake.edges if intake.owners[at] == tenant}
        ids = {id for each in referring.values() for id in each}
        ids -= {each.node.id for each in nodes.lookup(session, self._graph, near(tenant), ids)}
        for at, each in referring.items():
            marks.setdefault(at, set()).update(
                tombstones.id_mark(key, self._graph, id) for id in each if id in ids
            )
        buried = tombstones.buried(session, tenant, set().union(*marks.values()))
        for at, own in marks.items():
            if not buried.isdisjoint(own):
                self._hold(at, "deleted_content")
        # And so can what is made from a node that is held here. Sources mostly come first.
        held = self._held.get(tenant, {})
        revived = {id for id, at in positions.items() if "deleted_content" in held.get(at, ())}
        for at in sorted(referring.keys() - intake.edges.keys()) if revived else ():
            if not revived.isdisjoint(referring[at]):
                self._hold(at, "deleted_content")
                revived.add(intake.ids[at])

    def _hold_new_sources(self, tenant: str) -> None:
        """A new node with the id of a stored node's source would take that source's place."""
        session = self._session
        tenants = near(tenant) if tenant else None
        if self._stocked and "lineage" in session.profile(self._graph).reviewed:
            positions = self._new_of(tenant)
            for id, (_, _, owner, _) in writing.referrers(
                session, self._graph, tenants, positions, NODE
            ):
                # Beside a source that is at hand, a namesake can only withhold more.
                if owner == tenant or not nodes.lookup(session, self._graph, [owner], [id]):
                    self._hold(positions[id], "lineage")

    def _hold_behind_deletions(self, tenant: str) -> None:
        """A deletion that gained a derived node would have to be asked for again."""
        intake = self._intake
        for at in intake.derived if self._stocked else ():
            if self._new[at] and intake.owners[at] == tenant:
                sources = source_ids(intake.node(at).sources)
                if applying.deletions_of_others(self._session, self._graph, near(tenant), sources):
                    self._hold(at, "deletion_pending")

    def _sort_edges(self) -> list[int]:
        """The edges to add now. One that is stored is left, and one to a held node waits."""
        session, intake = self._session, self._intake
        seen: Counter[str] = Counter()
        by_tenant: dict[str, dict[str, int]] = defaultdict(dict)
        for at in intake.edges:
            digest = session.outlet.key.content_digest(intake.record(at))[:32]
            seen[digest] += 1
            ending = nodes.SPANNING if at in self._spanning else ""
            self._edge_ids[at] = f"{digest}-{seen[digest]}{ending}"
            by_tenant[intake.owners[at]][self._edge_ids[at]] = at
        ready = []
        for tenant, positions in by_tenant.items():
            held = self._held.get(tenant, {})
            for row in session.store.read([EDGE], self._graph, [tenant], positions):
                held.pop(positions.pop(row.id), None)
            if self._stocked and positions:
                edges = [(tenant, id, intake.record(at)) for id, at in positions.items()]
                for id in ties.repeated_edges(session, self._graph, edges, self._new_nodes):
                    held.pop(positions.pop(id), None)
            waiting = {intake.ids[at] for at in held if at not in intake.edges}
            for at in positions.values():
                if waiting and not waiting.isdisjoint(intake.ends(at)):
                    held.setdefault(at, set())
                if at not in held:
                    ready.append(at)
        return sorted(ready)

    @cached
    def _new_nodes(self) -> list[ties.Owned]:
        intake = self._intake
        referred = {id for at in intake.edges for id in intake.ends(at)}
        positions = (at for at in self._positions() if intake.ids[at] in referred)
        return [(intake.owners[at], intake.ids[at], intake.record(at)) for at in positions]

    def _propose_addition(self, tenant: str, held: dict[int, set[str]]) -> None:
        if not held:
            return
        intake, edge_ids = self._intake, self._edge_ids
        # Its deletion cannot be asked for before it is stored, so it stays as it was exported.
        for at in held.keys() & intake.deletions.keys():
            note = intake.deletions.pop(at)
            intake.set(at, deletion_notes.with_note(intake.record(at), note, self._session.layout))
        content = {
            "nodes": [intake.record(at) for at in sorted(held) if at not in edge_ids],
            "edges": {edge_ids[at]: intake.record(at) for at in sorted(held) if at in edge_ids},
        }
        for at in held:
            self._new[at] = False
        proposal = proposals.add(self._session, self._graph, tenant, content)
        proposal.triggers.update(*held.values())
        self._rulings.append(applying.decide(self._session, proposal, requested=True))

    def _add_nodes(self) -> Counter[str]:
        """Returns how many each tenant got."""
        session, intake, graph = self._session, self._intake, self._graph
        added = Counter(compress(intake.owners, self._new))
        if not added:
            return added
        first, plain = session.draft.positions(len(intake.ids)), list(self._new)
        for at in (*intake.derived, *intake.deletions):
            if plain[at]:
                plain[at] = False
                with intake.placed(at):
                    writing.write_node(session, graph, intake.record(at), None, first + at)
        groups = [*map(nodes.group_of, intake.classes), ""]
        # A column for each field of `Row`, since a loop in Python would be most of the work.
        columns = zip(
            repeat(NODE),
            repeat(graph),
            intake.owners,
            intake.ids,
            intake.bodies(),
            count(first),
            map(groups.__getitem__, intake.class_numbers),
            intake.kinds,
            repeat(1),
            repeat(int(session.now.timestamp())),
        )
        rows = map(partial(tuple.__new__, Row), compress(columns, plain))
        session.draft.put_nodes(graph, added, rows)
        return added

    def _add_edges(self, positions: list[int]) -> None:
        """And tie this import's edges and entities to those of earlier ones."""
        session, intake, graph = self._session, self._intake, self._graph
        owners = intake.owners
        edges: Iterable[ties.Owned] = (
            (owners[at], self._edge_ids[at], intake.record(at)) for at in positions
        )
        if self._stocked:
            edges = ties.to_stored_entities(session, graph, [*edges])
            named = (at for at in intake.index.linked if self._new[at] or at in self._unchanged)
            stored = ((owners[at], intake.ids[at], intake.record(at)) for at in named)
            ties.tie_stored_edges(session, graph, stored)
        for at, edge in zip(positions, edges, strict=True):
            with intake.placed(at):
                writing.write_edge(session, graph, *edge)

    def _request_deletions(self) -> list[Ruling]:
        intake = self._intake
        if not intake.deletions:
            return []
        addresses = {at: (intake.owners[at], intake.ids[at]) for at in intake.deletions}
        notes = {addresses[at]: note for at, note in intake.deletions.items()}
        added = {address for at, address in addresses.items() if self._new[at]}
        return pending_deletions.request_again(self._session, self._graph, notes, added)

    def _report(self, added: Counter[str], edges: int) -> Outcome:
        session, intake = self._session, self._intake
        named = added.total() <= MOST_IDS
        for tenant, number in added.items():
            facts = {"nodes": session.safe(self._new_of(tenant))} if named else {}
            session.remember(self._graph, tenant, "import", count=number, **facts)
        applying.describe(session, [ruling.proposal.action for ruling in self._rulings])
        outcome = applying.conclude(session, self._rulings)
        if deletions := self._request_deletions():
            every = [ruling.proposal.action for ruling in (*self._rulings, *deletions)]
            applying.describe(session, every)
            waiting = applying.conclude(session, deletions)
            pending = {"pending": outcome.data["pending"] + waiting.data["pending"]}
            outcome = Outcome(
                outcome.data | pending | {"actions": every},
                [*outcome.diagnostics, *waiting.diagnostics],
                outcome.details | pending,
            )
        approved = [r.proposal for r in self._rulings if not r.waits]
        additions = [each.content for each in approved if each.kind == "add"]
        counts = {
            "added": added.total() + sum(len(each["nodes"]) for each in additions),
            "updated": len(approved) - len(additions),
            "unchanged": len(self._unchanged),
            "edges_added": edges + sum(len(each["edges"]) for each in additions),
            "scrubbed": session.outlet.scrubbed_kinds(),
        }
        return Outcome(
            {"graph_id": self._graph, **counts, **outcome.data},
            [*outcome.diagnostics, *intake.notices()],
            counts | outcome.details,
        )
