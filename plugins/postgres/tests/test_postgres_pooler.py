"""The store and the log behind PgBouncer in transaction mode."""

import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Barrier

import psycopg
import pytest

from phase_memory import Runtime, StoreError
from phase_memory.audit import verify_log
from phase_memory.testing.store import MemoryStoreContract, commit, ids, is_free, row
from phase_memory_postgres import PostgresSink, PostgresStore
from stores import backup, carry_out
from support import node

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
SESSION_LOCK = (
    f"SELECT pg_try_advisory_lock({int.from_bytes(b'PhMe')}, 'phase_memory.rows'::regclass::int)"
)
"""How release 0.2.0 takes the lock."""
HOLDERS = "FROM pg_locks WHERE locktype = 'advisory'"


@pytest.fixture
def url(start_pooler):
    return start_pooler(2)


@pytest.fixture
def open_store():
    with ExitStack() as stores:
        yield lambda url, **options: stores.enter_context(closing(PostgresStore(url, **options)))


@pytest.fixture
def store(open_store, url):
    return open_store(url, lock_timeout=10)


def host(postgres, url):
    sink = PostgresSink(url, signing_key=postgres.signing_key.secret)
    return Runtime(store=PostgresStore(url), sinks=[sink])


def stored(store):
    return ids(store.read(["node"], None, None))


class TestPooledStore(MemoryStoreContract):
    pass


@pytest.mark.parametrize("size", [1, 2, 5])
def test_only_one_writer_holds_the_lock_before_and_after_a_commit(start_pooler, open_store, size):
    url = start_pooler(size)
    first, second = open_store(url), open_store(url)
    with first.lock():
        for id in "ab":
            with second.lock(wait=False) as held:
                assert held is False
            first.commit([row(id)])
    with second.lock(wait=False) as held:
        assert (held, sorted(stored(second))) == (True, ["a", "b"])


def test_the_next_client_of_a_session_finds_nothing_of_ours(start_pooler, open_store, postgres):
    url = start_pooler(1)
    questions = [
        "SELECT pg_backend_pid()",
        "SELECT name, setting FROM pg_settings",
        "SELECT name FROM pg_prepared_statements",
        f"SELECT objid {HOLDERS}",
    ]
    with psycopg.connect(url, autocommit=True, application_name="other") as other:
        before = [other.execute(question).fetchall() for question in questions]
        store = open_store(url)
        with Runtime(sinks=[PostgresSink(url, signing_key=postgres.signing_key.secret)]) as runtime:
            for number in range(8):  # the driver would prepare a statement on its fifth use
                runtime.plan_activation([])
                commit(store, [row(str(number))])
        with store.lock():
            assert store.purge() is True
        assert [other.execute(question).fetchall() for question in questions] == before


@pytest.mark.parametrize("size", [1, 2, 4])
def test_more_hosts_than_sessions_share_one_store_and_one_log(start_pooler, postgres, size):
    url = start_pooler(size)

    def work(number):
        with host(postgres, url) as runtime:
            for each in range(8):
                runtime.import_graph([node(f"{number}.{each}")], "g")
                runtime.plan_activation("g")

    with ThreadPoolExecutor(5) as threads:
        list(threads.map(work, range(5)))
    with closing(PostgresSink.open_log(url)) as log:
        assert verify_log(log, postgres.signing_key.public).sealed == 5 * 8 * 3
    with host(postgres, url) as runtime:
        assert len(backup(runtime)) == 40


def test_a_writers_events_are_durable_at_once_and_commit_no_half_of_its_rows(store, postgres, url):
    sink = PostgresSink(url, signing_key=postgres.signing_key.secret)
    with Runtime(sinks=[sink]) as runtime, store.lock():

        def rows():
            yield from (row(str(number)) for number in range(5001))
            runtime.plan_activation([])
            raise KeyError

        runtime.plan_activation([])
        assert len(postgres.lines()) == 1
        with pytest.raises(KeyError):
            store.commit(rows())
        assert len(postgres.lines()) == 2
    assert stored(store) == []


def test_a_log_in_another_schema_needs_no_second_session(start_pooler, postgres):
    url = start_pooler(1)
    sink = PostgresSink(url, signing_key=postgres.signing_key.secret)
    try:
        with Runtime(store=PostgresStore(url, schema="other"), sinks=[sink]) as runtime:
            runtime.import_graph([node("a")], "g")
            assert [event["stage"] for event in postgres.events()] == ["intent", "done"]
            assert [*backup(runtime)] == ["a"]
    finally:
        postgres.sql("DROP SCHEMA other CASCADE")


def test_a_deletion_leaves_the_tables_files(postgres, url):
    with host(postgres, url) as runtime:
        runtime.import_graph([node("a", "a bongo"), node("b")], "g")
        carry_out(runtime, runtime.request_delete("g", "a"))
        assert runtime.diagnose_store().data["healthy"]
    postgres.sql("CHECKPOINT")
    assert not any(b"bongo" in file.read_bytes() for file in (postgres.data / "base").glob("*/*"))


def test_a_commit_survives_a_crash_before_the_lock_is_given_up(store, postgres, open_store):
    postgres.sql("ALTER ROLE agent SET synchronous_commit = off")
    postgres.sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'agent'"
    )
    try:
        with store.lock():
            store.commit([row("a")])
            store.commit([row("b")])
            postgres.stop()
    finally:
        postgres.start()
        postgres.sql("ALTER ROLE agent RESET synchronous_commit")
    assert sorted(stored(open_store(postgres.url))) == ["a", "b"]


