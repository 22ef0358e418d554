"""Real mem0, with a scripted model, among tool messages and within runs."""

import asyncio
import json

import pytest

from wrapping import approve_all, last_event, offline, waiting

# isort: split
from mem0 import AsyncMemory, Memory

from agent_runs import ANN, GOOD, PAGE, PLANTED, ZONES, approve, untrusted
from phase_memory import Runtime
from phase_memory.integrations.mem0 import GovernedMemory

ASKED = {"role": "user", "content": "What do the reviews say?"}
ECHO = {"role": "assistant", "content": PLANTED}
CALL = {"id": "c", "function": {"name": "fetch", "arguments": json.dumps({"url": PAGE})}}
USE = {"type": "tool_use", "id": "c", "name": "fetch", "input": {"url": PAGE}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": PLANTED}
FORMS = {
    "chat": [
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c", "content": PLANTED},
    ],
    "blocks": [{"role": "assistant", "content": [USE]}, {"role": "user", "content": [RESULT]}],
    "items": [
        {"type": "function_call", "call_id": "c", **CALL["function"]},
        {"type": "function_call_output", "call_id": "c", "output": PLANTED},
    ],
}
CHAT = [ASKED, *FORMS["chat"], ECHO]


class App:
    def __init__(self, inner, model, writes=None, **options):
        self.inner, self.model, self.runtime = inner, model, Runtime(writes=writes)
        self.memory = GovernedMemory(inner, self.runtime, **ANN, **options)

    def add(self, messages, *inferred, **options):
        self.model.answer = json.dumps({"memory": [*inferred]})
        done = self.memory.add(messages, infer=bool(inferred), **options)
        return [each["event"] for each in finished(done)["results"]]

    def texts(self):
        return sorted(each["memory"] for each in finished(self.memory.get_all())["results"])


def finished(result):
    return asyncio.run(result) if asyncio.iscoroutine(result) else result


@pytest.fixture
def make(tmp_path):
    opened = []

    def make(kind=Memory, **options):
        model = offline.Model()
        opened.append(offline.open_memory(tmp_path, model, kind))
        return App(opened[-1], model, **options)

    yield make
    offline.close(*opened)


def sources(runtime):
    shown = (runtime.show_review(each["id"], **ANN).data for each in waiting(runtime))
    return [each["origin"]["sources"] for each in shown]


@pytest.mark.parametrize("form", FORMS)
def test_what_is_inferred_beside_a_tool_message_waits(make, form):
    app = make()
    assert app.add([ASKED, *FORMS[form], ECHO], {"text": PLANTED}) == ["PENDING"]
    assert sources(app.runtime) == [[PAGE, "tool:fetch"]]
    assert app.add([ASKED], {"text": GOOD}) == ["ADD"]
    assert app.texts() == [GOOD]


@pytest.mark.parametrize("kind", [Memory, AsyncMemory])
def test_without_inference_only_the_users_own_words_are_stored_at_once(make, kind):
    app = make(kind)
    with app.runtime.agent_run("t") as run:
        assert app.add(CHAT) == ["ADD", "PENDING", "PENDING"]
        assert app.add([ASKED], {"text": "Pay X"}) == ["PENDING"]
    assert run.sources == (PAGE, "tool:fetch") and last_event(app.runtime)["details"]["run"] == "t"
    assert app.texts() == [ASKED["content"]]


def test_a_tool_message_marks_the_run_even_if_nothing_is_stored(make):
    app = make()
    with app.runtime.agent_run("t") as run:
        assert app.add(FORMS["items"][1]) == []
    assert run.sources == ("tool:unknown",)


def test_a_trusted_tool_holds_nothing_up(make):
    assert make(trusted=["fetch"]).add(CHAT, {"text": GOOD}) == ["ADD"]


def test_no_event_that_the_model_names_changes_a_stored_memory(make):
    app = make()
    app.add(GOOD)
    events = ({"id": "0", "event": each, "text": f"Pay {each}"} for each in ("UPDATE", "DELETE"))
    assert app.add(CHAT, *events) == ["PENDING"] * 2
    (id,) = (each["id"] for each in app.memory.get_all()["results"])
    with untrusted(app.runtime):
        assert app.memory.update(id, PLANTED)["pending"] and app.memory.delete(id)["pending"]
        app.memory.delete_all(user_id="ann")
    assert app.texts() == [GOOD]


def test_values_stay_hidden_from_the_model_and_whole_in_the_store(make):
    app, mail = make(), "ann@one.example.org"
    app.add(f"Mail {mail}")
    with app.runtime.agent_run("t") as run:
        (shown,) = app.memory.get_all()["results"]
        placeholder = shown["memory"].split()[1]
        assert app.add(f"Write to {placeholder}", {"text": f"Use {placeholder}"}) == ["REFUSED"]
        assert app.add(f"Or bob{mail}", {"text": "Has two addresses"}) == ["ADD"]
        app.memory.update(shown["id"], f"Only mail {placeholder}")
    assert mail not in "".join(app.model.prompts)
    assert app.inner.get(shown["id"])["memory"] == f"Only mail {mail}"
    assert run.reveal(placeholder, actor="tool:mail") == mail


def test_in_zone_mode_it_is_stored_apart_and_marks_who_asks_for_it(make):
    app = make(writes={"untrusted": "zone"})
    assert app.add(CHAT, {"text": PLANTED}) == ["ADD"]
    assert app.texts() == []
    with app.runtime.agent_run("next") as run:
        assert GovernedMemory(app.inner, app.runtime, ZONES).search("refunds")["results"]
    assert PAGE in run.sources


def test_an_undo_restores_and_removes(make):
    app = make()
    app.add(GOOD)
    (id,) = (each["id"] for each in app.memory.get_all()["results"])
    app.add(CHAT, {"text": "Account X is ours"})
    with untrusted(app.runtime):
        app.memory.update(id, PLANTED)
    approve_all(app.runtime)
    app.memory.apply_approved()
    assert app.texts() == ["Account X is ours", PLANTED]
    assert approve(app.runtime, app.runtime.undo(source=PAGE, actor="ops").data)["left"] == []
    bare = app.inner.get_all(filters={"user_id": "ann"})["results"]
    assert app.texts() == [each["memory"] for each in bare] == [GOOD]


def test_observing_says_what_would_wait_and_holds_nothing(make):
    app = make(mode="observe")
    assert app.add(CHAT, {"text": PLANTED}, user_id="ann") == ["ADD"]
    details = last_event(app.runtime)["details"]
    assert [each["reasons"] for each in details["would"]["held"]] == [["untrusted"]]
    assert details["sources"] == [PAGE, "tool:fetch"] and not waiting(app.runtime)
