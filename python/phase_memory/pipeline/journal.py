"""Keeping the store and the log in agreement, wherever a writer dies.

Under the store's lock, a change takes five steps:

1. The store gets a journal entry that holds the operation's `aborted` event.
2. The log gets the `intent`.
3. One commit makes the change, and swaps the entry's event for `done`.
4. The log gets whatever the entry holds, and before a `done` its bookmark is moved.
5. The entry is removed.

Whoever next holds the lock does steps 4 and 5 for an entry that is left. A writer that dies
between those two leaves its last event in the log twice, the second time marked `settled`.

A backend is called between steps 2 and 3, without the store's lock. Its writer holds the locks of
its items throughout, and the entry names one, so such an entry is left only if that lock is free.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import orjson

from phase_memory.audit import sinks
from phase_memory.formats.values import write_time
from phase_memory.model.errors import AuditError, PhaseMemoryError, code_of
from phase_memory.model.operations import MemoryOperation
from phase_memory.pipeline.events import login_name, new_operation_id
from phase_memory.pipeline.run import OperationContext
from phase_memory.ports import AuditSink, Row
from phase_memory.store.bookmarks import Bookmarks
from phase_memory.store.rows import EVERY_GRAPH, JOURNAL, SHARED, UNERASED, Store, body_of
from phase_memory.store.transaction import Transaction

Event = dict[str, Any]


class Journal:
    """Every method needs the store's lock, except `recover`, which takes it."""

    def __init__(
        self,
        store: Store,
        sinks: Sequence[AuditSink],
        clock: Callable[[], datetime],
        bookmarks: Bookmarks,
    ) -> None:
        self._bookmarks = bookmarks
        self._store = store
        self._sinks = sinks
        self._clock = clock

    def begin(
        self,
        ctx: OperationContext,
        rows: Sequence[Row] = (),
        item_lock: str = "",
        *,
        outside: bool = False,
    ) -> None:
        """`rows` must be in the store before a backend is changed."""
        events = ctx.events
        # A backend may have been changed by the time that we were stopped.
        unsure = {"outside": True} if outside else {}
        aborted = events.fields("aborted", ctx.decision, {"code": "interrupted", **unsure})
        entry = _row(JOURNAL, ctx.operation_id, [aborted])._replace(group=item_lock)
        self._store.commit([entry, *rows])
        events.journaled = True
        events.write("intent", ctx.decision, {})

    def commit(
        self, tx: Transaction, ctx: OperationContext, details: dict[str, Any]
    ) -> list[Event]:
        """Make the transaction's changes. Returns the events with which to `finish`."""
        id = ctx.operation_id
        done = ctx.events.fields("done", ctx.decision, details | self._bookmarks.note(tx))
        closing = [*(_review_event(done, each) for each in tx.reviews), done]
        purges = [_row(UNERASED, id, done)] if "deleted" in done["details"] else []
        tx.writes.commit(id, _row(JOURNAL, id, closing), *purges)
        return closing

    def finish(self, id: str, closing: list[Event]) -> bool:
        """Returns whether what the change deleted is gone from the disk."""
        try:
            return self._close(id, closing, {})
        except AuditError as error:
            problem = "the change was made, and its last event is written when the sink works again"
            raise AuditError(f"{problem}: {error}") from error.__cause__

    def abort(self, id: str, error: BaseException) -> None:
        """The commit may have happened all the same, so the store's entry decides."""
        with suppress(PhaseMemoryError):
            for row in self._store.read([JOURNAL], ids=[id]):
                closing = body_of(row)
                failed = closing[-1]["stage"] == "aborted"
                self._close(id, closing, {"code": code_of(error)} if failed else {"settled": True})

    def settle(self, own_id: str = "", own_locks: Sequence[str] = ()) -> None:
        """Close the entries of writers that are gone."""
        for row in self._store.read([JOURNAL]):
            if row.id != own_id and (row.group in ("", *own_locks) or self._is_free(row.group)):
                self._close(row.id, body_of(row), {"settled": True})

    def finish_erasures(self) -> None:
        """Try again to purge what a reader or a full disk kept on the disk."""
        if (purges := self._store.read([UNERASED])) and self._store.purge():
            self._announce_erased(purges)

    def recover(self) -> None:
        """While another holds the lock, the entry is its own, or is its to settle."""
        if self._store.read([JOURNAL, UNERASED]):
            with self._store.lock(wait=False) as held:
                if held:
                    self.settle()
                    self.finish_erasures()

    def _is_free(self, item_lock: str) -> bool:
        with self._store.lock(item_lock, wait=False) as held:
            return held

    def _close(self, id: str, closing: list[Event], notes: dict[str, Any]) -> bool:
        details = closing[-1]["details"]
        self._bookmarks.advance(closing[-1])
        purged = "deleted" in details and "purges_later" not in details and self._store.purge()
        if "deleted" in details:
            details["erased"] = purged and not details.get("kept")
        for event in closing:
            self._write(event | {"details": event["details"] | notes})
        finished = [JOURNAL, UNERASED] if purged else [JOURNAL]
        self._store.commit([], [(shelf, EVERY_GRAPH, SHARED, id) for shelf in finished])
        if purged:
            self._announce_erased(self._store.read([UNERASED]))
        return bool(details.get("erased"))

    def _announce_erased(self, purges: Sequence[Row]) -> None:
        for row in purges:
            done = body_of(row)
            was = done["details"]
            details = {"nodes": was["deleted"], "erased": not was.get("kept"), "completes": row.id}
            operation = MemoryOperation.STORE_REPAIR_DIAGNOSTICS
            repair = {
                "operation_id": new_operation_id(),
                "operation_kind": operation,
                "actor": login_name(),
            }
            self._write(done | repair | {"details": details})
            self._store.commit([], [row[:4]])

    def _write(self, event: Event) -> None:
        sinks.record(self._sinks, event | {"timestamp": write_time(self._clock())})


def _review_event(done: Event, details: dict[str, Any]) -> Event:
    """For a marker or a record that came with the change, as if it had been recorded apart."""
    return done | {
        "operation_id": new_operation_id(),
        "operation_kind": MemoryOperation.REVIEW_RECORD,
        "planned_action_id": details["actions"][0]["id"],
        "details": details | {"within": done["operation_id"]},
    }


def _row(shelf: str, id: str, body: Any) -> Row:
    return Row(shelf, EVERY_GRAPH, SHARED, id, orjson.dumps(body))
