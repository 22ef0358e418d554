import multiprocessing
import os
import random
import signal
import time
import traceback
from contextlib import closing

import pytest

from phase_memory import ConfigError, Runtime, StoreError
from phase_memory.testing.store import MemoryStoreContract, commit, ids, row
from phase_memory_postgres import PostgresStore
from phase_memory_postgres.rows import write
from phase_memory_postgres.server import Server
from postgres_server import PASSWORD
from stores import carry_out, stocked
from support import node

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def store(postgres):
    with closing(PostgresStore(postgres.url, lock_timeout=5)) as store:
        yield store


class TestPostgresStore(MemoryStoreContract):
    pass


def test_long_names_that_start_alike_stay_apart(store):
    start = random.Random(0).randbytes(3000).hex()  # it cannot be compressed to fit an index
    rows = [row(start + end, start, at, graph=start) for at, end in enumerate("ab")]
    commit(store, rows)
    assert store.read(["node"], start, [start], [start + "b"]) == rows[1:]
    commit(store, [], [rows[1][:4]])
    assert store.read(["node"], None, None) == rows[:1]


def test_one_tenants_work_touches_no_other_tenants_rows(store):
    commit(store, [row(str(number), f"t{number % 100}") for number in range(2000)])
    touched = (
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'rows'"
    )
    with store.lock(), store._pool.transaction() as session:
        (before,) = session.execute(touched).fetchone()
        store.groups("node", "g", ["t7", ""])
        store.read(["node", "edge"], "g", ["t7", ""])
        store.commit([row("7", "t7")])
        assert session.execute(touched).fetchone()[0] - before == 20 + 20 + 1


def test_a_writer_gives_up_after_its_timeout(store, postgres):
    other = PostgresStore(postgres.url, lock_timeout=0.05)
    with closing(other), store.lock(), pytest.raises(StoreError, match="another writer"):
        commit(other, [])


def test_a_holder_that_lost_the_lock_cannot_commit(store, postgres):
    with store.lock():
        postgres.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE classid > 0")
        for _ in range(2):
            with pytest.raises(StoreError):
                store.commit([row("late")])
    assert store.read(["node"], None, None) == []


def test_the_lock_comes_free_when_its_holder_dies_and_a_fork_of_it_lives(store):
    reader, writer = os.pipe()

    def hold_fork_and_die():
        with store.lock():
            if os.fork() == 0:
                os.close(writer)
                os.read(reader, 1)
            os.kill(os.getpid(), signal.SIGKILL)

    holder = FORK.Process(target=hold_fork_and_die)
    holder.start()
    while holder.exitcode is None:
        time.sleep(0.01)
    try:
        commit(store, [row("a")])
    finally:
        os.close(reader)
        os.close(writer)
    assert ids(store.read(["node"], None, None)) == ["a"]


def in_table_files(postgres, word):
    postgres.sql("CHECKPOINT")
    files = (postgres.data / "base").glob("*/*")
    return any(word in file.read_bytes() for file in files)


def test_a_deletion_leaves_the_tables_and_is_never_called_erased(store, postgres):
    runtime = stocked(node("a", "an okapi"), *(node(str(n)) for n in range(50)), store=store)
    postgres.sql("ANALYZE")
    assert in_table_files(postgres, b"okapi")
    (receipt,) = carry_out(runtime, runtime.request_delete("g", "a")).data["receipts"]
    assert not in_table_files(postgres, b"okapi")
    assert any(b"okapi" in file.read_bytes() for file in (postgres.data / "pg_wal").glob("0*"))
    told = (
        receipt,
        runtime.sinks[0].events[-1]["details"],
        runtime.read_events("g").data["events"][-1],
    )
    assert [(each["erased"], each["kept"]) for each in told] == [(False, store.retains)] * 3
    assert "write-ahead log" in store.retains[0]
    assert runtime.diagnose_store().data["healthy"]


def test_a_purge_says_no_while_an_older_reader_keeps_the_row(store, postgres):
    commit(store, [row("a", body=b"a quagga")])
    with store.lock():
        with postgres.connect() as reader:
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            store.commit([], [row("a")[:4]])
            assert store.purge() is False
        assert store.purge() is True
    assert not in_table_files(postgres, b"quagga")


def test_a_purge_says_no_when_the_server_skips_the_rewrite(store, postgres):
    commit(store, [row("a")])
    postgres.sql("ALTER TABLE rows OWNER TO admin; GRANT ALL ON rows TO agent")
    postgres.sql("ALTER DATABASE memory OWNER TO admin")
    try:
        with store.lock():
            assert store.purge() is False
    finally:
        postgres.sql("ALTER DATABASE memory OWNER TO agent")


def test_without_the_rewrite_a_receipt_names_the_dead_rows(postgres):
    with stocked(node("a"), store=PostgresStore(postgres.url, rewrite=False)) as runtime:
        (receipt,) = carry_out(runtime, runtime.request_delete("g", "a")).data["receipts"]
    assert "PostgreSQL's dead rows" in receipt["kept"]


