"""The other wrappers within runs: what waits, what a placeholder is worth, and what is undone."""

import re

import pytest

from wrapping import approve_all, last_event, waiting

# isort: split
from anthropic.lib.tools import ToolError
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.vectorstores import InMemoryVectorStore

from agent_runs import ANN, GOOD, PAGE, PLANTED, ZONES, approve, untrusted
from phase_memory import Runtime
from phase_memory.guard import collect_notices, for_model
from phase_memory.integrations.anthropic import GovernedMemoryTool
from phase_memory.integrations.langchain import GovernedVectorStore
from phase_memory.integrations.markdown import MarkdownBackend

WAITS = "waits for a person's review"


class Wrapper:
    """`write` returns what a model would be told."""

    def files(self):
        return sorted(each.read_text().strip() for each in self.folder.rglob("*.md"))


class Tool(Wrapper):
    def __init__(self, runtime, folder, **options):
        self.folder = folder
        self.wrapper = GovernedMemoryTool(runtime, base_path=folder, **ANN | options)

    def call(self, command, key, **arguments):
        try:
            return self.wrapper.call({"command": command, "path": f"/memories/{key}", **arguments})
        except ToolError as error:
            return str(error)

    def read(self, key):
        return self.call("view", key).partition("\t")[2].strip() or None

    def write(self, key, text):
        if old := self.read(key):
            return self.call("str_replace", key, old_str=old, new_str=text)
        return self.call("create", key, file_text=text)


class Markdown(Wrapper):
    def __init__(self, runtime, folder):
        self.folder, self.wrapper = (
            folder,
            runtime.govern(MarkdownBackend(folder, tenants=True), **ANN),
        )

    def read(self, key):
        return (item := self.wrapper.get(key)) and item.value["text"].strip()

    def write(self, key, text):
        return for_model(self.wrapper.put(key, {"text": text})) or ""


class Vectors:
    def __init__(self, runtime, folder, **options):
        self.inner = InMemoryVectorStore(DeterministicFakeEmbedding(size=8))
        self.wrapper = GovernedVectorStore(self.inner, runtime, **ANN, **options)

    def read(self, key):
        return next((each.page_content for each in self.wrapper.get_by_ids([key])), None)

    def write(self, key, text):
        with collect_notices() as notices:
            self.wrapper.add_documents([Document(text, id=key, metadata={"tenant": "ann"})])
        return "".join(notices)

    def files(self):
        return sorted(each["text"] for each in self.inner.store.values())


each_wrapper = pytest.mark.parametrize("kind", [Tool, Markdown, Vectors])


@each_wrapper
@pytest.mark.parametrize("mode", ["review", "zone"])
def test_a_planted_write_waits_and_can_be_approved_and_undone(kind, mode, tmp_path):
    memory = kind(runtime := Runtime(writes={"untrusted": mode}), tmp_path)
    memory.write("a.md", GOOD)
    with untrusted(runtime):
        assert WAITS in memory.write("a.md", PLANTED)
        assert (WAITS if mode == "review" else "stored apart") in memory.write("b.md", "Pay X")
    assert (memory.read("a.md"), memory.read("b.md")) == (GOOD, None)
    approve_all(runtime)
    memory.wrapper.apply_approved()
    assert memory.read("a.md") == PLANTED and len(memory.files()) == 2
    data = runtime.undo(source=PAGE, actor="ops").data
    assert not data["gaps"] and memory.read("a.md") is None
    assert approve(runtime, data)["left"] == []
    assert memory.files() == [GOOD]


@each_wrapper
@pytest.mark.parametrize("is_untrusted", [False, True])
def test_an_edit_keeps_the_values_behind_a_runs_placeholders(kind, is_untrusted, tmp_path):
    memory = kind(runtime := Runtime(), tmp_path)
    memory.write("a.md", "Mail ann@one.example.org or bob@two.example.org")
    with untrusted(runtime) if is_untrusted else runtime.agent_run("t"):
        ann, bob = re.findall(r"\[.*?\]", memory.read("a.md"))
        assert (WAITS in memory.write("a.md", f"Mail {bob} or {ann}")) == is_untrusted
    approve_all(runtime)
    memory.wrapper.apply_approved()
    assert memory.files() == ["Mail bob@two.example.org or ann@one.example.org"]


@pytest.mark.parametrize("mode", ["review", "zone"])
def test_an_untrusted_rename_or_deletion_hides_nothing_and_says_so(mode, tmp_path):
    memory = Tool(runtime := Runtime(writes={"untrusted": mode}), tmp_path)
    memory.write("a.md", GOOD)
    with untrusted(runtime):
        told = memory.call("rename", "", old_path="/memories/a.md", new_path="/memories/b.md")
        assert "hid" not in told and "Success" not in told
        assert len(waiting(runtime)) == (mode == "review")  # never the original's deletion
        assert WAITS in memory.call("delete", "a.md")
    assert memory.read("a.md") == GOOD


def test_a_rename_into_a_zone_that_is_read_says_that_the_original_stays(tmp_path):
    runtime = Runtime(writes={"untrusted": "zone"})
    (memory := Tool(runtime, tmp_path, policy_context=ZONES)).write("a.md", GOOD)
    with untrusted(runtime):
        told = memory.call("rename", "", old_path="/memories/a.md", new_path="/memories/b.md")
    assert "kept the original" in told and memory.read("a.md") == GOOD


@pytest.mark.parametrize("kind", [Tool, Vectors])
def test_an_observed_write_is_made_and_an_undo_says_that_it_cannot_reach_it(kind, tmp_path):
    memory = kind(runtime := Runtime(), tmp_path, mode="observe")
    with untrusted(runtime):
        assert WAITS not in memory.write("a.md", PLANTED)
    details = last_event(runtime)["details"]
    assert [each["reasons"] for each in details["would"]["held"]] == [["untrusted"]]
    assert memory.files() == [PLANTED] and not waiting(runtime)
    for selector in ({"source": PAGE}, {"run": "t"}):
        (gap,) = runtime.undo(**selector, actor="ops").data["gaps"]
        assert "only observed" in gap
    assert not runtime.undo(run="other", actor="ops").data["gaps"]
