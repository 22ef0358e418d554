import inspect
import json
from itertools import product

import pytest

from phase_memory import Runtime
from phase_memory.changes.proposals import OPERATIONS as KINDS
from phase_memory.runtime import AsyncRuntime
from phase_memory.server.api import OPERATIONS
from service import bearer, clients, events, in_thread, refusal, workspace
from support import EMAIL, jsonl, node

NODES = [node("a", f"Write to {EMAIL}"), node("b", "Is leaving", labels=["restricted"])]
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with in_thread(workspace(tmp_path_factory.mktemp("api"))) as service:
        yield service


def post(service, path, content, who="ops"):
    return service.post(f"/v1/{path}", content=content, headers=bearer(who) | JSON)


def test_a_recall_answers_what_the_python_method_does_and_is_logged(service):
    answer = service.send_as("agent:acme", "compile", nodes=NODES, max_items=5).json()
    event = events(service.folder)[-1]
    bound = service.runtime.bind(actor="agent:acme", tenant="acme")
    own = json.loads(json.dumps(bound.compile_package(NODES, max_items=5).to_dict()))
    assert answer == own | {"operation_id": event["operation_id"]}
    assert "Write to [REDACTED:email]" in answer["data"]["text"]
    assert event["actor"] == "agent:acme"


def test_a_deletion_is_asked_for_reviewed_and_applied(service):
    acme = {"policy_context": {"tenant": "acme"}}
    service.data("agent:acme", "import", nodes=NODES, graph_id="g")
    (action,) = service.data("agent:acme", "forget", graph_id="g", node_id="a")["pending"]
    own = service.send_as("agent:acme", "review/record", action=action, approved=True)
    assert refusal(own) == (403, "gateway_denied")
    assert service.data("reviewer", "review/list", **acme)["status"] == {action: "pending"}
    service.data("reviewer", "review/record", action=action, approved=True, **acme)
    assert service.data("ops", "lifecycle/apply", actions=[action], **acme)["applied"] == [action]
    gone = service.send_as("agent:acme", "show", graph_id="g", node_id="a")
    assert refusal(gone) == (404, "not_found")


def test_no_approval_can_be_made_up(service):
    service.data("ops", "import", nodes=NODES, graph_id="kept")
    target = {"graph_id": "kept", "node_id": "a"}
    marked = service.send_as("ops", "forget", **target, approval_marker="the boss")
    assert refusal(marked) == (403, "review_required")
    (action,) = service.data("ops", "forget", **target)["pending"]
    review = {"review_id": "r", "reviewed_action_id": action, "reviewer": "boss", "approved": True}
    for extra, status in (({"reviews": [review]}, 400), ({"approval_marker": "the boss"}, 403)):
        answer = service.send_as("ops", "lifecycle/apply", actions=[action], **extra)
        assert answer.status_code == status
    assert service.data("ops", "show", **target)["node"]["id"] == "a"


def test_a_string_is_never_taken_for_a_path(service, tmp_path):
    (file := tmp_path / "m.jsonl").write_bytes(jsonl([node("a", "on the server")]))
    (profile := tmp_path / "p.toml").write_text('id = "on the server"')
    written = tmp_path / "out.jsonl"
    attempts = [
        *((path, {key: str(file)}) for path in ("redact", "import") for key in ("graph", "nodes")),
        ("import", {"nodes": {"nodes": str(file)}, "graph_id": "f"}),
        *((f"profile/{verb}", {"profile": str(profile)}) for verb in ("plan", "import")),
        ("export", {"graph_id": "g", "output": str(written)}),
        ("redact", {"nodes": NODES, "output": str(written)}),
        ("review/record", {"action": "abcd", "approved": True, "signing_key": str(file)}),
    ]
    for path, body in attempts:
        assert service.send_as("ops", path, **body).status_code == 400, (path, body)
    for path in ("activate", "compile", "scan"):
        assert "on the server" not in service.send_as("ops", path, graph=str(file)).text
        assert events(service.folder)[-1]["graph_id"] is not None
    assert not written.exists()


