"""An observed wrapper is the bare system, and its events predict the enforcing one."""

import asyncio
import json
from copy import copy, deepcopy
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from wrapping import KEY, RESTRICTED, approve_all, last_event, offline, strict, waiting

# isort: split
from agents import RunContextWrapper, SessionSettings, SQLiteSession
from anthropic.tools.memory import BetaLocalFilesystemMemoryTool
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore
from mem0 import AsyncMemory, Memory

from phase_memory import ConfigError, Denied, InvalidInput, Runtime
from phase_memory.integrations.anthropic import AsyncGovernedMemoryTool, GovernedMemoryTool
from phase_memory.integrations.langchain import GovernedVectorStore
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.integrations.mem0 import GovernedMemory
from phase_memory.integrations.openai_agents import GovernedSession

ALICE, BOB = ("memories", "alice"), ("memories", "bob")
CONTEXT = {"tenant": "alice"}
SECRET = f"use {KEY}"
MODES = ("observe", "enforce")


class Counting(offline.Words):
    size = 8

    def __init__(self):
        self.calls = []

    def embed_query(self, text):
        self.calls.append(text)
        return super().embed_query(text)

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


def wrap(inner, runtime, context=CONTEXT, mode="observe"):
    return GovernedStore(inner, runtime, context, tenant_position=1, mode=mode)


def would(runtime):
    details = last_event(runtime)["details"]
    assert details["observed"] is True
    return details["would"]


def held(runtime):
    return [action["kind"] for action in would(runtime).get("held", ())]


def rows(runtime):
    shelves = ["case", "hold", "deletion", "tombstone", "labels", "origin", "revision", "event"]
    return [*runtime.store.read(shelves, None, None)]


def outcome(call, *arguments, **keywords):
    try:
        return call(*arguments, **keywords)
    except Exception as error:
        return type(error), str(error)


spaces = st.sampled_from([ALICE, ALICE, ALICE, (*ALICE, "work"), BOB, ("nobody",)])
keys = st.sampled_from("abc")
values = st.builds(
    lambda text, more: {"text": text} | more,
    st.sampled_from(["tea", "green tea", SECRET, "mail dana@corp.io", "[REDACTED:aws_token]"]),
    st.sampled_from(
        [
            *({}, {}, RESTRICTED, {"secret": "perhaps"}, {"derived_from": ["a"]}),
            {"expires_at": "2001-01-01T00:00:00Z"},
        ]
    ),
)
prefixes = st.sampled_from([ALICE, ("memories",)])
operations = st.one_of(
    st.tuples(st.just("put"), spaces, keys, values),
    st.tuples(st.just("put"), spaces, keys, values),
    st.tuples(st.sampled_from(["get", "delete"]), spaces, keys),
    st.tuples(st.just("search"), prefixes, st.sampled_from([None, "tea"])),
    st.sampled_from([("list_namespaces",), ("put", ("a.b",), "a", {})]),
)


def perform(store, name, *arguments):
    """Items as plain values, without the times at which they were made."""
    if name == "search":
        found = store.search(arguments[0], query=arguments[1], limit=100)
        return [(item.namespace, item.key, item.value, item.score) for item in found]
    result = getattr(store, name)(*deepcopy(arguments))
    return (result.key, result.value) if name == "get" and result else result


def contents(store):
    return [(space, {k: i.value for k, i in own.items()}) for space, own in store._data.items()]


def indexed():
    embedder = Counting()
    return InMemoryStore(index={"dims": embedder.size, "embed": embedder}), embedder


@settings(max_examples=30)
@given(st.lists(operations, min_size=6, max_size=16))
@example(
    [
        *(("put", ALICE, "a", {"text": "tea"} | RESTRICTED), ("put", ALICE, "b", {"text": SECRET})),
        *(("put", BOB, "a", {"text": "tea"}), ("search", ("memories",), "tea"), ("get", BOB, "a")),
        *(("put", ALICE, "a", {"text": "nuts"}), ("delete", ALICE, "b"), ("delete", BOB, "a")),
    ]
)
def test_observing_gives_the_bare_results_and_predicts_enforcing(steps):
    (bare, bare_embedder), (inner, embedder), runtime = indexed(), indexed(), strict()
    observed = wrap(inner, runtime)
    for step in steps:
        same_state, logged = deepcopy(inner), len(runtime.sinks[0].events)
        assert outcome(perform, observed, *step) == outcome(perform, bare, *step)
        assert contents(inner) == contents(bare)
        assert embedder.calls == bare_embedder.calls
        if step[1:2] != (("a.b",),):  # which LangGraph refuses before it asks any store
            assert len(runtime.sinks[0].events) == logged + 1
            check_prediction(would(runtime), same_state, step)
    assert rows(runtime) == []


