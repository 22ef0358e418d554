"""The read rule: when a memory is shown. Every way out asks the `Reader` here.

A node is shown to a reader when all of these hold:

1. It is in scope: shared, or the reader's tenant's. No erasure of that tenant is waiting.
2. The reader's policy context allows its class, which is its policy fields (`judge`).
3. The gateway allows `node.read` on that class.
4. The same holds for all that it derives from, however far back (`Lineage`). While a change of its
   restrictions waits for a review, the class and the sources that it would get count as sources.
5. For a recall or a search, it is not expired, archived or waiting for its deletion (`inactive`).
   An export and `read_node` show such a node, and say what it is.

Only the look-up of sources differs between a file, a store and a backend. `release.py` then scrubs
what is shown, and replaces what is not.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from functools import cache
from itertools import islice
from typing import NamedTuple

from phase_memory.formats.layout import Layout
from phase_memory.model.node import Edge, NodeClass, Record, Source, source_ids
from phase_memory.model.operations import MemoryOperation, PolicyContext
from phase_memory.policy import labels
from phase_memory.policy.gateway import about_classes, ask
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
    "erasure_pending",
)
# A verdict has one bit for each reason to withhold a node.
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
    INVALID,  # its policy fields cannot be read; outside a backend that is an error
    ERASURE_PENDING,
    OUT_OF_SCOPE,  # another tenant's: it is not named, and has no reasons
) = (1 << bit for bit in range(len(REASONS) + 1))

_ANYONE = ""  # no tenant has an empty name
_NO_FIELDS = NodeClass()
_BATCH = 4096


class Link(NamedTuple):
    """What the rule must know of a node."""

    id: str
    node_class: NodeClass
    sources: tuple[Source, ...]


class Questions(NamedTuple):
    """The context's verdicts on some classes, and the gateway's request for each that it allows."""

    verdicts: list[int]
    allowed: list[int]
    requests: list[Request]


Lookup = Callable[[Collection[str]], Iterable[Link]]
"""Finds the nodes that have these ids."""


def is_denied(verdict: int) -> bool:
    return ALLOWED < verdict < OUT_OF_SCOPE


@cache
def reasons(verdict: int) -> tuple[str, ...]:
    return tuple(reason for bit, reason in enumerate(REASONS) if verdict >> bit & 1)


def in_scope(tenant: str | None, context: PolicyContext) -> bool:
    return tenant is None or tenant == context.tenant or context.all_tenants


def judge(classes: Sequence[NodeClass], context: PolicyContext) -> list[int]:
    """For each class, every reason for which the context alone withholds it."""
    required, denied, zones, secrets_allowed, approved, own_tenant, _ = context
    # Tags and the words within a label can deny too, and a scrubbed label may be any.
    denying = labels.denying(classes, denied)
    verdicts = []
    for own_labels, zone, tenant, secret, reauthorization, doubtful_owners, tags in classes:
        verdict = ALLOWED
        if not required <= own_labels:
            verdict |= MISSING_REQUIRED_LABEL
        if not (denying.isdisjoint(own_labels) and denying.isdisjoint(tags)):
            verdict |= DENIED_LABEL
        if zone not in zones:
            verdict |= TRUST_ZONE
        if secret and not secrets_allowed:
            verdict |= SECRET
        if reauthorization is not None and reauthorization not in approved:
            verdict |= REAUTHORIZATION_REQUIRED
        if doubtful_owners and own_tenant is not None:  # no tenant, but a key such as `owner`
            verdict = INVALID
        if tenant is not None and not in_scope(tenant, context):
            verdict = OUT_OF_SCOPE
        verdicts.append(verdict)
    return verdicts


def inactive(
    now: datetime, expires_at: datetime | None, archived: bool, deletion_requested: bool = False
) -> list[str]:
    """What keeps an allowed node or edge out of a recall."""
    states = {
        "archived": archived,
        "expired": expires_at is not None and expires_at <= now,
        "deletion_requested": deletion_requested,
    }
    return [state for state, holds in states.items() if holds]


def links_behind(ids: Iterable[str], lookup: Lookup, asked: set[str]) -> list[Link]:
    """The nodes with these ids and all their ancestors. `asked` collects the ids already seen."""
    links: list[Link] = []
    wanted = set(ids) - asked
    while wanted:
        found = list(lookup(wanted))
        links += found
        asked |= wanted
        wanted = {id for link in found for id in source_ids(link.sources)} - asked
    return links


class Reader:
    """Serves one operation, so that no decision outlives a change of policy."""

    def __init__(self, gateway: PolicyGateway, request: Request, layout: Layout) -> None:
        self.gateway, self.context, self.layout = gateway, request.context, layout
        self.request = request._replace(operation=MemoryOperation.NODE_READ)
        self.decided: dict[NodeClass, int] = {}
        self.is_being_erased: Callable[[str], bool] | None = None
        """Whether a tenant is to be erased. The store sets this only while some erasure waits."""

    def verdicts(self, nodes: Sequence[Link], lookup: Lookup) -> list[int]:
        verdicts = self.class_verdicts([node.node_class for node in nodes])
        if not any(node.sources for node in nodes):
            return verdicts
        lineage = self.lineage((id for node in nodes for id in source_ids(node.sources)), lookup)
        return [lineage.verdict(node.node_class, node.sources) for node in nodes]

    def lineage(self, ids: Iterable[str], lookup: Lookup, *, complete: bool = True) -> "Lineage":
        """The lineage of the nodes with these ids, which includes all that they derive from."""
        return Lineage(links_behind(ids, lookup, set()), self, complete=complete)

    def class_verdict(self, node_class: NodeClass) -> int:
        known = self.decided.get(node_class)
        return self.class_verdicts([node_class])[0] if known is None else known

    def class_verdicts(self, classes: Sequence[NodeClass]) -> list[int]:
        """The gateway is asked, in one batch, about the new classes that the context allows."""
        new = [each for each in dict.fromkeys(classes) if each not in self.decided]
        verdicts = self.decide(self.questions(new))
        self.decided.update(zip(new, verdicts, strict=True))
        return verdicts if len(new) == len(classes) else [self.decided[each] for each in classes]

    def questions(self, classes: Sequence[NodeClass]) -> Questions:
        # `[fields]` may say that an owner key is the tenant, or that it is not.
        meant = [labels.settle(each, self.layout) if each.owners else each for each in classes]
        verdicts = judge(meant, self.context)
        if is_being_erased := self.is_being_erased:
            for at, each in enumerate(meant):
                if each.tenant and verdicts[at] != OUT_OF_SCOPE and is_being_erased(each.tenant):
                    verdicts[at] |= ERASURE_PENDING
        allowed = [at for at, verdict in enumerate(verdicts) if verdict == ALLOWED]
        requests = about_classes(self.request, [meant[at] for at in allowed])
        return Questions(verdicts, allowed, requests)

    def decide(self, questions: Questions) -> list[int]:
        verdicts, decisions = [*questions.verdicts], ask(self.gateway, questions.requests)
        for at, decision in zip(questions.allowed, decisions, strict=True):
            if not decision.allowed:
                verdicts[at] = GATEWAY
        return verdicts

    def check_owner(self, node_class: NodeClass, record: Record | None = None) -> None:
        """Raise, with the remedy, for a class that `judge` finds `INVALID`."""
        if node_class.owners and self.context.tenant is not None:
            labels.check_owner(node_class, self.layout, record)


class Lineage:
    """A derived node is shown only where all its sources are, and an edge where both ends are."""

    def __init__(self, links: Iterable[Link], reader: Reader, *, complete: bool = True) -> None:
        """Unless the input was `complete`, a node that is not at hand may be a withheld one."""
        self._reader = reader
        self._complete = complete
        self._inherited: defaultdict[str | None, dict[str, int]] = defaultdict(dict)
        """By tenant and id, the reasons that the nodes which have both give to their children."""
        self._anyones = self._inherited[_ANYONE]
        self.add(links)

    def add(self, links: Iterable[Link]) -> None:
        """Nodes that share an id must come together, and no later than what derives from them."""
        links, derived = iter(links), []
        while batch := [*islice(links, _BATCH)]:
            verdicts = self._reader.class_verdicts([link.node_class for link in batch])
            for link, verdict in zip(batch, verdicts, strict=True):
                self._pass_on(link, _for_children(verdict))
                if link.sources and verdict == ALLOWED:
                    derived.append(link)
        self._spread(derived)

    def verdict(self, node_class: NodeClass, sources: tuple[Source, ...]) -> int:
        verdict = self._reader.class_verdict(node_class)
        if verdict == OUT_OF_SCOPE:
            return verdict
        return verdict | self._from_sources(sources, node_class.tenant)

    def shows(self, edge: Edge) -> bool:
        tenant = edge.node_class.tenant
        has_fields = edge.node_class != _NO_FIELDS
        # Labels are required of nodes, not of edges.
        if has_fields and self._reader.class_verdict(edge.node_class) & ~MISSING_REQUIRED_LABEL:
            return False
        if not self._complete and self.dangles(edge):
            return False
        for id in filter(self._anyones.get, edge.ids()):
            if any(self._inherited[owner][id] for owner in self._owners(id, tenant)):
                return False
        return not (edge.sources and self._from_sources(edge.sources, tenant))

    def dangles(self, edge: Edge) -> bool:
        return edge.source not in self._anyones or edge.target not in self._anyones

    def _from_sources(self, sources: tuple[Source, ...], tenant: str | None) -> int:
        verdict = ALLOWED
        for id, saved in sources:
            found = [self._inherited[owner][id] for owner in self._owners(id, tenant)] if id else []
            stands_in = not found and self._complete  # for a source that is not at hand
            may_be_another_row = id and found and id.isdecimal()  # ids can be row numbers
            if saved and (stands_in or may_be_another_row):
                found += map(_for_children, self._reader.class_verdicts(saved))
            for each in found or [UNRESOLVED_SOURCE]:
                verdict |= each
        return verdict

    def _owners(self, id: str, tenant: str | None) -> list[str | None]:
        """Whose nodes `id` can mean to a tenant: its own and the shared ones, else anyone's."""
        if id not in self._anyones:
            return []
        return [each for each in (tenant, None) if id in self._inherited.get(each, ())] or [_ANYONE]

    def _pass_on(self, link: Link, verdict: int) -> None:
        for inherited in (self._inherited[link.node_class.tenant], self._anyones):
            inherited[link.id] = inherited.get(link.id, ALLOWED) | verdict

    def _spread(self, derived: list[Link]) -> None:
        """Passes denials down the lineage without recursion, so chains and cycles are safe."""
        children = defaultdict(list)
        for link in derived:
            for id in source_ids(link.sources):
                for owner in self._owners(id, link.node_class.tenant):
                    children[id, owner].append(link)
        withheld = [d for d in derived if self._from_sources(d.sources, d.node_class.tenant)]
        while withheld:
            link = withheld.pop()
            self._pass_on(link, DENIED_SOURCE)
            for owner in (link.node_class.tenant, _ANYONE):
                withheld += children.pop((link.id, owner), ())


def _for_children(verdict: int) -> int:
    if verdict == OUT_OF_SCOPE:  # it reads as an unknown node, so that its existence stays hidden
        return UNRESOLVED_SOURCE
    return ALLOWED if verdict == ALLOWED else DENIED_SOURCE
