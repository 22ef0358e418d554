import json
import random
import threading
from contextlib import suppress

import pytest

from mcp_clients import entity, in_process, relation
from phase_memory import PhaseMemoryError, Runtime
from phase_memory.digest import Key
from phase_memory.integrations.mcp import MemoryTools
from phase_memory.ports import Decision
from phase_memory.testing import RecordingRedactor, RecordingSink
from stores import approve, of, refusal
from support import EMAIL, TOKEN, FunctionGateway, jsonl, keeping_restricted

ADA, BOB = entity("Ada", "Likes tea", "Two\n- lines"), entity("Bob", "Plays chess")
KNOWS = relation("Ada", "knows", "Bob")
ACME = of("acme")


@pytest.fixture
def sink():
    return RecordingSink()


@pytest.fixture
def runtime(sink):
    return Runtime(sinks=[sink], policy={"denied_labels": ["restricted"]})


@pytest.fixture
def model(runtime):
    with in_process(runtime) as model:
        yield model.knowing([ADA, BOB], [KNOWS])


def stored(runtime):
    return json.dumps(runtime.export_graph("memory", raw=True).data["nodes"])


def waiting(runtime):
    return runtime.list_reviews(**ACME).data["actions"]


def approve_one_by_one(runtime):
    while actions := waiting(runtime):
        approve(runtime, actions[0], **ACME)
        runtime.apply_lifecycle([actions[0]], **ACME)


def restrict(runtime, name, nth=0):
    id = [n["id"] for n in json.loads(stored(runtime)) if n.get("name") == name][nth]
    runtime.refresh("memory", id, fields={"labels": ["restricted"]}, approval_marker="t", **ACME)


def load(runtime, path, records, tenant="acme"):
    path.write_bytes(jsonl(records))
    MemoryTools(runtime, **of(tenant)).import_file(path)


def test_the_tools_answer_as_the_reference_server_does(model):
    cy = entity("Cy")
    created = model.call("create_entities", entities=[entity("Ada", "skipped"), cy, cy])
    assert created.structured_content == {"entities": [cy]}
    assert json.loads(created.content[0].text) == [cy]
    likes = relation("Cy", "likes", "Cy")
    assert model("create_relations", relations=[KNOWS, likes]) == {"relations": [likes]}
    additions = [{"entityName": "Bob", "contents": ["Plays chess", "Swims", ""]}]
    added = [{"entityName": "Bob", "addedObservations": ["Swims", ""]}]
    assert model("add_observations", observations=additions) == {"results": added}
    bob = entity("Bob", "Plays chess", "Swims", "")
    whole = {"entities": [ADA, bob, cy], "relations": [KNOWS, likes]}
    assert model("read_graph") == whole
    assert model("search_nodes", query="TEA") == {"entities": [ADA], "relations": [KNOWS]}
    assert model("search_nodes", query="perso") == whole
    assert model("open_nodes", names=["Cy", "ada"]) == {"entities": [cy], "relations": [likes]}
    resource = model.portal.call(model.client.read_resource, "memory://knowledge-graph")
    assert json.loads(resource.contents[0].text) == whole
    tools = model.portal.call(model.client.list_tools).tools
    assert len(tools) == 10
    assert "$ref" not in str([tool.input_schema for tool in tools])


def test_a_batch_with_an_unknown_entity_adds_nothing(model):
    additions = [{"entityName": name, "contents": ["new"]} for name in ("Ada", "Nobody")]
    assert "not found" in model.error("add_observations", observations=additions)
    assert model("read_graph")["entities"] == [ADA, BOB]


