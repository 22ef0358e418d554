"""The actions that a profile calls for. The same store and clock give the same plan."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import NamedTuple

from phase_memory.changes import applying, proposals
from phase_memory.changes.proposals import Proposal
from phase_memory.formats.fields import read_archived, read_expiry, read_phase
from phase_memory.formats.layout import Found
from phase_memory.formats.values import comparable, read_field, read_time
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import Action, Case
from phase_memory.policy import review as rule
from phase_memory.policy.profile import Profile
from phase_memory.policy.review import TRIGGERS
from phase_memory.ports import Decision, Row
from phase_memory.recall.view import View
from phase_memory.store import ledger, records, snapshots
from phase_memory.store.nodes import Stored, is_safe_to_copy
from phase_memory.store.rows import CASE, EVERY_GRAPH, HOLD, NODE, ReadAhead, body_of
from phase_memory.store.transaction import Transaction
from phase_memory.store.write_set import WriteSet

_FILED_TOGETHER = 2000
_PAUSE = 0.005  # seconds, in which a writer of another process can get the lock

Locked = Callable[[], AbstractContextManager[Transaction]]


class _Node(NamedTuple):
    """What a plan must know of a node. Its record is read again if there is something to do."""

    row: Row
    is_archived: bool
    has_expired: bool
    due: str | None
    """The kind of action that its age calls for."""
    likeness: int | None
    """Equal for possible duplicates."""


class _Draft(NamedTuple):
    """A case that is to be filed, if its nodes and the ledger are still as the plan found them."""

    case: Case
    nodes: list[Row]
    known: Row | None


def plan_lifecycle(tx: Transaction, graph: str, locked: Locked) -> Outcome:
    """Those actions that need a review are put in the ledger, where reviewers find them.

    The plan is made without the store's lock, and filed in short steps once it is logged.
    """
    rows, withheld = _visible_rows(tx, graph)
    profile, diagnostics = tx.profile(graph), list[Diagnostic]()
    unreadable: list[tuple[str, str]] = []
    nodes = [_look_at(tx, profile, row, unreadable) for row in rows]
    diagnostics += _unreadable_times(tx, unreadable)
    always = _asks_review(tx.ask(MemoryOperation.LIFECYCLE_APPLY, graph))
    actions, status, drafts = [], {}, []
    planned = _propose(tx, profile, nodes, diagnostics)
    while batch := [*islice(planned, _FILED_TOGETHER // 4)]:
        ids = {id for each in batch for id in (each.id, *(old.row.id for old in each.before))}
        ahead = replace(
            tx, store=(store := ReadAhead(tx.store, tx.readable, ids)), writes=WriteSet(store)
        )
        for each in batch:
            case, status[each.id] = _assess(ahead, each, always)
            actions.append(each.action)
            if case:
                known = store.read([CASE], EVERY_GRAPH, [case.tenant], [case.id])
                drafts.append(
                    _Draft(case, [old.row for old in each.before], next(iter(known), None))
                )
    outcome = _outcome(tx, actions, status, {}, withheld, diagnostics)
    return outcome._replace(publish=partial(_file, drafts, graph, locked))


def file_plan(
    tx: Transaction,
    graph: str,
    planned: Sequence[Proposal],
    withheld: int,
    diagnostics: list[Diagnostic],
) -> Outcome:
    """A backend's, under the store's lock."""
    always, status = _asks_review(tx.ask(MemoryOperation.LIFECYCLE_APPLY, graph)), {}
    for each in planned:
        case, status[each.id] = _assess(tx, each, always)
        if case:
            ledger.save(tx, case)
    names = proposals.item_names(tx, (item for each in planned for item in each.items))
    return _outcome(tx, [each.action for each in planned], status, names, withheld, diagnostics)


def _outcome(
    tx: Transaction,
    actions: list[Action],
    status: dict[str, str],
    names: dict[str, str],
    withheld: int,
    diagnostics: list[Diagnostic],
) -> Outcome:
    applying.describe(tx, actions)
    data = {"actions": actions, "status": status, "withheld": withheld, "names": names}
    return Outcome(data, diagnostics, {"withheld": withheld})


def _visible_rows(tx: Transaction, graph: str) -> tuple[list[Row], int]:
    """The caller's own nodes that are shown and not held, and how many are withheld."""
    rows = snapshots.rows_in_scope(tx, graph)
    held = {row[2:4] for row in rows if row.shelf == HOLD}
    rows = [row for row in rows if row.shelf == NODE]
    verdicts = View(snapshots.index_rows(tx, graph, rows), tx.reader).verdicts()
    own = [at for at, row in enumerate(rows) if tx.all_tenants or row.tenant == tx.tenant]
    visible = [rows[at] for at in own if not verdicts[at] and rows[at][2:4] not in held]
    return visible, sum(1 for at in own if verdicts[at])


def _file(drafts: Sequence[_Draft], graph: str, locked: Locked) -> None:
    for start in range(0, len(drafts), _FILED_TOGETHER):
        time.sleep(_PAUSE if start else 0)
        batch = drafts[start : start + _FILED_TOGETHER]
        ids = {row.id for each in batch for row in each.nodes}
        with locked() as tx:
            present = {*tx.store.read([NODE], graph, tx.writable, ids)}
            cases = tx.store.read([CASE], EVERY_GRAPH, tx.writable, [d.case.id for d in batch])
            by_id = {row.id: row for row in cases}
            for case, nodes, known in batch:
                if present.issuperset(nodes) and by_id.get(case.id) == known:
                    ledger.save(tx, case)


