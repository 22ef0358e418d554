"""A stored graph that is written and searched in turns, at several sizes and beside SQLite's FTS5.

The texts are passages of Python's own manual, and each query is up to five words in a row from it.
"""

import random
import re
import sqlite3
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from harness import ratio, report
from nodes import PROSE
from phase_memory import Runtime
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.adapters.sqlite_store import SqliteStore

SIZES, CALLS = (1_000, 10_000, 100_000), 200
WORDS = re.findall("[A-Za-z]+", PROSE)
FILLER = {"a", "an", "and", "are", "be", "by", "for", "in", "is", "it", "of", "or", "the", "to"}
CALLER = {"policy_context": {"tenant": "acme", "denied_labels": ["restricted"]}}


def words(rng: random.Random, count: int) -> list[str]:
    start = rng.randrange(len(WORDS) - count)
    return WORDS[start : start + count]


def memories(rng: random.Random) -> Iterator[dict]:
    while True:
        yield {
            "id": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
            "text": " ".join(words(rng, rng.randint(8, 30))),
            "labels": ["restricted" if rng.random() < 0.1 else "project"],
        }


def queries(rng: random.Random) -> Iterator[list[str]]:
    while True:
        if own := [word for word in words(rng, 5) if word.lower() not in FILLER]:
            yield own


def in_turns(contenders: dict[str, Callable[[list[str]], object]]) -> dict[str, float]:
    """Each one's median time. No query is repeated, so none is answered from a cache."""
    taken, asked = {name: [] for name in contenders}, queries(random.Random(1))
    for _ in range(CALLS):
        query = next(asked)
        for name, work in contenders.items():
            start = time.perf_counter()
            work(query)
            taken[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in taken.items()}


def measure(size: int, folder: Path) -> float:
    made = memories(random.Random(size))
    nodes = [next(made) for _ in range(size)]
    store = SqliteStore(folder / "memory.db")
    sink = JsonlSink(folder / "log" / "events.jsonl", signing_key_file=folder / "signing.key")
    with Runtime(store=store, sinks=[sink]) as runtime, closing(fts5(folder, nodes)) as db:
        runtime.import_graph(nodes, "g", **CALLER)

        def ours(query: list[str]) -> object:
            return runtime.plan_activation("g", query=" ".join(query), max_items=10, **CALLER)

        def theirs(query: list[str]) -> object:
            statement = "SELECT id, text FROM texts WHERE texts MATCH ? ORDER BY rank LIMIT 10"
            return db.execute(statement, [" OR ".join(f'"{word}"' for word in query)]).fetchall()

        def write_and_recall(query: list[str]) -> object:
            runtime.import_graph([next(made)], "g", **CALLER)
            return ours(query)

        start = time.perf_counter()
        ours(["first"])
        ours(["second"])  # which builds the index that is kept
        first = time.perf_counter() - start
        seconds = in_turns({"ours": ours, "FTS5": theirs})
        report(f"the best 10 among {size:,}", seconds, 1, "queries")
        ratio(seconds, "ours", ["FTS5"], 2 if size == SIZES[-1] else None)
        (both,) = in_turns({"ours": write_and_recall}).values()
    print(f"  the first two take {first * 1000:,.0f} ms; a write and one, {both * 1000:.2f} ms")
    return both


def fts5(folder: Path, nodes: list[dict]) -> sqlite3.Connection:
    """It stems too, but applies no policy, scrubs nothing and keeps no log."""
    db = sqlite3.connect(folder / "fts.db")
    db.execute("PRAGMA cache_size = -200000")
    db.execute("CREATE VIRTUAL TABLE texts USING fts5(id UNINDEXED, text, tokenize = porter)")
    with db:
        db.executemany("INSERT INTO texts VALUES (:id, :text)", nodes)
        db.execute("INSERT INTO texts (texts) VALUES ('optimize')")
    return db


if __name__ == "__main__":
    times = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            times.append(measure(size, Path(folder)))
    print(f"\nA write and a query take {times[-1] / times[0]:.2f}x as long at the end (at most 3)")
