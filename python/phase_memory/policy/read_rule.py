"""The read rule: which classes of nodes one reader may see. It guards every way out."""

from collections.abc import Iterable, Sequence
from itertools import filterfalse

from phase_memory.formats.layout import Layout, layout_for
from phase_memory.model.context import PolicyContext
from phase_memory.model.node import SCRUBBED_LABEL, NodeClass, Record
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy import owners, verdict
from phase_memory.policy.gate import ask, ignores_labels
from phase_memory.policy.labels import deny_only
from phase_memory.ports import PolicyGateway, Request

_request = tuple.__new__  # three times as fast as `Request(...)`, and there is one for each class


class ReadRule:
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
            meant = [owners.settle(each, self._layout) if each.owners else each for each in new]
            found = judge(meant, self._request.context)
            if passed := [at for at, reasons in enumerate(found) if not reasons]:
                asker = MemoryOperation.NODE_READ, *self._request[1:-1]
                requests = [_request(Request, (*asker, meant[at])) for at in passed]
                for at, decision in zip(passed, ask(self._gateway, requests), strict=True):
                    if not decision.allowed:
                        found[at] = verdict.GATEWAY
            self._decided.update(zip(new, found, strict=True))
            if len(new) == len(classes):
                return found
        return [*map(self._decided.__getitem__, classes)]

    def verify_owner(self, node_class: NodeClass, record: Record | None = None) -> None:
        """Raise if the call names a tenant and the class may be another's, so is `INVALID`."""
        if node_class.owners and self._request.context.tenant is not None:
            owners.verify(node_class, self._layout, record)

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
        found = verdict.ALLOWED
        if not required <= labels:
            found |= verdict.MISSING_REQUIRED_LABEL
        if denied and not (denied.isdisjoint(labels) and denied.isdisjoint(deny_only(node_class))):
            found |= verdict.DENIED_LABEL
        if zone not in zones:
            found |= verdict.TRUST_ZONE
        if secret and not secrets_allowed:
            found |= verdict.SECRET
        if reauthorization is not None and reauthorization not in approved:
            found |= verdict.REAUTHORIZATION_REQUIRED
        if doubtful_owners and own_tenant is not None:
            found = verdict.INVALID
        if tenant is not None and tenant != own_tenant and not all_tenants:
            found = verdict.OUT_OF_SCOPE
        verdicts.append(found)
    return verdicts
