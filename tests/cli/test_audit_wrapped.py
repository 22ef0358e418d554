"""`audit trace` and `audit match` on what LangGraph, langmem and the MCP server really produce."""

import json
import shutil
from pathlib import Path

import pytest

from wrapping import KEY

pytest.importorskip("langmem")

from langgraph.store.memory import InMemoryStore
from langmem import create_search_memory_tool

from phase_memory import Runtime
from phase_memory.cli import main
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.integrations.mcp import MemoryTools
from phase_memory.pipeline.events import Events

ALICE, BOB = ("memories", "alice"), ("memories", "bob")


@pytest.fixture
def audit(tmp_path, monkeypatch, capsys):
    """Runs `audit` in a new workspace, and returns its status, its JSON and its notes."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main([*arguments])
        return end.value.code, *capsys.readouterr()

    def ask(*arguments):
        status, printed, notes = run("audit", *arguments, "--json")
        return status, json.loads(printed), notes

    monkeypatch.chdir(tmp_path)
    run("init")
    return ask


@pytest.fixture
def old_events(monkeypatch):
    """Events are written with just the details that release 0.2.0 gave a wrapped store's."""
    fields = Events.fields

    def old_fields(*arguments):
        event = fields(*arguments)
        for name in ("keys", "unmatched", "compiled_digest"):
            event["details"].pop(name, None)
        return event

    monkeypatch.setattr(Events, "fields", old_fields)


def workspace():
    return Runtime.from_config("phase-memory.toml")


def governed(runtime, namespace, inner=None):
    context = {"tenant": namespace[1]}
    return GovernedStore(inner or InMemoryStore(), runtime, context, tenant_position=1, name="s")


def put_and_search(key):
    with workspace() as runtime:
        for namespace in (ALICE, BOB):
            store = governed(runtime, namespace)
            store.put(namespace, key, {"content": "Likes tea"})
            store.search(namespace)


def traced(audit, *arguments):
    status, answer, _ = audit("trace", *arguments)
    assert answer["complete"] == (status == 0)
    return status, [part for each in answer["events"] for part in each["parts"]]


ONCE = ["created", "recalled"]


@pytest.mark.parametrize("key", ["refund-note", "ada@example.com", KEY, "猫"])
def test_an_item_is_traced_by_its_key_which_the_log_does_not_hold(audit, key):
    put_and_search(key)
    assert traced(audit, key) == traced(audit, key, "--graph", "s") == (0, ONCE * 2)
    assert traced(audit, key, "--tenant", "bob") == (0, ONCE)
    assert traced(audit, key, "--namespace", "memories", "--namespace", "bob") == (0, ONCE)
    assert traced(audit, key, "--graph", "other") == traced(audit, "other") == (0, [])
    assert key not in Path("audit/events.jsonl").read_text(encoding="utf-8")


def test_an_imported_item_is_traced_by_its_key(audit):
    with workspace() as runtime:
        item = {"namespace": ALICE, "key": "k", "value": {"content": "Likes tea"}}
        runtime.import_graph([item], "g", policy_context={"tenant": "alice"})
        runtime.plan_activation("g", policy_context={"tenant": "alice"})
        runtime.plan_activation([item | {"key": "dumped"}], policy_context={"tenant": "alice"})
    assert traced(audit, "k") == (0, ["named", "recalled"])
    assert traced(audit, "dumped") == (0, ["recalled"])


@pytest.mark.usefixtures("old_events")
def test_old_events_are_no_all_clear_and_are_found_by_namespace(audit):
    put_and_search("k")
    assert traced(audit, "k") == (1, [])
    assert "--namespace" in audit("trace", "k")[2]
    assert traced(audit, "k", "--namespace", "memories", "--namespace", "bob") == (0, ONCE)
    assert traced(audit, "k", "--graph", "other") == (0, [])


def test_a_log_without_its_digest_key_is_no_all_clear(audit):
    put_and_search("k")
    Path("phase-memory.toml").unlink()
    shutil.rmtree("keys")
    assert traced(audit, "k", "--log", "audit") == (1, [])
    assert "--config" in audit("trace", "k", "--log", "audit")[2]


