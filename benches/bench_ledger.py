"""Work that must not grow with the ledger or the graph. A number sets the large size."""

import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

from bench_inbox import fill
from harness import race
from nodes import make_nodes
from phase_memory import Runtime
from phase_memory.config.workspace import create_workspace

LARGE = int(sys.argv[1]) if sys.argv[1:] else 100_000
COMMAND = shutil.which("phase-memory", path=Path(sys.executable).parent)
OWNER, AGENT = {"actor": "dana"}, {"actor": "agent:support"}


@contextmanager
def workspace() -> Iterator[tuple[Runtime, Path]]:
    with tempfile.TemporaryDirectory() as folder:
        create_workspace(Path(folder), "dana")
        with Runtime.from_config(Path(folder, "phase-memory.toml")) as runtime:
            yield runtime, Path(folder)


def timed(work: Callable[[], object]) -> float:
    return race({"": work}, rounds=1)[""]


def command(folder: Path, *words: str) -> float:
    arguments = [COMMAND, *words, "--all-tenants", "--actor", "dana"]
    return timed(partial(subprocess.run, arguments, cwd=folder, check=True, capture_output=True))


def deletion(runtime: Runtime, id: str) -> float:
    runtime.import_graph([{"id": id, "text": f"Note {id}"}], "other", **AGENT)
    (action,) = runtime.request_delete("other", id, **AGENT).data["actions"]
    runtime.record_review(action, approved=True, **OWNER)
    return timed(partial(runtime.apply_lifecycle, [action], **OWNER))


def beside_a_long_queue() -> None:
    print("\ncases  one deletion  of which rewriting the file  review list")
    for cases in (0, LARGE):
        with workspace() as (runtime, folder):
            fill(runtime, cases)
            deleting = min(deletion(runtime, f"n{at}") for at in range(3))
            with runtime.store.lock():
                purging = race({"": runtime.store.purge}, rounds=3)[""]
            listing = min(command(folder, "review", "list") for _ in range(3))
            print(f"{cases:>7,} {deleting:10.3f} s {purging:20.3f} s {listing:14.2f} s")


def approving_all() -> None:
    print("\nreview approve --all --apply, as a whole process")
    for cases in (LARGE // 100, LARGE // 10):
        with workspace() as (runtime, folder):
            fill(runtime, cases)
            seconds = command(folder, "review", "approve", "--all", "--apply")
            print(f"{cases:>7,} cases: {seconds:.1f} s, {seconds / cases * 1000:.2f} ms each")


def planning() -> None:
    with workspace() as (runtime, folder), ThreadPoolExecutor(1) as pool:
        old = {"created_at": "2020-01-01T00:00:00Z", "trust_zone": "local", "secret": False}
        made = (n | old | {"id": str(uuid.uuid4())} for n in make_nodes(LARGE))
        runtime.import_graph([*made], "g", **OWNER)
        exporting = timed(partial(runtime.export_graph, "g", folder / "all.jsonl", **OWNER))
        plan, numbers = partial(runtime.plan_lifecycle, "g", **OWNER), count()
        seconds = timed(plan)
        print(f"\nlifecycle plan of {LARGE:,} old nodes: {seconds:.1f} s")
        print(f"  {seconds / exporting:.1f}x an export, of {exporting:.2f} s (at most 2)")
        running, waits = pool.submit(plan), []
        while not running.done():
            node = {"id": f"new{next(numbers)}", "text": "Likes tea"}
            waits.append(timed(partial(runtime.import_graph, [node], "other", **AGENT)))
            time.sleep(0.05)
        print(f"  another thread's longest write meanwhile: {max(waits):.2f} s")
        tracemalloc.start()
        result = plan()
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        actions = len(result.data["actions"])
        print(f"  {peak / 1e6:,.0f} MB at most; its {actions:,} actions take {kept / 1e6:,.0f} MB")


def chain_of_summaries() -> None:
    print("\na chain of summaries, each with its own label")
    with workspace() as (runtime, _):
        for at in range(400):
            node = {"id": f"s{at}", "text": f"Summary {at}", "labels": [f"week-{at}"]}
            node |= {"derived_from": [f"s{at - 1}"]} if at else {}
            seconds = timed(partial(runtime.import_graph, [node], "g", **AGENT))
            if at + 1 in (100, 200, 400):
                size = sum(len(row.body) for row in runtime.store.read(["node"], "g", None))
                print(f"{at + 1:>7}: {size / 1000:,.0f} kB, {seconds * 1000:.1f} ms a write")


if __name__ == "__main__":
    beside_a_long_queue()
    approving_all()
    planning()
    chain_of_summaries()
