import asyncio

import pytest

from wrapping import (
    KEY,
    OTHER_KEY,
    RESTRICTED,
    LoopSink,
    approve_all,
    last_event,
    offline,
    strict,
    waiting,
)

# isort: split
from mem0 import AsyncMemory

from phase_memory import InvalidInput
from phase_memory.integrations.mem0 import GovernedMemory
from phase_memory.model.errors import NotFound
from stores import refusal
from support import keeping_restricted

SCRUBBED = "use [REDACTED:aws_token]"


def texts(found):
    return sorted(each["memory"] for each in found["results"])


def put(inner, text, user="a", **metadata):
    return inner.add(text, user_id=user, agent_id="bot", metadata=metadata, infer=False)["results"][
        0
    ]["id"]


@pytest.fixture
def model():
    return offline.Model()


@pytest.fixture
def inner(tmp_path, model):
    memory = offline.open_memory(tmp_path, model)
    yield memory
    offline.close(memory)


@pytest.fixture
def ids(inner):
    return {
        "plain": put(inner, "tea", phase="moon", tags=["x", "y"], n=1),
        "key": put(inner, f"use {KEY}", note=KEY, embedding=[0.5], n=2),
        "hidden": put(inner, "leaving", labels=["work", "restricted"]),
        "invalid": put(inner, "unsure", secret="perhaps"),
        "theirs": put(inner, "nuts", "b"),
        "shared": put(inner, "faq", None),
    }


@pytest.fixture
def runtime():
    return strict()


@pytest.fixture
def memory(inner, runtime, ids):
    return GovernedMemory(inner, runtime, {"tenant": "a"})


def test_only_what_is_allowed_is_shown(memory, runtime, ids):
    assert texts(memory.get_all()) == texts(memory.search("tea")) == ["tea", SCRUBBED]
    assert last_event(runtime)["details"]["withheld_by_reason"] == {"denied_label": 1, "invalid": 1}
    assert texts(memory.search("tea", filters={"agent_id": "bot"})) == ["faq", "tea", SCRUBBED]
    for name in ("hidden", "invalid", "theirs"):
        assert memory.get(ids[name]) is None and memory.history(ids[name]) == []
    shown = str([memory.get(ids["key"]), memory.history(ids["key"]), memory.search("use")])
    assert SCRUBBED in shown and not any(word in shown for word in (KEY, "hash", "embedding"))
    assert not any(hasattr(memory, name) for name in ("vector_store", "db", "llm", "config"))


def test_results_have_the_shape_of_mem0s_own(memory, inner, ids):
    query = {"query": "tea", "filters": {"user_id": "a"}, "top_k": 1, "explain": True}
    new = memory.add("rain", infer=False, metadata={"n": 3})["results"][0]["id"]
    for ours, theirs in (
        (memory.search(**query)["results"][0], inner.search(**query)["results"][0]),
        (memory.get(new) | {"score": None}, inner.get(new)),
    ):
        assert theirs.pop("hash") and ours == theirs
    assert memory.history(new) == inner.history(new) != []


def test_pages_are_full_and_get_all_gets_all(inner, runtime):
    for n in range(60):
        put(inner, f"note {n}", **({} if n % 2 else RESTRICTED))
    inner.add("old", user_id="a", expiration_date="2001-01-01", infer=False)
    memory = GovernedMemory(inner, runtime, {"tenant": "a"})
    assert len(texts(memory.get_all())) == 30 == len(texts(memory.get_all(show_expired=True))) - 1
    assert len(texts(memory.get_all(top_k=25))) == 25
    found = memory.search("note")["results"]
    receipt = last_event(runtime)["details"]["selected"]
    assert len(found) == 20 and [r["id"] for r in receipt] == [each["id"] for each in found]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"labels": {"nin": ["other"]}}, ["tea", SCRUBBED]),
        ({"tags": {"nin": ["x"]}}, [SCRUBBED]),
        ({"tags": "y"}, ["tea"]),
        ({"tags": "*"}, ["tea"]),
        ({"OR": [{"n": {"gt": 1}}, {"user_id": "b"}]}, [SCRUBBED]),
        ({"AND": [{"n": {"gte": 1, "lt": 2}}, {"data": {"icontains": "TE"}}]}, ["tea"]),
        ({"user_id": "*"}, ["tea", SCRUBBED]),
        ({"note": KEY}, []),
        ({"note": {"ne": KEY}}, ["tea", SCRUBBED]),
        ({"NOT": [{"data": {"contains": KEY[:9]}}]}, ["tea", SCRUBBED]),
        ({"hash": "*"}, []),
        ({"text_lemmatized": f"use {KEY}"}, []),
    ],
)
def test_filters_see_only_what_is_shown(memory, filters, expected):
    assert texts(memory.get_all(filters=filters)) == expected
    assert texts(memory.search("tea", filters=filters)) == expected


