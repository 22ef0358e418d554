"""What a write through the LangGraph wrapper keeps, and what it cannot overtake."""

import pytest

from wrapping import KEY, OTHER_KEY, RESTRICTED, approve_all, strict, waiting

# isort: split
from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.store.memory import InMemoryStore
from langmem import create_manage_memory_tool

from phase_memory import InvalidInput
from phase_memory.integrations.langgraph import GovernedStore
from stores import approve

SPACE, ALICE = ("memories", "alice"), {"tenant": "alice"}
ANN, BOB, MAIL = "ann@example.com", "bob@example.com", "[REDACTED:email]"
ID = "11111111-1111-4111-8111-111111111111"


@pytest.fixture
def inner():
    return InMemoryStore()


@pytest.fixture
def runtime():
    return strict()


def governed(inner, runtime, context=ALICE, **options):
    return GovernedStore(inner, runtime, context, tenant_position=1, **options)


@pytest.fixture
def store(inner, runtime):
    return governed(inner, runtime)


@pytest.mark.parametrize(
    ("stored", "written", "expected"),
    [
        (f"owner: {ANN}\nopen", f"owner: {MAIL}\ndone", f"owner: {ANN}\ndone"),
        (f"Mail {ANN}", f"On weekdays, write to {MAIL}.", f"On weekdays, write to {ANN}."),
        (f"a: {ANN}\nb: {BOB}", f"b: {MAIL}\na: {MAIL}", f"b: {BOB}\na: {ANN}"),
        (f"a: {ANN}\nb: {BOB}\nthe end", f"a: {MAIL}\nthe end", f"a: {ANN}\nthe end"),
        (f"Ann\nto {ANN}\nBob\nto {BOB}", f"Bob\nto {MAIL}", f"Bob\nto {BOB}"),
        (f"home {ANN}, work {BOB}", f"Now work {MAIL}!", f"Now work {BOB}!"),
        (f"Mail {ANN}", f"Mail {MAIL} or {BOB}", f"Mail {ANN} or {BOB}"),
        (f"Mail {ANN}", {"body": f"Mail {MAIL}"}, {"body": f"Mail {ANN}"}),
        ([f"a {ANN}", "x", f"b {BOB}"], ["y", f"b {MAIL}?"], ["y", f"b {BOB}?"]),
        (
            '{"card": 4111111111111111, "n": 1}',
            '{"card": "[REDACTED:card]", "n": 2}',
            '{"card": 4111111111111111, "n": 2}',
        ),
        (f'{{"to": "{ANN}"}}', f"to {MAIL}", f"to {ANN}"),
    ],
)
def test_an_edit_keeps_the_values_that_were_hidden(store, inner, stored, written, expected):
    inner.put(SPACE, "k", {"content": stored})
    store.put(SPACE, "k", {"content": written})
    assert inner.get(SPACE, "k").value == {"content": expected}


@pytest.mark.parametrize(
    ("stored", "edit"),
    [
        ("The password is hunter2-x9", lambda text: text.replace("password", "word")),
        ("The password is hunter2-x9", lambda text: text.split()[-1]),
        (f"{ANN}, {BOB}", lambda text: f"Only {MAIL}"),
        (f"{KEY} {OTHER_KEY}", lambda text: f"{text} {MAIL}"),
    ],
)
def test_an_edit_that_would_expose_or_guess_a_value_is_refused(store, inner, stored, edit):
    inner.put(SPACE, "k", {"content": stored})
    with pytest.raises(InvalidInput, match="placeholder") as caught:
        store.put(SPACE, "k", {"content": edit(store.get(SPACE, "k").value["content"])})
    assert inner.get(SPACE, "k").value == {"content": stored}
    assert "hunter2" not in str(caught.value)


