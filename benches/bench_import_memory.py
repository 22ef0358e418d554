"""The memory that an import into the SQLite store takes, beside its file's size. Linux only."""

import multiprocessing
import random
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from nodes import make_nodes, write_nodes
from phase_memory import Runtime
from phase_memory.adapters.sqlite_store import SqliteStore

MEGABYTES = [int(each) for each in sys.argv[1:]] or [7, 70]
NODES_A_MEGABYTE, ORIGINALS, CHAIN, TARGET = 2050, 100, 30, 3


def with_sources(count: int, share: float) -> Iterator[dict]:
    """A derived node has one or two sources, among the earlier ones that are not derived."""
    chance, plain = random.Random(0), []
    for number, node in enumerate(make_nodes(count)):
        if number >= ORIGINALS and chance.random() < share:
            yield node | {"derived_from": chance.sample(plain, chance.randint(1, 2))}
        else:
            plain.append(node["id"])
            yield node


def in_chains(count: int) -> Iterator[dict]:
    """Each summary derives from the one before, and saves the classes of all before that."""
    for number, node in enumerate(make_nodes(count)):
        yield node | {"derived_from": [f"n{number - 1}"]} if number % CHAIN else node


def resident(field: str) -> int:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def measure(file: Path) -> tuple[int, float]:
    """The peak above a process that has made one small import, and the CPU seconds."""
    with Runtime(store=SqliteStore(file.with_suffix(".db"))) as runtime:
        runtime.import_graph([*with_sources(2 * ORIGINALS, 1)], "first")
        idle, start = resident("VmRSS"), time.process_time()
        runtime.import_graph(file, "g")
        return resident("VmHWM") - idle, time.process_time() - start


def main() -> None:
    print("\nPeak memory of an import, above the idle process")
    for megabytes in MEGABYTES:
        count = megabytes * NODES_A_MEGABYTE
        shapes = {
            "none derived": with_sources(count, 0),
            "a tenth derived": with_sources(count, 0.1),
            "all derived": with_sources(count, 1),
            f"chains of {CHAIN}": in_chains(count),
        }
        for name, nodes in shapes.items():
            with (
                tempfile.TemporaryDirectory() as folder,
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh,
            ):
                file = Path(folder, "nodes.jsonl")
                write_nodes(file, nodes)
                size, (peak, seconds) = file.stat().st_size, fresh.submit(measure, file).result()
            verdict = "met" if peak <= TARGET * size else "MISSED"
            print(
                f"  {size / 1e6:5.1f} MB, {name:<16}{peak / 1e6:7.1f} MB in"
                f" {seconds:5.2f} s: {peak / size:.1f}x the file (target {TARGET}x: {verdict})"
            )


if __name__ == "__main__":
    if sys.platform == "linux":
        main()
