"""Erasing one person from a workspace, beside a bare search, DELETE and VACUUM of the same file.

The person has a hundredth of the memories, and is mentioned in one of each thousand others. Our
time covers the request, the review and the erasure, with its log, read-back and certificate.
"""

import random
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import orjson

from harness import met, race, report
from phase_memory import Runtime
from phase_memory.config.workspace import create_workspace

NODES = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
TARGET = 3
TENANT, MENTIONS = "person", ["Dana Reyes", "dana@example.com", "+1 415 555 0132"]
WORDS = ["the", "user", "prefers", "short", "answers", "about", "billing", "deploys", "on", "it"]
EVERYONE = {"policy_context": {"all_tenants": True}}


def prepare(folder: Path, nodes: int) -> None:
    rng = random.Random(0)
    create_workspace(folder, "ops")
    with (source := folder.with_suffix(".jsonl")).open("wb") as file:
        for number in range(nodes):
            words = rng.choices(WORDS, k=rng.randint(8, 30))
            words += [rng.choice(MENTIONS)] if number % 1000 == 1 else []
            words += ["“café”"] if number % 10 == 2 else []  # not all real text is ASCII
            tenant = f"tenant-{rng.randrange(1000)}" if number % 100 else TENANT
            node = {"id": f"n{number}", "text": " ".join(words), "tenant": tenant}
            file.write(orjson.dumps(node) + b"\n")
    with Runtime.from_config(folder / "phase-memory.toml") as runtime:
        runtime.import_graph(source, "g", actor="ops", **EVERYONE)
    source.unlink()


def ours(folder: Path, nodes: int) -> None:
    config = folder / "phase-memory.toml"
    with Runtime.from_config(config, review={"allow_self_review": True}) as runtime:
        (action,) = runtime.erase_subject(TENANT, mentions=MENTIONS, actor="ops").data["actions"]
        runtime.record_review(action, approved=True, actor="ops", **EVERYONE)
        stated = runtime.apply_lifecycle([action], actor="ops", **EVERYONE).data["erasure"]
    (graph,) = stated["stores"]
    assert stated["complete"]
    assert (graph["deleted"], graph["rewritten"]) == (nodes // 100, nodes // 1000)


def bare(folder: Path, nodes: int) -> None:
    """It finds only the exact spellings, changes none of them, and reads nothing back."""
    with closing(sqlite3.connect(folder / "memory.db", isolation_level=None)) as db:
        db.execute("PRAGMA cache_size = -65536")
        mentions = " OR ".join(["CAST(body AS TEXT) LIKE ?"] * len(MENTIONS))
        found = db.execute(f"SELECT id FROM rows WHERE {mentions}", [f"%{m}%" for m in MENTIONS])
        assert len(found.fetchall()) == nodes // 1000
        db.execute("DELETE FROM rows WHERE (shelf, graph, tenant) = ('node', 'g', ?)", [TENANT])
        db.execute("VACUUM")
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def measure(root: Path, nodes: int) -> float:
    prepared, copy = root / f"prepared-{nodes}", root / "copy"
    prepare(prepared, nodes)

    def start_afresh(_: str) -> None:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(prepared, copy)

    contenders = {"phase-memory": lambda: ours(copy, nodes), "bare": lambda: bare(copy, nodes)}
    seconds = race(contenders, 3, start_afresh)
    report(f"Erasing {nodes // 100:,} of {nodes:,} memories", seconds, nodes, "memories")
    times = seconds["phase-memory"] / seconds["bare"]
    verdict = met(times < TARGET)
    target = f" (target under {TARGET}x: {verdict})" if nodes == NODES else ""
    print(f"  -> phase-memory takes {times:.2f}x the time{target}")
    shutil.rmtree(prepared)
    return seconds["phase-memory"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        quarter, half, whole = (measure(Path(temporary), NODES // part) for part in (4, 2, 1))
    print(f"\nDoubling the store takes {half / quarter:.2f}x, then {whole / half:.2f}x the time.")
