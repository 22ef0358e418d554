"""The actions that a profile calls for. The same store and clock give the same plan."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from phase_memory.changes import applying, proposals
from phase_memory.changes.proposals import Proposal
from phase_memory.formats.values import read_field, read_time
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy import review as rule
from phase_memory.policy.profile import Profile
from phase_memory.policy.review import TRIGGERS
from phase_memory.ports import Decision
from phase_memory.recall.view import View
from phase_memory.store import ledger, records, snapshots
from phase_memory.store.nodes import Stored, is_safe_to_copy
from phase_memory.store.rows import HOLD, NODE
from phase_memory.store.transaction import Transaction


def plan_lifecycle(tx: Transaction, graph: str) -> Outcome:
    """Those actions that need a review are put in the ledger, where reviewers find them."""
    rows = snapshots.rows_in_scope(tx, graph)
    held = {row[2:4] for row in rows if row.shelf == HOLD}
    rows = [row for row in rows if row.shelf == NODE]
    verdicts = View(snapshots.index_rows(tx, graph, rows), tx.reader).verdicts()
    own = [at for at, row in enumerate(rows) if tx.all_tenants or row.tenant == tx.tenant]
    visible = [Stored.of(rows[at]) for at in own if not verdicts[at] and rows[at][2:4] not in held]
    diagnostics = _unreadable_times(tx, visible)
    planned = list(_propose(tx, tx.profile(graph), visible, diagnostics))
    return file_plan(tx, graph, planned, sum(1 for at in own if verdicts[at]), diagnostics)


def file_plan(
    tx: Transaction,
    graph: str,
    planned: Sequence[Proposal],
    withheld: int,
    diagnostics: list[Diagnostic],
) -> Outcome:
    always = _asks_review(tx.ask(MemoryOperation.LIFECYCLE_APPLY, graph))
    status = {each.id: _file(tx, each, always) for each in planned}
    applying.describe(tx, actions := [each.action for each in planned])
    names = proposals.item_names(tx, (item for each in planned for item in each.items))
    data = {"actions": actions, "status": status, "withheld": withheld, "names": names}
    return Outcome(data, diagnostics, {"withheld": withheld})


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


def _propose(
    tx: Transaction, profile: Profile, nodes: list[Stored], diagnostics: list[Diagnostic]
) -> Iterator[Proposal]:
    """Expiry goes first, then compaction, staleness and stabilizing. A node gets one of them."""
    taken: set[tuple[str, str]] = set()
    expire = proposals.delete if profile.on_expiry == "delete" else proposals.archive
    for each in nodes:
        is_done = each.row[2:4] in taken or (each.node.archived and profile.on_expiry == "archive")
        if is_done or not _has_expired(tx, profile, each):
            continue
        try:
            proposal = expire(tx, each)
        except Refusal as refusal:
            diagnostics.append({"code": refusal.code, "message": refusal.reason})
            taken.add(each.row[2:4])
        else:
            taken.update(stored.row[2:4] for stored in proposal.before)
            yield proposal
    live = [each for each in nodes if each.row[2:4] not in taken and not each.node.archived]
    for twins in _duplicates(tx, live) if profile.compact_duplicates else ():
        taken.update(each.row[2:4] for each in twins)
        yield proposals.compact(tx, twins, None)
    for each in live:
        if each.row[2:4] in taken or each.node.phase not in ("fluid", "stabilized"):
            continue
        is_stale = _is_older(tx, _touched(each), profile.stale_after)
        if is_stale and profile.on_stale == "refresh":
            yield proposals.refresh(tx, each, None, renew=True)
        elif is_stale:
            yield proposals.archive(tx, each)
        elif each.node.phase == "fluid" and _is_older(tx, _created(each), profile.stabilize_after):
            yield proposals.stabilize(tx, each)


def _has_expired(tx: Transaction, profile: Profile, stored: Stored) -> bool:
    if stored.node.expires_at:
        return stored.node.expires_at <= tx.now
    limit = profile.expire_ephemeral_after
    return stored.node.phase == "ephemeral" and _is_older(tx, _touched(stored), limit)


def _is_older(tx: Transaction, time: datetime, limit: timedelta | None) -> bool:
    return limit is not None and tx.now - time >= limit


def _duplicates(tx: Transaction, nodes: Sequence[Stored]) -> list[list[Stored]]:
    """They must also last equally long, since a summary goes when any of its sources does."""
    groups = defaultdict(list)
    for each, likeness in zip(nodes, proposals.likenesses(tx, nodes), strict=True):
        node = each.node
        if node.phase != "rigid" and is_safe_to_copy(tx, each.record):
            life = (node.expires_at, node.phase == "ephemeral")
            untagged = node.node_class._replace(tags=frozenset())
            groups[untagged, node.kind, life, likeness].append(each)
    return [twins for twins in groups.values() if len(twins) > 1]


def _created(stored: Stored) -> datetime:
    return _time(stored, "created_at")


def _touched(stored: Stored) -> datetime:
    return _time(stored, "updated_at", "created_at")


def _time(stored: Stored, *fields: str) -> datetime:
    """The first that it states. One that cannot be read may be later than the next in line."""
    with suppress(InvalidInput):
        for time in _stated_times(stored, fields):
            return time
    return datetime.fromtimestamp(stored.row.stored_at, UTC)


def _stated_times(stored: Stored, fields: Sequence[str]) -> Iterator[datetime]:
    found = records.PARSER.layout.find(stored.record)
    stated = ((field, value) for field in fields for _, value in found.get(field, ()))
    return filter(None, (read_field(read_time, value, field) for field, value in stated))


def _unreadable_times(tx: Transaction, nodes: Sequence[Stored]) -> list[Diagnostic]:
    unreadable = []
    for each in nodes:
        try:
            list(_stated_times(each, ("created_at", "updated_at")))
        except InvalidInput as error:
            unreadable.append((each.node.id, str(error)))
    if not unreadable:
        return []
    id, problem = unreadable[0]
    effect = f"nodes with such a time ({len(unreadable):,}) count from when they were stored"
    return [{"code": "unreadable_time", "message": f"{tx.name(id)}: {problem}; {effect}"}]


def _asks_review(answers: Sequence[Decision]) -> bool:
    return any("review" in answer.obligations for answer in answers)


def _file(tx: Transaction, proposal: Proposal, always: bool) -> str:
    """Returns `ready`, or where the action's review stands."""
    answers = [a for op, on in applying.questions(proposal) for a in tx.ask(op, proposal.graph, on)]
    case, _ = applying.assess(tx, proposal, gateway_asks=always or _asks_review(answers))
    if not case.reasons:
        return "rejected" if rule.is_rejected(case, tx.review_rules) else "ready"
    case.requesters = case.requesters or [tx.actor]
    ledger.save(tx, case)
    return rule.status(case, tx.review_context)
