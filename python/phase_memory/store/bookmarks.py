"""Refusing a store that is behind its log: restored, emptied, lost or replaced.

Each change leaves a row of the type `change`, and says in its event, under `details.store`, which
store it was made to and what a restored store must not forget of it. Releases up to 0.2.0 did
neither, so their events are looked for in the store's history and ledger.

Reading the log for each operation would be slow, and its oldest part may be archived. So the log
keeps a bookmark for each store, which names the store's last change, and an operation only looks
for that change in the store. A bookmark moves after the commit and before the event, so no crash
or race leaves it ahead of the store, or behind the log. Where there is none yet, the log is read.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson

from phase_memory.audit import verify_log
from phase_memory.audit.query import Entry, entries
from phase_memory.digest import action_id
from phase_memory.model.errors import AuditError, InvalidInput, PhaseMemoryError, StoreError
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import APPLIED, ERASE_SUBJECT
from phase_memory.policy.tightening import tightens
from phase_memory.ports import AuditLog, AuditSink, Bookmark, BookmarkingSink, Row, adapter_name
from phase_memory.store.erasures import OVERVIEW, for_the_log
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import (
    BY_HAND,
    CASE,
    CHANGE,
    CLAIMS,
    ERASURE,
    EVENT,
    EVERY_GRAPH,
    LABELS,
    META,
    NODE,
    RESTRICTION,
    SHARED,
    TOMBSTONE,
    VERSION,
    Store,
    body_of,
)
from phase_memory.store.transaction import Transaction

LOST_RESTRICTION = {"lost": "restriction"}
"""The parameters of an action that stands in for a restriction which never waited for a review."""


def _change_row(operation_id: str) -> Row:
    return Row(CHANGE, EVERY_GRAPH, SHARED, operation_id, b"")


def _to_remember(tx: Transaction) -> dict[str, Any]:
    """The write set's tombstones, holds and approvals, as keyed digests and pseudonymized ids."""
    tombstones = defaultdict(list)
    for row in tx.writes.rows(TOMBSTONE).values():
        tombstones[row.tenant].append(row.id)
    cases = []
    claimed = {row.id: body_of(row) for row in tx.writes.rows(CLAIMS).values()}
    # The cases that an erasure changes name the person, and its replay changes them again.
    is_erasing = tx.release.hides is not None
    for case in map(body_of, tx.writes.rows(CASE).values()):
        kind = case["action"]["kind"]
        if is_erasing and kind != ERASE_SUBJECT:
            continue
        claims = claimed.get(case["action"]["id"], ())
        if claims or case["reviews"] or kind in ("delete", "undo", ERASE_SUBJECT):
            approvals = (review["review_id"] for review in case["reviews"] if review["approved"])
            cases.append(
                {name: case[name] for name in ("action", "state", "requesters", "reasons")}
                | {"holds": [[*place, *tx.pseudonymize([id])] for *place, id in case["holds"]]}
                | {"claims": [[tenant, *tx.pseudonymize([id])] for _, _, tenant, id in claims]}
                | {"approvals": tx.pseudonymize(dict.fromkeys([*approvals, *case["used"]]))}
            )
    labelled = (row for row in tx.writes.rows(LABELS).values() if row.group == BY_HAND)
    if not is_erasing:
        cases += (_stand_in(tx, row) for row in (*_restricted_at_once(tx), *labelled))
    found = {"tombstones": dict(tombstones), "cases": cases, "erasures": for_the_log(tx.writes)}
    if not is_erasing:  # which only moves tombstones
        found["lifted"] = [[tenant, id] for _, _, tenant, id in tx.writes.removed(TOMBSTONE)]
    return {name: each for name, each in found.items() if each}


def _restricted_at_once(tx: Transaction) -> Iterator[Row]:
    """The nodes that get a restriction, such as a tag, of which no case has told the log.

    So it is with those that an undo restores: an older store may have what was planted in them.
    """
    written = tx.writes.rows(NODE)
    for replaced in map(Stored.of, tx.writes.rows(VERSION).values()):
        old, graph, tenant = replaced.node, replaced.row.graph, replaced.row.tenant
        if (row := written.get((NODE, graph, tenant, old.id))) is None:
            continue
        new = Stored.of(row).node
        if "part_of" in tx.about:
            yield row
        elif tightens(old.node_class, new.node_class) or not {*new.sources} <= {*old.sources}:
            claims = tx.store.read([RESTRICTION], graph, [tenant], [old.id])
            has_waited = any(tx.writes.instead_of(each) != each for each in claims)
            if not has_waited:
                yield row


