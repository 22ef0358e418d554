"""The read rule: which classes of nodes one reader may see. It guards every way out."""

from collections.abc import Sequence

from phase_memory.model.context import PolicyContext
from phase_memory.model.node import SCRUBBED_LABEL, NodeClass
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy import verdict
from phase_memory.policy.gate import ask
from phase_memory.ports import PolicyGateway, Request


class ReadRule:
    """Decides each class once, for one operation, so that no decision outlives a policy change."""

    def __init__(self, gateway: PolicyGateway, request: Request) -> None:
        self._gateway = gateway
        self._request = request
        self._decided: dict[NodeClass, int] = {}

    def verdicts(self, classes: Sequence[NodeClass]) -> list[int]:
        """The gateway is asked, in one batch, about the new classes that the context allows."""
        _, actor, context, graph_id, subject_id, _ = self._request
        new = {each: judge(each, context) for each in classes if each not in self._decided}
        if passed := [each for each, found in new.items() if found == verdict.ALLOWED]:
            read = MemoryOperation.NODE_READ
            requests = [Request(read, actor, context, graph_id, subject_id, c) for c in passed]
            for each, decision in zip(passed, ask(self._gateway, requests), strict=True):
                if not decision.allowed:
                    new[each] = verdict.GATEWAY
        self._decided |= new
        return [self._decided[each] for each in classes]

    @property
    def remembered(self) -> int:
        return len(self._decided)

    def forget(self) -> None:
        """For a stream, which may bring a new class with every node."""
        self._decided.clear()


def judge(node_class: NodeClass, context: PolicyContext) -> int:
    """Every reason for which the context alone withholds a class."""
    labels, zone, tenant, secret, reauthorization = node_class
    if tenant is not None and tenant != context.tenant and not context.all_tenants:
        return verdict.OUT_OF_SCOPE
    found = verdict.ALLOWED
    if not context.required_labels <= labels:
        found |= verdict.MISSING_REQUIRED_LABEL
    if (denied := context.denied_labels) and (
        not denied.isdisjoint(labels) or SCRUBBED_LABEL in labels
    ):
        found |= verdict.DENIED_LABEL
    if zone not in context.trust_zone:
        found |= verdict.TRUST_ZONE
    if secret and not context.secrets_allowed:
        found |= verdict.SECRET
    if reauthorization is not None and reauthorization not in context.approved_reauthorizations:
        found |= verdict.REAUTHORIZATION_REQUIRED
    return found
