"""One whole recall of 50 candidates, beside cedarpy, Hyperscan and structlog glued by hand."""

import heapq
import io
import sys
import tempfile
from operator import itemgetter
from pathlib import Path

import cedarpy
import orjson
import structlog
from blake3 import blake3

import phase_memory
from harness import race, ratio, report
from nodes import POLICY, make_nodes, with_addresses
from phase_memory import Runtime
from phase_memory.adapters.jsonl_sink import JsonlSink
from scrub_peers import hyperscan

TOP = 20
CEDAR = """
permit (principal, action, resource) when {
    resource.labels.contains("project-local") && !resource.labels.contains("restricted") &&
    resource.trust_zone == "local" && !resource.secret && !(resource has reauthorization)
};
"""
POLICY_FIELDS = ("labels", "trust_zone", "secret", "reauthorization")


def glued():
    """It scrubs the text alone, and neither checks the nodes nor counts tokens."""
    policies, scrub_many = cedarpy.PolicySet.from_str(CEDAR), hyperscan()
    asker = {"principal": {"type": "Actor", "id": "a"}, "action": {"type": "Action", "id": "read"}}
    log = structlog.wrap_logger(
        structlog.BytesLogger(io.BytesIO()),
        [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer(orjson.dumps)],
    ).bind()

    def recall(nodes):
        uids = [{"type": "Node", "id": node["id"]} for node in nodes]
        entities = [
            {"uid": uid, "attrs": {k: node[k] for k in POLICY_FIELDS if k in node}, "parents": []}
            for uid, node in zip(uids, nodes, strict=True)
        ]
        requests = [asker | {"resource": uid} for uid in uids]
        answers = cedarpy.is_authorized_batch(requests, policies, orjson.dumps(entities).decode())
        allowed = [node for node, answer in zip(nodes, answers, strict=True) if answer.allowed]
        best = heapq.nlargest(TOP, allowed, key=itemgetter("score"))
        texts = scrub_many([node["text"] for node in best])
        selected = [node | {"text": text} for node, text in zip(best, texts, strict=True)]
        receipt = [
            {"id": node["id"], "digest": blake3(node["text"].encode(), key=bytes(32)).hexdigest()}
            for node in selected
        ]
        log.info("recall", selected=receipt, withheld=len(nodes) - len(allowed))
        return selected

    return recall


def governed(runtime):
    def recall(nodes):
        envelope = runtime.plan_activation(nodes, max_items=TOP, policy_context=POLICY)
        return envelope.data["selected"]

    return recall


def scrub_and_hash(nodes):
    texts = phase_memory.scrub_many([node["text"] for node in nodes[:TOP]])
    return [blake3(text.encode(), key=bytes(32)).hexdigest() for text in texts]


def measure(folder: Path, recalls: int = 200) -> dict[str, float]:
    """Seconds for one recall. Each has other candidates, nearly all of a class of their own."""
    nodes = list(with_addresses(make_nodes(50 * recalls)))
    batches = [nodes[at : at + 50] for at in range(0, len(nodes), 50)]
    sink = JsonlSink(folder / "log" / "events.jsonl", signing_key_file=folder / "signing.key")
    with Runtime(sinks=[sink]) as durable:
        recallers = {"glued": glued(), "ours": governed(Runtime()), "durable": governed(durable)}
        if list(map(recallers["glued"], batches)) != list(map(recallers["ours"], batches)):
            sys.exit("the peer selects something else")
        recallers["texts"] = scrub_and_hash
        seconds = race({n: lambda r=r: list(map(r, batches)) for n, r in recallers.items()})
    return {name: taken / recalls for name, taken in seconds.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        timed = measure(Path(scratch))
    report("One recall of 50 candidates", timed, 1, "recalls")
    ratio(timed, "ours", ["glued"], 10)
