import json
import subprocess
import sys
from pathlib import Path

import pytest

from phase_memory.cli import main
from support import EMAIL, jsonl, node

ROOT = Path(__file__).parents[2]
NODES = [
    node("a", f"write to {EMAIL}\x1b[2J"),
    node("b", "zebra", labels=["restricted"]),
    node("c", "x"),
]


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command in a workspace that holds NODES, and returns what it printed."""

    def run(command, status=0):
        with pytest.raises(SystemExit) as exit:
            main(command.split())
        out, err = capfd.readouterr()
        assert (exit.value.code or 0) == status, err
        return json.loads(out)["data"] if "--json" in command else out + err

    monkeypatch.chdir(tmp_path)
    Path("in.jsonl").write_bytes(jsonl(NODES))
    run("init")
    assert run("import in.jsonl --graph g") == "Graph g: 3 added.\n"
    return run


def configure(lines):
    config = Path("phase-memory.toml")
    config.write_text(config.read_text().replace("[review]\n", f"[review]\n{lines}\n"))


def test_a_deletion_is_asked_for_refused_shown_approved_and_receipted(cli):
    (action,) = cli("forget a --graph g --actor agent:x --json")["actions"]
    assert cli("review list --json")["actions"] == [action]
    id = action["id"][7:11]
    assert "review_required" in cli(f"lifecycle apply {id} --graph g", 3)
    assert "gateway_denied" in cli(f"review approve {id} --actor agent:x", 3)
    assert '-text: "write to [REDACTED:email]\\u001b[2J"' in cli(f"review show {id}")
    assert "a erased" in cli(f"review approve {id} --apply")
    assert "review_used" in cli(f"lifecycle apply {id}", 3)
    assert "delete, erased" in cli("events a --graph g")
    assert "not in this graph" in cli("show a --graph g", 2)
    assert "is sound" in cli("doctor")


def test_every_way_out_withholds_and_scrubs(cli):
    for command in ("activate", "compile", "export", "show a", "show b", "explain b", "events"):
        printed = cli(f"{command} --graph g") + str(cli(f"{command} --graph g --json"))
        assert "zebra" not in printed
        assert EMAIL not in printed
    assert "\x1b" not in cli("show a --graph g")
    cli("export --graph g --raw -o raw.jsonl")
    assert Path("raw.jsonl").read_bytes() == jsonl(NODES)


def test_someone_alone_is_told_how_to_allow_self_review(cli):
    cli("forget c --graph g")
    assert "allow_self_review" in cli("review approve --all", 3)
    cli("forget a --graph g --actor agent:x")
    assert "one was left out" in cli("review approve --all --apply")
    configure("allow_self_review = true")
    assert "c erased" in cli("review approve --all --apply")


def test_a_plan_is_applied_as_far_as_it_is_approved(cli):
    Path("p.toml").write_text('id = "p"\n[lifecycle]\nstabilize_after = "0s"\n')
    cli("profile import p.toml")
    configure("allow_self_review = true")
    first, second = cli("lifecycle plan --graph g --json")["actions"]
    cli(f"review approve {first['id']}")
    cli(f"review reject {second['id']} --reason no")
    assert cli("lifecycle apply --graph g --dry-run --json")["applied"] == []
    assert cli("lifecycle apply --graph g --json")["applied"] == [first["id"]]
    assert "review_rejected" in cli(f"lifecycle apply {second['id']}", 3)


def test_an_approved_deletion_goes_before_an_edit_of_the_same_node(cli):
    Path("edit.jsonl").write_bytes(jsonl([node("c", "y", phase="rigid")]))
    cli("import edit.jsonl --graph g --actor agent:x")
    cli("forget c --graph g --actor agent:x")
    assert "c erased" in cli("review approve --all --apply")


def test_the_demo_ends_with_a_receipt(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    demo = subprocess.run(
        ["sh", ROOT / "examples/demo/run.sh"], capture_output=True, text=True, check=True
    )
    assert demo.stdout.index("Found 1 credential") < demo.stdout.index("phase-memory init")
    assert "refused (review_required)" in demo.stdout
    assert "refund erased" in demo.stdout