def test_a_query_cannot_confirm_a_guess_and_a_reranker_sees_the_page(memory, inner):
    assert memory.search(KEY) == memory.search(OTHER_KEY)

    class Reranker:
        def rerank(self, query, documents, top_k):
            self.seen = texts({"results": documents})
            return documents[::-1]

    inner.reranker = Reranker()
    assert memory.search("tea", rerank=True)["results"][-1]["memory"] == "tea"
    assert inner.reranker.seen == ["tea", SCRUBBED]


def test_a_tenant_reaches_no_other(memory, inner, runtime, ids, model):
    assert refusal(memory.add, "x", user_id="b") == "out_of_scope" and not model.prompts
    assert refusal(memory.delete_all, user_id="b") == "out_of_scope"
    assert refusal(memory.search, "x", filters={"user_id": "b"}) == "out_of_scope"
    assert refusal(memory.delete, ids["shared"]) == refusal(memory.update, ids["shared"], "x")
    for call in (memory.delete, lambda id: memory.update(id, "x")):
        for id in (ids["theirs"], put(inner, "theirs by metadata", None, tenant="b")):
            with pytest.raises(NotFound):
                call(id)
    with pytest.raises(InvalidInput):
        memory.add("x", metadata={"tenant": "b"}, infer=False)
    with pytest.raises(InvalidInput):
        GovernedMemory(inner, runtime, {"tenant": " b"}).add("x", infer=False)
    assert refusal(GovernedMemory(inner, runtime).add, "x", user_id="b") == "out_of_scope"
    added = memory.add("mine", agent_id="bot", infer=False)["results"][0]
    assert inner.get(added["id"])["user_id"] == "a" and not waiting(runtime)


def test_a_deletion_waits_and_then_erases(memory, inner, runtime, ids):
    assert memory.delete(ids["plain"])["pending"] and inner.get(ids["plain"])
    assert memory.update(ids["plain"], metadata={"n": 9})["pending"]  # cannot call it off
    assert memory.get(ids["plain"]) is None
    approve_all(runtime)
    (receipt,) = memory.apply_approved()["receipts"]
    assert receipt["kept"] == [] and receipt["erased"]
    assert inner.get(ids["plain"]) is None and "tea" not in str(inner.history(ids["plain"]))
    assert memory.history(ids["plain"]) == []
    assert memory.add("tea", infer=False)["results"][0]["event"] == "PENDING"
    assert texts(memory.get_all()) == [SCRUBBED]
    approve_all(runtime)
    memory.apply_approved()
    assert texts(memory.get_all()) == ["tea", SCRUBBED]


@pytest.mark.parametrize("ask", [lambda m: m.reset(), lambda m: m.delete_all(agent_id="bot")])
def test_deleting_all_is_reviewed_and_stays_within_the_tenant(memory, inner, runtime, ask):
    ask(memory)
    assert len(waiting(runtime)) == 4 and len(texts(inner.get_all(filters={"user_id": "a"}))) == 4
    approve_all(runtime)
    memory.add("next", agent_id="bot", infer=False)
    assert texts(inner.get_all(filters={"agent_id": "bot"})) == ["faq", "next", "nuts"]


def said(*contents):
    return [{"role": "user", "content": each} for each in contents]


def operations(runtime, name):
    return len({e["operation_id"] for e in runtime.sinks[0].events if e["operation_kind"] == name})


def test_an_add_is_one_operation_and_says_which_memory_waits(memory, runtime, ids):
    memory.delete(ids["plain"])
    approve_all(runtime)
    added = memory.add(said("rain", "tea", "snow"), infer=False)["results"]
    assert [each["event"] for each in added] == ["ADD", "PENDING", "ADD"]
    assert added[1]["pending"] == [action["id"] for action in waiting(runtime)]
    assert operations(runtime, "graph.import") == 1


