import json
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import psycopg
import pytest

from commands import run
from phase_memory import AuditError, Denied, PhaseMemoryError, Runtime, testing
from phase_memory.audit import SigningKey, verify_log
from phase_memory.testing.store import ids, row
from phase_memory_postgres import PostgresSink, PostgresStore
from stores import approve, backup, of, pending
from support import jsonl, node

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
TIMEOUT = 2
CONFIG = """
gateway = { use = "allow-all" }
store = { use = "postgres", url = "${DATABASE_URL}" }
sinks = [{ use = "postgres", url = "${DATABASE_URL}", signing_key = "${SIGNING_KEY}" }]
keys = { digest_hex = "${DIGEST_KEY}" }
"""


def host(postgres):
    sink = PostgresSink(postgres.url, signing_key=postgres.signing_key.secret, timeout=TIMEOUT)
    return Runtime(store=PostgresStore(postgres.url, timeout=TIMEOUT), sinks=[sink])


def verified(postgres):
    with closing(PostgresSink.open_log(postgres.url)) as log:
        return verify_log(log, postgres.signing_key.public)


class TestPostgresSink(testing.AuditSinkContract):
    @pytest.fixture
    def sink(self, postgres):
        with closing(PostgresSink(postgres.url, signing_key=postgres.signing_key.secret)) as sink:
            yield sink
        assert not postgres.lines() or verified(postgres).sealed == len(postgres.lines())

    @pytest.fixture
    def kept(self, postgres):
        return postgres.lines

    @pytest.fixture
    def failing_sink(self, sink, postgres):
        postgres.stop()
        yield sink
        postgres.start()