def check_prediction(predicted, inner, step):
    runtime = strict()
    try:
        perform(wrap(inner, runtime, mode="enforce"), *step)
    except (Denied, InvalidInput) as refusal:
        assert predicted == {"refused": refusal.code}
        return
    details = last_event(runtime)["details"]
    assert not {"refused", "failed"} & predicted.keys()
    assert [action["id"] for action in predicted.get("held", ())] == details.get("pending", [])
    if step[0] in ("get", "search"):
        assert predicted["selected"] == details["selected"]
        for name in ("withheld", "withheld_by_reason", "scrubbed", "inactive"):
            assert predicted.get(name) == (details[name] or None)


def fail(*_, **__):
    raise RuntimeError(SECRET)


@pytest.mark.parametrize("part", ["gateway", "sink", "store", "redactor", "context", "actor"])
def test_a_failure_of_ours_is_a_warning_without_text(part, monkeypatch, caplog):
    redactor = SimpleNamespace(name="own", find=lambda texts: [[] for _ in texts])
    runtime = strict(redactors=[redactor])
    runtime.list_reviews()  # which opens the store while it still works
    methods = {
        "gateway": (runtime.gateway, "decide"),
        "sink": (runtime.sinks[0], "write"),
        "store": (runtime.store, "read"),
    }
    if part in methods:
        monkeypatch.setattr(*methods[part], fail)
    elif part == "redactor":
        redactor.find = fail
    context, actor = (fail if part == "context" else CONTEXT), (fail if part == "actor" else "me")
    store = GovernedStore(
        InMemoryStore(), runtime, context, tenant_position=1, actor=actor, mode="observe"
    )
    store.put(ALICE, "a", {"text": SECRET})
    assert asyncio.run(store.aget(ALICE, "a")).value == {"text": SECRET}
    store.delete(ALICE, "a")
    assert store.search(ALICE) == []
    assert "observing failed" in caplog.text
    assert KEY not in caplog.text
    if part not in ("sink", "redactor"):
        _, put, get, _, _ = (event["details"] for event in runtime.sinks[0].events)
        assert put["written"] == [get["selected"][0]["id"]]
        assert "failed" in get["would"]


def test_the_systems_own_error_passes_unchanged_and_is_logged(monkeypatch):
    inner, runtime = InMemoryStore(), strict()
    monkeypatch.setattr(InMemoryStore, "_apply_put_ops", fail)
    with pytest.raises(RuntimeError, match=KEY):
        wrap(inner, runtime).put(ALICE, "a", {"text": "tea"})
    event = last_event(runtime)
    assert (event["stage"], event["details"]["code"]) == ("aborted", "RuntimeError")


def test_a_batch_has_one_event_and_no_approved_action_is_applied(caplog):
    inner, runtime = InMemoryStore(), strict()
    inner.batch([PutOp(ALICE, key, {"text": key}) for key in "ab"])
    wrap(inner, runtime, mode="enforce").delete(ALICE, "a")
    approve_all(runtime)
    store, before, logged = wrap(inner, runtime), rows(runtime), len(runtime.sinks[0].events)
    caplog.clear()
    found, *_ = store.batch([GetOp(ALICE, "a"), PutOp(ALICE, "b", None), PutOp(ALICE, "c", {})])
    assert (found.key, would(runtime)["inactive"], held(runtime)) == ("a", 1, ["delete"])
    assert store.apply_approved() == {"applied": [], "receipts": []}
    assert len(runtime.sinks[0].events) == logged + 1
    assert ([i.key for i in inner.search(ALICE)], rows(runtime)) == (["a", "c"], before)
    assert caplog.text == ""


def test_looking_at_a_write_that_fails_leaves_no_namespace():
    inner = InMemoryStore(index={"dims": 8, "embed": fail})
    with pytest.raises(RuntimeError):
        wrap(inner, strict()).put(ALICE, "a", {"text": "tea"})
    assert inner.list_namespaces() == []


