"""Failing closed, and no effect without an event."""

import json
import multiprocessing
import pickle
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from phase_memory import AuditError, ConfigError, Denied, InvalidInput, RedactorError, Runtime
from phase_memory.adapters.memory_sink import MemorySink
from phase_memory.formats import input as reading
from phase_memory.policy import MemoryOperation
from phase_memory.ports import Decision, Span
from support import EMAIL, TOKEN, FunctionGateway, jsonl, node, redact_bytes, selected_ids

MARK = "zqxmarkzqx"
NODES = [node("a", MARK), node("b", MARK, labels=["x"])]


@pytest.fixture(params=["plan_activation", "compile_package", "redact", "redact to a file"])
def operate(request, tmp_path):
    """Runs one operation. If it fails, it has left no file."""
    source = tmp_path / "in.jsonl"
    source.write_bytes(jsonl(NODES))

    def run(runtime):
        try:
            if request.param == "redact to a file":
                return runtime.redact(source, tmp_path / "out")
            return getattr(runtime, request.param)(NODES)
        finally:
            run.files = [path.name for path in tmp_path.iterdir() if path != source]
            (tmp_path / "out").unlink(missing_ok=True)

    return run


def fail(*_):
    raise ConnectionError("down")


def test_operations_have_their_canonical_names():
    assert " ".join(MemoryOperation) == (
        "profile.import profile.plan graph.import node.read event.read graph.activation.plan "
        "package.compile graph.lifecycle.plan lifecycle.apply memory.stabilize memory.compact "
        "memory.refresh memory.archive memory.delete_request graph.export "
        "store.repair.diagnostics keys.rotate review.record memory.reveal queue.all_tenants "
        "memory.undo value.reveal subject.export subject.erase"
    )


def test_an_event_has_every_field_and_the_envelopes_id():
    runtime = Runtime()
    envelope = runtime.plan_activation(
        {"id": "g", "nodes": NODES}, actor="agent:a", source_ref=f"https://x.test/?k={TOKEN}"
    )
    (event,) = runtime.sinks[0].events
    assert event.keys() == {
        *("schema", "operation_id", "operation_kind", "subject_id", "profile_id", "graph_id"),
        *("policy_decision", "dry_run", "planned_action_id", "actor", "timestamp", "source_ref"),
        *("stage", "details"),
    }
    shared = ("operation_id", "operation_kind", "policy_decision", "dry_run")
    assert all(event[name] == envelope.to_dict()[name] for name in shared)
    assert event["schema"] == "phase_memory.audit.event.v1"
    assert (event["subject_id"], event["graph_id"], event["actor"]) == ("g", "g", "agent:a")
    assert (event["stage"], event["dry_run"]) == ("done", True)
    assert event["source_ref"].startswith("https://x.test/?k=[REDACTED:")


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (lambda request: Decision(False, "no"), "gateway_denied"),
        (lambda request: Decision(True, obligations=["notify-legal"]), "gateway_denied"),
        (fail, "gateway_error"),
        (lambda request: Decision(True) if request.node_class is None else fail(), "gateway_error"),
    ],
)
def test_a_refusal_is_audited_and_has_no_effect(operate, answer, code):
    runtime = Runtime(gateway=FunctionGateway(answer))
    with pytest.raises(Denied) as refusal:
        operate(runtime)
    event = runtime.sinks[0].events[-1]
    assert pickle.loads(pickle.dumps(refusal.value)).code == event["details"]["code"] == code
    assert not refusal.value.decision
    assert (event["stage"], event["policy_decision"]["allowed"]) == ("aborted", False)
    assert operate.files == []


nonsense = st.none() | st.booleans() | st.integers() | st.text() | st.just({"allowed": True})
bad_decisions = (
    nonsense
    | st.builds(Decision, nonsense.filter(lambda value: not isinstance(value, bool)))
    | st.builds(Decision, st.just(True), st.just(""), nonsense)
)


@given(nonsense | st.lists(bad_decisions, max_size=2) | st.just([Decision(True)] * 3))
def test_a_gateway_that_talks_nonsense_stops_the_operation(operate, answer):
    gateway = FunctionGateway()
    gateway.decide = lambda requests: answer
    with pytest.raises(Denied, match="gateway_error"):
        operate(Runtime(gateway=gateway))


def test_an_obligation_on_a_class_withholds_it_unless_it_is_understood():
    def answer(request):
        labels = request.node_class.labels if request.node_class else ()
        return Decision(True, obligations=["watermark" if labels else "audit"])

    envelope = Runtime(gateway=FunctionGateway(answer)).plan_activation(NODES)
    assert selected_ids(envelope) == ["a"]
    assert envelope.policy_decision.obligations == ("audit",)


