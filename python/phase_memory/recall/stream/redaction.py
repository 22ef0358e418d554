"""One pass from input to output, with reading, the sieve and writing overlapped."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import compress, count
from typing import TYPE_CHECKING, BinaryIO

from phase_memory.formats.jsonl import LineFile, Lines
from phase_memory.formats.layout import Layout
from phase_memory.formats.pieces import with_pieces_marked
from phase_memory.formats.reader import Reader
from phase_memory.formats.workers import Workers
from phase_memory.model.envelope import Outcome
from phase_memory.model.node import DEFAULT_KIND
from phase_memory.policy.lineage import Lineage, Link
from phase_memory.policy.read_rule import ReadRule
from phase_memory.policy.verdict import OUT_OF_SCOPE, summarize
from phase_memory.recall.outlet import Outlet
from phase_memory.recall.skips import Skips
from phase_memory.recall.stream.actions import DROP, ENDINGS, Actions
from phase_memory.recall.stream.leftovers import Leftovers
from phase_memory.recall.stream.survey import survey

if TYPE_CHECKING:
    from phase_memory._kernels.pure.sieve import Emitted

_BATCH = 1024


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
        self._outlet = outlet
        file = with_pieces_marked(file, layout) if skip_invalid else file
        self._skips = Skips(file, skip_invalid=skip_invalid)
        self._rows = 0
        self._workers = Workers()
        self._scan = scan = partial(file.scan, layout, self._workers)
        new_reader = partial(Reader, layout, outlet.key.opaque_ids)

        @cache
        def lineage() -> Lineage:
            """Only an input that has an edge or a derived node pays for this."""
            if find_links:
                return Lineage(find_links(), rule)
            return survey(scan, new_reader, rule, Skips(file, skip_invalid=skip_invalid), outlet)

        self._reader = new_reader()
        self._actions = Actions(self._reader, rule, outlet, lineage)
        self._leftovers = Leftovers(self._reader, rule, outlet, lineage, self._skips)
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
        self._skips.verify_some_read(self._rows)
        rest = self._leftovers
        summary = summarize(self._counts + rest.counts) | {
            "edges_kept": self._edges_kept + rest.edges_kept,
            "scrubbed": self._outlet.scrubbed_kinds(),
        }
        summary |= self._skips.summary()
        diagnostics = self._skips.notices + rest.notices + self._reader.unmatched_paths()
        return Outcome(summary | {"read_in_python": rest.records}, diagnostics, summary)

    def _pieces(self, progress: Callable[[int], None] | None) -> Iterator[bytes]:
        scanned = self._scan(self._outlet.scrubber.scanner)
        decided = ((lines, self._actions.decide(lines)) for lines in scanned)
        emitted = self._workers.map(self._emit, decided)
        for lines, (pieces, positions, settled, edges_kept, found) in emitted:
            yield pieces[0]
            for start in range(0, len(positions), _BATCH):
                written = self._leftovers.write(lines, positions[start : start + _BATCH])
                following = pieces[start + 1 : start + 1 + _BATCH]
                yield b"".join(map(bytes.__add__, written, following))
            for action in compress(count(), settled):
                self._counts[OUT_OF_SCOPE if action == DROP else action] += settled[action]
            self._rows += lines.chunk.rows
            self._edges_kept += edges_kept
            self._outlet.found.update(found)
            if progress:
                progress(lines.size)

    def _emit(self, decided: tuple[Lines, tuple[bytes, bytes, bytes]]) -> tuple[Lines, "Emitted"]:
        lines, actions = decided
        for_ids = self._outlet.strict.scanner
        return lines, lines.chunk.emit(lines.first_row, DEFAULT_KIND, actions, ENDINGS, for_ids)
