"""The port through which a policy engine decides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from phase_memory.model.node import NodeClass
from phase_memory.model.operations import MemoryOperation, PolicyContext


class Request(NamedTuple):
    """May `actor` do `operation`? A request never holds memory text."""

    operation: MemoryOperation
    actor: str
    context: PolicyContext
    graph_id: str | None = None
    subject_id: str | None = None
    node_class: NodeClass | None = None
    """Set when the question is about all nodes of one class."""


@dataclass(frozen=True, slots=True)
class Decision:
    """A gateway's answer. An obligation that the runtime does not understand makes it a no."""

    allowed: bool
    reason: str = ""
    obligations: Sequence[str] = ()
    decision_id: str | None = None
    """What the policy engine's own log calls this answer. It goes into the event."""

    def __bool__(self) -> bool:
        return self.allowed


@runtime_checkable
class PolicyGateway(Protocol):
    def decide(self, requests: Sequence[Request]) -> Sequence[Decision]:
        """Answer each request, in order.

        May be called from several threads. Raising, or any other answer than one `Decision`
        for each request, refuses the whole operation. A remote gateway sets its own timeout.
        If a request has a class, only a `PhaseMemoryError` keeps its message.
        """
