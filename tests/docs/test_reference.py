"""The generator of the reference. `make lint` checks that its pages are up to date."""

import os
import re
import subprocess
import sys

import pytest

import phase_memory
from manual import ROOT
from phase_memory.config.file import _TABLES


def generate(folder, *options, **environment):
    command = [sys.executable, "-m", "scripts.reference", "--folder", folder, *options]
    environment = os.environ | environment
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    result = generate(folder, COLUMNS="200", PYTHONHASHSEED="1")
    assert result.returncode == 0, result.stderr
    return folder


def test_the_pages_do_not_depend_on_the_machine(pages):
    other = {"COLUMNS": "40", "PYTHONHASHSEED": "2", "LOGNAME": "other", "LC_ALL": "C"}
    result = generate(pages, "--check", PHASE_MEMORY_BACKEND="python", **other)
    assert result.returncode == 0, result.stderr
    assert not [page for page in pages.iterdir() if str(ROOT) in page.read_text()]


def test_a_stale_page_fails_the_check(tmp_path):
    (tmp_path / "python.md").write_text("# Python API\n")
    result = generate(tmp_path, "--check")
    assert result.returncode == 1 and "python.md is out of date" in result.stderr


def test_public_names_and_their_fields_are_there(pages):
    text = (pages / "python.md").read_text()
    assert [name for name in phase_memory.__all__ if f"### `{name}`" not in text] == []
    decision = text.partition("class Decision:")[2].partition("```")[0]
    assert re.findall(r"(\w+):", decision) == ["allowed", "reason", "obligations", "decision_id"]


def test_every_table_and_variable_is_in_the_config_reference(pages):
    text = (pages / "config.md").read_text()
    assert [table for table in _TABLES if f"[{table}" not in text.partition("```")[0]] == []
    source = "".join(path.read_text() for path in ROOT.glob("python/**/*.py"))
    variables = set(re.findall(r'"(PHASE_MEMORY_\w+)"', source))
    assert variables and [name for name in variables if name not in text] == []


def test_no_two_headings_share_an_anchor(pages):
    """GitHub and MkDocs would number them differently."""
    for page in pages.iterdir():
        prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
        headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", each.lower()) for each in headings]
        assert {each for each in anchors if anchors.count(each) > 1} == set(), page.name
