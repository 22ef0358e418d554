"""Files of mem0, LangGraph and the MCP memory server, as they are."""

import io
import json

import pytest

from phase_memory import InvalidInput, Runtime
from support import EMAIL, activate, jsonl, node, redact_bytes, redact_records


def texts(envelope):
    return [each["text"] for each in envelope.data["selected"]]


def item(namespace, key, **value):
    return {"namespace": namespace, "key": key, "value": value, "score": None}


def test_a_mem0_export_keeps_its_tenants_and_restrictions():
    results = [
        {"id": "1", "memory": "likes tea", "user_id": "ann", "metadata": None},
        {"id": "2", "memory": "salary", "user_id": "ann", "metadata": {"secret": True}},
        {"id": "3", "memory": "old", "user_id": "ann", "expiration_date": "2020-01-01"},
        {"id": "4", "memory": "likes coffee", "user_id": "bob"},
    ]
    export = io.BytesIO(json.dumps({"results": results}).encode())
    assert texts(activate(export, tenant="ann")) == ["likes tea"]


def test_a_hash_or_an_embedding_goes_with_the_value_that_it_betrays():
    derived = {"hash": "9e107d9d", "embedding": [0.25, -1.5]}
    records = [node("a", EMAIL, **derived), node("b", **derived)]
    records.append(node("c", EMAIL, x=[{"y": derived}]))
    blank = {"hash": "[REDACTED]", "embedding": [0, 0]}
    expected = [node("a", "[REDACTED:email]", **blank), records[1]]
    expected.append(node("c", "[REDACTED:email]", x=[{"y": blank}]))
    assert redact_records(records) == activate(records).data["selected"] == expected


def test_langgraph_items_belong_to_the_tenant_in_their_namespace():
    items = [
        item(["memories", "ann"], "k", text="likes tea", phase="beta"),
        item(["ann", "memories"], "k", food="pizza", contact=EMAIL),
        item(["memories", "ann"], "pay", text="salary", labels=["restricted"]),
        item(["memories", "ann"], "sum", text="summary", derived_from=["pay"]),
        item(["memories", "bob"], "k", text="likes coffee"),
        item(["memories"], "k", content="shared"),
    ]
    context = {"tenant": "ann", "denied_labels": ["restricted"]}
    assert texts(activate(items, **context)) == [
        "likes tea",
        '{"food":"pizza","contact":"[REDACTED:email]"}',
        "shared",
    ]
    written = redact_records(items, **context)
    assert written[0] == items[0]
    reasons = [None, None, ["denied_label"], ["denied_source"], None]
    assert [each.get("reasons") for each in written] == reasons


def test_an_unclear_namespace_needs_its_position_named():
    items = [item(["acme", "ann"], "k", text="ours"), item(["acme", "bob"], "k", text="theirs")]
    with pytest.raises(InvalidInput, match=r'tenant = "namespace\.1"'):
        activate(items)
    runtime = Runtime(fields={"tenant": "namespace.1"})
    assert texts(activate(items, runtime, tenant="ann")) == ["ours"]


def test_another_tenants_repeated_names_are_not_reported():
    entities = [{"name": "Ada", "observations": [], "tenant": "globex"}] * 2
    assert list(activate(entities).diagnostics) == []
    assert list(redact_bytes(jsonl(entities))[1].diagnostics) == []


def test_an_item_keeps_its_tenant_and_labels_when_its_text_is_mapped():
    items = [
        item(["memories", "ann"], "k", body="ours"),
        item(["memories", "bob"], "k", body="theirs"),
        item(["memories", "ann"], "l", body="hidden", secret=True),
    ]
    runtime = Runtime(fields={"text": "value.body"})
    for graph in (items, io.BytesIO(jsonl(items))):
        assert texts(activate(graph, runtime, tenant="ann")) == ["ours"]
    kept, withheld = redact_records(items, runtime, tenant="ann")
    assert (kept, withheld["reasons"]) == (items[0], ["secret"])


@pytest.mark.parametrize(
    ("key", "records"),
    [
        ("target", [{"text": "x", "source": "hidden", "target": "b"}]),
        ("relationType", [{"text": "x", "from": "hidden", "to": "b", "relationType": "knows"}]),
        ("entityType", [{"source": "Ada", "target": "b"}]),
    ],
)
def test_an_edge_to_a_withheld_node_is_dropped_when_a_telling_key_is_mapped(key, records):
    hidden = node("hidden", secret=True, name="Ada", entityType="person")
    written = redact_records([hidden, node("b"), *records], Runtime(fields={"kind": key}))
    assert [each.get("id") for each in written] == ["hidden", "b"]
