"""The built-in adapters and the doubles keep the contracts."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from phase_memory import Runtime, testing
from phase_memory.config.plugins import activate
from phase_memory.ports import Decision
from support import EMAIL


class TestAllowAll(testing.PolicyGatewayContract):
    refused = None

    @pytest.fixture
    def gateway(self):
        return activate("gateways", "allow-all")


class TestRules(testing.PolicyGatewayContract):
    @pytest.fixture
    def gateway(self):
        return activate("gateways", "rules", {"allow": {"agent:*": ["graph.*"]}})


class TestRecordingGateway(testing.PolicyGatewayContract):
    @pytest.fixture
    def gateway(self):
        return testing.RecordingGateway(lambda request: Decision(request.actor != "stranger"))


class TestJsonlSink(testing.AuditSinkContract):
    @pytest.fixture
    def sink(self, tmp_path):
        with Runtime(sinks=[activate("sinks", "jsonl", {"path": "log/e.jsonl"}, tmp_path)]) as run:
            yield run.sinks[0]

    @pytest.fixture
    def kept(self, sink):
        return lambda: sink.path.read_bytes().splitlines()

    @pytest.fixture
    def failing_sink(self, sink):
        shutil.rmtree(sink.path.parent)
        sink.path.parent.touch()
        return sink


class TestMemorySink(testing.AuditSinkContract):
    test_a_failure_stops_the_operation = None  # it has nothing that could fail
    test_both_sides_of_a_fork_lose_nothing = None  # each process has its own

    @pytest.fixture
    def sink(self):
        return activate("sinks", "memory")

    @pytest.fixture
    def kept(self, sink):
        return lambda: map(json.dumps, sink.events)


class TestRecordingSink(testing.AuditSinkContract):
    test_both_sides_of_a_fork_lose_nothing = None  # each process has its own

    @pytest.fixture
    def sink(self):
        return testing.RecordingSink()

    @pytest.fixture
    def kept(self, sink):
        return lambda: [event.line for event in sink.events]

    @pytest.fixture
    def failing_sink(self):
        return testing.RecordingSink(OSError("the disk is full"))


class TestPatterns(testing.RedactorContract):
    text, value = f"Write to {EMAIL} today.", EMAIL

    @pytest.fixture
    def redactor(self):
        return activate("redactors", "patterns")


class TestRecordingRedactor(testing.RedactorContract):
    text, value = "Ask Dana.", "Dana"

    @pytest.fixture
    def redactor(self):
        return testing.RecordingRedactor({"Dana": "person"})


def test_the_doubles_record_a_run_at_a_fixed_time():
    clock = testing.FixedClock(datetime(2031, 5, 1, tzinfo=UTC))
    gateway = testing.RecordingGateway(lambda _: Decision(True, "", ["audit"], "entry-7"))
    sink, redactor = testing.RecordingSink(), testing.RecordingRedactor()
    clock.advance(days=1)
    runtime = Runtime(gateway=gateway, sinks=[sink], redactors=[redactor], clock=clock)
    runtime.plan_activation([{"id": "n1", "text": "a memory"}])
    assert [batch[0].operation for batch in gateway.batches] == [
        "graph.activation.plan",
        "node.read",
    ]
    assert "a memory" in redactor.texts
    assert sink.events[0]["timestamp"] == "2031-05-02T00:00:00.000000Z"
    assert sink.events[0]["policy_decision"]["decision_id"] == "entry-7"
