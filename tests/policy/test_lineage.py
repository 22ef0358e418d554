import pytest

from phase_memory import Runtime
from support import FunctionGateway, activate, denials, jsonl, node, redact_bytes, redact_records

RESTRICTED = {"labels": ["restricted"]}


@pytest.fixture(params=["activate", "redact"])
def withheld(request):
    """Why each node is withheld, in memory or in a stream."""

    def run(nodes, **context):
        context["denied_labels"] = ["restricted"]
        if request.param == "activate":
            return denials(activate(nodes, **context))
        records = redact_records(nodes, **context)
        return {record["id"]: record["reasons"] for record in records if "reasons" in record}

    return run


def test_a_denial_reaches_every_descendant_wherever_it_stands(withheld):
    nodes = [
        node("grandchild", derived_from=["child"]),
        node("open"),
        node("child", derived_from=["open", "source"]),
        node("source", **RESTRICTED),
        node("clean", derived_from="open"),
    ]
    assert withheld(nodes) == {
        "grandchild": ["denied_source"],
        "child": ["denied_source"],
        "source": ["denied_label"],
    }


def test_a_union_of_labels_is_not_enough(withheld):
    nodes = [node("a", labels=["x"]), node("b"), node("ab", labels=["x"], derived_from=["a", "b"])]
    assert withheld(nodes, required_labels=["x"])["ab"] == ["denied_source"]


@pytest.mark.parametrize(
    ("saved", "reasons"),
    [
        (None, ["unresolved_source"]),
        ({"gone": None}, ["unresolved_source"]),
        ({"gone": {"labels": []}}, None),
        ({"gone": RESTRICTED}, ["denied_source"]),
        ({"gone": [{}, RESTRICTED]}, ["denied_source"]),
        ([RESTRICTED], ["denied_source"]),
        ([{}, RESTRICTED], ["denied_source", "unresolved_source"]),
        ({"gone": {"tenant": "globex"}}, ["unresolved_source"]),
    ],
)
def test_an_absent_source_is_judged_by_its_saved_class(withheld, saved, reasons):
    assert withheld([node("n", derived_from=["gone"], source_classes=saved)]).get("n") == reasons


def test_the_present_class_wins_over_the_saved_one(withheld):
    nodes = [
        node("tightened", **RESTRICTED),
        node("loosened"),
        node("a", derived_from=["tightened"], source_classes={"tightened": {}}),
        node("b", derived_from=["loosened"], source_classes={"loosened": RESTRICTED}),
    ]
    assert withheld(nodes).keys() == {"tightened", "a"}


def test_another_tenants_source_reads_as_unknown(withheld):
    nodes = [node("theirs", tenant="globex"), node("n", derived_from=["theirs"])]
    assert withheld(nodes, tenant="acme") == withheld(nodes[1:]) == {"n": ["unresolved_source"]}


def test_another_tenants_namesake_has_no_say(withheld):
    nodes = [
        node("s", tenant="globex", **RESTRICTED),
        node("s", tenant="acme"),
        node("n", tenant="acme", derived_from=["s"]),
    ]
    assert withheld(nodes, tenant="acme") == {}


def test_long_chains_and_cycles_are_judged(withheld):
    cycle = [node(f"n{at}", derived_from=[f"n{(at + 1) % 3000}"]) for at in range(3000)]
    assert withheld(cycle) == {}
    cycle[-1] |= RESTRICTED
    assert len(withheld(cycle)) == 3000


def test_edges_to_withheld_nodes_go_too():
    nodes = [node("a"), node("b"), node("hidden", **RESTRICTED), node("theirs", tenant="globex")]
    kept = [{"source": "a", "target": "b", "kind": "knows"}, {"source": "a", "target": "absent"}]
    gone = [
        {"source": "a", "target": "hidden"},
        {"source": "theirs", "target": "b"},
        {"source": "b", "target": "a", **RESTRICTED},
        {"source": "b", "target": "a", "tenant": "globex"},
    ]
    graph, context = {"nodes": nodes, "edges": gone + kept}, {"denied_labels": ["restricted"]}
    assert Runtime().redact(graph, policy_context=context).data["edges"] == kept
    assert activate(graph, **context).data["edges"] == kept[:1]
    output, envelope = redact_bytes(jsonl(gone + kept + nodes), **context)
    assert output.startswith(jsonl(kept + nodes[:2]))
    assert [(each["code"], each["place"]) for each in envelope.diagnostics] == [
        ("dangling_edge", "<stream>, line 6")
    ]


def test_a_row_number_does_not_override_a_saved_class(withheld):
    nodes = [{"text": "x"}, node("n", derived_from=[1], source_classes={"1": RESTRICTED})]
    assert withheld(nodes) == {"n": ["denied_source"]}


ENTITY = {"name": "Deal", "entityType": "deal", **RESTRICTED}


@pytest.mark.parametrize(
    ("hidden", "edge"),
    [
        (node("b", **RESTRICTED), {"from": "a", "to": "b"}),
        (node("b", **RESTRICTED), {"from": "a", "to": "b", "relationType": "r", "text": "t"}),
        (node("b", **RESTRICTED), {"source": "a", "target": "b", "text": "t"}),
        (node("b", **RESTRICTED), {"source": "a", "target": "a", "derived_from": ["b"]}),
        (ENTITY, {"source": "a", "target": "Deal"}),
        (ENTITY | {"id": "b"}, {"source": "a", "target": "b"}),
        (ENTITY | node("b"), {"from": "a", "to": "Deal", "relationType": "r"}),
    ],
)
def test_no_way_of_writing_an_edge_shows_one_to_a_withheld_node(hidden, edge):
    records, context = [node("a"), hidden, edge], {"denied_labels": ["restricted"]}
    assert len(redact_records(records, **context)) == 2
    data = Runtime().redact(records, policy_context=context).data
    assert (len(data["nodes"]), data["edges"]) == (2, [])


def test_a_message_with_sender_and_recipient_is_a_node():
    assert len(activate([{"from": "a", "to": "b", "text": "hello"}]).data["selected"]) == 1


def test_reading_diagnostics_asks_the_gateway_nothing_more():
    gateway = FunctionGateway()
    edge = {"source": "a", "target": "absent", "labels": ["x"]}
    envelope = activate({"nodes": [node("a")], "edges": [edge]}, Runtime(gateway=gateway))
    gateway.answer = None
    assert [each["code"] for each in envelope.diagnostics] == ["dangling_edge"]
