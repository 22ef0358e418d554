"""Every way out is held to the one oracle of the read rule, and so is its receipt.

Each way stores the nodes in its own fashion, reads them all, and says which of them it can look up
as a source of a given node.
"""

import io
from functools import partial
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings

import wrapping  # noqa: F401 - turns telemetry off

# isort: split
from langgraph.store.memory import InMemoryStore

import graphs
from dict_backend import DictBackend
from example_backend import FolderBackend
from oracle import is_in_scope
from phase_memory import MemoryGraph, NotFound, Runtime
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.integrations.mcp import MemoryTools
from phase_memory.ports import Item, Ref
from stores import EVERYONE
from support import jsonl, redact_bytes
from ways_out import check, classifiers, everything, in_its_namespace, in_scope, memories


def recall(prepare, runtime, nodes, context):
    return runtime.compile_package(prepare(nodes), policy_context=context).data


def stream(runtime, nodes, context):
    return redact_bytes(jsonl(nodes), runtime, **context)[0].decode()


def batches(runtime, nodes, context):
    lines, written = [jsonl([node]) for node in nodes], []

    def job(redactor):
        wanted = {id for line in lines for id in redactor.survey(line)[1]}
        redactor = redactor.knowing(link for line in lines for link in redactor.find(line, wanted))
        written.extend(map(redactor, lines))
        return [each.totals for each in written]

    runtime.redact_job(job, policy_context=context)
    return [each.lines for each in written]


def stored(read):
    def way(runtime, nodes, context):
        runtime.import_graph(nodes, "g", **EVERYONE)
        return read(runtime, nodes, {"policy_context": context})

    return way


def each_node(runtime, nodes, caller):
    found = []
    for node in nodes:
        try:
            found.append(runtime.read_node("g", node["id"], **caller).data["node"])
        except NotFound:
            assert not is_in_scope(node.get("tenant"), caller["policy_context"])
    return found


def explained(runtime, nodes, caller):
    nodes = in_scope(nodes, caller["policy_context"], None)
    found = [runtime.explain_node("g", node["id"], **caller).data for node in nodes]
    return [f"<{each['node_id']}>" for each in found if each["recallable"]]


def review_diffs(runtime, nodes, caller):
    diffs = []
    for node in in_scope(nodes, caller["policy_context"], None):
        runtime.import_profile(
            {"id": "p", "review": {"required": ["refresh"]}}, approval_marker="m"
        )
        owner = {"policy_context": {"tenant": node.get("tenant")}}
        (action,) = runtime.refresh("g", node["id"], **owner).data["actions"]
        reader = {"policy_context": caller["policy_context"]}
        if node.get("tenant") is None and reader["policy_context"].get("tenant"):
            diffs.append(runtime.read_node("g", node["id"], **reader).data)  # not theirs to review
        else:
            diffs.append(runtime.show_review(action, **reader).data)
    return diffs


def mcp(tool, **arguments):
    def way(runtime, nodes, context):
        entities = [
            {k: v for k, v in node.items() if k != "text"}
            | {"name": node["id"], "entityType": "note", "observations": [node["text"]]}
            for node in nodes
        ]
        runtime.import_graph(entities, "g", **EVERYONE)
        return MemoryTools(runtime, "g", policy_context=context).call(tool, arguments).text

    return way


def langgraph(read):
    def way(runtime, nodes, context):
        inner, places = InMemoryStore(), []
        for node in nodes:
            places.append((("of", node["tenant"]) if node.get("tenant") else ("all",), node["id"]))
            inner.put(*places[-1], node)
        store = GovernedStore(inner, runtime, context, tenant_position=1, shared=[("all",)])
        return [item.value for item in read(store, places) if item]

    return way


def operator(read):
    """The commands on a backend, whose items lie as LangGraph's do."""

    def way(runtime, nodes, context):
        backend = DictBackend()
        for node in nodes:
            tenant = node.get("tenant")
            backend.items[Ref(node["id"], tenant, ("of", tenant or "all"))] = node
        runtime.govern(backend)
        return read(runtime, "notes", policy_context=context).data

    return way


def example_backend(runtime, nodes, context):
    with TemporaryDirectory() as folder:
        backend = FolderBackend(folder)
        backend.put([Item(Ref(node["id"], node.get("tenant")), node) for node in nodes])
        return [item.value for item in runtime.govern(backend, policy_context=context).search()]


# For each way: how it reads, what it has at hand, and whether it leaves out inactive nodes.
WAYS = {
    "list": (partial(recall, list), everything, True),
    "MemoryGraph": (partial(recall, MemoryGraph), everything, True),
    "file": (partial(recall, lambda nodes: io.BytesIO(jsonl(nodes))), everything, True),
    "redact": (lambda r, nodes, c: r.redact(nodes, policy_context=c).data, everything, False),
    "stream": (stream, everything, False),
    "batches": (batches, everything, False),
    "stored": (stored(lambda r, _, caller: r.compile_package("g", **caller).data), in_scope, True),
    "export": (stored(lambda r, _, caller: r.export_graph("g", **caller).data), in_scope, False),
    "read_node": (stored(each_node), in_scope, False),
    "explain_node": (stored(explained), in_scope, True),
    "show_review": (stored(review_diffs), in_scope, False),
    "mcp read_graph": (mcp("read_graph"), in_scope, True),
    "mcp search_nodes": (mcp("search_nodes", query="wrote"), in_scope, True),
    "mcp recall": (mcp("recall", query="wrote"), in_scope, True),
    "langgraph search": (langgraph(lambda s, _: s.search((), limit=99)), in_its_namespace, True),
    "backend recall": (operator(Runtime.compile_package), in_its_namespace, True),
    "backend export": (operator(Runtime.export_graph), in_its_namespace, False),
    "langgraph get": (langgraph(lambda s, at: [s.get(*p) for p in at]), in_its_namespace, True),
}


@pytest.mark.parametrize("way", WAYS)
@settings(max_examples=80)
@given(memories, graphs.contexts, classifiers)
def test_exactly_what_the_oracle_allows_goes_out_and_is_in_the_receipt(way, nodes, context, rules):
    is_export = way.endswith(("redact", "stream", "batches", "export", "review", "explain_node"))
    has_receipt = "entities" if way.startswith("mcp") else not is_export
    check(*WAYS[way], nodes, context, has_receipt=has_receipt, classifiers=rules)


@settings(max_examples=100)
@given(memories, graphs.contexts, classifiers)
def test_exactly_what_the_oracle_allows_leaves_the_example_backend(nodes, context, rules):
    """Its keys are unique only within a tenant, so no node can name another tenant's."""
    owners = {node["id"]: node.get("tenant") for node in nodes}

    def is_possible(node):
        sources = [*node.get("derived_from", ()), *node.get("source_classes", ())]
        return all(owners.get(id) in (None, node.get("tenant")) for id in sources)

    nodes = [*filter(is_possible, nodes)]
    check(example_backend, everything, True, nodes, context, has_receipt=True, classifiers=rules)
