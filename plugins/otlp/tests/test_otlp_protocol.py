"""What the OTLP specification asks of an exporter."""

import gzip
import os
import socket
import time
from contextlib import closing
from email.utils import formatdate
from itertools import pairwise

import pytest

from loopback import Loopback, reply
from phase_memory import ConfigError, Runtime
from phase_memory.ports import EndpointError
from phase_memory.testing import RecordingSink
from phase_memory_otlp import OtlpSink
from servers import OtlpReceiver

PROTOBUF = "application/x-protobuf"
ACCEPTED = reply(content_type=PROTOBUF)


@pytest.fixture(scope="module")
def events():
    copy = RecordingSink()
    runtime = Runtime(sinks=[copy])
    for _ in range(9):
        runtime.plan_activation([])
    return copy.events


@pytest.fixture
def variables(monkeypatch):
    def set_them(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", str(value))

    return set_them


def write(events, *url, **options):
    with closing(OtlpSink(*url, **options)) as sink:
        sink.write(events)


def answer_first_with(receiver, *replies):
    """Returns the list of the times at which requests arrive."""
    healthy, waiting, times = receiver.answer, [*replies], []

    def answer(seen):
        times.append(time.monotonic())
        return waiting.pop(0) if waiting else healthy(seen)

    receiver.answer = answer
    return times


@pytest.mark.parametrize("status", [429, 502, 503, 504])
@pytest.mark.parametrize("header", ["", "0", "-3", "soon", "nan", "Sun, 06 Nov 1994 08:49:37 GMT"])
def test_a_busy_receiver_gets_the_export_again(receiver, events, status, header):
    answer_first_with(receiver, reply(status=status, headers=f"Retry-After: {header}\r\n"))
    write(events, receiver.url)
    assert (len(receiver.seen), len(receiver.records())) == (2, 9)


def test_a_receiver_that_hangs_up_gets_the_export_again(receiver, events):
    receiver.hangs_up = True
    answer_first_with(receiver, b"", b"")
    write(events, receiver.url)
    assert len(receiver.records()) == 9


def test_a_receiver_that_is_down_is_tried_until_the_timeout(events):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and it does not listen
        start = time.monotonic()
        with pytest.raises(EndpointError, match="cannot be reached"):
            write(events, f"http://127.0.0.1:{ours.getsockname()[1]}", timeout=1)
    assert 0.2 < time.monotonic() - start < 2


def test_the_pauses_grow(receiver, events):
    times = answer_first_with(receiver, *[reply(status=503)] * 3)
    write(events, receiver.url)
    pauses = [later - earlier for earlier, later in pairwise(times)]
    assert all(pause >= least for pause, least in zip(pauses, [0.08, 0.16, 0.32], strict=True))


@pytest.mark.parametrize("value", [lambda: "1", lambda: formatdate(time.time() + 3, usegmt=True)])
def test_retry_after_is_waited_out(receiver, events, value):
    times = answer_first_with(receiver, reply(status=429, headers=f"Retry-After: {value()}\r\n"))
    write(events, receiver.url)
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize(
    "answer",
    [
        *(reply(status=status) for status in (400, 401, 404, 408, 413, 500, 501)),
        reply(status=503, headers="Retry-After: 60\r\n"),
        reply(b"\n\x02\x08\x01", content_type=PROTOBUF),  # one record rejected
        reply(b"\x10\x00" * (2**21 + 1), content_type=PROTOBUF),  # valid, but over 4 MiB
    ],
    ids=range(10),
)
def test_a_final_answer_or_too_long_a_wait_is_not_retried(receiver, events, answer):
    answer_first_with(receiver, answer)
    with pytest.raises(EndpointError):
        write(events, receiver.url)
    assert len(receiver.seen) == 1


def test_one_timeout_covers_every_retry(receiver, events):
    receiver.answer = lambda _: time.sleep(0.6) or reply(status=503)
    start = time.monotonic()
    with pytest.raises(EndpointError, match="answered 503"):
        write(events, receiver.url, timeout=1.2)
    assert time.monotonic() - start < 1.8
    assert len(receiver.seen) == 2


def test_a_record_says_when_it_was_observed(receiver, events):
    before = time.time_ns()
    write(events[:1], receiver.url)
    assert before <= receiver.log_records()[0].observed_time_unix_nano <= time.time_ns()


@pytest.mark.parametrize(("copies", "options"), [(1, {"max_request_bytes": 6000}), (400, {})])
def test_a_large_batch_is_split_in_order(receiver, events, copies, options):
    write(events * copies, receiver.url, timeout=30, **options)
    assert max(len(seen.body) for seen in receiver.seen) <= options.get("max_request_bytes", 2**22)
    lines = [event.line.decode() for event in events * copies]
    assert [record["raw_data"] for record in receiver.records()] == lines


def test_an_event_over_the_limit_is_not_sent(receiver, events):
    with pytest.raises(EndpointError, match="raise max_request_bytes"):
        write(events, receiver.url, max_request_bytes=500, compression="gzip")
    assert receiver.seen == []


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ({"ENDPOINT": ""}, "/v1/logs"),
        ({"ENDPOINT": "/otlp/"}, "/otlp/v1/logs"),
        ({"ENDPOINT": "/general", "LOGS_ENDPOINT": "/mine"}, "/mine"),
        ({"LOGS_ENDPOINT": "/mine/"}, "/mine/"),
        ({"LOGS_ENDPOINT": ""}, "/"),
    ],
)
def test_the_environment_gives_the_url(events, variables, paths, expected):
    with Loopback(lambda _: ACCEPTED) as server:
        variables(**{name: server.url + path for name, path in paths.items()})
        write(events)
        write(events, server.url + "/option")
    assert [seen.path for seen in server.seen] == [expected, "/option/v1/logs"]


