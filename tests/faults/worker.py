"""One process of the soak. It reports all that it sees on standard output, a line of JSON each.

Its arguments are the config, a folder for outputs, a seed, and how many seconds to work. With
0 seconds it works until it is killed.
"""

import gc
import json
import linecache
import logging
import random
import resource
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from notes import Note

from operations import Operations
from phase_memory import PhaseMemoryError, Runtime
from phase_memory.config.file import load_config, load_key
from phase_memory.config.plugins import activate
from phase_memory.guard.items import _bare_node
from phase_memory.integrations.markdown import MarkdownBackend

THREADS, STEPS, STORIES = 2, 12, 2
_turn = threading.Lock()


def report(**fields):
    with _turn:
        print(json.dumps(fields), flush=True)


class Reporting(logging.Handler):
    def emit(self, record):
        report(logged=self.format(record))


class Unreliable:
    """A gateway, redactor and sink that sometimes hangs, or raises all that it was given."""

    def __init__(self, gateway, rng):
        self.gateway, self.rng, self.rate, self.hang_seconds = gateway, rng, 0, 0.02

    def falter(self, port, given):
        if (luck := self.rng.random()) < self.rate:
            # A backend's own error is passed on to its application as it is.
            raise (OSError if port == "backend" else RuntimeError)(port, given)
        if luck < self.rate * 1.3:
            report(fault="hang")
            time.sleep(self.hang_seconds)

    def decide(self, requests):
        self.falter("gateway", requests)
        return self.gateway.decide(requests)

    def find(self, texts):
        self.falter("redactor", texts)
        return [[] for _ in texts]

    def write(self, events):
        self.falter("sink", events)


class UnreliableFolder(MarkdownBackend):
    """Calls `falter` just before and just after each change."""

    name = "notes"

    def __init__(self, path, falter):
        super().__init__(path, tenants=True)
        self.falter = falter

    def _change(self, change, items):
        self.falter("backend", None)
        kept = change(items)
        self.falter("backend", None)
        return kept

    def put(self, items):
        return self._change(super().put, items)

    def delete(self, items):
        return self._change(super().delete, items)


def hang_at(number):
    """A `falter` that never comes back from the call with that number."""
    calls = count()

    def falter(*_):
        if next(calls) == number:
            report(ready="in the backend")
            threading.Event().wait()

    return falter


@contextmanager
def full_disk(room):
    """No file of this process can be written past `room` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def size_of(log):
    try:
        return log.stat().st_size
    except FileNotFoundError:  # another process is rotating it
        return 0


def open_runtime(path, rng):
    """The config's adapters, with an unreliable one beside each and a log of small segments."""
    config, folder = load_config(path), path.parent
    (gateway,), (sink,), (store,) = (config.plugins[p] for p in ("gateways", "sinks", "stores"))
    unreliable = Unreliable(activate("gateways", *gateway), rng)
    log = activate("sinks", sink.name, sink.options | {"max_bytes": 200_000}, folder)
    store = activate("stores", *store, folder)
    with store._connection.use() as db:  # a cache that is full early hides no leak
        db.execute("PRAGMA cache_size = -512")
    return Runtime(
        gateway=unreliable,
        sinks=[log, unreliable],
        redactors=[activate("redactors", "patterns"), *[unreliable] * rng.randrange(2)],
        store=store,
        key=load_key(config.keys, folder),
        policy=config.policy,
    )


def attempt(operations, name):
    try:
        for envelope in getattr(operations, name)():
            report(done=envelope.operation_id, said=[repr(envelope), envelope.to_dict()])
    except (PhaseMemoryError, OSError) as error:
        said, link = traceback.format_exception(error), error
        while link:  # error trackers also follow a context that a traceback leaves out
            said.append(repr(link))
            link = link.__cause__ or link.__context__
        report(fault=getattr(error, "code", "OSError"), said=said)


def tell_stories(runtime, backend, tenant, writer, rng, names):
    for number, name in enumerate(names):
        attempt(Note(runtime, backend, tenant, f"{writer}-{number}.md", rng, report), name)


def work_a_round(runtime, backend, graph, folder, seed):
    def work(thread):
        rng = random.Random(f"{seed} {thread}")
        operations = Operations(runtime, graph, folder, rng)
        for name in ["import_graph", *rng.choices(Operations.names(), k=STEPS)]:
            attempt(operations, name)
        names = rng.choices(Note.names(), k=STORIES)
        tell_stories(runtime, backend, graph, f"{seed}-{thread}", rng, names)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))


def report_resources(runtime):
    runtime.sinks[0].close()  # so that no checkpoint is being written
    # These are bounded, but fill with each new graph, run, tenant and traceback.
    runtime._storage.snapshots.clear()
    runtime._opened.pop("runs", None)
    _bare_node.cache_clear()
    linecache.clearcache()
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    report(
        files=len(list(Path("/proc/self/fd").iterdir())),
        blocks=sys.getallocatedblocks(),
        resident=pages * resource.getpagesize(),
    )


def present_name():
    """For a graph or a tenant that all processes share, and that stays small."""
    return f"g{int(time.monotonic())}"


def main(config, folder, seed, seconds):
    logging.basicConfig(level=logging.DEBUG, handlers=[Reporting()])
    sys.dont_write_bytecode = True  # on a full disk, Python 3.11 leaves a cut-off .pyc for all
    rng = random.Random(seed)
    with open_runtime(config, rng) as runtime:
        backend = UnreliableFolder(config.parent / "notes", runtime.gateway.falter)
        if not seconds and seed % 2:  # a kill at a random moment seldom falls within the backend
            backend.falter = hang_at(rng.randrange(8))
            names = rng.sample(["delete", "undo"], 2)
            tell_stories(runtime, backend, present_name(), seed, rng, names)
        report(ready="at work")
        for name in Operations.names():
            attempt(Operations(runtime, f"first {seed}", folder, rng), name)
            if not seconds:
                break
        if seconds:
            tell_stories(runtime, backend, "first", seed, rng, Note.names())
        runtime.gateway.rate = 0.01
        if not seconds:  # until it is killed
            runtime.gateway.hang_seconds = 60
        log, end, rounds = config.parent / "audit/events.jsonl", time.monotonic() + seconds, 0
        while not seconds or rounds < 6 or time.monotonic() < end:
            graph = present_name()
            if (rounds := rounds + 1) % 3:
                work_a_round(runtime, backend, graph, folder, f"{seed}-{rounds}")
            else:
                with full_disk(rng.choice([300, size_of(log) + 5000])):
                    work_a_round(runtime, backend, graph, folder, f"{seed}-{rounds}")
            report_resources(runtime)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