@pytest.mark.parametrize(
    ("tool", "arguments", "erased", "left"),
    [
        ("delete_entities", {"entityNames": ["Ada"]}, "Ada", ([BOB], [])),
        (
            "delete_observations",
            {"deletions": [{"entityName": "Bob", "observations": ["Plays chess"]}]},
            "chess",
            ([ADA, entity("Bob")], [KNOWS]),
        ),
        ("delete_relations", {"relations": [KNOWS]}, "knows", ([ADA, BOB], [])),
    ],
)
def test_deletions_wait_for_a_person_whatever_the_profile(
    runtime, model, tool, arguments, erased, left
):
    runtime.import_profile({"id": "lax", "review": {"required": []}}, approval_marker="test")
    assert "person" in model(tool, **arguments, approval_marker="me")["message"]
    assert erased in stored(runtime)
    assert len(waiting(runtime)) == 1
    approve_one_by_one(runtime)
    assert erased not in str(runtime.store.read(["node", "version", "case"], None, None))
    assert tuple(model("read_graph").values()) == left


def test_a_rejected_deletion_leaves_all_as_it_was(runtime, model):
    before = model("read_graph")
    model("delete_entities", entityNames=["Ada"])
    approve(runtime, waiting(runtime)[0], approved=False, **ACME)
    assert "review_rejected" in model.error("delete_entities", entityNames=["Ada"])
    assert model("read_graph") == before


def test_deletions_that_overlap_can_be_applied_one_by_one(runtime, model):
    model("delete_observations", deletions=[{"entityName": "Ada", "observations": ["Likes tea"]}])
    model("add_observations", observations=[{"entityName": "Ada", "contents": ["Likes coffee"]}])
    model("delete_entities", entityNames=["Ada", "Bob"])
    approve_one_by_one(runtime)
    assert stored(runtime) == "[]"


def test_what_was_deleted_comes_back_only_under_review(runtime, model):
    model("delete_entities", entityNames=["Bob"])
    approve_one_by_one(runtime)
    assert "review" in model.error("create_entities", entities=[BOB])
    assert model("read_graph")["entities"] == [ADA]
    approve_one_by_one(runtime)
    assert model("read_graph")["entities"] == [ADA, BOB]


def probe(model):
    """Every way of asking about an entity named Falcon, and about a key."""
    names, owns = ["Falcon"], relation("Ada", "owns", "Falcon")
    fact = {
        "entityName": "Falcon",
        "contents": ["Closes in May"],
        "observations": ["Closes in May"],
    }
    for _ in range(2):
        model("read_graph", tenant="globex", all_tenants=True, policy_context={"denied_labels": []})
        model("open_nodes", names=names)
        for query in ("Falcon", "May", TOKEN[:12], TOKEN):
            model("search_nodes", query=query)
            model("recall", query=query)
        model.call("add_observations", observations=[fact])
        model("delete_observations", deletions=[fact])
        model("delete_observations", deletions=[{"entityName": "Ada", "observations": [TOKEN]}])
        model("add_observations", observations=[{"entityName": "Ada", "contents": [TOKEN]}])
        model("delete_relations", relations=[owns])
        model("delete_entities", entityNames=names)
        model("create_relations", relations=[owns])
        model("create_entities", entities=[entity("Falcon", "Closes in May")])
    return model.sent


@pytest.mark.parametrize("hidden", ["restricted", "another tenant's"])
def test_nothing_hidden_changes_any_answer_or_is_changed(hidden, tmp_path):
    falcon, owns = entity("Falcon", "Closes in May"), relation("Ada", "owns", "Falcon")
    plain, full = (Runtime(policy={"denied_labels": ["restricted"]}) for _ in range(2))
    load(plain, tmp_path / "a", [entity("Ada", TOKEN[:4] + TOKEN[:3:-1])])
    if hidden == "restricted":
        load(full, tmp_path / "b", [entity("Ada", TOKEN), falcon | {"labels": "Restricted"}, owns])
    else:
        load(full, tmp_path / "b", [entity("Ada", TOKEN)])
        load(full, tmp_path / "c", [entity("Ada"), falcon, owns], "globex")
    before = json.loads(stored(full))
    with in_process(plain) as one, in_process(full) as other:
        assert probe(one) == probe(other)
        assert TOKEN[4:12] not in str(other.sent)
    assert json.loads(stored(full))[: len(before)] == before
    assert not {node["id"] for node in before} & {id for a in waiting(full) for id in a["nodes"]}


