"""One process of the soak. It reports all that it sees on standard output, a line of JSON each.

Its arguments are the config, a folder for outputs, a seed, and how many seconds to work.
"""

import gc
import json
import logging
import os
import random
import resource
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from operations import Operations
from phase_memory import PhaseMemoryError, Runtime
from phase_memory.config.file import load_config, load_key
from phase_memory.config.plugins import activate

THREADS, STEPS = 2, 12
_turn = threading.Lock()


def report(**fields):
    with _turn:
        print(json.dumps(fields), flush=True)


class Unreliable:
    """A gateway, redactor and sink that sometimes hangs, or raises all that it was given."""

    def __init__(self, gateway, rng):
        self.gateway, self.rng, self.rate, self.hang_seconds = gateway, rng, 0, 0.02

    def _falter(self, port, given):
        if (luck := self.rng.random()) < self.rate:
            raise RuntimeError(port, given)
        if luck < self.rate * 1.3:
            report(fault="hang")
            time.sleep(self.hang_seconds)

    def decide(self, requests):
        self._falter("gateway", requests)
        return self.gateway.decide(requests)

    def find(self, texts):
        self._falter("redactor", texts)
        return [[] for _ in texts]

    def write(self, events):
        self._falter("sink", events)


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


def work_a_round(runtime, graph, folder, seed):
    def work(thread):
        rng = random.Random(f"{seed} {thread}")
        operations = Operations(runtime, graph, folder, rng)
        for name in ["import_graph", *rng.choices(Operations.names(), k=STEPS)]:
            attempt(operations, name)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))


def report_resources(runtime):
    runtime.sinks[0].close()  # so that no checkpoint is being written
    runtime._storage.snapshots.clear()  # bounded, but it fills with each new graph
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    report(
        files=len(list(Path("/proc/self/fd").iterdir())),
        blocks=sys.getallocatedblocks(),
        resident=pages * resource.getpagesize(),
    )


def main(config, folder, seed, seconds):
    logging.basicConfig(level=logging.DEBUG)
    sys.dont_write_bytecode = True  # on a full disk, Python 3.11 leaves a cut-off .pyc for all
    rng = random.Random(seed)
    with open_runtime(config, rng) as runtime:
        report(started=os.getpid())
        for name in Operations.names():
            attempt(Operations(runtime, f"first {seed}", folder, rng), name)
            if not seconds:
                break
        runtime.gateway.rate = 0.01
        if not seconds:  # until it is killed
            runtime.gateway.hang_seconds = 60
        log, end, rounds = config.parent / "audit/events.jsonl", time.monotonic() + seconds, 0
        while not seconds or rounds < 6 or time.monotonic() < end:
            graph = f"g{int(time.monotonic())}"  # the same for all processes
            if (rounds := rounds + 1) % 3:
                work_a_round(runtime, graph, folder, f"{seed} {rounds}")
            else:
                with full_disk(rng.choice([300, size_of(log) + 5000])):
                    work_a_round(runtime, graph, folder, f"{seed} {rounds}")
            report_resources(runtime)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
