import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from commands import run
from mcp_clients import entity, in_process, over_stdio, relation
from phase_memory import Runtime
from phase_memory.integrations.mcp import MemoryTools
from phase_memory.ports import Decision, Span
from stores import approve, of
from support import EMAIL, TOKEN, FunctionGateway

ACME = of("acme")
ADA, BOB = entity("Ada", "Likes tea"), entity("Bob", "Plays chess")
KNOWS = relation("Ada", "knows", "Bob")


@pytest.fixture
def runtime():
    return Runtime()


@pytest.fixture
def model(runtime):
    with in_process(runtime) as model:
        yield model.knowing([ADA, BOB], [KNOWS])


def stored(runtime):
    return runtime.export_graph("memory", raw=True).data["nodes"]


def waiting(runtime):
    return runtime.list_reviews(**ACME).data["actions"]


def apply_all(runtime):
    while actions := waiting(runtime):
        approve(runtime, actions[0], **ACME)
        runtime.apply_lifecycle(actions[:1], **ACME)


def facts(name, *contents):
    return {"observations": [{"entityName": name, "contents": list(contents)}]}


@pytest.mark.parametrize(
    ("tool", "arguments", "added"),
    [
        ("create_entities", {"entities": [BOB]}, 2),
        ("create_relations", {"relations": [KNOWS]}, 2),
        ("add_observations", facts("Ada", "Rows"), 1),
    ],
)
def test_a_write_that_another_server_has_just_made_is_not_made_again(tool, arguments, added):
    rivals = []

    def answer(request):
        if request.operation == "graph.import" and rivals:  # after the read, before the write
            rivals.pop().call(tool, arguments)
        return Decision(True)

    runtime = Runtime(gateway=FunctionGateway(answer))
    tools = MemoryTools(runtime)
    tools.call("create_entities", {"entities": [ADA]})
    rivals.append(MemoryTools(runtime))
    reply = tools.call(tool, arguments)
    assert len(stored(runtime)) == 2 + added
    assert not any(word in reply.text for word in ("Bob", "Rows"))


def test_servers_that_write_at_once_store_each_thing_once_and_lose_nothing(tmp_path):
    run("init", cwd=tmp_path)

    def work(model, own):
        for n in range(12):
            model("create_relations", relations=[relation(f"Task {n}", "needs", "Ada")])
            model("create_entities", entities=[entity(f"Task {n}", "Open")])
            model("add_observations", **facts(f"Task {n}", "Both", own))

    with over_stdio(tmp_path) as one, over_stdio(tmp_path) as other, ThreadPoolExecutor() as pool:
        list(pool.map(work, (one, other), ("One", "Other")))
        graph = one("read_graph")
    assert [(each["name"], sorted(each["observations"])) for each in graph["entities"]] == [
        (f"Task {n}", ["Both", "One", "Open", "Other"]) for n in range(12)
    ]
    assert graph["relations"] == [relation(f"Task {n}", "needs", "Ada") for n in range(12)]


def test_any_list_or_object_may_come_as_a_string_of_json(model):
    text = json.dumps
    cy = entity("[1]", '["kept as text"]', "{}")
    nested = text([text(cy | {"observations": text(cy["observations"])})])
    assert model("create_entities", entities=nested) == {"entities": [cy]}
    assert model("open_nodes", names=text(text(["[1]"])))["entities"] == [cy]
    model("add_observations", observations=[text({"entityName": "Ada", "contents": '["Rows"]'})])
    model("delete_observations", deletions=text([{"entityName": "Ada", **ADA}]))
    model("delete_relations", relations=[text(KNOWS)])
    model("delete_entities", entityNames=text(["Bob", "[1]"]))
    assert model("read_graph") == {"entities": [entity("Ada", "Rows")], "relations": []}
    for bad in ("Falcon", '["Falcon"', '{"Falcon": 1}', "[" * 100_000):
        assert "valid list" in model.error("open_nodes", names=bad)
    assert "Falcon" not in str(model.sent)


def test_a_scrubbed_name_is_stored_as_it_really_is(runtime, model):
    (made,) = model("create_entities", entities=[entity(EMAIL, f"Key {TOKEN}")])["entities"]
    name = made["name"]
    model("add_observations", **facts(name, "Rows"))
    model("create_relations", relations=[likes := relation("Ada", "likes", name)])
    assert "REDACTED" not in str(stored(runtime))
    texts = {node["text"] for node in stored(runtime)}
    assert texts >= {f"{EMAIL}\n- Key {TOKEN}", f"{EMAIL}\n- Rows", f"Ada likes {EMAIL}"}
    assert model("open_nodes", names=[name])["relations"] == [likes]
    model("recall", query="rows likes")
    assert EMAIL not in str(model.sent)


def test_a_wording_that_would_expose_a_scrubbed_name_is_refused():
    class FirstWord:
        def find(self, texts):
            return [[Span(0, 6, "term")] if text.startswith("Falcon") else [] for text in texts]

    with in_process(Runtime(redactors=[FirstWord()])) as model:
        (made,) = model("create_entities", entities=[entity("Falcon")])["entities"]
        likes = relation("Ada", "likes", made["name"])
        assert "expose" in model.error("create_relations", relations=[likes])
        assert model("recall", query="likes")["text"] == ""