def test_a_bad_memory_loses_no_other(memory):
    added = memory.add(said("rain", "use [REDACTED:email]", "snow"), infer=False)["results"]
    assert [each["event"] for each in added] == ["ADD", "REFUSED", "ADD"]
    assert added[1]["id"] is None and "placeholder" in added[1]["reason"]
    with pytest.raises(InvalidInput):
        memory.add(said("hail", "fog"), metadata={"secret": "perhaps"}, infer=False)
    assert texts(memory.get_all()) == ["rain", "snow", "tea", SCRUBBED]


def test_a_store_that_fails_for_one_memory_keeps_the_others_once(memory, inner, monkeypatch):
    insert = inner.vector_store.insert

    def failing(vectors, ids, payloads):
        for vector, id, payload in zip(vectors, ids, payloads, strict=True):
            if payload["data"] == "hail":
                raise ConnectionError
            insert([vector], [payload], [id])

    monkeypatch.setattr(inner.vector_store, "insert", failing)
    with pytest.raises(ConnectionError):
        memory.add(said("rain", "hail", "snow"), infer=False)
    found = memory.get_all()
    assert texts(found) == ["rain", "snow", "tea", SCRUBBED]
    assert all(
        [row["event"] for row in inner.history(r["id"])] == ["ADD"] for r in found["results"]
    )


@pytest.mark.parametrize(("rejected", "left"), [("plain", "tea"), ("theirs", "nuts")])
def test_a_rejected_deletion_stops_no_other(inner, runtime, ids, rejected, left):
    everyone = {"all_tenants": True}
    memory = GovernedMemory(inner, runtime, everyone)
    memory.delete(ids[rejected])
    (action,) = waiting(runtime)
    runtime.record_review(action, approved=False, actor="reviewer", policy_context=everyone)
    memory.reset()
    assert operations(runtime, "memory.delete_request") == 1 + 3  # of a, of b, and the shared one
    approve_all(runtime)
    memory.apply_approved()
    assert texts(inner.get_all(filters={"agent_id": "bot"})) == [left]


def test_updates_keep_what_was_scrubbed_and_wait_where_protected(memory, inner, runtime, ids):
    shown = memory.get(ids["key"])
    assert not memory.update(ids["key"], shown["memory"], shown["metadata"] | {"n": 5})["pending"]
    stored = inner.get(ids["key"])
    assert (stored["memory"], stored["metadata"]) == (
        f"use {KEY}",
        {"note": KEY, "embedding": [0.5], "n": 5},
    )
    with pytest.raises(InvalidInput, match="placeholder"):
        memory.update(ids["key"], shown["memory"] * 2)
    assert memory.update(ids["plain"], metadata={"expiration_date": "2001-01-01"})["pending"]
    assert memory.update(ids["hidden"], "staying", {"labels": []})["pending"]
    approve_all(runtime)
    memory.apply_approved()
    assert texts(memory.get_all()) == ["staying", SCRUBBED]
    assert [row["new_memory"] for row in memory.history(ids["hidden"])] == ["[REDACTED]", "staying"]


@pytest.mark.parametrize("first", [{"text": f"use {KEY}"}, {"text": "leaving", **RESTRICTED}])
def test_a_nested_hash_does_not_outlive_what_hid_it(memory, inner, runtime, first):
    id = put(inner, **first, source={"hash": "5eed", "parts": [{"vector": [0.25]}]})
    memory.update(id, "harmless", {"labels": []})
    approve_all(runtime)
    memory.apply_approved()
    assert memory.get(id)["metadata"]["source"] == {"parts": [{}]}
    shown = str([memory.get_all(), memory.search("harmless")])
    assert "harmless" in shown and "'5eed'" not in shown and "[0.25]" not in shown
    assert texts(memory.get_all(filters={"source.hash": "5eed"})) == []


def test_writing_back_keeps_the_hashes_that_were_not_shown(memory, inner):
    parts = [{"t": t, "hash": str(n)} for n, t in enumerate(["a", KEY, "a", "b", "c"])]
    id = memory.add("x", metadata={"doc": {"hash": "h", "parts": parts}}, infer=False)
    id = id["results"][0]["id"]
    a, key, again, b, _ = memory.get(id)["metadata"]["doc"]["parts"]
    memory.update(id, metadata={"doc": {"parts": [key, a, again, b | {"n": 1}]}})
    kept = [parts[1], parts[0], parts[2], parts[3] | {"n": 1}]
    assert inner.get(id)["metadata"] == {"doc": {"hash": "h", "parts": kept}}
    memory.update(id, metadata={"doc": {"hash": "new"}})
    assert inner.get(id)["metadata"] == {"doc": {"hash": "new"}}


