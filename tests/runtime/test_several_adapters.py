"""Several gateways, optional sinks, and redactors beside `patterns`."""

import json
import multiprocessing
import threading
import time

import pytest

from phase_memory import ConfigError, Denied, OptionalSink, Runtime, testing
from phase_memory.config.file import load_config
from phase_memory.ports import Decision
from stores import stocked
from support import node

NODES = [node("1", labels=["a"]), node("2", labels=["b"]), node("3", labels=["c"])]


def gateway(name, answer):
    named = testing.RecordingGateway(answer)
    named.name = name
    return named


def without(label):
    return lambda r: Decision(r.node_class is None or label not in r.node_class.labels)


def configured(tmp_path, text):
    (tmp_path / "c.toml").write_text(text)
    return tmp_path / "c.toml"


def test_a_node_needs_every_gateway_and_a_later_one_hears_only_of_the_rest():
    first, second = gateway("one", without("a")), gateway("two", without("b"))
    envelope = Runtime(gateway=[first, second]).plan_activation(NODES)
    assert [each["id"] for each in envelope.data["selected"]] == ["3"]
    assert [len(each.batches[-1]) for each in (first, second)] == [3, 2]


def test_a_yes_carries_everyones_reasons_obligations_and_ids():
    def second(request):
        return Decision(True, "", ["review"] * (request.operation == "memory.archive"), "d2")

    first = gateway("one", lambda _: Decision(True, "fine", ["audit"], "d1"))
    envelope = stocked(*NODES, gateway=[first, gateway("two", second)]).archive("g", "1")
    decision = envelope.policy_decision
    assert (decision.gateway, decision.reason) == ("one+two", "one: fine; two: allowed")
    assert (decision.obligations, decision.decision_id) == (("audit", "review"), "d1 d2")
    assert envelope.data["pending"]


@pytest.mark.parametrize("on_class", [False, True])
@pytest.mark.parametrize(
    ("answer", "code", "id"),
    [
        (lambda: Decision(False, "no", ["audit"], "d2"), "gateway_denied", "d2"),
        (lambda: Decision(True, "", ["notify"], "d2"), "gateway_denied", "d2"),
        (lambda: 1 / 0, "gateway_error", None),
        (lambda: True, "gateway_error", None),
    ],
)
def test_a_refusal_names_the_gateway_that_refused(answer, code, id, on_class):
    def second(request):
        refuses = request.operation == "memory.archive" and bool(request.node_class) == on_class
        return answer() if refuses else Decision(True)

    runtime = stocked(*NODES, gateway=[gateway("opa", without("z")), gateway("opa", second)])
    with pytest.raises(Denied, match="opa#2") as caught:
        runtime.archive("g", "1")
    logged = runtime.sinks[0].events[-1]["policy_decision"]
    assert (caught.value.code, logged["gateway"], logged.get("decision_id")) == (code, "opa#2", id)


def test_a_config_lists_gateways_and_optional_sinks(tmp_path):
    text = """
    gateway = [{ use = "allow-all" }, { use = "rules", allow = { dana = ["*"] } }]
    sinks = [{ use = "memory", required = true }, { use = "memory", required = false }]
    """
    with Runtime.from_config(configured(tmp_path, text)) as runtime:
        runtime.plan_activation(NODES, actor="dana")
        with pytest.raises(Denied) as caught:
            runtime.plan_activation(NODES, actor="lee")
    assert caught.value.decision.gateway == "rules"
    assert runtime.sinks[1].sink.events == runtime.sinks[0].events


def test_no_gateway_and_no_required_sink_are_errors(tmp_path):
    for options in ({"gateway": []}, {"sinks": [OptionalSink(testing.RecordingSink())]}):
        with pytest.raises(ConfigError, match="at least one"):
            Runtime(**options)
    for value, message in (("false", "no sink is required"), ('"false"', "without quotes")):
        text = f'gateway.use = "allow-all"\nsinks = [{{ use = "memory", required = {value} }}]'
        with pytest.raises(ConfigError, match=message):
            load_config(configured(tmp_path, text))


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_an_optional_sink_that_is_down_is_reported_until_it_works(caplog):
    down = testing.RecordingSink(OSError("no route"))
    optional = OptionalSink(down)
    runtime = Runtime(sinks=[testing.RecordingSink(), optional])
    runtime.plan_activation(NODES)
    until(lambda: optional.dropped)
    denial, notice = runtime.plan_activation(
        NODES, policy_context={"denied_labels": ["a"]}
    ).diagnostics
    assert (denial["node_id"], notice["code"]) == ("1", "optional_sink_failed")
    until(lambda: optional.dropped == 2)
    down.error = None
    runtime.plan_activation(NODES)
    until(lambda: not optional.diagnostics())
    assert runtime.plan_activation(NODES).diagnostics == []
    began, ended = caplog.messages
    assert "no route" in began
    assert "works again; events dropped so far: 2" in ended


class Hanging:
    def __init__(self):
        self.entered, self.released = threading.Event(), threading.Event()

    def write(self, events):
        self.entered.set()
        self.released.wait()

    def close(self):
        self.released.wait()


def test_an_optional_sink_that_hangs_stalls_neither_a_recall_nor_closing(caplog):
    hanging, log = Hanging(), testing.RecordingSink()
    optional = OptionalSink(hanging, max_events=5, timeout=0.05)
    with Runtime(sinks=[optional, log]) as runtime:
        runtime.plan_activation(NODES)
        hanging.entered.wait()
        until(optional.diagnostics)
        *_, last = (runtime.plan_activation(NODES) for _ in range(20))
        assert last.diagnostics[0]["dropped"] == 15
    runtime.close()
    assert optional.dropped == len(log.events) == 21
    assert "does not answer" in caplog.messages[0]
    assert caplog.messages[-1].endswith("21")
    hanging.released.set()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_delivers_its_own_events_and_not_its_parents(tmp_path):
    forked = multiprocessing.get_context("fork").Event()

    class Late:
        def write(self, events):
            forked.wait()
            with (tmp_path / "log").open("ab", buffering=0) as file:
                file.write(b"".join(event.line + b"\n" for event in events))

    def recall(*actors):
        for actor in actors:
            runtime.plan_activation([], actor=actor)

    optional = OptionalSink(Late(), timeout=20)
    with Runtime(sinks=[testing.RecordingSink(), optional]) as runtime:
        recall("a", "b", "c")
        work = lambda: (recall("child"), runtime.close())  # noqa: E731
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        forked.set()
        child.join()
    lines = (tmp_path / "log").read_bytes().splitlines()
    assert sorted(json.loads(line)["actor"] for line in lines) == ["a", "b", "c", "child"]


@pytest.mark.parametrize(
    ("listed", "active"),
    [
        (["presidio"], ["patterns", "presidio"]),
        (["presidio", "patterns"], ["presidio", "patterns"]),
        ([], []),
    ],
)
def test_listing_a_redactor_never_takes_patterns_away(tmp_path, listed, active):
    tables = ", ".join(f'{{ use = "{name}" }}' for name in listed)
    text = f'gateway.use = "allow-all"\nsinks.use = "memory"\nredactors = [{tables}]'
    config = load_config(configured(tmp_path, text))
    assert [table.name for table in config.plugins["redactors"]] == active
