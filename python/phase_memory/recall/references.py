"""Finding the nodes that a stream's edges and derived nodes refer to, wherever they stand."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from phase_memory import _kernels
from phase_memory.formats.fast_path import read_lineage
from phase_memory.formats.json_text import check_room
from phase_memory.formats.jsonl import Lines
from phase_memory.formats.outline import outlines
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.plain import among
from phase_memory.model.cached import Memo, cached
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Node
from phase_memory.policy.classifiers import ClassifyingReader
from phase_memory.policy.read import ALLOWED, Lineage, Link, Reader, links_behind
from phase_memory.policy.release import Judged, Release
from phase_memory.recall.bad_records import Skips
from phase_memory.recall.class_actions import DROP, ClassActions
from phase_memory.recall.classified import classify_wanted
from phase_memory.recall.export import note_digest_ids
from phase_memory.recall.index import MOST_IN_A_STREAM, NO_CLASS, Classes, GraphIndex

if TYPE_CHECKING:
    from phase_memory._kernels.pure.fast_path import Naming

MOST_BYTES = 128 << 20
"""The size limit of a `Directory`. A larger input takes `lineage_in_two_passes` instead."""
_BYTES_IN_PYTHON = 2000  # for a node: its own size, and a price for the time it takes

# Nodes with one mark mean the same to what refers to them. Every other action withholds.
_MARKS = bytes({ALLOWED: 1, DROP: 2}.get(action, 4) for action in range(256))


class References:
    """Only an input that has an edge, a derived node or an entity pays for another pass.

    `find_links` is for a file that is part of a larger input, where its sources may be.
    """

    def __init__(
        self,
        scan: Callable[..., Iterable[Lines]],
        parser: RecordParser,
        new_skips: Callable[[], Skips],
        actions: ClassActions,
        reader: ClassifyingReader,
        release: Release,
        find_links: Callable[[], Iterable[Link]] | None,
    ) -> None:
        self._scan, self._parser, self._new_skips = scan, parser, new_skips
        self._actions, self._reader, self._release = actions, reader, release
        self._find_links = find_links

    @cached
    def directory(self) -> "Directory | None":
        if self._find_links or not self._actions.reads_alone:
            return None
        directory = Directory(self._actions, self._reader, self._release)
        scanned = self._scan(outlines=outlines)
        return (
            directory if directory.fill(scanned, self._parser.anew(), self._new_skips()) else None
        )

    def lineage(self, ids: Iterable[str]) -> Lineage:
        """A lineage that knows at least these ids."""
        return self.directory.lineage(ids) if self.directory else self._whole

    @cached
    def _whole(self) -> Lineage:
        if self._find_links:
            return Lineage(self._find_links(), self._reader)
        return lineage_in_two_passes(
            self._scan, self._parser.anew, self._reader, self._new_skips(), self._release
        )


class Directory:
    """All the nodes of an input, from one pass. Python gets only those that it asks for."""

    def __init__(self, actions: ClassActions, reader: Reader, release: Release) -> None:
        self._actions, self._reader, self._release = actions, reader, release
        self._kernel = _kernels.active.Directory()
        self._classes = Memo(actions.node_class)
        self._in_python: defaultdict[str, list[Link]] = defaultdict(list)
        self._read_in_python = 0
        self._asked: set[str] = set()
        self._lineage = Lineage((), reader)

    def fill(self, scanned: Iterable[Lines], parser: RecordParser, skips: Skips) -> bool:
        """False if the input is too large, or has an error, which is then met in its turn."""
        try:
            for lines in scanned:
                self._read(lines, self._add(lines), parser, skips)
                if self._kernel.size() + self._read_in_python * _BYTES_IN_PYTHON > MOST_BYTES:
                    return False
                check_room(2 * self._kernel.size())
        except InvalidInput:
            return False
        self._kernel.doubt(list(parser.entities))
        self._lineage = Lineage((), self._reader, complete=skips.complete)
        return True

    def grouped(self, lines: Lines, actions: bytes, naming: "Naming") -> Lines:
        scanner = self._release.strict.scanner
        return lines._replace(chunk=self._kernel.grouped(lines.chunk, actions, naming, scanner))

    def lineage(self, ids: Iterable[str]) -> Lineage:
        self._lineage.add(links_behind(ids, self._find, self._asked))
        return self._lineage

    def _find(self, ids: Collection[str]) -> Iterator[Link]:
        for id in ids:
            yield from self._in_python.get(id, ())
            for policy_key, lineage in self._kernel.find(id):
                node_class = self._classes[policy_key]
                sources = read_lineage(lineage) if lineage else ()
                # The kernel holds only classes that were read, and plain lists of ids.
                assert node_class is not None
                assert sources is not None
                yield Link(id, node_class, sources)

    def _add(self, lines: Lines) -> list[int]:
        (actions, naming), scanner = self._actions.of(lines), self._release.scrubber.scanner
        return self._kernel.add(lines.chunk, lines.first_row, _MARKS, actions, naming, scanner)

    def _read(self, lines: Lines, positions: list[int], parser: RecordParser, skips: Skips) -> None:
        records: dict[int, Any] = {}
        nodes: dict[int, Node] = {}
        for at in positions:
            try:
                records[at] = lines.record(at)
                if isinstance(item := parser.read(records[at], lines.first_row + at), Node):
                    nodes[at] = item
            except InvalidInput as error:
                skips.add(error, lines.place(at), records.get(at))
        self._read_in_python += len(nodes)
        for node in nodes.values():
            for name in (node.link, *node.aliases):
                self._in_python[name].append(Link(name, node.node_class, node.sources))
            self._kernel.doubt([node.link, *node.aliases])
        # A reference may come before its node, and must be renamed if that node's id will be.
        release = self._release
        suspects = {
            at: Judged(ALLOWED, "", "", records[at], node.handles)
            for at, node in nodes.items()
            if release.scrubber.may_hold_derived(node.handles)
            and self._reader.class_verdict(node.node_class) == ALLOWED
        }
        release.look_ahead([*suspects.values()], among([*suspects], lines.place))
        self._kernel.doubt([*release.renamed(h for it in suspects.values() for h in it.handles)])


def lineage_in_two_passes(
    scan: Callable[[], Iterable[Lines]],
    parser: Callable[[], RecordParser],
    reader: ClassifyingReader,
    skips: Skips,
    release: Release,
) -> Lineage:
    """The first pass collects references, so that the second keeps only the nodes referred to."""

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