def test_a_placeholder_cannot_become_the_end_of_a_relation(model):
    model("create_relations", relations=[relation("password", "=", "hunter2Xy9abc")])
    likes = relation("Ada", "likes", "[REDACTED]")
    assert "placeholder" in model.error("create_relations", relations=[likes])


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize(
    ("deletion", "write", "gone"),
    [
        (
            ("delete_entities", {"entityNames": ["Bob"]}),
            ("create_entities", {"entities": [BOB]}),
            "Bob",
        ),
        (
            ("delete_observations", {"deletions": [{"entityName": "Ada", **ADA}]}),
            ("add_observations", facts("Ada", "likes  TEA")),
            "tea",
        ),
        (
            ("delete_relations", {"relations": [KNOWS]}),
            ("create_relations", {"relations": [KNOWS]}),
            "knows",
        ),
        (
            ("delete_entities", {"entityNames": ["Bob"]}),
            ("create_relations", {"relations": [KNOWS]}),
            "Bob",
        ),
    ],
)
def test_a_write_neither_undoes_a_pending_deletion_nor_doubles_what_it_holds(
    runtime, model, deletion, write, gone, approved
):
    before = model("read_graph")
    model(deletion[0], **deletion[1])
    (action,) = waiting(runtime)
    assert "not stored" in model(write[0], **write[1])["note"]
    assert waiting(runtime) == [action]
    approve(runtime, action, approved=approved, **ACME)
    if approved:
        runtime.apply_lifecycle([action], **ACME)
        assert gone.lower() not in str([node["text"] for node in stored(runtime)]).lower()
    else:
        assert model("read_graph") == before


def test_an_entity_that_is_made_anew_gets_only_its_new_facts(runtime, model):
    model("delete_entities", entityNames=["Bob"])
    model("create_entities", entities=[entity("Bob", "Plays chess", "Rows")])
    apply_all(runtime)
    assert model("read_graph")["entities"] == [ADA, entity("Bob", "Rows")]


def test_a_pending_deletion_confirms_no_guess_at_a_scrubbed_value(model):
    (shown,) = model("add_observations", **facts("Ada", TOKEN))["results"][0]["addedObservations"]
    model("delete_observations", deletions=[{"entityName": "Ada", "observations": [shown]}])
    right, wrong = (
        model("add_observations", **facts("Ada", TOKEN[:-1] + c)) for c in (TOKEN[-1], "Q")
    )
    assert right == wrong


def test_a_deleted_fact_about_a_scrubbed_name_comes_back_only_under_review(runtime, model):
    (made,) = model("create_entities", entities=[entity(EMAIL, "Rows")])["entities"]
    model("delete_observations", deletions=[{"entityName": made["name"], **made}])
    apply_all(runtime)
    assert "review" in model.error("add_observations", **facts(made["name"], "Rows"))


@pytest.mark.parametrize("own", [[], ["new"]])
def test_an_entity_keeps_the_restrictions_of_the_name_that_a_relation_gave_it(runtime, own):
    limits = {"labels": ["team"], "expires_at": "2999-01-01T00:00:00.000000Z"}
    MemoryTools(runtime, fields=limits, **ACME).call("create_relations", {"relations": [KNOWS]})
    with in_process(runtime, fields={"labels": own} if own else {}) as model:
        model.call("create_entities", entities=[ADA])
    apply_all(runtime)
    (ada,) = (node for node in stored(runtime) if node.get("name") == "Ada")
    assert (ada["labels"], ada["expires_at"]) == (["team", *own], limits["expires_at"])


def test_an_addition_to_a_stabilized_entity_leaves_its_deletion_standing(runtime, model):
    (id,) = (node["id"] for node in stored(runtime) if node.get("name") == "Bob")
    runtime.refresh("memory", id, fields={"phase": "stabilized"}, approval_marker="t", **ACME)
    model("delete_entities", entityNames=["Bob"])
    model.call("add_observations", **facts("Bob", "Rows"))
    model.call("create_relations", relations=[relation("Ada", "likes", "Bob")])
    apply_all(runtime)
    assert "Bob" not in str([node["text"] for node in stored(runtime)])


def test_nothing_of_a_deleted_entity_is_recalled_before_its_return_is_reviewed(runtime, model):
    model("delete_entities", entityNames=["Bob"])
    apply_all(runtime)
    assert "review" in model.error("create_entities", entities=[entity("Bob", "Rows")])
    assert model("recall", query="Bob")["text"] == ""


@pytest.mark.parametrize(
    ("writes", "text"), [({}, "The key is [REDACTED]"), ({"scrub": True}, "Mail [REDACTED:email]")]
)
def test_a_placeholder_is_refused_even_where_an_import_takes_it(writes, text):
    with in_process(Runtime(writes=writes)) as model:
        assert "placeholder" in model.error("create_entities", entities=[entity("Ada", text)])
