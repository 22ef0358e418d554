"""Filters, expiry and closing, beside mem0's own."""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import PurePath
from uuid import UUID

import pytest

from wrapping import offline, waiting

# isort: split
from mem0 import AsyncMemory

from phase_memory import Runtime
from phase_memory.integrations.mem0 import GovernedMemory

WHO = UUID("6f1c2a9e-51b7-4c0d-9a3e-0b7d5e8f2a41")
PAST = "2001-01-01T00:00:00Z"


@pytest.fixture
def inner(tmp_path):
    memory = offline.open_memory(tmp_path)
    yield memory
    offline.close(memory)


def put(inner, text, **options):
    return inner.add(text, **{"user_id": "a"} | options, infer=False)["results"][0]["id"]


def texts(found):
    return sorted(each["memory"] for each in found["results"])


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ({"due": {"gte": "2026-03-02T00:00:00Z"}}, ["noon", "west"]),
        ({"due": {"lt": "2026-03-02"}}, ["east"]),
        ({"due": {"lte": "2026-03-02 05:00:00+01:00"}}, ["east", "west"]),
        ({"due": {"gt": "2026-03-02T04:00:00.000Z"}}, ["noon"]),
        ({"NOT": [{"due": {"lt": "2026-03-02T00:00:00Z"}}]}, ["noon", "vague", "west"]),
        ({"n": {"gte": "2"}}, ["noon", "vague"]),
    ],
)
def test_ranges_compare_as_in_mem0(inner, condition, expected):
    times = {
        "west": "2026-03-01T20:00:00-08:00",
        "east": "2026-03-02T03:00:00+09:00",
        "noon": "2026-03-02T12:00:00",
        "vague": "soon",
    }
    for n, (text, due) in enumerate(times.items()):
        put(inner, text, metadata={"due": due, "n": n})
    filters = {"user_id": "a", **condition}
    for memory in (inner, GovernedMemory(inner, Runtime(), {"tenant": "a"})):
        assert texts(memory.get_all(filters=filters)) == expected
        assert texts(memory.search("noon", filters=filters)) == expected


@pytest.mark.parametrize("id", [WHO, 7, 1.5, " padded ", PurePath("team/one")])
@pytest.mark.parametrize("key", ["user_id", "agent_id", "run_id"])
def test_an_id_of_any_type_matches_as_in_mem0(inner, key, id):
    runtime = Runtime()
    memory = GovernedMemory(inner, runtime, {"all_tenants": True})
    put(inner, "other", **{key: "other"})
    put(inner, "bare", **{key: id})
    memory.add("ours", **{"user_id": "a", key: id}, infer=False)
    assert texts(inner.get_all(filters={key: id})) == ["bare", "ours"]
    assert texts(memory.search("ours", filters={key: id})) == ["bare", "ours"]
    for filters in ({key: id}, {key: [id]}, {"OR": [{key: {"in": [id]}}]}):
        assert texts(memory.get_all(filters=filters)) == ["bare", "ours"]
    memory.delete_all(**{key: id})
    assert len(waiting(runtime)) == 2


def test_metadata_is_found_by_the_objects_that_it_was_given_as(inner):
    memory = GovernedMemory(inner, Runtime(), {"tenant": WHO})
    due = datetime(2026, 3, 2, tzinfo=UTC)
    id = memory.add("call", metadata={"case": WHO, "due": due}, infer=False)["results"][0]["id"]
    filters = {"user_id": WHO, "case": WHO, "due": {"gte": due}}
    assert texts(memory.get_all(filters=filters)) == [memory.get(UUID(id))["memory"]] == ["call"]


@pytest.mark.parametrize(
    ("fields", "key"), [({"expires_at": "metadata.until"}, "until"), (None, "expires_at")]
)
def test_an_expiry_in_metadata_counts_as_in_a_file(inner, fields, key):
    gone = put(inner, "gone", metadata={key: PAST})
    put(inner, "stays", metadata={key: "2999-01-01T00:00:00Z"})
    runtime, context = Runtime(fields=fields), {"tenant": "a"}
    exported = inner.get_all(filters={"user_id": "a"})["results"]
    selected = runtime.plan_activation(exported, policy_context=context).data["selected"]
    memory = GovernedMemory(inner, runtime, context)
    assert texts(memory.get_all()) == texts(memory.search("gone")) == ["stays"]
    assert [node["text"] for node in selected] == ["stays"] and memory.get(gone) is None
    assert texts(memory.get_all(show_expired=True)) == ["gone", "stays"]


@pytest.mark.parametrize("fields", [None, {"expires_at": "metadata.until"}])
def test_mem0s_own_expiry_lasts_through_its_day(inner, fields):
    today = datetime.now(UTC).date()
    put(inner, "today", expiration_date=today)
    id = put(inner, "yesterday", expiration_date=today - timedelta(days=1))
    memory = GovernedMemory(inner, Runtime(fields=fields), {"tenant": "a"})
    assert texts(memory.get_all()) == texts(inner.get_all(filters={"user_id": "a"})) == ["today"]
    assert inner.get(id) and memory.get(id) is None


def test_with_closes_mem0_and_lets_an_error_through(inner):
    with pytest.raises(ZeroDivisionError), GovernedMemory(inner, Runtime()) as memory:
        raise ZeroDivisionError
    assert inner.db is None
    memory.close()


def test_async_with_closes_mem0(tmp_path):
    inner = offline.open_memory(tmp_path, kind=AsyncMemory)

    async def main():
        async with GovernedMemory(inner, Runtime(), {"tenant": "a"}) as memory:
            await memory.add("tea", infer=False)
        assert inner.db is None and memory.close() is None

    asyncio.run(main())
    offline.close(inner)
