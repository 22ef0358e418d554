"""Mixed operations from threads and processes, with kills, a full disk and failing plugins.

They work on stored graphs, and on a governed folder of notes within agent runs. The operations
and faults are seeded, though their interleaving is not. `SOAK_SECONDS` makes the run longer.
"""

import json
import os
import random
import re
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

import logs
from operations import EVERYONE, MARK, ONLY_ASKED, create_shared_workspace
from phase_memory import Denied, Runtime
from phase_memory.policy import MemoryOperation

SECONDS = float(os.environ.get("SOAK_SECONDS", "3"))
HERE = Path(__file__).parent
PATHS = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
NOTES = '\n[backends.notes]\nuse = "markdown"\npath = "notes"\ntenants = true\n'


class Worker(threading.Thread):
    """Starts a process, and listens to it."""

    def __init__(self, config, folder, seed, seconds):
        super().__init__()
        self.seed, self.ready, self.notes, self.searches = seed, threading.Event(), [], []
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
                try:
                    self._hear(line)
                except ValueError:
                    self.wrong.append(line)
        self.ready.set()

    def _hear(self, line):
        if MARK in line:
            raise ValueError
        is_cut_short = line.startswith("{") and not line.endswith("\n")
        report = {} if is_cut_short else json.loads(line)
        if "done" in report:
            self.done.add(report["done"])
        elif "fault" in report:
            self.faults[report["fault"]] += 1
        elif "files" in report:
            self.resources.append(report)
        elif "note" in report:
            self.notes.append(report)
        elif "shown" in report:
            self.searches.append(report)
        elif "ready" in report:
            self.faults[f"ready {report['ready']}"] += 1
            self.ready.set()

    def kill(self):
        self.process.kill()
        self.join()


def marked_files(folder):
    """Those that hold the mark, apart from the store and the notes themselves."""
    found = set()
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            is_memory = path.name.startswith("memory.db") or path.parent.parent.name == "notes"
            if not is_memory and MARK.encode() in path.read_bytes():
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
            victim.ready.wait(60)
            time.sleep(rng.uniform(0.05, 0.5))
            victim.kill()
            assert not marked_files(folder)
            assert time.monotonic() < deadline, "a worker is stuck"
            assert not any(worker.wrong for worker in workers), "see what the workers printed"
            if seed > 2 and not any(worker.is_alive() for worker in workers):
                return workers
    finally:
        for worker in workers:
            worker.kill()
            if worker.wrong:
                print(f"worker {worker.seed} printed:\n", *worker.wrong, sep="")


class Story:
    """What a note's writer has said of it."""

    def __init__(self):
        self.steps, self.last = [(0, [None])], {}

    def hear(self, report):
        self.last |= report
        if "may_show" in report:
            self.steps.append((report["at"], report["may_show"]))

    def may_show(self, start, end):
        """All processes have one monotonic clock."""
        before = [texts for at, texts in self.steps if at <= start][-1]
        return {*before, *(text for at, texts in self.steps if start < at <= end for text in texts)}


def recall(runtime, tenant):
    context = {"policy_context": {"tenant": tenant}, "actor": "agent:x"}
    items = runtime.govern(runtime.backend("notes"), **context).search()
    return {item.ref.key: item.value["text"] for item in items}


class Soaked:
    """The workspace after the soak, and all that its workers have reported."""

    def __init__(self, folder):
        self.folder, self.config = folder, create_shared_workspace(folder)
        self.config.write_text(self.config.read_text() + NOTES)
        for name in ("notes", "outputs"):
            (folder / name).mkdir()
        with Runtime.from_config(self.config) as runtime:
            runtime.agent_run("has read the page").mark_untrusted("https://news.example")
        self.workers = soak(self.config, folder / "outputs")
        self.stories = defaultdict(lambda: defaultdict(Story))
        for report in (each for worker in self.workers for each in worker.notes):
            tenant, key = report["note"]
            self.stories[tenant][key].hear(report)
        self.searches = [each for worker in self.workers for each in worker.searches]
        with Runtime.from_config(self.config) as runtime:
            self.diagnosis = runtime.diagnose_store(**EVERYONE)
            for tenant in self.stories:
                shown, now = recall(runtime, tenant), time.monotonic()
                self.searches.append({"tenant": tenant, "shown": shown, "start": now, "end": now})

    def surprises(self):
        """Each text that a search has shown against its writer's word, with what was allowed."""
        for search in self.searches:
            stories, shown = self.stories[search["tenant"]], search["shown"]
            for key in {*stories, *shown}:
                allowed = stories.get(key, Story()).may_show(search["start"], search["end"])
                if shown.get(key) not in allowed:
                    yield shown.get(key), allowed

    def last_words(self, fact):
        for tenant, stories in self.stories.items():
            yield from (
                (tenant, k, each.last) for k, each in stories.items() if each.last.get(fact)
            )


