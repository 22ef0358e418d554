"""Running out of memory or of threads is never the end of the process."""

import os
import subprocess
import sys

import pytest

from commands import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc")

LIMITED = """
import resource
from pathlib import Path
from phase_memory import Runtime
from phase_memory.cli import main

pages = int(Path("/proc/self/statm").read_text().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + ({} << 20), -1))
"""
INPUTS = {
    "many values": lambda: b'[{"text": "a", "v": [' + b"0," * 20_000_000 + b"0]}]",
    "long lines": lambda: (b'{"text": "' + b"a@example.com " * 900_000 + b'"}\n') * 2,
}


def with_little_memory(code, megabytes, folder):
    command = [sys.executable, "-c", LIMITED.format(megabytes) + code]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.fixture(params=INPUTS)
def folder(request, tmp_path):
    (tmp_path / "in.json").write_bytes(INPUTS[request.param]())
    return tmp_path


@pytest.mark.parametrize("megabytes", [100, 140])
def test_python_gets_a_memory_error_and_can_go_on(folder, megabytes):
    code = """
try:
    Runtime().plan_activation(Path("in.json"))
except MemoryError:
    print("caught")
print(Runtime().redact([{"text": "a"}]).data["allowed"])
"""
    assert with_little_memory(code, megabytes, folder).stdout == "caught\n1\n"


def test_the_command_says_so_and_keeps_the_earlier_output(folder):
    run("init", cwd=folder)
    (folder / "out.jsonl").write_text("earlier")
    done = with_little_memory('main(["redact", "in.json", "-o", "out.jsonl"])', 140, folder)
    assert (done.returncode, done.stderr.split(";")[0]) == (1, "error: out of memory")
    assert (folder / "out.jsonl").read_text() == "earlier"


def test_the_kernels_work_alone_where_no_thread_can_be_started():
    code = r"""
from phase_memory import scrub, scrub_many
from phase_memory.audit import Tree

text = "mail ann@example.com "
print(Tree().extend((b"x" * 99 + b"\n") * 9000)[0].size)
print("".join(scrub_many([text * 50] * 3000)).count("[REDACTED"))
print(scrub(text * 60_000).count("[REDACTED"))
"""
    # No thread of Rust's can get a stack this large.
    settings = os.environ | {"RUST_MIN_STACK": str(1 << 60), "PHASE_MEMORY_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, "-c", code], env=settings, capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["9000", "150000", "60000"]
