"""Redacting JSONL of any size, in one pass from input to output."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sized
from functools import partial
from itertools import compress, count
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from phase_memory import _kernels
from phase_memory.formats.fast_path import labelled, read_lineage
from phase_memory.formats.json_text import Mended, dump_json, rewrite
from phase_memory.formats.jsonl import LineFile, Lines, Workers, with_pieces_marked
from phase_memory.formats.layout import Layout
from phase_memory.formats.outline import outlines
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.plain import among
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import DEFAULT_KIND, Edge, Node, source_ids
from phase_memory.policy.classifiers import (
    ClassifyingReader,
    Labels,
    with_labels,
    with_stated_labels,
)
from phase_memory.policy.read import (
    ALLOWED,
    INVALID,
    OUT_OF_SCOPE,
    Lineage,
    Link,
)
from phase_memory.policy.release import Judged, Release, redacted_record
from phase_memory.recall import notices
from phase_memory.recall.bad_records import Skips
from phase_memory.recall.class_actions import DROP, SLOW_PATH, ClassActions
from phase_memory.recall.classified import memory_of
from phase_memory.recall.receipt import summarize
from phase_memory.recall.references import Directory, References

if TYPE_CHECKING:
    from phase_memory._kernels.pure.fast_path import Edges, Emitted, Naming

ENDINGS = [
    dump_json(redacted_record("", "", verdict)).removeprefix(b'{"id":"","kind":""') + b"\n"
    for verdict in range(DROP)
]
"""For each verdict, its redacted record after the id and the kind."""


class Decided(NamedTuple):
    lines: Lines
    actions: tuple[bytes, bytes, bytes]
    """By policy key, for each derived node and for each edge."""
    naming: "Naming"


class _Sorted(NamedTuple):
    lines: Lines
    actions: bytes
    naming: "Naming"
    directory: Directory | None


def _grouped(chunk: _Sorted) -> _Sorted:
    lines, actions, naming, directory = chunk
    return chunk._replace(lines=directory.grouped(lines, actions, naming)) if directory else chunk


class Actions:
    def __init__(
        self,
        parser: RecordParser,
        reader: ClassifyingReader,
        release: Release,
        by_class: ClassActions,
        references: References,
        noted: Sized,
    ) -> None:
        self._parser = parser
        self._reader = reader
        self._release = release
        self._by_class = by_class
        self._references = references
        self._noted = noted

    def decide(self, scanned: Iterable[Lines], workers: Workers) -> Iterator[Decided]:
        for lines, actions, naming, _ in workers.map(_grouped, map(self._by_policy_key, scanned)):
            derived, edges = self._decide_derived(lines), self._decide_edges(lines.chunk.edges())
            yield Decided(lines, (actions, derived, edges), naming)

    def _by_policy_key(self, lines: Lines) -> _Sorted:
        self._parser.look_for_mapped_paths(lines.records())
        actions, naming = self._by_class.of(lines)
        needs_directory = lines.chunk.has_references() or self._by_class.has_entities
        directory = self._references.directory if needs_directory else None
        if naming[1] and not directory:  # only the slow path can tell which entities share a name
            named = zip(actions, naming[1], strict=True)
            actions = bytes(SLOW_PATH if it and not it[1] else action for action, it in named)
        return _Sorted(lines, actions, naming, directory)

    def _decide_derived(self, lines: Lines) -> bytes:
        derived = lines.chunk.derived()
        policy_keys, class_of = (
            lines.chunk.policy_keys() if derived else [],
            self._by_class.node_class,
        )
        read = [(class_of(policy_keys[n]), read_lineage(each)) for _, n, each in derived]
        if not (ids := [id for _, each in read for id in source_ids(each or ())]):
            return bytes([SLOW_PATH] * len(read))
        lineage, unsafe = self._references.lineage(ids), self._unsafe(ids)
        return bytes(
            self._by_class.action(lineage.verdict(node_class, sources))
            if node_class and sources and (not unsafe or unsafe.isdisjoint(source_ids(sources)))
            else SLOW_PATH
            for node_class, sources in read
        )

    def _decide_edges(self, scanned: "Edges") -> bytes:
        if not (edges := self._parser.plain_edges(scanned)):
            return bytes([SLOW_PATH] * len(scanned))
        lineage = self._references.lineage(id for edge in edges.values() for id in edge.ids())
        unsafe = self._unsafe(name for edge in edges.values() for name in edge.handles)

        def action(edge: Edge | None) -> int:
            if edge is None or (edge.node_class.owners and self._is_invalid(edge)):
                return SLOW_PATH
            if not lineage.shows(edge):
                return DROP
            gets_notice = lineage.dangles(edge) and len(self._noted) < notices.MOST
            if gets_notice or not unsafe.isdisjoint(edge.handles):
                return SLOW_PATH
            return self._by_class.action(ALLOWED)

        return bytes(action(edges.get(at)) for at, _, _, _ in scanned)

    def _is_invalid(self, edge: Edge) -> bool:
        return self._reader.class_verdict(edge.node_class) == INVALID

    def _unsafe(self, ids: Iterable[str]) -> set[str]:
        """The fast path copies a line's references, and cannot give an unsafe one its other name.

        Ask for a lineage first, which finds the ids that are digests of a scrubbed text.
        A plugin is not asked: these may be another tenant's, and what is kept comes back anyway.
        """
        return set(self._release.renamed(ids) if self._by_class.fast_path_scrubs else ())


class SlowPath:
    def __init__(
        self,
        parser: RecordParser,
        reader: ClassifyingReader,
        release: Release,
        lineage: Callable[[Iterable[str]], Lineage],
        skips: Skips,
    ) -> None:
        self._parser = parser
        self._reader = reader
        self._release = release
        self._lineage = lineage
        self._skips = skips
        self.counts: Counter[int] = Counter()
        """How many nodes had each verdict."""
        self.causes: Counter[str] = Counter()
        """How many records came here for each cause."""
        self.edges_kept = 0
        self.notices: list[Diagnostic] = []

    def write(self, lines: Lines, positions: list[int]) -> dict[int, bytes]:
        """The output, which may be empty, for each of these records."""
        records: dict[int, Any] = {}
        items: dict[int, Node | Edge] = {}
        for at in positions:
            try:
                records[at] = lines.record(at)
                items[at] = self._parser.read(records[at], lines.first_row + at)
            except InvalidInput as error:
                self._skips.add(error, lines.place(at), records.get(at))
                self.causes["skipped"] += 1
        for at, item in items.items():
            try:
                self._reader.check_owner(item.node_class, records[at])
            except InvalidInput as error:  # the config is in doubt, so this is no line to skip
                raise error.at(lines.place(at)) from None
        labels = self._classify(items, records)
        by_class = self._reader.class_verdicts([item.node_class for item in items.values()])
        verdicts = {
            at: self._judge(items[at], verdict, lines, at)
            for at, verdict in zip(items, by_class, strict=True)
        }
        for at, verdict in verdicts.items():
            if isinstance(records[at], Mended) and verdict != OUT_OF_SCOPE:
                self._note(notices.mended_text(lines.place(at)))
        judged = [
            Judged(verdicts[at], *_names(item), records[at], item.handles)
            for at, item in items.items()
        ]
        released = self._release.export(judged, among([*items], lines.place))
        written = dict.fromkeys(positions, b"")
        for at, record in zip(items, released, strict=True):
            is_changed = verdicts[at] == ALLOWED and record != records[at]
            self.causes[self._cause(items[at], is_changed)] += 1
            if is_changed and at in labels:
                written[at] = dump_json(with_stated_labels(record, labels[at])) + b"\n"
            elif verdicts[at] == ALLOWED:
                written[at] = rewrite(lines.text(at), records[at], record) + b"\n"
            elif record is not None:
                written[at] = dump_json(record) + b"\n"
        return written

    def _cause(self, item: Node | Edge, is_changed: bool) -> str:
        """The likeliest, since the kernel does not say."""
        scrubber = self._release.scrubber
        causes = {
            "python_twin": _kernels.backend() == "python",
            "plugin": bool(scrubber.redactors) and scrubber.scanner is None,
            "classifier": bool(self._reader.classifiers),
            "scrubbed": is_changed,
            "reference": isinstance(item, Edge) or bool(item.sources),
            "repeated_name": isinstance(item, Node) and self._parser.entities[item.link] > 1,
            "retired": isinstance(item, Node) and item.archived,
        }
        return next(compress(causes, causes.values()), "layout")

    def _classify(self, items: dict[int, Node | Edge], records: dict[int, Any]) -> Labels:
        """Add the classifiers' labels to the classes of `items`."""
        if not self._reader.classifiers:
            return {}
        ids = {at: item.id if isinstance(item, Node) else None for at, item in items.items()}
        memories = {at: memory_of(self._parser, id, records[at]) for at, id in ids.items()}
        labels = self._reader.classifiers.labels(memories)
        for at, own in labels.items():
            item = items[at]._replace(node_class=with_labels(items[at].node_class, own))
            # Only a redacted record shows this kind, which may be what matched.
            items[at] = item._replace(kind=DEFAULT_KIND) if isinstance(item, Node) else item
        return labels

    def _judge(self, item: Node | Edge, verdict: int, lines: Lines, position: int) -> int:
        """Complete the verdict on an item's class, count it and note what is odd."""
        notice = None
        if isinstance(item, Edge):
            lineage = self._lineage([*item.ids(), *source_ids(item.sources)])
            verdict = ALLOWED if lineage.shows(item) else OUT_OF_SCOPE
            self.edges_kept += verdict == ALLOWED
            notice = notices.dangling_edge if lineage.dangles(item) else None
        else:
            if item.sources:
                lineage = self._lineage(source_ids(item.sources))
                verdict = lineage.verdict(item.node_class, item.sources)
            self.counts[verdict] += 1
            notice = notices.repeated_name if item.id != item.link else None
        if notice and verdict != OUT_OF_SCOPE:
            self._note(notice(lines.place(position)))
        return verdict

    def _note(self, notice: Diagnostic) -> None:
        if len(self.notices) < notices.MOST:
            self.notices.append(notice)


