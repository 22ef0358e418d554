"""`redact` and `activate` on unusual inputs, and as the input grows. Give `shapes` or `growth`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import msgspec
import orjson

from bench_redact import MIDDLE, Node, ending, synced, verify_same, with_duckdb, with_msgspec
from harness import race
from nodes import POLICY, PROSE, make_nodes, write_nodes
from phase_memory import Runtime
from scrub_peers import hyperscan_bytes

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
    "20 nodes in all": lambda: make_nodes(20),
}
LINKED_SHAPES = {
    "one node in ten derived": lambda: changed(
        lambda at: {"derived_from": [f"n{at - 1}"] if at % 10 == 9 else []}
    ),
    "an edge after each node": lambda: (
        record
        for at, node in enumerate(make_nodes(COUNT))
        for record in (node, {"source": f"n{at // 2}", "target": f"n{at}", "kind": "follows"})
    ),
}


class Record(Node, kw_only=True):
    id: str | None = None
    kind: str
    derived_from: tuple[str, ...] = ()
    source: str | None = None
    target: str | None = None


def with_lineage(source: Path, target: Path, scrub=None) -> None:
    """Two passes, as a source may come later. It holds every withheld id, and follows no chains."""
    decode, end_of = msgspec.json.Decoder(Record).decode, cache(ending)
    denied_source = b'"denied_source"]}\n'
    with source.open("rb", 1 << 20) as lines, target.open("wb", 1 << 20) as out:
        withheld = {
            each.id: end
            for each in map(decode, lines)
            if (end := end_of(each.labels, each.trust_zone, each.secret, each.reauthorization))
        }
        lines.seek(0)
        for line in lines:
            each = decode(line)
            if each.id is None:
                if each.source not in withheld and each.target not in withheld:
                    out.write(scrub(line) if scrub else line)
                continue
            end = withheld.get(each.id)
            if each.derived_from and not withheld.keys().isdisjoint(each.derived_from):
                end = (end[:-3] + b"," if end else MIDDLE.encode()) + denied_source
            if end:
                out.write(f'{{"id":"{each.id}","kind":"{each.kind}'.encode() + end)
            else:
                out.write(scrub(line) if scrub else line)


def shapes(folder: Path) -> None:
    source = folder / "in.jsonl"
    context = POLICY | {"all_tenants": True}
    ours = {"ours": Runtime(redactors=[]), "scrubbing": Runtime()}
    print("\n| Input | `redact` | Beside | With scrubbing | Beside | `plan_activation` |")
    for name, nodes in (SHAPES | LINKED_SHAPES).items():
        write_nodes(source, nodes())
        by_hand = with_msgspec if name in SHAPES else with_lineage
        peers = {"msgspec": by_hand} | ({"DuckDB": with_duckdb} if name in SHAPES else {})
        everyone = peers | {"glued": partial(by_hand, scrub=hyperscan_bytes())}
        contenders = {n: partial(synced, peer, source, folder / n) for n, peer in everyone.items()}
        for each, runtime in ours.items():
            contenders[each] = partial(
                runtime.redact, source, folder / each, policy_context=context
            )
        contenders["activate"] = partial(
            ours["scrubbing"].plan_activation, source, max_items=20, policy_context=context
        )
        seconds = race(contenders, 5, lambda each: (folder / each).unlink(missing_ok=True))
        verify_same(folder, "ours", *peers)
        rate = {n: f"{source.stat().st_size / 1e6 / taken:,.0f}" for n, taken in seconds.items()}
        peer = min(peers, key=seconds.get)
        print(
            f"| {name} | {rate['ours']} | {seconds[peer] / seconds['ours']:.2g}x {peer} "
            f"| {rate['scrubbing']} | {seconds['glued'] / seconds['scrubbing']:.2g}x "
            f"| {rate['activate']} |"
        )


def growth(folder: Path) -> None:
    """Whole processes, with scrubbing. The nodes have no ids, so that one block can be repeated."""
    source, target = folder / "in.jsonl", folder / "out.jsonl"
    block = b"".join(orjson.dumps(n) + b"\n" for n in changed(lambda _: {"id": None}))
    at_exit = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
    command = "import phase_memory.cli as cli; cli.main()"
    policy = "--deny-label", "restricted"
    programs = {
        "redact": (command, "redact", source, "-o", target, *policy),
        "copying the file": (
            "import os, shutil; out = open('out.jsonl', 'wb')\n"
            "shutil.copyfileobj(open('in.jsonl', 'rb'), out, 1 << 20); os.fsync(out)",
        ),
        "activate": (command, "activate", source, "--max-items", "20", *policy),
        "reading it into memory": ("open('in.jsonl', 'rb').read()",),
    }
    peaks = {}

    def run(name: str, program: str, *arguments: object) -> None:
        line = [sys.executable, "-c", at_exit + program, *arguments]
        done = subprocess.run(line, cwd=folder, capture_output=True, check=True, text=True)
        peaks[name] = int(done.stdout.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    print()
    for blocks in (1, 10, 100):
        with source.open("wb") as file:
            file.writelines([block] * blocks)
            os.fsync(file)
        for name, program in programs.items():
            # Rounds in a row: a virtual machine takes seconds to get gigabytes from its host.
            alone = {name: partial(run, name, *program)}
            (taken,) = race(alone, 3, lambda _: target.unlink(missing_ok=True)).values()
            print(f"{name:<24}{blocks * COUNT:>12,} nodes{taken:>8.2f} s{peaks[name]:>8,.0f} MB")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("shapes", "growth"):
        with tempfile.TemporaryDirectory() as scratch:
            {"shapes": shapes, "growth": growth}[part](Path(scratch))
