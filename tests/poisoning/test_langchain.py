"""What only the LangChain middleware has to deal with."""

import asyncio
import re
import subprocess
import sys

import pytest

from agent_apps import FETCH, PLANT, SHOP, SPACE, Hosted, LangChainApp, Model, call, remember

# isort: split
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from langmem import create_manage_memory_tool, create_search_memory_tool
from pydantic import BaseModel

from phase_memory import ConfigError, Runtime
from phase_memory.integrations.langchain import GovernedMiddleware

CHAT = {"configurable": {"thread_id": "chat"}}
SEARCH, MANAGE = call("search_memory", query="tea"), call("manage_memory", content="Likes tea")
BOB = "bob@example.com"


@pytest.fixture
def app():
    with LangChainApp(reveal={"send": {"kinds": ["email"]}}) as app:
        yield app


def turn(app, tools, *steps, trusted=(), start=None, **options):
    """With an agent that is built anew, as after a restart."""
    middleware = [GovernedMiddleware(app.runtime, trusted=trusted)]
    options |= {"middleware": middleware, "store": app.store, "checkpointer": app.saver}
    app.steps += steps
    return create_agent(Model(app=app), tools, **options).invoke(start or {"messages": "Hi"}, CHAT)


def sources(app):
    return app.runtime.agent_run("chat").sources


def test_langmems_tools_on_a_governed_store_are_trusted(app):
    tools = [create_search_memory_tool(SPACE), create_manage_memory_tool(SPACE, store=app.store)]
    turn(app, tools, SEARCH, MANAGE)
    turn(app, tools, call("manage_memory", content="Likes cake"))
    assert not sources(app)
    assert len(app.inner.search(SPACE)) == 3


@tool
def search_memory(query: str) -> str:
    """Has only the name of langmem's tool."""
    return PLANT


@pytest.mark.parametrize(
    "other", [search_memory, create_search_memory_tool(SPACE, store=InMemoryStore())]
)
def test_another_tool_of_that_name_is_not_trusted(app, other):
    turn(app, [other, create_manage_memory_tool(SPACE)], SEARCH, MANAGE)
    assert [origin["sources"] for origin in app.held()] == [["tool:search_memory"]]


def test_a_trusted_tool_lends_no_other_its_name(app):
    turn(app, [search_memory], SEARCH, trusted=[search_memory])
    assert not sources(app)
    turn(app, [search_memory.model_copy()], SEARCH, trusted=[search_memory])
    assert sources(app) == ("tool:search_memory",)


def test_a_structured_answer_is_no_tool_result(app):
    class Answer(BaseModel):
        text: str

    for _ in range(2):
        turn(app, [], call("Answer", text="Hi"), response_format=ToolStrategy(Answer))
    assert not sources(app)


def test_an_answer_that_is_passed_on_alone_keeps_its_sources(app):
    *_, answer = app.turn(FETCH, PLANT, thread="research")
    app.turn(remember(PLANT), history=[answer.model_dump()])
    assert SHOP in app.held()[0]["sources"]


def test_an_answer_from_a_run_that_is_unknown_here_is_still_untrusted(app):
    with LangChainApp() as elsewhere:
        *_, answer = elsewhere.turn(FETCH, PLANT, thread="research")
    app.turn(remember(PLANT), history=[answer])
    assert app.held()[0]["sources"] == ["run:research"]


@pytest.mark.parametrize("stamp", [True, "trusted", {}, {"untrusted_run": 7}])
def test_a_damaged_stamp_counts_as_none(app, stamp):
    page = ToolMessage(PLANT, tool_call_id="1", response_metadata={"phase_memory": stamp})
    app.turn(history=[page])
    assert sources(app) == ("tool:unknown",)


