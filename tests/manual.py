"""Follows a page of the manual as a reader would: block by block, in an empty folder.

    ```sh                                   runs in bash, and must succeed
    ```python                               runs, and keeps its names for the next block
    ```text                                 is what the block before it printed; … is any text
    ```toml title="NAME"                    is saved as that file, in any language
    ```toml title="add to NAME"             is appended to it
    ```mermaid, or ```text title="Layout"   is an illustration

Commands that install or build the project are left to `.ci/run` and `.ci/check-dist`.
"""

import contextlib
import io
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from phase_memory.config.file import load_config
from phase_memory.pipeline.events import login_name

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
SETUP = re.compile(r"^(?:\w+=\S+ )*(?:make |pip install (?!\./\w)).*$", re.MULTILINE)
_BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    title: str
    text: str


def blocks(page):
    source = (ROOT / page).read_text()
    found = [Block(*each) for each in _BLOCK.findall(source)]
    assert source.count("```") == 2 * len(found), f"{page} has a block that would not be run"
    return found


def follow(page, folder, **environment):
    """Returns the names that the page's Python defined."""
    (folder / "examples").symlink_to(ROOT / "examples")
    site = folder / ".site"  # for a plugin that the page installs
    site.mkdir()
    environment |= {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PIP_TARGET": str(site),
        "PYTHONPATH": str(site),
        "LOGNAME": "ops",
        "MEM0_TELEMETRY": "False",
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }
    names, printed = {"__name__": "__manual__"}, ""
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.chdir(folder))
        stack.enter_context(mock.patch.dict(os.environ, environment))
        stack.enter_context(mock.patch.object(sys, "path", [str(folder), str(site), *sys.path]))
        login_name.cache_clear()
        stack.callback(login_name.cache_clear)
        for block in blocks(page):
            if block.language == "mermaid" or block.title == "Layout":
                continue
            if block.title:
                _save(block)
            elif block.language == "sh":
                printed = _run_shell(SETUP.sub("", block.text), stack)
            elif block.language == "python":
                with contextlib.redirect_stdout(io.StringIO()) as output:
                    exec(compile(block.text, str(page), "exec"), names)
                printed = output.getvalue()
            else:
                assert block.language == "text", f"{page}: nothing checks this:\n{block.text}"
                _compare(block.text, printed)
    return names


def _save(block):
    path = Path(block.title.removeprefix("add to "))
    earlier = path.read_text() + "\n" if block.title.startswith("add to ") else ""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(earlier + block.text)
    if path.name == "phase-memory.toml":
        load_config(path, expand=False)


def _run_shell(commands, stack):
    """Its folder and variables carry over, and what it left running stops with the page."""
    with tempfile.NamedTemporaryFile() as state, tempfile.TemporaryFile() as output:
        shell = subprocess.Popen(
            ["bash", "-aec", f"set -o pipefail\n{commands}\nenv -0 >{state.name}"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        stack.callback(_stop, shell.pid)
        status = shell.wait(timeout=600)
        output.seek(0)
        printed = output.read().decode()
        assert status == 0, f"{commands}\n{printed}"
        variables = dict(each.split("=", 1) for each in state.read().decode().split("\0")[:-1])
    variables.pop("SHELLOPTS", None)
    os.environ.update(variables)
    os.chdir(variables["PWD"])
    return printed


def _stop(group):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def _compare(shown, printed):
    parts = [re.escape(" ".join(part.split())) for part in shown.split("…")]
    assert re.search(".*".join(parts), " ".join(printed.split())), f"{shown}\nis not in\n{printed}"