def test_a_newer_format_and_another_key_are_refused(store, postgres):
    Runtime(store=store, key=os.urandom(32))
    with pytest.raises(ConfigError, match="another key"):
        Runtime(store=store)
    postgres.sql("UPDATE formats SET version = 2")
    with closing(PostgresStore(postgres.url)) as newer, pytest.raises(StoreError, match="format 2"):
        Runtime(store=newer)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ((PASSWORD, PASSWORD + "x"), "login was refused"),
        (("/memory", "/" + PASSWORD), "no such database"),
        (("host=", f"host=/{PASSWORD}"), "cannot be reached"),
        ((PASSWORD, PASSWORD + "%zz"), "url must read"),
        (("postgresql:", "mysql:"), "url must read"),
    ],
)
def test_no_error_holds_the_password(postgres, change, message):
    with pytest.raises((ConfigError, StoreError), match=message) as caught:
        Runtime(store=PostgresStore(postgres.url.replace(*change)))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


def test_a_server_beyond_this_host_must_prove_its_name_unless_told_otherwise():
    def mode(url):
        return Server(url, None, "s", 1).parameters.get("sslmode")  # nothing connects

    assert mode("postgresql://db.example/m") == mode("host=localhost,db.example") == "verify-full"
    assert mode("postgresql://db.example/m?sslmode=require") == "require"
    assert mode("postgresql://127.0.0.1/m") is None


def test_a_table_without_the_queues_indexes_gets_them(store, postgres):
    rows = [row(str(at), "t", at, "case", "", "open") for at in range(1, 2001)]
    commit(store, rows)
    with store._pool.transaction() as session:
        session.execute("DROP INDEX queue, tenant_queue")
    assert store.read_queue("open", None, 0, 1) == rows[:1]
    fetched = (
        "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'rows'"
    )
    with store.lock(), store._pool.transaction() as session:
        (before,) = session.execute(fetched).fetchone()
        assert store.read_queue("open", "t", 1000, 5) == rows[1000:1005]
        assert session.execute(fetched).fetchone()[0] - before < 10


@pytest.mark.parametrize("count", [1, 32, 33, 5001])
def test_a_commit_of_any_size_replaces_rows_without_the_right_to_update(store, postgres, count):
    commit(store, [row("0", body=b"old"), row("other", position=count)])
    postgres.sql("REVOKE UPDATE ON rows FROM agent")
    rows = [row(str(at), position=at) for at in range(count)]
    commit(store, [row("0", body=b"overtaken"), *rows])
    assert store.read(["node"], "g", None) == [*rows, row("other", position=count)]


def test_nothing_of_a_commit_that_failed_comes_in_with_the_next(store):
    def rows():
        yield from (row(str(number)) for number in range(5001))
        raise KeyError

    with store.lock():
        store.commit([row("first")])
        with pytest.raises(KeyError):
            store.commit(rows(), [row("first").address])
        store.commit([row("next")])
    assert sorted(ids(store.read(["node"], None, None))) == ["first", "next"]


def test_the_last_row_of_a_key_counts_wherever_it_stands_in_a_large_commit(store):
    chance = random.Random(0)
    stored = [row("7", "old", body=b"stored"), row("kept", "old", -1)]
    commit(store, stored)
    long = "t" * 600
    rows = [
        row(str(chance.randrange(4000)), chance.choice(["old", "new", long, f"t{at // 4000}"]), at)
        for at in range(1, 16_000)
    ]
    commit(store, iter(rows))
    latest = {each.address: each for each in (*stored, *rows)}
    assert store.read(["node"], "g", None) == sorted(latest.values(), key=lambda r: r.position)


def test_rows_of_a_new_graph_are_not_looked_for_one_by_one(store):
    lookups = "SELECT idx_scan FROM pg_stat_xact_user_tables WHERE relname = 'rows'"
    commit(store, [row("a", graph="other")])
    with store.lock(), store._pool.transaction() as session:
        (before,) = session.execute(lookups).fetchone()
        write(session, (row(str(at), f"t{at % 3}") for at in range(11_000)), [])
        assert session.execute(lookups).fetchone()[0] - before == 3


def test_a_failure_in_the_midst_of_streamed_rows_leaves_none_of_them(store):
    def rows():
        yield from (row(str(number)) for number in range(7000))
        raise KeyError

    with store.lock():
        with pytest.raises(KeyError):
            store.commit(rows())
        store.commit([row("next")])
    assert ids(store.read(["node"], None, None)) == ["next"]


def test_a_large_import_and_its_plan_come_out_as_in_memory(store):
    def outcome(**options):
        old = {"created_at": "2020-01-01", "updated_at": "2020-01-01", "phase": "stabilized"}
        nodes = [node(f"n{at}", f"Note {at}", **old) for at in range(1100)]
        nodes += (node(f"d{at}", f"Of {at}", derived_from=[f"n{at}"], **old) for at in range(9))
        runtime = stocked(*nodes, key=bytes(range(32)), **options)
        plan = runtime.plan_lifecycle("g").data
        assert runtime.count_reviews().data["open"] == len(nodes)
        return plan, sorted(row[:5] for row in runtime.store.read(["node", "link"], None, None))

    assert outcome(store=store) == outcome()
