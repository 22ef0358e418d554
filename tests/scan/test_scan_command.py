import json
import shlex
from pathlib import Path

import pytest

from commands import run

DEMO = Path(__file__).parents[2] / "examples/demo/unlabelled.jsonl"


def test_the_first_scan_needs_no_config_and_its_next_steps_work(tmp_path):
    result = run("scan", DEMO, cwd=tmp_path)
    assert (result.returncode, result.stderr, [*tmp_path.iterdir()]) == (0, "", [])
    assert result.stdout.startswith("Found 1 credential and 3 personal values. 1 record could not")
    for value in ("Tr0ub4dor", "4111", "dana@", "555"):
        assert value not in result.stdout.replace(str(DEMO), "")
    steps = [line for line in result.stdout.splitlines() if line.strip().startswith("phase-memory")]
    assert [run(*shlex.split(step)[1:], cwd=tmp_path).returncode for step in steps] == [0, 0]
    again = json.loads(run("scan", "clean.jsonl", "--json", cwd=tmp_path).stdout)["data"]
    assert (again["memories"], again["credential"], again["personal"]) == (8, {}, {})
    assert '"scan":{' in (tmp_path / "audit/events.jsonl").read_text()


@pytest.mark.parametrize(
    ("lines", "kinds", "status", "said"),
    [
        ('{"text": "a"}', "credential,card", 0, "Found no credential and no personal data."),
        ('{"text": "a"}', "unlabelled", 1, "failed on unlabelled: it was found"),
        ('{"text": "a"}\n{"text": "cut', "card", 1, "unreadable records could hold it"),
        ('{"text": "a"}', "secrets", 2, "cannot fail on 'secrets'"),
        ('{"id": "a"}\n{"id": "b"}', "card", 2, "no record of this input can be read"),
        ("", "card", 2, "nothing was scanned"),
    ],
)
def test_the_exit_status_is_never_a_false_all_clear(tmp_path, lines, kinds, status, said):
    result = run("scan", "-", "--fail-on", kinds, cwd=tmp_path, stdin=lines)
    assert result.returncode == status
    assert said in result.stdout + result.stderr


def test_the_page_escapes_names_says_what_it_capped_and_loads_nothing(tmp_path):
    record = {"id": "<script>", "tenant": "<img src=x>", "text": "a", "<b>": "ann@example.com"}
    (tmp_path / "m.jsonl").write_text(f"{json.dumps(record)}\n" * 130)
    assert run("scan", "m.jsonl", "--html", "scan.html", cwd=tmp_path).returncode == 0
    page = (tmp_path / "scan.html").read_text()
    assert "&lt;script&gt;" in page
    assert "30 more are counted" in page
    assert not any(each in page for each in ("<script", "<img", "ann@", "://"))
    assert run("scan", "m.jsonl", "--html", "m.jsonl", cwd=tmp_path).returncode == 2
