"""The work step of the pipeline, for operations on the store. It is loaded on their first use."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from phase_memory.formats.layout import Layout
from phase_memory.formats.values import read_flag
from phase_memory.lifecycle.settings import read_review_rules, read_table
from phase_memory.lifecycle.stored.draft import Draft
from phase_memory.lifecycle.stored.session import Session
from phase_memory.lifecycle.stored.shelves import EVERY_GRAPH, Store
from phase_memory.lifecycle.stored.snapshots import Snapshots
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.ports import MemoryStore
from phase_memory.runtime.journal import Journal
from phase_memory.runtime.pipeline import Permit, Pipeline
from phase_memory.runtime.watch import StoreBehind, Watch

Work = Callable[[Session], Outcome]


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
        if self._scrubs and not pipeline.outlets.strict.redactors:
            raise ConfigError("[writes] scrub needs a redactor; add one under [[redactors]]")
        self._store = Store(adapter)
        self._gateway = pipeline.gateway
        self._layout = layout
        self.snapshots = Snapshots()
        self._watch = Watch(self._store, pipeline.sinks)
        self.journal = Journal(self._store, pipeline.sinks, pipeline.clock, self._watch)
        self._store.verify_key(pipeline.outlets.key)
        with suppress(StoreBehind):  # each operation says so, and one of them is the way on
            self._watch.verify()
            self.journal.recover()

    @property
    def store(self) -> Store:
        """For a look outside any operation, which a store that is behind must not answer either."""
        self._watch.verify()
        return self._store

    def session(self, permit: Permit) -> Session:
        self._watch.verify()
        return self._session(permit)

    def _session(self, permit: Permit) -> Session:
        session = Session(
            store=self._store,
            draft=Draft(self._store),
            gateway=self._gateway,
            request=permit.request,
            rule=permit.rule,
            outlet=permit.outlet,
            layout=self._layout,
            review_rules=self._review_rules,
            scrubs_writes=self._scrubs,
            operation_id=permit.operation_id,
            now=permit.now,
            raw=permit.call.raw,
            dry_run=permit.call.dry_run,
            granted=permit.decision.obligations,
            about=permit.events.about,
            obligations=permit.events.obligations,
        )
        session.about["profile_id"] = session.profile(permit.call.graph_id or EVERY_GRAPH).id
        return session

    def read(self, work: Work, permit: Permit) -> Outcome:
        return work(self.session(permit))

    def change(self, work: Work, permit: Permit) -> Outcome:
        return self._change(work, permit, self._watch.verify)

    def accept(self, archives: Sequence[Path], permit: Permit) -> Outcome:
        """The one change that a store may have while it is behind its log."""
        from phase_memory.lifecycle.operations.accepting import accept_store

        def work(session: Session) -> Outcome:
            for operation in (MemoryOperation.LIFECYCLE_APPLY, MemoryOperation.MEMORY_REVEAL):
                session.authorize(operation, EVERY_GRAPH)
            try:
                self._watch.verify()
            except StoreBehind:
                return accept_store(session, self._watch.missed(session, archives))
            details = {"accepted": False, "missed": 0, "held": []}
            return Outcome(details | {"deleted": [], "receipts": []}, [], details)

        return self._change(work, permit, lambda: None)

    def _change(self, work: Work, permit: Permit, verify: Callable[[], None]) -> Outcome:
        """The work reads, compares and drafts under the lock, so what it saw is what it changes."""
        with self._store.lock():
            verify()
            self.journal.settle()
            # The wait for the lock may have outlasted an approval.
            session = self._session(permit._replace(now=permit.events.now()))
            outcome = work(session)
            if permit.call.operation == MemoryOperation.GRAPH_LIFECYCLE_PLAN and session.draft:
                # A plan changes only the ledger, and so has no intent.
                permit.events.write("done", permit.decision, outcome.details)
                permit.events.journaled = True
                session.draft.commit(session.operation_id)
                return outcome
            if session.dry_run or not (session.draft or session.effects):
                return outcome
            erased = self.journal.commit(session, permit.events, permit.decision, outcome.details)
            self._watch.verify()  # the store may have been put back meanwhile
        for receipt in outcome.data.get("receipts", ()):
            receipt["erased"] = erased
            self.snapshots.clear()
        return outcome
