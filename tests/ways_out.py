"""Checks one way of reading memory, and its receipt, against the read rule in `oracle.py`."""

import json
import re
from collections import Counter
from uuid import NAMESPACE_OID, uuid5

from hypothesis import strategies as st

import graphs
from oracle import is_in_scope, is_visible
from phase_memory import Runtime
from phase_memory.config.plugins import activate
from phase_memory.digest import Key
from support import EMAIL

RECEIPT = {"selected", "allowed", "withheld", "withheld_by_reason", "out_of_scope", "inactive"}
RECEIPT |= {"unmatched", "over_budget", "tokens", "scrubbed", "query_digest", "compiled_digest"}
lives = st.sampled_from(
    [{}, {}, {}, {}, {"archived": True}, {"expires_at": "2001-01-01T00:00:00Z"}]
)
memories = st.lists(
    st.builds(
        lambda node, life, metadata: (
            node | life | {"text": f"<{node['id']}> wrote to {EMAIL}", "metadata": metadata}
        ),
        graphs.nodes,
        lives,
        st.sampled_from([{}, {}, {}, {"note": "takes INSULIN"}, {"note": "insulins"}]),
    ),
    max_size=8,
    unique_by=lambda node: node["id"],
)


class Plugin:
    """Does in its own way what the rules of `classifiers` do."""

    def classify(self, memories):
        return [
            ["a"]
            + ["Restricted"] * ("INSULIN" in str(each.record) or "n1" in (each.id, *each.aliases))
            for each in memories
        ]


def matches():
    """Every memory gets the label that some contexts require, which must let none in."""
    rules = [
        ("a", "terms", "wrote"),
        ("restricted", "terms", "insulin"),
        ("restricted", "ids", "n1*"),
        ("restricted", "ids", str(uuid5(NAMESPACE_OID, "n1"))),  # as mem0's tests call it
    ]
    return [activate("classifiers", "match", {"label": x, by: [what]}) for x, by, what in rules]


classifiers = st.sampled_from([list, list, matches, matches, lambda: [Plugin()]])


def as_classified(node):
    is_restricted = node["id"] == "n1" or node["metadata"] == {"note": "takes INSULIN"}
    return node | {"classified_as": ["a", "restricted"] if is_restricted else ["a"]}


def everything(nodes, context, node):
    return nodes


def in_scope(nodes, context, node):
    """A store never reads another tenant's rows."""
    return [each for each in nodes if is_in_scope(each.get("tenant"), context)]


def in_its_namespace(nodes, context, node):
    return [each for each in nodes if each.get("tenant") == node.get("tenant")]


def check(read, at_hand, only_active, nodes, context, *, has_receipt, classifiers=None):
    # The wrappers' tests pass no classifiers, so use the rules whenever a memory has a note.
    classifiers = classifiers or (matches if any(node["metadata"] for node in nodes) else list)
    runtime = Runtime(classifiers=classifiers())
    output = str(read(runtime, nodes, context))
    nodes = [*map(as_classified, nodes)] if runtime.classifiers else nodes
    expected = {
        node["id"]
        for node in nodes
        if is_visible(node, at_hand(nodes, context, node), context)
        if not (only_active and node.keys() & {"archived", "expires_at"})
    }
    assert set(re.findall(r"(?:<|&lt;)(n\d)>", output)) == expected
    assert EMAIL not in output and "wrote to" not in json.dumps(runtime.sinks[0].events)
    receipts = [e["details"] for e in runtime.sinks[0].events if "selected" in e["details"]]
    assert all(each.keys() >= RECEIPT for each in receipts)
    if has_receipt:
        selected = {each["id"]: each["digest"] for r in receipts for each in r["selected"]}
        texts = [f"<{id}> wrote to [REDACTED:email]" for id in expected]
        if has_receipt == "entities":
            texts = [f"{id}\n- {text}" for id, text in zip(expected, texts, strict=True)]
        assert Counter(selected.values()) == Counter(Key.fixed().text_digests(texts))
        counted = sum(r["scrubbed"].get("email", 0) for r in receipts)
        assert counted == sum(len(r["selected"]) for r in receipts)
