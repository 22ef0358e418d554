"""Carrying the deletions that wait for a review through an export and an import of it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from phase_memory.formats.json_text import dump_json
from phase_memory.lifecycle.actions import applying, approval, ledger, proposals
from phase_memory.lifecycle.actions.applying import Ruling
from phase_memory.lifecycle.actions.proposals import Proposal
from phase_memory.lifecycle.stored import nodes
from phase_memory.lifecycle.stored.deletion_notes import DeletionNote, with_note
from phase_memory.lifecycle.stored.nodes import DERIVED, Stored
from phase_memory.lifecycle.stored.session import Session
from phase_memory.lifecycle.stored.shelves import HOLD, LINK, NODE, SHARED, Store, body_of
from phase_memory.model.errors import Refusal
from phase_memory.model.node import source_ids
from phase_memory.ports import Row

Notes = Mapping[tuple[str, str], DeletionNote]
"""By the tenant and the id of their nodes."""


def noted_rows(session: Session, graph: str, rows: Sequence[Row]) -> list[Row]:
    """The nodes and edges among `rows`, as they are exported.

    Only a raw export tells of the ledger: who asked, and the deletions that hold nothing.
    """
    notes = {row[2:4]: DeletionNote(held=True) for row in rows if row.shelf == HOLD}
    for case in ledger.cases(session, [ledger.OPEN]) if session.raw else ():
        action = case.action
        is_ours = action["graph_id"] == graph and "outside" not in action["parameters"]
        if action["kind"] == "delete" and is_ours and case.requesters:
            tenants = [action["tenant"] or SHARED]
            for root in nodes.resolve(session, graph, tenants, action["nodes"][:1]):
                note = notes.get(root.row[2:4], DeletionNote())
                requesters = sorted({*note.requesters, *case.requesters})
                notes[root.row[2:4]] = note._replace(requesters=requesters)
    return [
        row._replace(body=dump_json(with_note(body_of(row), notes[row[2:4]], session.layout)))
        if notes and row.shelf == NODE and row[2:4] in notes
        else row
        for row in rows
        if row.shelf != HOLD
    ]


def request_again(
    session: Session, graph: str, notes: Notes, added: Collection[tuple[str, str]]
) -> list[Ruling]:
    """Leave the noted deletions in the ledger, once an import has drafted all of its nodes.

    A file never deletes anything by itself: each waits for a review, whatever the profile says.
    """
    drafted = replace(session, store=_Drafted(session))
    rulings = []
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
            if ruling := _request(session, proposal, notes, ask=(tenant, id) not in added):
                rulings.append(ruling)
    return rulings


def _request(session: Session, proposal: Proposal, notes: Notes, *, ask: bool) -> Ruling | None:
    known = ledger.load(session, proposal.id, proposal.tenant)
    if known and not known.planned and known.state in (ledger.OPEN, ledger.REJECTED):
        return None  # this ledger knows at least as much as the file
    proposal.triggers.add("requester")
    if ask:
        applying.decide(session, proposal, requested=True)
    reasons = approval.review_reasons(session, proposal, known, asked=False)
    case = ledger.open_case(session, proposal, known, reasons)
    # The importer counts too, or a file would let anyone approve a request of their own.
    case.requesters = [
        *dict.fromkeys([*notes[proposal.before[0].row[2:4]].requesters, session.actor])
    ]
    case.planned = False
    if not session.dry_run:
        noted = (each for each in proposal.before if each.row[2:4] in notes)
        ledger.hold(session, case, (each for each in noted if notes[each.row[2:4]].held))
    name = approval.short(case.id)
    remedy = f"have someone run `phase-memory review approve {name}`, or reject it"
    problem = f"action {name} is a deletion that was waiting when the file was exported"
    return Ruling(proposal, case, waits=Refusal("review_required", f"{problem}; {remedy}"))


class _Drafted(Store):
    """The store with the drafted nodes in it, for looking up nodes and what derives from them."""

    def __init__(self, session: Session) -> None:
        super().__init__(session.store.adapter)
        self._by_id: dict[tuple[str, str], list[Row]] = defaultdict(list)
        self._nodes = session.draft.rows(NODE)
        for row in self._nodes.values():
            self._by_id[NODE, row.id].append(row)
            sources = source_ids(Stored.of(row).node.sources) if row.group == DERIVED else []
            for id in session.outlet.key.opaque_ids(sources):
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
