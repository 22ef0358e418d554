"""The store and the log agree, whenever a writer dies and however many race."""

import json
import multiprocessing
import os
import shutil
import signal

import pytest

from phase_memory import AuditError, Denied, Runtime, StoreError
from phase_memory.config.workspace import create_workspace
from stores import approve, backup, pending, stocked
from support import node

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FORK = multiprocessing.get_context("fork")
OPS = {"actor": "ops"}


def reopen(folder):
    return Runtime.from_config(folder / "phase-memory.toml")


def logged(folder):
    lines = (folder / "audit" / "events.jsonl").read_text().splitlines()
    return [e for e in map(json.loads, lines) if e["operation_kind"] == "lifecycle.apply"]


@pytest.fixture
def approved(tmp_path):
    """A workspace, and a deletion in it that has its approval."""
    create_workspace(folder := tmp_path / "prepared", "ops")
    with reopen(folder) as runtime:
        runtime.import_graph(
            [node("a", "zebra"), node("b", "zebras", derived_from=["a"])], "g", **OPS
        )
        action = pending(runtime.request_delete("g", "a", actor="agent:x"))
        approve(runtime, action, **OPS)
    return folder, action


def apply_and_die(folder, action, step):
    """Dies before or after the `step`th call that writes, or in the middle of a commit."""
    runtime, points = reopen(folder), iter(range(1000))

    def point(value=None):
        if next(points) == step:
            os.kill(os.getpid(), signal.SIGKILL)
        return value

    def watched(method):
        return lambda *given: point(method(*point(given)))

    commit, sink = runtime.store.commit, runtime.sinks[0]
    runtime.store.commit = watched(lambda put, remove=(): commit(map(point, put), remove))
    runtime.store.purge, sink.write = watched(runtime.store.purge), watched(sink.write)
    runtime.apply_lifecycle([action], **OPS)


def test_a_writer_killed_at_any_step_leaves_store_and_log_in_agreement(tmp_path, approved):
    prepared, action = approved
    endings = set()
    for step in range(100):
        folder = shutil.copytree(prepared, tmp_path / str(step))
        (writer := FORK.Process(target=apply_and_die, args=(folder, action, step))).start()
        writer.join()
        if writer.exitcode == 0:
            break
        assert writer.exitcode == -signal.SIGKILL
        with reopen(folder) as runtime:
            stages = [event["stage"] for event in logged(folder)]
            changed = runtime.export_graph("g", raw=True, **OPS).data["nodes"] == []
            endings.add(tuple(stages))
            assert ("done" in stages) == changed
            if changed:
                assert stages[0] == "intent"
                assert "aborted" not in stages
                assert logged(folder)[-1]["details"]["erased"]
                assert not any(b"zebra" in file.read_bytes() for file in folder.glob("memory.db*"))
            else:
                assert stages[-1:] in ([], ["aborted"])
                assert runtime.apply_lifecycle([action], **OPS).data["applied"]
            assert runtime.diagnose_store(**OPS).data["healthy"]
    assert writer.exitcode == 0
    assert endings == {
        (),
        ("aborted",),
        ("intent", "aborted"),
        ("intent", "done"),
        ("intent", "done", "done"),
    }


def race(folder, action, barrier, results):
    with reopen(folder) as runtime:
        barrier.wait()
        try:
            results.put(len(runtime.apply_lifecycle([action], **OPS).data["applied"]))
        except Denied as refusal:
            results.put(refusal.code)


@pytest.mark.parametrize("racers", [2, 6])
def test_processes_that_race_for_one_approval_apply_it_once(approved, racers):
    folder, action = approved
    barrier, results = FORK.Barrier(racers), FORK.Queue()
    writers = [
        FORK.Process(target=race, args=(folder, action, barrier, results)) for _ in range(racers)
    ]
    for writer in writers:
        writer.start()
    outcomes = [results.get(timeout=60) for _ in writers]
    for writer in writers:
        writer.join()
    assert sorted(map(str, outcomes)) == ["1", *["review_used"] * (racers - 1)]
    assert [event["stage"] for event in logged(folder)].count("done") == 1


def test_opening_does_not_settle_the_work_of_a_live_writer():
    runtime, opened = stocked(node("a")), []
    write = runtime.sinks[0].write
    runtime.sinks[0].write = lambda events: (
        opened.append(Runtime(store=runtime.store)) or write(events)
    )
    runtime.archive("g", "a")
    assert [each.sinks[0].events for each in opened] == [[], []]


@pytest.mark.parametrize(
    ("failing", "stages"), [("intent", ["aborted"]), ("done", ["intent", "done"])]
)
def test_a_sink_that_fails_catches_up_before_the_next_change(failing, stages):
    runtime = stocked(node("a"))
    sink, start = runtime.sinks[0], len(runtime.sinks[0].events)
    write = sink.write
    sink.write = lambda events: 1 / 0 if events[0]["stage"] == failing else write(events)
    with pytest.raises(AuditError):
        runtime.archive("g", "a")
    sink.write = write
    runtime.import_graph([node("b")], "g")
    assert [event["stage"] for event in sink.events[start:-2]] == stages
    assert ("archived" in backup(runtime)["a"]) == ("done" in stages)


def test_a_commit_whose_answer_is_lost_is_not_logged_as_aborted():
    runtime = stocked(node("a"))
    commit = runtime.store.commit

    def lose_the_answer(put, remove=()):
        commit(rows := list(put), remove)
        if any(row.shelf == "node" for row in rows):
            raise TimeoutError

    runtime.store.commit = lose_the_answer
    with pytest.raises(StoreError):
        runtime.archive("g", "a")
    assert [event["stage"] for event in runtime.sinks[0].events[-2:]] == ["intent", "done"]
    assert backup(runtime)["a"]["archived"]
