"""The work of the operations that reach every store."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from phase_memory.audit.query import Entry, Watchlist, entries
from phase_memory.changes import submitted
from phase_memory.changes.proposals import Proposal
from phase_memory.config.backends import Backends
from phase_memory.cross_store import applying, undo
from phase_memory.cross_store.applying import Progress
from phase_memory.cross_store.memories import Stores
from phase_memory.cross_store.spread import Selector
from phase_memory.formats.values import read_field, read_name, read_time
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.review import ERASE_SUBJECT, Action, Case
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.pipeline.storage import Storage
from phase_memory.ports import BookmarkingSink
from phase_memory.store import ledger
from phase_memory.subjects import erasing, statement
from phase_memory.subjects.erasing_again import RepeatedErasure
from phase_memory.subjects.export import Export
from phase_memory.subjects.search import Subject


class CrossStore:
    """Serves one operation. `archives` are the folders of the log's archived segments."""

    def __init__(
        self,
        pipeline: Pipeline,
        storage: Storage,
        backends: Backends,
        ctx: OperationContext,
        archives: Sequence[Path] = (),
    ) -> None:
        self._pipeline, self._ctx, self._archives = pipeline, ctx, archives
        self._stores = Stores(storage, backends)

    def request_undo(
        self, source: str | None, run: str | None, by: str | None, since: datetime | str | None
    ) -> Outcome:
        given = {"source": source, "run": run, "by": by}
        named = {k: read_field(read_name, v, k) for k, v in given.items() if v is not None}
        time = None if since is None else read_field(read_time, since, "since")
        if len(named) != 1 or ("by" in named) != (time is not None):
            raise InvalidInput("give a source (--source), a run (--run), or both --by and --since")
        release = self._ctx.release  # they are compared in the form in which they were kept
        if "source" in named:
            (named["source"],) = release.scrub_texts([named["source"]])
        if "run" in named:
            (named["run"],) = release.pseudonymize([named["run"]])
        return undo.request(self._stores, self._ctx, Selector(**named, since=time), self._log)

    def preview(self, case: Case) -> tuple[list[Proposal], list[str]]:
        return self._plan(case, Progress([], {})).preview(self._stores.storage.tx(self._ctx))

    def apply(self, action: Action, reviews: submitted.Reviews, marker: str | None) -> Outcome:
        outcome = applying.apply(
            self._pipeline, self._stores, self._ctx, action, self._plan, reviews, marker
        )
        if action["kind"] != ERASE_SUBJECT or self._ctx.call.dry_run:
            return outcome
        return self._certified(outcome, action["id"])

    def export(self, subject: Subject) -> Outcome:
        return Export(self._stores, self._ctx, subject).run(self._pipeline.sinks, self._archives)

    def request_erasure(
        self, tenant: str, mentions: Iterable[str], case: str | None, without: Iterable[str]
    ) -> Outcome:
        subject = Subject.named(self._ctx.release.key, tenant, mentions)
        return erasing.request(self._stores, self._ctx, subject, case, without)

    def replay(self, action_id: str) -> Outcome:
        decide = partial(erasing.as_logged, action_id)
        outcome = applying.carry_out(self._pipeline, self._stores, self._ctx, decide, self._plan)
        return self._certified(outcome, action_id)

    def mend(self, backends: Sequence[str]) -> Outcome:
        return RepeatedErasure(self._pipeline, self._stores, self._ctx).run(backends)

    def certificate(self, named: str) -> Outcome:
        case = ledger.find(self._stores.storage.tx(self._ctx), read_field(read_name, named, "id"))
        return self._certified(Outcome({}, [], {}), case.id)

    def _certified(self, outcome: Outcome, action_id: str) -> Outcome:
        tx = self._stores.storage.tx(self._ctx)
        data, notices = statement.certify(tx, self._pipeline.sinks, action_id)
        return Outcome(outcome.data | data, [*outcome.diagnostics, *notices], outcome.details)

    def _plan(self, case: Case, progress: Progress) -> undo.Undo | erasing.Erasing:
        if case.action["kind"] == ERASE_SUBJECT:
            return erasing.Erasing(self._stores, self._ctx, self._log, case, progress)
        return undo.Undo(self._stores, self._ctx, self._log, case)

    def _log(self, holding: Watchlist | None = None) -> Iterator[Entry]:
        """Empty if no sink can be read."""
        sinks = self._pipeline.sinks
        if sink := next((each for each in sinks if isinstance(each, BookmarkingSink)), None):
            with closing(sink.read_log(self._archives)) as log:
                yield from entries(log, holding)
        else:
            kept: list[Any] = next(
                (e for each in sinks if (e := getattr(each, "events", None))), []
            )
            yield from (Entry(0, b"", event) for event in kept if isinstance(event, dict))