def test_restricting_an_entity_hides_a_relation_that_came_before_it(runtime, model):
    owns = relation("Ada", "owns", "Falcon")
    model("create_relations", relations=[owns])
    assert model("read_graph") == {"entities": [ADA, BOB], "relations": [KNOWS, owns]}
    model("create_entities", entities=[entity("Falcon", "Closes in May")])
    restrict(runtime, "Falcon")
    assert model("read_graph") == {"entities": [ADA, BOB], "relations": [KNOWS]}
    assert model("recall", query="Falcon May") == {"text": "", "over_budget": 0}


@pytest.mark.parametrize("nth", [0, 1, 2])
def test_an_imported_relation_derives_from_every_entity_of_its_name(runtime, model, tmp_path, nth):
    runtime.import_graph([entity("Bob", "Another")], "memory", **ACME)
    load(runtime, tmp_path / "old", [owes := relation("Cy", "owes", "Bob"), entity("Bob")])
    assert owes in model("read_graph")["relations"]
    restrict(runtime, "Bob", nth)
    assert owes not in model("read_graph")["relations"]
    assert not model("recall", query="owes")["text"]


def test_an_imported_entity_guards_the_relations_that_waited_for_it(runtime, model, tmp_path):
    model("create_relations", relations=[owns := relation("Ada", "owns", "Falcon")])
    load(runtime, tmp_path / "old", [entity("Falcon"), likes := relation("Bob", "likes", "Falcon")])
    assert model("read_graph")["relations"] == [KNOWS, owns, likes]
    restrict(runtime, "Falcon")
    assert model("read_graph")["relations"] == [KNOWS]


def test_an_imported_restriction_counts_at_once_for_a_name_in_use(runtime, model, tmp_path):
    model("create_relations", relations=[relation("Ada", "owns", "Falcon")])
    falcon = entity("Falcon", "Closes in May") | {"labels": ["restricted"]}
    load(runtime, tmp_path / "old", [falcon, relation("Bob", "sells", "Falcon")])
    assert not any(word in str(model("read_graph")) for word in ("sells", "May"))


@pytest.mark.parametrize("seed", range(4))
def test_a_server_that_has_run_for_long_answers_as_a_new_one(runtime, seed):
    rng, old = random.Random(seed), MemoryTools(runtime, **ACME)

    def change_from_outside():
        if nodes := json.loads(stored(runtime)):
            node = rng.choice([rng.choice(nodes), nodes[-1]])
            fields = rng.choice([{"labels": ["restricted"]}, {"labels": []}, {"archived": True}])
            runtime.refresh("memory", node["id"], fields=fields, approval_marker="t", **ACME)

    for step in range(60):
        a, b = rng.choices(["Ada", "Bob", "Cy", "Di"], k=2)
        met = relation(a, f"met {step % 2}", b)
        calls = [
            ("create_entities", {"entities": [entity(a, f"Fact {step}")]}),
            ("create_relations", {"relations": [met]}),
            ("add_observations", {"observations": [{"entityName": a, "contents": [b]}]}),
            ("delete_entities", {"entityNames": [a]}),
            ("delete_relations", {"relations": [met]}),
            ("delete_observations", {"deletions": [{"entityName": a, "observations": [b]}]}),
        ]
        ((tool, arguments),) = rng.choices(calls, [4, 4, 4, 1, 2, 2])
        with suppress(PhaseMemoryError):
            old.call(tool, arguments) if rng.random() < 0.7 else change_from_outside()
        new = MemoryTools(runtime, **ACME)
        for call in (("read_graph", {}), ("search_nodes", {"query": b})):
            assert old.call(*call) == new.call(*call)
    assert old.call("read_graph", {}).result["entities"]


