"""The names under which gateways are asked and events are written."""

from enum import StrEnum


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
    REVIEW_RECORD = "review.record"
    MEMORY_REVEAL = "memory.reveal"
