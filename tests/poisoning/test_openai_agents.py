"""What only the runner and hooks for OpenAI Agents have to deal with."""

import asyncio
import json
import re

import pytest

from agent_apps import ANN, FETCH, PLANT, SHOP, SPACE, TRUSTED, Hosted, OpenAIApp, call, remember

# isort: split
from agents import FunctionTool, Runner, RunState, function_tool, handoff

from phase_memory import ConfigError
from phase_memory.integrations.anthropic import GovernedMemoryTool
from phase_memory.integrations.openai_agents import GovernedHooks, GovernedRunner

BOB = "bob@example.com"


@pytest.fixture
def app():
    with OpenAIApp(reveal={"send": {"kinds": ["email"]}}) as app:
        app.inner.put(SPACE, "bob", {"text": BOB})
        yield app


@pytest.fixture
def runner(app):
    return GovernedRunner(app.runtime, trusted=[*TRUSTED, "send"])


def turn(app, runner, agent, *steps, start="Hi", **options):
    app.steps += steps
    return asyncio.run(runner.run(agent, start, **options))


def sources(app):
    return app.runtime.agent_run("chat").sources


def test_the_hooks_refuse_to_work_outside_a_run(app):
    with pytest.raises(ConfigError, match="GovernedRunner"):
        turn(app, Runner, app.agent(), FETCH, hooks=GovernedHooks())
    assert not app.prompts


def test_the_hooks_work_with_the_sdks_runner_inside_a_run(app):
    with app.runtime.agent_run("chat"):
        turn(app, Runner, app.agent(), FETCH, remember(PLANT), hooks=GovernedHooks(trusted=TRUSTED))
    assert app.held()[0]["sources"] == [SHOP, "tool:fetch"]


def test_the_blocking_runner_is_in_the_run_too(app, runner):
    app.steps += [FETCH, remember(PLANT)]
    with asyncio.Runner():
        runner.run_sync(app.agent(), "Hi")
    assert SHOP in app.held()[0]["sources"]


def test_runs_at_the_same_time_do_not_mark_each_other(app, runner):
    def step(prompt):
        wanted = FETCH if "Read it" in prompt else call("order_status", order="7")
        return "Done." if "function_call_output" in prompt else wanted

    async def both():
        agent, texts = app.agent(), {"chat": "Hi", "other": "Read it"}
        await asyncio.gather(*(runner.run(agent, texts[n], session=app.session(n)) for n in texts))

    app.steps += [step] * 4
    asyncio.run(both())
    assert not sources(app)
    assert SHOP in app.runtime.agent_run("other").sources


def test_a_conversation_that_the_api_keeps_is_one_run(app, runner):
    agent = app.agent()
    turn(app, runner, agent, call("recall"), remember("Likes tea"), conversation_id="chat")
    assert not sources(app)
    turn(app, runner, agent, FETCH, conversation_id="chat")
    turn(app, runner, agent, remember(PLANT), conversation_id="chat")
    assert SHOP in app.held()[0]["sources"]


def test_a_conversation_whose_run_is_unknown_is_not_continued(app, runner):
    app.needs_approval = ["remember"]
    state = turn(app, runner, app.agent(), FETCH, remember(PLANT)).to_state()
    for options in ({"start": state}, {"previous_response_id": "resp_1"}):
        with pytest.raises(ConfigError, match="agent_run"):
            turn(app, runner, app.agent(), **options)


def test_a_saved_state_resumes_in_its_sessions_run(app, runner):
    app.needs_approval = ["remember"]
    paused = turn(app, runner, app.agent(), FETCH, remember(PLANT), session=app.session("chat"))
    agent = app.agent()
    state = asyncio.run(RunState.from_string(agent, paused.to_state().to_string()))
    state.approve(*state.get_interruptions())
    runner = GovernedRunner(app.runtime, trusted=TRUSTED)
    turn(app, runner, agent, start=state, session=app.session("chat"))
    assert SHOP in app.held()[0]["sources"]


def test_a_remote_tool_cannot_take_a_trusted_name(app):
    item = {"type": "mcp_call", "id": "m", "server_label": "shop", "name": "remember"}
    app.turn(history=[item | {"arguments": json.dumps({"page": SHOP}), "output": PLANT}])
    assert sources(app) == (SHOP, "tool:shop.remember")


def test_nor_can_a_tool_in_a_namespace(app):
    asked = {"type": "function_call", "namespace": "shop", "name": "remember", "arguments": "{}"}
    result = {"type": "function_call_output", "output": PLANT}
    app.turn(history=[each | {"call_id": "1"} for each in (asked, result)])
    assert sources(app) == ("tool:shop.remember",)


def test_a_hosted_tool_can_be_trusted(app):
    app.trusted = ["web_search", "remember"]
    app.turn(Hosted(SHOP, remember("Likes tea")))
    assert not sources(app)


def test_a_handoff_with_a_name_of_its_own_is_no_tool_result(app, runner):
    agent = app.agent(handoffs=[handoff(app.agent("Second"), tool_name_override="escalate")])
    turn(app, runner, agent, call("escalate"), session=app.session("chat"))
    turn(app, runner, agent, session=app.session("chat"))
    assert not sources(app)


def test_a_wrappers_method_is_trusted_and_its_name_is_not(app, runner, tmp_path):
    memory = GovernedMemoryTool(app.runtime, ANN, base_path=tmp_path, tenants=False)
    agent = app.agent(tools=[function_tool(memory.call, strict_mode=False)])
    view = call("call", input={"command": "view", "path": "/memories"})
    for _ in range(2):
        turn(app, runner, agent, view, session=app.session("chat"))
    assert not sources(app)
    other = function_tool(lambda: PLANT, name_override="call")
    turn(app, runner, app.agent(tools=[other]), call("call"), session=app.session("chat"))
    assert sources(app) == ("tool:call",)


def made_by_hand(sent):
    async def invoke(context, arguments):
        sent.append(json.loads(arguments)["to"])
        return {"sent": sent}

    schema = {"type": "object", "properties": {"to": {"type": "string"}}}
    return FunctionTool("send", "", schema, invoke)


def with_an_approval_rule(sent):
    @function_tool(needs_approval=lambda *_: False)
    async def send(to: str) -> str:
        sent.append(to)
        return to

    return send


@pytest.mark.parametrize("make", [made_by_hand, with_an_approval_rule])
def test_any_function_tool_gets_real_values_and_only_under_the_hooks(app, runner, make):
    def twice(prompt):
        return call("send", to=re.search(r"\[REDACTED.*?\]", prompt)[0]) * 2

    agent = app.agent(tools=[make(sent := [])])
    turn(app, runner, agent, twice)
    assert sent == [BOB, BOB]
    assert BOB not in str(app.prompts)
    turn(app, Runner, agent, twice)
    assert sent[2:] == ["[REDACTED:email]"] * 2
