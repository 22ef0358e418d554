"""What counts in a stored graph while a change waits, and what a write cannot lose."""

import io

import pytest

from phase_memory import InvalidInput
from phase_memory.adapters.allow_all import AllowAllGateway
from phase_memory.ports import Decision
from stores import approve, backup, pending, recalled, refusal, stocked
from support import EMAIL, FunctionGateway, jsonl, node

STRICT = {"policy": {"denied_labels": ["restricted"]}}


@pytest.mark.parametrize(
    "fields", [{"labels": ["restricted"]}, {"secret": True}, {"derived_from": ["hidden"]}]
)
def test_a_new_restriction_counts_on_every_way_out_until_it_is_rejected(fields):
    nodes = node("a", "zebra"), node("b", "zebra", derived_from=["a"]), node("hidden", secret=True)
    runtime = stocked(*nodes, **STRICT)
    assert recalled(runtime) == ["a", "b"]
    action = pending(runtime.refresh("g", "a", fields=fields))
    runtime.import_graph([node("c")], "g")
    reads = [runtime.export_graph("g"), *(runtime.read_node("g", id) for id in "ab")]
    assert recalled(runtime) == ["c"] and "zebra" not in str([each.data for each in reads])
    assert runtime.export_graph("g", raw=True).diagnostics[0]["code"] == "pending_restrictions"
    approve(runtime, action, approved=False)
    assert recalled(runtime) == ["a", "b", "c"]


def test_only_a_reviewer_sees_the_labels_that_a_withheld_node_would_lose():
    def answer(request):
        return Decision(request.operation != "review.record" or request.actor == "dana")

    runtime = stocked(node("a", labels=["restricted"]), gateway=FunctionGateway(answer), **STRICT)
    action = pending(runtime.refresh("g", "a", fields={"labels": []}))
    assert (
        '-changed.labels: ["restricted"]' in runtime.show_review(action, actor="dana").data["diff"]
    )
    assert "restricted" not in str(runtime.show_review(action, actor="agent").data)


@pytest.mark.parametrize(
    "write",
    [
        lambda runtime: runtime.refresh("g", "a", "more"),
        lambda runtime: runtime.archive("g", "a"),
        lambda runtime: runtime.import_graph([node("a", "more")], "g"),
        lambda runtime: runtime.import_graph([node("new", "more", derived_from=["a"])], "g"),
    ],
)
@pytest.mark.parametrize("phase", ["fluid", "rigid"])
def test_a_write_waits_behind_another_actors_deletion(write, phase):
    runtime = stocked(node("a", "zebra", phase=phase))
    deletion = pending(runtime.request_delete("g", "a", actor="privacy"))
    approve(runtime, late := pending(write(runtime)))
    assert refusal(runtime.apply_lifecycle, [late]) == "deletion_pending"
    approve(runtime, deletion)
    runtime.apply_lifecycle([deletion])
    assert backup(runtime) == {} and runtime.list_reviews().data["actions"] == []
    assert runtime.store.read(["deletion", "claims", "hold"], None, None) == []


def test_an_import_keeps_the_restrictions_that_it_omits():
    runtime = stocked(node("a", metadata={"labels": ["billing"]}), node("b", labels=["billing"]))
    data = runtime.import_graph([node("a", "new"), node("b", "new", labels=[])], "g").data
    assert (data["updated"], len(data["pending"])) == (1, 1)
    assert backup(runtime)["a"]["labels"] == ["billing"]


@pytest.mark.parametrize("form", [list, lambda nodes: io.BytesIO(jsonl(nodes))])
def test_a_new_node_or_a_summary_cannot_hold_a_placeholder(form):
    runtime = stocked(node("a"), node("b"))
    with pytest.raises(InvalidInput, match="placeholder"):
        runtime.import_graph(form([node("c"), node("d", "Mail is [REDACTED:email]")]), "g")
    with pytest.raises(InvalidInput, match="placeholder"):
        runtime.compact("g", ["a", "b"], "Mail is [REDACTED:email]")
    assert list(backup(runtime)) == ["a", "b"]


def test_an_edit_keeps_the_value_that_was_hidden():
    runtime = stocked(node("a", f"Mail {EMAIL}\nLikes tea"))
    shown = runtime.read_node("g", "a").data["node"]["text"]
    runtime.refresh("g", "a", shown.replace("tea", "coffee"))
    assert backup(runtime)["a"]["text"] == f"Mail {EMAIL}\nLikes coffee"


def test_markers_are_off_once_a_gateway_is_given():
    runtime = stocked(node("a"), gateway=AllowAllGateway())
    assert refusal(runtime.request_delete, "g", "a", approval_marker="me") == "review_required"
    assert stocked(node("a")).request_delete("g", "a", approval_marker="me").data["applied"]


def test_an_approval_for_other_source_digests_does_not_count():
    runtime = stocked(node("a"))
    action = pending(runtime.request_delete("g", "a"))
    review = approve(stocked(node("a")), action).data["review"]
    forged = review | {"source_digests": {"a": "0" * 64}}
    assert refusal(runtime.apply_lifecycle, [action], reviews=[forged]) == "review_stale"
    assert runtime.apply_lifecycle([action], reviews=[review]).data["applied"]


def test_read_node_withholds_a_node_whose_source_is_withheld():
    chain = node("b", derived_from=["a"]), node("c", "zebra", derived_from=["b"])
    data = stocked(node("a", secret=True), *chain).read_node("g", "c").data
    assert data["reasons"] == ["denied_source"] and "zebra" not in str(data)


def test_a_new_tag_counts_without_a_review_and_its_removal_waits():
    runtime = stocked(node("a", tags=["home"]), **STRICT)
    assert runtime.refresh("g", "a", fields={"tags": []}).data["pending"]
    assert runtime.refresh("g", "a", fields={"tags": ["home", "restricted"]}).data["applied"]
    assert recalled(runtime) == []
