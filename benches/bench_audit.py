"""The `jsonl` sink and `verify_log` beside a hand-written orjson + SHA-256 hash chain.

Then the `audit` commands that answer questions, as whole processes beside `audit verify`.

Events are real receipts of a recall, or for the commands those of a working day. Files go to the
temporary folder, which should be on a disk.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from hashlib import sha256
from pathlib import Path

import orjson

import busy_log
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

    def splice_synced(self, events):
        write, last = self.file.write, self.last.encode()
        for event in events:
            line = b'%s,"prev":"%s"}\n' % (event.line[:-1], last)
            last = sha256(line).hexdigest().encode()
            write(line)
        self.last = last.decode()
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


class Scratch:
    """A log's path. Its folder goes when it does, so no contender writes past another's files."""

    def __init__(self):
        self.path = Path(tempfile.mkdtemp()) / "events.jsonl"
        weakref.finalize(self, shutil.rmtree, self.path.parent)


def ours(drive, serialised=False):
    def append(events):
        sink.write([AuditEvent(orjson.dumps(event)) for event in events])

    log = Scratch()
    with closing(JsonlSink(log.path, signing_key=KEY.secret)) as sink:
        drive(sink.write if serialised else append)
    return log


def chain(drive, method):
    log = Scratch()
    with closing(Chain(log.path)) as peer:
        drive(getattr(peer, method))
    return log


def in_batches(total, serialised=False):
    events = [AuditEvent(orjson.dumps(e)) if serialised else e for e in sample_events()]

    def drive(append):
        for _ in range(total // BATCH):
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


def bench_verify(total=1_000_000):
    made = ours(in_batches(total)), chain(in_batches(total), "append")
    log, peer = (each.path for each in made)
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


def bench_commands(folder, rounds=3):
    """`folder` has the workspace of `busy_log.write`."""
    targeted = [
        "log",
        "log --limit 1000",
        "log --since 2026-06-01",
        "log --since 2026-06-01 --until 2026-06-01 --json",
        "log --tenant tenant-7",
        "log --operation graph.import",
        "log --verdict denied --tenant tenant-5",
        "trace d0100-note-3",
        "trace --run d0100-thread-30",
        "trace --source https://d0100-shop.example",
    ]
    parsing_all = ["trace no-such-memory", "log --json", "report -o -"]
    command = [Path(sys.executable).with_name("phase-memory"), "audit"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    run = partial(subprocess.run, cwd=folder, check=True, **quiet)
    for typed, times, target in ((targeted, rounds, round(1 / 1.5, 2)), (parsing_all, 1, None)):
        seconds = race({t: partial(run, command + t.split()) for t in ["verify", *typed]}, times)
        report("`audit` commands, whole processes", seconds, 1, "runs")
        for each in typed:
            ratio(seconds, each, ["verify"], target)


def bench_append(title, total, make_drive, peers, serialised=False):
    """`peers` has each one's method and our target against it."""
    contenders = {"JsonlSink": partial(ours, make_drive(), serialised)}
    for name, (method, _) in peers.items():
        contenders[name] = partial(chain, make_drive(), method)
    seconds = race(contenders, rounds=5)
    report(title, seconds, total, "ev")
    for name, (_, target) in peers.items():
        ratio(seconds, "JsonlSink", [name], target)


def bench_batches(total=100_000):
    title, drive = f"append in batches of {BATCH:,}", partial(in_batches, total)
    peers = {
        "chain, a sync for each batch": ("append_synced", 1.5),
        "chain, one sync at the end": ("append", 1.5),
    }
    bench_append(f"{title}, from dicts", total, drive, peers)
    peers = {"chain, a sync for each batch": ("splice_synced", 1.5)}
    bench_append(f"{title}, as a sink gets them", total, partial(drive, True), peers, True)


def bench_threads(threads, each=300):
    peers = {
        "chain, a sync for each event": ("append_synced", 3 if threads > 1 else None),
        "chain, syncing outside its lock": ("append_then_sync", None),
    }
    drive = partial(in_threads, threads, each)
    bench_append(f"durable appends, {threads} at a time", threads * each, drive, peers)


if __name__ == "__main__":
    bench_verify()
    with tempfile.TemporaryDirectory() as scratch:
        busy_log.write(Path(scratch), 1_000_000)
        bench_commands(scratch)
    bench_batches()
    bench_threads(16)
    bench_threads(1)
