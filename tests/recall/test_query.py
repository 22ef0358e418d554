import json

import pytest

from phase_memory import Runtime
from phase_memory.digest import Key
from support import EMAIL, node, selected_ids

NODES = [
    node("deploy", "Billing deploys on Tuesdays."),
    node("both", "Deploying the refund policy needs a second approver.", score=-1),
    node("policy", "The policies are in the wiki."),
    node("inside", "We redeploy the category service."),
    node("chinese", "她喜欢绿茶和Python编程。"),
    node("contact", f"Ask {EMAIL}."),
    node("secret", "The deploy policy has a back door.", secret=True),
]


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("What is the DEPLOY policy?", ["both", "deploy", "policy"]),
        ("cat", []),
        ("绿茶", ["chinese"]),
        ("python", ["chinese"]),
        ("wiki (.*", ["policy"]),
        (EMAIL, []),
        ("redacted email", []),
        ("back door", []),
        ("", []),
    ],
)
def test_a_query_finds_words_in_visible_text_only(query, found):
    runtime = Runtime()
    runtime.import_graph(NODES, graph_id="g")
    for graph in (NODES, "g"):
        assert selected_ids(runtime.plan_activation(graph, query=query)) == found


def test_the_receipt_has_the_querys_digest_and_not_the_query():
    runtime = Runtime()
    envelope = runtime.compile_package(NODES, query="tuesday refund", max_items=1)
    assert (envelope.data["unmatched"], envelope.data["over_budget"]) == (4, 1)
    (event,) = runtime.sinks[0].events
    assert event["details"]["query_digest"] == Key.fixed().text_digest("tuesday refund")
    assert "tuesday" not in json.dumps(event)
