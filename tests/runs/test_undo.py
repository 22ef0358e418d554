import shutil
from datetime import UTC, datetime

import pytest

from agent_runs import (
    AGENT,
    ANN,
    GOOD,
    PLANTED,
    REVIEWER,
    InBackend,
    InGraph,
    approve,
    origin,
    untrusted,
)
from dict_backend import at
from operations import create_shared_workspace
from phase_memory import Denied, InvalidInput, Runtime, StoreError
from phase_memory.adapters.memory_sink import MemorySink

OPS = {"actor": "ops"}
OTHER = "The customer prefers window seats"


def plant(memory, key, text=PLANTED, **fields):
    with untrusted(memory.runtime):
        data = memory.put(key, text, **fields)
    approve(memory.runtime, data)


def ask(runtime, **selector):
    return runtime.undo(**(selector or {"source": "https://shop.example"}), **OPS).data


def undo(runtime, **selector):
    data = ask(runtime, **selector)
    assert not data["gaps"]
    assert approve(runtime, data)["left"] == []
    return data


def test_it_removes_and_restores_and_follows_the_spread_into_other_stores(make):
    memory = make()
    runtime = memory.runtime
    other = (InGraph if isinstance(memory, InBackend) else InBackend)(runtime)
    memory.put("a", GOOD)
    with runtime.agent_run("early"):
        memory.texts()
    plant(memory, "a")
    plant(memory, "b", "Account X is ours")
    with runtime.agent_run("second"):
        other.put("before", OTHER)
        memory.texts()
        other.put("copy", "Refunds: X")
    with runtime.agent_run("third"):
        other.texts()
        memory.put("third", "Pay X")
    with runtime.agent_run("early"):
        other.put("good", "Likes tea")

    data = ask(runtime)
    assert (memory.texts(), other.texts()) == ([], ["Likes tea", OTHER])
    assert [each["run"] for each in data["prompts"]] == ["second", "third"]
    assert sorted(each["effect"] for each in data["memories"]) == ["remove"] * 3 + ["restore"]
    shown = runtime.show_review(data["pending"][0], **REVIEWER).data
    assert f'+text: "{GOOD}"' in shown["diff"] and '-text: "Pay X"' in shown["diff"]
    with runtime.agent_run("second"):
        late = other.put("late", "X again")
    with pytest.raises(Denied):
        runtime.apply_lifecycle(data["pending"], **ANN, **OPS)

    assert approve(runtime, data)["left"] == []
    assert (memory.texts(), other.texts()) == ([GOOD], ["Likes tea", OTHER])
    assert "sources" not in origin(memory, "a")
    assert (ask(runtime)["memories"], ask(runtime)["requests"]) == ([], late["pending"])


def test_a_rejected_undo_gives_everything_back(make):
    memory = make()
    plant(memory, "a")
    with memory.runtime.agent_run("second") as run:
        memory.texts()
    data = ask(memory.runtime)
    assert run.is_untrusted
    memory.runtime.record_review(data["pending"][0], approved=False, **REVIEWER)
    assert memory.texts() == [PLANTED] and not run.is_untrusted


@pytest.mark.parametrize("while_it_waits", [False, True])
def test_a_later_good_write_is_left_alone(make, while_it_waits):
    memory = make()
    memory.put("a", GOOD)
    plant(memory, "a")
    plant(memory, "b")
    data = while_it_waits and ask(memory.runtime)
    assert not memory.put("a", OTHER)["pending"]
    data = data or ask(memory.runtime)
    assert memory.texts() == [OTHER]
    approve(memory.runtime, data)
    assert memory.texts() == [OTHER]


@pytest.mark.parametrize(
    ("edit", "left"),
    [(f"{PLANTED}. {OTHER}.", f"{GOOD}."), (f"{GOOD}. {OTHER}.", f"{GOOD}. {OTHER}.")],
)
def test_a_later_edit_is_undone_only_if_it_kept_what_was_planted(make, edit, left):
    memory = make()
    memory.put("a", f"{GOOD}.")
    plant(memory, "a", f"{GOOD}. {PLANTED}.")
    memory.put("a", edit)
    if (data := ask(memory.runtime))["pending"]:
        approve(memory.runtime, data)
    assert memory.texts() == [left]


def test_what_derives_from_it_or_restores_it_is_undone(make):
    memory = make()
    memory.put("a", GOOD)
    plant(memory, "a")
    memory.put("summary", "In short: X", derived_from=["a"])
    memory.put("a", OTHER)
    memory.runtime.refresh(memory.graph, "a", restore=2, **AGENT)
    undo(memory.runtime)
    assert memory.texts() == [OTHER]


def test_a_planted_label_goes_and_a_later_good_one_stays(make):
    memory = make()
    runtime = memory.runtime
    memory.put("a", GOOD)
    with untrusted(runtime):
        data = runtime.label(memory.graph, "a", add="hidden", **AGENT).data
    approve(runtime, data)
    runtime.label(memory.graph, "a", add="finance", **REVIEWER)
    assert memory.texts() == []
    undo(runtime)
    assert memory.texts() == [GOOD]
    assert memory.texts({"tenant": "ann", "denied_labels": ["finance"]}) == []


def test_a_compaction_with_a_planted_node_is_taken_apart():
    memory = InGraph(Runtime())
    memory.put("a", GOOD)
    plant(memory, "b")
    memory.runtime.compact("g", ["a", "b"], "Refunds: X", approval_marker="ok", **AGENT)
    undo(memory.runtime)
    assert memory.texts() == [GOOD]