def test_a_classifier_counts_in_the_prediction_and_its_failure_stops_nothing():
    classifier = SimpleNamespace(classify=lambda memories: [["restricted"] for _ in memories])
    runtime = strict(classifiers=[classifier])
    store = wrap(InMemoryStore(), runtime)
    store.put(ALICE, "a", {"text": "pay"})
    assert (len(store.search(ALICE)), would(runtime)["withheld"]) == (1, 1)
    classifier.classify = fail
    store.put(ALICE, "b", {"text": "tea"})
    assert (len(store.search(ALICE)), [*would(runtime)]) == (2, ["failed"])


def test_the_mode_is_one_of_two_words_and_agrees_with_the_table(tmp_path):
    def configured(line):
        tables = 'gateway.use = "allow-all"\nsinks = [{ use = "memory" }]\nstore.use = "memory"\n'
        path = tmp_path / "phase-memory.toml"
        path.write_text(f'{tables}[backends.langgraph]\nuse = "langgraph"\n{line}\n')
        return Runtime.from_config(path)

    runtime = configured('mode = "observe"')
    wrap(InMemoryStore(), runtime, mode=None).get(ALICE, "a")
    assert last_event(runtime)["details"]["observed"]
    with pytest.raises(ConfigError, match="mode is not as in"):
        wrap(InMemoryStore(), runtime, mode="enforce")
    with pytest.raises(ConfigError, match="mode is not as in"):
        wrap(InMemoryStore(), configured('mode = "enforce"'))
    with pytest.raises(ConfigError, match="did you mean 'observe'"):
        wrap(InMemoryStore(), strict(), mode="observed")
    with pytest.raises(ConfigError, match=r"\[backends.langgraph\] mode cannot be"):
        configured("mode = true")


def test_mem0_is_bare_and_its_model_is_called_once(tmp_path):
    model, runtime = offline.Model(), strict()
    inner = offline.open_memory(tmp_path, model)
    memory, ids = GovernedMemory(inner, runtime, CONTEXT, mode="observe"), {"user_id": "alice"}
    (added,) = memory.add("leaving", **ids, metadata=RESTRICTED, infer=False)["results"]
    assert last_event(runtime)["details"]["written"] == [added["id"]]
    model.answer = json.dumps({"memory": [{"text": SECRET}]})
    (inferred,) = memory.add(SECRET, **ids)["results"]
    (prompt,) = model.prompts
    assert (inferred["memory"], KEY in prompt, "leaving" in prompt) == (SECRET, True, True)
    assert [each["id"] for each in last_event(runtime)["details"]["selected"]] == [added["id"]]
    assert (would(runtime)["withheld"], would(runtime)["scrubbed_from_query"]) == (
        1,
        {"aws_token": 1},
    )
    for name, arguments in (("search", ["use"]), ("get_all", [])):
        found = getattr(memory, name)(*arguments, filters=ids)
        assert found == getattr(inner, name)(*arguments, filters=ids)
        assert (would(runtime)["withheld"], would(runtime)["scrubbed"]) == (1, {"aws_token": 1})
    for name in ("get", "history"):
        assert getattr(memory, name)(added["id"]) == getattr(inner, name)(added["id"])
        assert would(runtime)["withheld_by_reason"] == {"denied_label": 1}
    assert outcome(memory.get_all) == outcome(inner.get_all)
    memory.update(added["id"], "staying")
    assert (inner.get(added["id"])["memory"], held(runtime)) == ("staying", ["refresh"])
    memory.add("nuts", user_id="bob", infer=False)
    assert would(runtime) == {"refused": "out_of_scope"}
    assert memory.delete(added["id"]) == {"message": "Memory deleted successfully!"}
    assert held(runtime) == ["delete"]
    memory.delete_all(**ids)
    assert (inner.get_all(filters=ids)["results"], held(runtime)) == ([], ["delete"])
    assert (last_event(runtime)["details"]["removed"], rows(runtime)) == ([inferred["id"]], [])
    offline.close(inner)


def test_async_mem0_is_observed(tmp_path):
    inner, runtime = offline.open_memory(tmp_path, kind=AsyncMemory), strict()
    memory = GovernedMemory(inner, runtime, CONTEXT, mode="observe")

    async def main():
        (added,) = (await memory.add(SECRET, user_id="alice", infer=False))["results"]
        assert last_event(runtime)["details"]["written"] == [added["id"]]
        assert await memory.get(added["id"]) == await inner.get(added["id"])

    asyncio.run(main())
    assert would(runtime)["scrubbed"] == {"aws_token": 1}
    offline.close(inner)


