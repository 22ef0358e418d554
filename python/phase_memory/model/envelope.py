"""What an operation returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from phase_memory.model.operations import MemoryOperation, PolicyContext

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Data = TypeVar("Data", covariant=True, default=Any)
else:
    from typing import TypeVar

    Data = TypeVar("Data", covariant=True)

Diagnostic = Mapping[str, Any]
"""A finding for people, never for a model. Each has a `code`."""


@dataclass(frozen=True, slots=True)
class PolicyDecision:
    """Whether an operation may run, who said so and under which context."""

    allowed: bool
    gateway: str
    reason: str
    obligations: tuple[str, ...]
    context: PolicyContext
    decision_id: str | None = None

    def __bool__(self) -> bool:
        return self.allowed

    def to_dict(self) -> dict[str, Any]:
        return {
            "allowed": self.allowed,
            "gateway": self.gateway,
            "reason": self.reason,
            "obligations": list(self.obligations),
            "context": self.context.to_dict(),
            **({"decision_id": self.decision_id} if self.decision_id else {}),
        }


class Outcome(NamedTuple):
    """What an operation's work produced, before it is audited."""

    data: dict[str, Any]
    diagnostics: Sequence[Diagnostic]
    details: dict[str, Any]
    """For the audit event: ids, digests and counts, and no memory text."""
    publish: Callable[[], None] | None = None
    """Makes the result visible outside, once its event is durable."""


@dataclass(frozen=True, slots=True)
class Envelope(Generic[Data]):
    """An operation's result. Its audit event, which has the same id, is already durable.

    `data` is a dict, whose keys `phase_memory.results` lists for each operation.
    """

    operation_id: str
    operation_kind: MemoryOperation
    policy_decision: PolicyDecision
    dry_run: bool
    """True for a plan."""
    # Left out of the repr, which ends up in logs.
    data: Data = field(repr=False)
    diagnostics: Sequence[Diagnostic] = field(repr=False)
    """Findings for people. Never send them to a model.

    Each has a `code`. A recall lists one `activation_policy_denied` for each withheld memory, with
    its `node_id`, its `reasons` and a redacted `record`. Notices about the input follow, each with
    a `message`.
    """

    def to_dict(self) -> dict[str, Any]:
        """The whole envelope as JSON values."""
        return {
            "operation_id": self.operation_id,
            "operation_kind": self.operation_kind.value,
            "policy_decision": self.policy_decision.to_dict(),
            "dry_run": self.dry_run,
            "data": self.data,
            "diagnostics": list(self.diagnostics),
        }