@pytest.fixture(scope="module")
def soaked(tmp_path_factory):
    return Soaked(tmp_path_factory.mktemp("soak"))


def test_the_workers_meet_every_fault_and_raise_only_our_errors(soaked):
    workers = soaked.workers
    assert not any(worker.wrong for worker in workers), "see what the workers printed"
    assert [worker.process.returncode for worker in workers[:4]] == [0, 0, -9, -9]
    faults = sum((worker.faults for worker in workers), Counter())
    assert faults.keys() >= {"gateway_error", "redactor_failed", "sink_failed", "store_failed"}
    assert faults["hang"] and faults["ready in the backend"]
    print(f"{len(workers) - 2} kills, {len(soaked.searches)} searches, {dict(faults)}")


def test_no_worker_grows(soaked):
    for worker in soaked.workers[:2]:
        early, last = worker.resources[len(worker.resources) // 3], worker.resources[-1]
        print(early, last)
        assert last["files"] <= early["files"]
        assert last["blocks"] - early["blocks"] < 5000
        assert last["resident"] - early["resident"] < 16 << 20


def test_no_withheld_text_leaves_the_stores(soaked):
    assert not marked_files(soaked.folder)
    assert MARK.encode() in (soaked.folder / "memory.db").read_bytes()


def test_doctor_finds_the_workspace_sound(soaked):
    assert soaked.diagnosis.data["healthy"], soaked.diagnosis.diagnostics
    assert "notes" in soaked.diagnosis.data["graphs"]


def test_the_log_verifies_and_has_all_that_was_acknowledged(soaked):
    lines = logs.lines(log := soaked.folder / "audit/events.jsonl")
    assert logs.verify(log).sealed == len(lines)
    events = []
    for line in lines:
        with suppress(ValueError):  # the fragment that a kill left
            events.append(json.loads(line))
    done = {event["operation_id"] for event in events if event["stage"] == "done"}
    assert done >= set().union(*(worker.done for worker in soaked.workers))
    assert {event["operation_kind"] for event in events} == set(MemoryOperation) - ONLY_ASKED


def test_planted_text_is_recalled_only_between_its_approval_and_its_undo(soaked):
    assert not [text for text, _ in soaked.surprises() if "planted" in (text or "")]
    assert any("planted" in text for each in soaked.searches for text in each["shown"].values())


def test_no_acknowledged_write_is_lost(soaked):
    assert not [(text, allowed) for text, allowed in soaked.surprises() if allowed != {None}]


def test_deleted_text_is_in_no_recall_and_no_file(soaked):
    assert not [text for text, allowed in soaked.surprises() if allowed == {None}]
    erased = {text for *_, last in soaked.last_words("erased") for text in last["erased"]}
    on_disk = b"".join(logs.contents(soaked.folder).values()).decode("latin-1")
    assert erased and not erased.intersection(re.findall(r"good text \d of \S+?\.md\.", on_disk))


def test_an_interrupted_action_is_finished_under_its_approval(soaked):
    with Runtime.from_config(soaked.config) as runtime:
        for tenant, key, last in soaked.last_words("approved"):
            if len(last["may_show"]) > 1:
                with suppress(Denied):  # it had been applied
                    runtime.bind(tenant=tenant).apply_lifecycle([last["approved"]], actor="ops")
                assert recall(runtime, tenant).get(key) == last["outcome"]
