"""The audit events of one operation."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from phase_memory.audit import trail
from phase_memory.formats.values import read_field, read_string
from phase_memory.model.envelope import PolicyDecision
from phase_memory.model.errors import AuditError, Denied, PhaseMemoryError, RedactorError
from phase_memory.ports import AuditSink
from phase_memory.recall.outlet import REDACTED, Outlet
from phase_memory.runtime.call import Call


class Events:
    def __init__(
        self,
        sinks: Sequence[AuditSink],
        clock: Callable[[], datetime],
        call: Call,
        actor: str,
        outlet: Outlet,
    ) -> None:
        self.operation_id = f"op:{os.urandom(16).hex()}"
        if call.source_ref is not None:
            read_field(read_string, call.source_ref, "source_ref")
        self._sinks = sinks
        self._clock = clock
        self._call = call
        self._actor = actor
        self._outlet = outlet

    def abort(self, error: BaseException, decision: PolicyDecision) -> None:
        """Record that nothing came of the operation. Only the error's code goes into the log."""
        code = error.code if isinstance(error, PhaseMemoryError) else type(error).__name__
        if isinstance(error, Denied):
            self.write("aborted", error.decision, {"code": code})
        else:
            with suppress(AuditError):  # the first failure is the one that the caller must see
                self.write("aborted", decision, {"code": code})

    def write(self, stage: str, decision: PolicyDecision, details: dict[str, Any]) -> None:
        call = self._call
        # Callers and gateways word these, so they are scrubbed like anything else that leaves.
        ids = [call.graph_id or "", call.subject_id or call.graph_id or ""]
        words = [call.source_ref or "", decision.reason.encode(errors="replace").decode()]
        try:
            ids, words = self._outlet.safe_ids(ids), self._outlet.strict.scrub(words)[0]
        except RedactorError:
            if stage != "aborted":
                raise
            ids, words = ([text and REDACTED for text in texts] for texts in (ids, words))
        trail.record(
            self._sinks,
            {
                "operation_id": self.operation_id,
                "operation_kind": call.operation,
                "stage": stage,
                "timestamp": f"{self._clock().astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
                "actor": self._actor,
                "subject_id": ids[1] or None,
                "profile_id": None,
                "graph_id": ids[0] or None,
                "source_ref": words[0] or None,
                "policy_decision": decision.to_dict() | {"reason": words[1]},
                "dry_run": call.dry_run,
                "planned_action_id": None,
                "details": details,
            },
        )
