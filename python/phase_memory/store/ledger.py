"""The ledger: a case for each action that has needed a review, with its requesters and reviews.

A case refers to nodes only through its action, so it serves a backend as it serves ours.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from heapq import merge

from phase_memory.formats.json_text import dump_json, mend_text
from phase_memory.model.errors import InvalidInput, NotFound
from phase_memory.model.node import Source
from phase_memory.model.review import APPLIED, ERASE_SUBJECT, STATES, WITHDRAWN, Case
from phase_memory.policy.review import counts_while_waiting
from phase_memory.ports import Address
from phase_memory.store import erasures, pending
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
from phase_memory.store.transaction import Transaction, with_shared

_WAITING = (HOLD, DELETION, RESTRICTION)
_ABBREVIATION = re.compile(r"(?:action:)?([0-9a-f]{4,64})")
_MARKS = re.compile(rb'"marks":\[([^]]*)')


def load(tx: Transaction, id: str, tenant: str) -> Case | None:
    body = tx.writes.load((CASE, EVERY_GRAPH, tenant, id))
    return None if body is None else Case(**body)


def save(tx: Transaction, case: Case) -> None:
    case.position = case.position or tx.writes.positions()
    address = (CASE, EVERY_GRAPH, case.tenant, case.id)
    tx.writes.save(address, vars(case), case.position, case.state)


def cases(
    tx: Transaction, states: Collection[str] = STATES, ids: Collection[str] | None = None
) -> list[Case]:
    """Those in the caller's scope, oldest first."""
    skip = {*STATES} - {*states}
    rows = tx.store.read([CASE], EVERY_GRAPH, tx.writable, ids, skip)
    found = (Case(**body_of(row)) for row in rows if row.group in states)
    return [case for case in found if is_in_scope(tx, case)]


def is_in_scope(tx: Transaction, case: Case) -> bool:
    return tx.all_tenants or (case.tenant == tx.tenant and not case.spans_tenants)


def in_order(
    tx: Transaction,
    states: Collection[str],
    after: int = 0,
    *,
    page: int | None,
    naming: Sequence[str] = (),
) -> Iterator[Case]:
    """As `cases`, from a position on. With `page`, they are read only as they are needed.

    The store may pass over those in which one of the strings in `naming` appears nowhere.
    """
    if page is None or not tx.store.has_queue:
        return (case for case in cases(tx, states) if case.position > after)
    tenant = None if tx.all_tenants else tx.tenant
    parts = [dump_json(mend_text(name)) for name in naming]
    queues = (tx.store.queue(state, tenant, after, page, parts) for state in states)
    found = (Case(**body_of(row)) for row in merge(*queues, key=lambda row: row.position))
    return (case for case in found if is_in_scope(tx, case))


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


def hold(tx: Transaction, case: Case, held: Iterable[Stored]) -> None:
    """Keep nodes out of recall until the case is decided."""
    hold_at(tx, case, (each.row[1:4] for each in held))


def hold_at(tx: Transaction, case: Case, places: Iterable[tuple[str, str, str]]) -> None:
    for graph, tenant, id in places if counts_while_waiting(case) else ():
        address = (HOLD, graph, tenant, id)
        if case.holder not in (holders := tx.writes.load(address) or []):
            tx.writes.save(address, [*holders, case.holder])
            case.holds.append([tenant, id] if case.action["graph_id"] else [graph, tenant, id])


def lift(tx: Transaction, place: tuple[str, str, str], holders: Collection[str]) -> None:
    address = (HOLD, *place)
    if others := [each for each in tx.writes.load(address) or [] if each not in holders]:
        tx.writes.save(address, others)
    else:
        tx.writes.remove(address)


def release(tx: Transaction, case: Case) -> None:
    if case.action["kind"] == ERASE_SUBJECT:
        erasures.end(tx.writes, case.id)
    for place in case.held:
        lift(tx, place, [case.holder])
    case.holds = []
    for address in tx.writes.load(_claims(case)) or ():
        pending.remove(tx, tuple(address), case.id)
        tx.writes.remove(_claims(case))


def claim(
    tx: Transaction, case: Case, addresses: Sequence[Address], sources: Sequence[Source] = ()
) -> None:
    """Let a deletion, or the restrictions that an edit would bring, count while the case waits."""
    if not counts_while_waiting(case):
        return
    for address in addresses:
        pending.add(tx, address, case.id, sources)
    tx.writes.save(_claims(case), addresses)


def ahead(
    tx: Transaction, graph: str, tenants: Sequence[str], ids: Collection[str]
) -> tuple[dict[str, set[str]], set[str]]:
    """By id, the deletions that wait on these nodes, and the changes of restrictions that do.

    A deletion that the actor alone has asked for is not ahead of its writes.
    """
    deletions: dict[str, set[str]] = defaultdict(set)
    restrictions: set[str] = set()
    for row in tx.store.read(_WAITING, graph, tenants, ids):
        (restrictions if row.shelf == RESTRICTION else deletions[row.id]).update(body_of(row))
    waiting = cases(tx, ids=set[str]().union(*deletions.values()))
    own = {case.id for case in waiting if case.requesters == [tx.actor]}
    return {id: each - own for id, each in deletions.items() if each - own}, restrictions


def claimed(tx: Transaction, graph: str, ids: Collection[str]) -> set[str]:
    """Those of these ids for which `ahead` may find something, for any tenant in scope."""
    return {row.id for row in tx.store.read(_WAITING, graph, tx.readable, ids)}


def _claims(case: Case) -> Address:
    return CLAIMS, EVERY_GRAPH, case.tenant, case.id


def close(tx: Transaction, case: Case, state: str) -> None:
    """Its approvals are spent, and its text goes."""
    release(tx, case)
    case.state, case.content, case.present, case.links = state, None, None, None
    case.used = [review["review_id"] for review in case.reviews if review["approved"]]
    save(tx, case)


def forget(tx: Transaction, tombstoned: Mapping[str, set[str]]) -> list[Case]:
    """Clear what cases may hold of deleted nodes: proposed text, and reviewers' words.

    `tombstoned` has the digests of those nodes, by tenant. Returns the cases that may have been
    among them, as they are committed.
    """
    everyones = set().union(*tombstoned.values())
    tenants = None if SHARED in tombstoned else [*tombstoned, SHARED]
    quoted = {f'"{mark}"'.encode() for mark in everyones}

    def pick(bodies: Sequence[bytes]) -> list[int]:
        """Parsing every case would take far longer."""
        listed = (b",".join(_MARKS.findall(body)).split(b",") for body in bodies)
        return [at for at, marks in enumerate(listed) if not quoted.isdisjoint(marks)]

    stored = {row[:4]: row for row in tx.store.search([CASE], pick, tenants)}
    for row in (stored | tx.writes.rows(CASE)).values():
        case = Case(**body_of(row))
        reach = (
            [everyones]
            if case.spans_tenants
            else [tombstoned.get(t) for t in with_shared(row.tenant)]
        )
        if any(marks and not marks.isdisjoint(case.marks) for marks in reach):
            case.reviews = [review | {"reason": ""} for review in case.reviews]
            case.marks = []
            close(tx, case, APPLIED if case.state == APPLIED else WITHDRAWN)
    return [Case(**body_of(row)) for row in stored.values()]
