from functools import partial

import pytest

import commands

TEXT = "Grüße an ann@example.com\npassword:\n  Zx9qw77\nfrom 10.1.2.3, no line end"
SCRUBBED = (
    "Grüße an [REDACTED:email]\npassword:\n  [REDACTED:password]\nfrom [REDACTED:ip], no line end"
)
CONFIG = '[gateway]\nuse = "allow-all"\n[[sinks]]\nuse = "memory"\n'


@pytest.fixture
def run(tmp_path):
    return partial(commands.run, "scrub", cwd=tmp_path)


def configure(folder, head="", tail=""):
    commands.run("init", cwd=folder)
    (folder / "phase-memory.toml").write_text(head + CONFIG + tail)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_and_a_pipe_are_scrubbed_alike(run, tmp_path, encoding):
    (tmp_path / "notes.txt").write_text(TEXT, encoding)
    for result in (run("notes.txt"), run(stdin=TEXT)):
        assert (result.returncode, result.stdout, result.stderr) == (0, SCRUBBED, "")


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("utf-16-le", 1), ("cp1252", 2)])
def test_text_in_another_encoding_is_refused_not_passed_through(run, tmp_path, encoding, line):
    (tmp_path / "notes.txt").write_text("ann@example.com\n" + "é" * (line - 1), encoding)
    result = run("notes.txt")
    assert (result.returncode, result.stdout) == (2, "")
    assert f"notes.txt, line {line}: is not UTF-8" in result.stderr


def test_a_missing_file_is_named(run):
    result = run("gone.txt")
    assert (result.returncode, "gone.txt: cannot be read" in result.stderr) == (2, True)


def test_the_config_adjusts_the_rules(run, tmp_path):
    options = 'off = ["ip"]\nterms = ["Falcon"]\npatterns = { staff = \'EMP-\\d+\' }\n'
    configure(tmp_path, tail='[[redactors]]\nuse = "patterns"\n' + options)
    assert run(stdin="falcon EMP-7 10.1.2.3").stdout == "[REDACTED:term] [REDACTED:staff] 10.1.2.3"


@pytest.mark.parametrize(
    ("head", "tail", "message"),
    [
        ("redactors = []\n", "", "turns scrubbing off"),
        ("", '[[redactors]]\nuse = "patterns"\npatterns = { a = "(a+)+b" }', "could run away"),
    ],
)
def test_a_config_that_cannot_scrub_stops_the_command(run, tmp_path, head, tail, message):
    configure(tmp_path, head, tail)
    result = run(stdin=TEXT)
    assert (result.returncode, result.stdout, message in result.stderr) == (2, "", True)
