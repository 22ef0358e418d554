"""A write that waits or is refused is the tool's result, and the agent's run goes on."""

import asyncio

import pytest

from wrapping import KEY, RESTRICTED, approve_all, strict, waiting

# isort: split
from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore
from langmem import create_manage_memory_tool, create_search_memory_tool

from phase_memory import Denied
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.ports import Decision

SPACE, BOBS = ("memories", "alice"), ("memories", "bob")
ID, HIDDEN = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"
WAITS, REFUSED = "waits for a person's review", "The memory was not changed"


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *arguments, **options):
        return self


def script(calls):
    turns = [
        AIMessage("", tool_calls=[{"id": str(n), "name": name, "args": arguments}])
        for n, (name, arguments) in enumerate(calls)
    ]
    return Scripted(messages=iter([*turns, AIMessage("done")]))


def with_tool_node(model, tools, store, **options):
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools, **options)).add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile(store=store)


@pytest.fixture(params=["sync", "async"])
def results(request):
    """Runs an agent to its end, and gives the results of its tools."""

    def run(agent):
        start = {"messages": "go"}
        state = (
            agent.invoke(start) if request.param == "sync" else asyncio.run(agent.ainvoke(start))
        )
        assert state["messages"][-1].content == "done"
        return [message for message in state["messages"] if message.type == "tool"]

    return run


@pytest.fixture(params=[create_agent, with_tool_node])
def agent(request):
    return request.param


@pytest.fixture
def inner():
    with SqliteStore.from_conn_string(":memory:") as store:
        store.put(SPACE, ID, {"content": f"Deploys with {KEY}"})
        store.put(SPACE, HIDDEN, {"content": "Is leaving", **RESTRICTED})
        yield store


@pytest.fixture
def runtime():
    return strict()


def governed(inner, runtime):
    return GovernedStore(inner, runtime, {"tenant": "alice"}, tenant_position=1)


@pytest.fixture
def store(inner, runtime):
    return governed(inner, runtime)


@tool
def remember(user: str, key: str, text: str) -> str:
    """Save a note."""
    get_store().put(("memories", user), key, {"content": text})
    return "Saved."


def note(user, key, text="tea"):
    return "remember", {"user": user, "key": key, "text": text}


def test_langmems_tools(agent, results, store, inner, runtime):
    calls = [
        ("search_memory", {"query": "anything"}),
        ("manage_memory", {"content": "Likes tea"}),
        ("manage_memory", {"action": "update", "id": HIDDEN, "content": "Is staying"}),
        ("manage_memory", {"content": "Mail [REDACTED:email]"}),
        ("manage_memory", {"action": "delete", "id": ID}),
    ]
    tools = [create_manage_memory_tool(SPACE), create_search_memory_tool(SPACE)]
    found, created, *others = results(agent(script(calls), tools, store=store))
    assert "Deploys with [REDACTED:aws_token]" in found.text and "leaving" not in found.text
    assert created.status == "success" and created.text.startswith("created memory")
    assert [each.status for each in others] == ["error"] * 3
    updated, invalid, deleted = (each.text for each in others)
    assert updated.startswith("The change") and WAITS in updated
    assert deleted.startswith("The deletion") and WAITS in deleted
    assert REFUSED in invalid and "placeholder" in invalid
    assert len(waiting(runtime)) == 2 and len(inner.search(())) == 3
    approve_all(runtime)
    store.apply_approved()
    assert inner.get(SPACE, ID) is None and "staying" in str(inner.get(SPACE, HIDDEN))


def test_a_users_own_tool(agent, results, store, inner):
    calls = [note("alice", HIDDEN), note("bob", "k"), note("alice", "k")]
    waits, refused, saved = results(agent(script(calls), [remember], store=store))
    assert WAITS in waits.text and "not yours" in refused.text and saved.text == "Saved."
    assert inner.get(BOBS, "k") is None and inner.get(SPACE, "k")


