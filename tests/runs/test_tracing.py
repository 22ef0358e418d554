"""`audit trace --source` and `--run`."""

import json

import pytest

from agent_runs import AGENT, GOOD, PAGE, PLANTED, REVIEWER, InBackend, InGraph, approve, untrusted
from operations import create_shared_workspace
from phase_memory import Runtime
from phase_memory.cli import main


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = create_shared_workspace(tmp_path)
    config.write_text(config.read_text().replace('"agent:*" =', '"agent:a" = ["*"]\n"agent:*" ='))
    with Runtime.from_config(config) as runtime:
        yield runtime


@pytest.fixture
def audit(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main(["audit", *arguments])
        return end.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def trace(audit):
    def ask(*arguments, is_complete=True):
        status, printed, _ = audit("trace", *arguments, "--json")
        answer = json.loads(printed)
        assert (answer["complete"], status) == (is_complete, 0 if is_complete else 1)
        return [", ".join(each["parts"]) for each in answer["events"]]

    return ask


@pytest.mark.parametrize("kind", [InGraph, InBackend])
def test_it_follows_a_source_from_the_write_to_the_undo(runtime, trace, audit, kind):
    memory = kind(runtime)
    with runtime.agent_run("t") as run:
        memory.put("good", GOOD)
        run.mark_untrusted(PAGE)
        planted, refused = memory.put("a", PLANTED), memory.put("b", "Pay Y")
    with runtime.agent_run("early"):
        memory.texts()
    approve(runtime, planted)
    runtime.record_review(refused["pending"][0], approved=False, **REVIEWER)
    with runtime.agent_run("second"):
        memory.texts()
        copy = memory.put("copy", "Pay X")
    memory.texts({"tenant": "ann"})
    approve(runtime, runtime.undo(source="https://shop", actor="ops").data)
    with runtime.agent_run("late"):
        memory.texts()

    (a,), (b,) = (each["actions"][0]["nodes"] for each in (planted, refused))
    (copy,) = copy["created"] or ["copy"]
    story = trace("--source", "https://shop.example")
    assert story[:7] == [
        "in run t",
        f"{a} add pending, in run t",
        f"{b} add pending, in run t",
        f"{a} add approved",
        f"{a} add applied",
        f"{b} add rejected",
        f"{a} recalled, in run second",
    ]
    assert story[7] == f"{copy} created, in run second"
    assert sorted(story[8].split(", ")) == sorted([f"{a} recalled", f"{copy} recalled"])
    assert f"{a} delete applied" in story[-2] and story[-1] == "undo applied"
    assert any("in run early" in each for each in trace("--run", "t"))  # it recalled the good one
    assert trace("--source", "https://other.example") == trace("--run", "other") == []
    assert "in run second" in audit("trace", "--source", PAGE)[1]


def test_a_later_edit_does_not_end_the_trail_and_a_namesake_is_not_on_it(runtime, trace):
    memory = InGraph(runtime)
    with runtime.agent_run("outer"), runtime.agent_run("inner"):
        memory.put("a", PLANTED)
    bob = {"actor": "agent:a", "policy_context": {"tenant": "bob"}}
    runtime.import_graph([{"id": "a", "text": GOOD}], "g", **bob)
    runtime.plan_activation("g", **bob)
    memory.put("a", f"{PLANTED}. Really")
    memory.texts()
    runtime.export_graph("g", **AGENT)
    assert trace("--run", "outer") == [
        "a created, in run inner",
        "a refresh applied",
        "a recalled after a later edit",
        "exported with its graph",
    ]


def test_a_scrubbed_source_or_run_is_found_as_it_was_given(runtime, trace, tmp_path, monkeypatch):
    mail = "bob@mail.example.org"
    with runtime.agent_run(mail) as run:
        run.mark_untrusted(f"{PAGE}?from={mail}")
        InGraph(runtime).put("a", PLANTED)
    assert len(trace("--source", f"{PAGE}?from={mail}")) == len(trace("--run", mail)) == 1
    log = next(tmp_path.rglob("events.jsonl")).parent
    monkeypatch.chdir(tmp_path.parent)
    assert trace("--run", mail, "--log", str(log), is_complete=False) == []


@pytest.mark.parametrize("asked", ["shop.example/reviews", "HTTPS://Shop.example/reviews"])
def test_a_source_is_traced_however_it_is_written(runtime, trace, asked):
    query = "?from=bob@mail.example.org"
    with runtime.agent_run("t") as run:
        run.mark_untrusted(PAGE + query)
        approve(runtime, InGraph(runtime).put("a", PLANTED))
    approve(runtime, runtime.undo(source="https://shop", actor="ops").data)
    story = trace("--source", PAGE)
    assert story[-1] == "undo applied"
    assert trace("--source", asked) == trace("--source", asked + query) == story


def test_a_large_import_is_no_all_clear(runtime, trace):
    with runtime.agent_run("t"):
        runtime.import_graph([{"text": f"n {n}"} for n in range(1100)], "g", **AGENT)
    assert trace("--run", "t", is_complete=False) == ["in run t"]


def test_archived_events_are_no_all_clear(tmp_path, monkeypatch, trace, audit):
    monkeypatch.chdir(tmp_path)
    config = create_shared_workspace(tmp_path)
    config.write_text(
        config.read_text().replace('use = "jsonl"', 'use = "jsonl"\nmax_bytes = 4096')
    )
    with Runtime.from_config(config) as runtime:
        with untrusted(runtime):
            InGraph(runtime).put("a", PLANTED)
        for _ in range(20):
            InGraph(runtime).texts()
    audit("archive", "old")
    assert trace("--source", PAGE, is_complete=False) == []
    assert trace("--source", PAGE, "--archive", "old") == ["a add pending, in run t"]


@pytest.mark.parametrize(
    "arguments", [[], ["a", "--run", "t"], ["--source", ""], ["--run", "t", "--graph", "g"]]
)
def test_an_unclear_question_is_an_error(runtime, audit, arguments):
    status, printed, notes = audit("trace", *arguments)
    assert status and not printed and "--" in notes