def test_what_is_not_served_is_left_out_on_purpose(service):
    """A new operation or parameter fails this test until someone has decided about it."""
    served = {method.__name__ for method in OPERATIONS.values()}
    operations = {name for name in vars(AsyncRuntime) if not name.startswith("_")}
    assert operations - served == {"present_graph", "redact_job", "diff_policy", "accept_store"}
    schemas = service.get("/openapi.json").json()["components"]["schemas"]
    left_out = set()
    for name in served:
        fields = schemas[f"{name.title().replace('_', '')}Request"]["properties"]
        left_out |= inspect.signature(getattr(Runtime, name)).parameters.keys() - fields.keys()
    files, functions = (
        {"graph", "archives", "html", "output", "signing_key"},
        {"count_tokens", "progress"},
    )
    assert left_out == {"self", "actor", "reviews", *files, *functions}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"nodes": [', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"graph": "a", "graph": "b"}', "repeats a key"),
        (b"{}", "either nodes, or"),
        (b'{"graph": "g", "nodes": []}', "either nodes, or"),
        (b'{"graph": "g", "actor": "root"}', "'actor': is decided by the credential"),
        (b'{"graph": "g", "max_item": 1}', "'max_item': is not known"),
        (b'{"graph": "g", "max_items": "zq7"}', "'max_items': Input should be a valid integer"),
        (b'{"nodes": "zq7"}', "'nodes': Input should be a valid list"),
        (b'{"nodes": [{"id": "a", "text": "zq7", "score": "zq7"}]}', "nodes[0]: field 'score'"),
        (b'{"graph": "g", "policy_context": {"denied_label": []}}', "did you mean 'denied_labels'"),
        (b'{"graph": "g", "\\ud83d": 1}', "is not known"),
        (b'{"nodes": ' + b"[" * 5000, "nested deeper"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_the_place_and_not_the_value(service, content, message):
    answer = post(service, "compile", content)
    assert refusal(answer) == (400, "invalid_input")
    assert message in answer.json()["error"]["message"]
    assert "zq7" not in answer.text


def test_a_text_that_javascript_cut_within_an_emoji_is_recalled(service):
    answer = post(service, "activate", json.dumps({"nodes": [node("a", "Likes \ud83d")]}))
    assert answer.json()["data"]["selected"][0]["text"] == "Likes \ufffd"


def test_the_servers_troubles_go_to_its_log_without_memory_text(service, monkeypatch, caplog):
    def fail(*_, **__):
        raise OSError("/var/private is full")

    monkeypatch.setattr(service.runtime.sinks[0], "write", fail)
    answer = service.send_as("ops", "compile", nodes=NODES)
    assert refusal(answer) == (503, "sink_failed")
    assert "/var/private" in caplog.text and "/var/private" not in answer.text
    monkeypatch.undo()
    monkeypatch.setattr("phase_memory.recall.activation.render", lambda nodes: int(str(nodes)))
    answer = service.send_as("ops", "compile", nodes=NODES)
    assert refusal(answer) == (500, "failed")
    assert "ValueError" in caplog.text and "Write to" not in caplog.text + answer.text


def test_a_person_is_erased_and_the_certificate_is_served(service):
    person, everyone = {"tenant": "dana"}, {"policy_context": {"all_tenants": True}}
    service.data("ops", "import", nodes=NODES, graph_id="people", policy_context=person)
    assert EMAIL in service.send_as("ops", "subject/export", **person).text
    (action,) = service.data("ops", "subject/erase", **person)["pending"]
    service.data("reviewer", "review/record", action=action, approved=True, **everyone)
    erased = service.data("ops", "subject/erase", **person)
    served = service.data("ops", "subject/certificate", action_id=action)
    assert served["certificate"] == erased["certificate"]
    assert EMAIL not in service.send_as("ops", "subject/export", **person).text


def test_a_hand_made_action_is_refused_and_fails_nothing(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.md").write_text("One")
    tables = clients() + '[backends.notes]\nuse = "markdown"\npath = "notes"\ntenants = false\n'
    odd = {"renew": [], "edit": {}, "subject": [], "phase": 1}
    shapes = [("g", [], {}), ("g", ["a"], {}), ("g", ["a", "b"], odd), (None, ["a"], odd)]
    shapes += [("notes", nodes, {"outside": True}) for nodes in ([], ["a.md"])]
    with in_thread(workspace(tmp_path, tables)) as service:
        service.data("ops", "import", nodes=[node("a", "One"), node("b", "Two")], graph_id="g")
        for kind, (graph, nodes, parameters) in product(KINDS, shapes):
            action = {"kind": kind, "graph_id": graph, "nodes": nodes, "parameters": parameters}
            action["source_digests"] = {}
            applied = service.send_as("ops", "lifecycle/apply", actions=[action])
            reviewed = service.send_as("ops", "review/record", action=action, approved=True)
            assert applied.is_client_error and reviewed.is_client_error, action