@pytest.mark.parametrize(
    ("for_logs", "options", "expected"),
    [
        ("", {}, ["a=b, c", "Basic x+y"]),
        ("x-team=logs", {}, ["logs", None]),
        ("", {"token": "t"}, ["a=b, c", "Bearer t"]),
        ("x-team=logs", {"headers": {}}, [None, None]),
    ],
)
def test_the_environment_gives_headers(receiver, events, variables, for_logs, options, expected):
    variables(HEADERS=" x-team = a=b%2C%20c, authorization=Basic%20x+y,", LOGS_HEADERS=for_logs)
    write(events, receiver.url, **options)
    assert [receiver.seen[0].headers[name] for name in ("X-Team", "Authorization")] == expected


def test_the_environment_gives_the_timeout_in_milliseconds(receiver, events, variables):
    variables(TIMEOUT=9000, LOGS_TIMEOUT=200)
    receiver.answer = lambda _: time.sleep(1) or ACCEPTED
    with pytest.raises(EndpointError, match=r"within 0\.2 s"):
        write(events, receiver.url)


def test_the_environment_turns_on_compression(events, variables):
    variables(COMPRESSION="GZIP")
    with Loopback(lambda _: ACCEPTED) as server:
        write(events, server.url)
    assert server.seen[0].headers["Content-Encoding"] == "gzip"
    assert events[0]["operation_id"].encode() in gzip.decompress(server.seen[0].body)


def test_the_environment_gives_certificates(events, variables, certificates, tmp_path):
    key, start, certificate = certificates.client.read_text().partition("-----BEGIN CERT")
    (tmp_path / "key").write_text(key)
    (tmp_path / "cert").write_text(start + certificate)
    variables(CERTIFICATE=certificates.ca, CLIENT_CERTIFICATE=tmp_path / "cert")
    variables(LOGS_CLIENT_KEY=tmp_path / "key", CLIENT_KEY=os.devnull)
    with OtlpReceiver(certificates) as secure, OtlpReceiver() as plain:
        secure.socket.context.load_verify_locations(certificates.ca)
        secure.socket.context.verify_mode = 2  # a client certificate is required
        write(events, secure.url)
        write(events, plain.url)
    assert len(secure.records()) == len(plain.records()) == 9


def test_a_config_needs_no_option_where_the_environment_has_them(receiver, variables, tmp_path):
    variables(ENDPOINT=receiver.url)
    config = tmp_path / "config.toml"
    config.write_text('gateway.use = "allow-all"\nsinks = [{ use = "otlp", compression = "none" }]')
    with Runtime.from_config(config) as runtime:
        runtime.plan_activation([])
    assert len(receiver.records()) == 1


def test_values_meant_for_other_exporters_do_no_harm(receiver, events, variables, caplog):
    variables(TIMEOUT="10s", COMPRESSION="zstd", PROTOCOL="grpc")
    write(events, receiver.url)
    assert len(receiver.records()) == 9
    assert len(caplog.messages) == 2


@pytest.mark.parametrize(("name", "value"), [("PROTOCOL", "grpc"), ("LOGS_HEADERS", "sesame")])
def test_an_unusable_variable_is_named_and_not_quoted(receiver, variables, name, value):
    variables(ENDPOINT=receiver.url, **{name: value})
    with pytest.raises(ConfigError, match=f"OTEL_EXPORTER_OTLP_{name}") as caught:
        OtlpSink()
    assert "sesame" not in str(caught.value)
