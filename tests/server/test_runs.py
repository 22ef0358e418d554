import re

import pytest

from service import SCOPES, bearer, clients, events, in_thread, refusal, workspace
from support import EMAIL, node

PAGE = "https://shop.example/reviews"
TWIN = {"Authorization": "Bearer " + "tw1n" * 5}
TABLES = f"""{clients(SCOPES)}
[[server.clients]]
token = "{"tw1n" * 5}"
actor = "agent:acme"
tenant = "globex"
"""
ALLOW = '"agent:acme" = ["value.reveal"]\n"agent:other" = ["value.reveal"]'


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with in_thread(workspace(tmp_path_factory.mktemp("runs"), TABLES, ALLOW)) as service:
        yield service


def waits(service, headers, id, run):
    body = {"nodes": [node(id, f"Memory {id}")], "graph_id": "g", "agent_run": run}
    return bool(service.post("/v1/import", json=body, headers=headers).json()["data"]["pending"])


def shown(service, who, run):
    nodes = [node("a", f"Write to {EMAIL}")]
    text = service.data(who, "compile", nodes=nodes, agent_run=run)["text"]
    return re.search(r"\[REDACTED:email:\w+]", text)[0]


def test_a_run_that_has_read_a_page_stays_untrusted(service):
    own = bearer("agent:acme")
    assert not waits(service, own, "before", {"id": "t1"})
    assert waits(service, own, "with", {"id": "t1", "untrusted": [PAGE]})
    assert waits(service, own, "later", {"id": "t1"})
    assert events(service.folder)[-1]["details"]["run"] == "agent:acme/acme/t1"
    assert not waits(service, own, "another", {"id": "t2"})
    assert not waits(service, own, "outside", None)


def test_no_credential_can_mark_anothers_run(service):
    for at, other in enumerate((bearer("agent:other"), bearer("ops"), TWIN)):
        for id in ("t3", "acme/t3", "agent:acme/acme/t3", "../../agent:acme/acme/t3"):
            assert waits(service, other, f"theirs {at} {id}", {"id": id, "untrusted": [PAGE]})
    assert not waits(service, bearer("agent:acme"), "ours", {"id": "t3"})


def test_a_run_reveals_what_it_was_shown_and_to_its_own_credential_alone(service):
    run = {"id": "t4"}
    body = {"value": {"to": shown(service, "agent:acme", run)}, "agent_run": run}
    for other in (bearer("agent:other"), bearer("ops"), TWIN):
        for id in ("t4", "agent:acme/acme/t4"):
            answer = service.post(
                "/v1/reveal", json=body | {"agent_run": {"id": id}}, headers=other
            )
            assert refusal(answer) == (400, "invalid_input")
    assert service.send_as("agent:acme", "reveal", **body).json() == {"value": {"to": EMAIL}}
    event = events(service.folder)[-1]
    assert (event["actor"], event["details"]["revealed"]) == ("agent:acme", {"email": 1})
    echo = {"value": {"to": EMAIL}, "agent_run": run}
    assert service.send_as("agent:acme", "conceal", **echo).json()["value"] == body["value"]
    assert service.send_as("agent:other", "conceal", **echo).json()["value"] == echo["value"]


@pytest.mark.parametrize(
    ("who", "untrusted", "code"),
    [("agent:globex", [], "gateway_denied"), ("agent:acme", [PAGE], "untrusted_run")],
)
def test_a_reveal_needs_the_gateway_and_a_trusted_run(service, who, untrusted, code):
    value = {"to": shown(service, who, {"id": "t5"})}
    answer = service.send_as(
        who, "reveal", value=value, agent_run={"id": "t5", "untrusted": untrusted}
    )
    assert refusal(answer) == (403, code)
