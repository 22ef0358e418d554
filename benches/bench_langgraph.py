"""What governing adds to LangGraph's `SqliteStore`, with the config that `init` writes.

Both stores are files in a temporary folder. A sync costs what that folder's disk makes it cost, so
set TMPDIR to the disk that you care about. `--profile CASE` shows where a case's time goes.
"""

import argparse
import cProfile
import os
import pstats
import random
import subprocess
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from langgraph.store.base import PutOp
from langgraph.store.sqlite import SqliteStore

from harness import met, race
from phase_memory import Runtime
from phase_memory.integrations.langgraph import GovernedStore

OWN, BATCH, NAMESPACES = ("memories", "acme"), 1000, 200
WORDS = [f"word{n}" for n in range(500)]
ADDED_TO_A_READ = 150e-6
draw, serial = random.Random(1), count()


def value():
    """A twentieth hold an address to scrub."""
    text = " ".join(draw.choices(WORDS, k=20))
    text += f" mail user{next(serial)}@gmail.com" if draw.random() < 0.05 else ""
    return {"text": text, "topic": f"topic{draw.randrange(10)}"}


def new_puts(amount):
    return [PutOp((*OWN, "new"), str(next(serial)), value()) for _ in range(amount)]


def overwrites():
    return [PutOp((*OWN, "old"), str(n), value()) for n in range(BATCH)]


def write(store, ops):
    store.batch(ops)


def nothing():
    return None


# For each case: how its input is made, the call, its rounds, and its target as a ratio.
CASES = {
    "get": (nothing, lambda store, _: store.get((*OWN, "notes"), "7"), 300, None),
    "search": (nothing, lambda store, _: store.search((*OWN, "notes")), 300, None),
    "list_namespaces": (nothing, lambda store, _: store.list_namespaces(limit=999), 5, None),
    "single put": (lambda: new_puts(1), write, 100, 2.5),
    "1,000 new puts": (lambda: new_puts(BATCH), write, 5, 10),
    "1,000 overwrites": (overwrites, write, 5, 10),
}


def open_store(stack, path):
    store = stack.enter_context(SqliteStore.from_conn_string(str(path)))
    store.batch([PutOp((*OWN, "notes"), str(n), value()) for n in range(50)])
    store.batch([PutOp((*OWN, f"topic{n}"), "k", value()) for n in range(NAMESPACES)])
    return store


def one_sync(folder):
    """The best time to append a line to a file and make it durable."""
    with (folder / "sync").open("ab", buffering=0) as file:

        def append():
            file.write(b"x" * 1000)
            os.fsync(file.fileno())

        return race({"sync": append}, 300)["sync"]


def compare(stores, make, call, rounds):
    ready = {}
    contenders = {name: lambda n=name: call(stores[n], ready[n]) for name in stores}
    return race(contenders, rounds, prepare=lambda name: ready.update({name: make()}))


def cost_of(work, inner, folder):
    """How many queries of the inner store `work` makes, and how many events it writes."""

    def events():
        return sum(log.read_bytes().count(b"\n") for log in folder.rglob("events*.jsonl"))

    statements, before = [], events()
    inner.conn.set_trace_callback(statements.append)
    work()
    inner.conn.set_trace_callback(None)
    return sum("SELECT" in each[:40] for each in statements), events() - before


def verdict(name, best, sync, target):
    times, added = best["governed"] / best["bare"], best["governed"] - best["bare"]
    if target:
        return f"{times:.1f}x (target {target:g}x: {met(times <= target)})"
    if name == "list_namespaces":
        return f"{times:.1f}x, for {NAMESPACES} namespaces"
    outcome = met(added <= sync + ADDED_TO_A_READ)
    return f"one sync {(added - sync) * 1e6:+,.0f} us (target +150: {outcome})"


def profile(store, make, call, rounds):
    inputs = [make() for _ in range(rounds)]
    with cProfile.Profile() as profiler:
        for each in inputs:
            call(store, each)
    pstats.Stats(profiler).sort_stats("cumulative").print_stats(60)


def main(folder, stack):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", choices=CASES)
    profiled = parser.parse_args().profile
    init = [sys.executable, "-m", "phase_memory", "init"]
    subprocess.run(init, cwd=folder, check=True, capture_output=True)
    runtime = stack.enter_context(Runtime.from_config(folder / "phase-memory.toml"))
    inner = open_store(stack, folder / "governed.db")
    governed = GovernedStore(inner, runtime, {"tenant": "acme"}, tenant_position=1)
    if profiled:
        governed.batch(overwrites())
        return profile(governed, *CASES[profiled][:3])
    stores = {"bare": open_store(stack, folder / "bare.db"), "governed": governed}
    sync = one_sync(folder)
    print(f"One sync takes {sync * 1e6:,.0f} us. Times are the best of each case's rounds.\n")
    print(f"{'':<18}{'bare ms':>9}{'governed ms':>13}{'queries':>9}{'events':>8}")
    for name, (make, call, rounds, target) in CASES.items():
        call(stores["bare"], make())  # which also writes what the overwrites replace
        call(governed, make())
        best = compare(stores, make, call, rounds)
        queries, events = cost_of(lambda c=call, m=make: c(governed, m()), inner, folder)
        times = f"{best['bare'] * 1000:>9.3f}{best['governed'] * 1000:>13.3f}"
        print(f"{name:<18}{times}{queries:>9}{events:>8}  {verdict(name, best, sync, target)}")
    return None


if __name__ == "__main__":
    with TemporaryDirectory() as temporary, ExitStack() as opened:
        main(Path(temporary), opened)
