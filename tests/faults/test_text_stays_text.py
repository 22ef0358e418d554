"""Escape codes, markup and SQL in every place where a user's text can stand, for every command."""

import json
import re
import sys

import pytest

from operations import create_shared_workspace
from phase_memory.cli import main
from support import jsonl

MARKUP = "[bold]<script>'); DROP TABLE rows;--%_"
ODD = f"\x1b]0;t\x07\x9b2J\u202e\x7f{MARKUP}"
CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202e]")
COMMANDS = """
activate FILE | compile FILE | redact FILE -o - | import FILE --graph ODD | export --graph ODD
export --graph ODD --raw | activate --graph ODD | compile --graph ODD | show ODD --graph ODD
show ODD --graph ODD --raw | explain ODD --graph ODD | profile plan PROFILE
profile import PROFILE --graph ODD | lifecycle plan --graph ODD | forget ODD --graph ODD
review list | review show ACTION | review show ACTION --raw | policy diff CONFIG FILE
review approve ACTION --reason ODD --obligation ODD --actor REVIEWER | review show ACTION
lifecycle apply --graph ODD | events --graph ODD | doctor
"""


@pytest.fixture
def on_a_terminal(tmp_path, monkeypatch, capfd):
    """Runs a command, and returns its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "500")

    def run(*arguments):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        printed = "".join(capfd.readouterr())
        assert not CONTROL.search(printed), (arguments, printed)
        return stop.value.code, printed

    return run


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_no_command_lets_text_drive_the_terminal_the_store_or_the_report(
    form, on_a_terminal, tmp_path
):
    config = create_shared_workspace(tmp_path)
    config.write_text(config.read_text().replace("reviewer =", '"as *" =', 1))
    record = {"id": ODD, "text": ODD, "kind": ODD, ODD: {ODD: ODD}, "tenant": ODD}
    records = [record, record | {"id": f"{ODD}2", "secret": True}]
    (file := tmp_path / ODD).write_bytes(jsonl(records).replace(rb"\u009b", "\x9b".encode()))
    (profile := tmp_path / "profile.json").write_text(json.dumps({"id": ODD}))
    words = {"ODD": ODD, "FILE": file, "PROFILE": profile, "CONFIG": config}
    words["REVIEWER"] = f"as reviewer {ODD}"
    for command in re.split(r" \| |\n", COMMANDS.strip()):
        scope = ["--all-tenants"] if command.startswith("profile") else ["--tenant", ODD]
        actor = [] if "--actor" in command else ["--actor", f"as {ODD}"]
        given = [words.get(word, word) for word in command.split()]
        shape = [] if command.startswith("redact") else form
        status, printed = on_a_terminal(*given, *scope, *actor, *shape)
        assert status == 0, (command, printed)
        if command.startswith(("activate", "show", "export", "events")):
            assert MARKUP in printed, command
        if command.startswith("forget"):
            words["ACTION"] = re.search(r"\b[0-9a-f]{8,}", printed.rpartition("action:")[2])[0]

    for command in (["log"], ["trace", ODD], ["match", file], ["verify"]):
        assert on_a_terminal("audit", *command, *form)[0] in (0, 1)
    assert MARKUP in on_a_terminal("scrub", file)[1]
    assert on_a_terminal("audit", "report", "-o", "report.html")[0] == 0
    report = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in report
    assert "<script>" not in report


@pytest.mark.parametrize(
    "arguments",
    [
        [ODD],
        ["activate", ODD],
        ["activate", f"--{ODD}"],
        ["plugins", ODD],
        ["init", ODD],
        ["doctor", "--config", ODD],
        ["activate", "-", "--max-items", ODD],
        ["audit", "log", "--since", ODD],
    ],
)
def test_an_argument_that_is_quoted_back_holds_no_escape_code(arguments, on_a_terminal):
    assert on_a_terminal(*(each.replace("\u202e", "") for each in arguments))[1]