def test_the_memory_tool_answers_and_stores_as_the_sdks_own(tmp_path):
    runtime, bare = strict(), BetaLocalFilesystemMemoryTool(str(tmp_path / "bare"))
    tool = GovernedMemoryTool(runtime, CONTEXT, base_path=tmp_path / "ours", mode="observe")
    hidden, key = "/memories/hr/a.md", "/memories/key.md"
    steps = [
        (
            {"command": "create", "path": hidden, "file_text": "---\nlabels: [restricted]\n---\nx"},
            {},
        ),
        ({"command": "create", "path": key, "file_text": SECRET}, {}),
        ({"command": "view", "path": key}, {"scrubbed": {"aws_token": 1}}),
        ({"command": "view", "path": hidden}, {"refused": "tool_error"}),
        ({"command": "view", "path": "/memories/../x"}, {}),
        ({"command": "str_replace", "path": key, "old_str": "use", "new_str": "drop"}, {}),
        ({"command": "insert", "path": key, "insert_line": 0, "insert_text": "keys"}, {}),
        ({"command": "rename", "old_path": key, "new_path": "/memories/new.md"}, {}),
    ]
    for command, expected in steps:
        assert outcome(tool.call, command) == outcome(bare.call, command)
        assert "failed" not in would(runtime)
        assert expected.items() <= would(runtime).items()
    details = last_event(runtime)["details"]
    assert (details["written"], details["removed"]) == (["new.md"], ["key.md"])
    assert (held(runtime), len(runtime.sinks[0].events)) == (["delete"], len(steps))

    def files(folder):
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.md")}

    assert files(tmp_path / "ours/memories/alice") == files(tmp_path / "bare/memories") != {}
    assert tool.clear_all_memory() == bare.clear_all_memory()
    assert (files(tmp_path / "ours"), rows(runtime)) == ({}, [])


def test_the_memory_tool_opens_no_folder_whose_tenant_is_unknown(tmp_path):
    def view(**options):
        tool = AsyncGovernedMemoryTool(
            strict(), fail, base_path=tmp_path, mode="observe", **options
        )
        return outcome(asyncio.run, tool.call({"command": "view", "path": "/memories"}))

    (tmp_path / "memories/bob").mkdir(parents=True)
    assert "/memories/bob" in view(tenants=False)
    assert "not known whose" in view(tenants=True)[1]


def test_a_session_stores_and_replays_what_the_bare_one_does():
    inner, runtime, run = SQLiteSession("s"), strict(), {"wrapper": RunContextWrapper("alice")}
    session = GovernedSession(inner, runtime, lambda user: {"tenant": user}, mode="observe")
    said = [{"role": "user", "content": SECRET}, {"role": "user", "content": "hr"} | RESTRICTED]

    async def main():
        await session.add_items(said, **run)
        assert (would(runtime), len(last_event(runtime)["details"]["written"])) == ({}, 2)
        assert await session.get_items(**run) == await inner.get_items() == said
        assert (would(runtime)["withheld"], would(runtime)["scrubbed"]) == (1, {"aws_token": 1})
        assert await session.get_items(1, **run) == said[1:]
        assert "scrubbed" not in would(runtime)
        assert await session.get_items() == said
        assert would(runtime) == {"failed": "invalid_input"}
        assert (await session.pop_item(**run), held(runtime)) == (said[1], ["delete"])
        await session.clear_session(**run)
        assert (await inner.get_items(), held(runtime)) == ([], ["delete"])

    asyncio.run(main())
    assert (session.notices, waiting(runtime)) == ([], [])
    inner.close()


