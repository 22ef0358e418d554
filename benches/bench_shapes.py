"""`redact` and `activate` on unusual inputs, and as the input grows. Give `shapes` or `growth`."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import orjson

from bench_redact import synced, with_msgspec
from harness import race
from nodes import POLICY, PROSE, make_nodes, write_nodes
from phase_memory import Runtime

COUNT = 100_000
CHINESE = "会议改到周四下午，议程不变。她喜欢简短的回答，并要求注明出处。" * 400


def changed(change, count: int = COUNT, **options) -> Iterator[dict]:
    return (node | change(at) for at, node in enumerate(make_nodes(count, **options)))


def nested(depth: int) -> dict:
    return {"step": depth, "note": "ok", "next": nested(depth - 1)} if depth else {}


SHAPES = {
    "the usual nodes": lambda: make_nodes(COUNT),
    "Chinese": lambda: make_nodes(COUNT, CHINESE),
    "texts of 100 kB": lambda: changed(lambda at: {"text": PROSE[at : at + 100_000]}, 500),
    "metadata 20 levels deep": lambda: changed(lambda _: {"metadata": nested(20)}),
    "99% denied": lambda: changed(lambda at: {"secret": at % 100 > 0}),
    "a class for each node": lambda: make_nodes(COUNT, teams=10**9),
    "5,000 tenants, all in scope": lambda: changed(lambda at: {"tenant": at % 5000}, teams=1),
    "ten values in each text": lambda: changed(lambda at: {"text": f"ask u{at}@example.com " * 10}),
    "one node in ten derived": lambda: changed(
        lambda at: {"derived_from": [f"n{at - 1}"] if at % 10 == 9 else []}
    ),
    "an edge after each node": lambda: (
        record
        for at, node in enumerate(make_nodes(COUNT))
        for record in (node, {"source": f"n{at // 2}", "target": f"n{at}", "kind": "follows"})
    ),
}


def shapes(folder: Path) -> None:
    source, target = folder / "in.jsonl", folder / "out.jsonl"
    context = POLICY | {"all_tenants": True}
    plain, scrubbing = Runtime(redactors=[]), Runtime()
    contenders = {
        "msgspec": partial(synced, with_msgspec, source, target),
        "redact": partial(plain.redact, source, target, policy_context=context),
        "scrubbing": partial(scrubbing.redact, source, target, policy_context=context),
        "activate": partial(
            scrubbing.plan_activation, source, max_items=20, policy_context=context
        ),
    }
    print(f"\n{'MB/s':<30}" + "".join(f"{name:>12}" for name in contenders))
    for name, nodes in SHAPES.items():
        write_nodes(source, nodes())
        seconds = race(contenders, 3, lambda _: target.unlink(missing_ok=True))
        rates = (source.stat().st_size / 1e6 / taken for taken in seconds.values())
        print(f"{name:<30}" + "".join(f"{rate:>12,.0f}" for rate in rates))


def growth(folder: Path) -> None:
    """Whole processes, with scrubbing. The nodes have no ids, so that one block can be repeated."""
    source, target = folder / "in.jsonl", folder / "out.jsonl"
    block = b"".join(orjson.dumps(n) + b"\n" for n in changed(lambda _: {"id": None}))
    program = (
        "import atexit, pathlib, phase_memory.cli as cli;"
        "atexit.register(lambda: print(pathlib.Path('/proc/self/status').read_text()));"
        "cli.main()"
    )
    print()
    for blocks in (1, 10, 100):
        with source.open("wb") as file:
            file.writelines([block] * blocks)
        for command in (
            ["redact", source, "-o", target],
            ["activate", source, "--max-items", "20"],
        ):
            arguments = [sys.executable, "-c", program, *command, "--deny-label", "restricted"]
            start = time.perf_counter()
            done = subprocess.run(arguments, cwd=folder, capture_output=True, check=True, text=True)
            taken = time.perf_counter() - start
            peak = int(done.stdout.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
            print(f"{command[0]:<10}{blocks * COUNT:>12,} nodes{taken:>9.2f} s{peak:>9,.0f} MB")
            target.unlink(missing_ok=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("shapes", "growth"):
        with tempfile.TemporaryDirectory() as scratch:
            {"shapes": shapes, "growth": growth}[part](Path(scratch))