def _names(item: Node | Edge) -> tuple[str, str]:
    return (item.id, item.kind) if isinstance(item, Node) else ("", "")


_BATCH = 1024


class StreamRedaction:
    """`find_links` is for a file that is part of a larger input, where its sources may be."""

    def __init__(
        self,
        file: LineFile,
        layout: Layout,
        reader: ClassifyingReader,
        release: Release,
        find_links: Callable[[], Iterable[Link]] | None = None,
        *,
        skip_invalid: bool = False,
    ) -> None:
        self._release, self._match_rules = release, reader.classifiers.kernel_rules
        file = with_pieces_marked(file, layout) if skip_invalid else file
        self._skips = Skips(file, skip_invalid=skip_invalid)
        self._rows = 0
        self._workers = Workers()
        self._parser = parser = RecordParser(layout, release.key.opaque_ids)
        by_class = ClassActions(parser, reader, release)
        self._scan = partial(file.scan, layout, self._workers)
        self._outlines = outlines if by_class.reads_alone else None
        new_skips = partial(Skips, file, skip_invalid=skip_invalid)
        references = References(
            self._scan, parser, new_skips, by_class, reader, release, find_links
        )
        self._slow_path = SlowPath(parser, reader, release, references.lineage, self._skips)
        noted = self._slow_path.notices
        self._actions = Actions(parser, reader, release, by_class, references, noted)
        self._counts: Counter[int] = Counter()
        self._edges_kept = 0

    def run(
        self, output: BinaryIO, progress: Callable[[int], None] | None, *, is_ours: bool = False
    ) -> Outcome:
        """A caller's stream may block, or mind its thread. Only one that `is_ours` is written to
        from a worker."""
        with self._workers as workers:
            pieces = self._pieces(progress)
            if is_ours:
                workers.drain(output.write, pieces)
            else:
                for piece in pieces:
                    output.write(piece)
        self._skips.check_some_read(self._rows)
        rest = self._slow_path
        summary = summarize(self._counts + rest.counts) | {
            "edges_kept": self._edges_kept + rest.edges_kept,
            "scrubbed": self._release.scrubbed_kinds(),
        }
        summary |= self._skips.summary()
        diagnostics = self._skips.notices + rest.notices + self._parser.unmatched_paths()
        in_python = {"read_in_python": rest.causes.total(), "slow_path": dict(rest.causes)}
        return Outcome(summary | in_python, diagnostics, summary)

    def _pieces(self, progress: Callable[[int], None] | None) -> Iterator[bytes]:
        scanned = self._scan(self._release.scrubber.scanner, self._outlines)
        if rules := self._match_rules:
            scanned = self._workers.map(partial(labelled, rules=rules), scanned)
        emitted = self._workers.map(self._emit, self._actions.decide(scanned, self._workers))
        for decided, first_try in emitted:
            lines = decided.lines
            written = self._write_slowly(lines, first_try[1])
            # Only the slow path finds the ids that are digests, and other records may have them.
            excluded = self._with_digest_ids(lines, written)
            final = self._emit(decided, excluded)[1] if excluded else first_try
            written |= self._write_slowly(lines, excluded)
            pieces, positions, settled, edges_kept, found = final
            yield pieces[0]
            if positions:
                yield b"".join(map(bytes.__add__, map(written.__getitem__, positions), pieces[1:]))
            for action in compress(count(), settled):
                self._counts[OUT_OF_SCOPE if action == DROP else action] += settled[action]
            self._rows += lines.chunk.rows
            self._edges_kept += edges_kept
            self._release.found.update(found)
            if progress:
                progress(lines.size)

    def _write_slowly(self, lines: Lines, positions: list[int]) -> dict[int, bytes]:
        written: dict[int, bytes] = {}
        for start in range(0, len(positions), _BATCH):
            written |= self._slow_path.write(lines, positions[start : start + _BATCH])
        return written

    def _with_digest_ids(self, lines: Lines, written: Container[int]) -> list[int]:
        """The positions of the other records that have, or refer to, an id found to be a digest."""
        if not (digest_ids := self._release.digest_ids):
            return []
        positions, handles = lines.chunk.handles(lines.first_row)
        found = compress(positions, map(digest_ids.__contains__, handles))
        return [at for at in dict.fromkeys(found) if at not in written]

    def _emit(self, decided: Decided, excluded: Iterable[int] = ()) -> tuple[Decided, "Emitted"]:
        lines, actions, naming = decided
        for_ids = self._release.strict.scanner
        return decided, lines.chunk.emit(
            lines.first_row, DEFAULT_KIND, (*actions, [*excluded]), ENDINGS, naming, for_ids
        )
