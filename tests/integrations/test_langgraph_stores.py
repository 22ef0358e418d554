"""The wrapper over stores that page, expire, keep files or belong to an event loop."""

import asyncio
import os
import signal

import pytest

from wrapping import RESTRICTED, approve_all, strict, waiting

# isort: split
from langgraph.store.base import GetOp, ListNamespacesOp, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore

from commands import run
from phase_memory import OptionalSink, Runtime
from phase_memory.adapters.memory_sink import MemorySink
from phase_memory.integrations.langgraph import GovernedStore

SPACE = ("memories", "alice")


def governed(inner, runtime=None):
    return GovernedStore(inner, runtime or strict(), {"tenant": "alice"}, tenant_position=1)


class Capped(InMemoryStore):
    def batch(self, ops):
        paged = SearchOp | ListNamespacesOp
        return super().batch(
            op._replace(limit=min(op.limit, 7)) if isinstance(op, paged) else op for op in ops
        )


def test_a_store_that_caps_its_pages_loses_nothing():
    inner = Capped()
    for n in range(40):
        inner.put((*SPACE, f"{n:02}"), str(n), {"text": "x", **(RESTRICTED if n % 2 else {})})
    store = governed(inner)
    assert [item.key for item in store.search(SPACE, offset=15)] == ["30", "32", "34", "36", "38"]
    assert len(store.list_namespaces()) == 20


@pytest.mark.parametrize("read", [lambda s: s.aget(SPACE, "k"), lambda s: s.asearch(SPACE)])
def test_a_read_renews_the_life_of_an_item_in_an_async_store(read):
    async def main():
        ttl = {"default_ttl": 600, "refresh_on_read": True}
        async with AsyncSqliteStore.from_conn_string(":memory:", ttl=ttl) as inner:
            await inner.setup()
            store = governed(inner)
            await store.aput(SPACE, "k", {"text": "x"}, ttl=900)
            await inner.conn.execute("UPDATE store SET expires_at = datetime('now', '+1 minute')")
            await read(store)
            renewed = "SELECT expires_at > datetime('now', '+10 hours') FROM store"
            return await inner.conn.execute_fetchall(renewed)

    assert asyncio.run(main()) == [(1,)]


def test_a_blocking_write_on_the_event_loop_raises_as_the_bare_store_does():
    async def main():
        async with AsyncSqliteStore.from_conn_string(":memory:") as inner:
            await inner.setup()
            store = governed(inner)
            writes = asyncio.gather(*(store.aput(SPACE, str(n), {"n": n}) for n in range(8)))
            await store.aget(SPACE, "0")
            for call in (lambda: store.put(SPACE, "k", {}), store.apply_approved):
                with pytest.raises(asyncio.InvalidStateError):
                    call()
            await writes
            return len(await store.asearch(SPACE))

    assert asyncio.run(main()) == 8


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_async_calls_work_after_a_fork():
    store = governed(InMemoryStore())
    asyncio.run(store.aput(SPACE, "k", {"text": "Keeps bees"}))
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(0 if asyncio.run(store.aget(SPACE, "k")) else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_receipt_does_not_vouch_for_the_files_of_a_database(tmp_path):
    with SqliteStore.from_conn_string(str(tmp_path / "store.db")) as inner:
        inner.setup()
        store = governed(inner, runtime := strict())
        store.put(SPACE, "k", {"text": "Maria"})
        store.delete(SPACE, "k")
        approve_all(runtime)
        (receipt,) = store.apply_approved()["receipts"]
    assert (receipt["erased"], receipt["kept"]) == (False, ["storage"])


def test_each_invalid_item_is_named_in_a_warning(caplog):
    inner = InMemoryStore()
    for key in ("first", "second", "ann@example.com"):
        inner.put(SPACE, key, {"text": "zebra", "secret": "perhaps"})
    assert governed(inner).search(SPACE) == []
    assert len(caplog.messages) == 3 and "zebra" not in caplog.text and "ann@" not in caplog.text
    assert all(f"{SPACE}, key '{key}'" in caplog.text for key in ("first", "second"))


def test_a_failing_optional_sink_is_not_taken_for_an_invalid_item(caplog):
    class Failing:
        def write(self, events):
            raise OSError

    optional = OptionalSink(Failing())
    with strict(sinks=[MemorySink(), optional]) as runtime:
        store = governed(InMemoryStore(), runtime)
        while not optional.diagnostics():
            store.search(SPACE)
        store.search(SPACE)
    assert "sink" in caplog.text and "invalid" not in caplog.text


def test_no_command_takes_a_wrapped_store_for_an_empty_graph(tmp_path):
    run("init", cwd=tmp_path)
    with Runtime.from_config(tmp_path / "phase-memory.toml") as runtime:
        store = governed(InMemoryStore(), runtime)
        store.put(SPACE, "k", {"text": "Likes tea"})
        store.delete(SPACE, "k")
    for command in (
        *("export", "export --raw", "compile", "events", "show k", "forget k", "doctor"),
        *("lifecycle plan", "lifecycle apply", "review approve --all --apply"),
    ):
        done = run(*command.split(), "--graph", "langgraph", "--tenant", "alice", cwd=tmp_path)
        assert done.returncode and "cannot be reached" in done.stderr + done.stdout, command
    checked = run("doctor", "--all-tenants", cwd=tmp_path)
    assert "was not checked" in checked.stderr + checked.stdout


def test_a_batch_is_one_operation_of_each_kind():
    calls = []

    class Counting(InMemoryStore):
        def batch(self, ops):
            calls.append(ops)
            return super().batch(ops)

    def cost(size):
        inner, runtime = Counting(), strict()
        inner.batch([PutOp(SPACE, f"old{n}", {"text": f"old {n}"}) for n in range(size)])
        ops = [PutOp(SPACE, f"new{n}", {"text": f"new {n}"}) for n in range(size)]
        ops += [PutOp(SPACE, f"old{n}", None) for n in range(size)]
        ops += [GetOp(SPACE, f"{age}{n}") for n in range(size) for age in ("new", "old")]
        calls.clear()
        found = governed(inner, runtime).batch(ops)[2 * size :]
        expected = [each for n in range(size) for each in (None, f"old{n}")]
        assert [item and item.key for item in found] == expected
        assert len(waiting(runtime)) == size and len(inner.search((), limit=999)) == 2 * size
        return len(calls), len(runtime.sinks[0].events)

    assert cost(50) == cost(1)


def test_a_ttl_in_a_batch_holds_back_only_its_own_item():
    with SqliteStore.from_conn_string(":memory:") as inner:
        store = governed(inner)
        store.batch([PutOp(SPACE, key, {"text": "old"}) for key in "ab"])
        store.batch([PutOp(SPACE, "a", {"text": "new"}, ttl=1), PutOp(SPACE, "b", {"text": "new"})])
        assert [inner.get(SPACE, key).value["text"] for key in "ab"] == ["old", "new"]
