"""Workspaces that earlier releases wrote must open whole. Never rewrite one; add another.

To add this release's, run this file with the folder to write, such as `tests/released/0.2.0`.
"""

import io
import json
import shutil
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from phase_memory import Denied, Runtime, StoreError
from phase_memory.adapters.jsonl_sink import JsonlSink
from phase_memory.adapters.sqlite_store import SqliteStore
from phase_memory.audit import SigningKey, verify_log

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
SIGNING_KEY = SigningKey("example.com/released", bytes(range(32)))
OPS = {"actor": "ops", "policy_context": {"all_tenants": True}}
AGENT = {"actor": "agent:a", "policy_context": {"tenant": "acme", "denied_labels": ["hr"]}}
GRAPH = {
    "nodes": [
        {"id": "shared", "text": "Deploys are on Tuesdays.", "metadata": {"n": 2**70, "語": 1.5}},
        {"id": "edited", "text": "Prefers aisle seats.", "tenant": "acme"},
        {"id": "hr", "text": "Asked for a raise.", "tenant": "acme", "labels": ["hr"]},
        {"id": "summary", "text": "May leave.", "tenant": "acme", "derived_from": ["hr"]},
        {"id": "deleted", "text": "Lives by the river.", "tenant": "acme"},
        {"id": "approved", "text": "Owns a boat.", "tenant": "acme"},
        {"id": "rejected", "text": "Speaks Dutch.", "tenant": "acme"},
        {"id": "theirs", "text": "Prefers trains.", "tenant": "globex"},
    ],
    "edges": [{"source": "edited", "target": "shared", "kind": "mentions"}],
}


def open_workspace(folder):
    return Runtime(
        store=SqliteStore(folder / "memory.db"),
        sinks=[JsonlSink(folder / "audit" / "events.jsonl", signing_key=SIGNING_KEY.secret)],
        key=bytes(range(32, 64)),
        review={},
        clock=lambda: datetime(2027, 1, 2, tzinfo=UTC),
    )


def contents(runtime):
    runtime.export_graph("g", backup := io.BytesIO(), raw=True, **OPS)
    return {
        "backup": backup.getvalue().decode(),
        "history": runtime.read_events("g", **OPS).data["events"],
        "actions": runtime.list_reviews("g", **OPS).data["actions"],
    }


def write_workspace(folder):
    with open_workspace(folder) as runtime:
        runtime.import_graph(GRAPH, "g", **OPS)
        runtime.import_profile({"id": "small", "budget": {"max_items": 3}}, "g", **OPS)
        runtime.refresh("g", "edited", text="Prefers window seats.", **AGENT)
        actions = {}
        for name in ("deleted", "approved", "rejected"):
            (actions[name],) = runtime.request_delete("g", name, **AGENT).data["actions"]
            runtime.record_review(actions[name], approved=name != "rejected", reason="Seen.", **OPS)
        runtime.apply_lifecycle([actions["deleted"]], **AGENT)
        expected = {"contents": contents(runtime), "actions": actions}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    (folder / "memory.db-lock").unlink()


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "workspace")


def sealed_events(folder):
    with closing(JsonlSink.open_log(folder / "audit" / "events.jsonl")) as log:
        return verify_log(log, SIGNING_KEY.public, None).sealed


def test_a_released_workspace_opens_whole_and_goes_on(folder):
    expected = json.loads((folder / "expected.json").read_text())
    # These releases exported a held node as if it were live.
    live = '{"id":"approved","text":"Owns a boat.","tenant":"acme"'
    note = '{"requesters":["agent:a"],"held":true,"was_archived":false}'
    held = f'{live},"archived":true,"phase_memory_deletion":{note}}}'
    expected["contents"]["backup"] = expected["contents"]["backup"].replace(live + "}", held)
    written = len((folder / "audit" / "events.jsonl").read_bytes().splitlines())
    assert sealed_events(folder) == written
    with open_workspace(folder) as runtime:
        assert contents(runtime) == expected["contents"]
        recall = runtime.plan_activation("g", **AGENT)
        assert [node["id"] for node in recall.data["selected"]] == ["shared", "edited", "rejected"]
        assert recall.data["withheld_by_reason"] == {"denied_label": 1, "denied_source": 1}
        assert runtime.plan_profile(graph_id="g", **OPS).data["profile"]["id"] == "small"
        earlier = runtime.read_node("g", "edited", revision=1, **AGENT).data["node"]
        assert earlier["text"] == "Prefers aisle seats."
        assert runtime.import_graph([GRAPH["nodes"][4]], "g", **AGENT).data["pending"]
        assert runtime.apply_lifecycle([expected["actions"]["approved"]], **AGENT).data["applied"]
        for name, code in (("rejected", "review_rejected"), ("deleted", "review_used")):
            with pytest.raises(Denied, match=code):
                runtime.apply_lifecycle([expected["actions"][name]], **AGENT)
    assert sealed_events(folder) > written


def test_a_newer_format_is_refused(folder):
    with closing(sqlite3.connect(folder / "memory.db")) as database:
        database.execute("PRAGMA user_version = 1000")
    with pytest.raises(StoreError, match="upgrade phase-memory"):
        open_workspace(folder)


if __name__ == "__main__":
    write_workspace(Path(sys.argv[1]))
