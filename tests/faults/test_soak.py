"""Mixed operations from threads and processes, with kills, a full disk and failing plugins.

The operations and faults are seeded, though their interleaving is not. `SOAK_SECONDS` makes the
run longer.
"""

import json
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import logs
from operations import EVERYONE, MARK, ONLY_ASKED, create_shared_workspace
from phase_memory import Runtime
from phase_memory.policy import MemoryOperation

SECONDS = float(os.environ.get("SOAK_SECONDS", "3"))
HERE = Path(__file__).parent
PATHS = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))


class Worker(threading.Thread):
    """Starts a process, and listens to it."""

    def __init__(self, config, folder, seed, seconds):
        super().__init__()
        self.seed, self.started = seed, threading.Event()
        self.done, self.faults, self.resources, self.wrong = set(), Counter(), [], []
        self.process = subprocess.Popen(
            [sys.executable, HERE / "worker.py", config, folder, str(seed), str(seconds)],
            env=os.environ | {"TMPDIR": str(folder), "PYTHONPATH": PATHS},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.start()

    def run(self):
        with self.process:
            for line in self.process.stdout:
                self.started.set()
                try:
                    self._hear(line)
                except ValueError:
                    self.wrong.append(line)

    def _hear(self, line):
        if MARK in line:
            raise ValueError
        is_cut_short = line.startswith("{") and not line.endswith("\n")
        report = {} if is_cut_short or line.startswith("DEBUG:stevedore") else json.loads(line)
        if "done" in report:
            self.done.add(report["done"])
        elif "fault" in report:
            self.faults[report["fault"]] += 1
        elif "files" in report:
            self.resources.append(report)

    def kill(self):
        self.process.kill()
        self.join()


def marked_files(folder):
    """Those that hold the mark, apart from the store itself."""
    found = set()
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            if not path.name.startswith("memory.db") and MARK.encode() in path.read_bytes():
                found.add(path)
    return found


def soak(config, folder):
    """Two workers that last, and one after another that is killed."""
    rng = random.Random(0)
    workers = [Worker(config, folder, seed, SECONDS) for seed in range(2)]
    deadline = time.monotonic() + SECONDS + 120
    try:
        for seed in count(2):
            workers.append(victim := Worker(config, folder, seed, 0))
            victim.started.wait(60)
            time.sleep(rng.uniform(0.05, 0.5))
            victim.kill()
            assert not marked_files(folder)
            assert time.monotonic() < deadline, "a worker is stuck"
            assert not any(worker.wrong for worker in workers), "see what the workers printed"
            if not any(worker.is_alive() for worker in workers):
                return workers
    finally:
        for worker in workers:
            worker.kill()
            if worker.wrong:
                print(f"worker {worker.seed} printed:\n", *worker.wrong, sep="")


def test_nothing_leaks_grows_or_is_lost_under_faults(tmp_path):
    config = create_shared_workspace(tmp_path)
    (folder := tmp_path / "outputs").mkdir()
    workers = soak(config, folder)
    assert not any(worker.wrong for worker in workers), "see what the workers printed"
    assert [worker.process.returncode for worker in workers[:3]] == [0, 0, -9]

    faults = sum((worker.faults for worker in workers), Counter())
    assert faults.keys() >= {"gateway_error", "redactor_failed", "sink_failed", "store_failed"}
    assert faults["hang"]
    for worker in workers[:2]:
        early, last = worker.resources[len(worker.resources) // 3], worker.resources[-1]
        print(early, last)
        assert last["files"] <= early["files"]
        assert last["blocks"] - early["blocks"] < 5000
        assert last["resident"] - early["resident"] < 16 << 20

    with Runtime.from_config(config) as runtime:
        assert runtime.diagnose_store(**EVERYONE).data["healthy"]
    assert not marked_files(tmp_path)
    assert MARK.encode() in (tmp_path / "memory.db").read_bytes()
    lines = logs.lines(log := tmp_path / "audit/events.jsonl")
    assert logs.verify(log).sealed == len(lines)
    events = []
    for line in lines:
        with suppress(ValueError):  # the fragment that a kill left
            events.append(json.loads(line))
    done = {event["operation_id"] for event in events if event["stage"] == "done"}
    assert done >= set().union(*(worker.done for worker in workers))
    assert {event["operation_kind"] for event in events} == set(MemoryOperation) - ONLY_ASKED
    print(f"{len(events)} events, {len(workers) - 2} kills, {dict(faults)}")
