"""A deletion that happened."""

import random
import sqlite3
from contextlib import closing

import pytest

from phase_memory import NotFound
from stores import (
    EVERYONE,
    approve,
    backup,
    carry_out,
    of,
    open_store,
    pending,
    recalled,
    refusal,
    stocked,
)
from support import EMAIL, node


def on_disk(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir())


def test_no_byte_of_a_deleted_node_is_left_in_the_files(tmp_path):
    rng = random.Random(1)
    filler = [node(f"{rng.random()}", "filler " * rng.randrange(60)) for _ in range(1500)]
    doomed = [
        node(EMAIL, "zebra first", kind="zebra", labels=["zebra-label"]),
        node("long", "zebra overflow " * 2000, derived_from=[EMAIL]),
        *(node(f"{rng.random()}", f"zebra {n}", derived_from=["long"]) for n in range(60)),
    ]
    edges = [{"source": filler[0]["id"], "target": EMAIL, "note": "zebra edge"}]
    with stocked(*doomed, edges=edges, store=open_store("sqlite", tmp_path)) as runtime:
        runtime.import_graph(filler, "g")  # moves the rows from page to page
        runtime.refresh("g", EMAIL, "zebra second")
        approve(
            runtime,
            pending(runtime.refresh("g", EMAIL, "zebra proposed", fields={"phase": "rigid"})),
            approved=False,
            reason="zebra",
        )
        runtime.compact("g", [doomed[2]["id"], filler[1]["id"]], "zebra summary")
        action = pending(runtime.request_delete("g", EMAIL))
        approve(runtime, action, reason="the zebra must go")
        assert b"zebra" in on_disk(tmp_path)
        (receipt,) = runtime.apply_lifecycle([action]).data["receipts"]
        assert (receipt["erased"], len(receipt["deleted"])) == (True, 62)
        assert b"zebra" not in on_disk(tmp_path)
        assert EMAIL.encode() not in on_disk(tmp_path)
        assert len(backup(runtime)) == len(filler)
        assert runtime.list_reviews().data["actions"] == []
        assert runtime.diagnose_store().diagnostics == []


