"""Redacting JSONL of any size.

For each chunk the sieve finds the classes, the read rule decides the new ones, and the sieve
writes from those verdicts. The records that it hands back are read and written here.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count, filterfalse
from typing import TYPE_CHECKING, Any, BinaryIO

from phase_memory.formats.json_text import dump_json, rewrite
from phase_memory.formats.jsonl import LineFile, Lines
from phase_memory.formats.layout import Layout
from phase_memory.formats.plain import among
from phase_memory.formats.projections import read_lineage, read_projection
from phase_memory.formats.reader import Reader
from phase_memory.formats.workers import Workers
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import DEFAULT_KIND, Edge, Node, source_ids
from phase_memory.policy.lineage import Lineage, Link
from phase_memory.policy.read_rule import ReadRule
from phase_memory.policy.verdict import ALLOWED, OUT_OF_SCOPE, is_denied, summarize
from phase_memory.recall import notices
from phase_memory.recall.classes import Classes
from phase_memory.recall.index import GraphIndex
from phase_memory.recall.outlet import Outlet, redacted_records

if TYPE_CHECKING:
    from phase_memory._kernels.pure.sieve import Derived, Emitted

# The sieve's action for a class is its verdict, or one of these.
_DROP, _HAND_BACK = 254, 255
_ENDINGS = [
    dump_json(record).removeprefix(b'{"id":"","kind":""') + b"\n"
    for record in redacted_records([""] * _DROP, [""] * _DROP, range(_DROP))
]
_BATCH = 1024
_MOST_CLASSES = 65_000
"""To remember. A stream may bring a new one with every node."""
_MOST_NOTICES = 1000


class StreamRedaction:
    """`find_links` is for a file that is part of a larger input, where its sources may be."""

    def __init__(
        self,
        file: LineFile,
        layout: Layout,
        rule: ReadRule,
        outlet: Outlet,
        find_links: Callable[[], Iterable[Link]] | None = None,
        *,
        skip_invalid: bool = False,
    ) -> None:
        self._find_links = find_links
        self._skip_invalid = skip_invalid
        self._skipped = self._handed_back = 0
        self._file = file
        self._layout = layout
        self._rule = rule
        self._outlet = outlet
        self._reader = Reader(layout, outlet.key.opaque_id)
        self._workers = Workers()
        self._actions: dict[bytes, int] = {}
        self._counts: Counter[int] = Counter()
        self._edges_kept = 0
        self._notices: list[Diagnostic] = []
        # The sieve can scrub only with redactors that gave it their rules.
        self._sieve_scrubs = outlet.scrubber.scanner is not None or not outlet.scrubber.redactors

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
        summary = summarize(self._counts) | {
            "edges_kept": self._edges_kept,
            "scrubbed": self._outlet.scrubbed_kinds(),
        }
        if self._skip_invalid:
            summary["skipped"] = self._skipped
        diagnostics = self._notices + self._reader.unmatched_paths()
        return Outcome(summary | {"read_in_python": self._handed_back}, diagnostics, summary)

    def _pieces(self, progress: Callable[[int], None] | None) -> Iterator[bytes]:
        scanned = self._file.scan(self._layout, self._workers, self._outlet.scrubber.scanner)
        emitted = self._workers.map(self._emit, map(self._decide, scanned))
        for lines, (pieces, positions, settled, found) in emitted:
            yield pieces[0]
            for start in range(0, len(positions), _BATCH):
                written = self._write(lines, positions[start : start + _BATCH])
                following = pieces[start + 1 : start + 1 + _BATCH]
                yield b"".join(map(bytes.__add__, written, following))
            for action in compress(count(), settled):
                self._counts[OUT_OF_SCOPE if action == _DROP else action] += settled[action]
            self._outlet.found.update(found)
            self._handed_back += len(positions)
            if progress:
                progress(lines.size)

    def _decide(self, lines: Lines) -> tuple[Lines, tuple[bytes, bytes]]:
        self._reader.look_for_mapped_paths(lines.records())
        if max(self._rule.remembered, len(self._actions)) > _MOST_CLASSES:
            self._actions.clear()
            self._rule.forget()
        projections = lines.chunk.projections()
        try:
            by_projection = bytes(map(self._actions.__getitem__, projections))
        except KeyError:
            self._learn([*filterfalse(self._actions.__contains__, projections)])
            by_projection = bytes(map(self._actions.__getitem__, projections))
        return lines, (by_projection, self._decide_derived(lines.chunk.derived(), projections))

    def _learn(self, projections: list[bytes]) -> None:
        classes = [*map(read_projection, projections)]
        self._actions |= dict.fromkeys(projections, _HAND_BACK)
        verdicts = self._rule.verdicts([*filter(None, classes)])
        actions = map(self._action, verdicts)
        self._actions.update(zip(compress(projections, classes), actions, strict=True))

    def _decide_derived(self, derived: "Derived", projections: list[bytes]) -> bytes:
        read = [(read_projection(projections[n]), read_lineage(each)) for _, n, each in derived]
        # The sieve copies a line's references, and cannot give an unsafe one its other name.
        unsafe = self._outlet.renamed(id for _, each in read for id in source_ids(each or ()))
        return bytes(
            self._action(self._lineage.verdict(node_class, sources))
            if node_class and sources and not (unsafe and unsafe.keys() & source_ids(sources))
            else _HAND_BACK
            for node_class, sources in read
        )

    def _action(self, verdict: int) -> int:
        return _DROP if verdict == OUT_OF_SCOPE else verdict if self._sieve_scrubs else _HAND_BACK

    def _emit(self, decided: tuple[Lines, tuple[bytes, bytes]]) -> tuple[Lines, "Emitted"]:
        lines, actions = decided
        for_ids = self._outlet.strict.scanner
        return lines, lines.chunk.emit(lines.first_row, DEFAULT_KIND, actions, _ENDINGS, for_ids)

    def _write(self, lines: Lines, positions: list[int]) -> list[bytes]:
        """The output, which may be empty, for each record that was handed back."""
        records: dict[int, Any] = {}
        items: dict[int, Node | Edge] = {}
        for at in positions:
            try:
                records[at] = lines.record(at)
                items[at] = self._reader.read(records[at], lines.first_row + at)
            except InvalidInput as error:
                placed = error.at(lines.place(at))
                if not self._skip_invalid:
                    raise placed from None
                self._skipped += 1
                self._note(notices.skipped_line(placed))
        by_class = self._rule.verdicts([item.node_class for item in items.values()])
        verdicts = {
            at: self._judge(items[at], verdict, lines, at)
            for at, verdict in zip(items, by_class, strict=True)
        }
        allowed = [at for at in items if verdicts[at] == ALLOWED]
        scrubbed = self._outlet.export(
            [records[at] for at in allowed],
            [items[at].handles for at in allowed],
            among(allowed, lines.place),
        )
        denied = {
            at: item
            for at, item in items.items()
            if isinstance(item, Node) and is_denied(verdicts[at])
        }
        withheld = self._outlet.withhold(
            [node.id for node in denied.values()],
            [node.kind for node in denied.values()],
            [verdicts[at] for at in denied],
        )
        written = dict(zip(denied, map(dump_json, withheld), strict=True))
        for at, clean in zip(allowed, scrubbed, strict=True):
            written[at] = rewrite(lines.text(at), records[at], clean)
        return [written[at] + b"\n" if at in written else b"" for at in positions]

    def _judge(self, item: Node | Edge, verdict: int, lines: Lines, position: int) -> int:
        """Complete the verdict on an item's class, count it and note what is odd."""
        notice = None
        if isinstance(item, Edge):
            verdict = ALLOWED if self._lineage.shows(item) else OUT_OF_SCOPE
            self._edges_kept += verdict == ALLOWED
            notice = notices.dangling_edge if self._lineage.dangles(item) else None
        else:
            if item.sources:
                verdict = self._lineage.verdict(item.node_class, item.sources)
            self._counts[verdict] += 1
            notice = notices.repeated_name if item.id != item.link else None
        if notice and verdict != OUT_OF_SCOPE:
            self._note(notice(lines.place(position)))
        return verdict

    def _note(self, notice: Diagnostic) -> None:
        if len(self._notices) < _MOST_NOTICES:
            self._notices.append(notice)

    @cached
    def _lineage(self) -> Lineage:
        """Sources may stand anywhere, so the first edge or derived node costs two more passes.

        Only the nodes that something refers to are kept in memory.
        """
        if self._find_links:
            return Lineage(self._find_links(), self._rule)
        wanted: set[str] = set()
        complete = True
        for index in self._indexes():
            wanted |= index.references()
            complete &= not index.skipped
        links = (link for index in self._indexes() for link in index.find_links(wanted))
        return Lineage(links, self._rule, complete=complete)

    def _indexes(self) -> Iterator[GraphIndex]:
        reader, classes = Reader(self._layout, self._outlet.key.opaque_id), Classes()
        for lines in self._file.scan(self._layout, self._workers):
            classes = classes if len(classes) < _MOST_CLASSES else Classes()
            index = GraphIndex(reader, classes, skip_invalid=self._skip_invalid)
            index.add_lines(lines)
            yield index
