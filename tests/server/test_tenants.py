"""Every route against every kind of credential, under a gateway that allows everything."""

import re
from itertools import product
from unittest.mock import patch

import pytest
from fastapi.routing import iter_route_contexts

from phase_memory.changes.proposals import OPERATIONS as KINDS
from service import Issuer, Service, bearer, clients, in_thread, token_of, workspace
from support import node

MARK = "zq7globex"
GLOBEX = {"actor": f"agent:{MARK}", "policy_context": {"tenant": "globex"}}
PUBLIC = {"/healthz", "/openapi.json", "/login", "/static/pages.css", "/static/icon.svg"}
TABLES = f"""
[server]
metrics_token = "{token_of("scraper")}"
requests_per_minute = 100_000
[server.proxy]
header = "X-User"
addresses = ["127.0.0.1"]
tenant = "acme"
{clients()}
"""
WIDER = [
    {},
    {"policy_context": {"tenant": "globex"}},
    {"policy_context": {"tenant": None, "all_tenants": True}},
    {"raw": True},
]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Issuer() as issuer:
        config = workspace(
            tmp_path_factory.mktemp("tenants"), TABLES + issuer.table(), '"*" = ["*"]'
        )
        with in_thread(config, "ops") as service:
            runtime, service.issuer = service.runtime, issuer
            theirs = [
                node(id, f"{id} Falcon {MARK}", labels=[MARK]) for id in ("a", "b", "c", MARK)
            ]
            for graph in ("memory", MARK):
                with runtime.agent_run("theirs"):
                    runtime.import_graph(theirs, graph, **GLOBEX)
            runtime.import_graph([node("ours")], "memory", policy_context={"tenant": "acme"})
            runtime.compile_package("memory", **GLOBEX)
            (service.action,) = runtime.request_delete("memory", "c", **GLOBEX).data["actions"]
            yield service


@pytest.fixture(scope="module", autouse=True)
def room_for_strangers():
    """Each route must refuse them for want of a credential, and not for their rate."""
    with patch("phase_memory.server.credentials._UNAUTHORIZED_PER_MINUTE", 10**6):
        yield


def headers_of(service, kind):
    if kind == "link":
        with Service(service.url) as browser:
            cookie = browser.get(service.app.state.link.path).headers["Set-Cookie"]
        return {"Cookie": cookie.partition(";")[0]}
    return {
        "token": bearer("agent:acme"),
        "oidc": service.issuer.bearer(org="acme"),
        "proxy": {"X-User": "dana"},
        "token for any tenant": bearer("ops"),
        "none": {},
        "wrong token": bearer("nobody"),
        "expired oidc": service.issuer.bearer(exp=1),
        "wrong cookie": {"Cookie": "phase-memory=1"},
        "metrics token": bearer("scraper"),
    }[kind]


def requests_to_every_route(service, headers, **changed):
    """Each route of the API and MCP, aimed at the other tenant's memories in each way."""
    document = service.app.openapi()
    values = {
        "graph": "memory",
        "graph_id": "memory",
        "node_id": "a",
        "node_ids": ["a", "b"],
        "action": service.action,
        "actions": [service.action],
        "approved": True,
        "profile": {"id": "lax", "review": {"required": []}},
        "add": ["x"],
        "settled": True,
        "value": {},
        "agent_run": {"id": "r"},
        "changes": True,
        "nodes": [node("new")],
        "run": "theirs",
        "tenant": "globex",
        "mentions": ["Falcon"],
        "action_id": service.action["id"],
        **changed,
    }
    for path, methods in document["paths"].items():
        if not path.startswith("/v1/"):
            continue
        schema = methods["post"]["requestBody"]["content"]["application/json"]["schema"]
        fields = document["components"]["schemas"][schema["$ref"].split("/")[-1]]["properties"]
        body = {name: values[name] for name in fields if name in values}
        if "graph" in body:
            del body["nodes"]
        others = [{"action": service.action["id"]}] if "action" in body else []
        for action in (service.action | {"tenant": "acme", "kind": kind} for kind in KINDS):
            others += [{name: action} for name in ("action", "actions") if name in body]
        others += [{"tenant": "acme"}] if "mentions" in body else []
        for wider, named in product(WIDER, [{}, *others]):
            if wider.keys() <= fields.keys():
                yield path, service.post(path, json=body | wider | named, headers=headers)
    read = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    read["params"] = {"name": "recall", "arguments": {"query": "b"}}
    for named in ({}, {"Phase-Memory-Tenant": "globex"}):
        yield "/mcp", service.post("/mcp", json=read, headers=headers | named)
    yield "/metrics", service.get("/metrics", headers=headers)


def state_of_globex(runtime):
    return [
        runtime.export_graph("memory", raw=True, **GLOBEX).data["nodes"],
        runtime.list_reviews(settled=True, **GLOBEX).data,
        runtime.plan_profile(graph_id="memory", **GLOBEX).data,
    ]


@pytest.mark.parametrize("kind", ["none", "wrong token", "expired oidc", "wrong cookie"])
def test_no_route_answers_without_a_credential(service, kind):
    routes = [each for each in iter_route_contexts(service.app.routes) if each.path not in PUBLIC]
    assert {"/mcp", "/metrics", "/v1/compile"} < {each.path for each in routes}
    for route in routes:
        path = re.sub(r"\{.*?}", "a", route.path)
        for method in route.methods:
            answer = service.request(method, path, json={}, headers=headers_of(service, kind))
            assert answer.status_code == 401, (method, path)


def test_the_metrics_token_is_good_for_nothing_else(service):
    answers = requests_to_every_route(service, headers_of(service, "metrics token"))
    assert {path for path, answer in answers if answer.status_code != 401} == {"/metrics"}


@pytest.mark.parametrize("kind", ["token", "oidc", "proxy"])
def test_no_route_leads_from_one_tenant_to_another(service, kind):
    before = state_of_globex(service.runtime)
    for path, answer in requests_to_every_route(service, headers_of(service, kind)):
        assert answer.status_code in (200, 400, 403, 404), (path, answer.text)
        assert "is not known" not in answer.text and "is missing" not in answer.text, path
        assert MARK not in answer.text, path
    assert state_of_globex(service.runtime) == before


@pytest.mark.parametrize("kind", ["link", "token for any tenant"])
def test_the_same_requests_do_reach_it_with_a_credential_for_any_tenant(service, kind):
    """Last, since these change the other tenant's memories."""
    run = {"id": "r", "tenant": "globex"}
    answers = requests_to_every_route(service, headers_of(service, kind), agent_run=run)
    reached = {path for path, answer in answers if MARK in answer.text}
    assert {"/v1/export", "/v1/show", "/v1/graphs", "/v1/review/list"} <= reached
    assert "/v1/subject/export" in reached
