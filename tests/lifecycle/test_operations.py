"""What holds for every operation on a store."""

import json

import pytest

from phase_memory import ConfigError, Runtime, StoreError
from phase_memory.adapters.memory_store import InMemoryStore
from phase_memory.digest import Key
from phase_memory.policy import MemoryOperation
from phase_memory.ports import Decision
from stores import STORES, approve, open_store, pending, refusal, rows, stocked
from support import FunctionGateway, node

FIELDS = {
    *("schema", "operation_id", "operation_kind", "stage", "timestamp", "actor", "subject_id"),
    *("profile_id", "graph_id", "source_ref", "policy_decision", "dry_run", "planned_action_id"),
    "details",
}
NOW = {"approval_marker": "yes"}
OPERATIONS = [
    ("profile.import", "import_profile", [{"id": "p"}], {}),
    ("profile.plan", "plan_profile", [], {}),
    ("graph.import", "import_graph", [[node("new", "zebra")], "g"], {}),
    ("node.read", "read_node", ["g", "a"], {}),
    ("node.read", "explain_node", ["g", "a"], {}),
    ("event.read", "read_events", ["g"], {}),
    ("event.read", "list_reviews", [], {}),
    ("event.read", "show_review", ["ACTION"], {}),
    ("graph.activation.plan", "plan_activation", ["g"], {}),
    ("package.compile", "compile_package", ["g"], {}),
    ("graph.lifecycle.plan", "plan_lifecycle", ["g"], {}),
    ("lifecycle.apply", "apply_lifecycle", ["ACTION"], NOW),
    ("memory.delete_request", "apply_lifecycle", ["ACTION"], NOW),
    ("memory.stabilize", "stabilize", ["g", "a"], NOW),
    ("memory.compact", "compact", ["g", ["a", "b"], "zebras"], NOW),
    ("memory.refresh", "refresh", ["g", "a", "zebra crossing"], {}),
    ("memory.archive", "archive", ["g", "a"], {}),
    ("memory.delete_request", "request_delete", ["g", "a"], {}),
    ("memory.undo", "undo", [], {"run": "t"}),
    ("subject.export", "export_subject", ["ann"], {}),
    ("subject.erase", "erase_subject", ["ann"], {}),
    ("graph.export", "export_graph", ["g"], {}),
    ("store.repair.diagnostics", "diagnose_store", [], {}),
    ("review.record", "record_review", ["ACTION"], {"approved": True, "reason": "zebra"}),
    ("memory.reveal", "export_graph", ["g"], {"raw": True}),
    ("memory.reveal", "read_node", ["g", "a"], {"raw": True}),
    ("memory.reveal", "show_review", ["ACTION"], {"raw": True}),
]


def test_the_table_covers_every_operation():
    assert {operation for operation, *_ in OPERATIONS} == set(MemoryOperation) - {
        "queue.all_tenants",  # asked only after a refusal; see test_queue.py
        "value.reveal",  # a run's; see test_runs.py
        "keys.rotate",  # of a config, not of a runtime; see test_key_rotation.py
    }


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("allowed", [True, False])
@pytest.mark.parametrize(("operation", "method", "arguments", "options"), OPERATIONS)
def test_the_gateway_comes_first_and_the_log_hears_either_way(
    tmp_path, store, allowed, operation, method, arguments, options
):
    gateway, store = FunctionGateway(), open_store(store, tmp_path)
    adapters = {"gateway": gateway, "store": store, "review": {"allow_marker": True}}
    with stocked(*(node(id, "zebra") for id in "abc"), **adapters) as runtime:
        action = pending(runtime.request_delete("g", "c"))
        arguments = [action if each == "ACTION" else each for each in arguments]
        before, logged, order = rows(runtime, "case", "hold"), len(runtime.sinks[0].events), []
        read = store.read
        store.read = lambda *given: order.append("store") or read(*given)
        gateway.answer = lambda request: (
            order.append(request.operation) or Decision(allowed or request.operation != operation)
        )
        call, caller = getattr(runtime, method), {"actor": "ops", "source_ref": "ticket"}
        if allowed:
            envelope = call(*arguments, **options, **caller)
        else:
            assert refusal(call, *arguments, **options, **caller) == "gateway_denied"
            assert rows(runtime, "case", "hold") == before
        events = runtime.sinks[0].events[logged:]
    last = events[-1]
    assert order[0] == last["operation_kind"]
    assert operation in order
    assert all(event.keys() == FIELDS for event in events)
    assert (last["actor"], last["source_ref"]) == ("ops", "ticket")
    assert last["policy_decision"]["allowed"] is allowed
    assert "zebra" not in str(events)
    if allowed:
        assert (last["stage"], last["operation_id"]) == ("done", envelope.operation_id)
        assert last["profile_id"] == "default"
    else:
        assert [(e["stage"], e["details"]["code"]) for e in events] == [
            ("aborted", "gateway_denied")
        ]


