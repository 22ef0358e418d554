"""The index of a stored graph, which takes each write in place."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from threading import RLock
from typing import Any

from phase_memory.formats.json_text import parse_json
from phase_memory.formats.jsonl import LineFile, Workers
from phase_memory.formats.parser import RecordParser
from phase_memory.model.cached import cached
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass, Source, source_ids
from phase_memory.policy.classifiers import Classifiers
from phase_memory.policy.read import Link
from phase_memory.ports.locks import reset_now_and_after_fork
from phase_memory.recall.classified import all_labels, labels_at
from phase_memory.recall.index import NO_CLASS, GraphIndex


class LiveIndex(GraphIndex):
    """A record keeps its position and its id. Whoever reads or changes the rest holds `lock`.

    What follows from the records is kept up to date here. What follows from a reader's verdicts
    catches up by itself, from `changes`. Classes and references that have gone out of use stay.
    """

    def __init__(self, file: LineFile, lines: list[bytes], parser: RecordParser) -> None:
        super().__init__(parser)
        self.lines, self._name = lines, file.name
        reset_now_and_after_fork(self, LiveIndex._new_lock)
        self.held: set[int] = set()
        """The nodes that wait for their deletion. They count as archived too."""
        with Workers() as workers:
            for chunk in file.scan(parser.layout, workers):
                self.add_lines(chunk)
        if len(self.ids) != len(lines):
            raise InvalidInput("a record is not one line")
        self.check_ids()
        self._parts = []

    def _new_lock(self) -> None:
        self.lock: RLock = RLock()

    def classify(self, classifiers: Classifiers) -> None:
        """The last step of building it."""
        self.add_labels(all_labels(self, classifiers) if classifiers else {})
        self.classified_by = classifiers
        self.chunks = []

    def record(self, position: int) -> Any:
        return parse_json(self.lines[position], self._name)

    def place(self, position: int) -> str:
        return f"{self._name}, line {position + 1}"

    def put(self, position: int, line: bytes, *, held: bool, sources: tuple[Source, ...]) -> None:
        """Replace a record, or add one at the end. It is to derive from `sources` too."""
        is_new = position == len(self.lines)
        # Asked for now, so that they are worked out from the records as they were.
        sizes, derived_from, edges_from = self.class_sizes, self.derived_from, self.edges_from
        other_classes = self.other_classes
        old_links = [] if is_new else self._links_at(position)
        if is_new:
            self._add_position()
        elif (number := self.class_numbers[position]) != NO_CLASS:
            sizes[number] -= 1
        old_score = None if is_new else self.scores[position]
        self._replace(position, line, held, sources)

        sizes += [0] * (len(self.classes) - len(sizes))
        if edge := self.edges.get(position):
            edges_from.setdefault(edge.source, []).extend([position] if is_new else [])
        else:
            sizes[number := self.class_numbers[position]] += 1
            self.has_tags |= bool(self.classes[number].tags)
        self._keep_ranking(position, old_score)
        self.changes.append(position)
        self._relink(position, old_links)
        if item := edge or self.linked.get(position):
            derived_from.update(source_ids(item.sources))
            own = [item.node_class] if edge and item.node_class != NodeClass() else []
            saved = (each for _, classes in item.sources for each in classes)
            other_classes.update(dict.fromkeys([*own, *saved]))

    def look_up(self, names: Collection[str]) -> Iterator[Link]:
        for name in names:
            yield from (self._link(at, name) for at in self.positions.get(name, ()))

    @cached
    def positions(self) -> defaultdict[str, list[int]]:
        """Of the nodes, by each name that a reference may use."""
        positions = defaultdict(list)
        for at, id in enumerate(self.ids.to_list()):
            if node := self.linked.get(at):
                for name in (node.link, *node.aliases):
                    positions[name].append(at)
            elif at not in self.edges:
                positions[id].append(at)
        return positions

    def _add_position(self) -> None:
        self.lines.append(b"")
        self.ids.append("")
        self.kinds.append("")
        self.class_numbers.append(NO_CLASS)
        self.scores.append(0)

    def _replace(self, position: int, line: bytes, held: bool, sources: tuple[Source, ...]) -> None:
        self.lines[position] = line
        self.archived.discard(position)
        self.expiries.pop(position, None)
        self.linked.pop(position, None)
        self.labels[position] = frozenset()  # its kind is not told, should a classifier fail
        self._set(position, self.parser.read(self.record(position), position + 1))
        if held:
            self.archived.add(position)
            self.held.add(position)
        if sources:
            self.link_to(position, sources)
        labels = labels_at(self, self.classified_by, [position]) if self.classified_by else {}
        del self.labels[position]
        self.add_labels(labels)

    def _keep_ranking(self, position: int, old_score: float | None) -> None:
        """The first positions stand, unless this one has moved or belongs among them."""
        score, ranked = self.scores[position], self._ranked
        is_behind = old_score is None and ranked and score <= self.scores[ranked[-1]]
        if not (is_behind or score == old_score):
            self._ranked = []

    def _relink(self, position: int, old: list[Link]) -> None:
        if (new := self._links_at(position)) == old:
            return
        if any(link.id in self.derived_from for link in (*old, *new)):
            self.last_relinked = len(self.changes)
        if "positions" in vars(self):  # only a graph with references ever needs them
            for link in old:
                self.positions[link.id].remove(position)
            for link in new:
                self.positions[link.id].append(position)

    def _links_at(self, position: int) -> list[Link]:
        if position in self.edges:
            return []
        node = self.linked.get(position)
        names = (node.link, *node.aliases) if node else (self.ids[position],)
        return [self._link(position, name) for name in names]

    def _link(self, position: int, name: str) -> Link:
        sources = node.sources if (node := self.linked.get(position)) else ()
        return Link(name, self.classes[self.class_numbers[position]], sources)
