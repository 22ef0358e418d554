"""Accepting a restored store releases no node that was restricted without a review since."""

import shutil

import pytest

from phase_memory import Runtime
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.adapters.sqlite_store import SqliteStore
from phase_memory.audit import SigningKey
from stores import EVERYONE, approve, carry_out, of, recalled
from support import EMAIL, node

KEY = SigningKey("example.com/restored", bytes(32)).secret
TAGGED = {"tags": ["restricted"]}


@pytest.fixture
def restored(tmp_path):
    """Gives a runtime on an accepted backup, which lacks what `change` did."""
    store, opened = tmp_path / "memory.db", []

    def open_runtime():
        sink = JsonlSink(tmp_path / "audit" / "events.jsonl", signing_key=KEY)
        return Runtime(store=SqliteStore(store), sinks=[sink], review={})

    def restore(nodes, change):
        with open_runtime() as runtime:
            runtime.import_graph(nodes, "g", **EVERYONE)
        shutil.copyfile(store, tmp_path / "backup.db")
        with open_runtime() as runtime:
            change(runtime)
        shutil.copyfile(tmp_path / "backup.db", store)
        opened.append(runtime := open_runtime())
        runtime.accept_store()
        return runtime

    yield restore
    for runtime in opened:
        runtime.close()


@pytest.mark.parametrize("id", ["a", EMAIL])
@pytest.mark.parametrize("by_import", [False, True])
def test_a_tagged_node_stays_withheld_with_what_derives_from_it(restored, id, by_import):
    def tag(runtime):
        if by_import:
            runtime.import_graph([node(id, **TAGGED)], "g")
        else:
            runtime.refresh("g", id, fields=TAGGED)

    runtime = restored([node(id), node("b", derived_from=[id]), node("c")], tag)
    assert recalled(runtime) == ["c"]


def test_another_tenants_namesake_is_not_withheld(restored):
    nodes = [node("a", tenant="ann"), node("a", tenant="bob")]
    runtime = restored(nodes, lambda each: each.refresh("g", "a", fields=TAGGED, **of("ann")))
    assert (recalled(runtime, **of("ann")), recalled(runtime, **of("bob"))) == ([], ["a"])


def test_the_node_returns_once_it_is_tagged_again_and_one_action_is_rejected(restored):
    def tag_twice(runtime):
        runtime.refresh("g", "a", fields={"tags": ["health"]})
        runtime.refresh("g", "a", fields={"tags": ["health", "restricted"]})

    runtime = restored([node("a")], tag_twice)
    ((stand_in, status),) = runtime.list_reviews().data["status"].items()
    assert status == runtime.show_review(stand_in).data["status"] == "stale"
    carry_out(runtime, runtime.refresh("g", "a", fields=TAGGED))
    approve(runtime, stand_in, approved=False)
    assert recalled(runtime) == ["a"]
    assert recalled(runtime, policy_context={"denied_labels": ["restricted"]}) == []


def test_other_lost_changes_withhold_nothing(restored):
    def change(runtime):
        runtime.refresh("g", "a", text="edited")
        runtime.import_graph([node("new")], "g")
        runtime.refresh("g", "new", fields=TAGGED)

    runtime = restored([node("a", tags=["travel"])], change)
    assert recalled(runtime) == ["a"]
    assert runtime.list_reviews().data["actions"] == []
