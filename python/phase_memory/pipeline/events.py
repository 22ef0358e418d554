"""A call, and the audit events that it leaves."""

import getpass
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from phase_memory.audit import sinks
from phase_memory.formats.values import read_field, read_string, write_time
from phase_memory.model.envelope import PolicyDecision
from phase_memory.model.errors import AuditError, Denied, RedactorError, code_of
from phase_memory.model.operations import MemoryOperation
from phase_memory.pipeline.current import open_runs
from phase_memory.policy.release import REDACTED, Release
from phase_memory.ports import AuditSink


class Call(NamedTuple):
    """What a caller asks for."""

    operation: MemoryOperation
    actor: str | None
    source_ref: str | None
    policy_context: Mapping[str, Any] | None
    graph_id: str | None = None
    subject_id: str | None = None
    dry_run: bool = False
    announced: bool = False
    """Whether an `intent` event comes first, as for work that has effects while it runs."""
    raw: bool = False
    """Whether the read rule and scrubbing are skipped, which takes `memory.reveal`."""
    on_queue: bool = False
    """Whether it deals only with actions, so that `queue.all_tenants` is enough to span tenants."""


@cache
def login_name() -> str:
    """The actor of a call that names none."""
    try:
        return getpass.getuser()
    except (ImportError, KeyError, OSError):  # a container may run as a user that has no name
        return "unknown"


_HEADINGS = ("graph_id", "subject_id", "profile_id")


def new_operation_id() -> str:
    return f"op:{os.urandom(16).hex()}"


class Events:
    def __init__(
        self,
        sinks: Sequence[AuditSink],
        clock: Callable[[], datetime],
        call: Call,
        actor: str,
        release: Release,
    ) -> None:
        self.operation_id = new_operation_id()
        if call.source_ref is not None:
            read_field(read_string, call.source_ref, "source_ref")
        self._sinks = sinks
        self.now = clock
        self._call = call
        self._actor = actor
        self._release = release
        self.about: dict[str, Any] = {}
        """What the work has learned, for every later event: details, or the ids in `_HEADINGS`."""
        if runs := open_runs():
            self.about["run"] = runs[-1].id
            if outer := [*{run.id: None for run in runs if run.id != runs[-1].id}]:
                self.about["outer_runs"] = outer
        self.obligations: list[str] = []
        """Those that the work has met, beyond the gateway's first answer."""
        self.journaled = False
        """Whether the last event is the store's journal's to write."""

    def abort(self, error: BaseException, decision: PolicyDecision) -> None:
        """Record that nothing came of the operation. Only the error's code goes into the log."""
        if self.journaled:
            return
        if isinstance(error, Denied):
            self.write("aborted", error.decision, {"code": error.code})
        else:
            with suppress(AuditError):  # the first failure is the one that the caller must see
                self.write("aborted", decision, {"code": code_of(error)})

    def obliged(self, decision: PolicyDecision) -> PolicyDecision:
        if not self.obligations:
            return decision
        names = self._release.scrub_texts([*decision.obligations, *self.obligations])
        return replace(decision, obligations=tuple(dict.fromkeys(names)))

    def write(self, stage: str, decision: PolicyDecision, details: dict[str, Any]) -> None:
        sinks.record(self._sinks, self.fields(stage, decision, details))

    def fields(
        self, stage: str, decision: PolicyDecision, details: dict[str, Any]
    ) -> dict[str, Any]:
        call, about = self._call, self.about
        graph_id = call.graph_id or about.get("graph_id", "")
        subject_id = call.subject_id or about.get("subject_id") or graph_id
        # Callers and gateways word these, so they are scrubbed like anything else that leaves.
        ids = (
            [graph_id, subject_id, about["profile_id"]]
            if "profile_id" in about
            else [graph_id, subject_id]
        )
        words = [call.source_ref or "", decision.reason.encode(errors="replace").decode()]
        try:
            ids, words = self._release.pseudonymize(ids), self._release.scrub_texts(words)
            decision = self.obliged(decision)
        except RedactorError:
            if stage != "aborted":
                raise
            ids, words = ([text and REDACTED for text in texts] for texts in (ids, words))
        if about:
            details = {name: about[name] for name in about if name not in _HEADINGS} | details
        actions = about.get("actions", ())
        return {
            "operation_id": self.operation_id,
            "operation_kind": call.operation,
            "stage": stage,
            "timestamp": write_time(self.now()),
            "actor": self._actor,
            "subject_id": ids[1] or None,
            "profile_id": ids[2] if len(ids) > 2 else None,
            "graph_id": ids[0] or None,
            "source_ref": words[0] or None,
            "policy_decision": decision.to_dict() | {"reason": words[1]},
            "dry_run": call.dry_run,
            "planned_action_id": actions[0]["id"] if len(actions) == 1 else None,
            "details": details,
        }