def test_an_inferring_add_shows_its_model_nothing_withheld(memory, inner, model, ids):
    inner.add("my diagnosis", user_id="a", metadata=RESTRICTED)  # mem0 keeps the message
    model.answer = '{"memory": [{"text": "tea"}, {"text": "leaving"}, {"text": "likes rain"}]}'
    before = [inner.get(id) for id in ids.values()]
    # A duplicate is skipped only if it is visible, or the answer would confirm a guess.
    assert texts(memory.add(f"rain, {OTHER_KEY}")) == ["leaving", "likes rain"]
    prompt = model.prompts[-1]
    assert SCRUBBED in prompt
    assert not any(
        w in prompt for w in (KEY, OTHER_KEY, '"leaving"', "my diagnosis", '"unsure"', '"nuts"')
    )
    assert [inner.get(id) for id in ids.values()] == before
    model.answer = "step one"
    memory.add(f"do {KEY}", agent_id="bot", memory_type="procedural_memory")
    assert KEY not in model.prompts[-1] and "step one" in texts(memory.get_all())


def test_async_calls_leave_the_loop_running(tmp_path):
    inner, sink = offline.open_memory(tmp_path, kind=AsyncMemory), LoopSink()
    runtime = strict(sinks=[sink])
    memory = GovernedMemory(inner, runtime, lambda: {"tenant": "a"})

    async def main():
        await inner.add("leaving", user_id="a", metadata=RESTRICTED, infer=False)
        id = (await memory.add("tea", infer=False))["results"][0]["id"]
        await memory.update(id, f"use {KEY}")
        assert texts(await memory.search("use")) == [(await memory.get(id))["memory"]] == [SCRUBBED]
        assert len(await memory.history(id)) == 2
        await memory.delete(id)
        await memory.delete_all("a")
        await memory.reset()
        await asyncio.to_thread(approve_all, runtime)
        assert len((await memory.apply_approved())["receipts"]) == 2
        assert (
            await memory.get_all()
            == await inner.get_all(filters={"user_id": "a"})
            == {"results": []}
        )

    sink.run(main)
    offline.close(inner)


def test_an_action_id_confirms_no_guess(memory, runtime, ids):
    unchanged = memory.update(ids["hidden"], metadata={})["pending"]
    assert unchanged != memory.update(ids["hidden"], "leaving")["pending"]
    assert unchanged == memory.update(ids["hidden"], metadata={})["pending"]
    shown = memory.update(ids["key"], SCRUBBED, {"labels": ["new"]})["pending"]
    assert shown != memory.update(ids["key"], f"use {KEY}", {"labels": ["new"]})["pending"]


def test_history_confirms_no_guess(memory, ids):
    for guess in (OTHER_KEY, KEY):
        memory.update(ids["key"], f"use {guess}")
    *earlier, last = memory.history(ids["key"])
    assert [row["new_memory"] for row in earlier] == ["[REDACTED]"] * 2
    assert (last["old_memory"], last["new_memory"]) == ("[REDACTED]", SCRUBBED)


def test_a_refusal_by_class_neither_tells_of_a_withheld_memory_nor_lapses(inner, ids):
    runtime = strict(gateway=keeping_restricted())
    memory = GovernedMemory(inner, runtime, {"tenant": "a"})
    memory.delete(ids["hidden"])
    memory.delete_all("a")
    assert len(waiting(runtime)) == 4
    approve_all(runtime)
    assert refusal(memory.apply_approved) == "gateway_denied"
    assert len(waiting(runtime)) == 1
    memory.add("next", infer=False)
    assert texts(inner.get_all(filters={"user_id": "a"})) == ["leaving", "next"]
    assert memory.apply_approved(actor="ops")["receipts"] and not inner.get(ids["hidden"])


@pytest.mark.parametrize("filters", ["tea", {1: 2}])
def test_bad_filters_are_named(memory, filters):
    with pytest.raises(InvalidInput, match="filters"):
        memory.get_all(filters=filters)
