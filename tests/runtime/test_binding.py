import asyncio
import inspect

import pytest

from phase_memory import Denied, Runtime, results

NODES = [
    {"id": "a", "text": "tea", "tenant": "ann"},
    {"id": "h", "text": "pay", "tenant": "ann", "labels": ["hr"]},
    {"id": "b", "text": "coffee", "tenant": "bob"},
]


def ids(envelope):
    return sorted(node["id"] for node in envelope.data["selected"])


def test_a_bound_runtime_has_its_actor_and_tenant_on_every_call():
    runtime = Runtime()
    ann = runtime.bind(actor="agent", tenant="ann")
    assert ids(ann.plan_activation(NODES)) == ["a", "h"]
    assert runtime.sinks[0].events[-1]["actor"] == "agent"
    assert ids(runtime.plan_activation(NODES)) == []


def test_a_call_may_tighten_a_bound_context():
    ann = Runtime().bind(tenant="ann")
    assert ids(ann.plan_activation(NODES, policy_context={"denied_labels": ["hr"]})) == ["a"]


@pytest.mark.parametrize("other", [{"policy_context": {"tenant": "bob"}}, {"actor": "admin"}])
def test_a_call_cannot_name_another_tenant_or_actor(other):
    with pytest.raises(Denied):
        Runtime().bind(actor="agent", tenant="ann").plan_activation(NODES, **other)


@pytest.mark.parametrize("wider", ["all_tenants", "secrets_allowed"])
def test_a_wider_context_shows_no_more(wider):
    nodes = [*NODES, {"id": "s", "text": "x", "tenant": "ann", "secret": True}]
    ann = Runtime().bind(tenant="ann")
    assert ids(ann.plan_activation(nodes, policy_context={wider: True})) == ["a", "h"]


def test_aio_has_each_operation_and_keeps_the_binding():
    ann = Runtime().bind(tenant="ann")
    assert ids(asyncio.run(ann.aio.plan_activation(NODES))) == ["a", "h"]
    methods = inspect.getmembers(Runtime, inspect.isfunction)
    operations = [
        n for n, f in methods if "Envelope" in str(inspect.signature(f).return_annotation)
    ]
    public = [name for name in operations if not name.startswith("_")]
    assert len(public) > 15 and [name for name in public if not hasattr(ann.aio, name)] == []


def test_a_result_has_the_keys_of_its_type():
    runtime = Runtime().bind(tenant="ann")
    runtime.import_graph(NODES[:2], "g")
    for method, arguments in {
        "plan_activation": ["g"],
        "compile_package": ["g"],
        "export_graph": ["g"],
        "read_node": ["g", "a"],
        "explain_node": ["g", "a"],
        "plan_lifecycle": ["g"],
        "archive": ["g", "a"],
        "list_reviews": [],
    }.items():
        call = getattr(runtime, method)
        (kind,) = inspect.signature(call, eval_str=False).return_annotation.__args__
        assert kind.__module__ == results.__name__
        keys = call(*arguments).data.keys()
        assert kind.__required_keys__ <= keys <= kind.__annotations__.keys(), method


def test_a_recall_of_a_graph_that_does_not_exist_says_how_to_pass_a_file():
    (notice,) = Runtime().plan_activation("memories.jsonl").diagnostics
    assert "Path" in notice["message"]
