import json
import subprocess
import sys
from pathlib import Path

import pytest

from commands import run
from mcp_clients import entity, in_process, joined, over_stdio, relation
from phase_memory import InvalidInput, Runtime
from phase_memory.integrations.mcp import MemoryTools
from support import TOKEN, jsonl

EXAMPLE = Path(__file__).parents[2] / "examples" / "mcp" / "two_tenants.py"


@pytest.mark.parametrize("name", ["dmetrics", "vi"])
def test_a_real_file_loses_nothing(outside_data, name):
    path = outside_data / "memory" / f"mcp-graph-{name}.jsonl"
    records = [*map(json.loads, path.read_bytes().splitlines())]
    runtime = Runtime(redactors=[])
    MemoryTools(runtime).import_file(path)
    with in_process(runtime, None) as model:
        graph = joined(model.pages("read_graph"))
    for part, keys in (("entities", [*entity("")]), ("relations", [*relation("", "", "")])):
        assert graph[part] == [{key: r[key] for key in keys} for r in records if keys[0] in r]
    kept = {node.get("createdAt") for node in runtime.export_graph("memory").data["nodes"]}
    assert kept >= {record.get("createdAt") for record in records}


def test_a_bad_file_names_its_line_and_can_be_imported_once_mended(tmp_path):
    tools, path = MemoryTools(Runtime()), tmp_path / "memory.jsonl"
    path.write_bytes(jsonl([entity("Ada"), {"text": "a note"}]))
    with pytest.raises(InvalidInput, match="line 2"):
        tools.import_file(path)
    path.write_bytes(jsonl([entity("Ada")]))
    assert tools.import_file(path).data["added"] == 1


def test_a_restart_neither_repeats_the_import_nor_undoes_a_deletion(tmp_path):
    run("init", cwd=tmp_path)
    ada, old = entity("Ada", "One\n- two\r\nthree"), tmp_path / "memory.jsonl"
    old.write_bytes(jsonl([ada, entity("Bob", "Plays chess"), relation("Ada", "knows", "Bob")]))
    with over_stdio(tmp_path, {"MEMORY_FILE_PATH": str(old)}) as model:
        model("delete_relations", relations=[relation("Ada", "knows", "Bob")])
        model("delete_entities", entityNames=["Bob"])
        assert "delete entity-" in run("review", "list", cwd=tmp_path).stdout
        assert run("review", "approve", "--all", "--apply", cwd=tmp_path).returncode == 0
    with over_stdio(tmp_path, {"MEMORY_FILE_PATH": str(old)}) as model:
        result = model.call("read_graph")
    assert result.structured_content == {"entities": [ada], "relations": []}
    assert "Nothing is pending" in run("review", "list", cwd=tmp_path).stdout
    assert b"chess" not in b"".join(each.read_bytes() for each in tmp_path.glob("memory.db*"))
    assert run("doctor", cwd=tmp_path).returncode == 0
    given = result.content[0].text
    assert run("audit", "match", cwd=tmp_path, stdin=given).returncode == 0
    assert run("audit", "match", cwd=tmp_path, stdin=given.replace("two", "2")).returncode == 1


def test_it_needs_a_workspace_and_keeps_its_notes_off_standard_output(tmp_path):
    lacking = run("mcp", cwd=tmp_path, stdin="")
    assert (lacking.returncode, lacking.stdout) == (2, "")
    assert "phase-memory init" in lacking.stderr
    run("init", cwd=tmp_path)
    served = run("mcp", "--import", "gone.jsonl", cwd=tmp_path, stdin="")
    assert (served.returncode, served.stdout) == (0, "")
    assert "nothing is imported" in served.stderr


def test_the_example_sends_only_what_is_allowed_and_has_receipts_for_it(tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLE, tmp_path], capture_output=True, text=True, check=True
    )
    sent = json.loads((tmp_path / "sent.json").read_text())
    acme, globex = ("".join(sent[tenant]) for tenant in ("acme", "globex"))
    assert "window seats" in acme
    assert "[REDACTED:" in acme
    assert "night trains" in globex
    for hidden in ("Falcon", "night trains", TOKEN[:4]):
        assert hidden not in acme
    assert "window seats" not in globex
    assert "delete observation-" in done.stdout
    with Runtime.from_config(tmp_path / "phase-memory.toml") as runtime:
        digest = runtime._key.text_digest
    events = map(json.loads, (tmp_path / "audit" / "events.jsonl").read_text().splitlines())
    receipts = [
        (event["policy_decision"]["context"]["tenant"], event["details"]["compiled_digest"])
        for event in events
        if event["details"].get("compiled_digest")
    ]
    assert receipts == [(tenant, digest(text)) for tenant in sent for text in sent[tenant]]
