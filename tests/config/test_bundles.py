"""Copies of the package as bundlers make them: with no dist-info, or with a broken extension."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import phase_memory

MAIN = "from phase_memory.cli import main; main()"
BACKEND = "import phase_memory; print(phase_memory.backend())"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Everything that is installed, except for our own distributions and any dist-info."""
    folder = tmp_path_factory.mktemp("libraries")
    sites = [Path(entry) for entry in sys.path if entry.endswith("-packages")]
    parts = {part.name: part for site in reversed(sites) for part in site.glob("*")}
    for name, part in parts.items():
        if "phase_memory" not in name and part.suffix != ".dist-info":
            (folder / name).symlink_to(part)
    return folder


@pytest.fixture
def package(tmp_path):
    source, ignore = Path(phase_memory.__file__).parent, shutil.ignore_patterns("*.so", "*.pyd")
    return shutil.copytree(source, tmp_path / "bundle" / "phase_memory", ignore=ignore)


@pytest.fixture
def python(package, libraries, tmp_path):
    def run(code, *arguments, backend=""):
        path = os.pathsep.join(map(str, [package.parent, libraries]))
        environment = os.environ | {"PYTHONPATH": path, "PHASE_MEMORY_BACKEND": backend}
        command = [sys.executable, "-S", "-c", code, *arguments]
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        return done.returncode, (done.stdout + done.stderr).strip()

    return run


def test_a_runtime_needs_no_dist_info(python):
    code = """if True:
        import logging
        from phase_memory import Runtime
        logging.basicConfig()
        print(Runtime().plan_activation([{"text": "a@example.com"}]).data["selected"][0]["text"])
    """
    assert python(code) == (0, "[REDACTED:email]")


def test_a_workspace_and_the_commands_need_no_dist_info(python, tmp_path):
    (tmp_path / "m.jsonl").write_text('{"id": "a", "text": "tea"}\n')
    for command in ("--version", "init", "import m.jsonl --graph g", "audit verify", "doctor"):
        status, output = python(MAIN, *command.split())
        assert status == 0, output
    listed = json.loads(python(MAIN, "plugins", "--json")[1])["plugins"]
    assert len(listed) == 12
    assert {(row["distribution"], row["problem"]) for row in listed} == {("phase-memory", None)}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("builtins:dict", "is provided by both other and phase-memory"),
        ("absent:Redactor", "reinstall or mend other and phase-memory"),
    ],
)
def test_another_package_cannot_take_a_built_in_name(python, package, target, message):
    info = package.with_name("other-1.0.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: other\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[phase_memory.redactors]\npatterns = {target}\n")
    status, output = python("from phase_memory import Runtime; Runtime()")
    assert status == 1
    assert message in output


def test_the_version_in_the_code_is_the_projects():
    from phase_memory.model.version import VERSION

    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert project["project"]["version"] == VERSION


def test_the_python_twin_runs_where_there_is_no_extension(python):
    assert python(BACKEND) == (0, "python")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("_native.abi3.so", ""),
        ("_native.abi3.so", "not a library" * 99),
        ("_native.cpython-39-darwin.so", "for another Python"),
        ("_native.pyd", "for another system"),
        ("_native.py", "import a_library_that_it_needs"),
        ("_native.py", "raise SystemError"),
    ],
    ids=range(6),
)
def test_a_broken_extension_is_an_error_with_a_remedy(python, package, name, content):
    (package / name).write_text(content)
    status, output = python(MAIN, "scrub", "--help")
    assert status == 2
    assert output.startswith("error: the rust backend cannot be loaded")
    assert "PHASE_MEMORY_BACKEND=python" in output
    assert python(BACKEND, backend="python") == (0, "python")
