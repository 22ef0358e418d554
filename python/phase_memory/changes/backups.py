"""Carrying the deletions and restrictions that wait for a review through an export and an import.

A held node is exported as archived, so that every reader of the file leaves it out of recall.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from phase_memory.changes import applying, proposals
from phase_memory.changes.applying import Decided
from phase_memory.changes.proposals import Proposal
from phase_memory.formats import values
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.layout import Layout
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import Record, source_ids
from phase_memory.model.review import OPEN, REJECTED
from phase_memory.policy.review import how_to_approve, short
from phase_memory.policy.tightening import added_sources
from phase_memory.ports import Row
from phase_memory.store import erasures, ledger, nodes, pending, records
from phase_memory.store.nodes import DERIVED, Stored
from phase_memory.store.rows import HOLD, LINK, NODE, RESTRICTION, SHARED, Store, body_of
from phase_memory.store.transaction import Transaction

KEY = "phase_memory_deletion"


class DeletionNote(NamedTuple):
    requesters: Sequence[str] = ()
    """Who asked to delete this very node. Empty if it only derives from such a node."""
    held: bool = False
    """Whether it is out of recall meanwhile."""
    was_archived: bool = False


def with_note(record: Record, note: DeletionNote, layout: Layout) -> dict[str, Any]:
    was_archived = records.read_node(record).archived
    if note.held and not was_archived:
        record = records.restate(record, {"archived": True}, layout)
        record |= dict.fromkeys(_archived_keys(layout), True)
    return {**record, KEY: note._replace(was_archived=was_archived)._asdict()}


def read_note(record: Record) -> DeletionNote | None:
    if (stated := record.get(KEY)) is None:
        return None
    if not isinstance(stated, dict) or stated.keys() != set(DeletionNote._fields):
        raise InvalidInput("is not as an export writes it; export the graph again", field=KEY)
    requesters = values.read_field(values.read_list, stated["requesters"], KEY)
    return DeletionNote(
        [values.read_field(values.read_string, each, KEY) for each in requesters],
        values.read_field(values.read_flag, stated["held"], KEY),
        values.read_field(values.read_flag, stated["was_archived"], KEY),
    )


def without_note(record: Record, note: DeletionNote, layout: Layout) -> dict[str, Any]:
    added = (KEY, *_archived_keys(layout)) if note.held and not note.was_archived else (KEY,)
    return {name: value for name, value in record.items() if name not in added}


def _archived_keys(layout: Layout) -> list[str]:
    """A reader with the same `[fields]` looks only at the mapped path, which may be one key."""
    return ["archived", *(path for field, path in layout.mapped if field == "archived")]


Notes = Mapping[tuple[str, str], DeletionNote]
"""By the tenant and the id of their nodes."""


def noted_rows(tx: Transaction, graph: str, rows: Sequence[Row]) -> list[Row]:
    """The nodes and edges among `rows`, as they are exported, with their holds and restrictions.

    Only a raw export tells of the ledger: who asked, and the deletions that hold nothing.
    """
    notes = {row[2:4]: DeletionNote(held=True) for row in rows if row.shelf == HOLD}
    if tx.raw and (leaving := _being_erased(tx, {row.tenant for row in rows})):
        theirs = (row for row in rows if row.shelf == NODE and row.tenant in leaving)
        notes |= {row[2:4]: DeletionNote(held=True) for row in theirs}
    for case in ledger.cases(tx, [OPEN]) if tx.raw else ():
        action = case.action
        is_ours = action["graph_id"] == graph and "outside" not in action["parameters"]
        if action["kind"] == "delete" and is_ours and case.requesters:
            tenants = [action["tenant"] or SHARED]
            for root in nodes.resolve(tx, graph, tenants, action["nodes"][:1]):
                note = notes.get(root.row[2:4], DeletionNote())
                requesters = sorted({*note.requesters, *case.requesters})
                notes[root.row[2:4]] = note._replace(requesters=requesters)
    if waiting := pending.restrictions(rows):
        rows = [_with_restrictions(row, waiting, tx.layout) for row in rows]
    return [
        row._replace(body=dump_json(with_note(body_of(row), notes[row[2:4]], tx.layout)))
        if notes and row.shelf == NODE and row[2:4] in notes
        else row
        for row in rows
        if row.shelf not in (HOLD, RESTRICTION)
    ]


def _being_erased(tx: Transaction, tenants: Collection[str]) -> set[str]:
    """They are known by name too, since a salvage lacks the key of their digests."""
    if (is_leaving := tx.reader.is_being_erased) is None:
        return set()
    named = {each.plain.get("tenant") for each in erasures.every(tx.store)}
    return {tenant for tenant in tenants if tenant in named or is_leaving(tenant)}


def _with_restrictions(row: Row, waiting: pending.Restrictions, layout: Layout) -> Row:
    """As sources, they leave the node to those who could read it before and after the change."""
    if row.shelf != NODE or row[2:4] not in waiting:
        return row
    _, record, node = Stored.of(row)
    if not (added := added_sources(node, waiting[row[2:4]])):
        return row
    restricted = records.with_sources(record, [*node.sources, *added], layout)
    return row._replace(body=dump_json(restricted))


def request_again(
    tx: Transaction, graph: str, notes: Notes, added: Collection[tuple[str, str]]
) -> list[Decided]:
    """Leave the noted deletions in the ledger, once an import has drafted all of its nodes.

    A file never deletes anything by itself: each waits for a review, whatever the profile says.
    """
    drafted = replace(tx, store=_Drafted(tx))
    requested = []
    covered: set[tuple[str, str]] = set()
    # What derives from a requested node goes with it, and needs no action of its own.
    for tenant, id in sorted(notes, key=lambda address: not notes[address].requesters):
        requesters = notes[tenant, id].requesters
        if (tenant, id) in covered and not requesters:
            continue
        for stored in nodes.lookup(drafted, graph, [tenant], [id]):
            proposal = proposals.delete(drafted, stored)
            covered.update(each.row[2:4] for each in proposal.before)
            # The right to add a node is enough to add it held, but not to hide a stored one.
            if decided := _request(tx, proposal, notes, ask=(tenant, id) not in added):
                requested.append(decided)
    return requested


def _request(tx: Transaction, proposal: Proposal, notes: Notes, *, ask: bool) -> Decided | None:
    known = ledger.load(tx, proposal.id, proposal.tenant)
    if known and not known.planned and known.state in (OPEN, REJECTED):
        return None  # this ledger knows at least as much as the file
    proposal.flags.add("requester")
    if ask:
        applying.decide(tx, proposal, requested=True)
    case, _ = applying.assess(tx, proposal, gateway_asks=False)
    # The importer counts too, or a file would let anyone approve a request of their own.
    case.requesters = [*dict.fromkeys([*notes[proposal.before[0].row[2:4]].requesters, tx.actor])]
    case.planned = False
    if not tx.dry_run:
        noted = (each for each in proposal.before if each.row[2:4] in notes)
        ledger.hold(tx, case, (each for each in noted if notes[each.row[2:4]].held))
    name = short(case.id)
    remedy = f"{how_to_approve(case)}, or reject it"
    problem = f"action {name} is a deletion that was waiting when the file was exported"
    return Decided(proposal, case, waits=Refusal("review_required", f"{problem}; {remedy}"))


class _Drafted(Store):
    """The store with the drafted nodes in it, for looking up nodes and what derives from them."""

    def __init__(self, tx: Transaction) -> None:
        super().__init__(tx.store.adapter)
        self._by_id: dict[tuple[str, str], list[Row]] = defaultdict(list)
        self._nodes = tx.writes.rows(NODE)
        for row in self._nodes.values():
            self._by_id[NODE, row.id].append(row)
            sources = source_ids(Stored.of(row).node.sources) if row.group == DERIVED else []
            for id in tx.release.key.opaque_ids(sources):
                link = Row(LINK, row.graph, row.tenant, id, dump_json([[NODE, row.id]]))
                self._by_id[LINK, id].append(link)

    def read(
        self,
        shelves: Sequence[str],
        graph: str | None = "",
        tenants: Sequence[str] | None = (SHARED,),
        ids: Collection[str] | None = None,
        skip: Collection[str] = (),
    ) -> list[Row]:
        stored = super().read(shelves, graph, tenants, ids, skip)
        drafted = (r for s in shelves for id in ids or () for r in self._by_id.get((s, id), ()))
        return [
            *(row for row in stored if row[:4] not in self._nodes),
            *(row for row in drafted if tenants is None or row.tenant in tenants),
        ]