def test_the_receipt_says_erased_only_once_it_is(tmp_path):
    store = open_store("sqlite", tmp_path)
    store._timeout = 0.05
    with stocked(node("a", "zebra"), store=store) as runtime:
        with closing(sqlite3.connect(store.path)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM rows").fetchone()
            (receipt,) = runtime.request_delete("g", "a", approval_marker="m").data["receipts"]
            assert not receipt["erased"]
            assert runtime.sinks[0].events[-1]["details"]["erased"] is False
            assert runtime.read_events("g").data["events"][-1]["erased"] is False
            assert runtime.diagnose_store().diagnostics[0]["code"] == "not_erased"
        assert runtime.diagnose_store().data["healthy"]
        assert runtime.sinks[0].events[-2]["details"]["completes"] == receipt["operation_id"]
        assert runtime.read_events("g").data["events"][-1]["erased"] is True
        assert b"zebra" not in on_disk(tmp_path)


def test_a_requested_deletion_keeps_fluid_memory_out_of_recall_until_decided():
    runtime = stocked(node("a"), node("b", derived_from=["a"]), node("c", phase="rigid"))
    action = pending(runtime.request_delete("g", "a"))
    runtime.request_delete("g", "c")
    assert recalled(runtime) == ["c"]
    assert list(runtime.explain_node("g", "a").data["remedies"]) == ["deletion_requested"]
    approve(runtime, action, approved=False)
    assert refusal(runtime.request_delete, "g", "a") == "review_rejected"
    assert recalled(runtime) == ["a", "b", "c"]


def test_a_node_derived_after_the_review_makes_it_stale():
    runtime = stocked(node("a"))
    approve(runtime, action := pending(runtime.request_delete("g", "a")))
    runtime.import_graph([node("b", derived_from=["a"])], "g")
    assert refusal(runtime.apply_lifecycle, [action]) == "review_stale"


def test_a_withheld_node_can_be_deleted_but_always_under_review():
    runtime = stocked(node("a", secret=True), review={"allow_marker": True})
    runtime.import_profile({"id": "lax", "review": {"required": []}}, approval_marker="m")
    carry_out(runtime, runtime.request_delete("g", "a"))
    assert backup(runtime) == {}


@pytest.mark.parametrize(
    "comeback",
    [
        node("a", "other words"),
        node("z", " ZEBRA  one"),
        node("z", "zebra two"),
        node("z", "digest", derived_from=["a"]),
    ],
)
def test_deleted_content_comes_back_only_under_review(comeback):
    runtime = stocked(node("a", "zebra one"), node("b"))
    runtime.refresh("g", "a", "zebra two")
    runtime.request_delete("g", "a", approval_marker="m")
    envelope = runtime.import_graph(
        {"nodes": [comeback], "edges": [{"source": "b", "target": comeback["id"]}]}, "g"
    )
    assert (envelope.data["added"], envelope.data["edges_added"]) == (0, 0)
    assert runtime.refresh("g", "b", "zebra one").data["pending"]
    assert comeback["id"] in str(runtime.show_review(pending(envelope)).data["diff"])
    carry_out(runtime, envelope)
    exported = runtime.export_graph("g", raw=True).data
    assert (exported["nodes"][-1]["text"], len(exported["edges"])) == (comeback["text"], 1)


def test_deleting_a_shared_source_takes_every_tenants_scope():
    runtime = stocked(node("s"), *(node("d", tenant=t, derived_from=["s"]) for t in "tu"))
    assert refusal(runtime.request_delete, "g", "s") == "out_of_scope"
    envelope = runtime.request_delete("g", "s", **EVERYONE)
    assert runtime.list_reviews().data["actions"] == []
    carry_out(runtime, envelope, **EVERYONE)
    assert runtime.store.read(["node", "link", "hold"], None, None) == []
    assert runtime.read_events("g", **of("t")).data["events"][-1]["nodes"] == ["d"]


def test_a_tenants_deletion_leaves_its_namesakes_alone():
    family = [
        each
        for t in "tu"
        for each in (node("s", tenant=t), node("d", tenant=t, derived_from=["s"]))
    ]
    runtime = stocked(*family, edges=[{"source": "s", "target": "d"}])
    theirs = pending(runtime.stabilize("g", "s", **of("u")))
    carry_out(runtime, runtime.request_delete("g", "s", **of("t")), **of("t"))
    assert recalled(runtime, **of("t")) == []
    assert recalled(runtime, **of("u")) == ["s", "d"]
    assert runtime.export_graph("g", **EVERYONE).data["edges_kept"] == 1
    assert runtime.export_graph("g", **of("u")).data["edges_kept"] == 0  # it may have been t's
    assert runtime.list_reviews(**of("u")).data["actions"] == [theirs]


def test_a_revision_goes_with_the_source_that_it_had(tmp_path):
    nodes = [node("a", "zebra"), node("b", "about the zebra", derived_from=["a"])]
    with stocked(*nodes, store=open_store("sqlite", tmp_path)) as runtime:
        runtime.refresh("g", "b", "more about the zebra")
        carry_out(runtime, runtime.refresh("g", "b", "apart", fields={"derived_from": None}))
        runtime.refresh("g", "b", "further apart")
        carry_out(runtime, runtime.request_delete("g", "a"))
        assert b"zebra" not in on_disk(tmp_path)
        assert runtime.read_node("g", "b", revision=3).data["node"]["text"] == "apart"
        with pytest.raises(NotFound, match="erased"):
            runtime.refresh("g", "b", restore=1)
        assert runtime.store.read(["link"], None, None) == []


@pytest.mark.parametrize("method", ["import_graph", "refresh"])
def test_rejecting_the_return_of_deleted_text_erases_it_again(tmp_path, method):
    arguments = ("g", "b", "zebra") if method == "refresh" else ([node("a", "zebra")], "g")
    with stocked(node("a", "zebra"), node("b"), store=open_store("sqlite", tmp_path)) as runtime:
        carry_out(runtime, runtime.request_delete("g", "a"))
        action = pending(getattr(runtime, method)(*arguments))
        approve(runtime, action, approved=False)
        assert b"zebra" not in on_disk(tmp_path)
        assert refusal(runtime.apply_lifecycle, [action]) == "review_rejected"
        again = getattr(runtime, method)(*arguments)
        assert runtime.list_reviews().data["status"] == {action["id"]: "rejected"}
        carry_out(runtime, again)
        assert "zebra" in [each["text"] for each in backup(runtime).values()]
