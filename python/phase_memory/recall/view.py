"""An index as one reader sees it: the read rule applied to every node and edge."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import chain

from phase_memory import _kernels
from phase_memory.formats.fields import read_archived, read_expiry
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import source_ids
from phase_memory.policy.classifiers import ClassifyingReader
from phase_memory.policy.gateway import ignores_labels
from phase_memory.policy.labels import with_only
from phase_memory.policy.read import (
    ALLOWED,
    INVALID,
    OUT_OF_SCOPE,
    Lineage,
    Link,
    Questions,
    Reader,
    inactive,
)
from phase_memory.recall import notices
from phase_memory.recall.classified import classified
from phase_memory.recall.index import Classes, GraphIndex


class View:
    def __init__(self, index: GraphIndex, reader: ClassifyingReader) -> None:
        self.index = index = classified(index, reader.classifiers)
        self._reader = reader
        self._by_class = [*self._class_verdicts(), OUT_OF_SCOPE]  # the last for NO_CLASS
        # Edges are judged when someone looks, but the gateway is asked within the operation.
        others = reader.class_verdicts(index.other_classes) if index.linked or index.edges else []
        if INVALID in self._by_class or INVALID in others:
            self._check_owners()
        # Each operation decides the classes anew. The rest follows from those verdicts alone.
        self._derived, self.counts = index.judged.get((self._by_class, others), self._judge)

    def _class_verdicts(self) -> list[int]:
        """Where each node has tags of its own, and so a class, few of them matter to a reader."""
        index, reader, relevant = self.index, self._reader, relevant_tags(self._reader)

        def prepare() -> tuple[Classes, list[int] | None, Questions]:
            if relevant is None or not index.has_tags:
                return index.classes, None, reader.questions(index.classes)
            classes = Classes()
            numbers = [*classes.numbers(with_only(each, relevant) for each in index.classes)]
            return classes, numbers, reader.questions(classes)

        classes, numbers, questions = index.asked.get(
            (reader.request, reader.layout, relevant), prepare
        )
        # Within one operation, no class may be decided twice.
        asks_elsewhere = reader.decided or index.linked or index.edges
        verdicts = reader.class_verdicts(classes) if asks_elsewhere else reader.decide(questions)
        return verdicts if numbers is None else [*map(verdicts.__getitem__, numbers)]

    def _check_owners(self) -> None:
        """Raise for the first record that may be another tenant's."""
        index = self.index
        numbered = enumerate(index.class_numbers)
        doubtful = {at: index.classes[n] for at, n in numbered if self._by_class[n] == INVALID}
        doubtful |= {at: edge.node_class for at, edge in index.edges.items()}
        for at in sorted(doubtful):
            try:
                self._reader.check_owner(doubtful[at], index.record(at))
            except InvalidInput as error:
                raise error.at(index.place(at)) from None

    def _judge(self) -> tuple[dict[int, int], dict[int, int]]:
        """The verdicts of the derived nodes by position, and how many nodes have each verdict."""
        index = self.index
        counts: defaultdict[int, int] = defaultdict(int)
        for verdict, size in zip(self._by_class, index.class_sizes, strict=False):
            counts[verdict] += size
        derived = {}
        if nodes := {at: node for at, node in index.linked.items() if node.sources}:
            judge = cache(self._lineage(index.derived_from).verdict)  # siblings have one verdict
            for position, node in nodes.items():
                verdict = judge(node.node_class, node.sources)
                derived[position] = verdict = INVALID if position in index.unreadable else verdict
                counts[self._by_class[index.class_numbers[position]]] -= 1
                counts[verdict] += 1
        return derived, dict(counts)

    def _lineage(self, ids: Iterable[str]) -> Lineage:
        if self.index.skips.complete:
            return self._reader.lineage(ids, self._look_up)
        return self._reader.lineage(self.index.links, self._look_up, complete=False)

    def _look_up(self, ids: Collection[str]) -> Iterator[Link]:
        links = self.index.links
        return (link for id in ids for link in links.get(id, ()))

    @cached
    def _all_links(self) -> Lineage:
        return self._lineage(self.index.links)

    @cached
    def edges(self) -> list[int]:
        """The positions of the edges that may be shown."""
        return [at for at, edge in self.index.edges.items() if self._all_links.shows(edge)]

    def edges_among(self, ids: set[str]) -> list[int]:
        """Those of `edges` that have both ends in `ids`, without judging the others."""
        edges, outgoing = self.index.edges, self.index.edges_from
        among = sorted(at for id in ids for at in outgoing.get(id, ()) if edges[at].target in ids)
        named = ((*edges[at].ids(), *source_ids(edges[at].sources)) for at in among)
        lineage = self._lineage(chain.from_iterable(named))
        return [at for at in among if lineage.shows(edges[at])]

    def is_current(self, edge: int, now: datetime) -> bool:
        """Whether the edge at this position is neither expired nor archived."""
        found = self.index.parser.layout.find(self.index.record(edge))
        try:
            return not inactive(now, read_expiry(found), read_archived(found))
        except InvalidInput:  # an edge is not checked for these fields when it is read
            return False

    def verdict(self, position: int) -> int:
        return self._derived.get(position) or self._by_class[self.index.class_numbers[position]]

    def verdicts(self) -> "array[int]":
        verdicts = array("i", _kernels.active.look_up(self.index.class_numbers, self._by_class))
        for position, verdict in self._derived.items():
            verdicts[position] = verdict
        return verdicts

    def denied(self) -> tuple[list[int], list[int]]:
        """The positions of the nodes that are in scope and withheld, and their verdicts."""
        verdicts = self.verdicts()
        positions = _kernels.active.between(verdicts, ALLOWED, OUT_OF_SCOPE)
        return positions, list(map(verdicts.__getitem__, positions))

    def best_first(self) -> Iterator[int]:
        """The positions of the allowed nodes, by score."""
        by_class, numbers, derived = self._by_class, self.index.class_numbers, self._derived
        for position in self.index.ranking() if self.counts.get(ALLOWED) else ():
            if not by_class[numbers[position]] and not derived.get(position):
                yield position

    def notices(self) -> list[Diagnostic]:
        index, shown_edges = self.index, set(self.edges)

        def is_in_scope(at: int) -> bool:
            return at in shown_edges if at in index.edges else self.verdict(at) != OUT_OF_SCOPE

        repeated = [
            notices.repeated_name(index.place(position))
            for position, node in index.linked.items()
            if node.id != node.link and is_in_scope(position)
        ]
        dangling = [
            notices.dangling_edge(index.place(position))
            for position in self.edges
            if self._all_links.dangles(index.edges[position])
        ]
        about_input = index.skips.notices + index.input_notices(is_in_scope)
        return about_input + repeated + dangling + index.parser.unmatched_paths()


def relevant_tags(reader: Reader) -> frozenset[str] | None:
    """The only tags and words that can change a verdict. None if any can."""
    return reader.context.denied_labels if ignores_labels(reader.gateway) else None
