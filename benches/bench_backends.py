"""Eight tenants write at once to a backend that takes 200 ms, bare and governed."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import met, race
from phase_memory import Runtime
from phase_memory.config.workspace import create_workspace
from phase_memory.pipeline.events import login_name
from phase_memory.ports import Item, Page, Ref

TENANTS, TARGET = [f"tenant-{n}" for n in range(8)], 1.3


class SlowBackend:
    name = "slow"

    def __init__(self):
        self.items = {}

    def get(self, refs):
        return [self.items[ref] for ref in refs if ref in self.items]

    def list_items(self, query, cursor):
        return Page(list(self.items.values()))

    def put(self, items):
        time.sleep(0.2)
        self.items.update((item.ref, item) for item in items)
        return []

    def delete(self, items):
        for item in items:
            del self.items[item.ref]
        return []


def writers(runtime):
    backend, keys = SlowBackend(), map(str, count())

    def write(tenant):
        key = next(keys)
        value = {"text": f"Likes tea number {key}"}
        if runtime:
            runtime.govern(backend, policy_context={"tenant": tenant}).put(key, value)
        else:
            backend.put([Item(Ref(key, tenant), value)])

    def work():
        with ThreadPoolExecutor(len(TENANTS)) as pool:
            list(pool.map(write, TENANTS))

    return work


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):
        create_workspace(Path(), login_name())
        with Runtime.from_config(Path("phase-memory.toml")) as durable:
            runtimes = {"bare": None, "in memory": Runtime(), "SQLite and JSONL": durable}
            seconds = race({name: writers(runtime) for name, runtime in runtimes.items()})
    for name, taken in seconds.items():
        times = taken / seconds["bare"]
        verdict = met(times <= TARGET)
        print(f"  {name:<20}{taken * 1000:>6.0f} ms {times:>6.2f}x (target {TARGET}x: {verdict})")
