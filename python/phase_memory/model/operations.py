"""What a caller asks for: an operation, under a policy context."""

from enum import StrEnum
from typing import Any, NamedTuple

from phase_memory.model.node import DEFAULT_ZONE


class MemoryOperation(StrEnum):
    PROFILE_IMPORT = "profile.import"
    PROFILE_PLAN = "profile.plan"
    GRAPH_IMPORT = "graph.import"
    NODE_READ = "node.read"
    EVENT_READ = "event.read"
    GRAPH_ACTIVATION_PLAN = "graph.activation.plan"
    PACKAGE_COMPILE = "package.compile"
    GRAPH_LIFECYCLE_PLAN = "graph.lifecycle.plan"
    LIFECYCLE_APPLY = "lifecycle.apply"
    MEMORY_STABILIZE = "memory.stabilize"
    MEMORY_COMPACT = "memory.compact"
    MEMORY_REFRESH = "memory.refresh"
    MEMORY_ARCHIVE = "memory.archive"
    MEMORY_DELETE_REQUEST = "memory.delete_request"
    GRAPH_EXPORT = "graph.export"
    STORE_REPAIR_DIAGNOSTICS = "store.repair.diagnostics"
    KEYS_ROTATE = "keys.rotate"
    REVIEW_RECORD = "review.record"
    MEMORY_REVEAL = "memory.reveal"
    QUEUE_ALL_TENANTS = "queue.all_tenants"
    MEMORY_UNDO = "memory.undo"
    VALUE_REVEAL = "value.reveal"
    SUBJECT_EXPORT = "subject.export"
    SUBJECT_ERASE = "subject.erase"


class PolicyContext(NamedTuple):
    """The rules that decide which memories a caller may read.

    What the config's `[policy]` states is a floor, which a call can only tighten. A key that the
    config leaves out holds as the call states it.
    """

    required_labels: frozenset[str] = frozenset()
    """A memory must have all of these labels."""
    denied_labels: frozenset[str] = frozenset()
    """A memory must have none of these labels."""
    trust_zone: frozenset[str] = frozenset({DEFAULT_ZONE})
    """The trust zones that may be read."""
    secrets_allowed: bool = False
    """Whether memories marked secret may be read, and credentials are left unscrubbed. It needs
    `memory.reveal`. Personal data is still scrubbed."""
    approved_reauthorizations: frozenset[str] = frozenset()
    """The approvals that the reader has, for memories that ask for one."""
    tenant: str | None = None
    """Whose memories are in scope, beside the shared ones."""
    all_tenants: bool = False
    """Whether every tenant's memories are in scope. It needs `memory.reveal`."""

    def to_dict(self) -> dict[str, Any]:
        return {
            name: sorted(value) if isinstance(value, frozenset) else value
            for name, value in zip(self._fields, self, strict=True)
        }