def create_and_recall(name):
    with workspace() as runtime:
        tools = MemoryTools(runtime)
        for each, fact in ((name, "Likes tea"), ("Bo", "Owns a boat")):
            entity = {"name": each, "entityType": "person", "observations": [fact]}
            tools.call("create_entities", {"entities": [entity]})
        tools.call("recall", {"query": "tea"})


@pytest.mark.parametrize("name", ["Ada  Lovelace", "ada@example.com"])
def test_an_entity_is_traced_by_its_name_with_its_observations(audit, name):
    create_and_recall(name)
    assert traced(audit, name) == (0, ["named", "recalled", "recalled"])
    assert traced(audit, "Cy") == (0, [])


@pytest.mark.usefixtures("old_events")
def test_old_events_give_an_entity_and_say_that_its_observations_are_missing(audit):
    create_and_recall("Ada")
    assert traced(audit, "Ada") == (1, ["named", "recalled"])


VALUES = [
    {"content": 'It\'s "tea"\nor {nothing}'},
    {"kind": "Memory", "content": {"content": "Likes tea"}},
    {"kind": "Profile", "content": {"name": "Aiko", "email": "a@example.org", "lang": "de"}},
    {"name": "Jürgen 猫", "vip": True, "boss": None, "pets": [{"z": 1e-7, "a": "it's"}]},
]
PRINTERS = {
    "tool": lambda store: create_search_memory_tool(ALICE, store=store).invoke({"query": "tea"}),
    "items": lambda store: f"You're kind.\n<memories>\n{store.search(ALICE)}\n</memories>",
    "values": lambda store: "\n".join(f"[{m.key}]: {m.value}" for m in store.search(ALICE)),
    "sorted": lambda store: (
        "Here's all: "
        + json.dumps([m.value for m in store.search(ALICE)], sort_keys=True, indent=2)
    ),
}


def recall_of(values, printer):
    inner = InMemoryStore()
    for at, value in enumerate(values):
        inner.put(ALICE, f"k{at}", value)
    with workspace() as runtime:
        return printer(governed(runtime, ALICE, inner))


def matched(audit, text):
    Path("prompt").write_text(text, encoding="utf-8")
    status, answer, _ = audit("match", "prompt")
    return status, [len(each["found"]) for each in answer["recalls"]]


@pytest.mark.parametrize("printer", PRINTERS.values(), ids=PRINTERS)
def test_a_langmem_prompt_is_matched_in_each_layout(audit, printer):
    text = recall_of(VALUES, printer)
    messages = [{"role": "tool", "content": text}]
    for saved in (text, json.dumps({"messages": messages}), f"sent {messages}"):
        assert matched(audit, saved) == (0, [4])
    assert matched(audit, text.replace("Aiko", "Eve")) == (1, [3])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (VALUES[1], "Known:\n- Likes tea"),
        (VALUES[1], "Known: {'content': 'Likes tea'}"),
        (VALUES[1], "[Item(key='k0', value=Memory(content='Likes tea'), score=None)]"),
        (
            {"kind": "Pet", "content": {"name": "Rex"}},
            "<instance id=1 schema_type=\"Pet\">\n{'name': 'Rex'}\n</instance>",
        ),
    ],
)
def test_a_prompt_with_only_the_content_of_a_value_is_matched(audit, value, text):
    recall_of([value], PRINTERS["tool"])
    assert matched(audit, text) == (0, [1])


def test_the_same_words_in_another_layout_are_another_recall(audit):
    values = [{"content": "Likes tea"}, VALUES[1]]
    for text in [recall_of([value], PRINTERS["tool"]) for value in values]:
        assert matched(audit, text) == (0, [1])


@pytest.mark.parametrize("piece", ["{'", '["', "A(b=", "{'\\'", "{'a':" * 150 + "}" * 150])
def test_broken_literals_match_nothing(audit, piece):
    recall_of(VALUES, PRINTERS["tool"])
    assert matched(audit, piece * (50_000 // len(piece))) == (1, [])
