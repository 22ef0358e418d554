"""A whole graph under the read rule: scrubbed nodes and redacted records, in order."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, BinaryIO

from phase_memory.formats.json_text import dump_json
from phase_memory.formats.plain import among
from phase_memory.model.envelope import Outcome
from phase_memory.policy.read import ALLOWED, is_denied, summarize
from phase_memory.policy.release import Release
from phase_memory.recall.diagnostics import Diagnostics
from phase_memory.recall.index import GraphIndex
from phase_memory.recall.skips import InputView
from phase_memory.recall.view import View

_BATCH = 4096


def export(view: View, release: Release, stream: BinaryIO | None) -> Outcome:
    """Returns the nodes and edges in the data, or writes them to `stream` as JSONL."""
    records: dict[str, list[Any]] = {"nodes": [], "edges": []}
    for name, batch in _batches(view, release):
        if stream is None:
            records[name] += batch
        else:
            stream.write(b"".join(dump_json(record) + b"\n" for record in batch))
    summary = summarize(view.counts) | {
        "edges_kept": len(view.edges),
        "scrubbed": release.scrubbed_kinds(),
    }
    if isinstance(view, InputView):
        summary |= view.index.skips.summary()
    data = records | summary if stream is None else summary
    return Outcome(data, Diagnostics(view, release), summary)


def note_digest_ids(
    index: GraphIndex, wanted: Collection[str], may_leave: Callable[[int], bool], release: Release
) -> None:
    """A reference may come before its node, and must be renamed if that node's id will be."""
    for start in range(0, len(index.ids) if wanted else 0, _BATCH):
        batch = range(len(index.ids))[start : start + _BATCH]
        positions = [
            at
            for at in batch
            if at not in index.edges
            and index.link(at) in wanted
            and release.scrubber.may_hold_derived(index.handles(at))
            and may_leave(at)
        ]
        records, handles = map(index.record, positions), map(index.handles, positions)
        release.note_digest_ids(list(records), list(handles), among(positions, index.place))


def _batches(view: View, release: Release) -> Iterator[tuple[str, list[Any]]]:
    index, verdicts = view.index, view.verdicts()
    # Edges are written last, so only sources need a look ahead.
    note_digest_ids(index, index.ties.derived_from, lambda at: verdicts[at] == ALLOWED, release)

    def scrubbed(positions: Sequence[int]) -> list[Any]:
        records, handles = map(index.record, positions), map(index.handles, positions)
        return release.export(list(records), list(handles), among(positions, index.place))

    for start in range(0, len(verdicts), _BATCH):
        batch = range(len(verdicts))[start : start + _BATCH]
        allowed = [at for at in batch if verdicts[at] == ALLOWED]
        denied = [at for at in batch if is_denied(verdicts[at])]
        withheld = release.withhold(
            index.ids.take(denied), index.kinds.take(denied), [verdicts[at] for at in denied]
        )
        made = dict(zip(allowed + denied, scrubbed(allowed) + withheld, strict=True))
        yield "nodes", [made[at] for at in batch if at in made]
    for start in range(0, len(view.edges), _BATCH):
        yield "edges", scrubbed(view.edges[start : start + _BATCH])
