"""Profiles, and the plans that follow from them."""

import json
import tomllib
from datetime import UTC, datetime

import pytest

from manual import blocks
from phase_memory import InvalidInput, Runtime
from phase_memory.changes import plan_status, planning
from phase_memory.ports import Decision
from phase_memory.testing import FixedClock
from stores import (
    EVERYONE,
    approve,
    backup,
    carry_out,
    of,
    pending,
    recalled,
    refusal,
    rows,
    stocked,
)
from support import EMAIL, FunctionGateway, node

NODES = [
    node("scratch", "1", phase="ephemeral"),
    node("child", "2", derived_from=["scratch"]),
    node("lapsed", "3", expires_at="2027-01-20T00:00:00Z"),
    node("twin", "Same words", labels=["x"], expires_at="2030-01-01T00:00:00Z"),
    node("twin too", "same  words", labels=["X"], expires_at="2030-01-01T00:00:00Z"),
    node("no twin", "same words", updated_at="2027-02-01", created_at="2027-02-01"),
    node("old", "4", updated_at="2020-01-01"),
    node("settling", "5", created_at="whenever"),
    node("rigid", "6", phase="rigid", updated_at="2020-01-01"),
]


def planned(days=31, nodes=NODES):
    runtime = stocked(*nodes, clock=(clock := FixedClock(datetime(2027, 1, 1, tzinfo=UTC))))
    clock.advance(days=days)
    return runtime, runtime.plan_lifecycle("g").data["actions"]


def test_the_built_in_profile_expires_compacts_archives_and_stabilizes():
    runtime, actions = planned()
    assert [(each["kind"], each["nodes"]) for each in actions] == [
        ("delete", ["scratch", "child"]),
        ("delete", ["lapsed"]),
        ("compact", ["twin", "twin too"]),
        ("archive", ["old"]),
        ("stabilize", ["settling"]),
    ]
    assert len(runtime.list_reviews().data["actions"]) == 4
    assert refusal(runtime.apply_lifecycle, actions) == "review_required"
    (summary,) = runtime.apply_lifecycle(actions, approval_marker="m").data["created"]
    assert recalled(runtime) == ["no twin", "settling", "rigid", summary]
    assert backup(runtime)[summary]["expires_at"].startswith("2030-01-01")
    assert backup(runtime)[summary]["text"] == "Same words"
    assert runtime.plan_lifecycle("g").data["actions"] == []


def test_a_node_whose_last_update_cannot_be_read_is_not_taken_for_stale():
    runtime, _ = planned(1, [node("a", created_at="2026-12-20", updated_at="2026-12-21")])
    assert not runtime.plan_lifecycle("g").diagnostics
    old = node("a", phase="stabilized", created_at="2020-01-01", updated_at="12/21/2026")
    runtime, actions = planned(1, [old])
    (notice,) = runtime.plan_lifecycle("g").diagnostics
    assert (actions, notice["code"]) == ([], "unreadable_time")
    assert "node 'a': field 'updated_at'" in notice["message"]


def test_a_capital_m_is_refused_as_it_may_mean_months():
    runtime = stocked(node("a"))
    with pytest.raises(InvalidInput, match=r"stale_after.*months"):
        runtime.import_profile({"id": "p", "lifecycle": {"stale_after": "6M"}})
    runtime.import_profile({"id": "p", "lifecycle": {"stale_after": "6m"}})
    (row,) = runtime.store.read(["profile"], None, None)
    runtime.store.commit([row._replace(body=row.body.replace(b"6m", b"6M"))])
    assert runtime.plan_profile().data["profile"]["lifecycle"]["stale_after"] == "6m"


def test_the_manual_shows_the_built_in_profile():
    files = {block.title: block.text for block in blocks("docs/guides/reviews.md")}
    shown = tomllib.loads(files["profile.toml"])
    assert Runtime().plan_profile(shown).data == Runtime().plan_profile().data
    assert shown["lifecycle"] == Runtime().plan_profile().data["profile"]["lifecycle"]


