"""The work step of the pipeline, for operations on the store. It is loaded on their first use."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from phase_memory.formats.layout import Layout
from phase_memory.formats.values import read_flag
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy.profile import read_review_rules, read_table
from phase_memory.ports import MemoryStore
from phase_memory.runtime.pipeline import OperationContext, Pipeline
from phase_memory.store.bookmarks import StoreBehind, Watch
from phase_memory.store.journal import Journal
from phase_memory.store.rows import EVERY_GRAPH, Store
from phase_memory.store.snapshots import Snapshots
from phase_memory.store.transaction import Transaction
from phase_memory.store.write_set import WriteSet

Work = Callable[[Transaction], Outcome]


class Storage:
    def __init__(
        self,
        adapter: MemoryStore,
        pipeline: Pipeline,
        layout: Layout,
        review: Mapping[str, Any],
        writes: Mapping[str, Any],
    ) -> None:
        try:
            self._review_rules = read_review_rules(review)
            self._scrubs = read_table(writes, {"scrub": read_flag}, "[writes]").get("scrub", False)
        except InvalidInput as error:
            raise ConfigError(str(error)) from None
        if self._scrubs and not pipeline.scrubbers.strict.redactors:
            raise ConfigError("[writes] scrub needs a redactor; add one under [[redactors]]")
        self._store = Store(adapter)
        self._gateway = pipeline.gateway
        self._layout = layout
        self.snapshots = Snapshots()
        self._watch = Watch(self._store, pipeline.sinks)
        self.journal = Journal(self._store, pipeline.sinks, pipeline.clock, self._watch)
        self._store.verify_key(pipeline.scrubbers.key)
        with suppress(StoreBehind):  # each operation says so, and one of them is the way on
            self._watch.verify()
            self.journal.recover()

    @property
    def store(self) -> Store:
        """For a look outside any operation, which a store that is behind must not answer either."""
        self._watch.verify()
        return self._store

    def tx(self, ctx: OperationContext) -> Transaction:
        self._watch.verify()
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
            scrubs_writes=self._scrubs,
            operation_id=ctx.operation_id,
            now=ctx.now,
            raw=ctx.call.raw,
            dry_run=ctx.call.dry_run,
            granted=ctx.decision.obligations,
            about=ctx.events.about,
            obligations=ctx.events.obligations,
        )
        tx.about["profile_id"] = tx.profile(ctx.call.graph_id or EVERY_GRAPH).id
        return tx

    def read(self, work: Work, ctx: OperationContext) -> Outcome:
        return work(self.tx(ctx))

    def change(self, work: Work, ctx: OperationContext) -> Outcome:
        return self._change(work, ctx, self._watch.verify)

    def accept(self, archives: Sequence[Path], ctx: OperationContext) -> Outcome:
        """The one change that a store may have while it is behind its log."""
        from phase_memory.changes.restoring import accept_store

        def work(tx: Transaction) -> Outcome:
            for operation in (MemoryOperation.LIFECYCLE_APPLY, MemoryOperation.MEMORY_REVEAL):
                tx.authorize(operation, EVERY_GRAPH)
            try:
                self._watch.verify()
            except StoreBehind:
                return accept_store(tx, self._watch.missed(tx, archives))
            details = {"accepted": False, "missed": 0, "held": []}
            return Outcome(details | {"deleted": [], "receipts": []}, [], details)

        return self._change(work, ctx, lambda: None)

    def _change(self, work: Work, ctx: OperationContext, verify: Callable[[], None]) -> Outcome:
        """The work reads, compares and drafts under the lock, so what it saw is what it changes."""
        with self._store.lock():
            verify()
            self.journal.settle()
            # The wait for the lock may have outlasted an approval.
            tx = self._tx(ctx._replace(now=ctx.events.now()))
            outcome = work(tx)
            if ctx.call.operation == MemoryOperation.GRAPH_LIFECYCLE_PLAN and tx.writes:
                # A plan changes only the ledger, and so has no intent.
                ctx.events.write("done", ctx.decision, outcome.details)
                ctx.events.journaled = True
                tx.writes.commit(tx.operation_id)
                return outcome
            if tx.dry_run or not (tx.writes or tx.effects):
                return outcome
            erased = self.journal.commit(tx, ctx.events, ctx.decision, outcome.details)
            self._watch.verify()  # the store may have been put back meanwhile
        for receipt in outcome.data.get("receipts", ()):
            receipt["erased"] = erased
            self.snapshots.clear()
        return outcome