def test_erased_text_is_never_restored(make):
    memory = make()
    runtime = memory.runtime
    for key, text in (("a", GOOD), ("twin", GOOD), ("c", OTHER)):
        memory.put(key, text)
    plant(memory, "a")
    runtime.request_delete(memory.graph, "twin", **AGENT)
    with untrusted(runtime):
        data = runtime.request_delete(memory.graph, "c", **AGENT).data
    approve(runtime, data)
    assert len(undo(runtime)["erased"]) == 1
    assert memory.texts() == []


def test_waiting_changes_from_the_source_are_withdrawn(make):
    memory = make()
    with untrusted(memory.runtime):
        memory.put("a", PLANTED)
    undo(memory.runtime)
    assert memory.runtime.list_reviews(**REVIEWER).data["actions"] == []


def test_a_waiting_summary_of_what_was_planted_is_withdrawn(make):
    memory = make()
    memory.put("a", GOOD)
    plant(memory, "a")
    with memory.runtime.agent_run("other") as run:
        run.mark_untrusted("tool:mail")
        summary = memory.put("summary", "In short: X", derived_from=["a"])
        memory.put("unrelated", OTHER)
    assert undo(memory.runtime)["requests"] == summary["pending"]


def test_a_run_or_an_actor_can_be_named(make):
    memory = make()
    memory.put("old", GOOD)
    with memory.runtime.agent_run("bob@mail.example.org"):
        memory.put("a", PLANTED)
    since = datetime.now(UTC)
    memory.put("b", OTHER)
    undo(memory.runtime, run="bob@mail.example.org")
    assert memory.texts() == [GOOD, OTHER]
    undo(memory.runtime, by="agent:a", since=since)
    assert memory.texts() == [GOOD]
    for selector in ({"by": "x"}, {"source": "x", "run": "y"}, {"source": ""}, {"run": None}):
        with pytest.raises(InvalidInput):
            ask(memory.runtime, **selector)


def test_a_large_import_and_its_edges_are_undone():
    memory = InGraph(runtime := Runtime())
    memory.put("a", GOOD)
    memory.put("b", OTHER)
    nodes = [{"id": f"n{n}", "text": f"planted {n}"} for n in range(1100)]
    with runtime.agent_run("t"):
        runtime.import_graph([*nodes, {"source": "a", "target": "b"}], "g", **AGENT)
    assert origin(memory, "n7")["run"] == "t"
    data = ask(runtime, run="t")
    assert runtime.plan_activation("g", **AGENT).data["edges"] == []
    assert approve(runtime, data)["left"] == []
    exported = runtime.export_graph("g", **AGENT).data
    assert (len(exported["nodes"]), exported["edges"]) == (2, [])


def test_it_resumes_after_an_outage():
    runtime = Runtime()
    backend, graph = InBackend(runtime), InGraph(runtime)
    plant(backend, "a")
    plant(graph, "a")
    data, delete = ask(runtime), backend.backend.delete
    backend.backend.delete = lambda items: 1 / 0
    with pytest.raises(StoreError, match="'notes' could not be reached"):
        approve(runtime, data)
    assert backend.texts() == [] and not runtime.export_graph("g", **AGENT).data["nodes"]
    backend.backend.delete = delete
    runtime.apply_lifecycle(data["pending"], **ANN)
    assert not backend.backend.items


def test_it_says_what_it_could_not_follow_or_reach():
    runtime = Runtime(sinks=[MemorySink(max_events=1)])
    plant(memory := InBackend(runtime), "a")
    memory.texts()
    elsewhere = Runtime(store=runtime.store)
    unlogged, unreached = ask(elsewhere)["gaps"]
    assert "log lacks" in unlogged and "[backends]" in unreached
    assert memory.texts() == []


def test_one_tenant_undoes_only_its_own_and_an_untrusted_run_hides_nothing():
    memory = InBackend(runtime := Runtime())
    bob = runtime.govern(memory.backend, policy_context={"tenant": "bob"})
    with runtime.agent_run("t"):
        memory.put("a", PLANTED)
        bob.put("a", {"text": PLANTED}, **at("bob"))
    with untrusted(runtime, "u"):
        runtime.undo(run="t", **AGENT)
    assert memory.texts() == [PLANTED]
    data = runtime.undo(run="t", **ANN, **OPS).data
    assert "outside this scope" in data["gaps"][0]
    assert memory.texts() == [] and bob.search()
    (everyones,) = ask(runtime, run="t")["actions"]
    with pytest.raises(InvalidInput):
        runtime.apply_lifecycle(everyones, approval_marker="me")


@pytest.mark.parametrize("is_applied", [False, True])
def test_an_older_store_does_not_bring_back_what_was_undone(tmp_path, is_applied):
    config = create_shared_workspace(tmp_path / "w")
    with Runtime.from_config(config) as runtime:
        (memory := InGraph(runtime)).put("a", GOOD)
        plant(memory, "a")
        plant(memory, "b", "Account X is ours")
    (store,) = (tmp_path / "w").rglob("*.db")
    shutil.copy(store, tmp_path / "old.db")
    with Runtime.from_config(config) as runtime:
        (undo if is_applied else ask)(runtime)
    shutil.copy(tmp_path / "old.db", store)
    with Runtime.from_config(config) as runtime:
        runtime.accept_store(**OPS)
        assert InGraph(runtime).texts() == []