def test_the_lock_comes_free_when_its_holder_dies(store, open_store, postgres):
    def hold_and_die():
        with store.lock():
            store.commit([row("a")])
            os.kill(os.getpid(), signal.SIGKILL)

    holder = multiprocessing.get_context("fork").Process(target=hold_and_die)
    holder.start()
    holder.join()
    commit(open_store(postgres.url, lock_timeout=5), [row("b")])
    assert sorted(stored(store)) == ["a", "b"]


def test_a_holder_that_lost_the_lock_cannot_commit(store, postgres):
    with store.lock():
        store.commit([row("in time")])
        postgres.sql(f"SELECT pg_terminate_backend(pid, 5000) {HOLDERS}")
        for _ in range(2):
            with pytest.raises(StoreError):
                store.commit([row("late")])
    assert stored(store) == ["in time"]


def test_a_holder_whose_read_failed_cannot_commit(open_store, url, postgres):
    store = open_store(url, timeout=1)
    with store.lock():
        with postgres.connect() as admin, admin.transaction():
            admin.execute("LOCK phase_memory.rows")
            with pytest.raises(StoreError):
                stored(store)
        with pytest.raises(StoreError):
            store.commit([row("late")])
    assert stored(open_store(postgres.url)) == []


def test_a_holder_may_pause_for_longer_than_the_timeout(open_store, url):
    store = open_store(url, timeout=1)
    with store.lock():
        for id in "ab":
            time.sleep(1.1)
            store.commit([row(id)])
    assert sorted(stored(store)) == ["a", "b"]


def test_a_refused_row_does_not_cost_the_lock(store, postgres):
    with store.lock():
        with pytest.raises(KeyError):
            store.commit(row({0: "a"}[at]) for at in range(2))
        assert postgres.sql(SESSION_LOCK) == [(False,)]
        store.commit([row("b")])
    assert stored(store) == ["b"]


def test_a_commit_that_the_server_refuses_leaves_no_lock_in_the_pool(store, postgres, open_store):
    commit(store, [row("a")])
    postgres.sql("ALTER TABLE rows ADD UNIQUE (body) DEFERRABLE INITIALLY DEFERRED")
    with pytest.raises(StoreError):
        commit(store, [row("b", body=b"same"), row("c", body=b"same")])
    with open_store(postgres.url, lock_timeout=5).lock():
        assert stored(store) == ["a"]


@pytest.mark.parametrize("pooled", [False, True])
def test_an_older_writer_keeps_us_out(store, postgres, url, pooled):
    commit(store, [])
    with psycopg.connect(url if pooled else postgres.url, autocommit=True) as older:
        assert older.execute(SESSION_LOCK).fetchone() == (True,)
        with store.lock(wait=False) as held:
            assert held is False


def test_an_older_writer_never_gets_in_between_our_commits(store, postgres):
    with store.lock(), postgres.connect() as older, ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(older.execute, SESSION_LOCK.replace("try_", ""))
        try:
            for number in range(20):
                store.commit([row(str(number))])
            assert store.purge() is False  # the waiting statement is an older reader
            assert not waiting.done()
        finally:
            older.cancel_safe()


def test_holders_of_items_take_up_no_session(start_pooler, open_store, postgres):
    url = start_pooler(1)
    first, second = open_store(url, max_connections=1), open_store(url, lock_timeout=0.05)
    with first.item_lock("a"), second.item_lock("b"):
        with first.lock():
            assert (is_free(first, "b"), is_free(first, "c")) == (False, True)
            first.commit([row("a")])
        assert stored(second) == ["a"]
        with pytest.raises(StoreError, match="another writer"), second.item_lock("a"):
            pass
    assert postgres.sql("SELECT * FROM item_locks") == []


def test_an_item_stays_locked_while_its_holder_lives_and_no_longer(store, open_store, url):
    def hold_and_die():
        with open_store(url, timeout=0.5).item_lock("a"):
            held.set()
            time.sleep(60)

    fork = multiprocessing.get_context("fork")
    held, holder = fork.Event(), fork.Process(target=hold_and_die)
    holder.start()
    try:
        assert held.wait(10)
        time.sleep(2)  # longer than a lease
        assert not is_free(store, "a")
    finally:
        holder.kill()
        holder.join()
    with store.item_lock("a") as taken:
        assert taken


def test_a_holder_that_lost_its_item_cannot_commit(store, open_store, url, postgres):
    with store.item_lock("a"):
        postgres.sql("UPDATE item_locks SET expires = now()")
        assert is_free(open_store(url), "a")
        with pytest.raises(StoreError, match="expired"):
            commit(store, [row("late")])
    commit(store, [row("next")])
    assert stored(store) == ["next"]


def test_holders_of_items_share_one_session_with_the_log(start_pooler, open_store, postgres):
    url = start_pooler(1)
    store, together = open_store(url), Barrier(8, timeout=20)

    def write(number):
        with store.item_lock(str(number)):
            together.wait()
            runtime.plan_activation([])
            with store.lock():
                assert is_free(store, "f")
                store.commit([row(str(number))])
                runtime.plan_activation([])

    sink = PostgresSink(url, signing_key=postgres.signing_key.secret)
    with Runtime(sinks=[sink]) as runtime, ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(8)))
    assert (len(stored(store)), len(postgres.lines())) == (8, 16)