class FunctionSink:
    def __init__(self, write):
        self.write = write


@given(st.sampled_from([fail, lambda events: False, lambda events: "ok"]), st.booleans())
def test_no_result_without_an_event_in_every_sink(operate, write, takes_intent):
    def fail_in_the_end(events):
        return None if takes_intent and events[0]["stage"] == "intent" else write(events)

    witness = MemorySink()
    with pytest.raises(AuditError, match="sink 'FunctionSink'"):
        operate(Runtime(sinks=[FunctionSink(fail_in_the_end), witness]))
    assert operate.files == []
    assert witness.events[-1]["stage"] == "aborted"


def test_a_stream_is_announced_before_its_first_byte():
    runtime = Runtime()

    class Output:
        def write(self, data):
            assert [event["stage"] for event in runtime.sinks[0].events] == ["intent"]
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        runtime.redact(NODES, Output())
    intent, aborted = runtime.sinks[0].events
    assert (aborted["stage"], aborted["operation_id"]) == ("aborted", intent["operation_id"])


def test_bad_input_is_audited_as_aborted():
    runtime = Runtime()
    with pytest.raises(InvalidInput):
        runtime.plan_activation([node("a", secret=MARK)])
    assert runtime.sinks[0].events[-1]["details"] == {"code": "invalid_input"}


class FunctionRedactor:
    def __init__(self, find):
        self.find = lambda texts: [find(text) for text in texts]


def quote(text):
    raise ValueError(text)


@pytest.mark.parametrize("find", [quote, lambda text: None, lambda text: [Span(0, 10**6, "x")]])
def test_a_failing_redactor_stops_the_operation_and_leaks_nothing(operate, find):
    runtime = Runtime(redactors=[FunctionRedactor(lambda t: find(t) if t == MARK else [])])
    with pytest.raises(RedactorError) as raised:
        operate(runtime)
    assert runtime.sinks[0].events[-1]["details"] == {"code": "redactor_failed"}
    assert MARK not in "".join(traceback.format_exception(raised.value))
    assert operate.files == []


def test_a_redactor_that_never_works_still_leaves_an_event():
    runtime = Runtime(redactors=[FunctionRedactor(quote)])
    with pytest.raises(RedactorError):
        runtime.plan_activation(NODES, source_ref=EMAIL)
    assert runtime.sinks[0].events[-1]["source_ref"] == "[REDACTED]"


def test_a_plugin_redactor_sees_streams_too_but_no_withheld_text():
    seen = []
    redactor = FunctionRedactor(lambda t: seen.append(t) or [Span(0, 3, "name")] * (t == "Ada"))
    data = jsonl([node("a", "Ada"), node("b", MARK, secret=True)])
    output, _ = redact_bytes(data, Runtime(redactors=[redactor]))
    assert json.loads(output.splitlines()[0])["text"] == "[REDACTED:name]"
    assert MARK not in seen


def test_an_adapter_of_the_wrong_shape_stops_start_up():
    async def write(events):
        pass

    for adapters in ({"sinks": []}, {"sinks": [FunctionSink(write)]}, {"gateway": MemorySink()}):
        with pytest.raises(ConfigError):
            Runtime(**adapters)


def test_a_runtime_is_shared_by_threads_and_forks(monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_BYTES", 100)
    runtime, data = Runtime(), jsonl(node(f"n{at}", EMAIL, tenant=at % 4) for at in range(40))

    def own_lines(tenant):
        lines = redact_bytes(data, runtime, tenant=tenant)[0].splitlines()
        assert [json.loads(line)["tenant"] for line in lines] == [tenant] * 10

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(own_lines, [0, 1, 2, 3] * 5))
    assert len({event["operation_id"] for event in runtime.sinks[0].events}) == 20
    child = multiprocessing.get_context("fork").Process(target=own_lines, args=[1], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_gateways_stray_exception_does_not_quote_a_withheld_label():
    def decide(request):
        return {None: Decision(True)}[request.node_class]

    runtime = Runtime(gateway=FunctionGateway(decide))
    with pytest.raises(Denied, match="raised KeyError") as raised:
        runtime.plan_activation([node("n", labels=["merger"])])
    assert "merger" not in f"{raised.value} {runtime.sinks[0].events}"
    assert raised.value.__cause__ is raised.value.__context__.__context__ is None
