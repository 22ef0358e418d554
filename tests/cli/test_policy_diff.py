import json

import pytest

from commands import run
from logs import contents
from phase_memory import Denied, InvalidInput, Runtime

NODES = [
    {"id": "open", "text": "Write to ada@example.com"},
    {"id": "draft", "text": "Unfinished plans", "labels": ["draft"]},
    {"id": "digest", "text": "Of the plans", "derived_from": ["draft"]},
    {"id": "ada@example.com", "text": "Two roles go in spring", "labels": ["restricted"]},
    {"id": "vault", "text": "Under the mat", "secret": True},
    {"id": "theirs", "text": "Another tenant's", "tenant": "acme", "labels": ["draft"]},
]
PRESENT = """
[policy]
denied_labels = ["restricted"]
[gateway]
use = "rules"
allow = { ops = ["*"], "agent:*" = ["node.read", "package.compile", "graph.export"] }
[[sinks]]
use = "jsonl"
path = "audit/events.jsonl"
[store]
use = "sqlite"
path = "memory.db"
"""


@pytest.fixture
def diff(tmp_path):
    """Tries the present config, with one change, from a folder of its own."""
    (tmp_path / "phase-memory.toml").write_text(PRESENT)
    (tmp_path / "next").mkdir()
    candidate = tmp_path / "next" / "candidate.toml"
    with Runtime.from_config(tmp_path / "phase-memory.toml") as runtime:
        runtime.import_graph(NODES, "g", actor="ops", policy_context={"all_tenants": True})

        def tried(old, new, graph=NODES, **options):
            candidate.write_text(PRESENT.replace(old, new, 1))
            return runtime.diff_policy(candidate, graph, **{"actor": "ops"} | options).data

        yield tried
    assert [*(tmp_path / "next").iterdir()] == [candidate]


def why(nodes):
    return {node["id"][:3]: node["reasons"] for node in nodes}


@pytest.mark.parametrize("graph", [NODES, "g"], ids=["given", "stored"])
def test_what_changes_sides_is_named_and_no_text_is_shown(diff, graph):
    data = diff("restricted", "draft", graph)
    assert why(data["newly_withheld"]) == {"dra": ["denied_label"], "dig": ["denied_source"]}
    assert why(data["newly_exposed"]) == {"id:": ["denied_label"]}
    assert (data["still_allowed"], data["still_withheld"], data["out_of_scope"]) == (1, 1, 1)
    assert not any(node["text"] in json.dumps(data) for node in NODES)
    scoped = diff("restricted", "draft", graph, policy_context={"tenant": "acme"})
    assert "the" in why(scoped["newly_withheld"])


@pytest.mark.parametrize("graph", [NODES, "g"], ids=["given", "stored"])
def test_a_value_that_is_no_longer_scrubbed_is_an_exposure(diff, graph):
    assert why(diff("", "redactors = []", graph)["no_longer_scrubbed"]) == {"ope": ["email"]}
    assert not any(value for value in diff("", "", graph).values() if isinstance(value, list))


def test_another_readers_view_goes_through_each_gateway(diff):
    data = diff('"node.read"', '"memory.archive"', reader="agent:a")
    assert why(data["newly_withheld"])["ope"] == ["gateway"]
    assert data["operations_newly_refused"] == ["node.read"]
    assert data["operations_newly_allowed"] == ["memory.archive"]


def test_a_candidates_fields_count(diff):
    tagged = [{"id": "tagged", "text": "x", "access": ["restricted"]}]
    data = diff("[gateway]", '[fields]\nlabels = "access"\n[gateway]', tagged)
    assert why(data["newly_withheld"]) == {"tag": ["denied_label"]}


def test_a_generous_candidate_is_no_way_round_the_present_gateway(diff, tmp_path):
    with pytest.raises(Denied, match=r"memory\.reveal"):
        diff("ops =", '"*" =', "g", actor="agent:a")
    last = json.loads((tmp_path / "audit/events.jsonl").read_bytes().splitlines()[-1])
    assert (last["actor"], last["stage"]) == ("agent:a", "aborted")


def test_a_fixed_tenant_learns_no_other_tenants_ids(tmp_path):
    candidate = tmp_path / "candidate.toml"
    candidate.write_text(PRESENT.replace("[policy]", '[policy]\ntenant = "acme"'))
    data = Runtime(policy={"tenant": "globex"}).diff_policy(candidate, NODES, actor="ops").data
    assert data["unnamed"] == 1
    assert "theirs" not in json.dumps(data)
    assert [*contents(tmp_path)] == [candidate]


def test_what_could_not_be_tried_is_never_reported_as_unchanged(diff, tmp_path):
    with pytest.raises(InvalidInput, match="no memories"):
        diff("", "", "mistyped")
    (tmp_path / "open.toml").write_text(PRESENT.replace("[policy]", "[policy]\nall_tenants = true"))
    runtime = Runtime(policy={"tenant": "globex"})
    runtime.import_graph(NODES[:1], "g")
    (notice,) = runtime.diff_policy(tmp_path / "open.toml", "g").diagnostics
    assert notice["code"] == "wider_scope"


def test_the_command_takes_a_file_or_a_stored_graph(diff, tmp_path):
    diff("restricted", "draft")
    (tmp_path / "nodes.json").write_text(json.dumps(NODES))
    command = ("policy", "diff", "next/candidate.toml", "--actor", "ops")
    for source in (["nodes.json"], ["--graph", "g"]):
        shown = run(*command, *source, cwd=tmp_path).stdout
        assert "1 newly exposed, 0 no longer scrubbed, 2 newly withheld" in shown
    assert run(*command, cwd=tmp_path).returncode == 2
