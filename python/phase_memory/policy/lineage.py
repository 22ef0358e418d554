"""The part of the read rule that looks at other nodes.

A derived node is visible only where all its sources are, and an edge only where both ends are.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from phase_memory.model.node import Edge, NodeClass, Source
from phase_memory.policy.read_rule import ReadRule
from phase_memory.policy.verdict import (
    ALLOWED,
    DENIED_SOURCE,
    MISSING_REQUIRED_LABEL,
    OUT_OF_SCOPE,
    UNRESOLVED_SOURCE,
)


class Link(NamedTuple):
    """A node at hand that another node, or an edge, refers to."""

    id: str
    node_class: NodeClass
    sources: tuple[Source, ...]


class Lineage:
    def __init__(self, links: Iterable[Link], rule: ReadRule) -> None:
        self._rule = rule
        self._links = list(links)
        self._by_id: dict[str, dict[str | None, list[int]]] = {}
        for number, link in enumerate(self._links):
            owners = self._by_id.setdefault(link.id, {})
            owners.setdefault(link.node_class.tenant, []).append(number)
        self._verdicts = rule.verdicts([link.node_class for link in self._links])
        self._withhold_descendants()

    def verdict(self, node_class: NodeClass, sources: tuple[Source, ...]) -> int:
        (verdict,) = self._rule.verdicts([node_class])
        if verdict == OUT_OF_SCOPE:
            return verdict
        for source in sources:
            at_hand = self._resolve(source.id, node_class.tenant)
            found = [self._verdicts[n] for n in at_hand] or self._rule.verdicts(source.saved)
            # Another tenant's node reads as an unknown one, so that its existence stays hidden.
            if not found or OUT_OF_SCOPE in found:
                verdict |= UNRESOLVED_SOURCE
            if any(ALLOWED < each < OUT_OF_SCOPE for each in found):
                verdict |= DENIED_SOURCE
        return verdict

    def shows(self, edge: Edge) -> bool:
        if edge.node_class != NodeClass():
            (own,) = self._rule.verdicts([edge.node_class])
            if own & ~MISSING_REQUIRED_LABEL:  # labels are required of nodes, not of edges
                return False
        tenant = edge.node_class.tenant
        ends = self._resolve(edge.source, tenant) + self._resolve(edge.target, tenant)
        return not any(self._verdicts[number] for number in ends)

    def dangles(self, edge: Edge) -> bool:
        return edge.source not in self._by_id or edge.target not in self._by_id

    def _resolve(self, id: str | None, tenant: str | None) -> list[int]:
        """The nodes that `id` can mean to a tenant: its own and shared ones, else anyone's."""
        owners = self._by_id.get(id or "", {})
        near = [number for owner in {tenant, None} for number in owners.get(owner, ())]
        return near or [number for numbers in owners.values() for number in numbers]

    def _withhold_descendants(self) -> None:
        """Spreads denials down the lineage without recursion, so chains and cycles are safe."""
        derived = defaultdict(list)
        for number, link in enumerate(self._links):
            if link.sources and self._verdicts[number] == ALLOWED:
                self._verdicts[number] = self.verdict(link.node_class, link.sources)
                for source in link.sources:
                    for parent in self._resolve(source.id, link.node_class.tenant):
                        derived[parent].append(number)
        withheld = [parent for parent in derived if self._verdicts[parent] != ALLOWED]
        while withheld:
            for child in derived.get(withheld.pop(), ()):
                if self._verdicts[child] == ALLOWED:
                    self._verdicts[child] = DENIED_SOURCE
                    withheld.append(child)
