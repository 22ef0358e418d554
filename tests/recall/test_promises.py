"""Properties of every way out: no influence, no text in the log, and twins that agree."""

import io
import json

from hypothesis import given, settings
from hypothesis import strategies as st

import graphs
from oracle import is_visible
from phase_memory import MemoryGraph, Runtime
from support import EMAIL, jsonl, node, redact_bytes
from twins import assert_twins_agree

MARK = "zqxmarkzqx"
budgets = st.fixed_dictionaries(
    {
        "max_items": st.none() | st.integers(0, 4),
        "max_tokens": st.none() | st.integers(0, 40),
        "query": st.sampled_from([None, None, f"記憶 b {MARK}", "write com aaa"]),
    }
)


def everything_returned(graph, context, budget):
    runtime = Runtime()
    lines = jsonl(graph["nodes"] + graph["edges"])
    envelopes = [
        runtime.plan_activation(graph, policy_context=context, **budget),
        runtime.compile_package(graph, policy_context=context, **budget),
        runtime.redact(graph, policy_context=context),
    ]
    return (
        [(envelope.data, list(envelope.diagnostics)) for envelope in envelopes],
        redact_bytes(lines, runtime, **context)[0],
        [event["details"] for event in runtime.sinks[0].events],
    )


@given(graphs.node_lists, graphs.contexts)
def test_exactly_the_visible_nodes_are_selected(nodes, context):
    visible = [each for each in nodes if is_visible(each, nodes, context)]
    expected = [each["id"] for each in sorted(visible, key=lambda each: -each.get("score", 0))]
    for graph in (nodes, MemoryGraph(nodes), io.BytesIO(jsonl(nodes))):
        selected = Runtime().plan_activation(graph, policy_context=context).data["selected"]
        assert [each["id"] for each in selected] == expected


@given(graphs.graphs, graphs.contexts, budgets, graphs.texts)
def test_withheld_content_has_no_influence(graph, context, budget, other):
    content = {"text": other + MARK, "metadata": {MARK: other}, "source": MARK, "score": 9}
    changed = [
        each if is_visible(each, graph["nodes"], context) else each | content
        for each in graph["nodes"]
    ]
    assert everything_returned(graph | {"nodes": changed}, context, budget) == everything_returned(
        graph, context, budget
    )


@given(
    st.lists(st.from_regex(r"[a-z]{3,40}@[a-z]{3,20}\.com", fullmatch=True), min_size=2), budgets
)
def test_scrubbed_values_have_no_influence(addresses, budget):
    def graph(address):
        nodes = [node("a", f"write to {address} today", metadata={address: address}), node("b")]
        return {"nodes": nodes, "edges": [{"source": "a", "target": "b", "kind": address}]}

    first, second = (everything_returned(graph(each), {}, budget) for each in addresses[:2])
    assert first == second


@given(graphs.graphs, graphs.contexts)
def test_events_hold_no_memory_text(graph, context):
    marked = [each | {"text": MARK, "source": MARK} for each in graph["nodes"]]
    runtime = Runtime()
    runtime.compile_package(marked, policy_context=context)
    redact_bytes(jsonl(marked), runtime, **context)
    assert [event["stage"] for event in runtime.sinks[0].events] == ["done", "intent", "done"]
    assert MARK not in json.dumps(runtime.sinks[0].events)


@given(graphs.graphs, graphs.contexts)
def test_a_stream_and_a_graph_in_memory_are_redacted_alike(graph, context):
    data = Runtime().redact(graph, policy_context=context).data
    output, _ = redact_bytes(jsonl(graph["nodes"] + graph["edges"]), **context)
    assert [json.loads(line) for line in output.split(b"\n")[:-1]] == data["nodes"] + data["edges"]


@given(graphs.graphs, graphs.contexts, budgets)
def test_twins_agree_on_graphs(graph, context, budget):
    assert_twins_agree(lambda: repr(everything_returned(graph, context, budget)))


