"""Redacting JSONL of any size, in one pass from input to output."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain, compress, count, filterfalse
from typing import TYPE_CHECKING, Any, BinaryIO

from phase_memory.formats.fast_path import labelled, read_lineage, read_policy_key, simplifier
from phase_memory.formats.json_text import Mended, dump_json, rewrite
from phase_memory.formats.jsonl import LineFile, Lines, Workers, with_pieces_marked
from phase_memory.formats.layout import Layout
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.plain import among
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import DEFAULT_KIND, Edge, Node, source_ids
from phase_memory.policy.classifiers import ClassifyingReader, Labels, stamped, with_labels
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
from phase_memory.recall.classified import classify_wanted, memory_of
from phase_memory.recall.export import note_digest_ids
from phase_memory.recall.index import MOST_IN_A_STREAM, NO_CLASS, Classes, GraphIndex
from phase_memory.recall.receipt import summarize
from phase_memory.recall.view import relevant_tags

if TYPE_CHECKING:
    from phase_memory._kernels.pure.fast_path import Derived, Edges, Emitted

# An action is a verdict, or one of these.
DROP, _SLOW_PATH = 254, 255
ENDINGS = [
    dump_json(redacted_record("", "", verdict)).removeprefix(b'{"id":"","kind":""') + b"\n"
    for verdict in range(DROP)
]
"""For each verdict, its redacted record after the id and the kind."""


class Actions:
    def __init__(
        self,
        parser: RecordParser,
        reader: ClassifyingReader,
        release: Release,
        lineage: Callable[[], Lineage],
    ) -> None:
        self._parser = parser
        self._reader = reader
        self._release = release
        self._lineage = lineage
        self._known: dict[bytes, int] = {}
        minds_owners = reader.context.tenant is not None or bool(reader.layout.tenant_keys)
        self._simplify = simplifier(relevant_tags(reader), owners=minds_owners)
        # The fast path can scrub only with redactors that gave it their rules.
        self._fast_path_scrubs = (
            release.scrubber.scanner is not None or not release.scrubber.redactors
        )
        fast_path_labels = reader.classifiers.kernel_rules or not reader.classifiers
        self._fast_path_settles = self._fast_path_scrubs and fast_path_labels

    def decide(self, lines: Lines) -> tuple[bytes, bytes, bytes]:
        """By policy key, for each derived node and for each edge."""
        self._parser.look_for_mapped_paths(lines.records())
        if max(len(self._reader.decided), len(self._known)) > MOST_IN_A_STREAM:
            self._known.clear()
            self._reader.decided.clear()
        policy_keys = lines.chunk.policy_keys()
        try:
            by_policy_key = bytes(map(self._known.__getitem__, policy_keys))
        except KeyError:
            policy_keys = [*map(self._simplify, policy_keys)]
            self._learn([*filterfalse(self._known.__contains__, dict.fromkeys(policy_keys))])
            by_policy_key = bytes(map(self._known.__getitem__, policy_keys))
        derived = self._decide_derived(lines.chunk.derived(), policy_keys)
        return by_policy_key, derived, self._decide_edges(lines.chunk.edges())

    def _learn(self, policy_keys: list[bytes]) -> None:
        classes = [*map(read_policy_key, policy_keys)]
        self._known |= dict.fromkeys(policy_keys, _SLOW_PATH)
        verdicts = self._reader.class_verdicts([*filter(None, classes)])
        actions = map(self._action, verdicts)
        self._known.update(zip(compress(policy_keys, classes), actions, strict=True))

    def _decide_derived(self, derived: "Derived", policy_keys: list[bytes]) -> bytes:
        read = [(read_policy_key(policy_keys[n]), read_lineage(each)) for _, n, each in derived]
        unsafe = self._unsafe(id for _, each in read for id in source_ids(each or ()))
        return bytes(
            self._action(self._lineage().verdict(node_class, sources))
            if node_class and sources and (not unsafe or unsafe.isdisjoint(source_ids(sources)))
            else _SLOW_PATH
            for node_class, sources in read
        )

    def _decide_edges(self, scanned: "Edges") -> bytes:
        edges = self._parser.plain_edges(scanned)
        unsafe = self._unsafe(name for edge in edges.values() for name in edge.handles)

        def action(edge: Edge | None) -> int:
            if edge is None or (edge.node_class.owners and self._is_invalid(edge)):
                return _SLOW_PATH
            if (lineage := self._lineage()).dangles(edge):  # it gets a notice
                return _SLOW_PATH
            if not lineage.shows(edge):
                return DROP
            return self._action(ALLOWED) if unsafe.isdisjoint(edge.handles) else _SLOW_PATH

        return bytes(action(edges.get(at)) for at, _, _, _ in scanned)

    def _is_invalid(self, edge: Edge) -> bool:
        return self._reader.class_verdict(edge.node_class) == INVALID

    def _unsafe(self, ids: Iterable[str]) -> set[str]:
        """The fast path copies a line's references, and cannot give an unsafe one its other name.

        A plugin is not asked: these may be another tenant's, and what is kept comes back anyway.
        """
        if ids := list(ids):
            self._lineage()  # its survey finds the ids that are digests of a scrubbed text
        return set(self._release.renamed(ids) if self._fast_path_scrubs else ())

    def _action(self, verdict: int) -> int:
        if verdict & INVALID:
            return _SLOW_PATH
        return (
            DROP if verdict == OUT_OF_SCOPE else verdict if self._fast_path_settles else _SLOW_PATH
        )


class SlowPath:
    def __init__(
        self,
        parser: RecordParser,
        reader: ClassifyingReader,
        release: Release,
        lineage: Callable[[], Lineage],
        skips: Skips,
    ) -> None:
        self._parser = parser
        self._reader = reader
        self._release = release
        self._lineage = lineage
        self._skips = skips
        self.counts: Counter[int] = Counter()
        """How many nodes had each verdict."""
        self.records = self.edges_kept = 0
        self.notices: list[Diagnostic] = []

    def write(self, lines: Lines, positions: list[int]) -> list[bytes]:
        """The output, which may be empty, for each of these records."""
        self.records += len(positions)
        records: dict[int, Any] = {}
        items: dict[int, Node | Edge] = {}
        for at in positions:
            try:
                records[at] = lines.record(at)
                items[at] = self._parser.read(records[at], lines.first_row + at)
            except InvalidInput as error:
                self._skips.add(error, lines.place(at), records.get(at))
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
            if verdicts[at] == ALLOWED and at in labels and record != records[at]:
                written[at] = dump_json(stamped(record, labels[at])) + b"\n"
            elif verdicts[at] == ALLOWED:
                written[at] = rewrite(lines.text(at), records[at], record) + b"\n"
            elif record is not None:
                written[at] = dump_json(record) + b"\n"
        return list(written.values())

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
            verdict = ALLOWED if self._lineage().shows(item) else OUT_OF_SCOPE
            self.edges_kept += verdict == ALLOWED
            notice = notices.dangling_edge if self._lineage().dangles(item) else None
        else:
            if item.sources:
                verdict = self._lineage().verdict(item.node_class, item.sources)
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


def survey(
    scan: Callable[[], Iterable[Lines]],
    parser: Callable[[], RecordParser],
    reader: ClassifyingReader,
    skips: Skips,
    release: Release,
) -> Lineage:
    """It takes two passes, so that only the nodes that something refers to are kept in memory."""

    def indexes() -> Iterator[GraphIndex]:
        from_the_top, classes = parser(), Classes()
        for lines in scan():
            classes = classes if len(classes) < MOST_IN_A_STREAM else Classes()
            index = GraphIndex(from_the_top, skips, classes)
            index.add_lines(lines)
            yield index

    wanted: set[str] = set()
    for index in indexes():
        wanted |= index.references()

    def links(index: GraphIndex) -> Iterator[Link]:
        def may_leave(at: int) -> bool:
            number = index.class_numbers[at]
            return number != NO_CLASS and reader.class_verdict(index.classes[number]) == ALLOWED

        classify_wanted(index, reader.classifiers, wanted)
        note_digest_ids(index, wanted, may_leave, release)
        return index.find_links(wanted)

    return Lineage(chain.from_iterable(map(links, indexes())), reader, complete=skips.complete)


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
        self._scan = scan = partial(file.scan, layout, self._workers)
        new_parser = partial(RecordParser, layout, release.key.opaque_ids)

        @cache
        def lineage() -> Lineage:
            """Only an input that has an edge or a derived node pays for this."""
            if find_links:
                return Lineage(find_links(), reader)
            return survey(scan, new_parser, reader, Skips(file, skip_invalid=skip_invalid), release)

        self._parser = new_parser()
        self._actions = Actions(self._parser, reader, release, lineage)
        self._slow_path = SlowPath(self._parser, reader, release, lineage, self._skips)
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
        return Outcome(summary | {"read_in_python": rest.records}, diagnostics, summary)

    def _pieces(self, progress: Callable[[int], None] | None) -> Iterator[bytes]:
        scanned = self._scan(self._release.scrubber.scanner)
        if rules := self._match_rules:
            scanned = self._workers.map(partial(labelled, rules=rules), scanned)
        decided = ((lines, self._actions.decide(lines)) for lines in scanned)
        emitted = self._workers.map(self._emit, decided)
        for lines, (pieces, positions, settled, edges_kept, found) in emitted:
            yield pieces[0]
            for start in range(0, len(positions), _BATCH):
                written = self._slow_path.write(lines, positions[start : start + _BATCH])
                following = pieces[start + 1 : start + 1 + _BATCH]
                yield b"".join(map(bytes.__add__, written, following))
            for action in compress(count(), settled):
                self._counts[OUT_OF_SCOPE if action == DROP else action] += settled[action]
            self._rows += lines.chunk.rows
            self._edges_kept += edges_kept
            self._release.found.update(found)
            if progress:
                progress(lines.size)

    def _emit(self, decided: tuple[Lines, tuple[bytes, bytes, bytes]]) -> tuple[Lines, "Emitted"]:
        lines, actions = decided
        for_ids = self._release.strict.scanner
        return lines, lines.chunk.emit(lines.first_row, DEFAULT_KIND, actions, ENDINGS, for_ids)