def test_an_agent_edits_a_file_that_has_a_scrubbed_value(store, inner):
    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *arguments, **options):
            return self

    backend = StoreBackend(namespace=lambda _: SPACE, store=store)
    backend.write("/notes.md", f"owner: {ANN}\nstatus: open\n")
    edit = {"file_path": "/notes.md", "old_string": "status: open", "new_string": "status: done"}
    call = AIMessage("", tool_calls=[{"id": "1", "name": "edit_file", "args": edit}])
    model = Scripted(messages=iter([call, AIMessage("done")]))
    messages = create_deep_agent(model, backend=backend).invoke({"messages": "go"})["messages"]
    assert messages[-1].content == "done" and ANN not in str(messages)
    assert inner.get(SPACE, "/notes.md").value["content"] == f"owner: {ANN}\nstatus: done\n"


@pytest.mark.parametrize(
    "value",
    [
        {"content": f"Prefers mail at {MAIL}"},
        {"content": "x", "contacts": [{"to": "[redacted:phone]"}]},
        {"content": "Is [REDACTED:email:3f9a1c2b77d0]"},
        {"content": "[REDACTED]"},
    ],
)
@pytest.mark.parametrize("present", [None, {"content": "plain"}, {"content": ANN, **RESTRICTED}])
def test_no_write_stores_a_placeholder_as_a_value(store, inner, runtime, value, present):
    inner.put(SPACE, "k", present)
    with pytest.raises(InvalidInput, match="placeholder"):
        store.put(SPACE, "k", value)
    assert [item.value for item in inner.search(())] == [present] * bool(present)
    assert not waiting(runtime)


@pytest.mark.parametrize(
    ("restriction", "kept"),
    [
        ({"labels": ["Billing"]}, {"labels": ["Billing"]}),
        ({"metadata": {"labels": "billing"}}, {"labels": "billing"}),
        ({"labels.0": "a", "labels.1": "b"}, {"labels": ["a", "b"]}),
        ({"trustZone": "team"}, {"trust_zone": "team"}),
        ({"tags": ["billing"]}, {"tags": ["billing"]}),
        ({"expiration_date": "2999-01-01"}, {"expires_at": "2999-01-02T00:00:00.000000Z"}),
    ],
)
def test_an_update_keeps_the_restrictions_that_it_omits(inner, runtime, restriction, kept):
    store = governed(inner, runtime, ALICE | {"trust_zone": ["local", "team"]})
    inner.put(SPACE, ID, {"content": "Discount 20%", **restriction})
    update = {"action": "update", "id": ID, "content": "Discount 10%"}
    create_manage_memory_tool(SPACE, store=store).invoke(update)
    assert inner.get(SPACE, ID).value == {"content": "Discount 10%", **kept}


def test_an_approved_overwrite_of_a_withheld_item_stays_withheld(store, inner, runtime):
    inner.put(SPACE, "k", {"content": "old", **RESTRICTED})
    store.put(SPACE, "k", {"content": "new"})
    approve_all(runtime)
    store.apply_approved()
    assert inner.get(SPACE, "k").value == {"content": "new", **RESTRICTED}


@pytest.mark.parametrize(
    "restriction",
    [RESTRICTED, {"secret": True}, {"trust_zone": "hr"}, {"derived_from": ["hidden"]}],
)
def test_a_new_restriction_counts_before_its_review(store, inner, runtime, restriction):
    inner.put(SPACE, "hidden", {"content": "x", **RESTRICTED})
    inner.put(SPACE, "k", {"content": "On chemotherapy"})
    inner.put(SPACE, "summary", {"content": "Is ill", "derived_from": ["k"]})
    governed(inner, runtime, actor="root").put(SPACE, "k", {"content": "Unwell", **restriction})
    assert store.search(SPACE) == []
    (action,) = waiting(runtime)
    approve(runtime, action, approved=False, policy_context=ALICE)
    assert [item.key for item in store.search(SPACE)] == ["k", "summary"]


