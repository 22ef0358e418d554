"""What the wrappers' tests share. Importing it turns the libraries' telemetry off."""

import asyncio
import threading

import offline

from phase_memory import Runtime
from phase_memory.adapters.memory_sink import MemorySink

__all__ = ["offline"]

KEY = "AKIA" + "Q3ZT7RNW" + "5XK2M4VB"
OTHER_KEY = "AKIA" + "W7BN2PLD" + "6YH3C5TS"
RESTRICTED = {"labels": ["restricted"]}


def strict(**options):
    return Runtime(policy={"denied_labels": ["restricted"]}, **options)


def last_event(runtime):
    return runtime.sinks[0].events[-1]


def waiting(runtime):
    return runtime.list_reviews(policy_context={"all_tenants": True}).data["actions"]


def approve_all(runtime):
    for action in waiting(runtime):
        runtime.record_review(
            action, approved=True, actor="reviewer", policy_context={"all_tenants": True}
        )


class LoopSink(MemorySink):
    """Fails a write that blocks the event loop."""

    loop = None

    def write(self, events):
        ran = threading.Event()
        self.loop.call_soon_threadsafe(ran.set)
        assert ran.wait(5)
        super().write(events)

    def run(self, main):
        async def start():
            self.loop = asyncio.get_running_loop()
            return await main()

        return asyncio.run(start())