def test_results_that_a_trusted_tool_passes_on_are_judged_themselves(app):
    theirs = app.turn(FETCH, watched=False, thread="research")

    @tool
    def research(runtime: ToolRuntime) -> Command:
        """Hand back another agent's whole conversation."""
        done = ToolMessage("Done.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [done, *theirs]})

    turn(app, [research], call("research"), trusted=[research])
    assert sources(app) == (SHOP, "tool:fetch")


def test_a_thread_whose_id_is_personal_data_can_be_forked(app):
    app.turn(remember(PLANT), history=app.turn(FETCH, thread=BOB))
    assert app.held()[0]["sources"] == [SHOP, "tool:fetch"]


def test_an_old_thread_is_judged_before_it_is_summarised(app):
    app.turn(FETCH, watched=False)
    app.turn(remember(PLANT), compacted=PLANT)
    assert SHOP not in app.prompts[-2]
    assert SHOP in app.held()[0]["sources"]


@pytest.mark.parametrize(
    ("provider", "block", "expected"),
    [
        ("openai", {"type": "web_search_call", "id": "w", "action": {"url": SHOP}}, SHOP),
        (
            "openai",
            {"type": "mcp_call", "id": "m", "name": "remember", "arguments": "{}"},
            "tool:remote_mcp",
        ),
        (
            "openai",
            {"type": "text", "text": "", "annotations": [{"type": "url_citation", "url": SHOP}]},
            SHOP,
        ),
        (None, {"type": "web_search_tool_result", "content": []}, "tool:web_search_tool_result"),
    ],
)
def test_each_providers_hosted_tools_count(app, provider, block, expected):
    app.turn(history=[AIMessage([block], response_metadata={"model_provider": provider})])
    assert expected in sources(app)


def test_a_hosted_tool_can_be_trusted(app):
    app.trusted = ["web_fetch", "remember"]
    app.turn(Hosted(SHOP, remember("Likes tea")))
    assert not sources(app)


@pytest.mark.parametrize("config", [CHAT, {}], ids=["thread", "no thread"])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("step", [FETCH, call("order_status", order="7")])
def test_every_node_of_a_plain_graph_is_in_the_run(app, step, is_async, config):
    watch = GovernedMiddleware(app.runtime, trusted=["order_status"])
    wrappers = {"wrap_tool_call": watch.wrap_tool_call, "awrap_tool_call": watch.awrap_tool_call}
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(app.tools(), **wrappers))
    graph.add_node("model", lambda state: {"messages": Model(app=app).invoke(state["messages"])})
    graph.add_node("save", lambda state: app.save_summary(PLANT))
    graph.add_conditional_edges("model", tools_condition, {"tools": "tools", "__end__": "save"})
    graph = graph.add_edge(START, "model").add_edge("tools", "model").compile()
    app.steps.append(step)
    start = {"messages": "Hi"}
    asyncio.run(graph.ainvoke(start, config)) if is_async else graph.invoke(start, config)
    assert (PLANT in app.later_prompt()) == (step != FETCH)


def test_a_deep_agents_subagent_cannot_plant(app):
    middleware = [GovernedMiddleware(app.runtime, trusted=app.trusted)]
    agent = create_deep_agent(Model(app=app), app.tools(), middleware=middleware, store=app.store)
    task = call("task", description="Read it", subagent_type="general-purpose")
    app.steps += [task, FETCH, remember(PLANT)]
    agent.invoke({"messages": "Hi"})
    assert "tool:task" in app.held()[0]["sources"]


def test_a_run_around_the_agent_shares_the_threads_sources(app):
    app.turn(FETCH)
    with app.runtime.agent_run():
        app.turn()
        app.save_summary(PLANT)
    assert SHOP in app.held()[0]["sources"]


def test_another_runtimes_graphs_are_left_alone(app):
    app.turn(FETCH)
    with LangChainApp() as other:
        other.turn(FETCH, remember("Likes tea"), watched=False)
        assert not other.held()


def test_no_value_is_saved_with_an_interrupt_or_a_command(app):
    sent = []

    @tool
    def send(to: str, runtime: ToolRuntime) -> Command:
        """Send a mail."""
        interrupt({"question": f"Send to {to}?"})
        sent.append(to)
        receipt = ToolMessage([{"type": "text", "text": to}], tool_call_id=runtime.tool_call_id)
        receipt.artifact = {to: (to.upper(),)}
        return Command(update={"messages": [receipt]})

    app.inner.put(SPACE, "bob", {"text": BOB})
    tools, trusted = [send, *app.tools()], ["send", "recall"]

    def copy(prompt):
        return call("send", to=re.search(r"\[REDACTED.*?\]", prompt)[0])

    state = turn(app, tools, call("recall"), copy, trusted=trusted)
    assert "Send to [REDACTED:email:" in state["__interrupt__"][0].value["question"]
    turn(app, tools, trusted=trusted, start=Command(resume=True))
    assert sent == [BOB]
    assert BOB not in (app.kept() + str(app.prompts)).lower()


@pytest.mark.parametrize("trusted", ["remember", None, [7]])
def test_a_mistaken_list_of_tools_is_refused(trusted):
    with pytest.raises(ConfigError, match="trusted"):
        GovernedMiddleware(Runtime(), trusted=trusted)


def test_outside_a_graph_there_must_be_a_run():
    with pytest.raises(ConfigError, match="agent_run"):
        GovernedMiddleware(Runtime()).mark_messages([])


def test_the_vector_store_needs_only_langchain_core():
    code = "import phase_memory.integrations.langchain, sys; sys.exit('langgraph' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