def test_a_new_label_grants_nothing_before_its_review(store, inner, runtime):
    inner.put(SPACE, "k", {"content": "x"})
    store.put(SPACE, "k", {"content": "x", "labels": ["vetted"]})
    assert governed(inner, runtime, ALICE | {"required_labels": ["vetted"]}).search(SPACE) == []


def test_a_later_write_does_not_call_off_a_new_restriction(store, inner, runtime):
    inner.put(SPACE, "k", {"content": "x"})
    governed(inner, runtime, actor="root").put(SPACE, "k", {"content": "x", "labels": ["hr"]})
    store.put(SPACE, "k", {"content": "y"})
    approve_all(runtime)
    store.apply_approved()
    assert inner.get(SPACE, "k").value["labels"] == ["hr"]


def test_a_reviewer_sees_which_label_changes_and_no_other(store, inner, runtime):
    inner.put(SPACE, "k", {"content": "On chemotherapy", "labels": ["oncology", "old"]})
    store.put(SPACE, "k", {"content": "On chemotherapy", "labels": ["oncology", "restricted"]})
    diff = runtime.show_review(waiting(runtime)[0], policy_context=ALICE).data["diff"]
    assert {'-changed.labels: ["old"]', '+changed.labels: ["restricted"]'} <= {*diff}
    assert "oncology" not in str(diff) and "chemo" not in str(diff)


@pytest.mark.parametrize("fields", [{}, {"secret": True}])
def test_a_write_waits_behind_another_actors_deletion(inner, runtime, fields):
    store = governed(inner, runtime, ALICE | {"secrets_allowed": True})
    inner.put(SPACE, "k", {"content": "Maria", **fields})
    governed(inner, runtime, actor="privacy").delete(SPACE, "k")
    store.put(SPACE, "k", {"content": "Maria likes tea"})
    deletion, write = waiting(runtime)
    approve(runtime, write, policy_context=ALICE)
    assert store.apply_approved()["applied"] == []
    assert inner.get(SPACE, "k").value["content"] == "Maria"
    approve(runtime, deletion, policy_context=ALICE)
    assert store.apply_approved()["applied"] == [deletion["id"]]
    assert inner.get(SPACE, "k") is None and not waiting(runtime)
    assert b"Maria" not in b"".join(row.body for row in runtime.store.read(["case"], None, None))


def test_a_write_goes_ahead_once_the_deletion_is_rejected(store, inner, runtime):
    inner.put(SPACE, "k", {"content": "old"})
    governed(inner, runtime, actor="privacy").delete(SPACE, "k")
    store.put(SPACE, "k", {"content": "new"})
    deletion, write = waiting(runtime)
    approve(runtime, deletion, approved=False, policy_context=ALICE)
    approve(runtime, write, policy_context=ALICE)
    store.apply_approved()
    assert store.get(SPACE, "k").value == {"content": "new"}


def test_deleted_text_waits_whatever_the_profile_says(store, inner, runtime):
    runtime.import_profile({"id": "open", "review": {"required": []}}, approval_marker="test")
    store.put(SPACE, "k", {"content": "Likes tea"})
    store.delete(SPACE, "k")
    store.put(SPACE, "again", {"content": "likes  TEA"})
    assert inner.search(()) == [] and len(waiting(runtime)) == 1


def test_scrubbing_a_write_keeps_its_lineage_and_labels(inner):
    store = governed(inner, strict(writes={"scrub": True}))
    summary = {"text": f"of {ANN}", "derived_from": [ANN], "source_classes": {ANN: {}}}
    store.put(SPACE, ANN, {"text": "profile", **RESTRICTED})
    store.put(SPACE, "summary", summary)
    store.put(SPACE, "labelled", {"text": "x", "metadata": {"labels": [f"owner:{ANN}"]}})
    assert inner.get(SPACE, "summary").value == summary | {"text": f"of {MAIL}"}
    assert [item.key for item in store.search(SPACE)] == ["labelled"]
