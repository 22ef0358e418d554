"""The work of `Runtime.scan`, on each kind of source."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from phase_memory.config.plugins import activate
from phase_memory.formats.jsonl import LineFile
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.values import read_field, read_string
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput, choices
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.policy.release import Redactors, Release
from phase_memory.ports import MemoryBackend
from phase_memory.ports.adapter import RuleSource
from phase_memory.recall.graph import MemoryGraph, Source, build_index
from phase_memory.scan.files import Progress, scan_document, scan_lines
from phase_memory.scan.findings import FINDINGS
from phase_memory.scan.tally import Tally
from phase_memory.scan.values import Values

if TYPE_CHECKING:
    from phase_memory.store.transaction import Transaction

_ROWS_PER_CHUNK = 250  # so that a chunk of the largest records stays under the kernel's 4 GiB
_EMPTY = "there are no memories in scope, so nothing was scanned; check the source and the tenant"


class Scan:
    """One operation, to be run on its own `pipeline`."""

    def __init__(self, pipeline: Pipeline, fail_on: Iterable[str] | str) -> None:
        self.pipeline = _with_rules(pipeline)
        self.values = Values(Release(self.pipeline.scrubbers))
        stated = [fail_on] if isinstance(fail_on, str) else fail_on
        self._fail_on = [read_field(read_string, kind, "fail_on") for kind in stated]
        known = {*FINDINGS, *self.values.findings}
        for kind in self._fail_on:
            if kind not in known:
                remedy = choices(kind, known)
                if remedy.startswith("use one of"):  # the scrubber's kinds are too many to list
                    remedy = f"{choices(kind, FINDINGS)}, or a kind of value such as email"
                raise InvalidInput(
                    f"a scan cannot fail on {self.values.safe_text(kind)!r}; {remedy}"
                )

    @contextmanager
    def safe_errors(self) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            raise self.values.safe_error(error) from None

    def of_source(self, source: Source, ctx: OperationContext, progress: Progress) -> Outcome:
        layout = ctx.reader.layout
        if isinstance(source, MemoryGraph):  # it may have fields of its own
            index = build_index(source, layout, ctx.release.key, skip_invalid=True)
            assert index.document is not None  # a MemoryGraph always has one
            source, layout = index.document, index.parser.layout
        tally = Tally(ctx, self.values, layout)
        parser = RecordParser(layout, ctx.release.key.opaque_ids)
        notices: list[Diagnostic] = []
        if isinstance(source, LineFile):
            scan_lines(source, parser, tally, ctx.release, progress)
        else:
            for each in scan_document(source, parser, tally):
                notices.append(
                    {"code": each["code"], "message": self.values.safe_text(each["message"])}
                )
        return self._outcome(tally, ctx, notices + parser.unmatched_paths())

    def of_store(self, ctx: OperationContext, tx: "Transaction") -> Outcome:
        from phase_memory.store.records import PARSER
        from phase_memory.store.rows import HOLD
        from phase_memory.store.snapshots import rows_in_scope

        rows = [row for row in rows_in_scope(tx, ctx.call.graph_id or "") if row.shelf != HOLD]

        def chunks() -> Iterator[bytes]:
            for start in range(0, len(rows), _ROWS_PER_CHUNK):
                yield b"".join(row.body + b"\n" for row in rows[start : start + _ROWS_PER_CHUNK])

        tally = Tally(ctx, self.values, ctx.reader.layout)
        parser = RecordParser(PARSER.layout, ctx.release.key.opaque_ids)
        scan_lines(LineFile("", chunks), parser, tally, ctx.release)
        return self._outcome(tally, ctx, [])

    def of_backend(
        self, backend: MemoryBackend, ctx: OperationContext, tx: "Transaction"
    ) -> Outcome:
        from phase_memory.scan.backends import scan_backend

        tally = Tally(ctx, self.values, ctx.reader.layout)
        scan_backend(backend, ctx, tx, tally)
        return self._outcome(tally, ctx, [])

    def _outcome(self, tally: Tally, ctx: OperationContext, notices: list[Diagnostic]) -> Outcome:
        data = tally.summary()
        if not (data["memories"] or data["edges"] or data["counts"]["unreadable"]):
            raise InvalidInput(_EMPTY)
        found = {each[name] for each in data["findings"] for name in ("finding", "kind")}
        # A record that cannot be read could hold anything.
        failed = [kind for kind in self._fail_on if kind in found or "unreadable" in found]
        totals = ("memories", "edges", "out_of_scope", "counts", "credential", "personal")
        source = self.values.safe_text(ctx.call.source_ref or ctx.call.graph_id or "")
        data |= {"source": source or None, "failed": [*dict.fromkeys(failed)]}
        data["all_tenants"] = ctx.request.context.all_tenants
        return Outcome(data, notices, {"scan": {name: data[name] for name in totals}})


def _with_rules(pipeline: Pipeline) -> Pipeline:
    """Add the built-in rules if the config has none, or the scan would find and scrub nothing."""
    redactors = pipeline.scrubbers.strict.redactors
    if any(isinstance(each, RuleSource) for each in redactors):
        return pipeline
    redactors = (activate("redactors", "patterns"), *redactors)
    return replace(
        pipeline, scrubbers=Redactors(redactors, pipeline.scrubbers.key, pipeline.layout)
    )