def test_planning_is_deterministic_and_changes_no_memory():
    runtime, actions = planned()
    before = rows(runtime, "hold")
    assert runtime.plan_lifecycle("g").data["actions"] == actions == planned(32)[1]
    assert rows(runtime, "hold") == before
    assert not runtime.store.read(["hold"], None, None)


def test_a_plan_does_not_tell_whether_hidden_values_match():
    twins = [
        node(id, text, secret=text == "x")
        for id, text in zip("abcd", [EMAIL, EMAIL, "x", "x"], strict=True)
    ]
    assert planned(0, twins)[1] == []


def test_compaction_takes_a_summary_and_one_class():
    runtime = stocked(node("a", "x"), node("b", "y"), node("c", labels=["hr"]))
    with pytest.raises(InvalidInput, match="policy fields"):
        runtime.compact("g", ["a", "c"])
    (id,) = carry_out(runtime, runtime.compact("g", ["a", "b"], "x and y")).data["created"]
    assert (backup(runtime)[id]["text"], recalled(runtime)) == ("x and y", ["c", id])
    assert pending(runtime.request_delete("g", "a"))["nodes"] == ["a", id]


def test_a_profile_gives_default_budgets_to_its_graph(tmp_path):
    runtime = stocked(node("a"), node("b"))
    (file := tmp_path / "p.toml").write_text('id = "small"\n[budget]\nmax_items = 1\n')
    runtime.import_profile(file, "other")
    assert recalled(runtime) == ["a", "b"]
    runtime.import_profile(file)
    assert (recalled(runtime), recalled(runtime, max_items=2)) == (["a"], ["a", "b"])
    assert runtime.sinks[0].events[-1]["profile_id"] == "small"


@pytest.mark.parametrize("graph", [None, "g"])
def test_a_weaker_profile_waits_for_a_review(graph):
    runtime = stocked(node("a"), node("b"))
    envelope = runtime.import_profile({"id": "lax", "review": {"required": ["compact"]}}, graph)
    assert runtime.request_delete("g", "a").data["pending"]
    assert '+review.required: ["compact"]' in runtime.show_review(pending(envelope)).data["diff"]
    carry_out(runtime, envelope)
    assert runtime.request_delete("g", "b").data["applied"]


def test_a_profile_plan_names_the_adapters_that_are_missing():
    profile = {
        "id": "p",
        "requires": {"sinks": ["memory", "jsonl"], "redactors": "patterns", "stores": "memory"},
    }
    assert Runtime().plan_profile(profile).data["missing_adapters"] == [
        {"port": "sinks", "name": "jsonl"}
    ]


@pytest.mark.parametrize(
    ("tables", "hint"),
    [
        ({"reveiw": {}}, "did you mean 'review'"),
        ({"review": {"required": ["delet"]}}, "did you mean 'delete'"),
        ({"lifecycle": {"stale_after": 30}}, "unit"),
        ({"budget": {"max_items": -1}}, "whole number"),
        ({"budget": 3}, "table"),
    ],
)
def test_a_mistyped_profile_is_an_error(tables, hint):
    with pytest.raises(InvalidInput, match=hint):
        Runtime().import_profile({"id": "p", **tables})


@pytest.mark.parametrize("brief", [{"phase": "ephemeral"}, {"expires_at": "2030-01-01"}])
def test_a_lasting_node_is_not_merged_with_one_that_will_expire(brief):
    assert planned(0, [node("a", "same"), node("b", "same", **brief)])[1] == []


def test_a_merged_text_does_not_tell_whether_hidden_values_match():
    def merged(other):
        runtime = stocked(node("a", EMAIL), node("b", other))
        (id,) = runtime.compact("g", ["a", "b"], approval_marker="m").data["created"]
        return runtime.read_node("g", id).data["node"]["text"]

    assert merged(EMAIL) == merged(f"x{EMAIL}")


