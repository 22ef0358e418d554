"""The read rule: when a memory is shown.

A derived node is visible only where all its sources are, and an edge only where both ends are.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import filterfalse, islice
from typing import Any, NamedTuple

from phase_memory.formats.layout import Layout, layout_for
from phase_memory.model.node import SCRUBBED_LABEL, Edge, NodeClass, Record, Source, source_ids
from phase_memory.model.operations import MemoryOperation, PolicyContext
from phase_memory.policy import labels
from phase_memory.policy.gateway import ask, ignores_labels
from phase_memory.policy.labels import deny_only
from phase_memory.ports import PolicyGateway, Request

REASONS = (
    "missing_required_label",
    "denied_label",
    "trust_zone",
    "secret",
    "reauthorization_required",
    "gateway",
    "denied_source",
    "unresolved_source",
    "invalid",
)

ALLOWED = 0
(
    MISSING_REQUIRED_LABEL,
    DENIED_LABEL,
    TRUST_ZONE,
    SECRET,
    REAUTHORIZATION_REQUIRED,
    GATEWAY,
    DENIED_SOURCE,
    UNRESOLVED_SOURCE,
    INVALID,  # only in a wrapped store; in any other input it is an error
    OUT_OF_SCOPE,  # another tenant's: it is not named, and has no reasons
) = (1 << bit for bit in range(len(REASONS) + 1))

REMEDIES = {
    "missing_required_label": "shorten required_labels (--require-label)",
    "denied_label": "shorten denied_labels (--deny-label)",
    "trust_zone": "add their zone to trust_zone",
    "secret": "set secrets_allowed",
    "reauthorization_required": "add their approval to approved_reauthorizations",
    "gateway": "let the gateway allow node.read to this actor",
    "denied_source": "allow the nodes they derive from",
    "unresolved_source": "include the nodes they derive from, or their source_classes",
    "invalid": "repair their policy fields",
}


def is_denied(verdict: int) -> bool:
    return ALLOWED < verdict < OUT_OF_SCOPE


@cache
def reasons(verdict: int) -> tuple[str, ...]:
    return tuple(reason for bit, reason in enumerate(REASONS) if verdict >> bit & 1)


def summarize(counts: Mapping[int, int]) -> dict[str, Any]:
    """From how many nodes had each verdict, the totals that envelopes and events report."""
    withheld, by_reason = 0, dict.fromkeys(REASONS, 0)
    for verdict, count in counts.items():
        withheld += count * is_denied(verdict)
        for reason in reasons(verdict):
            by_reason[reason] += count
    return {
        "allowed": counts.get(ALLOWED, 0),
        "withheld": withheld,
        "withheld_by_reason": {name: count for name, count in by_reason.items() if count},
        "out_of_scope": counts.get(OUT_OF_SCOPE, 0),
    }


_request = tuple.__new__  # three times as fast as `Request(...)`, and there is one for each class


class Reader:
    """Decides each class once, for one operation, so that no decision outlives a policy change."""

    def __init__(
        self, gateway: PolicyGateway, request: Request, layout: Layout | None = None
    ) -> None:
        """`layout` says which owner keys name a tenant, also for nodes that were stored earlier."""
        self._layout = layout or layout_for()
        self._gateway = gateway
        self._request = request
        self._decided: dict[NodeClass, int] = {}

    def verdict(self, node_class: NodeClass) -> int:
        found = self._decided.get(node_class)
        return self.verdicts([node_class])[0] if found is None else found

    def verdicts(self, classes: Sequence[NodeClass]) -> list[int]:
        """The gateway is asked, in one batch, about the new classes that the context allows."""
        if new := [*filterfalse(self._decided.__contains__, dict.fromkeys(classes))]:
            meant = [labels.settle(each, self._layout) if each.owners else each for each in new]
            found = judge(meant, self._request.context)
            if passed := [at for at, reasons in enumerate(found) if not reasons]:
                asker = MemoryOperation.NODE_READ, *self._request[1:-1]
                requests = [_request(Request, (*asker, meant[at])) for at in passed]
                for at, decision in zip(passed, ask(self._gateway, requests), strict=True):
                    if not decision.allowed:
                        found[at] = GATEWAY
            self._decided.update(zip(new, found, strict=True))
            if len(new) == len(classes):
                return found
        return [*map(self._decided.__getitem__, classes)]

    def verify_owner(self, node_class: NodeClass, record: Record | None = None) -> None:
        """Raise if the call names a tenant and the class may be another's, so is `INVALID`."""
        if node_class.owners and self._request.context.tenant is not None:
            labels.verify(node_class, self._layout, record)

    @property
    def relevant_tags(self) -> frozenset[str] | None:
        """The only tags and words that can change a verdict. None if any can."""
        return self._request.context.denied_labels if ignores_labels(self._gateway) else None

    @property
    def minds_owners(self) -> bool:
        return self._request.context.tenant is not None or bool(self._layout.tenant_keys)

    @property
    def remembered(self) -> int:
        return len(self._decided)

    def forget(self) -> None:
        """For a stream, which may bring a new class with every node."""
        self._decided.clear()


