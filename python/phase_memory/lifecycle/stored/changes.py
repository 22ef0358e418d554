"""Which changes a store has had, and which of those in a log it lacks.

Each change leaves a row on the shelf `change`, and says in its event, under `details.store`, which
store it was made to and what a restored store must not forget of it. Releases up to 0.2.0 did
neither, so their events are looked for in the store's history and ledger.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from phase_memory.audit.query import Entry, entries
from phase_memory.lifecycle.stored.session import Session
from phase_memory.lifecycle.stored.shelves import (
    CASE,
    CHANGE,
    CLAIMS,
    EVENT,
    EVERY_GRAPH,
    SHARED,
    TOMBSTONE,
    Store,
    body_of,
)
from phase_memory.model.operations import MemoryOperation
from phase_memory.ports import AuditLog, Row


def change_row(operation_id: str) -> Row:
    return Row(CHANGE, EVERY_GRAPH, SHARED, operation_id, b"")


def to_remember(session: Session) -> dict[str, Any]:
    """The draft's tombstones, holds and approvals, as keyed digests and safe ids."""
    tombstones = defaultdict(list)
    for _, _, tenant, mark in session.draft.rows(TOMBSTONE):
        tombstones[tenant].append(mark)
    cases = []
    claimed = {row.id: body_of(row) for row in session.draft.rows(CLAIMS).values()}
    for case in map(body_of, session.draft.rows(CASE).values()):
        claims = claimed.get(case["action"]["id"], ())
        if claims or case["reviews"] or case["action"]["kind"] == "delete":
            approvals = (review["review_id"] for review in case["reviews"] if review["approved"])
            ids = session.safe(id for _, id in case["holds"])
            cases.append(
                {name: case[name] for name in ("action", "state", "requesters", "reasons")}
                | {"holds": [[at[0], id] for at, id in zip(case["holds"], ids, strict=True)]}
                | {"claims": [[tenant, *session.safe([id])] for _, _, tenant, id in claims]}
                | {"approvals": session.safe(dict.fromkeys([*approvals, *case["used"]]))}
            )
    found = {"tombstones": dict(tombstones), "cases": cases}
    return {name: each for name, each in found.items() if each}


def logged_changes(log: AuditLog, ids: Collection[str], place: str) -> Iterable[Entry]:
    """The changes to the stores with these ids, or at this place, and those that name no store."""
    for entry in entries(log, ["store", "applied", "review_id"]):
        if entry.text("stage") != "done" or entry.get("dry_run"):
            continue
        if entry.get("details", "store"):
            is_here = entry.text("details", "store", "place") == place
            if is_here or entry.text("details", "store", "id") in ids:
                yield entry
        elif _is_early_change(entry):
            yield entry


def _is_early_change(entry: Entry) -> bool:
    # A plan is logged before it is committed, and a review within a change is part of that change.
    is_plan = entry.text("operation_kind") == MemoryOperation.GRAPH_LIFECYCLE_PLAN
    if is_plan or entry.get("details", "within"):
        return False
    return any(entry.get("details", name) for name in ("added", "applied", "pending", "review_id"))


class Evidence:
    """Open the log first. A change is committed before it is logged, so none is then missed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._changes = {row.id for row in store.read([CHANGE])}

    def lacks(self, entry: Entry) -> bool:
        if entry.text("operation_id") in self._changes:
            return False
        return bool(entry.get("details", "store")) or self._lacks_early(entry)

    def _lacks_early(self, entry: Entry) -> bool:
        operations, graphs = self._history
        # A wrapped store's changes leave no history here, and their events say what it `kept`.
        may_be_wrapped = entry.get("details", "kept") is not None
        is_stored = not may_be_wrapped or (self._store.retains and entry.text("graph_id") in graphs)
        has_history = entry.get("details", "added") or (
            entry.get("details", "applied") and is_stored
        )
        if has_history and entry.text("operation_id") not in operations:
            return True
        if any(id not in self._cases for id in entry.items("details", "pending")):
            return True
        recorded, used = self._reviews
        if not all(_is_among(id, used) for id in entry.items("details", "reviews")):
            return True
        review = entry.text("details", "review_id")
        return bool(review) and not _is_among(review, recorded)

    @cached_property
    def _reviews(self) -> tuple[set[str], set[str]]:
        cases = self._cases.values()
        recorded = {review["review_id"] for case in cases for review in case["reviews"]}
        return recorded, {id for case in cases for id in case["used"]}

    @cached_property
    def _history(self) -> tuple[set[str], set[str]]:
        rows = self._store.read([EVENT], None, None)
        return {body_of(row)["operation_id"] for row in rows}, {row.graph for row in rows}

    @cached_property
    def _cases(self) -> dict[str, Any]:
        return {row.id: body_of(row) for row in self._store.read([CASE], tenants=None)}


def _is_among(review_id: str, known: set[str]) -> bool:
    """An id that the log has only as a digest proves nothing either way."""
    return review_id in known or review_id.startswith("id:")
