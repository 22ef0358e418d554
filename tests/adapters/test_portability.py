"""What the log and the store promise on every system. The release workflow runs this on each."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from logs import append, event, lines, verify
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.adapters.private_files import lock_file
from phase_memory.adapters.sqlite_store import SqliteStore
from phase_memory.audit import verify_log
from phase_memory.testing.store import is_free
from support import EMAIL, jsonl, node

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
WITHOUT_POSIX = """
import os, sys
import random, shutil, subprocess, threading, concurrent.futures.thread  # they go by the platform
sys.modules.update(pwd=None, resource=None)
for name in "fork register_at_fork pread pwrite fchmod posix_fadvise getuid".split():
    vars(os).pop(name, None)
for name in "O_NOFOLLOW O_NONBLOCK O_SYNC".split():
    vars(os).pop(name, None)
for name in "LOGNAME USER LNAME USERNAME".split():
    os.environ.pop(name, None)
from phase_memory.cli import main
main()
"""
WRITER = """
import itertools, sys
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.ports import AuditEvent
sink = JsonlSink(sys.argv[1], max_bytes=2000, checkpoint_seconds=0.02)
for number in itertools.count():
    line = b'{"operation_id":"%b-%d"}' % (sys.argv[2].encode(), number)
    sink.write([AuditEvent(line)])
    print(line.decode(), flush=True)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "audit" / "events.jsonl"


def test_a_new_workspace_works_without_posix_calls(tmp_path):
    def run(command):
        program = [sys.executable, "-c", WITHOUT_POSIX, *command.split()]
        result = subprocess.run(program, cwd=tmp_path, capture_output=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout.decode()

    (tmp_path / "in.jsonl").write_bytes(jsonl([node("n", EMAIL)]))
    run("init")
    for command in ("activate", "compile", "scrub"):
        assert "[REDACTED:email]" in run(f"{command} in.jsonl")
    run("redact in.jsonl -o out")
    assert "[REDACTED:email]" in (tmp_path / "out").read_text()
    run("import in.jsonl --graph g")
    (action,) = json.loads(run("forget n --graph g --actor agent:a --json"))["data"]["pending"]
    run(f"review approve {action} --reason asked --apply")
    assert EMAIL.encode() not in (tmp_path / "memory.db").read_bytes()
    run("doctor")
    assert "sealed and intact" in run("audit verify")


def test_the_logs_bytes_are_not_translated(path):
    append(path, [1])
    assert path.read_bytes() == event(1).line + b"\n"
    assert verify(append(path, range(2, 200))).sealed == 199  # the hashes hold LF, CR and Ctrl-Z


def test_killed_writers_lose_no_acknowledged_event(path):
    append(path, [])
    promised = []
    with ExitStack() as stack:
        writers = []
        for name in "abc":
            writer = subprocess.Popen([sys.executable, "-c", WRITER, path, name], **PIPES)
            writers.append(stack.enter_context(writer))
            stack.callback(writer.kill)
        for writer in writers:
            promised += [writer.stdout.readline().rstrip() for _ in range(100)]
            verify(path)
            assert writer.poll() is None
            writer.kill()
            promised += writer.stdout.read().splitlines()
    kept = lines(append(path, []))
    assert set(promised) <= set(kept)
    assert len(set(kept)) == len(kept) == verify(path).sealed
    assert len([*path.parent.glob("*.jsonl")]) > 1


def test_sinks_of_one_process_take_turns(path):
    append(path, [])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda at: append(path, range(at, 80, 4), max_bytes=300), range(4)))
    assert sorted(lines(path)) == sorted(event(number).line for number in range(80))


def test_a_reader_keeps_its_moment_and_stops_no_writer(path, tmp_path):
    append(path, [0])
    with closing(JsonlSink(path, max_bytes=70)) as sink:
        with closing(JsonlSink.open_log(path)) as reader:
            for number in range(1, 9):
                sink.write([event(number)])
            with sink._files.locked():
                assert verify_log(reader).sealed == 1
        sink.write([event(9)])
        assert sink.archive(tmp_path / "archive")
    assert verify(path, archives=[tmp_path / "archive"]).sealed == 10


def test_readers_share_a_lock_that_keeps_a_writer_out(tmp_path):
    def opened(stack):
        return stack.enter_context(lock_file(tmp_path / "lock", os.O_RDWR | os.O_CREAT))

    with ExitStack() as writing:
        writer = opened(writing)
        with ExitStack() as reading:
            assert all(opened(reading).take(shared=True, wait=False) for _ in range(2))
            assert not writer.take(wait=False)
        assert writer.take(wait=False)


def test_the_store_is_free_once_its_holder_is_killed(tmp_path):
    code = """
from phase_memory.adapters.sqlite_store import SqliteStore
with SqliteStore("memory.db").lock():
    input("held")
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **PIPES) as holder:
        assert holder.stdout.read(4) == b"held"
        with closing(SqliteStore(tmp_path / "memory.db")) as store:
            with store.lock(wait=False) as held:
                assert not held
            holder.kill()
            with store.lock() as held:
                assert held


def test_an_item_is_free_once_its_holder_is_killed_and_no_file_stays(tmp_path):
    code = """
from phase_memory.adapters.sqlite_store import SqliteStore
store = SqliteStore("memory.db")
with store.item_lock("a"), store.item_lock("b"):
    input("held")
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **PIPES) as holder:
        assert holder.stdout.read(4) == b"held"
        with closing(SqliteStore(tmp_path / "memory.db")) as store:
            assert not is_free(store, "a")
            holder.kill()
            holder.wait()
            with store.item_lock("a") as held:
                assert held
    assert [file.name for file in tmp_path.glob("*-item-locks/*")] == ["b"]
    SqliteStore(tmp_path / "memory.db").close()
    assert not [*tmp_path.glob("*-item-locks/*")]


def test_stores_that_share_a_file_take_turns_on_an_item(tmp_path):
    def work(_):
        with closing(SqliteStore(tmp_path / "memory.db")) as store:
            for _ in range(200):
                with store.item_lock("a"):
                    (tmp_path / "inside").mkdir()  # fails if another is inside
                    (tmp_path / "inside").rmdir()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_does_not_keep_the_lock_of_a_parent_that_died(tmp_path):
    code = """
import os, sys
from phase_memory.adapters.sqlite_store import SqliteStore
with SqliteStore("memory.db").lock():
    if os.fork() == 0:
        os.write(1, b"forked")
        sys.stdin.read()
    os._exit(0)
"""
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **PIPES) as parent:
        assert os.read(parent.stdout.fileno(), 6) == b"forked"
        parent.wait()
        with closing(SqliteStore(tmp_path / "memory.db")) as store, store.lock(wait=False) as held:
            assert held
