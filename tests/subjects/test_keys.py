"""An erasure when the digest key is rotated, or lost."""

import json

import pytest

from commands import run
from operations import create_shared_workspace
from people import EVERYONE, OPS, files_with, reopen
from stores import of, recalled
from support import node


def ask(runtime):
    return runtime.erase_subject("dana", mentions="Quilla Zorbek", **OPS).data["actions"][0]


def finish(runtime, action):
    runtime.record_review(action, approved=True, actor="reviewer", **EVERYONE)
    return runtime.apply_lifecycle([action], **OPS, **EVERYONE).data["erasure"]


@pytest.fixture
def action(tmp_path):
    create_shared_workspace(tmp_path)
    nodes = [node("a", "Xylophone", tenant="dana"), node("b", "Ask Quilla Zorbek", tenant="bob")]
    with reopen(tmp_path) as runtime:
        runtime.import_graph(nodes, "g", **OPS, **EVERYONE)
        return ask(runtime)


def salvage(folder):
    """Goes on with a new key and store. Returns the codes of what was lost."""
    (folder / "keys/digest.key").unlink()
    done = run("keys", "salvage", "saved", "--json", "--actor", "ops", cwd=folder)
    for file in folder.glob("memory.db*"):
        file.unlink()
    run("init", cwd=folder)
    with reopen(folder) as runtime:
        assert runtime.accept_store(**OPS).data["erasures"] == []
        assert runtime.list_reviews(**OPS, **EVERYONE).data["actions"] == []
        runtime.import_graph(file := folder / "saved/1-g.jsonl", "g", **OPS, **EVERYONE)
    file.unlink()
    return [each["code"] for each in json.loads(done.stdout)["diagnostics"]]


def test_one_that_waits_outlasts_a_rotation(tmp_path, action):
    assert run("keys", "rotate", "--actor", "ops", cwd=tmp_path).returncode == 0
    with reopen(tmp_path) as runtime:
        assert recalled(runtime, **of("dana"), **OPS) == []
        assert finish(runtime, action)["complete"]
    assert files_with(tmp_path) == []


def test_a_salvage_keeps_the_person_out_of_recall_until_it_is_asked_for_again(tmp_path, action):
    assert salvage(tmp_path) == ["pending_erasures"]
    with reopen(tmp_path) as runtime:
        assert recalled(runtime, **of("dana"), **OPS) == []
        assert finish(runtime, ask(runtime))["complete"]
        assert runtime.list_reviews(**OPS, **EVERYONE).data["actions"] == []
    assert files_with(tmp_path) == []


def test_a_finished_one_is_not_certified_again_under_a_key_that_cannot_look(tmp_path, action):
    with reopen(tmp_path) as runtime:
        finish(runtime, action)
    assert salvage(tmp_path) == ["tombstones"]