def judge(classes: Iterable[NodeClass], context: PolicyContext) -> list[int]:
    """For each class, every reason for which the context alone withholds it."""
    required, denied, zones, secrets_allowed, approved, own_tenant, all_tenants = context
    denied = denied and denied | {SCRUBBED_LABEL}
    verdicts = []
    for node_class in classes:
        labels, zone, tenant, secret, reauthorization, doubtful_owners, _ = node_class
        found = ALLOWED
        if not required <= labels:
            found |= MISSING_REQUIRED_LABEL
        if denied and not (denied.isdisjoint(labels) and denied.isdisjoint(deny_only(node_class))):
            found |= DENIED_LABEL
        if zone not in zones:
            found |= TRUST_ZONE
        if secret and not secrets_allowed:
            found |= SECRET
        if reauthorization is not None and reauthorization not in approved:
            found |= REAUTHORIZATION_REQUIRED
        if doubtful_owners and own_tenant is not None:
            found = INVALID
        if tenant is not None and tenant != own_tenant and not all_tenants:
            found = OUT_OF_SCOPE
        verdicts.append(found)
    return verdicts


_NO_FIELDS = NodeClass()
_ANYONE = ""  # no tenant has an empty name
_BATCH = 4096


class Link(NamedTuple):
    """A node at hand that another node, or an edge, refers to."""

    id: str
    node_class: NodeClass
    sources: tuple[Source, ...]


class Lineage:
    def __init__(self, links: Iterable[Link], reader: Reader, *, complete: bool = True) -> None:
        """Unless the input was `complete`, a node that is not at hand may be a withheld one."""
        self._reader = reader
        self._complete = complete
        self._taints: defaultdict[str | None, dict[str, int]] = defaultdict(dict)
        """By tenant and id, the reasons that the nodes which have both give to their children."""
        self._anyones = self._taints[_ANYONE]
        links, derived = iter(links), []
        while batch := [*islice(links, _BATCH)]:
            verdicts = reader.verdicts([link.node_class for link in batch])
            for link, verdict in zip(batch, verdicts, strict=True):
                self._taint(link, verdict and _inherited(verdict))
                if link.sources and not verdict:
                    derived.append(link)
        self._spread(derived)

    def verdict(self, node_class: NodeClass, sources: tuple[Source, ...]) -> int:
        verdict = self._reader.verdict(node_class)
        if verdict == OUT_OF_SCOPE:
            return verdict
        return verdict | self._from_sources(sources, node_class.tenant)

    def shows(self, edge: Edge) -> bool:
        tenant = edge.node_class.tenant
        own = edge.node_class != _NO_FIELDS and self._reader.verdict(edge.node_class)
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
                found += map(_inherited, self._reader.verdicts(saved))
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
