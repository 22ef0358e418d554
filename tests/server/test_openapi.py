"""Schemathesis makes requests from the OpenAPI document, and holds each answer to it."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis.strategies import one_of
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from phase_memory.server.api import OPERATIONS
from service import bearer, clients, in_thread, workspace
from support import EMAIL, node

EXAMPLES = int(os.environ.get("API_EXAMPLES", 8))
CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    tables = "[server]\nrequests_per_minute = 1_000_000\n" + clients()
    with in_thread(workspace(tmp_path_factory.mktemp("openapi"), tables)) as service:
        nodes = [node("a", f"Write to {EMAIL}"), node("b", labels=["restricted"]), node("c")]
        service.data("ops", "import", nodes=nodes, graph_id="g")
        (service.action,) = service.data("ops", "forget", graph_id="g", node_id="c")["pending"]
        yield service


@pytest.fixture(scope="module")
def document(service):
    return schemathesis.openapi.from_url(f"{service.url}/openapi.json")


@pytest.mark.parametrize("path", [*OPERATIONS, "reveal", "conceal"])
def test_no_request_causes_a_server_error_or_an_undescribed_answer(service, document, path):
    operation = document[f"/v1/{path}"]["POST"]
    known = {"graph_id": "g", "node_id": "a", "action": service.action, "policy_context": None}

    @settings(max_examples=EXAMPLES, suppress_health_check=[*HealthCheck])
    @given(one_of(operation.as_strategy(mode) for mode in schemathesis.GenerationMode))
    def send(case):
        case.call_and_validate(headers=bearer("ops"), checks=CHECKS)
        if isinstance(case.body, dict):  # again with names that exist, to get past "not found"
            case.body |= {name: known[name] for name in case.body if name in known}
            case.call_and_validate(headers=bearer("ops"), checks=CHECKS)

    send()


def test_an_import_that_is_repeated_fits_the_document(document):
    body = {"nodes": [node("a")], "graph_id": "once", "once": "first"}
    case = document["/v1/import"]["POST"].Case(body=body, media_type="application/json")
    case.call_and_validate(headers=bearer("ops"), checks=CHECKS)
    assert case.call_and_validate(headers=bearer("ops"), checks=CHECKS).json()["data"]["repeated"]
