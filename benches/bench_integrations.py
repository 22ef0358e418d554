"""What governing adds to a search that returns 20 items. Target: under 10% with the memory sink."""

import random
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "examples" / "mem0"))

import offline

# isort: split
from langgraph.store.memory import InMemoryStore

from harness import met, race
from phase_memory import Runtime
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.audit import SigningKey
from phase_memory.integrations.langgraph import GovernedStore
from phase_memory.integrations.mem0 import GovernedMemory

CONTEXT = {"tenant": "t0", "denied_labels": ["restricted"]}
WORDS = [f"word{n}" for n in range(500)]
QUERY = "word1 word2 word3"


def memories(count, tenants):
    """A tenth are restricted, and a twentieth hold an address to scrub."""
    draw = random.Random(1)
    for n in range(count):
        text = " ".join(draw.choices(WORDS, k=20))
        text += f" mail user{n}@gmail.com" if draw.random() < 0.05 else ""
        labels = ["restricted" if draw.random() < 0.1 else "work"]
        yield f"t{n % tenants}", text, {"labels": labels, "topic": f"topic{draw.randrange(10)}"}


def compare(title, plain, governed, search, rounds):
    contenders = {name: lambda s=s: search(s) for name, s in {"plain": plain, **governed}.items()}
    assert all(len(work()) == 20 for work in contenders.values())
    best = race(contenders, rounds)
    print(f"\n{title}\n  {'unwrapped':<14}{best['plain'] * 1000:>9.3f} ms")
    for name in governed:
        added = best[name] / best["plain"] - 1
        verdict = f" (target 10%: {met(added < 0.1)})" * (name == "memory sink")
        print(f"  {name:<14}{best[name] * 1000:>9.3f} ms {added:+8.1%}{verdict}")


def langgraph(runtimes, tenants):
    index = {"dims": offline.Words.size, "embed": offline.Words(), "fields": ["text"]}
    plain, own = InMemoryStore(index=index), ("memories", "t0")
    for n, (tenant, text, fields) in enumerate(memories(10_000, tenants)):
        plain.put(("memories", tenant), str(n), {"text": text, **fields})
    governed = {n: GovernedStore(plain, r, CONTEXT, tenant_position=1) for n, r in runtimes.items()}
    for name, options in {
        "a query": {"query": QUERY},
        "a filter": {"filter": {"topic": "topic3"}},
        "neither": {},
    }.items():
        title = f"LangGraph, 10,000 items of {tenants} tenant(s), {name}"
        compare(title, plain, governed, lambda s, o=options: s.search(own, limit=20, **o), 20)


def mem0(runtimes, folder, count):
    plain = offline.open_memory(f"{folder}/{count}")
    for tenant, text, fields in memories(count, 2):
        plain.add(text, user_id=tenant, metadata=fields, infer=False)
    governed = {name: GovernedMemory(plain, each, CONTEXT) for name, each in runtimes.items()}
    title, own = f"mem0, {count:,} memories of 2 tenants", {"user_id": "t0"}
    compare(title, plain, governed, lambda m: m.search(QUERY, filters=own)["results"], 30)
    offline.close(plain)


with TemporaryDirectory() as folder:
    sink = JsonlSink(
        Path(folder, "audit", "events.jsonl"), signing_key=SigningKey.generate().secret
    )
    with Runtime(sinks=[sink]) as durable:
        runtimes = {"memory sink": Runtime(), "jsonl sink": durable}
        for tenants in (1, 10):
            langgraph(runtimes, tenants)
        for count in (200, 1000, 5000):
            mem0(runtimes, folder, count)
