"""`plan_activation` for the best 20 of many nodes, beside a plain loop with the same result."""

import gc
import heapq
import sys
from collections import deque
from itertools import chain
from operator import itemgetter

import orjson

from harness import race, ratio, report
from nodes import POLICY, make_nodes
from phase_memory import MemoryGraph, Runtime, _kernels

TOP = 20


def plain_loop(nodes: list[dict], policy: dict) -> tuple[list, list]:
    """It knows the nodes' exact layout, and neither checks, scrubs nor audits."""
    required, denied = set(policy["required_labels"]), set(policy["denied_labels"])
    zone, secrets = policy["trust_zone"], policy["secrets_allowed"]
    approved = {None, *policy["approved_reauthorizations"]}
    allowed, diagnostics = [], []
    for node in nodes:
        labels, reasons = node["labels"], []
        if not required.issubset(labels):
            reasons.append("missing_required_label")
        if not denied.isdisjoint(labels):
            reasons.append("denied_label")
        if node["trust_zone"] != zone:
            reasons.append("trust_zone")
        if node["secret"] and not secrets:
            reasons.append("secret")
        if node.get("reauthorization") not in approved:
            reasons.append("reauthorization_required")
        if not reasons:
            allowed.append(node)
            continue
        record = {
            "id": node["id"],
            "kind": node["kind"],
            "text": "[REDACTED]",
            "labels": "[REDACTED]",
            "trust_zone": "[REDACTED]",
            "metadata": "[REDACTED]",
            "reasons": reasons,
        }
        diagnostics.append(
            {
                "code": "activation_policy_denied",
                "node_id": node["id"],
                "reasons": reasons,
                "record": record,
            }
        )
    return heapq.nlargest(TOP, allowed, key=itemgetter("score")), diagnostics


def ours(runtime: Runtime, graph: object, *, read: bool = True) -> tuple[list, list]:
    envelope = runtime.plan_activation(graph, max_items=TOP, policy_context=POLICY)
    return envelope.data["selected"], list(envelope.diagnostics) if read else []


def measure(count: int) -> dict[str, float]:
    nodes = [orjson.loads(orjson.dumps(node)) for node in make_nodes(count)]
    runtime, graph = Runtime(), MemoryGraph(nodes)
    if ours(runtime, nodes) != plain_loop(nodes, POLICY):
        sys.exit("the plain loop gives another result")
    contenders = {
        "plain loop": lambda: plain_loop(nodes, POLICY),
        "list, diagnostics read": lambda: ours(runtime, nodes),
        "list, diagnostics unread": lambda: ours(runtime, nodes, read=False),
        "MemoryGraph, diagnostics read": lambda: ours(runtime, graph),
        "MemoryGraph, diagnostics unread": lambda: ours(runtime, graph, read=False),
        "MemoryGraph, built and called once": lambda: ours(runtime, MemoryGraph(nodes), read=False),
        "visiting the dicts": lambda: deque(chain.from_iterable(map(dict.items, nodes)), 0),
        "an empty call": lambda: ours(runtime, []),
    }
    # Where a full collection happens to fall would otherwise decide the race.
    seconds = race(contenders, max(7, 5000 // count), prepare=lambda _: count > 50 and gc.collect())
    with _kernels.using("python"):
        pure = Runtime()
        seconds |= race({"list, diagnostics read, Python twin": lambda: ours(pure, nodes)}, 2)
    return seconds


def main(count: int) -> None:
    seconds = measure(count)
    report(f"plan_activation: the best {TOP} of {count:,} nodes", seconds, count, "nodes")
    large = count >= 100_000
    ratio(seconds, "list, diagnostics read", ["plain loop"], 1.5 if large else None)
    ratio(seconds, "MemoryGraph, diagnostics unread", ["plain loop"], 20 if large else None)


if __name__ == "__main__":
    main(50)
    main(100_000)