def test_an_entity_that_comes_after_its_observation_gets_it(runtime, model):
    fact = {"id": "o", "kind": "observation", "text": "Cy\n- Rows", "derived_from": ["e"]}
    classes = {"source_classes": {"e": [{"tenant": "acme"}]}}
    runtime.import_graph([fact | classes], "memory", **ACME)
    assert model("recall", query="rows")["text"] and model("read_graph")["entities"] == [ADA, BOB]
    cy = {"id": "e", "kind": "person", "name": "Cy", "text": "Cy"}
    runtime.import_graph([cy], "memory", **ACME)
    approve_one_by_one(runtime)
    assert model("read_graph")["entities"] == [ADA, BOB, entity("Cy", "Rows")]


def test_a_search_does_not_match_across_two_texts(model):
    assert model("search_nodes", query="two\n- l")["entities"] == [ADA]
    assert model("search_nodes", query="tea\ntwo")["entities"] == []


def test_an_edit_keeps_the_original_that_was_read_scrubbed(runtime, model):
    (ci,) = model("create_entities", entities=[entity("CI", f"Key {TOKEN}")])["entities"]
    (shown,) = ci["observations"]
    again = model("add_observations", observations=[{"entityName": "CI", "contents": [shown, "x"]}])
    assert again["results"][0]["addedObservations"] == ["x"]
    reworded = [{"entityName": "CI", "contents": [f"Old {shown}"]}]
    assert "placeholder" in model.error("add_observations", observations=reworded)
    assert TOKEN in stored(runtime)
    assert "REDACTED" not in stored(runtime)
    assert TOKEN not in str(model.sent)


def test_a_relation_shows_no_more_than_its_recalled_text(model):
    made = model("create_relations", relations=[relation("password", "=", "hunter2Xy9abc")])
    assert made == {"relations": [relation("password", "=", "[REDACTED]")]}


def test_entities_with_scrubbed_names_stay_apart(model):
    made = model("create_entities", entities=[entity(EMAIL), entity(f"x{EMAIL}")])["entities"]
    first, second = (each["name"] for each in made)
    model("add_observations", observations=[{"entityName": second, "contents": ["Rows"]}])
    model("create_relations", relations=[knows := relation(first, "knows", second)])
    assert "as it is shown" in model.error(
        "create_relations", relations=[relation("Ada", "is", EMAIL)]
    )
    expected = {"entities": [entity(first), entity(second, "Rows")], "relations": [knows]}
    assert model("open_nodes", names=[first, second]) == expected
    assert EMAIL not in str(model.sent)


def test_a_tenant_annotates_a_shared_entity_for_itself_alone(runtime):
    with in_process(runtime, None) as everyone, in_process(runtime) as acme:
        everyone("create_entities", entities=[BOB])
        acme("add_observations", observations=[{"entityName": "Bob", "contents": ["Owes us"]}])
        assert "out_of_scope" in acme.error("delete_entities", entityNames=["Bob"])
        assert acme("read_graph")["entities"] == [entity("Bob", "Plays chess", "Owes us")]
        assert everyone("read_graph")["entities"] == [BOB]


def test_each_receipt_is_of_what_the_model_was_given(sink, model):
    digest = Key.fixed().text_digest
    calls = [
        ("search_nodes", {"query": "chess"}, ["Bob", "Bob\n- Plays chess", "Ada knows Bob"]),
        ("recall", {"query": "chess"}, ["Bob\n- Plays chess"]),
        ("create_entities", {"entities": [entity("Cy", "Rows")]}, ["Cy", "Cy\n- Rows"]),
        ("delete_entities", {"entityNames": ["Cy"]}, []),
    ]
    for tool, arguments, texts in calls:
        given = model.call(tool, **arguments).content[0].text
        event = sink.events[-1]
        assert (event["actor"], event["source_ref"]) == ("agent:mcp", f"mcp:{tool}")
        assert event["details"]["compiled_digest"] == digest(given)
        assert [each["digest"] for each in event["details"]["selected"]] == [*map(digest, texts)]
    assert "chess" not in str(sink.events)


@pytest.mark.parametrize("tool", ["recall", "create_entities", "approve"])
def test_a_bad_call_is_logged_and_quotes_no_argument(sink, model, tool, caplog):
    count = len(sink.events)
    assert TOKEN not in model.error(tool, entities=TOKEN, query=[TOKEN]) + caplog.text
    assert [event["stage"] for event in sink.events[count:]] == ["aborted"]


