"""`doctor` and the `audit` commands on observed calls, and on one tenant."""

import json
import re
import shutil
from html import unescape
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest

from wrapping import KEY, RESTRICTED

# isort: split
from langgraph.store.memory import InMemoryStore

from phase_memory import Runtime
from phase_memory.cli import main
from phase_memory.integrations.langgraph import GovernedStore

CONFIG = Path("phase-memory.toml")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a new workspace, and returns its status and what it printed."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main([*arguments])
        return end.value.code, capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    run("init")
    return run


def use(tenant="acme", mode="observe", name="support"):
    space = ("memories", tenant)
    with Runtime.from_config(CONFIG) as runtime:
        options = {"tenant_position": 1, "name": name, "actor": f"agent:{tenant}", "mode": mode}
        store = GovernedStore(InMemoryStore(), runtime, {"tenant": tenant}, **options)
        store.put(space, "key", {"text": f"use {KEY}"})
        store.put(space, "pay", {"text": "salary"} | RESTRICTED)
        store.search(space)
        store.delete(space, "key")


def report(run, *options):
    """The page's words, with a bar between its elements."""
    status, page = run("audit", "report", "-o", "-", *options)
    assert status == 0
    return unescape(re.sub(r"(<[^>]*>)+", "|", page.partition("<body>")[2]))


def test_no_command_takes_an_observed_call_for_protection(run):
    use()
    events = [*map(json.loads, run("audit", "log", "--json")[1].splitlines())]
    schema = json.loads((files("phase_memory") / "schemas" / "event.json").read_bytes())
    for event in events:
        jsonschema.validate(event, schema)
    assert KEY not in str(events)
    assert run("audit", "log", "--verdict", "observed")[1].count(" observed ") == len(events) == 4
    assert "No events" in run("audit", "log", "--verdict", "allowed")[1]
    traced = json.loads(run("audit", "trace", "pay", "--json")[1])["events"]
    assert [e["parts"] for e in traced] == [
        ["written unchecked"],
        ["recalled in full, unprotected"],
    ]
    Path("prompt").write_text(f"use {KEY}\nsalary")
    status, printed = run("audit", "match", "prompt", "--json")
    answer = json.loads(printed)
    assert (status, answer["matched"], answer["proven"], answer["observed"]) == (
        1,
        True,
        False,
        True,
    )
    page = report(run)
    assert "|0| memories withheld|0| values scrubbed|0| reviews|0| memories deleted|" in page
    assert "|support|4|1|1|1|0|0|" in page
    assert "oldest first.|None.|" in page


def test_a_store_is_not_behind_a_log_for_lacking_observed_changes(run):
    assert run("doctor")[0] == 0
    shutil.copy("memory.db", "backup")
    use()
    shutil.copy("backup", "memory.db")
    assert run("doctor")[0] == 0
    use(mode="enforce")
    shutil.copy("backup", "memory.db")
    assert run("doctor")[0] == 1


@pytest.mark.parametrize("has_store", [True, False])
def test_doctor_names_a_backend_until_it_enforces(run, has_store):
    if not has_store:
        CONFIG.write_text(re.sub(r"\n\[store]\n.*\n.*", "", CONFIG.read_text()))
    use()
    status, printed = run("doctor")
    assert (status, printed.count("the backend 'support' only observes")) == (0, 1)
    with Runtime.from_config(CONFIG) as runtime:
        GovernedStore(InMemoryStore(), runtime, {"tenant": "a"}, name="support").search(("x",))
    assert "only observes" not in run("doctor")[1]


def test_commands_enforce_on_a_backend_whose_table_observes(run):
    Path("notes/acme").mkdir(parents=True)
    Path("notes/acme/a.md").write_text(f"use {KEY}")
    table = '[backends.notes]\nuse = "markdown"\npath = "notes"\nmode = "observe"\n'
    CONFIG.write_text(CONFIG.read_text() + table)
    assert "'notes' only observes" in run("doctor")[1]
    assert "[REDACTED" in run("export", "--graph", "notes", "--tenant", "acme")[1]
    run("forget", "a.md", "--graph", "notes", "--tenant", "acme")
    assert Path("notes/acme/a.md").exists()
    assert "|notes|delete a.md|" in report(run)


@pytest.mark.parametrize("source", [(), ("--log", "audit")])
def test_a_tenants_report_has_its_policy_and_reviews_and_nothing_of_anothers(run, source):
    use("acme", "enforce")
    use("globex", "enforce", "globex-chat")
    use("globex", "observe", "globex-trial")
    run("review", "list", "--all-tenants", "--actor", "globex-admin")
    page = report(run, "--tenant", "acme", *source)
    assert "globex" not in page
    assert "|4| operations|" in page
    assert "|Denied labels|restricted|" in page
    assert ("From the log alone" in page) == ("With no config" in page) == bool(source)
    assert re.search(r"\|agent:acme\|support\|delete id:\w+\|\w{12}\|pending\|", page)
    assert report(run, *source).count("|pending|") == 2
    run("review", "approve", "--all", "--all-tenants")
    assert "|approved, not applied|" in report(run, "--tenant", "acme", *source)
    run("review", "reject", "--all", "--all-tenants")
    assert "|delete id:" not in report(run, "--tenant", "acme", *source)


def test_the_log_of_one_tenant(run):
    use("acme")
    use("globex")
    events = [*map(json.loads, run("audit", "log", "--tenant", "acme", "--json")[1].splitlines())]
    assert [event["actor"] for event in events] == ["agent:acme"] * 4
    assert run("audit", "log", "--tenant", "")[0] != 0


def test_a_report_makes_no_store_where_it_is_lost(run):
    use(mode="enforce")
    Path("memory.db").unlink()
    assert "From the log alone" in report(run)
    assert not Path("memory.db").exists()
