import re

import pytest

from service import SCOPES, bearer, clients, events, in_thread, refusal, workspace
from stores import of
from support import EMAIL, node

PAGE = "https://shop.example/reviews"
TWIN = {"Authorization": "Bearer " + "tw1n" * 5}
OTHERS = [(bearer("agent:other"), "acme"), (bearer("ops"), "acme"), (TWIN, "globex")]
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
    for at, (other, tenant) in enumerate(OTHERS):
        for id in ("t3", "acme/t3", "agent:acme/acme/t3", "../../agent:acme/acme/t3"):
            run = {"id": id, "tenant": tenant, "untrusted": [PAGE]}
            assert waits(service, other, f"theirs {at} {id}", run)
    assert not waits(service, bearer("agent:acme"), "ours", {"id": "t3"})


def test_a_run_reveals_what_it_was_shown_and_to_its_own_credential_alone(service):
    run = {"id": "t4"}
    body = {"value": {"to": shown(service, "agent:acme", run)}, "agent_run": run}
    for other, tenant in OTHERS:
        for id in ("t4", "agent:acme/acme/t4"):
            answer = service.post(
                "/v1/reveal", json=body | {"agent_run": {"id": id, "tenant": tenant}}, headers=other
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


def test_a_credential_for_any_tenant_keeps_the_tenants_runs_apart(service):
    def pending(tenant, id, **run):
        body = {"nodes": [node(id, f"Memory {id}")], "graph_id": "g", **of(tenant)}
        return service.data("ops", "import", **body, agent_run={"id": "t6", **run})["pending"]

    assert pending("acme", "first", untrusted=[PAGE]) and pending("acme", "second")
    assert not pending("globex", "third")

    value = shown(service, "ops", {"id": "t7", "tenant": "acme"})
    own, other = (
        service.send_as("ops", "reveal", value={"to": value}, agent_run={"id": "t7", "tenant": it})
        for it in ("acme", "globex")
    )
    assert own.json() == {"value": {"to": EMAIL}} and refusal(other) == (400, "invalid_input")


@pytest.mark.parametrize(
    ("who", "run", "scope"),
    [
        ("ops", {}, {}),
        ("ops", {"tenant": "globex"}, of("acme")),
        ("agent:acme", {"tenant": "globex"}, {}),
        ("agent:acme", {"tenant": ""}, {}),
    ],
)
def test_a_run_of_a_doubtful_tenant_is_refused(service, who, run, scope):
    answer = service.send_as(who, "activate", nodes=[], agent_run={"id": "t8", **run}, **scope)
    assert refusal(answer) == (400, "invalid_input") and "agent_run.tenant" in answer.text


def test_a_refused_request_still_marks_its_run(service):
    run = {"id": "t9", "untrusted": [PAGE]}
    answer = service.send_as("agent:acme", "export", graph_id="g", raw=True, agent_run=run)
    assert answer.status_code == 403
    assert waits(service, bearer("agent:acme"), "after a refusal", {"id": "t9"})


def test_a_caller_with_many_runs_pushes_out_only_its_own(service, monkeypatch):
    monkeypatch.setattr("phase_memory.pipeline.agent_run._MOST_RUNS", 20)
    callers = ("agent:acme", "agent:other")
    values = {who: {"to": shown(service, who, {"id": "old"})} for who in callers}
    for at in range(30):
        service.send_as("agent:other", "conceal", value={}, agent_run={"id": f"flood {at}"})
    answers = [
        service.send_as(who, "reveal", value=values[who], agent_run={"id": "old"})
        for who in callers
    ]
    assert [each.status_code for each in answers] == [200, 400]