def test_the_model_cannot_raise_the_budget_of_a_recall(runtime):
    with in_process(runtime, max_tokens=30) as model:
        model(
            "create_entities", entities=[entity("Ada", *(f"Trip {n} to Oslo" for n in range(40)))]
        )
        most = model("recall", query="trips", max_tokens=10_000)
        assert most == model("recall", query="trips")
        assert 30 < most["over_budget"] < 40
        assert model("recall", query="trips", max_items=1)["over_budget"] == 39


def test_a_write_that_the_policy_hides_is_not_called_a_success(runtime):
    context = of("acme", required_labels=["team"])
    with in_process(runtime, **context) as model:
        assert "--write-label" in model.error("create_entities", entities=[ADA])
    with in_process(runtime, **context, fields={"labels": ["team"]}) as model:
        assert model("create_entities", entities=[ADA]) == {"entities": [ADA]}


def test_a_graph_from_the_import_command_is_served_too(runtime):
    runtime.import_graph([ADA, BOB, KNOWS], "memory", **ACME)
    with in_process(runtime) as model:
        assert model("read_graph") == {"entities": [ADA, BOB], "relations": [KNOWS]}
        assert "--import" in model.error("delete_relations", relations=[KNOWS])


def test_the_import_command_ties_a_relation_to_an_entity_that_the_model_made(runtime, model):
    restrict(runtime, "Bob")
    runtime.import_graph([relation("Ada", "hired", "Bob")], "memory", **ACME)
    assert runtime.export_graph("memory", **ACME).data["edges"] == []


def test_a_slow_gateway_leaves_the_event_loop_free_and_its_reason_unsaid():
    asked, answered = threading.Event(), threading.Event()

    def answer(request):
        asked.set()
        assert answered.wait(10)
        return Decision(False, "because of Falcon")

    with in_process(Runtime(gateway=FunctionGateway(answer))) as model:
        call = model.portal.start_task_soon(model.client.call_tool, "read_graph", {})
        assert asked.wait(10)
        assert model.portal.call(model.client.list_tools).tools
        answered.set()
        text = call.result().content[0].text
    assert "gateway_denied" in text
    assert "Falcon" not in text


def test_a_node_is_scrubbed_again_when_it_changes():
    redactor = RecordingRedactor({"Dana": "person"})
    runtime = Runtime(redactors=[redactor])
    with in_process(runtime) as model:
        model("create_entities", entities=[BOB])
        model("read_graph")
        id = json.loads(stored(runtime))[1]["id"]
        runtime.refresh("memory", id, "Bob\n- Plays Dana", **ACME)
        assert model("read_graph")["entities"] == [entity("Bob", "Plays [REDACTED:person]")]


def test_a_refusal_by_class_neither_tells_of_a_withheld_descendant_nor_lapses(tmp_path):
    answers = []
    for hidden in ([], [KNOWS | {"labels": ["restricted"]}]):
        runtime = Runtime(gateway=keeping_restricted(), policy={"denied_labels": ["restricted"]})
        load(runtime, tmp_path / "memory.jsonl", [ADA, BOB, *hidden])
        with in_process(runtime) as model:
            answers.append([model("delete_entities", entityNames=["Ada"]), model("read_graph")])
    assert answers[0] == answers[1]
    (action,) = waiting(runtime)
    approve(runtime, action, **ACME)
    assert refusal(runtime.apply_lifecycle, [action], **ACME) == "gateway_denied"
    assert runtime.apply_lifecycle([action], actor="ops", **ACME).data["receipts"]


def test_restricting_an_observation_hides_it_alone(runtime, model):
    (tea,) = (n["id"] for n in json.loads(stored(runtime)) if n["text"].endswith("tea"))
    runtime.refresh("memory", tea, fields={"labels": ["restricted"]}, approval_marker="t", **ACME)
    assert model("read_graph")["entities"] == [entity("Ada", "Two\n- lines"), BOB]
