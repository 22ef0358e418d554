"""After an erasure, a write that mentions the person waits for a review, whichever way it comes."""

import json

import pytest

from wrapping import offline

# isort: split
from anthropic.lib.tools import ToolError
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.store.sqlite import SqliteStore

from mcp_clients import entity, in_process, relation
from people import files_with
from phase_memory import Runtime
from phase_memory.integrations.anthropic import GovernedMemoryTool
from phase_memory.integrations.langchain import GovernedVectorStore
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.integrations.mem0 import GovernedMemory
from service import in_thread, workspace
from stores import EVERYONE, of
from support import node

NAME, TEXT = "Quilla Zorbek", "Ask QUILLA  zorbek"


@pytest.fixture
def runtime():
    runtime = Runtime()
    runtime.erase_subject("quilla", mentions=NAME, approval_marker="ok")
    return runtime


def waiting(runtime):
    reviews = runtime.list_reviews(**EVERYONE).data["actions"]
    shown = [runtime.show_review(each["id"], **EVERYONE).data for each in reviews]
    assert all("deleted_content" in each["reasons"] for each in shown)
    return len(reviews)


def test_edits_and_summaries_of_a_stored_graph(runtime):
    runtime.import_graph([node(id, f"Text {id}") for id in "abcd"], "g", **of("bob"))
    runtime.refresh("g", "a", TEXT, **of("bob"))
    runtime.refresh("g", "b", fields={"metadata": {"who": NAME}}, **of("bob"))
    runtime.compact("g", ["c", "d"], TEXT, **of("bob"))
    runtime.import_graph([{"source": "a", "target": "b", "kind": NAME}], "g", **of("bob"))
    assert "zorbek" not in str(runtime.export_graph("g", raw=True).data).lower()
    assert waiting(runtime) == 4


def test_langgraph(runtime, tmp_path):
    with SqliteStore.from_conn_string(str(tmp_path / "store.db")) as inner:
        inner.setup()
        store = GovernedStore(inner, runtime, tenant_position=1, **of("bob"))
        store.put(("users", "bob"), "a", {"text": "Old"})
        store.put(("users", "bob"), "a", {"text": TEXT})
        store.put(("users", "bob"), "quilla-zorbek", {"text": "A colleague"})
        store.put(("users", "bob", NAME), "b", {"text": "A colleague"})
    assert (waiting(runtime), files_with(tmp_path)) == (3, [])


def test_mem0(runtime, tmp_path):
    inner = offline.open_memory(tmp_path, model := offline.Model())
    memory = GovernedMemory(inner, runtime, **of("bob"))
    (old,) = memory.add("Old", infer=False)["results"]
    memory.update(old["id"], TEXT)
    memory.add(f"{TEXT} today", infer=False)
    model.answer = json.dumps({"memory": [{"text": f"Knows {NAME}"}]})
    memory.add(f"I know {NAME}")
    offline.close(inner)
    assert (waiting(runtime), files_with(tmp_path)) == (3, [])


def test_the_memory_tool_and_a_vector_store(runtime, tmp_path):
    tool = GovernedMemoryTool(runtime, base_path=tmp_path, **of("bob"))
    tool.call({"command": "create", "path": "/memories/a.md", "file_text": "Old"})
    for call in (
        {"command": "create", "path": "/memories/b.md", "file_text": TEXT},
        {"command": "str_replace", "path": "/memories/a.md", "old_str": "Old", "new_str": TEXT},
        {"command": "rename", "old_path": "/memories/a.md", "new_path": f"/memories/{NAME}.md"},
    ):
        with pytest.raises(ToolError, match="review"):
            tool.call(call)
    inner = InMemoryVectorStore(DeterministicFakeEmbedding(size=8))
    GovernedVectorStore(inner, runtime, **of("bob")).add_documents([Document(TEXT)])
    assert (waiting(runtime), files_with(tmp_path), inner.store) == (4, [], {})


def test_mcp(runtime):
    with in_process(runtime, "bob") as model:
        model("create_entities", entities=[entity("Shop", "Opens at nine")])
        for tool, arguments in {
            "create_entities": {"entities": [entity(NAME)]},
            "add_observations": {"observations": [{"entityName": "Shop", "contents": [TEXT]}]},
            "create_relations": {"relations": [relation("Shop", "pays", NAME)]},
        }.items():
            assert "review" in model.error(tool, **arguments)
        graph = model("read_graph")
    assert graph == {"entities": [entity("Shop", "Opens at nine")], "relations": []}
    assert waiting(runtime) == 3


def test_http(tmp_path):
    with in_thread(workspace(tmp_path)) as service:
        everyone = {"policy_context": {"all_tenants": True}}
        asked = service.data("ops", "subject/erase", tenant="quilla", mentions=[NAME])
        action = asked["actions"][0]["id"]
        service.data("reviewer", "review/record", action=action, approved=True, **everyone)
        service.data("ops", "lifecycle/apply", actions=[action], **everyone)
        nodes = [node("a", "Old"), node("b", TEXT)]
        assert service.data("agent:acme", "import", nodes=nodes, graph_id="g")["pending"]
        edit = {"graph_id": "g", "node_id": "a", "text": TEXT}
        assert service.data("agent:acme", "lifecycle/refresh", **edit)["pending"]
        assert "zorbek" not in service.data("agent:acme", "compile", graph="g")["text"].lower()