def test_the_events_of_a_deletion_name_its_nodes_action_and_review():
    runtime = stocked(node("a"), node("b", "made from a", derived_from=["a"]))
    action = pending(runtime.request_delete("g", "a"))
    review = approve(runtime, action).data["review"]
    runtime.apply_lifecycle([action])
    *_, reviewed, intent, done = runtime.sinks[0].events
    listed = [{"id": action["id"], "kind": "delete", "nodes": ["a", "b"]}]
    for event in (reviewed, intent, done):
        assert (event["details"]["actions"], event["details"]["nodes"]) == (listed, ["a", "b"])
        assert (event["planned_action_id"], event["graph_id"]) == (action["id"], "g")
    facts = {
        "review_id": review["review_id"],
        "reviewer": "reviewer",
        "approved": True,
        "marker": False,
    }
    assert reviewed["details"].items() >= facts.items()
    assert (intent["stage"], "deleted" in intent["details"]) == ("intent", False)
    assert (done["details"]["deleted"], done["details"]["erased"]) == (["a", "b"], True)


def test_a_mistyped_keyword_is_an_error():
    with pytest.raises(TypeError, match="dryrun"):
        stocked(node("a")).archive("g", "a", dryrun=True)


def test_a_store_refuses_another_key():
    store = InMemoryStore()
    Runtime(store=store, key=Key.generate())
    with pytest.raises(ConfigError, match="another key"):
        Runtime(store=store, key=Key.generate())


def test_without_a_store_the_error_says_how_to_get_one():
    with pytest.raises(ConfigError, match=r"\[store\]"):
        Runtime(store=False).plan_activation("g")


def test_a_failing_store_stops_the_operation_and_is_not_quoted():
    runtime = stocked(node("a"))
    runtime.store.read = lambda *_: {}["zebra"]
    with pytest.raises(StoreError) as caught:
        runtime.plan_activation("g")
    assert "zebra" not in str(caught.value)
    assert caught.value.__context__ is None
    assert runtime.sinks[0].events[-1]["details"]["code"] == "store_failed"


def test_the_doctor_names_damage_and_its_remedy():
    runtime = stocked(node("a"), node("b"), node("c", derived_from=["lost"]))
    assert runtime.diagnose_store().data["healthy"]
    a, b, _ = runtime.store.read(["node"], "g", None)
    runtime.store.commit([a._replace(body=b'{"text": "zeb'), b._replace(tenant="t")], [b[:4]])
    report = runtime.diagnose_store(policy_context={"all_tenants": True})
    assert not report.data["healthy"]
    found = {each["node_id"]: each["code"] for each in report.diagnostics}
    assert found == {"a": "unreadable_record", "b": "misfiled_node", "c": "unresolved_source"}


def test_a_restriction_that_an_earlier_release_missed_holds_and_a_refresh_files_it():
    runtime = stocked(node("a", labels=["#x"]), node("b"), node("source", secret=True))
    a, b, _ = sorted(runtime.store.read(["node"], "g", None))
    body = json.dumps(node("b", **{"derived_from.0": "source"})).encode()
    runtime.store.commit([a._replace(group='{"labels":["#x"]}'), b._replace(body=body)], [])
    recall = runtime.plan_activation("g", policy_context={"denied_labels": ["x"]})
    assert recall.data["selected"] == []
    (finding,) = runtime.diagnose_store().diagnostics
    assert (finding["node_id"], finding["code"]) == ("b", "misfiled_node")
    caller = {"policy_context": {"secrets_allowed": True}, "approval_marker": "seen"}
    runtime.refresh("g", "b", **caller)
    assert runtime.diagnose_store().data["healthy"]
    runtime.request_delete("g", "source", **caller)
    assert [each["id"] for each in runtime.export_graph("g", raw=True).data["nodes"]] == ["a"]
