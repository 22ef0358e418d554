import io
import time
from contextlib import closing

import pytest

from loopback import reply
from phase_memory import AuditError, Denied, Runtime
from phase_memory.integrations.markdown import MarkdownBackend
from phase_memory.policy import MemoryOperation
from phase_memory.ports import Decision
from phase_memory.testing import AuditSinkContract, FixedClock, RecordingGateway, RecordingSink
from phase_memory_otlp import OtlpSink
from phase_memory_otlp.ocsf import ACTIVITIES
from servers import OtlpReceiver

GRAPH = {"id": "support", "nodes": [{"id": "n1", "text": "the plans for spring"}]}


@pytest.fixture
def sink(receiver):
    with closing(OtlpSink(receiver.url)) as sink:
        yield sink


class TestContract(AuditSinkContract):
    @pytest.fixture
    def kept(self, receiver):
        return lambda: [record["raw_data"] for record in receiver.records()]

    @pytest.fixture
    def failing_sink(self, sink, receiver):
        receiver.rejects = 1
        return sink


def test_an_event_arrives_as_api_activity_without_the_text(sink, receiver):
    copy, clock = RecordingSink(), FixedClock()
    clock.advance(microseconds=123_456)
    envelope = Runtime(sinks=[sink, copy], clock=clock).plan_activation(GRAPH, actor="agent:a")
    (record,), (log_record,) = receiver.records(), receiver.log_records()
    expected = {
        "category_uid": 6,
        "class_uid": 6003,
        "activity_id": 2,
        "type_uid": 600302,
        "severity_id": 1,
        "status_id": 1,
        "action_id": 1,
        "time": 1_893_456_000_123,
        "actor": {"user": {"name": "agent:a"}},
        "api": {"operation": "graph.activation.plan", "request": {"uid": envelope.operation_id}},
        "src_endpoint": {"svc_name": "phase-memory"},
        "resources": [{"uid": "support"}],
        "raw_data": copy.events[0].line.decode(),
    }
    assert {name: record[name] for name in expected} == expected
    assert record["metadata"]["version"] == "1.8.0"
    assert record["unmapped"]["details"] == copy.events[0]["details"]
    assert log_record.time_unix_nano == 1_893_456_000_123_456_000
    assert b"spring" not in receiver.seen[0].body


def test_refusals_and_stages_can_be_told_apart(sink, receiver):
    Runtime(sinks=[sink]).redact(GRAPH, io.BytesIO())
    refusing = RecordingGateway(lambda _: Decision(False, "not today"))
    with pytest.raises(Denied):
        Runtime(gateway=refusing, sinks=[sink]).plan_activation(GRAPH)
    records = receiver.records()
    assert [(r["status_id"], r["action_id"]) for r in records] == [(99, 1), (1, 1), (2, 2)]
    assert records[2]["status_detail"] == "not today"
    assert len({record["metadata"]["uid"] for record in records}) == 3


def test_an_observed_call_is_neither_allowed_nor_denied(sink, receiver, tmp_path):
    observer = Runtime(sinks=[sink]).observe(MarkdownBackend(tmp_path), "observe")
    observer.call().run(list)
    (record,) = receiver.records()
    assert (record["action_id"], record["action"]) == (3, "Observed")


def test_every_operation_has_an_activity():
    assert ACTIVITIES.keys() == set(MemoryOperation)


def test_a_partly_rejected_export_is_a_failure(sink, receiver):
    copy = RecordingSink()
    for _ in range(3):
        Runtime(sinks=[copy]).plan_activation(GRAPH)
    receiver.rejects = 1
    with pytest.raises(Exception, match="rejected 1 of 3 records"):
        sink.write(copy.events)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda _: reply(status=400), "answered 400"),
        (lambda _: reply(status=503), "answered 503"),
        (lambda _: reply(b"<html>Sign in</html>", content_type="text/html"), "not answer in OTLP"),
        (lambda _: reply(content_type="text/html"), "not answer in OTLP"),
        (lambda _: reply(b'{"partialSuccess": {"rejectedLogRecords": 1}}'), "not answer in OTLP"),
        (lambda _: reply(b"\xff", content_type="application/x-protobuf"), "not answer in OTLP"),
        (lambda _: time.sleep(3) or b"", "did not answer within 0.5 s"),
    ],
)
def test_anything_but_acceptance_stops_the_operation_until_it_ends(receiver, answer, message):
    healthy, receiver.answer = receiver.answer, answer
    with Runtime(sinks=[OtlpSink(receiver.url, timeout=0.5)]) as runtime:
        with pytest.raises(AuditError, match=message):
            runtime.plan_activation(GRAPH)
        receiver.answer = healthy
        runtime.plan_activation(GRAPH)
    assert [record["status"] for record in receiver.records()] == ["Success"]


@pytest.mark.parametrize("path", ["", "/", "/v1/logs"])
def test_the_config_gives_tls_a_token_and_headers(certificates, tmp_path, monkeypatch, path):
    monkeypatch.setenv("SIEM_TOKEN", "sesame")
    with OtlpReceiver(certificates) as receiver:
        (tmp_path / "config.toml").write_text(f"""
            gateway.use = "allow-all"
            [[sinks]]
            use = "otlp"
            url = "{receiver.url}{path}"
            ca_file = "ca.pem"
            token = "${{SIEM_TOKEN}}"
            headers = {{ X-Scope = "agents" }}
        """)
        with Runtime.from_config(tmp_path / "config.toml") as runtime:
            runtime.plan_activation(GRAPH)
    (seen,) = receiver.seen
    assert (seen.headers["Authorization"], seen.headers["X-Scope"]) == ("Bearer sesame", "agents")
