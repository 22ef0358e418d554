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

_NO_FIELDS = NodeClass()
_ANYONE = ""  # no tenant has an empty name
_Name = tuple[str | None, str | None]
"""An id and a tenant. It stands for all the nodes at hand that have both."""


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
        self._taints: dict[_Name, int] = {}
        """For each name, the reasons that it gives to whatever derives from it."""
        links = list(links)
        verdicts = rule.verdicts([link.node_class for link in links])
        for link, verdict in zip(links, verdicts, strict=True):
            self._taint(link, _inherited(verdict))
        self._spread(
            [link for link, v in zip(links, verdicts, strict=True) if link.sources and not v]
        )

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
        ends = (name for id in edge.ids() for name in self._resolve(id, tenant))
        return not (any(map(self._taints.get, ends)) or self._from_sources(edge.sources, tenant))

    def dangles(self, edge: Edge) -> bool:
        return not (self._resolve(edge.source, None) and self._resolve(edge.target, None))

    def _from_sources(self, sources: tuple[Source, ...], tenant: str | None) -> int:
        reasons = ALLOWED
        for id, saved in sources:
            found = [self._taints[name] for name in self._resolve(id, tenant)]
            # A number may be the id of another row by now, so its saved class counts as well.
            if (id and id.isdecimal()) if found else self._complete:
                found += map(_inherited, self._rule.verdicts(saved))
            for taint in found or [UNRESOLVED_SOURCE]:
                reasons |= taint
        return reasons

    def _resolve(self, id: str | None, tenant: str | None) -> list[_Name]:
        """What `id` can mean to a tenant: its own and the shared nodes, else anyone's."""
        if (id, _ANYONE) not in self._taints:
            return []
        near: list[_Name] = [(id, owner) for owner in (tenant, None) if (id, owner) in self._taints]
        return near or [(id, _ANYONE)]

    def _taint(self, link: Link, reasons: int) -> list[_Name]:
        names: list[_Name] = [(link.id, link.node_class.tenant), (link.id, _ANYONE)]
        for name in names:
            self._taints[name] = self._taints.get(name, ALLOWED) | reasons
        return names

    def _spread(self, derived: list[Link]) -> None:
        """Passes denials down the lineage without recursion, so chains and cycles are safe."""
        children = defaultdict(list)
        for link in derived:
            for source in link.sources:
                for name in self._resolve(source.id, link.node_class.tenant):
                    children[name].append(link)
        withheld = [d for d in derived if self._from_sources(d.sources, d.node_class.tenant)]
        while withheld:
            for name in self._taint(withheld.pop(), DENIED_SOURCE):
                withheld += children.pop(name, ())


def _inherited(verdict: int) -> int:
    # Another tenant's node reads as an unknown one, so that its existence stays hidden.
    return UNRESOLVED_SOURCE if verdict == OUT_OF_SCOPE else verdict and DENIED_SOURCE
