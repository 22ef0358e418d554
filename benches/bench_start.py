"""`phase-memory activate` on a small file as a whole process, beside importing libraries."""

import compileall
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import phase_memory
from harness import race, ratio, report

MEMORIES = Path(__file__).parents[1] / "examples" / "demo" / "memories.jsonl"
IMPORTS = "import stevedore, orjson, pydantic, typer"
"""What a command with plugins, JSON and checked options commonly starts with."""
OUR_LIBRARIES = (
    "import stevedore, orjson, click, jiter, blake3, portalocker, sqlite3, tomllib, rich.cells, "
    "cryptography.hazmat.primitives.asymmetric.ed25519"
)


def measure(folder: Path) -> dict[str, float]:
    compileall.compile_dir(Path(phase_memory.__file__).parent, quiet=1)  # as pip does
    command = Path(sys.executable).with_name("phase-memory")
    run = partial(subprocess.run, cwd=folder, capture_output=True, check=True)
    run([command, "init", "workspace"])
    programs = {
        "imports": [sys.executable, "-c", IMPORTS],
        "the libraries that it uses": [sys.executable, "-c", OUR_LIBRARIES],
        "no config": [command, "activate", MEMORIES],
        "workspace": [command, "activate", MEMORIES, "--config", "workspace/phase-memory.toml"],
    }
    return race({name: partial(run, arguments) for name, arguments in programs.items()}, 10)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        timed = measure(Path(scratch))
    report("Whole processes", timed, 1, "runs")
    ratio(timed, "workspace", ["imports"], round(1 / 1.5, 2))
