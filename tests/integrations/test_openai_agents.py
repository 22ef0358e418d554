import asyncio
import json
import runpy
from base64 import urlsafe_b64encode
from contextlib import suppress
from pathlib import Path

import pytest
from agents import (
    Agent,
    RunContextWrapper,
    Runner,
    SessionSettings,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from agents.memory import OpenAIResponsesCompactionSession
from agents.testing import ScriptedModel, assistant_message, function_call
from hypothesis import given, settings
from hypothesis import strategies as st

import graphs
from phase_memory import ConfigError, InvalidInput
from phase_memory.integrations.openai_agents import GovernedSession
from phase_memory.integrations.openai_agents.backend import SessionBackend
from phase_memory.ports import Decision, Ref
from phase_memory.testing import MemoryBackendContract
from support import EMAIL
from ways_out import check, in_its_namespace, memories
from wrapping import KEY, RESTRICTED, approve_all, last_event, strict, waiting

set_tracing_disabled(True)
run = asyncio.run
ANN = {"tenant": "ann"}
BLOB = "gAAAAAB" + urlsafe_b64encode(bytes(range(256))).decode()


class ListSession:
    """Only the protocol. `fails_in` counts down its changes, and the last is a crash."""

    session_id, fails_in = "chat", None

    def __init__(self):
        self.entries = []

    def change(self):
        if self.fails_in is not None:
            self.fails_in -= 1
            if self.fails_in < 0:
                raise OSError("crashed")

    async def get_items(self, limit=None):
        return json.loads(json.dumps(self.entries[-(limit or 0) :]))

    async def add_items(self, items):
        self.change()
        self.entries += items

    async def pop_item(self):
        self.change()
        return self.entries.pop() if self.entries else None

    async def clear_session(self):
        self.change()
        self.entries = []

    def close(self):
        pass


class Gateway:
    """Gives `answer` to writes."""

    answer = Decision(True)

    def decide(self, requests):
        return [self.answer if r.operation == "graph.import" else Decision(True) for r in requests]


@pytest.fixture
def sqlite():
    session = SQLiteSession("chat")
    yield session
    session.close()


@pytest.fixture(params=["sqlite", "list"])
def inner(request, sqlite):
    return sqlite if request.param == "sqlite" else ListSession()


@pytest.fixture
def runtime():
    return strict()


@pytest.fixture
def session(inner, runtime):
    return GovernedSession(inner, runtime, ANN)


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def answer(text, id="msg_1"):
    return assistant_message(text, item_id=id).model_dump(exclude_none=True)


def call(id, /, **fields):
    return {"type": "function_call", "call_id": id, "name": "f", "arguments": "{}", **fields}


def result(id, output="done", **fields):
    return {"type": "function_call_output", "call_id": id, "output": output, **fields}


def reasoning(id):
    return {
        "type": "reasoning",
        "id": id,
        "summary": [],
        "encrypted_content": BLOB,
    }


def say(session, *texts):
    run(session.add_items([*map(user, texts)]))


def said(session, limit=None):
    return [each["content"] for each in run(session.get_items(limit))]


def chat(session, question, reply="ok", **options):
    """What the model was sent."""
    model = ScriptedModel([[assistant_message(reply)]])
    run(Runner.run(Agent(name="a", model=model), question, session=session, **options))
    return model.calls[0].input


class TestSessionBackend(MemoryBackendContract):
    @pytest.fixture
    def backend(self, inner):
        return SessionBackend(inner, "chats")

    def ref(self, name, tenant):
        return Ref(name, tenant, ("chat",))


@settings(max_examples=40)
@given(memories, graphs.contexts)
def test_exactly_what_the_oracle_allows_is_replayed(nodes, context):
    def read(runtime, nodes, context):
        sessions = {node.get("tenant"): ListSession() for node in nodes}
        for node in nodes:
            stamp = {"key": node["id"], "tenant": node.get("tenant")}
            sessions[stamp["tenant"]].entries.append(node | {"role": "user", "phase_memory": stamp})
        return [run(GovernedSession(s, runtime, context).get_items()) for s in sessions.values()]

    check(read, in_its_namespace, True, nodes, context, has_receipt=True)


def test_the_model_is_sent_what_a_bare_session_would_send(inner, runtime):
    bare, session = ListSession(), GovernedSession(inner, runtime, ANN, labels=["support"])
    history = [user("Hi"), reasoning("rs_1"), call("c", id="fc_1"), result("c"), answer("Hello")]
    for each in (bare, session):
        run(each.add_items(history))
        chat(each, "One")
    assert chat(session, "Two") == chat(bare, "Two")
    for limit in range(1, 12):
        assert run(session.get_items(limit)) == run(bare.get_items(limit))


def test_the_model_gets_no_secret_and_none_of_our_keys(inner, runtime):
    session = GovernedSession(inner, runtime, ANN, labels=["support"])
    chat(session, f"My key is {KEY}")
    run(session.add_items([user("I am leaving")], labels=["restricted"]))
    sent = chat(session, "And now?")
    assert sent[0] == user("My key is [REDACTED:aws_token]") and len(sent) == 3
    assert not any(word in str(sent) for word in ("phase_memory", "labels", "leaving"))
    assert run(inner.get_items())[2]["labels"] == ["support", "restricted"]


def test_a_limit_counts_what_may_be_read_and_is_the_receipt(session, runtime):
    run(session.add_items([user("1"), user("2"), user("3"), user("4", **RESTRICTED)]))
    assert said(session, 2) == ["2", "3"]
    assert len(last_event(runtime)["details"]["selected"]) == 2
    assert said(session, 0) == said(session, -1) == []


def test_the_sessions_own_limit_holds_for_reads_alone(sqlite, runtime):
    sqlite.session_settings = SessionSettings(limit=2)
    session = GovernedSession(sqlite, runtime, ANN)
    run(session.add_items([user("1"), call("c"), result("c"), user("2")]))
    assert chat(session, "3") == [user("2"), user("3")]
    run(session.clear_session())
    assert len(waiting(runtime)) == 6


@pytest.mark.parametrize("hidden", [0, 1])
@pytest.mark.parametrize(
    "pair",
    [
        [call("c"), result("c")],
        [
            {"type": "mcp_approval_request", "id": "mcpr_1"},
            {"type": "mcp_approval_response", "approval_request_id": "mcpr_1"},
        ],
    ],
)
def test_a_call_and_its_result_are_withheld_together(session, pair, hidden):
    pair = [each | RESTRICTED if n == hidden else each for n, each in enumerate(pair)]
    same_id = [call("c"), result("c", "later")]
    run(session.add_items([user("Go"), call("d"), *pair, result("d"), *same_id, call("open")]))
    assert run(session.get_items()) == [user("Go"), call("d"), result("d"), *same_id, call("open")]


def test_popping_never_gives_the_result_of_a_withheld_call(session):
    run(session.add_items([call("a"), result("a"), call("b", **RESTRICTED), result("b", "pay")]))
    assert [run(session.pop_item()) for _ in range(3)] == [result("a"), call("a"), None]


@pytest.mark.parametrize("cause", [answer(f"It is {EMAIL}"), answer("Pay") | RESTRICTED])
def test_what_cannot_be_inspected_stops_at_the_turn_that_hides_something(session, cause):
    first = [user("1"), reasoning("rs_1"), answer("One")]
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    second = [user("2"), reasoning("rs_2"), search, call("c", id="fc_2"), result("c"), cause]
    third = [user("3"), reasoning("rs_3"), {"id": "msg_9"}, answer("Three", "msg_3")]
    run(session.add_items(first + second + third))
    replayed = run(session.get_items())
    assert replayed[:6] == [*first, user("2"), call("c"), result("c")]
    assert replayed[-2] == user("3") and "Three" in str(replayed[-1])
    assert not any("id" in each for each in replayed[3:]) and EMAIL not in str(replayed)


def test_a_secret_in_a_calls_id_is_replaced_and_the_pairs_stay_apart(session):
    run(session.add_items([call(KEY), call(EMAIL), result(EMAIL), result(KEY)]))
    a, b, c, d = (each["call_id"] for each in run(session.get_items()))
    assert a == d != b == c and a.isidentifier() and KEY not in a


def test_scrubbed_arguments_are_still_json(session):
    arguments = json.dumps({"to": EMAIL, "card": 4111111111111111})
    run(session.add_items([call("c", arguments=arguments), result("c")]))
    shown = json.loads(run(session.get_items())[0]["arguments"])
    assert shown["to"] == "[REDACTED:email]" and "REDACTED" in shown["card"]


def test_a_model_may_repeat_a_placeholder(session):
    chat(session, f"I am {EMAIL}")
    chat(session, "Who am I?", "You are [REDACTED:email]")
    assert "You are [REDACTED:email]" in str(chat(session, "Thanks")) and not session.notices


def test_a_chat_goes_on_after_it_was_cleared(session, inner, runtime):
    say(session, "old", "yes", "yes")
    run(session.clear_session())
    say(session, "yes", "new", "yes")
    assert said(session) == ["yes", "new", "yes"] and "old" in str(run(inner.get_items()))
    approve_all(runtime)
    receipts = run(session.apply_approved())["receipts"]
    say(session, "yes", "old")
    assert said(session) == ["yes", "new", "yes", "yes", "old"] and not waiting(runtime)
    is_removed = len(run(inner.get_items())) == 5
    assert is_removed == isinstance(inner, SQLiteSession) and len(receipts) == 3
    assert all(("transcript" in each["kept"]) != is_removed for each in receipts)


@pytest.mark.parametrize(("method", "left"), [("pop_item", 1), ("clear_session", 0)])
def test_any_session_loses_its_last_message_or_all(session, inner, runtime, method, left):
    say(session, "1", "2")
    run(getattr(session, method)())
    approve_all(runtime)
    run(session.apply_approved())
    assert len(run(inner.get_items())) == left


def test_a_rejected_deletion_brings_its_message_back_in_place(session, runtime):
    say(session, "1", "2")
    assert run(session.pop_item()) == user("2")
    say(session, "3")
    runtime.record_review(*waiting(runtime), approved=False, actor="dpo", policy_context=ANN)
    assert said(session) == ["1", "2", "3"]


def test_an_approval_is_left_to_its_own_session(session, runtime):
    say(session, "1")
    run(session.clear_session())
    approve_all(runtime)
    other = ListSession()
    other.session_id = "other"
    say(GovernedSession(other, runtime, ANN), "2")
    assert said(session) == [] and len(run(session.apply_approved())["applied"]) == 1


@pytest.mark.parametrize("kind", [ListSession, lambda: SQLiteSession("chat")])
@settings(max_examples=20)
@given(st.lists(st.sampled_from(["say", "say", "bare", "pop", "clear", "apply"]), max_size=12))
def test_a_session_acts_like_a_list_whenever_deletions_are_applied(kind, steps):
    inner, runtime, expected = kind(), strict(), []
    session = GovernedSession(inner, runtime, ANN)
    for number, step in enumerate(["bare", "bare", *steps, "apply"]):
        if step in ("say", "bare"):
            expected.append("yes" if number % 3 else str(number))
            say(session if step == "say" else inner, expected[-1])
        elif step == "pop":
            assert run(session.pop_item()) == (user(expected.pop()) if expected else None)
        elif step == "clear":
            run(session.clear_session())
            expected.clear()
        else:
            approve_all(runtime)
            run(session.apply_approved())
        assert said(session) == expected
    assert not waiting(runtime)
    inner.close()


@pytest.mark.parametrize("changes", range(2))
def test_a_crash_while_deleting_loses_no_other_message(runtime, changes):
    inner = ListSession()
    session = GovernedSession(inner, runtime, ANN)
    say(session, "old", "older")
    run(session.clear_session())
    say(session, "new", "newer")
    approve_all(runtime)
    inner.fails_in = changes
    with suppress(OSError):
        run(session.apply_approved())
    assert said(session) == ["new", "newer"]


def test_a_rewrite_that_fails_half_way_changes_nothing(sqlite, runtime, monkeypatch):
    session = GovernedSession(sqlite, runtime, ANN)
    say(session, "old")
    run(session.clear_session())
    say(session, "new")
    approve_all(runtime)
    with monkeypatch.context() as patch:
        patch.setattr(sqlite, "_insert_items", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(session.apply_approved())
    assert said(sqlite) == ["old", "new"] and said(session) == ["new"]
    say(session, "newer")
    assert said(sqlite) == ["new", "newer"]


def test_a_message_that_arrives_during_a_deletion_is_kept(runtime):
    class Busy(ListSession):
        async def pop_item(self):
            self.entries.append(user("3"))
            return await super().pop_item()

    session = GovernedSession(Busy(), runtime, ANN)
    say(session, "1", "2")
    run(session.pop_item())
    approve_all(runtime)
    run(session.apply_approved())
    assert said(session) == ["1", "3"]


def test_a_rewrite_keeps_a_message_that_arrives_meanwhile(sqlite, runtime, monkeypatch):
    take, arriving = sqlite._get_compaction_snapshot, [user("meanwhile")]

    async def outrun(limit):
        snapshot = await take(limit)
        await sqlite.add_items([arriving.pop()] if arriving else [])
        return snapshot

    monkeypatch.setattr(sqlite, "_get_compaction_snapshot", outrun)
    session = GovernedSession(sqlite, runtime, ANN)
    say(session, "old")
    run(session.clear_session())
    approve_all(runtime)
    run(session.apply_approved())
    assert said(sqlite) == said(session) == ["meanwhile"]


def test_a_write_that_waits_ends_no_run_and_takes_its_place_later(inner):
    runtime = strict(gateway=(gateway := Gateway()))
    session = GovernedSession(inner, runtime, ANN)
    say(session, "1")
    gateway.answer = Decision(True, obligations=["review"])
    chat(session, "2", "two")
    assert "waits" in session.notices[0] and said(session) == ["1"]
    gateway.answer = Decision(True)
    say(session, "3")
    approve_all(runtime)
    say(session, "4")
    one, two, reply, three, _ = run(session.get_items())
    assert [one, two, three] == [*map(user, "123")] and "two" in str(reply)


def test_a_refused_write_ends_no_run_and_is_not_silent(inner, caplog):
    runtime = strict(gateway=(gateway := Gateway()))
    gateway.answer = Decision(False)
    session = GovernedSession(inner, runtime, ANN)
    chat(session, "1")
    assert "not stored" in caplog.text and session.notices and not run(inner.get_items())


def test_the_tenant_comes_from_the_runs_context(inner, runtime):
    say(inner, "from before")
    session = GovernedSession(inner, runtime, lambda name: {"tenant": name})
    assert chat(session, "I am Ann", context="ann")[0] == user("from before")
    assert chat(session, "I am Bob", context="bob") == [user("I am Bob")]
    run(session.clear_session(wrapper=RunContextWrapper("bob")))
    approve_all(runtime)
    assert len(run(session.apply_approved({"all_tenants": True}))["applied"]) == 2
    assert len(chat(session, "Again", context="ann")) == 4
    with pytest.raises(InvalidInput, match="no tenant"):
        chat(session, "Who?")
    with pytest.raises(InvalidInput, match="wrapper="):
        said(session)


def test_a_session_that_asks_for_the_runs_context_gets_it(runtime):
    class PerUser:
        session_id = "chat"

        def __getattr__(self, method):
            if not hasattr(ListSession, method):
                raise AttributeError(method)
            return lambda *given, wrapper: getattr(users[wrapper.context], method)(*given)

    users = {"ann": ListSession(), "bob": ListSession()}
    chat(GovernedSession(PerUser(), runtime, lambda who=ANN: who), "Hi", context="bob")
    assert (len(users["ann"].entries), len(users["bob"].entries)) == (0, 2)


def test_a_message_cannot_bring_its_own_stamp(session, inner, runtime):
    run(session.add_items([user("1", phase_memory={"key": "k", "tenant": "bob"})]))
    assert said(session) == ["1"] and not said(GovernedSession(inner, runtime, {"tenant": "bob"}))


def test_a_run_resumes_after_a_tools_approval(session):
    @function_tool(needs_approval=True)
    def send() -> str:
        return f"Sent to {EMAIL}"

    model = ScriptedModel([[function_call("send", {}, call_id="c")], [assistant_message("Sent")]])
    agent = Agent(name="a", model=model, tools=[send])

    async def main():
        paused = await Runner.run(agent, f"Write to {EMAIL}", session=session)
        state = paused.to_state()
        state.approve(*paused.interruptions)
        async for _ in Runner.run_streamed(agent, state, session=session).stream_events():
            pass

    run(main())
    kinds = [each.get("type") for each in run(session.get_items())]
    assert kinds == [None, "function_call", "function_call_output", "message"]


def test_a_cancelled_write_settles_first(session):
    async def main():
        writing = asyncio.ensure_future(session.add_items([user("1")]))
        await asyncio.sleep(0)
        writing.cancel()
        await asyncio.wait([writing])
        assert writing.cancelled()

    run(main())
    assert said(session) == ["1"]


def test_what_cannot_be_governed_is_refused(sqlite, runtime):
    with pytest.raises(ConfigError, match="session and then"):
        GovernedSession(runtime, sqlite)
    with pytest.raises(ConfigError, match="to the API itself"):
        GovernedSession(OpenAIResponsesCompactionSession("chat", sqlite), runtime)
    with pytest.raises(InvalidInput, match="dicts"):
        run(GovernedSession(sqlite, runtime).add_items(["Hi"]))


def test_the_example_runs():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/openai_agents/chat.py"))
    sent = example["model"].calls[-1].input
    assert len(sent) == 3 and sent[0] == user("Mail my salary to [REDACTED:email]")