def test_deepagents_file_tools(results, store, inner, runtime):
    backend = StoreBackend(namespace=lambda _: (*SPACE, "files"))
    inner.put((*SPACE, "files"), "/plans.md", {"content": "Is leaving", **RESTRICTED})
    edit = {"file_path": "/a.md", "old_string": "tea"}
    calls = [
        ("write_file", {"file_path": "/a.md", "content": f"tea\n{KEY}"}),
        ("read_file", {"file_path": "/a.md"}),
        ("grep", {"pattern": "leaving"}),
        ("ls", {"path": "/"}),
        ("edit_file", edit | {"new_string": "[REDACTED:email]"}),
        ("write_file", {"file_path": "/plans.md", "content": "Is staying"}),
        ("delete", {"file_path": "/a.md"}),
    ]
    told = results(create_deep_agent(script(calls), backend=backend, store=store))
    assert [each.status for each in told] == ["success"] * 4 + ["error"] * 3
    _, read, searched, listed, edited, written, deleted = (each.text for each in told)
    assert "[REDACTED:aws_token]" in read and "/a.md" in listed and "plans" not in listed + searched
    assert REFUSED in edited and WAITS in written and WAITS in deleted
    assert len(waiting(runtime)) == 2
    assert inner.get((*SPACE, "files"), "/a.md").value["content"] == f"tea\n{KEY}"


class Refusing:
    def decide(self, request):
        return Decision(False, "Alice is under investigation")


@pytest.mark.parametrize(
    "options", [{}, {"handle_tool_errors": True}, {"handle_tool_errors": lambda e: str(e)}]
)
def test_a_gateways_reason_is_not_for_the_model(results, inner, options):
    store = governed(inner, strict(gateway=Refusing()))
    calls = [note("alice", "k"), ("search_memory", {"query": "tea"})]
    tools = [remember, create_search_memory_tool(SPACE)]
    for each in results(with_tool_node(script(calls), tools, store, **options)):
        assert "the policy does not allow it" in each.text and "investigation" not in each.text


def test_a_failure_is_told_to_the_model_and_logged(results, inner, caplog):
    store = governed(inner, strict(store=False))
    (told,) = results(create_agent(script([note("alice", "k")]), [remember], store=store))
    assert "The memory failed" in told.text and "add [store]" in caplog.text


def test_a_tool_still_catches_our_errors(results, store):
    @tool
    def careful() -> str:
        """Save a note."""
        try:
            store.put(BOBS, "k", {})
        except Denied as error:
            return f"{error.code} {error.decision.allowed}"

    (told,) = results(create_agent(script([("careful", {})]), [careful]))
    assert told.text == "out_of_scope False"


def test_a_batch_that_is_partly_refused_says_so(results, store, inner):
    @tool
    def move() -> str:
        """Move a note."""
        store.batch([PutOp(SPACE, "k", {"content": "tea"}), PutOp(BOBS, "k", None)])

    (told,) = results(create_agent(script([("move", {})]), [move]))
    assert told.text.startswith("A first part was accepted.") and REFUSED in told.text
    assert inner.get(SPACE, "k")


def test_calls_that_run_side_by_side_each_get_their_own_result(results, store):
    keys = [HIDDEN, *"abcde"]
    calls = [{"id": k, "name": "remember", "args": note("alice", k)[1]} for k in keys]
    model = Scripted(messages=iter([AIMessage("", tool_calls=calls), AIMessage("done")]))
    told = results(create_agent(model, [remember], store=store))
    assert [each.tool_call_id for each in told if each.text != "Saved."] == [HIDDEN]


def test_outside_a_tool_call_a_waiting_write_is_a_warning(runtime, caplog):
    inner = InMemoryStore()
    store = governed(inner, runtime)

    def afterwards(state):
        assert store.delete(SPACE, "k") is None
        with pytest.raises(Denied) as caught:
            store.put(BOBS, "k", {})
        assert type(caught.value) is Denied

    graph = StateGraph(MessagesState).add_sequence([("tools", ToolNode([remember])), afterwards])
    call = script([note("alice", "k")]).invoke("go")
    graph.add_edge(START, "tools").compile(store=store).invoke({"messages": [call]})
    assert inner.get(SPACE, "k") and len(waiting(runtime)) == 1 and "review" in caplog.text
