import json
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from commands import run
from phase_memory.config.plugins import OURS
from support import EMAIL, jsonl, node

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


def test_the_example_plugin_is_installed_by_pip_and_activated_by_config(tmp_path):
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, EXAMPLE], check=True)
    nodes = [
        node("ours", f"STAFF-123456 is {EMAIL}", labels=["team:billing"]),
        node("theirs", labels=["team:legal"]),
    ]
    (tmp_path / "m.jsonl").write_bytes(jsonl(nodes))

    def texts(actor, **environment):
        result = run("activate", "m.jsonl", "--json", "--actor", actor, cwd=tmp_path, **environment)
        if result.returncode:
            return result.returncode
        return [each["text"] for each in json.loads(result.stdout)["data"]["selected"]]

    inert = ["STAFF-123456 is [REDACTED:email]", "a memory"]
    assert texts("agent:support", PYTHONPATH=site) == inert
    shutil.copy(EXAMPLE / "phase-memory.toml", tmp_path)
    assert texts("agent:support", PYTHONPATH=site) == ["[REDACTED:badge] is [REDACTED:email]"]
    assert texts("stranger", PYTHONPATH=site) == 3
    with closing(sqlite3.connect(tmp_path / "events.db")) as database:
        events = [json.loads(line) for (line,) in database.execute("SELECT line FROM events")]
    assert [event["policy_decision"]["allowed"] for event in events] == [True, False]
    assert texts("agent:support") == 2


def add_distribution(site, name, plugins, source):
    info = site / f"{name}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    entries = "".join(f"{plugin} = {name}:Plugin\n" for plugin in plugins)
    (info / "entry_points.txt").write_text(f"[phase_memory.sinks]\n{entries}")
    (site / f"{name}.py").write_text(source)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("jsnol", "is not installed; pip install the package that has it, or did you mean 'jsonl'"),
        ("twice", "is provided by both one and two; pip uninstall one of them"),
        ("broken", "cannot be imported (ModuleNotFoundError: No module named 'absent'); reinstall"),
        ("shapeless", "give it a plain method `write`"),
        ("unready", "did not start (ZeroDivisionError: division by zero)"),
        ("memory", None),
    ],
)
def test_a_bad_plugin_stops_start_up_only_when_it_is_named(tmp_path, name, message):
    site = tmp_path / "site"
    add_distribution(site, "one", ["twice", "shapeless"], "class Plugin: pass")
    add_distribution(site, "two", ["unready", "twice"], "def Plugin(): 1 / 0")
    add_distribution(site, "three", ["broken"], "import absent")
    config = f'[gateway]\nuse = "allow-all"\n[[sinks]]\nuse = "{name}"'
    (tmp_path / "phase-memory.toml").write_text(config)
    result = run("activate", "-", stdin="[]", cwd=tmp_path, PYTHONPATH=site)
    if message is None:
        assert (result.returncode, result.stderr) == (0, "")
    else:
        (line,) = result.stderr.splitlines()
        assert result.returncode == 2
        assert f"sink '{name}': " in line
        assert message in line


def test_the_plugins_that_we_say_are_ours_are_those_in_the_tree():
    found = {port: [] for port in OURS}
    for path in sorted(EXAMPLE.parents[1].glob("plugins/*/pyproject.toml")):
        for group, names in tomllib.loads(path.read_text())["project"]["entry-points"].items():
            assert [*names] == [path.parent.name]
            found[group.removeprefix("phase_memory.")] += names
    assert found == {port: [*names] for port, names in OURS.items()}


def test_plugins_lists_options_without_values_and_survives_broken_plugins(tmp_path):
    site = tmp_path / "site"
    add_distribution(site, "one", ["noisy"], "print('hi')\ndef Plugin(token='hush', url=''): ...")
    add_distribution(site, "two", ["broken"], "import absent")
    add_distribution(site, "three", ["quits"], "raise SystemExit(4)")
    add_distribution(site, "four", ["number"], "Plugin = 4")
    (tmp_path / "phase-memory.toml").write_text(
        'gateway.use = "gone"\nsinks = [{ use = "noisy", token = "hush", url = "${UNSET}" }]'
    )
    table, listing = (run("plugins", *j, cwd=tmp_path, PYTHONPATH=site) for j in ([], ["--json"]))
    assert "token*, url*" in table.stdout
    assert "hush" not in table.stdout + listing.stdout
    rows = {row["name"]: row for row in json.loads(listing.stdout)["plugins"]}
    assert [*rows["noisy"].values()][2:6] == ["one", "1.0", True, ["token", "url"]]
    assert (rows["jsonl"]["active"], rows["jsonl"]["options"][0]) == (False, "path")
    problems = {name for name, row in rows.items() if row["problem"]}
    assert problems == {"broken", "quits", "number", "gone"}


def test_doctor_reports_every_adapter_and_not_only_the_first_that_fails(tmp_path):
    site = tmp_path / "site"
    source = "class Plugin:\n    def write(self, events): raise OSError('no route')"
    add_distribution(site, "one", ["down"], source)

    def doctor(config):
        (tmp_path / "phase-memory.toml").write_text(config)
        result = run("doctor", "--json", cwd=tmp_path, PYTHONPATH=site)
        report = json.loads(result.stdout)
        failed = [each["name"] for each in report["adapters"] if each["problem"]]
        return result.returncode, failed, len(report["adapters"]), "data" in report

    gateway, log = 'gateway.use = "allow-all"\n', '{ use = "jsonl", path = "log/e.jsonl" }'
    assert doctor(f"{gateway}sinks = [{log}]") == (0, [], 3, False)
    assert "1 event sealed" in run("audit", "verify", cwd=tmp_path).stdout
    optional = f'sinks = [{log}, {{ use = "down", required = false }}]\nstore.use = "memory"'
    assert doctor(gateway + optional) == (1, ["down"], 5, True)
    broken = (
        'gateway = [{ use = "gone" }, { use = "allow-all" }]\n'
        f'sinks = [{{ use = "down" }}, {log}]\nstore = {{ use = "sqlite", path = "log" }}'
    )
    assert doctor(broken) == (1, ["gone", "down", "sqlite"], 6, False)
