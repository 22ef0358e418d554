"""The `jsonl` sink and `verify_log` beside a hand-written orjson + SHA-256 hash chain.

Events are real receipts of a recall. Files go to the temporary folder, which should be on a disk.
"""

import os
import shutil
import tempfile
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from hashlib import sha256
from pathlib import Path

import orjson

from harness import race, ratio, report
from phase_memory import Runtime, _kernels
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import SigningKey, verify_log
from phase_memory.ports import AuditEvent

KEY = SigningKey.generate()
BATCH = 1000


def sample_events():
    runtime = Runtime()
    nodes = [{"id": f"n{n}", "text": f"memory {n}", "labels": ["ab"[n % 2]]} for n in range(9)]
    for n in range(BATCH):
        runtime.plan_activation(nodes, max_items=n % 4, policy_context={"denied_labels": ["b"]})
    return runtime.sinks[0].events


class Chain:
    """Each line holds the hash of the one before it."""

    def __init__(self, path):
        self.file, self.last, self.lock = path.open("ab", 1 << 20), "", threading.Lock()

    def append(self, events):
        write, last, dumps = self.file.write, self.last, orjson.dumps
        for event in events:
            event["prev"] = last
            line = dumps(event, option=orjson.OPT_APPEND_NEWLINE)
            last = sha256(line).hexdigest()
            write(line)
        self.last = last

    def sync(self):
        self.file.flush()
        os.fsync(self.file.fileno())

    def append_synced(self, events):
        with self.lock:
            self.append(events)
            self.sync()

    def append_then_sync(self, events):
        with self.lock:
            self.append(events)
            self.file.flush()
        os.fsync(self.file.fileno())

    def close(self):
        self.sync()
        self.file.close()


def verify_chain(path):
    last, loads = "", orjson.loads
    with path.open("rb", 1 << 20) as file:
        for line in file:
            assert loads(line)["prev"] == last
            last = sha256(line).hexdigest()


def verify_chain_unparsed(path):
    with path.open("rb", 1 << 20) as file:
        last = sha256(next(file)).hexdigest()
        for line in file:
            assert line[-67:-3].decode() == last
            last = sha256(line).hexdigest()


def verify_ours(path, backend="rust"):
    with _kernels.using(backend), closing(JsonlSink.open_log(path)) as log:
        return verify_log(log, KEY.public)


def ours(folder, drive):
    path = Path(tempfile.mkdtemp(dir=folder)) / "events.jsonl"
    with closing(JsonlSink(path, signing_key=KEY.secret)) as sink:
        drive(lambda events: sink.write([AuditEvent(orjson.dumps(event)) for event in events]))
    return path


def chain(folder, drive, method):
    path = Path(tempfile.mkdtemp(dir=folder)) / "chain.jsonl"
    with closing(Chain(path)) as peer:
        drive(getattr(peer, method))
    return path


def in_batches(total, size=BATCH):
    events = sample_events() * (size // BATCH)

    def drive(append):
        for _ in range(total // size):
            append(events)

    return drive


def in_threads(threads, each):
    events = sample_events()

    def drive(append):
        def work(_):
            for event in events[:each]:
                append([event])

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))

    return drive


def bench_verify(folder, total=1_000_000):
    log, peer = ours(folder, in_batches(total)), chain(folder, in_batches(total), "append")
    contenders = {
        "verify_log": partial(verify_ours, log),
        "verify_log, Python twin": partial(verify_ours, log, "python"),
        "chain": partial(verify_chain, peer),
        "chain, without parsing": partial(verify_chain_unparsed, peer),
    }
    seconds = race(contenders, rounds=2)
    report(
        f"verify, {total:,} events of {peer.stat().st_size // total} bytes", seconds, total, "ev"
    )
    ratio(seconds, "verify_log", ["chain"], 2)
    ratio(seconds, "verify_log", ["chain, without parsing"], 2)
    tracemalloc.start()
    assert verify_ours(log).sealed == total
    print(f"  peak of Python's memory: {tracemalloc.get_traced_memory()[1] >> 20} MiB")
    tracemalloc.stop()
    start = time.perf_counter()
    JsonlSink(log, signing_key=KEY.secret).close()
    print(f"  opening and closing that log: {(time.perf_counter() - start) * 1000:.1f} ms")


def bench_append(folder, title, total, make_drive, peers):
    contenders = {"JsonlSink": partial(ours, folder, make_drive())}
    for name, (method, _) in peers.items():
        contenders[name] = partial(chain, folder, make_drive(), method)
    seconds = race(contenders, rounds=4)
    report(title, seconds, total, "ev")
    for name, (_, target) in peers.items():
        ratio(seconds, "JsonlSink", [name], target)


def bench_batches(folder, size, total=100_000):
    peers = {
        "chain, a sync for each batch": ("append_synced", 1.5),
        "chain, one sync at the end": ("append", 1.5),
    }
    drive = partial(in_batches, total, size)
    bench_append(folder, f"append, in batches of {size:,}", total, drive, peers)


def bench_threads(folder, threads, each=300):
    peers = {
        "chain, a sync for each event": ("append_synced", 3 if threads > 1 else None),
        "chain, syncing outside its lock": ("append_then_sync", None),
    }
    drive = partial(in_threads, threads, each)
    bench_append(folder, f"durable appends, {threads} at a time", threads * each, drive, peers)


if __name__ == "__main__":
    for bench in (
        bench_verify,
        partial(bench_batches, size=1000),
        partial(bench_batches, size=10_000),
        partial(bench_threads, threads=16),
        partial(bench_threads, threads=1),
    ):
        folder = tempfile.mkdtemp()
        try:
            bench(folder)
        finally:
            shutil.rmtree(folder)