def test_a_vector_store_finds_and_embeds_what_the_bare_one_does():
    bare, inner, runtime = (
        InMemoryVectorStore(Counting()),
        InMemoryVectorStore(Counting()),
        strict(),
    )
    store = GovernedVectorStore(inner, runtime, CONTEXT, mode="observe")

    def both(work):
        logged = len(runtime.sinks[0].events)
        assert outcome(work, store) == outcome(work, bare)
        assert (inner.store, inner.embedding.calls) == (bare.store, bare.embedding.calls)
        assert len(runtime.sinks[0].events) == logged + 1
        return would(runtime)

    texts, metadata = [SECRET, "hr"], [CONTEXT, CONTEXT | RESTRICTED]
    both(lambda s: s.add_texts(iter(texts), metadata, ids=["a", "b"]))
    assert both(lambda s: s.add_texts(texts, metadata, ids=["a", "b"])) == {}
    theirs = both(lambda s: asyncio.run(s.aadd_texts(["nuts"], [{"tenant": "bob"}], ids=["c"])))
    assert theirs == {"refused": "out_of_scope"}
    for read in (
        lambda s: s.as_retriever().invoke("use"),
        lambda s: s.similarity_search_with_score(query="use"),
        lambda s: s.max_marginal_relevance_search("use"),
        lambda s: asyncio.run(s.asimilarity_search("use")),
        lambda s: s.get_by_ids(["a", "b", "c"]),
    ):
        seen = both(read)
        assert (seen["withheld"], seen["out_of_scope"], seen["scrubbed"]) == (
            1,
            1,
            {"aws_token": 1},
        )
    assert len(both(lambda s: s.delete(["a"]))["held"]) == 1
    assert both(lambda s: s.delete(["c"]))["refused"] == "out_of_scope"
    assert rows(runtime) == []


def receipts(runtime):
    return last_event(runtime)["details"].get("selected", [])


def test_mem0s_history_has_a_receipt_for_each_text_also_once_it_is_deleted(tmp_path):
    inner, runtime = offline.open_memory(tmp_path), strict()
    memory = GovernedMemory(inner, runtime, CONTEXT, mode="observe")
    id = inner.add(SECRET, user_id="alice", infer=False)["results"][0]["id"]
    memory.get(id)
    first = receipts(runtime)
    inner.update(id, "clean")
    assert KEY not in repr(GovernedMemory(inner, runtime, CONTEXT, name="other").history(id))
    enforced = receipts(runtime)
    assert memory.history(id) == inner.history(id)
    assert receipts(runtime) == first + enforced
    reasons = {"earlier_text": 1}
    assert would(runtime) == {"selected": enforced, "withheld": 1, "withheld_by_reason": reasons}
    GovernedMemory(inner, runtime, {"tenant": "bob"}, mode="observe").history(id)
    assert would(runtime) == {"selected": [], "out_of_scope": 2}
    inner.delete(id)
    assert KEY in repr(memory.history(id))
    assert (receipts(runtime), would(runtime)["withheld"]) == (first + enforced, 2)
    assert (memory.history("unknown"), receipts(runtime)) == ([], [])
    offline.close(inner)


@pytest.mark.parametrize("kind", [Memory, AsyncMemory])
def test_mem0s_attributes_are_there_only_while_observing(kind, tmp_path):
    inner = offline.open_memory(tmp_path, kind=kind)
    observed, enforced = (GovernedMemory(inner, strict(), CONTEXT, mode=m) for m in MODES)
    for name in ("vector_store", "llm", "db", "collection_name"):
        assert getattr(observed, name) is getattr(inner, name)
        assert not hasattr(enforced, name)
    model = inner.llm
    with patch.object(observed, "llm", "another"):
        assert inner.llm == "another"
    enforced.llm = "another"
    assert inner.llm is model
    offline.close(inner)


def test_the_other_systems_attributes_are_there_only_while_observing(tmp_path):
    store, vectors, session = indexed()[0], InMemoryVectorStore(Counting()), SQLiteSession("s")
    tool = BetaLocalFilesystemMemoryTool(str(tmp_path))
    folder = {"base_path": tmp_path, "tenants": False}
    for inner, make, names in (
        (store, partial(wrap, store), ["index_config", "embeddings", "_data"]),
        (vectors, partial(GovernedVectorStore, vectors), ["store", "embedding", "dump"]),
        (session, partial(GovernedSession, session), ["db_path", "close"]),
        (tool, partial(GovernedMemoryTool, **folder), ["base_path", "memory_root"]),
    ):
        observed, enforced = (make(strict(), CONTEXT, mode=mode) for mode in MODES)
        for name in names:
            assert getattr(observed, name) == getattr(copy(observed), name) == getattr(inner, name)
            assert not hasattr(enforced, name)
        assert not hasattr(observed, "unknown")
    observed = GovernedSession(session, strict(), CONTEXT, mode="observe")
    assert not hasattr(observed, "_get_compaction_snapshot")
    observed.session_settings = SessionSettings(limit=1)
    assert session.session_settings.limit == observed.session_settings.limit == 1
    observed.close()