def _stand_in(tx: Transaction, row: Row) -> dict[str, Any]:
    """A case that claims the node. It fits no content, so it is stale and can only be rejected."""
    (name,) = tx.pseudonymize([row.id])
    action = {
        "kind": "refresh",
        "graph_id": row.graph,
        "tenant": row.tenant or None,
        "nodes": [name],
        "parameters": LOST_RESTRICTION | ({"outside": True} if row.shelf == LABELS else {}),
        "source_digests": {},
        "content_digest": None,
    }
    return {
        "action": {"id": action_id(action), **action},
        "state": APPLIED,
        "requesters": [tx.actor],
        "reasons": ["policy_fields"],
        "holds": [],
        "claims": [[row.tenant, name]],
        "approvals": [],
    }


def _logged_changes(log: AuditLog, ids: Collection[str], place: str) -> Iterable[Entry]:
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


class _StoredChanges:
    """Open the log first. A change is committed before it is logged, so none is then missed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._changes = {row.id for row in store.read([CHANGE])}

    def lacks(self, entry: Entry) -> bool:
        if entry.text("operation_id") in self._changes:
            return False
        return bool(entry.get("details", "store")) or self._lacks_early(entry)

    def _lacks_early(self, entry: Entry) -> bool:
        if self._has_erased:  # it had them all then, and has since removed a tenant's history
            return False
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
    def _has_erased(self) -> bool:
        return bool(self._store.read([ERASURE], ids=[OVERVIEW]))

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


class StoreBehind(StoreError):
    code = "store_behind"


class Bookmarks:
    """It is idle without a sink that keeps bookmarks, and for a store that is volatile."""

    def __init__(self, store: Store, sinks: Sequence[AuditSink]) -> None:
        self._store = store
        sink = next((each for each in sinks if isinstance(each, BookmarkingSink)), None)
        self._is_logged = sink is not None
        self._sink = None if getattr(store.adapter, "volatile", False) else sink
        self._place = _place(store, sink)

    def check(self) -> None:
        """Raise `StoreBehind` unless the store has every change that the log has."""
        if self._sink is None:
            return
        bookmarks = self._read()
        if own := bookmarks.get(self._place):
            if own.change:
                if not self._has([own.change]):
                    raise self._behind()
                return
            if own.store == self._meta("id"):
                return
        self._check_by_reading(bookmarks)

    def note(self, tx: Transaction) -> dict[str, Any]:
        """Add the change's own row to the write set, and return the details for its event."""
        if self._sink is None:
            # Named all the same, or a later store would take the change for one of its own.
            return {"store": {"id": "volatile"}} if self._is_logged else {}
        if not (id := self._meta("id")):
            tx.writes.put(_id_row(id := os.urandom(16).hex()))
        tx.writes.put(_change_row(tx.operation_id))
        return {"store": {"id": id, "place": self._place, **_to_remember(tx)}}

    def advance(self, done: dict[str, Any]) -> None:
        """Move the bookmark to a change that was committed. It needs the store's lock."""
        id = done["details"].get("store", {}).get("id")
        if self._sink is None or id is None:
            return
        bookmarks = self._read()
        # A store that was put back in the middle of a change must stay refused.
        if self._has(self._last_changes(bookmarks)):
            places = {place for place, each in bookmarks.items() if each.store == id}
            self._set(dict.fromkeys({self._place, *places}, Bookmark(id, done["operation_id"])))

    def missed(self, tx: Transaction, archives: Sequence[Path]) -> list[Entry]:
        """The logged changes that the store lacks. Writes the rows that end its refusal."""
        bookmarks = self._read()
        with self._asking_sink() as sink, closing(sink.read_log(archives)) as log:
            is_whole = not verify_log(log).archived
            logged = list(_logged_changes(log, self._ids(bookmarks), self._place))
        stored = _StoredChanges(self._store)
        missed = [entry for entry in logged if stored.lacks(entry)]
        # Changes come in order, so a store that has one of those that are left has all before it.
        is_empty = self._meta("position") is None
        if not is_whole and len(missed) == len(logged) and not is_empty:
            raise InvalidInput(
                "the changes that the store lacks may begin in archived segments of the log; "
                "name each folder that holds some (--archive DIR)"
            )
        for id in {*self._last_changes(bookmarks), *(each.text("operation_id") for each in missed)}:
            tx.writes.put(_change_row(id))
        return missed

    def _check_by_reading(self, bookmarks: dict[str, Bookmark]) -> None:
        """For a store that the log has no bookmark of yet, which then gets one."""
        own = bookmarks.get(self._place)
        is_shorter = own is not None and (self._meta("position") or 0) < own.position
        if is_shorter or not self._has(self._last_changes(bookmarks)):
            raise self._behind()
        last = None
        with self._asking_sink() as sink, closing(sink.read_log(())) as log:
            stored = _StoredChanges(self._store)
            for entry in _logged_changes(log, self._ids(bookmarks), self._place):
                if stored.lacks(entry):
                    raise self._behind()
                if entry.get("details", "store"):
                    last = entry.text("operation_id")
        # If this fails or a writer is at work, the log is read again, or the writer does it.
        with suppress(PhaseMemoryError), self._store.lock(wait=False) as held:
            if held and self._read().get(self._place) == own:
                if not (id := self._meta("id")):
                    self._store.commit([_id_row(id := os.urandom(16).hex())])
                self._set({self._place: Bookmark(id, last, self._meta("position") or 0)})

    def _ids(self, bookmarks: dict[str, Bookmark]) -> set[str]:
        """The store's own id, and that of the store which was in its place."""
        own = bookmarks.get(self._place)
        return {id for id in (self._meta("id"), own and own.store) if id}

    def _last_changes(self, bookmarks: dict[str, Bookmark]) -> set[str]:
        ids = self._ids(bookmarks)
        return {each.change for each in bookmarks.values() if each.change and each.store in ids}

    def _has(self, operation_ids: Collection[str]) -> bool:
        return len(self._store.read([CHANGE], ids=operation_ids)) == len(operation_ids)

    def _meta(self, name: str) -> Any:
        rows = self._store.read([META], ids=[name])
        return body_of(rows[0]) if rows else None

    def _read(self) -> dict[str, Bookmark]:
        with self._asking_sink() as sink:
            return sink.bookmarks()

    def _set(self, bookmarks: dict[str, Bookmark]) -> None:
        with self._asking_sink() as sink:
            sink.set_bookmarks(bookmarks)

    @contextmanager
    def _asking_sink(self) -> Iterator[BookmarkingSink]:
        assert self._sink is not None
        try:
            yield self._sink
        except PhaseMemoryError:
            raise
        except Exception as error:
            raise AuditError(
                f"sink {adapter_name(self._sink)!r} cannot read or keep the store's bookmark "
                f"({type(error).__name__}: {error}); nothing is returned until it can"
            ) from error

    def _behind(self) -> StoreBehind:
        name = getattr(self._store.adapter, "path", f"store {self._store.name!r}")
        if self._meta("position") is None:
            state = "is empty, but the audit log records changes to it: it was lost or replaced"
            way_on = "To start afresh"
        else:
            state = "is behind the audit log: it is an older copy, and may hold what was erased"
            way_on = "To go on from this one, with the log's erasures and holds applied to it"
        return StoreBehind(
            f"{name} {state}. Put the latest store back. {way_on}, "
            "run `phase-memory doctor --accept-store`"
        )


def _id_row(id: str) -> Row:
    return Row(META, EVERY_GRAPH, SHARED, "id", orjson.dumps(id))


def _place(store: Store, sink: object) -> str:
    """Tells apart the stores that share a log, and stays the same if both are moved together."""
    place, path = store.name, getattr(store.adapter, "path", None)
    if isinstance(path, Path):
        place = str(path)
        if isinstance(log := getattr(sink, "path", None), Path):
            with suppress(ValueError):  # they are on two drives
                place = Path(os.path.relpath(path, log.parent)).as_posix()
    return sha256(os.fsencode(place)).hexdigest()[:16]
