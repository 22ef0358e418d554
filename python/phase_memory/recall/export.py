"""A whole graph under the read rule: scrubbed nodes and redacted records, in order."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, BinaryIO

from phase_memory.formats.json_text import dump_json
from phase_memory.formats.plain import among
from phase_memory.model.envelope import Outcome
from phase_memory.policy.classifiers import with_stated_labels
from phase_memory.policy.read import ALLOWED, OUT_OF_SCOPE
from phase_memory.policy.release import Judged, Release
from phase_memory.recall.diagnostics import Diagnostics
from phase_memory.recall.index import GraphIndex
from phase_memory.recall.receipt import summarize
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
        release.look_ahead([_allowed(index, at) for at in positions], among(positions, index.place))


def _batches(view: View, release: Release) -> Iterator[tuple[str, list[Any]]]:
    index, verdicts = view.index, view.verdicts()
    # Edges are written last, so only sources need a look ahead.
    note_digest_ids(index, index.derived_from, lambda at: verdicts[at] == ALLOWED, release)

    def judged(at: int) -> Judged:
        if verdicts[at] == ALLOWED:
            return _allowed(index, at)
        return Judged(verdicts[at], index.ids[at], index.withheld_kinds([at])[0])

    def released(batch: list[int], items: list[Judged]) -> list[Any]:
        copies = release.export(items, among(batch, index.place))
        for n, (at, each) in enumerate(zip(batch, items, strict=True)) if index.labels else ():
            if each.record is not None and at in index.labels and copies[n] != each.record:
                copies[n] = with_stated_labels(copies[n], index.labels[at])
        return copies

    nodes = [at for at, verdict in enumerate(verdicts) if verdict != OUT_OF_SCOPE]
    for start in range(0, len(nodes), _BATCH):
        batch = nodes[start : start + _BATCH]
        yield "nodes", released(batch, [*map(judged, batch)])
    for start in range(0, len(view.edges), _BATCH):
        batch = view.edges[start : start + _BATCH]
        yield "edges", released(batch, [_allowed(index, at) for at in batch])


def _allowed(index: GraphIndex, at: int) -> Judged:
    return Judged(ALLOWED, "", "", index.record(at), index.handles(at))
