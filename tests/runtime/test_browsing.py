"""Listing graphs and nodes, and reading the log, each within the caller's scope."""

import pytest

from operations import create_shared_workspace
from phase_memory import InvalidInput, Runtime
from phase_memory.ports import Decision
from stores import EVERYONE, of, refusal, stocked
from support import EMAIL, FunctionGateway, node

NODES = [
    node("tea", "Likes green TEA", tenant="a"),
    node(EMAIL, f"Writes from {EMAIL}", tenant="a", archived=True),
    node("pay", "Earns little, likes tea", tenant="a", secret=True),
    node("tea", "Likes black tea", tenant="b"),
]


def listed(runtime, **options):
    return runtime.list_nodes("g", **of("a"), **options).data


def test_a_listing_has_withheld_and_inactive_nodes_and_none_of_their_secrets():
    runtime = stocked(*NODES)
    pay, mail, tea = listed(runtime)["entries"]
    assert (pay["id"], pay["node"], pay["reasons"]) == ("pay", None, ["secret"])
    assert mail["inactive"] and EMAIL not in str(mail)
    assert runtime.read_node("g", mail["id"], **of("a")).data["inactive"] == ["archived"]
    assert listed(runtime, offset=2, limit=5) == {"entries": [tea], "total": 3, "withheld": 1}
    assert [each["id"] for each in runtime.sinks[0].events[-1]["details"]["selected"]] == ["tea"]


@pytest.mark.parametrize(
    ("query", "ids"),
    [("tea LIK", ["tea"]), ("earns", []), ("reyes", []), ("black", []), ("pay", ["pay"])],
)
def test_a_search_matches_only_what_could_be_shown(query, ids):
    assert [each["id"] for each in listed(stocked(*NODES), query=query)["entries"]] == ids


def test_graphs_are_listed_by_scope_and_by_the_gateway():
    gateway = FunctionGateway()
    runtime = stocked(*NODES, gateway=gateway)
    runtime.import_graph([node("n")], "only-b", **of("b"))
    assert runtime.list_graphs(**of("a")).data["graphs"] == ["g"]
    gateway.answer = lambda request: Decision(request.graph_id != "g")
    assert runtime.list_graphs(**of("b")).data["graphs"] == ["only-b"]


@pytest.fixture
def logged(tmp_path):
    with Runtime.from_config(create_shared_workspace(tmp_path)) as runtime:
        runtime.import_graph(NODES, "g", actor="ops", **EVERYONE)
        for tenant in "ab":
            runtime.compile_package("g", actor=f"agent:of-{tenant}", **of(tenant))
            runtime.request_delete("g", "tea", actor=f"agent:of-{tenant}", **of(tenant))
        runtime.compile_package("g", actor="reviewer", **EVERYONE)
        yield runtime


def test_a_trace_and_a_report_hold_only_the_tenants_own_calls(logged):
    ops = logged.bind(actor="ops")
    trace = ops.trace_node("g", "tea", **of("a")).data
    assert [(each["actor"], each["parts"]) for each in trace["events"]] == [
        ("agent:of-a", ["recalled"]),
        ("agent:of-a", ["delete pending"]),
    ]
    assert ops.trace_node("g", "tea").data == {"events": [], "gaps": []}
    assert "agent:of-b" in str(ops.trace_node("g", "tea", **EVERYONE).data)
    html = ops.audit_report(**of("a")).data["html"]
    assert "agent:of-a" in html and "agent:of-b" not in html and "reviewer<" not in html
    assert "agent:of-b" in ops.audit_report(**EVERYONE).data["html"]
    with pytest.raises(InvalidInput, match="one tenant or for all"):
        ops.audit_report()


def test_the_log_is_read_only_with_the_gateways_leave(logged):
    agent = logged.bind(actor="agent:of-a", tenant="a")
    assert refusal(agent.audit_report) == refusal(agent.trace_node, "g", "tea") == "gateway_denied"
    gateway = FunctionGateway(lambda request: Decision(request.graph_id != "g"))
    assert (
        refusal(
            Runtime(
                gateway=gateway, sinks=logged.sinks, store=logged.store, key=logged._key
            ).audit_report,
            **of("a"),
        )
        == "gateway_denied"
    )


def test_a_damaged_or_missing_log_gives_no_all_clear(logged, tmp_path):
    logged.sinks[0].close()
    log = tmp_path / "audit/events.jsonl"
    log.write_bytes(log.read_bytes().replace(b"agent:of-a", b"agent:of-x", 1))
    assert "damaged" in logged.trace_node("g", "tea", actor="ops", **of("a")).data["gaps"][0]
    assert not logged.audit_report(actor="ops", **of("a")).data["intact"]
    with pytest.raises(InvalidInput, match="no sink keeps a log"):
        stocked(*NODES).trace_node("g", "tea")
