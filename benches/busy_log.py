"""A workspace with a long log of mixed events.

A runtime does one day's work for 20 tenants. Its events are then repeated for each later day, with
that day's own times, operations, actions, runs, sources and memories.
"""

import random
import re
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from phase_memory import Denied, Runtime
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import SigningKey
from phase_memory.config.workspace import create_workspace
from phase_memory.pipeline.events import login_name
from phase_memory.ports import AuditEvent

FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
_TIME = re.compile(rb'(?<="timestamp":")[^"]+')
_ID = re.compile(rb'(?<=[a-z]:)[0-9a-f]{4}(?=[0-9a-f]{28,}")')


def work(runtime: Runtime, threads: int) -> None:
    choose = random.Random(1)
    runtime.import_graph([{"id": "greeting", "text": "Say hello"}], "main")
    for n in range(threads):
        tenant = runtime.bind(tenant=f"tenant-{n % 20}")
        agent = {"actor": f"agent:{choose.choice(['support', 'sales', 'büro'])}"}
        note = {"id": f"dDDDD-note-{n}", "text": f"Order {n} is late. Mail user{n}@gmail.com"}
        with runtime.agent_run(f"dDDDD-thread-{n}") as run:
            for _ in range(choose.randint(2, 8)):
                tenant.compile_package("main", query=f"order {n - 20}", max_items=3, **agent)
            if n % 20 == 10:
                run.mark_untrusted(f"https://dDDDD-shop.example/reviews/{n}")
            pending = tenant.import_graph([note], "main", **agent).data["pending"]
        for action in pending:
            review = tenant.record_review(action, approved=True).data["review"]
            tenant.apply_lifecycle([action], reviews=[review])
        if n % 5 == 0:
            tenant.read_node("main", note["id"], **agent)
            with suppress(Denied):
                tenant.read_events("main", **agent)


def one_day(folder: Path, threads: int = 300) -> list[bytes]:
    create_workspace(folder, login_name())
    with Runtime.from_config(folder / "phase-memory.toml") as runtime:
        work(runtime, threads)
    return (folder / "audit" / "events.jsonl").read_bytes().splitlines()


def write(folder: Path, total: int) -> None:
    lines = one_day(folder)
    for file in (folder / "audit").iterdir():
        file.unlink()
    step, parts = timedelta(days=1) / len(lines), [_TIME.split(line, 1) for line in lines]
    times = [f"{FIRST_DAY + step * n:T%H:%M:%S.%fZ}".encode() for n in range(len(lines))]
    timed = zip(parts, times, strict=True)
    template = _ID.sub(b"DDDD", b"\n".join(a + b"THE-DATE" + time + b for (a, b), time in timed))
    key = SigningKey.generate().secret
    with closing(JsonlSink(folder / "audit" / "events.jsonl", signing_key=key)) as sink:
        for day, done in enumerate(range(0, total, len(lines))):
            date = f"{FIRST_DAY + timedelta(day):%Y-%m-%d}".encode()
            text = template.replace(b"DDDD", b"%04d" % day).replace(b"THE-DATE", date)
            sink.write([*map(AuditEvent, text.split(b"\n")[: total - done])])
