"""Measures the headline ratios, and rewrites their table and chart in docs/performance.md."""

import random
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

import bench_activation
import bench_digests
import bench_recall
import bench_redact
import bench_scrub
import bench_start
from chart import bars
from harness import race
from phase_memory import scrub_many
from phase_memory.digest import action_ids
from scrub_samples import has_real_texts

DOCS = Path(__file__).parents[1] / "docs"
TABLE = re.compile(r"^\| Work \| Ours \| Fastest peer .*?\n\n", re.DOTALL | re.MULTILINE)


class Row(NamedTuple):
    work: str
    ours: float
    peer: str
    theirs: float
    target: float
    limit: str
    least: float

    def cells(self) -> list[str]:
        times = self.theirs / self.ours
        return [
            self.work,
            duration(self.ours),
            f"{self.peer}: {duration(self.theirs)}",
            f"**{times:.{1 if times >= 10 else 2}f}**",
        ]

    def verdict(self) -> str:
        state = "met" if self.theirs / self.ours >= self.target else "MISSED"
        limit = f"{self.limit} alone takes {duration(self.least)}"
        return f"{self.work}: target {self.target:.2g}x {state}; {limit}"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def redaction(folder: Path) -> list[Row]:
    s = bench_redact.measure(500_000, folder)
    peer, copy = min(bench_redact.PEERS, key=s.get), ("copying the file", s["copy"])
    glued = "msgspec + Hyperscan"
    return [
        Row("`redact`, 500,000 nodes, no scrubbing", s["rust"], peer, s[peer], 3, *copy),
        Row("`redact` with scrubbing", s["rust, scrubbing"], glued, s[glued], 4, *copy),
    ]


def activation() -> list[Row]:
    s = bench_activation.measure(100_000)
    loop = "a plain loop", s["plain loop"]
    return [
        Row(
            "`plan_activation`, 100,000 dicts, diagnostics read",
            s["list, diagnostics read"],
            *loop,
            1.5,
            "visiting every key and value",
            s["visiting the dicts"],
        ),
        Row(
            "the same on a `MemoryGraph`, diagnostics unread",
            s["MemoryGraph, diagnostics unread"],
            *loop,
            20,
            "an empty call",
            s["an empty call"],
        ),
    ]


def recall(folder: Path) -> Row:
    s = bench_recall.measure(folder)
    peer, limit = "cedarpy + Hyperscan + structlog", "scrubbing and hashing the texts"
    return Row("one recall of 50 candidates", s["ours"], peer, s["glued"], 10, limit, s["texts"])


def scrubbing() -> Row:
    texts = bench_scrub.mixed(40_000)
    work = {"ours": scrub_many, "peer": bench_scrub.peers.hyperscan(), "copy": "".join}
    s = race({name: partial(each, texts) for name, each in work.items()}, 9)
    limit = "copying the texts", s["copy"]
    title = f"`scrub_many`, 40,000 {'texts' if has_real_texts() else 'generated texts'}"
    return Row(title, s["ours"], "Hyperscan", s["peer"], 4, *limit)


def digests() -> Row:
    chance = random.Random(0)
    actions = [bench_digests.make_action(chance) for _ in range(100_000)]
    work = {"ours": action_ids, "peer": bench_digests.with_orjson, "walk": orjson.dumps}
    s = race({name: partial(each, actions) for name, each in work.items()}, 9)
    peer, limit = ("orjson + SHA-256", s["peer"]), ("serialising them", s["walk"])
    return Row("`action_ids`, 100,000 actions", s["ours"], *peer, 2, *limit)


def start_up(folder: Path) -> Row:
    s = bench_start.measure(folder)
    peer = "importing four libraries", s["imports"]
    limit = "importing the libraries that it uses", s["the libraries that it uses"]
    return Row("`phase-memory activate`, whole process", s["workspace"], *peer, 1 / 1.5, *limit)


def main(folder: Path) -> None:
    rows = [*redaction(folder), *activation(), recall(folder), scrubbing(), digests()]
    rows.append(start_up(folder))
    headings = ["Work", "Ours", "Fastest peer", "Times as fast"]
    lines = [headings, ["---"] * len(headings), *(row.cells() for row in rows)]
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + "\n"
    print(table, *(row.verdict() for row in rows), sep="\n")
    page = DOCS / "performance.md"
    page.write_text(TABLE.sub(lambda _: table, page.read_text(), count=1))
    chart = [(row.work.replace("`", ""), row.theirs / row.ours) for row in rows]
    (DOCS / "performance.svg").write_text(bars(chart))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
