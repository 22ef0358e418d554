import io

import pytest

from phase_memory import Denied, InvalidInput, MemoryGraph, Runtime
from phase_memory.policy import MemoryOperation
from phase_memory.ports import Decision
from support import FunctionGateway, activate, denials, jsonl, node, redact_records, selected_ids

FORMS = {
    "list": list,
    "mapping": lambda nodes: {"id": "g", "nodes": nodes, "edges": []},
    "MemoryGraph": MemoryGraph,
    "JSONL": lambda nodes: io.BytesIO(jsonl(nodes)),
}


@pytest.fixture(params=FORMS.values(), ids=FORMS)
def form(request):
    return request.param


def test_the_headline_call(form):
    local = {"labels": ["project-local"]}
    graph = form(
        [
            node("plain", **local),
            node("unlabelled"),
            node("restricted", labels=["project-local", "restricted"]),
            node("web", trust_zone="web", **local),
            node("secret", secret=True, **local),
            node("gated", reauthorization="manager", **local),
            node("all", labels=["restricted"], trust_zone="web", secret=True, reauthorization="x"),
        ]
    )
    envelope = Runtime().plan_activation(
        graph,
        max_items=4,
        max_tokens=80,
        policy_context={
            "required_labels": ["project-local"],
            "denied_labels": ["restricted"],
            "trust_zone": "local",
            "secrets_allowed": False,
            "approved_reauthorizations": [],
        },
    )
    assert envelope.data["selected"] == [node("plain", **local)]
    assert denials(envelope) == {
        "unlabelled": ["missing_required_label"],
        "restricted": ["denied_label"],
        "web": ["trust_zone"],
        "secret": ["secret"],
        "gated": ["reauthorization_required"],
        "all": [
            "missing_required_label",
            "denied_label",
            "trust_zone",
            "secret",
            "reauthorization_required",
        ],
    }


def test_a_denial_holds_a_record_from_the_allow_list(form):
    graph = form([node("n7", "hidden", kind="fact", labels=["x"], source="s", other={"a": 1})])
    assert list(activate(graph, denied_labels=["x"]).diagnostics) == [
        {
            "code": "activation_policy_denied",
            "node_id": "n7",
            "reasons": ["denied_label"],
            "record": {
                "id": "n7",
                "kind": "fact",
                "text": "[REDACTED]",
                "labels": "[REDACTED]",
                "trust_zone": "[REDACTED]",
                "metadata": "[REDACTED]",
                "reasons": ["denied_label"],
            },
        }
    ]


def test_each_restriction_can_be_lifted(form):
    graph = form([node("n", trust_zone=" Team ", secret=True, reauthorization="manager")])
    lifted = {"secrets_allowed": True, "approved_reauthorizations": ["manager"]}
    assert selected_ids(activate(graph, trust_zone=["local", "TEAM"], **lifted)) == ["n"]


@pytest.mark.parametrize(
    ("context", "visible"),
    [
        ({}, ["shared"]),
        ({"tenant": "acme"}, ["shared", "a", "a-by-user"]),
        ({"tenant": "ACME"}, ["shared"]),
        ({"tenant": 7}, ["shared", "seven"]),
        ({"all_tenants": True}, ["shared", "a", "a-by-user", "seven"]),
        ({"all_tenants": True, "tenant": "7"}, ["shared", "seven"]),
    ],
)
def test_other_tenants_nodes_are_never_named(form, context, visible):
    nodes = [
        node("shared"),
        node("a", tenant="acme", user_id="someone"),
        node("a-by-user", user_id="acme"),
        node("seven", tenant=7),
    ]
    envelope = activate(form(nodes), **context)
    assert selected_ids(envelope) == visible
    assert list(envelope.diagnostics) == []
    assert [record["id"] for record in redact_records(nodes, **context)] == visible


def test_the_gateway_is_asked_once_for_each_class_that_the_context_allows(form):
    def answer(request):
        return Decision(request.node_class is None or "hr" not in request.node_class.labels)

    gateway = FunctionGateway(answer)
    labels = [["hr"], ["HR "], ["it", "ops"], ["ops", "it"], ["hr", "restricted"]]
    graph = form([node(f"n{at}", labels=each) for at, each in enumerate(labels)])
    envelope = activate(graph, Runtime(gateway=gateway), denied_labels=["restricted"])
    assert denials(envelope) == {"n0": ["gateway"], "n1": ["gateway"], "n4": ["denied_label"]}
    (operation,), classes = gateway.batches
    assert operation.operation == MemoryOperation.GRAPH_ACTIVATION_PLAN
    assert [(each.operation, each.node_class.labels) for each in classes] == [
        ("node.read", {"hr"}),
        ("node.read", {"it", "ops"}),
    ]


def test_a_memory_graph_keeps_no_decision_between_calls():
    gateway, graph = FunctionGateway(), MemoryGraph([node("n")])
    runtime = Runtime(gateway=gateway)
    assert selected_ids(activate(graph, runtime)) == ["n"]
    gateway.answer = lambda request: Decision(request.node_class is None)
    assert selected_ids(activate(graph, runtime)) == []


@pytest.mark.parametrize("key", ["secrets_allowed", "all_tenants"])
def test_revealing_needs_its_own_permission(key):
    gateway = FunctionGateway(lambda request: Decision(request.operation != "memory.reveal"))
    with pytest.raises(Denied):
        activate([node("n")], Runtime(gateway=gateway), **{key: True})


@pytest.mark.parametrize(
    ("key", "floor", "asked", "in_force"),
    [
        ("denied_labels", ["a"], ["b"], ["a", "b"]),
        ("denied_labels", ["a"], [], ["a"]),
        ("required_labels", ["a"], ["b"], ["a", "b"]),
        ("trust_zone", ["local", "team"], ["team", "web"], ["team"]),
        ("trust_zone", ["local", "team"], None, ["local", "team"]),
        ("trust_zone", None, "web", ["web"]),
        ("approved_reauthorizations", ["a"], ["a", "b"], ["a"]),
        ("secrets_allowed", False, True, False),
        ("secrets_allowed", True, "false", False),
        ("all_tenants", False, True, False),
        ("tenant", "acme", None, "acme"),
    ],
)
def test_a_call_can_only_tighten_the_floor(key, floor, asked, in_force):
    envelope = activate([], Runtime(policy={key: floor}), **{key: asked})
    assert envelope.policy_decision.context.to_dict()[key] == in_force


def test_a_fixed_tenant_cannot_be_left():
    runtime = Runtime(policy={"tenant": "acme"})
    nodes = [node("a", tenant="acme"), node("g", tenant="globex")]
    assert selected_ids(activate(nodes, runtime, all_tenants=True)) == ["a"]
    with pytest.raises(Denied) as refusal:
        activate(nodes, runtime, tenant="globex")
    assert refusal.value.code == runtime.sinks[0].events[-1]["details"]["code"] == "tenant_fixed"


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"denied_label": ["x"]}, "did you mean 'denied_labels'"),
        ({"secrets_allowed": "maybe"}, "'secrets_allowed': must be true or false"),
        ({"denied_labels": {"x": True}}, "'denied_labels': must be a string, not dict"),
        ({"tenant": ""}, "'tenant': is empty"),
    ],
)
def test_a_mistyped_policy_is_an_error(context, message):
    with pytest.raises(InvalidInput, match=message):
        activate([], **context)
