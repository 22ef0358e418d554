"""The one way that every operation takes: validate, gateway, work, redact, audit, envelope."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from phase_memory.audit import OptionalSink
from phase_memory.formats.layout import Layout
from phase_memory.formats.values import read_field, read_name
from phase_memory.model.envelope import Envelope, Outcome, PolicyDecision
from phase_memory.model.errors import Denied, InvalidInput, Refusal
from phase_memory.model.operations import MemoryOperation, PolicyContext
from phase_memory.pipeline.current import RunFinder, open_runs
from phase_memory.pipeline.events import Call, Events, login_name
from phase_memory.policy.classifiers import NO_CLASSIFIERS, Classifiers, ClassifyingReader
from phase_memory.policy.context import Policy, read_policy, tighten
from phase_memory.policy.gateway import ask, decider
from phase_memory.policy.release import Redactors, Release
from phase_memory.ports import AuditSink, PolicyGateway, Request, adapter_name
from phase_memory.recall.diagnostics import with_notices


class OperationContext(NamedTuple):
    """What the work of an allowed operation gets. All that it returns must pass `release`."""

    operation_id: str
    reader: ClassifyingReader
    release: Release
    now: datetime
    call: Call
    request: Request
    decision: PolicyDecision
    events: Events


@dataclass(frozen=True, slots=True)
class Pipeline:
    gateway: PolicyGateway
    sinks: Sequence[AuditSink]
    scrubbers: Redactors
    floor: Policy
    clock: Callable[[], datetime]
    layout: Layout
    classifiers: Classifiers = NO_CLASSIFIERS
    actor: str | None = None
    """The only actor, if the runtime is bound to one."""
    allows_raw: bool = True
    run_finders: dict[RunFinder, Callable[[str], AbstractContextManager[Any]]] = field(
        default_factory=dict
    )
    """Each with what opens the run that it names. Bound pipelines share them."""

    def context_of(self, asked: Mapping[str, Any] | None) -> PolicyContext:
        return tighten(self.floor, read_policy(asked, "policy_context"))

    def bind(self, actor: str | None, asked: Policy) -> "Pipeline":
        """One for which all of that context is the floor, its defaults included."""
        context = tighten(self.floor, asked)
        if problem := self._widening(asked, context, actor, raw=False):
            raise InvalidInput(problem[1])
        bound = replace(self, actor=actor or self.actor)
        if not asked:
            return bound
        floor = {key: value for key, value in context._asdict().items() if value is not None}
        return replace(bound, floor=floor, allows_raw=self.allows_raw and context.all_tenants)

    def run(self, call: Call, work: Callable[[OperationContext], Outcome]) -> Envelope:
        if not self.run_finders:
            return self._run(call, work)
        with ExitStack() as found:
            for find, agent_run in [*self.run_finders.items()]:
                if (id := find()) is not None:
                    found.enter_context(agent_run(id))
            return self._run(call, work)

    def _run(self, call: Call, work: Callable[[OperationContext], Outcome]) -> Envelope:
        asked = read_policy(call.policy_context, "policy_context")
        if call.raw:  # a backup that quietly lacked the tenants would be no backup
            asked.setdefault("all_tenants", True)
        context = tighten(self.floor, asked)
        named = None if call.actor is None else read_field(read_name, call.actor, "actor")
        actor = self.actor or named or login_name()
        request = Request(call.operation, actor, context, call.graph_id, call.subject_id)
        runs = open_runs()
        run = runs[0].id if runs else None  # the outermost, so that its subagents' names fit too
        release = Release(self.scrubbers, secrets_allowed=context.secrets_allowed, run=run)
        events = Events(self.sinks, self.clock, call, actor, release)
        decision = PolicyDecision(False, adapter_name(self.gateway), "not decided", (), context)
        try:
            if problem := self._widening(asked, context, named, raw=call.raw):
                raise Denied(problem[0], replace(decision, reason=problem[1]))
            decision = self._authorize(request, call, events)
            if call.announced:
                events.write("intent", decision, {})
            reader = ClassifyingReader(self.gateway, request, self.layout, self.classifiers)
            if call.raw:
                events.about["raw"] = True
            now = self.clock()
            outcome = work(
                OperationContext(
                    events.operation_id, reader, release, now, call, request, decision, events
                )
            )
            if not events.journaled:
                events.write("done", decision, outcome.details)
            if outcome.publish:
                outcome.publish()
        except Refusal as failure:
            refused = replace(decision, allowed=False, reason=failure.reason, **failure.by)
            refusal = Denied(failure.code, refused)
            events.abort(refusal, decision)
            raise refusal from failure.__cause__
        except BaseException as error:
            events.abort(error, decision)
            raise
        for each in runs if release.shown else ():
            each.note_shown(release.shown, context.tenant, now)
        data, diagnostics, decision = outcome.data, outcome.diagnostics, events.obliged(decision)
        for sink in self.sinks:
            if isinstance(sink, OptionalSink) and (failures := sink.diagnostics()):
                diagnostics = with_notices(diagnostics, failures)
        return Envelope(
            events.operation_id, call.operation, decision, call.dry_run, data, diagnostics
        )

    def _widening(
        self, asked: Policy, context: PolicyContext, actor: str | None, *, raw: bool
    ) -> tuple[str, str] | None:
        """The code and the reason, if a call asks for what the config or `bind` has ruled out."""
        if asked.get("tenant", context.tenant) != context.tenant:
            return "tenant_fixed", "[policy] or bind() fixes the tenant; leave `tenant` out"
        if self.actor and actor not in (None, self.actor):
            return "actor_fixed", "bind() fixes the actor; leave `actor` out"
        if raw and not self.allows_raw:
            return "context_fixed", "raw would skip the bound policy context; ask without bind()"
        return None

    def _authorize(self, request: Request, call: Call, events: Events) -> PolicyDecision:
        requests, unscrubbed = [request], call.raw or request.context.secrets_allowed
        if unscrubbed or request.context.all_tenants:
            requests.append(request._replace(operation=MemoryOperation.MEMORY_REVEAL))
        answers = ask(self.gateway, requests)
        if call.on_queue and not unscrubbed and [each.allowed for each in answers] == [True, False]:
            # Both, so that a gateway which allows all that it does not name lets in no agent.
            narrower = MemoryOperation.QUEUE_ALL_TENANTS, MemoryOperation.REVIEW_RECORD
            answers[1:] = ask(self.gateway, [request._replace(operation=op) for op in narrower])
            events.about["queue_only"] = True
        deciding = next((answer for answer in answers if not answer.allowed), answers[0])
        obligations = tuple({name: None for answer in answers for name in answer.obligations})
        reason = deciding.reason or ("allowed" if deciding.allowed else "the gateway said no")
        decision = PolicyDecision(
            deciding.allowed,
            decider(self.gateway, deciding),
            reason,
            obligations,
            request.context,
            deciding.decision_id,
        )
        if not decision.allowed:
            raise Denied("gateway_denied", decision)
        return decision
