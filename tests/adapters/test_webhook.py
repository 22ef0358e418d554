import time
from base64 import b64encode
from contextlib import contextmanager

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from loopback import Loopback, reply
from operations import AGENT, OWNER, REVIEWER, create_shared_workspace
from phase_memory import AuditError, ConfigError, Denied, NotFound, Runtime
from phase_memory.adapters.webhook import TYPES, WebhookSink
from support import node

SECRET, OTHER = ("whsec_" + b64encode(bytes([n]) * 32).decode() for n in (1, 2))


@contextmanager
def notifying(folder, receiver, options=""):
    config = create_shared_workspace(folder)
    table = f'[[sinks]]\nuse = "webhook"\nurl = "{receiver.url}/hook/"\nsecret = "{SECRET}"\n'
    config.write_text(config.read_text() + table + options)
    with Runtime.from_config(config) as runtime:
        runtime.sinks[-1].timeout = 20
        runtime.import_graph([node("a", "zq7 text"), node("b", "zq7 more")], "g", **OWNER)
        yield runtime


def messages(receiver, secret=SECRET):
    return [Webhook(secret).verify(seen.body, dict(seen.headers)) for seen in receiver.seen]


def test_by_default_it_tells_only_of_what_waits_for_a_review(tmp_path):
    with Loopback() as receiver, notifying(tmp_path, receiver) as runtime:
        runtime.compile_package("g", **AGENT)
        runtime.request_delete("g", "a", dry_run=True, **AGENT)
        waiting = runtime.refresh("g", "a", "zq7 new", fields={"phase": "rigid"}, **AGENT)
    (message,) = messages(receiver)
    assert message["type"] == "review.pending"
    assert message["data"]["details"]["pending"] == waiting.data["pending"]
    assert receiver.seen[0].path == "/hook/"
    assert b"zq7" not in receiver.seen[0].body
    with pytest.raises(WebhookVerificationError):
        messages(receiver, OTHER)


def test_each_type_of_event_is_told_apart(tmp_path):
    types = [name for name in TYPES if name != "audit.event"]
    with Loopback() as receiver, notifying(tmp_path, receiver, f"events = {types}") as runtime:
        for id, approved in (("b", False), ("a", True)):
            (action,) = runtime.request_delete("g", id, **AGENT).data["pending"]
            runtime.record_review(action, approved=approved, reason="zq7", **REVIEWER)
        runtime.apply_lifecycle(action, **OWNER)
        with pytest.raises(Denied):
            runtime.export_graph("g", **AGENT)
        with pytest.raises(NotFound):
            runtime.read_node("g", "a", **AGENT)
    assert [each["type"] for each in messages(receiver)] == [
        *("review.pending", "review.rejected", "review.pending", "review.approved"),
        *("action.applied", "memory.deleted", "operation.denied", "operation.failed"),
    ]
    assert len({seen.headers["webhook-id"] for seen in receiver.seen}) == 8
    assert all(b"zq7" not in seen.body for seen in receiver.seen)


def everything(receiver, secret=SECRET, **options):
    return Runtime(sinks=[WebhookSink(receiver.url, secret, events=["audit.event"], **options)])


def test_a_message_is_tried_again_under_the_same_id_and_follows_no_redirect():
    answers = [reply(status=307, headers="Location: /other\r\n"), reply(status=500), reply()]
    with Loopback(lambda _: answers.pop(0)) as receiver, everything(receiver) as runtime:
        runtime.plan_activation([])
    assert len(messages(receiver)) == 3
    assert len({(seen.path, seen.headers["webhook-id"]) for seen in receiver.seen}) == 1


def test_a_receiver_that_asks_for_a_pause_gets_it():
    answers = [reply(status=429, headers="Retry-After: 1\r\n"), reply()]
    with Loopback(lambda _: answers.pop(0)) as receiver, everything(receiver) as runtime:
        start = time.monotonic()
        runtime.plan_activation([])
    assert time.monotonic() - start >= 1


def test_a_receiver_that_is_gone_is_not_called_again():
    with Loopback(lambda _: reply(status=410)) as receiver, everything(receiver) as runtime:
        for _ in range(2):
            with pytest.raises(AuditError):
                runtime.plan_activation([])
    assert len(receiver.seen) == 1


def test_either_of_two_secrets_verifies():
    with Loopback() as receiver, everything(receiver, [SECRET, OTHER]) as runtime:
        runtime.plan_activation([])
    assert messages(receiver, SECRET) == messages(receiver, OTHER) != []


def test_a_receiver_that_is_down_stops_no_operation(tmp_path, caplog):
    down = Loopback(lambda _: reply(status=503))
    with down, notifying(tmp_path, down, "timeout = 0.2") as runtime:
        assert runtime.request_delete("g", "a", **AGENT).data["pending"]
    assert "optional sink 'webhook' is failing" in caplog.text


def test_a_webhook_cannot_be_the_only_log(tmp_path):
    (config := tmp_path / "c.toml").write_text(
        'gateway.use = "allow-all"\nsinks = [{ use = "webhook", required = true }]'
    )
    with pytest.raises(ConfigError, match="keeps no log"):
        Runtime.from_config(config)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"secret": "whsec_c2hvcnQ="}, "24 to 64 random bytes"),
        ({"secret": []}, "24 to 64 random bytes"),
        ({"events": ["review.pendng"]}, "did you mean 'review.pending'"),
        ({"events": []}, "use one of"),
        ({"url": "http://hooks.example/a"}, "unencrypted"),
    ],
)
def test_a_doubtful_option_stops_start_up(options, message):
    with pytest.raises(ConfigError, match=message):
        WebhookSink(**{"url": "https://hooks.example/a", "secret": SECRET, **options})
