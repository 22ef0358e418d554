"""`scan` of a JSONL file beside `redact` with scrubbing, and a scan's peak memory at two sizes.

Usage: bench_scan.py [NODES]. A scan looks into every node, and `redact` into the 70% that it keeps.
"""

import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from harness import race, ratio, report
from nodes import POLICY, make_nodes, with_addresses, write_nodes
from phase_memory import Runtime

# This reads VmHWM, since a child's `ru_maxrss` starts at its parent's.
PEAK = """
import sys, pathlib, phase_memory
phase_memory.Runtime().scan(pathlib.Path(sys.argv[1]))
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


def peak_bytes(file: Path) -> int:
    return 1024 * int(subprocess.check_output([sys.executable, "-c", PEAK, file]))


def main(count: int, folder: Path) -> None:
    source, part, target = (folder / name for name in ("in.jsonl", "part.jsonl", "out.jsonl"))
    write_nodes(source, with_addresses(make_nodes(count)))
    runtime = Runtime(policy=POLICY)
    contenders = {
        "scan": lambda: runtime.scan(source),
        "redact": lambda: runtime.redact(source, target),
    }
    data = runtime.scan(source).data
    assert data["memories"] == count
    assert data["personal"]["email"] >= count // 50

    seconds = race(contenders, prepare=lambda _: target.unlink(missing_ok=True))
    report(f"{count:,} lines, {source.stat().st_size / 1e6:,.0f} MB", seconds, count, "lines")
    ratio(seconds, "scan", ["redact"], 1)
    for name, work in contenders.items():
        start = time.process_time()
        work()
        print(f"  {name} takes {time.process_time() - start:.2f} s of CPU time")

    if sys.platform == "linux":
        with source.open("rb") as lines, part.open("wb") as out:
            out.writelines(islice(lines, count // 4))
        small, large = peak_bytes(part), peak_bytes(source)
        print(f"\nPeak memory of a scan\n  {count // 4:>12,} lines{small / 1e6:>8.0f} MB")
        print(f"  {count:>12,} lines{large / 1e6:>8.0f} MB")
        print(f"  -> {(large - small) / (count - count // 4):.0f} bytes for each further line")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(scratch))
