"""The ledger: a case for each action that has needed a review, with its requesters and reviews.

A case refers to nodes only through its action, so it serves a wrapped store as it serves ours.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from phase_memory.changes.proposals import Action, Proposal
from phase_memory.formats.values import write_time
from phase_memory.model.errors import InvalidInput, NotFound
from phase_memory.model.node import source_ids
from phase_memory.model.review import ReviewRecord
from phase_memory.ports import Address
from phase_memory.store import nodes, pending, records, tombstones
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import (
    CASE,
    CLAIMS,
    DELETION,
    EVERY_GRAPH,
    HOLD,
    RESTRICTION,
    SHARED,
    body_of,
)
from phase_memory.store.transaction import Transaction, near

OPEN, REJECTED, APPLIED, WITHDRAWN = STATES = ("open", "rejected", "applied", "withdrawn")
_ABBREVIATION = re.compile(r"(?:action:)?([0-9a-f]{4,64})")


@dataclass
class Case:
    action: Action
    position: int = 0
    state: str = OPEN
    requesters: list[str] = field(default_factory=list)
    requested_at: str | None = None
    reasons: list[str] = field(default_factory=list)
    planned: bool = True
    """Whether only a profile has called for it, so that a later profile can waive its review."""
    content: Any = None
    present: Any = None
    """The item of a wrapped store as it was, since the reviewer may have no way to fetch it."""
    spans_tenants: bool = False
    marks: list[str] = field(default_factory=list)
    """Of the ids and new texts that it bears on, by which a deletion finds it."""
    holds: list[list[str]] = field(default_factory=list)
    reviews: list[dict[str, Any]] = field(default_factory=list)
    used: list[str] = field(default_factory=list)

    @property
    def id(self) -> str:
        return str(self.action["id"])

    @property
    def records(self) -> list[ReviewRecord]:
        return [ReviewRecord(**review) for review in self.reviews]


def load(tx: Transaction, id: str, tenant: str) -> Case | None:
    body = tx.writes.load((CASE, EVERY_GRAPH, tenant, id))
    return None if body is None else Case(**body)


def save(tx: Transaction, case: Case) -> None:
    case.position = case.position or tx.writes.positions()
    address = (CASE, EVERY_GRAPH, case.action["tenant"] or SHARED, case.id)
    tx.writes.save(address, vars(case), case.position, case.state)


def cases(
    tx: Transaction, states: Collection[str] = STATES, ids: Collection[str] | None = None
) -> list[Case]:
    """Those in the caller's scope, oldest first."""
    skip = {*STATES} - {*states}
    rows = tx.store.read([CASE], EVERY_GRAPH, tx.writable, ids, skip)
    found = (Case(**body_of(row)) for row in rows if row.group in states)
    return [case for case in found if tx.all_tenants or not case.spans_tenants]


def digits_of(abbreviation: str) -> str:
    if not (found := _ABBREVIATION.fullmatch(abbreviation.strip().lower())):
        raise InvalidInput(
            "an action is named by its id, or by the first 4 or more hex digits of it"
        )
    return found[1]


def find(tx: Transaction, abbreviation: str) -> Case:
    prefix = f"action:{digits_of(abbreviation)}"
    ids = [prefix]
    if len(prefix) < len("action:") + 64:
        rows = tx.store.read([CASE], EVERY_GRAPH, tx.writable, None, STATES)
        ids = [row.id for row in rows if row.id.startswith(prefix)]
    found = cases(tx, ids=ids)
    if not found:
        raise NotFound(f"no action in scope begins with {prefix}; see `review list`, and --tenant")
    if len(found) > 1:
        raise InvalidInput(f"{len(found)} actions begin with {prefix}; give more digits")
    return found[0]


