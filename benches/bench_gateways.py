"""Governing nodes through the Cedar and OPA gateways, beside asking each engine about every node.

Every contender ends with the ids of the withheld nodes; ours also selects, scrubs and audits. The
policy context withholds nothing, so the engine decides every class.
"""

import sys
from contextlib import closing
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import cedarpy
import orjson

from harness import race, ratio, report
from nodes import make_nodes
from phase_memory import MemoryGraph, Runtime
from phase_memory_cedar import CedarGateway
from phase_memory_opa import OpaGateway

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "plugins/tests")]
from one_policy import CEDAR, REGO, WIDE_OPEN
from servers import OpaServer, find_opa

FIELDS = ("labels", "trust_zone", "secret", "reauthorization")

# The same policy in the form that OPA runs fastest over all nodes: no `with`, and no function.
ALL_NODES_REGO = """
permitted contains node.id if {
    some node in input.nodes
    "project-local" in node.labels
    not "restricted" in node.labels
    node.trust_zone == "local"
    not node.secret
    node.reauthorization in {null, "legal"}
}
"""


def ours(runtime: Runtime, graph: object) -> list[str]:
    envelope = runtime.plan_activation(graph, max_items=20, policy_context=WIDE_OPEN)
    return [diagnostic["node_id"] for diagnostic in envelope.diagnostics]


def cedar_questions(nodes: list[dict]) -> tuple[list[dict], cedarpy.Entities]:
    asker = {
        "principal": {"type": "Actor", "id": "agent"},
        "action": {"type": "Action", "id": "node.read"},
    }
    uids = [{"type": "NodeClass", "id": node["id"]} for node in nodes]
    entities = [
        {"uid": uid, "attrs": {name: node[name] for name in FIELDS if name in node}, "parents": []}
        for uid, node in zip(uids, nodes, strict=True)
    ]
    parsed = cedarpy.Entities.from_json_str(orjson.dumps(entities).decode())
    return [asker | {"resource": uid} for uid in uids], parsed


def cedar_per_node(policies: object, requests: list[dict], entities: object) -> list[str]:
    results = zip(requests, cedarpy.is_authorized_batch(requests, policies, entities), strict=True)
    return [request["resource"]["id"] for request, result in results if not result.allowed]


def opa_all_nodes(connection: HTTPConnection, nodes: list[dict]) -> list[str]:
    sent = [{name: node.get(name) for name in ("id", *FIELDS)} for node in nodes]
    body = orjson.dumps({"input": {"nodes": sent}})
    connection.request("POST", "/v1/data/phase_memory/permitted", body)
    permitted = set(orjson.loads(connection.getresponse().read())["result"])
    return [node["id"] for node in nodes if node["id"] not in permitted]


def agree(contenders: dict) -> list[str]:
    first, *others = (work() for work in contenders.values())
    if any(other != first for other in others):
        sys.exit("the contenders withhold different nodes")
    return first


def changed(policy: str) -> str:
    return policy.replace('"restricted"', '"team-1"')


def bench_cedar(nodes: list[dict], folder: Path, rounds: int, target: int | None) -> None:
    file, edits = folder / "policy.cedar", count()
    file.write_text(CEDAR)
    runtime, graph = Runtime(gateway=CedarGateway(file)), MemoryGraph(nodes)
    policies, parsed = cedarpy.PolicySet.from_str(CEDAR), cedar_questions(nodes)
    contenders = {
        "cedarpy per node": lambda: cedar_per_node(policies, *cedar_questions(nodes)),
        "cedarpy, entities parsed before": lambda: cedar_per_node(policies, *parsed),
        "list, file just changed": lambda: ours(runtime, nodes),
        "MemoryGraph, file just changed": lambda: ours(runtime, graph),
        "list": lambda: ours(runtime, nodes),
        "MemoryGraph": lambda: ours(runtime, graph),
    }

    def edit(name: str) -> None:
        if "changed" in name:
            file.write_text(f"{CEDAR}// edit {next(edits)}")

    before = agree(contenders)
    seconds = race(contenders, rounds, edit)
    report(f"Cedar: {len(nodes):,} nodes", seconds, len(nodes), "nodes")
    for variant in ("", ", file just changed"):
        ratio(seconds, f"list{variant}", ["cedarpy per node"], target)
        ratio(seconds, f"MemoryGraph{variant}", ["cedarpy, entities parsed before"], None)
    file.write_text(changed(CEDAR))
    expected = cedar_per_node(changed(CEDAR), *parsed)
    if ours(runtime, graph) != expected or expected == before:
        sys.exit("a decision outlived its policy")


def bench_opa(nodes: list[dict], opa: OpaServer, rounds: int, target: int | None) -> None:
    opa.replace_policy(REGO + ALL_NODES_REGO)
    runtime, graph = Runtime(gateway=OpaGateway(opa.url, timeout=60)), MemoryGraph(nodes)
    with runtime, closing(HTTPConnection("127.0.0.1", opa.port)) as connection:
        contenders = {
            "one query over all nodes": lambda: opa_all_nodes(connection, nodes),
            "list": lambda: ours(runtime, nodes),
            "MemoryGraph": lambda: ours(runtime, graph),
        }
        before = agree(contenders)
        seconds = race(contenders, rounds)
        report(f"OPA: {len(nodes):,} nodes", seconds, len(nodes), "nodes")
        for name in ("list", "MemoryGraph"):
            ratio(seconds, name, ["one query over all nodes"], target)
        opa.replace_policy(changed(REGO + ALL_NODES_REGO))
        if agree(contenders) == before:
            sys.exit("a decision outlived its policy")


def main(size: int, rounds: int, target: int | None) -> None:
    nodes = [orjson.loads(orjson.dumps(node)) for node in make_nodes(size)]
    with TemporaryDirectory() as folder:
        bench_cedar(nodes, Path(folder), rounds, target)
        if not find_opa():
            print("\nOPA is not installed; .ci/install-plugin-tools adds it")
            return
        opa = OpaServer(Path(folder) / "opa", REGO, ["--log-level=error"])
        opa.start()
        try:
            bench_opa(nodes, opa, rounds, target)
        finally:
            opa.stop()


if __name__ == "__main__":
    main(50, rounds=30, target=None)
    main(100_000, rounds=5, target=10)
