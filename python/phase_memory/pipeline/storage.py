"""The work step of the pipeline, for operations on the store. It is loaded on their first use."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import ConfigError
from phase_memory.model.operations import MemoryOperation
from phase_memory.pipeline.current import open_runs, sources_here
from phase_memory.pipeline.journal import Journal
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.policy.profile import read_settings
from phase_memory.ports import MemoryStore, Row
from phase_memory.store.bookmarks import Bookmarks, StoreBehind
from phase_memory.store.erasures import STARTED, WAITING
from phase_memory.store.rows import BACKEND, EVERY_GRAPH, NODE, OBSERVES, SHARED, Store
from phase_memory.store.snapshots import Snapshots
from phase_memory.store.transaction import Transaction
from phase_memory.store.write_set import WriteSet

Work = Callable[[Transaction], Outcome]


class Storage:
    def __init__(
        self,
        adapter: MemoryStore,
        pipeline: Pipeline,
        review: Mapping[str, Any],
        writes: Mapping[str, Any],
    ) -> None:
        self._review_rules, self.write_rules = read_settings(review, writes)
        if self.write_rules.scrub and not pipeline.scrubbers.strict.redactors:
            raise ConfigError("[writes] scrub needs a redactor; add one under [[redactors]]")
        self._store = Store(adapter)
        self._gateway = pipeline.gateway
        self._layout = pipeline.layout
        self.snapshots = Snapshots()
        self._next_expiry: datetime | None = None
        self._bookmarks = Bookmarks(self._store, pipeline.sinks)
        self.journal = Journal(self._store, pipeline.sinks, pipeline.clock, self._bookmarks)
        self._store.check_key(pipeline.scrubbers.key)
        with suppress(StoreBehind):  # each operation says so, and one of them is the way on
            self._bookmarks.check()
            self.journal.recover()

    @property
    def store(self) -> Store:
        """For a look outside any operation. What follows from it must be checked in one."""
        return self._store

    def check(self) -> None:
        """Raise if the store is behind its log."""
        self._bookmarks.check()

    def tx(self, ctx: OperationContext) -> Transaction:
        self.check()
        return self._tx(ctx)

    def _tx(self, ctx: OperationContext) -> Transaction:
        tx = Transaction(
            store=self._store,
            writes=WriteSet(self._store),
            gateway=self._gateway,
            request=ctx.request,
            reader=ctx.reader,
            release=ctx.release,
            layout=self._layout,
            review_rules=self._review_rules,
            write_rules=self.write_rules,
            operation_id=ctx.operation_id,
            now=ctx.now,
            raw=ctx.call.raw,
            dry_run=ctx.call.dry_run,
            granted=ctx.decision.obligations,
            about=ctx.events.about,
            obligations=ctx.events.obligations,
            read_sources=lambda: sources_here(open_runs()),
        )
        tx.about["profile_id"] = tx.profile(ctx.call.graph_id or EVERY_GRAPH).id
        ctx.reader.is_being_erased = tx.erasures.among(WAITING, STARTED)
        return tx

    def change(self, work: Work, ctx: OperationContext) -> Outcome:
        return self._change(work, ctx, self.check)

    @contextmanager
    def filing(self, ctx: OperationContext) -> Iterator[Transaction]:
        """For cases that an operation has logged already. They change no memory."""
        with self._store.lock():
            yield (tx := self.tx(ctx))
            tx.writes.commit(tx.operation_id)

    def change_items(
        self, locks: Collection[str], prepare: Callable[[], Work], ctx: OperationContext
    ) -> Outcome:
        """A change to a backend's items, which `prepare` fetches once it has their `locks`.

        A store without item locks keeps all other writers waiting while the backend is called.
        """
        if not self._store.has_item_locks:
            return self.change(lambda tx: prepare()(tx), ctx)
        with ExitStack() as held:
            for name in sorted(locks):  # in one order, so that no two writers wait for each other
                held.enter_context(self._store.lock(name))
            return self._change(prepare(), ctx, self.check, sorted(locks))

    def expire_revisions(self, ctx: OperationContext) -> None:
        """Drop those of the backends that are past their time. It looks once an hour at most."""
        from phase_memory.store.item_records import due_revisions

        if self._next_expiry is None or ctx.now >= self._next_expiry:
            self._next_expiry = ctx.now + timedelta(hours=1)
            if due := [row.address for row in due_revisions(self.tx(ctx))]:
                with self._store.lock():
                    self._store.commit([], due)

    def has_nodes(self, graph: str) -> bool:
        return bool(self._store.groups(NODE, graph, None))

    def register(self, backend: str, *, observes: bool = False) -> bool:
        """Note a backend's name, so that no one takes it for an empty graph, and its mode.

        False if that must be tried again. It never waits, as the caller may be an event loop.
        """
        self.check()
        body = OBSERVES if observes else b"{}"
        if any(row.body == body for row in self.store.read([BACKEND], ids=[backend])):
            return True
        with self._store.lock(wait=False) as held:
            if held:
                self._store.commit([Row(BACKEND, EVERY_GRAPH, SHARED, backend, body)])
        return held

    def accept(self, archives: Sequence[Path], ctx: OperationContext) -> Outcome:
        """The one change that a store may have while it is behind its log."""
        from phase_memory.changes.restoring import accept_store

        def work(tx: Transaction) -> Outcome:
            for operation in (MemoryOperation.LIFECYCLE_APPLY, MemoryOperation.MEMORY_REVEAL):
                tx.authorize(operation, EVERY_GRAPH)
            try:
                self.check()
            except StoreBehind:
                return accept_store(tx, self._bookmarks.missed(tx, archives))
            details = {"accepted": False, "missed": 0, "held": []}
            return Outcome(details | {"deleted": [], "receipts": []}, [], details)

        return self._change(work, ctx, lambda: None)

    def _change(
        self,
        work: Work,
        ctx: OperationContext,
        check: Callable[[], None],
        item_locks: Sequence[str] = (),
    ) -> Outcome:
        """The work reads, compares and drafts under the lock, so what it saw is what it changes."""
        journal, events, locked, has_lock = self.journal, ctx.events, ExitStack(), False

        def lock() -> None:
            nonlocal has_lock
            has_lock = locked.enter_context(self._store.lock())
            if not events.journaled:  # after a backend's call, the check at the end will do
                check()
            journal.settle(ctx.operation_id, item_locks)

        @contextmanager
        def unlocked(rows: Sequence[Row]) -> Iterator[None]:
            nonlocal has_lock
            journal.begin(ctx, rows, item_locks[0] if item_locks else "", outside=True)
            if item_locks:
                has_lock = False
                locked.close()
            try:
                yield
            finally:
                if not has_lock:
                    lock()

        with locked:
            lock()
            # The wait for the lock may have outlasted an approval.
            tx = self._tx(ctx._replace(now=events.now()))
            tx.unlocked = unlocked
            try:
                outcome = work(tx)
                if ctx.call.operation == MemoryOperation.GRAPH_LIFECYCLE_PLAN and tx.writes:
                    # A plan changes only the ledger, and so has no intent.
                    events.write("done", ctx.decision, outcome.details)
                    events.journaled = True
                    tx.writes.commit(tx.operation_id)
                    return outcome
                if not events.journaled:
                    if tx.dry_run or not tx.writes:
                        return outcome
                    journal.begin(ctx)
                closing = journal.commit(tx, ctx, outcome.details)
            except BaseException as error:
                if events.journaled and has_lock:
                    journal.abort(ctx.operation_id, error)
                raise
            erased = journal.finish(ctx.operation_id, closing)
            self.check()  # the store may have been put back meanwhile
        for receipt in outcome.data.get("receipts", ()):
            receipt["erased"] = erased
            self.snapshots.clear()
        return outcome
