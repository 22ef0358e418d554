"""The actions that a profile calls for. The same store and clock give the same plan."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import NamedTuple

from phase_memory.changes import applying, proposals
from phase_memory.changes.plan_status import Draft, Plan, Step, propose
from phase_memory.changes.proposals import Proposal
from phase_memory.formats.fields import read_archived, read_expiry, read_phase
from phase_memory.formats.layout import Found
from phase_memory.formats.values import comparable, read_field, read_time
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import NodeClass
from phase_memory.policy.profile import Profile
from phase_memory.policy.review import TRIGGERS
from phase_memory.ports import Row
from phase_memory.recall.view import View
from phase_memory.store import ledger, records, snapshots
from phase_memory.store.nodes import Stored, digest_of, is_safe_to_copy
from phase_memory.store.rows import CASE, EVERY_GRAPH, HOLD, NODE, body_of
from phase_memory.store.transaction import Transaction

_ASSESSED_TOGETHER, _FILED_TOGETHER = 500, 2000
_PAUSE = 0.005  # seconds, in which a writer of another process can get the lock

Locked = Callable[[], AbstractContextManager[Transaction]]


class _Node(NamedTuple):
    """What a plan must know of a node. Its record is read again for any action but a `Step`."""

    row: Row
    is_archived: bool
    has_expired: bool
    due: str | None
    """The kind of action that its age calls for."""
    likeness: int | None
    """Equal for possible duplicates."""
    phase: str
    node_class: NodeClass | None
    """If that is all that its verdict depends on."""
    digest: str
    """Empty if no `Step` can come of it."""


def plan_lifecycle(tx: Transaction, graph: str, locked: Locked) -> Outcome:
    """Those actions that need a review are put in the ledger, where reviewers find them.

    The plan is made without the store's lock, and filed in short steps once it is logged.
    """
    rows, classes, withheld = _visible_rows(tx, graph)
    profile, diagnostics = tx.profile(graph), list[Diagnostic]()
    unreadable: list[tuple[str, str]] = []
    nodes = [_look_at(tx, profile, *each, unreadable) for each in zip(rows, classes, strict=True)]
    diagnostics += _unreadable_times(tx, unreadable)
    plan = Plan(tx, graph)
    planned = _propose(tx, profile, nodes, diagnostics)
    while batch := [*islice(planned, _ASSESSED_TOGETHER)]:
        plan.add_batch(batch)
    outcome = _outcome(tx, plan, {}, withheld, diagnostics)
    return outcome._replace(publish=partial(_file, plan.drafts, graph, locked))


def file_plan(
    tx: Transaction,
    graph: str,
    planned: Sequence[Proposal],
    withheld: int,
    diagnostics: list[Diagnostic],
) -> Outcome:
    """A backend's, under the store's lock."""
    plan = Plan(tx, graph)
    for each in planned:
        if case := plan.add(each):
            ledger.save(tx, case)
    names = proposals.item_names(tx, (item for each in planned for item in each.items))
    return _outcome(tx, plan, names, withheld, diagnostics)


def _outcome(
    tx: Transaction, plan: Plan, names: dict[str, str], withheld: int, diagnostics: list[Diagnostic]
) -> Outcome:
    applying.describe(tx, plan.actions)
    data = {"actions": plan.actions, "status": plan.status, "withheld": withheld, "names": names}
    return Outcome(data, diagnostics, {"withheld": withheld})


def _visible_rows(tx: Transaction, graph: str) -> tuple[list[Row], list[NodeClass | None], int]:
    """The caller's own nodes that are shown and not held, and how many are withheld.

    Each comes with its class, unless it has sources or a classifier's labels.
    """
    rows = snapshots.rows_in_scope(tx, graph)
    held = {row[2:4] for row in rows if row.shelf == HOLD}
    rows = [row for row in rows if row.shelf == NODE]
    index = snapshots.index_rows(tx, graph, rows)
    verdicts = View(index, tx.reader).verdicts()
    own = [at for at, row in enumerate(rows) if tx.all_tenants or row.tenant == tx.tenant]
    visible = [at for at in own if not verdicts[at] and rows[at][2:4] not in held]
    unusual = {*index.linked, *index.labels}
    classes = [None if at in unusual else index.classes[index.class_numbers[at]] for at in visible]
    return [rows[at] for at in visible], classes, sum(1 for at in own if verdicts[at])


def _file(drafts: Sequence[Draft], graph: str, locked: Locked) -> None:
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
    tx: Transaction,
    profile: Profile,
    row: Row,
    node_class: NodeClass | None,
    unreadable: list[tuple[str, str]],
) -> _Node:
    found = records.PARSER.layout.find(record := body_of(row))
    created, touched = _times(row, found, unreadable)
    phase, due = read_phase(found), None
    if phase in ("fluid", "stabilized") and _is_older(tx, touched, profile.stale_after):
        due = profile.on_stale
    elif phase == "fluid" and _is_older(tx, created, profile.stabilize_after):
        due = "stabilize"
    if expiry := read_expiry(found):
        has_expired = expiry <= tx.now
    else:
        has_expired = phase == "ephemeral" and _is_older(
            tx, touched, profile.expire_ephemeral_after
        )
    may_merge = profile.compact_duplicates and phase != "rigid"
    likeness = hash(comparable(records.text_of(record))) if may_merge else None
    is_archived = read_archived(found)
    may_get_step = node_class and (due or has_expired) and not is_archived
    digest = digest_of(tx.release.key, row, record) if may_get_step else ""
    return _Node(row, is_archived, has_expired, due, likeness, phase, node_class, digest)


def _propose(
    tx: Transaction, profile: Profile, nodes: list[_Node], diagnostics: list[Diagnostic]
) -> Iterator[Proposal | Step]:
    """Expiry goes first, then compaction, staleness and stabilizing. A node gets one of them."""
    taken: set[tuple[str, str]] = set()
    for node in (each for each in nodes if each.has_expired):
        row = node.row
        if row[2:4] in taken:
            continue
        if profile.on_expiry == "archive":
            if not node.is_archived:
                taken.add(row[2:4])
                yield _on_one(tx, "archive", node)
            continue
        try:
            proposal = proposals.delete(tx, Stored.of(row))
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
    for node in live:
        if node.due and node.row[2:4] not in taken:
            yield _on_one(tx, node.due, node)


def _on_one(tx: Transaction, kind: str, node: _Node) -> Proposal | Step:
    if node.node_class is None:
        return propose(tx, kind, node.row)
    return Step(kind, node.row, node.phase, node.node_class, node.digest)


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


def _times(row: Row, found: Found, unreadable: list[tuple[str, str]]) -> tuple[datetime, datetime]:
    """When it was created, and when it was last touched.

    A time that cannot be read may be later than the next in line, so it counts as when the node
    was stored.
    """
    stored_at = datetime.fromtimestamp(row.stored_at, UTC)
    first: dict[str, datetime] = {}
    problems = []
    for field in ("created_at", "updated_at"):
        for _, value in found.get(field, ()):
            try:
                if stated := read_field(read_time, value, field):
                    first.setdefault(field, stated)
            except InvalidInput as error:
                first.setdefault(field, stored_at)
                problems.append(str(error))
    if problems:
        unreadable.append((row.id, problems[0]))
    created = first.get("created_at", stored_at)
    return created, first.get("updated_at", created)


def _unreadable_times(tx: Transaction, unreadable: list[tuple[str, str]]) -> list[Diagnostic]:
    if not unreadable:
        return []
    id, problem = unreadable[0]
    effect = f"nodes with such a time ({len(unreadable):,}) count from when they were stored"
    return [{"code": "unreadable_time", "message": f"{tx.name(id)}: {problem}; {effect}"}]
