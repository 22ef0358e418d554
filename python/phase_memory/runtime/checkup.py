"""Starting and trying each adapter of a config by itself, so that no failure hides another."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from phase_memory.audit import OptionalSink
from phase_memory.config.file import Config
from phase_memory.config.plugins import activate, close_adapter
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import PhaseMemoryError, Refusal
from phase_memory.model.operations import MemoryOperation
from phase_memory.pipeline.events import Call
from phase_memory.policy.classifiers import as_memory, labels_from
from phase_memory.policy.gateway import ask
from phase_memory.ports import AuditEvent, Decision, Request
from phase_memory.redaction import Scrubber
from phase_memory.runtime import Runtime

Probe = Callable[[Any], object]

_OPTIONAL_SINK_SECONDS = 6  # longer than an `Endpoint` takes to say what is wrong


class Checked(NamedTuple):
    port: str
    name: str
    required: bool
    problem: str | None


class _Recorder:
    """The gateway and sink of an empty operation, which keeps its request and its event."""

    name = "doctor"

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        self.request = requests[0]
        return [Decision(True, "only the adapters are tried") for _ in requests]

    def write(self, events: Sequence[AuditEvent]) -> None:
        self.events = events


def check_adapters(
    config: Config, *, policy_context: Mapping[str, Any], actor: str | None
) -> Iterator[Checked]:
    """A gateway must answer, yes or no. Each sink is given one event, of the gateway `doctor`."""
    recorder = _Recorder()
    call = Call(
        MemoryOperation.STORE_REPAIR_DIAGNOSTICS,
        actor=actor,
        source_ref=None,
        policy_context=policy_context,
        dry_run=True,
    )
    pipeline = Runtime(gateway=recorder, sinks=[recorder], policy=config.policy)._pipeline
    pipeline.run(call, lambda _: Outcome({}, [], {"probe": True}))

    def write(sink: Any) -> None:
        if sink.write(recorder.events) is not None:
            raise PhaseMemoryError("its write() must return None")

    probes: dict[str, Probe] = {
        "gateways": lambda gateway: ask(gateway, [recorder.request]),
        "sinks": write,
        "redactors": lambda redactor: Scrubber([redactor], bytes(32)).scrub(["Ask Dana."]),
        "classifiers": lambda each: labels_from(each, [as_memory("1", "Hi.", {"text": "Hi."})]),
        "stores": lambda store: store.read(["meta"], "", [""]),
    }
    for port, tables in config.plugins.items():
        for table in tables:
            problem = None
            try:
                _try(activate(port, *table, config.path.parent), probes[port])
            except (PhaseMemoryError, Refusal) as error:
                problem = str(error)
            except Exception as error:  # as in an operation, a store's own words are not shown
                problem = type(error).__name__ + ("" if port == "stores" else f": {error}")
            yield Checked(port, table.name, table.required, problem)


def _try(adapter: Any, probe: Probe) -> None:
    if isinstance(adapter, OptionalSink):
        adapter.timeout = _OPTIONAL_SINK_SECONDS
    try:
        probe(adapter)
    finally:
        close_adapter(adapter)
    for failure in adapter.diagnostics() if isinstance(adapter, OptionalSink) else ():
        raise PhaseMemoryError(failure["message"])
