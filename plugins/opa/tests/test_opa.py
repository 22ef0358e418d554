import json
import signal
import time

import pytest

from loopback import Loopback, reply
from phase_memory import ConfigError, Denied, Runtime
from phase_memory.testing import PolicyGatewayContract, RecordingSink
from phase_memory_opa import OpaGateway

NODES = [
    {"id": "open", "text": "a memory"},
    {"id": "closed", "text": "a memory", "labels": ["restricted"]},
]


def answering(answer, condition="true"):
    return f"""package phase_memory
        decisions[key] := {answer} if {{
            some key, _ in input.calls[_].node_classes; {condition} }}"""


def recalled(runtime):
    return [node["id"] for node in runtime.plan_activation(NODES, actor="agent:a").data["selected"]]


def recall_once(server, **options):
    with Runtime(gateway=OpaGateway(server.url, **options)) as runtime:
        return recalled(runtime)


class TestContract(PolicyGatewayContract):
    @pytest.fixture
    def gateway(self, start_opa):
        with Runtime(gateway=OpaGateway(start_opa().url, timeout=30)) as runtime:
            yield runtime.gateway


def test_only_a_literal_true_allows(start_opa):
    opa = start_opa()
    for answer in ['"true"', "1", "false", "null", "[true]", "{}", '{"allow": "true"}']:
        opa.replace_policy(answering(answer))
        with pytest.raises(Denied, match="gateway_denied"):
            recall_once(opa)
    for answer in ["true", '{"allow": true, "obligations": {"audit"}}']:
        opa.replace_policy(answering(answer))
        assert recall_once(opa) == ["open", "closed"]


def test_a_faulty_policy_refuses_and_says_why(start_opa):
    opa = start_opa()
    failing_builtin = (
        answering("true", "not deny") + "\ndeny if to_number(input.calls[_].request.actor)"
    )
    for policy, message in {
        "package other": "has no rule data.phase_memory.decisions",
        "package phase_memory\ndecisions := true": "must map the keys",
        "package phase_memory\ndecisions := [true]": "must map the keys",
        'package phase_memory\ndecisions := {"allow": true}': "must map the keys",
        failing_builtin: "answered 500.*line 4",
        answering('{"allow": false, "reason": "not on Sundays"}'): "not on Sundays",
        answering('{"allow": true, "obligations": ["notify"]}'): "not understood: notify",
        answering('{"allow": true, "obligation": ["notify"]}'): "may answer only with",
        answering('{"allow": true, "obligations": "notify"}'): "obligations as a list",
        answering('{"allow": true, "reason": null}'): "reason as a string",
    }.items():
        opa.replace_policy(policy)
        with pytest.raises(Denied, match=message):
            recall_once(opa)


def test_a_changed_policy_counts_at_once(start_opa):
    opa = start_opa()
    with Runtime(gateway=OpaGateway(opa.url, rule="data.phase_memory.decisions")) as runtime:
        assert recalled(runtime) == ["open"]
        opa.replace_policy(answering("true", "false"))
        with pytest.raises(Denied):
            recalled(runtime)


def test_the_event_names_the_entry_in_a_decision_log_that_holds_no_text(start_opa):
    opa, sink = start_opa(None, "--set", "decision_logs.console=true"), RecordingSink()
    with Runtime(gateway=OpaGateway(opa.url), sinks=[sink]) as runtime:
        recalled(runtime)
        with pytest.raises(Denied):
            runtime.plan_activation(NODES, actor="stranger")
    log = [json.loads(line) for line in opa.log.read_text().splitlines()]
    results = {entry["decision_id"]: entry["result"] for entry in log if "result" in entry}
    named = [results[event["policy_decision"]["decision_id"]] for event in sink.events]
    assert named == [{"0": True}, {}]
    assert len(results) == 3, "one request for each operation, and one for the batch of classes"
    assert len({entry["client_addr"] for entry in log if "client_addr" in entry}) == 1
    assert "a memory" not in opa.log.read_text()


@pytest.mark.parametrize("outage", ["stopped", "hanging"])
def test_an_outage_mid_run_fails_closed_in_time_and_heals(start_opa, outage):
    opa, sink = start_opa(), RecordingSink()
    begin, end = opa.stop, opa.start
    if outage == "hanging":
        begin, end = opa.freeze, lambda: opa.process.send_signal(signal.SIGCONT)

    class FailsAfterTheFirstAnswer(OpaGateway):
        def decide(self, requests):
            if requests[0].node_class and len(sink.events) == 1:
                begin()
            return super().decide(requests)

    with Runtime(gateway=FailsAfterTheFirstAnswer(opa.url, timeout=1), sinks=[sink]) as runtime:
        assert recalled(runtime) == ["open"]
        for _ in range(2):
            start = time.monotonic()
            with pytest.raises(Denied, match="gateway_error"):
                recalled(runtime)
            assert time.monotonic() - start < 1.9
        end()
        assert recalled(runtime) == ["open"]
    assert [event["stage"] for event in sink.events] == ["done", "aborted", "aborted", "done"]


def test_a_restart_between_two_calls_goes_unnoticed(start_opa):
    opa = start_opa()
    with Runtime(gateway=OpaGateway(opa.url)) as runtime:
        recalled(runtime)
        opa.stop()
        opa.start()
        assert recalled(runtime) == ["open"]


def test_tls_and_a_token(start_opa, certificates, tmp_path):
    (tmp_path / "authz.rego").write_text(
        'package system.authz\nallow := input.identity == "sesame"'
    )
    tls = ["--tls-cert-file", certificates.server, "--tls-private-key-file", certificates.server]
    checks = ["--authentication=token", "--authorization=basic", tmp_path / "authz.rego"]
    opa = start_opa(None, *tls, *checks)
    assert recall_once(opa, token="sesame", ca_file=certificates.ca) == ["open"]
    with pytest.raises(Denied, match="is not trusted"):
        recall_once(opa, token="sesame")
    with pytest.raises(Denied, match="401; check the token") as refusal:
        recall_once(opa, token="barley", ca_file=certificates.ca)
    assert "barley" not in str(refusal.value)


def test_a_client_certificate(start_opa, certificates):
    tls = ["--tls-cert-file", certificates.server, "--tls-private-key-file", certificates.server]
    opa = start_opa(None, *tls, "--tls-ca-cert-file", certificates.ca, "--authentication=tls")
    options = {"ca_file": certificates.ca}
    assert recall_once(opa, client_cert_file=certificates.client, **options) == ["open"]
    with pytest.raises(Denied, match="gateway_error"):
        recall_once(opa, **options)


@pytest.mark.parametrize("body", [b"", b"<html>Sign in</html>", b"true"])
def test_another_kind_of_server_is_no_yes(body):
    with Loopback(lambda _: reply(body)) as server, pytest.raises(Denied, match="as OPA does"):
        recall_once(server)


@pytest.mark.parametrize(("path", "rule"), [("", ""), ("", "a/b?x"), ("/v1/data/a/b", "a/b")])
def test_a_rule_that_is_out_of_place_stops_start_up(path, rule):
    with Loopback() as server, pytest.raises(ConfigError, match="rule"):
        OpaGateway(server.url + path, rule=rule)
