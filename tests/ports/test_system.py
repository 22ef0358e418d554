"""Locks across a fork, and a system that lacks the POSIX calls, as Windows does."""

import os
import subprocess
import sys
from contextlib import closing

import pytest

from commands import run
from phase_memory.adapters.sqlite_store import SqliteStore
from support import EMAIL, jsonl, node

WITHOUT_POSIX = """
import os, sys
import random, shutil, subprocess, threading, concurrent.futures.thread  # they go by the platform
sys.modules.update(fcntl=None, pwd=None, resource=None)
for name in "fork register_at_fork pread pwrite fchmod posix_fadvise getuid".split():
    delattr(os, name)
for name in "LOGNAME USER LNAME USERNAME".split():
    os.environ.pop(name, None)
"""


def without_posix(code, *arguments, cwd):
    command = [sys.executable, "-c", WITHOUT_POSIX + code, *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def command_without_posix(command, cwd):
    (cwd / "in.jsonl").write_bytes(jsonl([node("n", EMAIL)]))
    return without_posix("from phase_memory.cli import main; main()", *command.split(), cwd=cwd)


def test_the_default_runtime_needs_no_posix_call(tmp_path):
    code = """
from phase_memory import Runtime
runtime = Runtime()
runtime.import_graph([{"text": "a memory"}], "g")
print(runtime.compile_package("g").data["text"])
"""
    assert "a memory" in without_posix(code, cwd=tmp_path).stdout


@pytest.mark.parametrize("command", ["activate", "compile", "scrub", "redact --tenant t -o out"])
def test_the_file_commands_need_no_posix_call(command, tmp_path):
    result = command_without_posix(f"{command} in.jsonl", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "[REDACTED:email]" in (result.stdout or (tmp_path / "out").read_text())


@pytest.mark.parametrize(
    ("command", "sink"),
    [("review list", "jsonl"), ("review list", "memory"), ("audit verify", "jsonl")],
)
def test_what_needs_posix_says_so_in_one_line(command, sink, tmp_path):
    run("init", cwd=tmp_path)
    if sink == "memory":
        tables = 'gateway.use = "allow-all"\nsinks.use = "memory"\n'
        store = 'store = { use = "sqlite", path = "memory.db" }'
        (tmp_path / "phase-memory.toml").write_text(tables + store)
    result = command_without_posix(command, tmp_path)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, line.endswith("on Windows, use WSL")) == (2, True)


def test_a_child_does_not_keep_the_lock_of_a_parent_that_died(tmp_path):
    code = """
import os, sys
from phase_memory.adapters.sqlite_store import SqliteStore
with SqliteStore("memory.db").lock():
    if os.fork() == 0:
        os.write(1, b"forked")
        sys.stdin.read()
    os._exit(0)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, **pipes) as parent:
        assert os.read(parent.stdout.fileno(), 6) == b"forked"
        parent.wait()
        with closing(SqliteStore(tmp_path / "memory.db")) as store, store.lock(wait=False) as held:
            assert held