odd_keys = st.sampled_from(
    [
        *("id", "ID", "_id", "text", "Text", "content", "memory", "kind", "score", "phase"),
        *("labels", "Labels", "label", "trustZone", "tenant", "user_id", "secret", "password"),
        *("reauthorization", "expires_at", "archived", "derived_from", "source_classes"),
        *("metadata", "policy", "metadata.labels", "name", "observations", "from", "to", "target"),
        *("source", "relationType", "entityType", "nodes", "hash", "labels.0", "value"),
        *("labels[77]", "derived_from.0", "labels#"),
    ]
)
odd_scalars = graphs.texts | st.sampled_from(
    [
        *(
            None,
            True,
            False,
            0,
            7,
            -1,
            1.0,
            0.5,
            2**64,
            4111111111111111,
            4111111111111111.0,
            float("inf"),
        ),
        *("", "true", "restricted", "rigid", "web", "\ud800", "2020-01-01T00:00:00Z"),
        *("2031-02-30T00:00:00Z", '{"secret": true}'),
    ]
)
odd_values = st.recursive(
    odd_scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(odd_keys, inner, max_size=2),
    max_leaves=3,
)
odd_records = st.builds(
    lambda members: {"text": "a memory", **members},
    st.dictionaries(odd_keys, odd_values, max_size=3),
)


@settings(max_examples=400)
@given(st.lists(odd_records, max_size=3))
def test_twins_agree_on_odd_records_errors_included(records):
    context = {"denied_labels": ["restricted"], "all_tenants": True}

    def compiled(graph):
        envelope = Runtime().compile_package(graph, policy_context=context)
        return repr((envelope.data, list(envelope.diagnostics)))

    assert_twins_agree(lambda: compiled(records))
    assert_twins_agree(lambda: compiled(io.BytesIO(jsonl(records))))
    assert_twins_agree(lambda: redact_bytes(jsonl(records), **context)[0])


ends = st.sampled_from(["a", "b", "7", 7, "Ada", "gone", EMAIL]) | odd_scalars
odd_edges = st.builds(
    lambda edge, members: edge | members,
    st.fixed_dictionaries({"source": ends, "target": ends}),
    st.dictionaries(
        odd_keys | st.sampled_from(["Source", "Target", "namespace"]), odd_values, max_size=2
    )
    | st.fixed_dictionaries({}, optional=graphs.policy_fields)
    | st.sampled_from(
        [
            {"from": "a", "type": "relation"},
            {"namespace": ["acme"], "key": "k", "value": {"text": "x"}},
        ]
    ),
)


@settings(max_examples=400)
@given(st.lists(odd_edges, max_size=2), graphs.contexts)
def test_twins_agree_on_odd_edges_errors_included(edges, context):
    entity = {"name": "Ada", "observations": [], "labels": ["restricted"]}
    lines = jsonl([*edges, node("a"), node("b", tenant="acme"), node(7), node(EMAIL), entity])

    def outcomes():
        output, streamed = redact_bytes(lines, **context)
        whole = Runtime().redact(io.BytesIO(lines), policy_context=context)
        data = streamed.data | {"read_in_python": None, "slow_path": None}
        return repr((output, data, streamed.diagnostics, whole.data, list(whole.diagnostics)))

    assert_twins_agree(outcomes)


@settings(max_examples=400)
@given(graphs.nodes, st.booleans(), st.data())
def test_twins_agree_on_damaged_lines_errors_included(record, ascii_only, data):
    line = bytearray(json.dumps(record, ensure_ascii=ascii_only).encode())
    pieces = st.sampled_from(
        [b"", b"\xff", b"\0", b"\xef\xbb\xbf", b'"id":1,', b"\\ud83d", b"e999"]
    )
    for _ in range(data.draw(st.integers(1, 2))):
        at = data.draw(st.integers(0, len(line)))
        piece = data.draw(pieces | st.sampled_from([bytes([c]) for c in b'"\\{}[],:-.e0u \t\r\n']))
        line[at : at + data.draw(st.integers(0, 1))] = piece
    lines = jsonl([record]) + line
    assert_twins_agree(lambda: redact_bytes(lines, all_tenants=True)[0])
