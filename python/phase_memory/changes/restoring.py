"""Going on from a store that is behind its log, without undoing an erasure, a hold or a review.

The log holds no text, so what was written or edited since stays lost.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from phase_memory.audit.query import Entry
from phase_memory.changes import erasure, proposals
from phase_memory.digest import action_id
from phase_memory.formats.values import write_time
from phase_memory.model.envelope import Outcome
from phase_memory.model.node import Source
from phase_memory.model.review import APPLIED, OPEN, REJECTED, WITHDRAWN, Case
from phase_memory.ports import Address, Row
from phase_memory.store import erasures, ledger, nodes, pending, runs, tombstones
from phase_memory.store.bookmarks import LOST_RESTRICTION
from phase_memory.store.erasures import ENDED, STARTED, Erasure
from phase_memory.store.item_records import ItemRecords
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import (
    CASE,
    CLAIMS,
    DELETION,
    EVERY_GRAPH,
    NODE,
    ORIGIN,
    RESTRICTION,
    SHARED,
    STAMP,
    TOMBSTONE,
    body_of,
)
from phase_memory.store.transaction import Transaction

Logged = dict[str, Any]
"""A case as an event tells it: action, state, requesters, reasons, holds, claims, approvals."""

_WRITES = ("add", "refresh")
_LOST_RESTRICTION = Source("a restriction that was lost in a restore", ())
"""The log does not say which it was. No node has this id, so nobody can read what it restricts."""


def accept_store(tx: Transaction, missed: Sequence[Entry]) -> Outcome:
    # The store is accepted as a whole, even under a config that fixes the tenant.
    context = tx.request.context._replace(tenant=None, all_tenants=True)
    tx = replace(tx, request=tx.request._replace(context=context))
    early = _EarlyEvents(tx)
    logged: dict[str, Logged] = {}
    untrusted: dict[str, list[str]] = defaultdict(list)
    lifted: set[tuple[str, str]] = set()
    for entry in missed:
        for tenant, digests in (entry.get("details", "store", "tombstones") or {}).items():
            for digest in digests:
                _add_tombstone(tx, tenant, digest)
                lifted.discard((tenant, digest))
        lifted.update((t, digest) for t, digest in entry.get("details", "store", "lifted") or ())
        if sources := entry.items("details", "sources"):
            for run in (entry.text("details", "run"), *entry.items("details", "outer_runs")):
                untrusted[run] += sources
        is_early = not entry.get("details", "store")
        cases = early.cases(entry) if is_early else entry.items("details", "store", "cases")
        for each in cases:
            id = each["action"]["id"]
            earlier = logged.get(id, {})
            logged[id] = each | {
                "approvals": [*earlier.get("approvals", ()), *each["approvals"]],
                "claims": each.get("claims") or earlier.get("claims", ()),
            }
    for row in (r for run, each in untrusted.items() for r in runs.marked(tx.store, [run], each)):
        tx.writes.put(row)
    deleted = _erase_tombstoned(tx)
    for tenant, digest in lifted:  # of a backend's items that a review has let back in
        tx.writes.remove((TOMBSTONE, EVERY_GRAPH, tenant, digest))
    held = [id for each in logged.values() for id in _restore_case(tx, each)]
    _reopen_erasures(tx, missed)
    if tx.store.retains:
        tx.about["kept"] = tx.store.retains
    details = {"accepted": True, "missed": len(missed), "deleted": deleted, "held": held}
    receipt = {"deleted": deleted, "erased": False, "kept": tx.store.retains}
    return Outcome(details | {"receipts": [receipt]}, [], details | {"nodes": deleted})


def _reopen_erasures(tx: Transaction, missed: Sequence[Entry]) -> None:
    """One that had begun is marked for its replay, and one that was waiting waits again."""
    stored, found = (
        {each.action_id: each for each in erasures.every(tx.store)},
        dict[str, Erasure](),
    )
    for entry in missed:
        written = [*entry.items("details", "created")]
        for action in entry.records("details", "actions"):
            is_applied = action["id"] in entry.items("details", "applied")
            written += action["nodes"] if is_applied and action["kind"] in _WRITES else ()
        for earlier in found.values() if written else ():
            if earlier.replay is not None and earlier.state == ENDED:
                earlier.replay.setdefault(entry.text("graph_id"), []).extend(written)
        for stated in entry.records("details", "store", "erasures"):
            id = stated["action_id"]
            known = found.get(id) or stored.get(id) or Erasure(**stated)
            is_under_way = STARTED in (known.state, stated["state"])
            found[id] = replace(known, **stated, replay={} if is_under_way else known.replay)
    for each in found.values():
        case = ledger.load(tx, each.action_id, SHARED)
        if case and proposals.rebuild(tx, case.action, {"marks": each.marks}, None).id != case.id:
            # Its digests are of a lost key. A replay would find nobody, and certify that.
            ledger.close(tx, case, WITHDRAWN)
            continue
        if each.replay is not None:
            each.state, each.stores = STARTED, {}
        elif each.state == ENDED:
            each.plain = {}
        if each.state != ENDED and case:
            case.state, case.content, case.spans_tenants = OPEN, {"marks": each.marks}, True
            ledger.save(tx, case)
        erasures.save(tx.writes, each)


def _add_tombstone(tx: Transaction, tenant: str, digest: str) -> None:
    tx.writes.put(Row(TOMBSTONE, EVERY_GRAPH, tenant, digest, b""))


def _graphs(tx: Transaction) -> list[str]:
    return sorted({row.graph for row in tx.store.read([STAMP], None, None)})


def _erase_tombstoned(tx: Transaction) -> list[str]:
    """Erase the nodes that the write set has tombstones of, and what was made from them."""
    tombstoned, key = erasure.new_tombstones(tx), tx.release.key
    doomed: dict[Address, Stored] = {}
    graphs = _graphs(tx) if tombstoned else []
    for graph in graphs:
        groups = tx.store.groups(NODE, graph, [*tombstoned])
        for row in tx.store.read([NODE], graph, [*tombstoned], None, groups):
            is_tombstoned = tombstones.id_digest(key, graph, row.id) in tombstoned[row.tenant]
            if is_tombstoned and row.address not in doomed:
                (root,) = nodes.lookup(tx, graph, [row.tenant], [row.id])
                doomed |= {s.row.address: s for s in erasure.with_descendants(tx, root)}
    erasure.erase(tx, [*doomed.values()])
    for row in tx.store.read([ORIGIN], None, [*tombstoned]) if tombstoned else ():
        if tombstones.id_digest(key, row.graph, row.id) in tombstoned[row.tenant]:
            ItemRecords(tx, row.graph, [row[1:4]]).erase(row[1:4])
    ledger.forget(tx, erasure.new_tombstones(tx))
    by_scope = defaultdict(list)
    for _, graph, tenant, id in doomed:
        by_scope[graph, tenant].append(id)
    for (graph, tenant), ids in by_scope.items():
        tx.remember(graph, tenant, "delete", nodes=tx.pseudonymize(ids), reviewers=[])
    return tx.pseudonymize(id for _, _, _, id in doomed)


def _restore_case(tx: Transaction, logged: Logged) -> list[str]:
    """Its approvals count as spent, and a deletion that waits holds its nodes. Returns those."""
    action = logged["action"]
    tenant = action["tenant"] or SHARED
    is_stand_in = action["parameters"] == LOST_RESTRICTION
    if is_stand_in and not nodes.resolve(tx, action["graph_id"], [tenant], action["nodes"]):
        return []  # the node was lost along with its restriction
    known = ledger.load(tx, action["id"], tenant)
    case = known or Case(action, requested_at=write_time(tx.now))
    case.requesters = list(dict.fromkeys([*case.requesters, *logged["requesters"]]))
    case.reasons, case.planned = logged["reasons"] or case.reasons, not case.requesters
    approvals = [review["review_id"] for review in case.reviews if review["approved"]]
    spent = list(dict.fromkeys([*case.used, *approvals, *logged["approvals"]]))
    is_deletion = action["kind"] == "delete"
    stands = logged["state"] in (OPEN, APPLIED)
    restricted = _claim(tx, case, logged, RESTRICTION) if stands and not is_deletion else []
    if restricted:
        case.state = OPEN
    elif logged["state"] == OPEN and action["kind"] in ("delete", "undo"):
        case.state = OPEN
        _hold(tx, case, logged["holds"])
        _claim(tx, case, logged, DELETION)
    elif logged["state"] == APPLIED:
        # Only a deletion is applied anew. Any other action can be asked for again.
        ledger.close(tx, case, APPLIED if is_deletion else WITHDRAWN)
    elif logged["state"] != OPEN or not known:
        ledger.close(tx, case, WITHDRAWN)
    case.used = spent
    ledger.save(tx, case)
    return tx.pseudonymize([*restricted, *(id for *_, id in case.holds)])


def _hold(tx: Transaction, case: Case, holds: Sequence[Sequence[str]]) -> None:
    for graph, tenant, name in replace(case, holds=[*map(list, holds)]).held:
        id = _real_id(tx, graph, tenant, name)
        ledger.hold_at(tx, case, [(graph, tenant, id)])
        if case.action["kind"] == "delete":
            case.marks = sorted({*case.marks, tombstones.id_digest(tx.release.key, graph, id)})


def _claim(tx: Transaction, case: Case, logged: Logged, row_type: str) -> list[str]:
    """Let the case's deletion or restriction count again while it waits. Returns its nodes."""
    graph = case.action["graph_id"]
    address = (CLAIMS, EVERY_GRAPH, case.action["tenant"] or SHARED, case.id)
    claimed = tx.writes.load(address) or []
    if logged["claims"] and not claimed:
        tombstoned = erasure.new_tombstones(tx)
        sources = [_LOST_RESTRICTION] if row_type == RESTRICTION else []
        for tenant, name in logged["claims"]:
            id = _real_id(tx, graph, tenant, name)
            digest = tombstones.id_digest(tx.release.key, graph, id)
            if digest not in tombstoned.get(tenant, ()):
                pending.add(tx, (row_type, graph, tenant, id), case.id, sources)
                claimed.append([row_type, graph, tenant, id])
                case.marks = sorted({*case.marks, digest})
    if claimed:
        tx.writes.save(address, claimed)
    return [id for _, _, _, id in claimed]