def in_processes(count, work):
    """What `work(number, barrier)` returns in each of several processes."""
    fork = multiprocessing.get_context("fork")
    barrier, results = fork.Barrier(count, timeout=30), fork.SimpleQueue()

    def report(number):
        results.put(work(number, barrier))

    processes = [fork.Process(target=report, args=(number,)) for number in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * count
    return [results.get() for _ in processes]


def test_hosts_that_start_together_share_one_store_and_one_log(postgres):
    def work(number, barrier):
        barrier.wait()
        with host(postgres) as runtime:
            return [
                runtime.import_graph([node(f"{number}\0{n}")], "g").operation_id for n in range(10)
            ]

    operations = {id for ids in in_processes(4, work) for id in ids}
    assert {e["operation_id"] for e in postgres.events() if e["stage"] == "done"} == operations
    assert verified(postgres).sealed == 80
    with host(postgres) as runtime:
        assert len(backup(runtime)) == 40


def test_processes_that_race_for_one_approval_apply_it_once(postgres):
    with host(postgres) as runtime:
        runtime.import_graph([node(str(number)) for number in range(5)], "g")
        actions = [pending(runtime.request_delete("g", str(number))) for number in range(5)]
        for action in actions:
            approve(runtime, action)

        def work(_, barrier):
            applied = []
            for action in actions:
                barrier.wait()
                try:
                    applied += runtime.apply_lifecycle([action]).data["receipts"]
                except Denied as refusal:
                    assert refusal.code == "review_used"
            return [receipt["action_id"] for receipt in applied]

        first, second = in_processes(2, work)
    assert sorted(first + second) == sorted(action["id"] for action in actions)


@contextmanager
def stopped(postgres):
    postgres.stop()
    yield
    postgres.start()


@pytest.mark.parametrize("outage", [stopped, lambda server: server.frozen()], ids=["stop", "hang"])
def test_an_outage_fails_closed_loses_nothing_and_needs_no_restart(postgres, outage):
    acknowledged, finished = {}, threading.Event()

    def keep_writing():
        while not finished.wait(0.001):
            id = str(time.monotonic_ns())
            with suppress(PhaseMemoryError):
                acknowledged[id] = runtime.import_graph([node(id)], "g").operation_id

    def wait_for_more():
        wanted, deadline = len(acknowledged) + 10, time.monotonic() + 20
        while len(acknowledged) < wanted:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    with host(postgres) as runtime:
        writer = threading.Thread(target=keep_writing)
        writer.start()
        try:
            wait_for_more()
            with outage(postgres):
                for graph in ("g", [node("in memory")]):
                    start = time.monotonic()
                    with pytest.raises(PhaseMemoryError):
                        runtime.plan_activation(graph)
                    assert time.monotonic() - start < 2 * TIMEOUT
                    time.sleep(0.6)
            wait_for_more()
        finally:
            finished.set()
            writer.join()
        stored = backup(runtime)
        assert runtime.diagnose_store().data["healthy"]
    imports = [e for e in postgres.events() if e["operation_kind"] == "graph.import"]
    done = {event["operation_id"] for event in imports if event["stage"] == "done"}
    assert acknowledged.keys() <= stored.keys()
    assert set(acknowledged.values()) <= done
    assert len(done) == len(stored)
    assert verified(postgres).unsealed == 0


def test_a_restart_between_operations_is_not_noticed(postgres):
    with host(postgres) as runtime:
        runtime.import_graph([node("a")], "g")
        with stopped(postgres):
            pass
        assert len(runtime.plan_activation("g").data["selected"]) == 1


def test_a_log_is_not_continued_with_another_key_or_after_a_rollback(postgres):
    with host(postgres) as runtime:
        runtime.plan_activation([])
        ((earlier,),) = postgres.sql("SELECT checkpoint FROM log_head")
        runtime.plan_activation([])
        stranger = PostgresSink(postgres.url, signing_key=SigningKey.generate().secret)
        with Runtime(sinks=[stranger]) as other, pytest.raises(AuditError, match="signing_key"):
            other.plan_activation([])
        postgres.sql("UPDATE log_head SET checkpoint = %s", earlier)
        with pytest.raises(AuditError, match="rolled back"):
            runtime.plan_activation([])
    assert len(postgres.lines()) == 2


@pytest.fixture
def cli(postgres, tmp_path):
    (tmp_path / "phase-memory.toml").write_text(CONFIG)
    (tmp_path / "m.jsonl").write_bytes(jsonl([node("a", "tea"), node("b", "coffee")]))
    keys = {"SIGNING_KEY": postgres.signing_key.secret, "DIGEST_KEY": "5a" * 32}

    def cli(command, status=0):
        result = run(*command.split(), cwd=tmp_path, DATABASE_URL=postgres.url, **keys)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    return cli


def test_the_audit_commands_work_on_it(cli, postgres, tmp_path):
    key = f"--key {postgres.signing_key.public}"
    assert "no log here" in cli("audit verify", 2)
    cli("import m.jsonl --graph g")
    cli("audit checkpoint -o kept")
    recall = json.loads(cli("compile --graph g --json"))["operation_id"]
    assert "3 events sealed and intact" in cli(f"audit verify {key} --checkpoint kept")
    assert "package.compile" in cli("audit log")
    assert "package.compile" in cli("audit trace a")
    cli(f"audit prove {recall} -o proof")
    assert "this is event 3" in cli(f"audit verify --proof proof {key}")
    cli("audit report -o report.html")
    assert not (tmp_path / "keys").exists()


@pytest.mark.parametrize(
    ("tampering", "message"),
    [
        ("UPDATE log_events SET line = line || ' ' WHERE number = 2", "event 2 was edited"),
        ("DELETE FROM log_events WHERE number = 2", "event 2 is missing"),
        ("DELETE FROM log_events WHERE number = 4", "event 4 is missing"),
        ("INSERT INTO log_events VALUES (-1, '{}')", "inserted before event 1"),
        ("DELETE FROM log_hashes WHERE start = 1", "stored hashes"),
        ("DELETE FROM log_head", "checkpoint is missing"),
    ],
)
def test_verification_names_what_was_changed(cli, postgres, tampering, message):
    with host(postgres) as runtime:
        for _ in range(4):
            runtime.plan_activation([])
    postgres.sql(tampering)
    assert message in cli("audit verify", 1)


def test_the_memories_get_out_without_the_digest_key(postgres, tmp_path):
    (tmp_path / "phase-memory.toml").write_text(CONFIG)
    with host(postgres) as runtime:
        runtime.import_graph([node("a", "Likes tea.")], "g")
    given = {"DATABASE_URL": postgres.url, "SIGNING_KEY": postgres.signing_key.secret}
    assert run("keys", "salvage", "out", cwd=tmp_path, **given).returncode == 0
    assert "Likes tea." in (tmp_path / "out" / "1-g.jsonl").read_text()


def test_hosts_that_have_the_next_key_write_through_a_rotation(postgres, tmp_path):
    (tmp_path / "phase-memory.toml").write_text(CONFIG)
    first, command = postgres.signing_key, ("keys", "rotate", "--save", "next")
    given = {"DATABASE_URL": postgres.url, "SIGNING_KEY": first.secret, "DIGEST_KEY": "00" * 32}
    with host(postgres) as stale:
        stale.import_graph([node("a")], "g")
        assert run(*command, "--prepare", cwd=tmp_path, **given).returncode == 0
        stale.plan_activation("g")
        second = (tmp_path / "next" / "signing.key").read_text()
        sink = PostgresSink(postgres.url, signing_key=f"{first.secret} {second}")
        with Runtime(sinks=[sink]) as ready, ThreadPoolExecutor(1) as beside:
            rotation, written = beside.submit(run, *command, cwd=tmp_path, **given), []
            while not rotation.done() or len(written) < 2:
                written.append(ready.plan_activation([node("b")]).operation_id)
                time.sleep(0.01)
            written.append(ready.plan_activation([node("b")]).operation_id)
        assert rotation.result().returncode == 0, rotation.result().stderr
        with pytest.raises(AuditError, match="rotated after event"):
            stale.plan_activation("g")
    assert set(written) <= {json.loads(line)["operation_id"] for line in postgres.lines()}
    assert "in force already" in run(*command, cwd=tmp_path, **given).stdout  # as after a kill
    given |= {"SIGNING_KEY": second, "DIGEST_KEY": (tmp_path / "next" / "digest.key").read_text()}
    assert run("show", "a", "--graph", "g", cwd=tmp_path, **given).returncode == 0
    status = verified(postgres)
    assert (status.sealed, len(status.handovers)) == (len(postgres.lines()), 1)


def test_a_small_write_keeps_the_other_writers_waiting_for_few_statements(postgres, monkeypatch):
    statements, execute = [], psycopg.Cursor.execute

    def counted(cursor, statement, *values, **options):
        statements.append(statement)
        return execute(cursor, statement, *values, **options)

    with host(postgres) as runtime:
        runtime.import_graph([node("a")], "g", **of("t"))
        monkeypatch.setattr(psycopg.Cursor, "execute", counted)
        runtime.import_graph([node("b")], "g", **of("t"))
    assert 10 < len(statements) <= 33


def test_writers_of_several_tenants_get_positions_in_the_order_of_their_commits(postgres):
    def work(number, barrier):
        with host(postgres) as runtime:
            barrier.wait()
            for n in range(5):
                runtime.import_graph([node(str(n))], "g", **of(f"t{number}"))

    in_processes(4, work)
    with closing(PostgresStore(postgres.url)) as store:
        history = store.read(["event"], "g", None)
        assert store.read(["journal"], None, None) == []
    done = [event["operation_id"] for event in postgres.events() if event["stage"] == "done"]
    assert [json.loads(row.body)["operation_id"] for row in history] == done
    assert len({row.position for row in history}) == 20


def test_an_event_that_the_server_refuses_does_not_cost_a_writer_the_lock(postgres):
    with host(postgres) as runtime, closing(PostgresStore(postgres.url)) as other:
        runtime.import_graph([node("a")], "g")
        postgres.sql("ALTER TABLE log_events ADD CHECK (number < 3)")
        with runtime.store.lock():
            runtime.store.commit([row("before")])
            with pytest.raises(AuditError):
                runtime.plan_activation([])
            with other.lock(wait=False) as held:
                assert held is False
            runtime.store.commit([row("after")])
        assert sorted(ids(other.read(["node"], "g", None))) == ["a", "after", "before"]
    assert verified(postgres).sealed == 2
