import json
from functools import partial

import pytest
from click.testing import CliRunner

import commands
from phase_memory.cli.app import app
from support import EMAIL, jsonl, node

NODES = [
    node("open", f"write to {EMAIL} \x1b[31m[bold]", score=1),
    node("closed", "zqxmarkzqx", labels=["restricted"]),
    node("theirs", tenant="acme"),
]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "m.jsonl").write_bytes(jsonl(NODES))
    return partial(commands.run, cwd=tmp_path)


def test_a_workspace_governs_the_folders_below_it(run, tmp_path):
    assert run("init").returncode == 0
    (tmp_path / "below").mkdir()
    result = run("activate", "../m.jsonl", "--actor", "agent:a", cwd=tmp_path / "below")
    assert (result.returncode, result.stderr) == (0, "")
    assert r"write to [REDACTED:email] \x1b[31m[bold]" in result.stdout
    assert "closed  note  denied_label" in result.stdout
    assert "zqxmarkzqx" not in result.stdout

    refused = run("redact", "m.jsonl", "-o", "out", "--actor", "agent:a")
    assert (refused.returncode, refused.stdout, (tmp_path / "out").exists()) == (3, "", False)
    events = map(json.loads, (tmp_path / "audit" / "events.jsonl").read_text().splitlines())
    assert [(event["source_ref"], event["stage"]) for event in events] == [
        ("../m.jsonl", "done"),
        ("m.jsonl", "aborted"),
    ]


def test_init_replaces_nothing(run, tmp_path):
    (tmp_path / ".gitignore").write_text("*.log")
    run("init")
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert "wrote" not in run("init").stdout
    assert all(path.read_bytes() == content for path, content in files.items())
    assert (tmp_path / ".gitignore").read_text().startswith("*.log\n/keys/\n")


def test_without_a_config_commands_say_so_and_redact_wants_a_policy(run):
    assert "no phase-memory.toml found" in run("compile", "m.jsonl").stderr
    result = run("redact", "m.jsonl", "-o", "out")
    assert result.returncode == 2
    assert "needs a policy" in result.stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.toml", "", "states nothing"),
        ("p.toml", '# denied_labels = ["restricted"]', "states nothing"),
        ("p.json", "null", "states nothing"),
        ("p.toml", 'denied_labels =\xa0["restricted"]', "no-break"),
        ("p.toml", "denied_labels = [“restricted”]", "straight quotes"),
        ("p.toml", '```toml\ndenied_labels = ["restricted"]\n```', "Markdown fence"),
        ("p.toml", '[policy]\rdenied_labels = ["restricted"]\r', "line ends"),
        ("p.toml", "[policy]", None),
        ("p.json", "{}", None),
    ],
)
def test_only_a_policy_file_that_says_so_restricts_nothing(run, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content.encode())
    result = run("redact", "m.jsonl", "-o", "-", "--policy", name)
    assert (result.returncode, "zqxmarkzqx" in result.stdout) == (
        (2, False) if message else (0, True)
    )
    assert (message or "allowed") in result.stderr


def test_options_add_to_the_policy_file(run, tmp_path):
    (tmp_path / "p.toml").write_text('[policy]\ndenied_labels = ["restricted"]')
    options = ["--policy", "p.toml", "--deny-label", "other", "--tenant", "acme", "--json"]
    envelope = json.loads(run("activate", "m.jsonl", *options).stdout)
    assert envelope["policy_decision"]["context"]["denied_labels"] == ["other", "restricted"]
    assert [each["id"] for each in envelope["data"]["selected"]] == ["open", "theirs"]


def test_pipes_carry_only_the_result(run):
    lines = jsonl(NODES).decode()
    redacted = run("redact", "-", "-o", "-", "--deny-label", "restricted", stdin=lines)
    assert [json.loads(line)["id"] for line in redacted.stdout.splitlines()] == ["open", "closed"]
    compiled = run("compile", "-", "--max-items", "1", stdin=lines)
    assert compiled.stdout.endswith("[REDACTED:email] &#27;[31m[bold]\n</memory>\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["activate", "bad.jsonl"], "bad.jsonl, line 2: field 'secret': must be true or false"),
        (["activate", "absent"], "absent: cannot be read (No such file or directory)"),
        (["activate", "m.jsonl", "--deny-label", ""], "need a label that is not empty"),
        (["redact", "m.jsonl", "-o", "no/out"], "no/out: cannot be written"),
        (["redact", "m.jsonl", "-o", "m.jsonl"], "m.jsonl: is also the input"),
        (["redact", "m.jsonl", "-o", "new/"], "new/: cannot be written"),
        (["redact", "m.jsonl", "-o", "audit/events.jsonl"], "is a log, a store, a key"),
        (["redact", "m.jsonl", "-o", "audit/events.jsonl.pub"], "is a log, a store, a key"),
        (["redact", "m.jsonl", "-o", "keys/digest.key"], "is a log, a store, a key"),
        (["redact", "m.jsonl", "-o", "memory.db-wal"], "is a log, a store, a key"),
        (["activate", "m.jsonl", "--policy", "a", "--policy", "b"], "more than once"),
    ],
)
def test_bad_input_gets_one_line(run, tmp_path, arguments, message):
    run("init")
    (tmp_path / "bad.jsonl").write_bytes(jsonl([node("a"), node("b", secret="zqxmarkzqx")]))
    result = run(*arguments)
    (line,) = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert message in line


def test_plugins_shows_what_the_config_activates(run):
    run("init")
    plugins = json.loads(run("plugins", "--json").stdout)["plugins"]
    active = {(plugin["port"], plugin["name"]): plugin["active"] for plugin in plugins}
    assert (active["gateways", "rules"], active["gateways", "allow-all"]) == (True, False)


@pytest.mark.parametrize(
    ("name", "content", "causes"),
    [
        ("a.csv", "id,text\na,tea\nb,milk\n", {"format": 2}),
        ("mcp.jsonl", '{"name":"Al","observations":[]}\n' * 2, {"repeated_name": 2}),
        ("a.md", "Likes tea.\n", {"format": 1}),
        ("a.json", '{"results": [{"memory": "tea"}]}', {"format": 1}),
        (
            "a.jsonl",
            '{"text":"a"}\n{"text":7}\n{"content":["a"]}\n{"text":"a","deleted":true}\n',
            {"skipped": 1, "layout": 1, "retired": 1},
        ),
    ],
)
def test_bench_says_why_records_are_read_in_python(tmp_path, monkeypatch, name, content, causes):
    monkeypatch.setattr("phase_memory.cli.bench._SECONDS_EACH", 0)
    monkeypatch.setattr("phase_memory.cli.bench._sample_actions", lambda _: [{"kind": "a"}])
    (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path)

    def bench(*options):
        return CliRunner().invoke(app, ["bench", name, "--skip-invalid", *options]).stdout

    report = json.loads(bench("--json"))
    assert report["results"][0]["slow_path"] == causes
    assert bench().count(" read in Python: ") == len(causes)


def test_bench_measures_both_twins_on_the_users_file(run):
    report = json.loads(run("bench", "m.jsonl", "--json").stdout)
    assert report["input_bytes"] == len(jsonl(NODES))
    assert {(row["work"], row["backend"]) for row in report["results"]} == {
        (work, backend)
        for work in ("redact", "redact, no scrubbing", "action ids")
        for backend in ("rust", "python")
    }
