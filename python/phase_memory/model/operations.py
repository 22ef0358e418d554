"""What a caller asks for: an operation, under a policy context."""

from enum import StrEnum
from typing import Any, NamedTuple

from phase_memory.model.node import DEFAULT_ZONE


class MemoryOperation(StrEnum):
    """What a gateway is asked to allow. Each is listed with the calls that need it.

    The gateway is asked about the whole call first. A change is then put to it again for each
    memory, with that memory's restrictions before and after the change.
    """

    PROFILE_IMPORT = "profile.import"
    """`import_profile`."""
    PROFILE_PLAN = "profile.plan"
    """`plan_profile`."""
    GRAPH_IMPORT = "graph.import"
    """`import_graph`, and adding an item through a wrapper."""
    NODE_READ = "node.read"
    """`read_node`, `explain_node`, `list_nodes` and `list_graphs`. Every read also needs it for the
    memories that it returns."""
    EVENT_READ = "event.read"
    """`read_events`, `trace_node`, `audit_report`, `erasure_certificate`, `list_reviews`,
    `count_reviews` and `show_review`."""
    GRAPH_ACTIVATION_PLAN = "graph.activation.plan"
    """`plan_activation`, and a wrapper's searches and listings."""
    PACKAGE_COMPILE = "package.compile"
    """`compile_package`, `present_graph` and the MCP server's reads."""
    GRAPH_LIFECYCLE_PLAN = "graph.lifecycle.plan"
    """`plan_lifecycle`."""
    LIFECYCLE_APPLY = "lifecycle.apply"
    """`apply_lifecycle`, which also needs each action's own operation."""
    MEMORY_STABILIZE = "memory.stabilize"
    """`stabilize`."""
    MEMORY_COMPACT = "memory.compact"
    """`compact`."""
    MEMORY_REFRESH = "memory.refresh"
    """`refresh`, `label`, and overwriting a memory."""
    MEMORY_ARCHIVE = "memory.archive"
    """`archive`."""
    MEMORY_DELETE_REQUEST = "memory.delete_request"
    """`request_delete`, and deleting through a wrapper."""
    GRAPH_EXPORT = "graph.export"
    """`redact`, `redact_job` and `export_graph`. With `memory.reveal`, it also allows `scan`,
    `diff_policy`, a backup and a salvage."""
    STORE_REPAIR_DIAGNOSTICS = "store.repair.diagnostics"
    """`diagnose_store`, `accept_store` and a restore."""
    KEYS_ROTATE = "keys.rotate"
    """The command `keys rotate`."""
    REVIEW_RECORD = "review.record"
    """`record_review`."""
    MEMORY_REVEAL = "memory.reveal"
    """Any call with `raw`, `secrets_allowed` or `all_tenants`."""
    QUEUE_ALL_TENANTS = "queue.all_tenants"
    """With `review.record`, it lets a reviewer list, decide and apply every tenant's waiting
    actions without `memory.reveal`. They see only scrubbed text."""
    MEMORY_UNDO = "memory.undo"
    """`undo`."""
    VALUE_REVEAL = "value.reveal"
    """`AgentRun.reveal`. The gateway gets each kind of value as the `subject_id`."""
    SUBJECT_EXPORT = "subject.export"
    """`export_subject`. The gateway is asked again for each graph and backend."""
    SUBJECT_ERASE = "subject.erase"
    """`erase_subject`. The gateway is asked again for each graph and backend."""


class PolicyContext(NamedTuple):
    """The rules that decide which memories a caller may read.

    What the config's `[policy]` states is a floor, which a call can only tighten. A key that the
    config leaves out holds as the call states it.

    Where both state a key, labels add up, only the zones and approvals that both list count, and
    false wins over true. A call that names another tenant than the config's is refused. Naming a
    tenant turns `all_tenants` off.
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