def test_a_sessions_prediction_leaves_out_what_goes_with_a_withheld_message():
    inner, runtime = SQLiteSession("s"), strict()
    observed, enforced = (GovernedSession(inner, runtime, CONTEXT, mode=mode) for mode in MODES)
    call = {"type": "function_call", "call_id": "c", "name": "pay", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "90,000"}

    async def main():
        await inner.add_items([{"role": "user", "content": "pay?"}, call | RESTRICTED, result])
        assert len(await enforced.get_items()) == 1
        expected = receipts(runtime)
        assert len(await observed.get_items()) == len(receipts(runtime)) == 3
        assert would(runtime)["selected"] == expected
        assert would(runtime)["withheld_by_reason"] == {"denied_label": 1, "incomplete_turn": 1}
        await inner.clear_session()
        await inner.add_items([call, result])
        await observed.get_items(1)
        assert would(runtime) == {"selected": receipts(runtime)}
        stamp = {"key": "k", "tenant": "alice"}
        gone = {"role": "user", "content": SECRET, "phase_memory": stamp}
        await inner.add_items([gone, {"phase_memory": {"key": "k", "deleted": True}}])
        assert KEY in repr(await observed.get_items())
        assert len(receipts(runtime)) == 3
        assert would(runtime)["withheld_by_reason"] == {"earlier_text": 1}

    asyncio.run(main())
    inner.close()


@pytest.mark.parametrize("key", ["a.md", "a.txt", ".hidden", ".git/a.md"])
def test_any_file_that_the_memory_tool_shows_has_a_receipt(key, tmp_path):
    runtime, path = strict(), f"/memories/{key}"
    tool = GovernedMemoryTool(runtime, CONTEXT, base_path=tmp_path, mode="observe")
    tool.call({"command": "create", "path": "/memories/plain.md", "file_text": SECRET})
    tool.call({"command": "view", "path": "/memories/plain.md"})
    digest = receipts(runtime)[0]["digest"]
    tool.call({"command": "delete", "path": "/memories/plain.md"})
    tool.call({"command": "create", "path": path, "file_text": SECRET})
    assert (tool.memory_root / key).read_text() == SECRET
    assert last_event(runtime)["details"]["written"] == [key]
    assert KEY in tool.call({"command": "view", "path": path})
    assert [each["id"] for each in receipts(runtime)] == [key]
    assert {"scrubbed", "refused"} & would(runtime).keys()
    assert receipts(runtime)[0]["digest"] == digest
    shown = receipts(runtime)
    tool.call({"command": "str_replace", "path": path, "old_str": "use", "new_str": "drop"})
    assert len(receipts(runtime)) == 1 and receipts(runtime) != shown
    tool.call({"command": "view", "path": "/memories"})
    assert (receipts(runtime), "failed" in would(runtime)) == ([], False)
    (tool.memory_root / key).write_text("---\n: [\n---\nbad front matter")
    tool.call({"command": "view", "path": path})
    assert [each["id"] for each in receipts(runtime)] == [key]
    tool.clear_all_memory()
    assert last_event(runtime)["details"]["removed"] == [key]


def test_a_filter_is_predicted_on_scrubbed_values(tmp_path):
    runtime, inner, note = strict(), offline.open_memory(tmp_path), {"note": SECRET}
    store = wrap(InMemoryStore(), runtime)
    vectors = GovernedVectorStore(InMemoryVectorStore(Counting()), runtime, CONTEXT, mode="observe")
    memory = GovernedMemory(inner, runtime, CONTEXT, mode="observe")
    store.put(ALICE, "a", note)
    vectors.add_texts(["tea"], [CONTEXT | note])
    memory.add("tea", user_id="alice", metadata=note, infer=False)
    for search in (
        lambda: store.search(ALICE, filter=note),
        lambda: vectors.similarity_search("tea", filter=lambda d: d.metadata["note"] == SECRET),
        lambda: memory.get_all(filters={"user_id": "alice"} | note),
    ):
        search()
        assert (len(receipts(runtime)), would(runtime)["selected"]) == (1, [])
    assert len(vectors.similarity_search("tea", expr=len)) == len(receipts(runtime)) == 1
    assert would(runtime) == {"refused": "invalid_input"}
    offline.close(inner)
