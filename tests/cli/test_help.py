import click
import pytest

from phase_memory import Runtime
from phase_memory.cli import main
from phase_memory.cli.app import app

CONTEXT = click.Context(app)
COMMANDS = {name: app.get_command(CONTEXT, name) for name in app.list_commands(CONTEXT)}
GROUPS = {name: [*each.commands] for name, each in COMMANDS.items() if hasattr(each, "commands")}


def status_of(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([*arguments])
    return stopped.value.code


@pytest.mark.parametrize("group", [None, *GROUPS])
def test_each_command_has_a_whole_summary_on_one_line(group, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert status_of(*filter(None, [group]), "--help") == 0
    listed = capsys.readouterr().out.partition("Show this message and exit.")[2]
    rows = [line for line in listed.splitlines() if line.startswith(" ")]
    assert [row.split()[0] for row in rows] == GROUPS.get(group, [*COMMANDS])
    assert max(map(len, rows)) <= 80
    assert [row for row in rows if not row.endswith(".") or row.endswith("...")] == []


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["actvate"], "Did you mean 'activate'?"),
        (["activate", "--max-items", "-1"], "Invalid value for '--max-items'"),
        (["activate", "--max-items", "many"], "Invalid value for '--max-items'"),
        (["label"], "Missing option '--graph'"),
        (["audit", "prove"], "Missing argument 'OPERATION_ID'"),
    ],
)
def test_a_mistyped_command_is_bad_input(arguments, said, capsys):
    assert status_of(*arguments) == 2
    assert said in capsys.readouterr().err


def test_an_interrupted_command_exits_as_shells_expect(monkeypatch, tmp_path):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Runtime, "plan_activation", interrupt)
    assert status_of("activate", "memories.jsonl") == 130