def open_case(tx: Transaction, proposal: Proposal, case: Case | None, reasons: list[str]) -> Case:
    """The proposal's case, not yet saved. One that was settled is opened again."""
    case = case or Case(proposal.action)
    emptied = case.state == REJECTED and case.content is None and proposal.content is not None
    if emptied or case.state in (APPLIED, WITHDRAWN):
        case = Case(proposal.action, reviews=case.reviews, used=case.used)
    key = tx.release.key
    ids = {node.id for node in (*(each.node for each in proposal.before), *proposal.written)}
    ids.update(id for node in proposal.written for id in source_ids(node.sources))
    for edge in proposal.edges.values():
        ids.update(nodes.edge_ends(records.PARSER.read_edge(edge)))
    texts = [] if proposal.content is None else proposal.after
    case.marks = sorted(
        {tombstones.id_mark(key, proposal.graph, id) for id in ids}
        | {tombstones.text_mark(key, record) for record in texts}
    )
    case.content, case.reasons = proposal.content, reasons
    case.present = proposal.before[0].record if proposal.is_outside and proposal.before else None
    case.spans_tenants = any(each.row.tenant != proposal.tenant for each in proposal.before)
    case.spans_tenants |= any(id.endswith(nodes.SPANNING) for id in proposal.edges)
    case.requested_at = case.requested_at or write_time(tx.now)
    return case


def hold(tx: Transaction, case: Case, held: Iterable[Stored]) -> None:
    """Keep nodes out of recall until the case is decided."""
    for each in held:
        address = (HOLD, *each.row[1:4])
        if case.id not in (holders := tx.writes.load(address) or []):
            tx.writes.save(address, [*holders, case.id])
            case.holds.append([each.row.tenant, each.node.id])


def release(tx: Transaction, case: Case) -> None:
    for tenant, id in case.holds:
        address = (HOLD, case.action["graph_id"], tenant, id)
        if others := [each for each in tx.writes.load(address) or [] if each != case.id]:
            tx.writes.save(address, others)
        else:
            tx.writes.remove(address)
    case.holds = []
    for address in tx.writes.load(_claims(case)) or ():
        pending.remove(tx, tuple(address), case.id)
        tx.writes.remove(_claims(case))


def claim(tx: Transaction, case: Case, proposal: Proposal) -> None:
    """Let a deletion, or the restrictions that an edit would bring, count while the case waits."""
    if proposal.kind != "delete" and not proposal.restrictions:
        return
    shelf = DELETION if proposal.kind == "delete" else RESTRICTION
    addresses = [(shelf, *each.row[1:4]) for each in proposal.before]
    for address in addresses:
        pending.add(tx, address, case.id, proposal.restrictions)
    tx.writes.save(_claims(case), addresses)


def _claims(case: Case) -> Address:
    return CLAIMS, EVERY_GRAPH, case.action["tenant"] or SHARED, case.id


def close(tx: Transaction, case: Case, state: str) -> None:
    """Its approvals are spent, and its text goes."""
    release(tx, case)
    case.state, case.content, case.present = state, None, None
    case.used = [review["review_id"] for review in case.reviews if review["approved"]]
    save(tx, case)


def forget(tx: Transaction, buried: Mapping[str, set[str]]) -> None:
    """Clear what cases may hold of deleted nodes: proposed text, and reviewers' words.

    `buried` has the marks of those nodes, by tenant.
    """
    everyones = set().union(*buried.values())
    tenants = None if SHARED in buried else [*buried, SHARED]
    stored = {row[:4]: row for row in tx.store.read([CASE], EVERY_GRAPH, tenants)}
    for row in (stored | tx.writes.rows(CASE)).values():
        case = Case(**body_of(row))
        reach = [everyones] if case.spans_tenants else [buried.get(t) for t in near(row.tenant)]
        if any(marks and not marks.isdisjoint(case.marks) for marks in reach):
            case.reviews = [review | {"reason": ""} for review in case.reviews]
            case.marks = []
            close(tx, case, APPLIED if case.state == APPLIED else WITHDRAWN)
