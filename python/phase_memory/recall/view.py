"""An index as one reader sees it: the read rule applied to every node and edge."""

from collections import Counter
from collections.abc import Iterator

from phase_memory.model.envelope import Diagnostic
from phase_memory.policy.lineage import Lineage
from phase_memory.policy.read_rule import ReadRule
from phase_memory.policy.verdict import ALLOWED, OUT_OF_SCOPE, is_denied
from phase_memory.recall import notices
from phase_memory.recall.index import GraphIndex


class View:
    def __init__(self, index: GraphIndex, rule: ReadRule) -> None:
        self.index = index
        self._by_class = rule.verdicts(index.classes)
        self.counts: Counter[int] = Counter()
        """How many nodes have each verdict."""
        for verdict, size in zip(self._by_class, index.class_sizes, strict=True):
            self.counts[verdict] += size
        self._by_class.append(OUT_OF_SCOPE)  # last, for NO_CLASS: an edge is no one's node

        self._lineage = Lineage(index.links, rule)
        self._derived = {
            position: self._lineage.verdict(node.node_class, node.sources)
            for position, node in index.linked.items()
            if node.sources
        }
        for position, verdict in self._derived.items():
            self.counts[self._by_class[index.class_numbers[position]]] -= 1
            self.counts[verdict] += 1
        self.edges = [at for at, edge in index.edges.items() if self._lineage.shows(edge)]
        """The positions of the edges that may be shown."""

    def verdict(self, position: int) -> int:
        return self._derived.get(position) or self._by_class[self.index.class_numbers[position]]

    def verdicts(self) -> list[int]:
        verdicts = list(map(self._by_class.__getitem__, self.index.class_numbers))
        for position, verdict in self._derived.items():
            verdicts[position] = verdict
        return verdicts

    def denied(self) -> list[tuple[int, int]]:
        """The position and verdict of each node that is in scope and withheld."""
        denials = set(filter(is_denied, self.counts))
        return [pair for pair in enumerate(self.verdicts()) if pair[1] in denials]

    def best_first(self) -> Iterator[int]:
        """The positions of the allowed nodes, by score."""
        by_class, numbers, derived = self._by_class, self.index.class_numbers, self._derived
        for position in self.index.ranking if self.counts[ALLOWED] else ():
            if not by_class[numbers[position]] and not derived.get(position):
                yield position

    def notices(self) -> list[Diagnostic]:
        index = self.index
        repeated = [
            notices.repeated_name(index.place(position))
            for position, node in index.linked.items()
            if node.id != node.link and self.verdict(position) != OUT_OF_SCOPE
        ]
        dangling = [
            notices.dangling_edge(index.place(position))
            for position in self.edges
            if self._lineage.dangles(index.edges[position])
        ]
        return repeated + dangling + index.reader.unmatched_paths()