def _real_id(tx: Transaction, graph: str, tenant: str, name: str) -> str:
    found = nodes.resolve(tx, graph, [tenant], [name])
    return found[0].node.id if found else name  # a wrapped store's item is no row of ours


class _EarlyEvents:
    """Reads the events of releases up to 0.2.0, which give an action's id, kind and nodes only."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        stored = tx.store.read([CASE], tenants=None)
        self._cases = {row.id: Case(**body_of(row)) for row in stored}
        self._stand_ins: dict[str, list[Logged]] = defaultdict(list)

    def cases(self, entry: Entry) -> Iterator[Logged]:
        """Deletions that were applied also leave their tombstones in the write set."""
        review = entry.text("details", "review_id")
        approvals = [review] if review else entry.items("details", "reviews")
        for listed in entry.items("details", "actions"):
            id, is_deletion = listed["id"], listed["kind"] == "delete"
            is_applied = id in entry.items("details", "applied")
            is_rejected = entry.get("details", "approved") is False
            case = self._cases.get(id)
            action = case.action if case else self._action(entry, listed)
            if is_applied or is_rejected:
                state = APPLIED if is_applied else REJECTED
                yield from (each | {"state": state} for each in self._stand_ins.pop(id, ()))
                if case or approvals:
                    yield _logged(action, state, approvals=approvals)
                if is_applied and is_deletion:
                    yield from self._delete(entry, action, case)
            elif review and self._stand_ins[id]:
                yield from (each | {"approvals": approvals} for each in self._stand_ins[id])
            elif review:
                yield _logged(action, OPEN if case else WITHDRAWN, approvals=approvals)
            elif is_deletion and id in entry.items("details", "pending"):
                self._stand_ins[id] += self._requests(entry, action, case)
                yield from self._stand_ins[id]

    def _delete(self, entry: Entry, action: dict[str, Any], case: Case | None) -> Iterator[Logged]:
        """Where the event leaves it open which node was meant, each one is held for a review."""
        tx, key = self._tx, self._tx.release.key
        graph, tenant = action["graph_id"], action["tenant"] or SHARED
        found = self._candidates(entry, action, case)
        meant = [each for each in found if proposals.delete(tx, each).id == action["id"]]
        is_certain = case or (graph and not _for_all_tenants(entry))
        if is_certain:
            for id in action["nodes"]:
                _add_tombstone(tx, tenant, tombstones.id_digest(key, graph, id))
        if case and case.present:
            _add_tombstone(tx, tenant, tombstones.text_digest(key, case.present))
        if is_certain or meant:
            for row in (each.row for each in meant or found):
                _add_tombstone(tx, row.tenant, tombstones.id_digest(key, row.graph, row.id))
        else:
            yield from (self._request(entry, each) for each in found)

    def _requests(self, entry: Entry, action: dict[str, Any], case: Case | None) -> list[Logged]:
        if found := self._candidates(entry, action, case):
            requests = [self._request(entry, each) for each in found]
            return [each for each in requests if each["action"]["id"] == action["id"]] or requests
        if not action["graph_id"]:
            return []
        # Its own id is kept free for the real action, which this one has too little to stand for.
        stand_in = action if case else action | {"id": action_id(action)}
        holds = [[action["tenant"] or SHARED, id] for id in action["nodes"]]
        return [_logged(stand_in, OPEN, holds=holds, requesters=[entry.text("actor")])]

    def _request(self, entry: Entry, root: Stored) -> Logged:
        proposal = proposals.delete(self._tx, root)
        holds = [[each.row.tenant, each.node.id] for each in proposal.before]
        return _logged(proposal.action, OPEN, holds=holds, requesters=[entry.text("actor")])

    def _candidates(self, entry: Entry, action: dict[str, Any], case: Case | None) -> list[Stored]:
        """The stored nodes that the first of a deletion's ids may mean. The rest derive from it."""
        tx = self._tx
        tenants = None if _for_all_tenants(entry) and not case else [action["tenant"] or SHARED]
        graphs = [action["graph_id"]] if action["graph_id"] else _graphs(tx)
        return [s for g in graphs for s in nodes.resolve(tx, g, tenants, action["nodes"][:1])]

    def _action(self, entry: Entry, listed: dict[str, Any]) -> dict[str, Any]:
        named, tx = entry.text("graph_id") or None, self._tx
        graphs = _graphs(tx)
        graph = dict(zip(tx.pseudonymize(graphs), graphs, strict=True)).get(named or "", named)
        scope = {"graph_id": graph, "tenant": entry.get("policy_decision", "context", "tenant")}
        return listed | scope | {"parameters": {}, "source_digests": {}, "content_digest": None}


def _for_all_tenants(entry: Entry) -> bool:
    return bool(entry.get("policy_decision", "context", "all_tenants"))


def _logged(action: dict[str, Any], state: str, **facts: Any) -> Logged:
    nothing: Logged = {name: [] for name in ("requesters", "reasons", "holds", "approvals")}
    return nothing | {"action": action, "state": state} | facts
