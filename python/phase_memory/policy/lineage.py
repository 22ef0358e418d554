"""The part of the read rule that looks at other nodes.

A derived node is visible only where all its sources are, and an edge only where both ends are.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from phase_memory.model.node import Edge, NodeClass, Source, source_ids
from phase_memory.policy.read_rule import ReadRule
from phase_memory.policy.verdict import (
    ALLOWED,
    DENIED_SOURCE,
    MISSING_REQUIRED_LABEL,
    OUT_OF_SCOPE,
    UNRESOLVED_SOURCE,
)

_NO_FIELDS = NodeClass()
_ANYONE = ""  # no tenant has an empty name
_BATCH = 4096


class Link(NamedTuple):
    """A node at hand that another node, or an edge, refers to."""

    id: str
    node_class: NodeClass
    sources: tuple[Source, ...]


class Lineage:
    def __init__(self, links: Iterable[Link], rule: ReadRule, *, complete: bool = True) -> None:
        """Unless the input was `complete`, a node that is not at hand may be a withheld one."""
        self._rule = rule
        self._complete = complete
        self._taints: defaultdict[str | None, dict[str, int]] = defaultdict(dict)
        """By tenant and id, the reasons that the nodes which have both give to their children."""
        self._anyones = self._taints[_ANYONE]
        links, derived = iter(links), []
        while batch := [*islice(links, _BATCH)]:
            verdicts = rule.verdicts([link.node_class for link in batch])
            for link, verdict in zip(batch, verdicts, strict=True):
                self._taint(link, verdict and _inherited(verdict))
                if link.sources and not verdict:
                    derived.append(link)
        self._spread(derived)

    def verdict(self, node_class: NodeClass, sources: tuple[Source, ...]) -> int:
        verdict = self._rule.verdict(node_class)
        if verdict == OUT_OF_SCOPE:
            return verdict
        return verdict | self._from_sources(sources, node_class.tenant)

    def shows(self, edge: Edge) -> bool:
        tenant = edge.node_class.tenant
        own = edge.node_class != _NO_FIELDS and self._rule.verdict(edge.node_class)
        if own & ~MISSING_REQUIRED_LABEL:  # labels are required of nodes, not of edges
            return False
        if not self._complete and self.dangles(edge):
            return False
        for id in filter(self._anyones.get, edge.ids()):
            if any(self._taints[owner][id] for owner in self._owners(id, tenant)):
                return False
        return not (edge.sources and self._from_sources(edge.sources, tenant))

    def dangles(self, edge: Edge) -> bool:
        return edge.source not in self._anyones or edge.target not in self._anyones

    def _from_sources(self, sources: tuple[Source, ...], tenant: str | None) -> int:
        reasons = ALLOWED
        for id, saved in sources:
            found = [self._taints[owner][id] for owner in self._owners(id, tenant)] if id else []
            # A number may be the id of another row by now, so its saved class counts as well.
            if saved and ((id and id.isdecimal()) if found else self._complete):
                found += map(_inherited, self._rule.verdicts(saved))
            for taint in found or [UNRESOLVED_SOURCE]:
                reasons |= taint
        return reasons

    def _owners(self, id: str, tenant: str | None) -> list[str | None]:
        """Whose nodes `id` can mean to a tenant: its own and the shared ones, else anyone's."""
        if id not in self._anyones:
            return []
        return [owner for owner in (tenant, None) if id in self._taints.get(owner, ())] or [_ANYONE]

    def _taint(self, link: Link, reasons: int) -> None:
        for taints in (self._taints[link.node_class.tenant], self._anyones):
            taints[link.id] = taints.get(link.id, ALLOWED) | reasons

    def _spread(self, derived: list[Link]) -> None:
        """Passes denials down the lineage without recursion, so chains and cycles are safe."""
        children = defaultdict(list)
        for link in derived:
            for id in source_ids(link.sources):
                for owner in self._owners(id, link.node_class.tenant):
                    children[id, owner].append(link)
        withheld = [d for d in derived if self._from_sources(d.sources, d.node_class.tenant)]
        while withheld:
            self._taint(link := withheld.pop(), DENIED_SOURCE)
            for owner in (link.node_class.tenant, _ANYONE):
                withheld += children.pop((link.id, owner), ())


def _inherited(verdict: int) -> int:
    # Another tenant's node reads as an unknown one, so that its existence stays hidden.
    return UNRESOLVED_SOURCE if verdict == OUT_OF_SCOPE else verdict and DENIED_SOURCE
