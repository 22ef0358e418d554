"""Importing into the SQLite store and recalling from it, beside the least that could be done."""

import random
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path

import orjson

from harness import race, ratio, report
from phase_memory import Runtime
from phase_memory.adapters.sqlite_store import SCHEMA, SqliteStore

NODES = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
TENANTS, TENANT = 1000, "tenant-500"
WORDS = ["the", "user", "prefers", "short", "answers", "about", "billing", "deploys", "on", "it"]
EVERYONE = {"all_tenants": True}


def write_nodes(whole: Path, alone: Path) -> None:
    rng = random.Random(0)
    with whole.open("wb") as everyone, alone.open("wb") as one:
        for number in range(NODES):
            node = {
                "id": f"n{number}",
                "text": " ".join(rng.choices(WORDS, k=rng.randint(8, 30))),
                "kind": rng.choice(["fact", "event", "preference"]),
                "score": round(rng.random(), 3),
                "tenant": f"tenant-{rng.randrange(TENANTS)}",
                "labels": ["restricted" if rng.random() < 0.1 else "project"],
            }
            for file in (everyone, one) if node["tenant"] == TENANT else (everyone,):
                file.write(orjson.dumps(node) + b"\n")


def our_import(source: Path, target: Path) -> None:
    with Runtime(store=SqliteStore(target)) as runtime:
        runtime.import_graph(source, "g", policy_context=EVERYONE)


def bare_import(source: Path, target: Path) -> None:
    """The same table and durability, with a larger cache and nothing checked."""

    def rows() -> Iterator[tuple]:
        with source.open("rb") as lines:
            for position, line in enumerate(lines):
                node = orjson.loads(line)
                yield node["tenant"], node["id"], line, position, node["labels"][0], node["kind"]

    with closing(sqlite3.connect(target)) as db:
        db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA cache_size = -65536; {SCHEMA}")
        with db:
            db.executemany("INSERT INTO rows VALUES ('node','g',?,?,?,?,?,?,1,0)", rows())


def recall(runtime: Runtime, *, first: bool) -> list:
    if first:
        runtime._storage.snapshots.clear()
    context = {"tenant": TENANT, "denied_labels": ["restricted"]}
    return runtime.plan_activation("g", max_items=10, policy_context=context).data["selected"]


def main(folder: Path) -> None:
    whole, alone = folder / "whole.jsonl", folder / "alone.jsonl"
    write_nodes(whole, alone)
    ours = (folder / "ours" / f"{n}.db" for n in count())
    bare = (folder / "bare" / f"{n}.db" for n in count())
    (folder / "bare").mkdir()
    contenders = {
        "import_graph": lambda: our_import(whole, next(ours)),
        "orjson + executemany": lambda: bare_import(whole, next(bare)),
    }
    seconds = race(contenders, rounds=2)
    shutil.rmtree(folder / "bare")
    report(f"Importing {NODES:,} nodes of {TENANTS:,} tenants", seconds, NODES, "nodes")
    ratio(seconds, "import_graph", ["orjson + executemany"], 0.5)

    our_import(alone, folder / "alone.db")
    with (
        Runtime(store=SqliteStore(folder / "ours" / "0.db")) as among_all,
        Runtime(store=SqliteStore(folder / "alone.db")) as by_itself,
    ):
        assert recall(among_all, first=True) == recall(by_itself, first=True) != []
        for title, changed in (("with no index kept", True), ("repeated", False)):
            contenders = {
                "among all tenants": lambda c=changed: recall(among_all, first=c),
                "alone in its store": lambda c=changed: recall(by_itself, first=c),
            }
            seconds = race(contenders, rounds=50)
            report(f"One tenant's recall, {title}", seconds, 1, "recalls")
            ratio(seconds, "among all tenants", ["alone in its store"], 0.5)

        caller = {"policy_context": {"tenant": TENANT}, "approval_marker": "bench"}
        id = recall(among_all, first=False)[0]["id"]
        seconds = race({"refresh": lambda: among_all.refresh("g", id, "edited", **caller)}, 20)
        edits = (f"edit {n}" for n in count())
        seconds |= race(
            {"the tenant's recall after that": lambda: recall(among_all, first=False)},
            20,
            prepare=lambda _: among_all.refresh("g", id, next(edits), **caller),
        )
        seconds |= race(
            {"delete and erase": lambda: among_all.request_delete("g", id, **caller)}, 1
        )
        report("One change in the large store", seconds, 1, "changes")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