def test_others_write_while_a_plan_is_made_and_what_they_changed_is_not_filed():
    expired = {"expires_at": "2020-01-01T00:00:00Z"}
    runtime = stocked(node("gone", **expired), node("edited", **expired), node("left", **expired))
    runtime.import_profile({"id": "p", "lifecycle": {"on_expiry": "delete"}}, "g")
    writes = [
        lambda: runtime.request_delete("g", "gone", approval_marker="test"),
        lambda: runtime.refresh("g", "edited", "another text", approval_marker="test"),
    ]

    def answer(request):
        while writes and request.operation == "lifecycle.apply":
            writes.pop()()
        return Decision(True)

    planner = Runtime(store=runtime.store, gateway=FunctionGateway(answer))
    assert len(planner.plan_lifecycle("g").data["actions"]) == 3
    assert [each["nodes"] for each in runtime.list_reviews().data["actions"]] == [["left"]]


def alike_but_for_a_few(lifecycle):
    """Groups of old nodes. Some members differ in ways that the review rule must notice."""
    ages = {
        "stale": {"updated_at": "2020-01-01"},
        "stable": {"updated_at": "2020-01-01", "phase": "stabilized"},
        "settling": {"created_at": "2026-11-01", "updated_at": "2026-12-30"},
        "lapsed": {"expires_at": "2026-12-31"},
    }
    odd = ["rejected", "doomed", "restricted", "watched"]
    kinds = {name: {} for name in ["first", *odd, "last", EMAIL]}
    kinds |= {"tagged": {"tags": ["x"]}, "child": {"derived_from": ["stable last"]}}
    nodes = [
        node(f"{age} {name}", f"{tenant} {age} {name}", tenant=tenant, **times, **fields)
        for age, times in ages.items()
        for name, fields in kinds.items()
        for tenant in ("a", "b")
    ]

    def answer(request):
        is_watched = (request.subject_id or "").endswith("watched")
        return Decision(True, obligations=["review"] if is_watched else [])

    runtime = stocked(*nodes, clock=(clock := FixedClock(datetime(2027, 1, 1, tzinfo=UTC))))
    runtime.import_profile({"id": "p", "lifecycle": lifecycle})
    for action in runtime.plan_lifecycle("g", **of("a")).data["actions"]:
        if action["nodes"][0].endswith("rejected"):
            approve(runtime, action, approved=False, **of("a"))
    for age in ages:
        runtime.request_delete("g", f"{age} doomed", actor="other", **of("b"))
        runtime.refresh("g", f"{age} restricted", fields={"labels": ["hr"]}, **of("b"))
    return Runtime(store=runtime.store, clock=clock, gateway=FunctionGateway(answer))


@pytest.mark.parametrize("lifecycle", [{}, {"on_stale": "refresh", "on_expiry": "archive"}])
@pytest.mark.parametrize("caller", [EVERYONE, of("b")])
def test_a_plan_in_groups_is_the_plan_that_judges_each_node(lifecycle, caller, monkeypatch):
    def plan():
        runtime = alike_but_for_a_few(lifecycle)
        data = runtime.plan_lifecycle("g", **caller).data
        cases = [json.loads(row.body) for row in runtime.store.read(["case"], None, None)]
        asked = {request for batch in runtime.gateway.batches for request in batch}
        return data, [case | {"origin": 0, "reviews": 0} for case in cases], asked

    in_groups = plan()
    assert {"ready", "pending"} <= {*in_groups[0]["status"].values()}
    monkeypatch.setattr(
        planning, "_on_one", lambda tx, kind, node: plan_status.propose(tx, kind, node.row)
    )
    assert in_groups == plan()


def test_the_gateway_gets_a_plans_questions_in_batches():
    old = (node(str(at), str(at), updated_at="2020-01-01") for at in range(1200))
    runtime = stocked(*old, gateway=(gateway := FunctionGateway()))
    gateway.batches.clear()
    assert len(runtime.plan_lifecycle("g").data["actions"]) == 1200
    sizes = [len(each) for each in gateway.batches if each[0].operation == "memory.archive"]
    assert sizes == [500, 500, 200]
