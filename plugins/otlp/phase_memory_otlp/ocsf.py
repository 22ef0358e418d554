"""An audit event as an OCSF API Activity record, with the `security_control` profile."""

from datetime import UTC, datetime, timedelta
from typing import Any

from phase_memory.policy import MemoryOperation as Operation
from phase_memory.ports import AuditEvent

PRODUCT = "phase-memory"
_API_ACTIVITY = 6003
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_CREATE, _READ, _UPDATE, _DELETE = (1, "Create"), (2, "Read"), (3, "Update"), (4, "Delete")
ACTIVITIES: dict[str, tuple[int, str]] = {
    Operation.PROFILE_IMPORT: _CREATE,
    Operation.GRAPH_IMPORT: _CREATE,
    Operation.REVIEW_RECORD: _CREATE,
    Operation.PROFILE_PLAN: _READ,
    Operation.NODE_READ: _READ,
    Operation.EVENT_READ: _READ,
    Operation.GRAPH_ACTIVATION_PLAN: _READ,
    Operation.PACKAGE_COMPILE: _READ,
    Operation.GRAPH_LIFECYCLE_PLAN: _READ,
    Operation.GRAPH_EXPORT: _READ,
    Operation.STORE_REPAIR_DIAGNOSTICS: _READ,
    Operation.MEMORY_REVEAL: _READ,
    Operation.QUEUE_ALL_TENANTS: _READ,
    Operation.VALUE_REVEAL: _READ,
    Operation.SUBJECT_EXPORT: _READ,
    Operation.SUBJECT_ERASE: _DELETE,
    Operation.MEMORY_UNDO: _UPDATE,
    Operation.KEYS_ROTATE: _UPDATE,
    Operation.LIFECYCLE_APPLY: _UPDATE,
    Operation.MEMORY_STABILIZE: _UPDATE,
    Operation.MEMORY_COMPACT: _UPDATE,
    Operation.MEMORY_REFRESH: _UPDATE,
    Operation.MEMORY_ARCHIVE: _UPDATE,
    Operation.MEMORY_DELETE_REQUEST: _DELETE,
}
_STATUSES = {"done": (1, "Success"), "aborted": (2, "Failure")}
_MAPPED = ("operation_id", "operation_kind", "timestamp", "actor")


def microseconds(event: AuditEvent) -> int:
    return (datetime.fromisoformat(event["timestamp"]) - _EPOCH) // timedelta(microseconds=1)


def to_ocsf(event: AuditEvent, service_name: str) -> dict[str, Any]:
    """`raw_data` is the event's exact line, so that a proof from the log also fits this copy."""
    operation, stage = event["operation_kind"], event["stage"]
    decision = event["policy_decision"]
    activity_id, activity = ACTIVITIES.get(operation, (99, operation))
    status_id, status = _STATUSES.get(stage, (99, stage))
    action_id, action = (1, "Allowed") if decision["allowed"] else (2, "Denied")
    if event["details"].get("observed") is True:  # no control let it through, or stopped it
        action_id, action = 3, "Observed"
    return {
        "category_uid": 6,
        "class_uid": _API_ACTIVITY,
        "type_uid": _API_ACTIVITY * 100 + activity_id,
        "activity_id": activity_id,
        "activity_name": activity,
        "time": microseconds(event) // 1000,
        "severity_id": 1 if decision["allowed"] else 2,
        "status_id": status_id,
        "status": status,
        "status_detail": decision["reason"],
        "action_id": action_id,
        "action": action,
        "actor": {"user": {"name": event["actor"]}},
        "api": {"operation": operation, "request": {"uid": event["operation_id"]}},
        "src_endpoint": {"svc_name": service_name},
        "resources": [{"uid": event["subject_id"]}] if event["subject_id"] else [],
        "metadata": {
            "version": "1.8.0",
            "product": {"name": PRODUCT},
            "profiles": ["security_control"],
            "uid": f"{event['operation_id']}/{stage}",
            "correlation_uid": event["operation_id"],
        },
        "unmapped": {name: value for name, value in event.items() if name not in _MAPPED},
        "raw_data": event.line.decode(),
    }