def plan_profile(profile: Profile, active: Mapping[str, Sequence[str]]) -> Outcome:
    missing = [
        {"port": port, "name": name}
        for port, names in profile.stated["requires"].items()
        for name in names
        if name not in active[port]
    ]
    data = {
        "profile": records.plain(profile.stated, "profile"),
        "reviewed": [name for name in TRIGGERS if name in profile.reviewed],
        "unreviewed": [name for name in TRIGGERS if name not in profile.reviewed],
        "missing_adapters": missing,
    }
    notices = [
        {
            "code": "missing_adapter",
            **each,
            "message": f"the config has no {each['name']!r} among its {each['port']}",
        }
        for each in missing
    ]
    return Outcome(data, notices, {"missing_adapters": len(missing)})


def _look_at(
    tx: Transaction, profile: Profile, row: Row, unreadable: list[tuple[str, str]]
) -> _Node:
    found = records.PARSER.layout.find(record := body_of(row))
    try:
        list(_stated_times(found, ("created_at", "updated_at")))
    except InvalidInput as error:
        unreadable.append((row.id, str(error)))
    phase, touched, due = read_phase(found), _time(row, found, "updated_at", "created_at"), None
    if phase in ("fluid", "stabilized") and _is_older(tx, touched, profile.stale_after):
        due = profile.on_stale
    elif phase == "fluid" and _is_older(
        tx, _time(row, found, "created_at"), profile.stabilize_after
    ):
        due = "stabilize"
    if expiry := read_expiry(found):
        has_expired = expiry <= tx.now
    else:
        has_expired = phase == "ephemeral" and _is_older(
            tx, touched, profile.expire_ephemeral_after
        )
    may_merge = profile.compact_duplicates and phase != "rigid"
    likeness = hash(comparable(records.text_of(record))) if may_merge else None
    return _Node(row, read_archived(found), has_expired, due, likeness)


def _propose(
    tx: Transaction, profile: Profile, nodes: list[_Node], diagnostics: list[Diagnostic]
) -> Iterator[Proposal]:
    """Expiry goes first, then compaction, staleness and stabilizing. A node gets one of them."""
    taken: set[tuple[str, str]] = set()
    expire = proposals.delete if profile.on_expiry == "delete" else proposals.archive
    for row, is_archived, has_expired, _, _ in nodes:
        is_done = row[2:4] in taken or (is_archived and profile.on_expiry == "archive")
        if is_done or not has_expired:
            continue
        try:
            proposal = expire(tx, Stored.of(row))
        except Refusal as refusal:
            diagnostics.append({"code": refusal.code, "message": refusal.reason})
            taken.add(row[2:4])
        else:
            taken.update(stored.row[2:4] for stored in proposal.before)
            yield proposal
    live = [each for each in nodes if each.row[2:4] not in taken and not each.is_archived]
    alike: Counter[int | None] = Counter(
        each.likeness for each in live if each.likeness is not None
    )
    for twins in _duplicates(tx, [Stored.of(n.row) for n in live if alike[n.likeness] > 1]):
        taken.update(each.row[2:4] for each in twins)
        yield proposals.compact(tx, twins, None)
    for row, _, _, due, _ in live:
        if due is None or row[2:4] in taken:
            continue
        if due == "refresh":
            yield proposals.refresh(tx, Stored.of(row), None, renew=True)
        elif due == "stabilize":
            yield proposals.stabilize(tx, Stored.of(row))
        else:
            yield proposals.archive(tx, Stored.of(row))


def _is_older(tx: Transaction, since: datetime, limit: timedelta | None) -> bool:
    return limit is not None and tx.now - since >= limit


def _duplicates(tx: Transaction, nodes: Sequence[Stored]) -> list[list[Stored]]:
    """They must also last equally long, since a summary goes when any of its sources does."""
    groups = defaultdict(list)
    for each, likeness in zip(nodes, proposals.likenesses(tx, nodes), strict=True):
        node = each.node
        if is_safe_to_copy(tx, each.record):
            life = (node.expires_at, node.phase == "ephemeral")
            untagged = node.node_class._replace(tags=frozenset())
            groups[untagged, node.kind, life, likeness].append(each)
    return [twins for twins in groups.values() if len(twins) > 1]


def _time(row: Row, found: Found, *fields: str) -> datetime:
    """The first that it states. One that cannot be read may be later than the next in line."""
    with suppress(InvalidInput):
        for stated in _stated_times(found, fields):
            return stated
    return datetime.fromtimestamp(row.stored_at, UTC)


def _stated_times(found: Found, fields: Sequence[str]) -> Iterator[datetime]:
    stated = ((field, value) for field in fields for _, value in found.get(field, ()))
    return filter(None, (read_field(read_time, value, field) for field, value in stated))


def _unreadable_times(tx: Transaction, unreadable: list[tuple[str, str]]) -> list[Diagnostic]:
    if not unreadable:
        return []
    id, problem = unreadable[0]
    effect = f"nodes with such a time ({len(unreadable):,}) count from when they were stored"
    return [{"code": "unreadable_time", "message": f"{tx.name(id)}: {problem}; {effect}"}]


def _asks_review(answers: Sequence[Decision]) -> bool:
    return any("review" in answer.obligations for answer in answers)


def _assess(tx: Transaction, proposal: Proposal, always: bool) -> tuple[Case | None, str]:
    """Its case, if it needs a review; and `ready`, or where that review stands."""
    answers = [a for op, on in applying.questions(proposal) for a in tx.ask(op, proposal.graph, on)]
    case, _ = applying.assess(tx, proposal, gateway_asks=always or _asks_review(answers))
    if not case.reasons:
        return None, "rejected" if rule.is_rejected(case, tx.review_rules) else "ready"
    case.requesters = case.requesters or [tx.actor]
    return case, rule.status(case, tx.review_context)
