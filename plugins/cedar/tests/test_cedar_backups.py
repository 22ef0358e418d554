"""A backup carries the policy, and obeys it for each graph."""

import pytest

from phase_memory import Denied, Runtime
from phase_memory.runtime.backup import back_up
from phase_memory.runtime.restore import restore

PERMIT = "permit (principal, action, resource);\n"


def workspace(root, policy, text):
    (folder := root / "live").mkdir()
    (folder / policy).parent.mkdir(exist_ok=True)
    (folder / policy).write_text(text)
    (config := folder / "phase-memory.toml").write_text(
        f'[gateway]\nuse = "cedar"\npolicy = "{policy}"\n'
        '[[sinks]]\nuse = "jsonl"\npath = "audit/events.jsonl"\n'
        '[store]\nuse = "sqlite"\npath = "memory.db"\n'
    )
    with Runtime.from_config(config) as runtime:
        runtime.import_graph([{"id": "a", "text": "a memory"}], "hr")
    return config


@pytest.mark.parametrize("policy", ["policies/main.cedar", "../shared/main.cedar"])
def test_a_restored_workspace_finds_its_policy(tmp_path, policy):
    config = workspace(tmp_path, policy, PERMIT)
    taken = back_up(config, tmp_path / "backup.tar", with_keys=True).data
    is_inside = not policy.startswith("..")
    assert bool(taken["not_included"]) != is_inside
    (elsewhere := tmp_path / "elsewhere").mkdir()
    restore(tmp_path / "backup.tar", elsewhere / "new")
    assert (elsewhere / "new" / policy).exists() == is_inside
    with Runtime.from_config(elsewhere / "new" / "phase-memory.toml") as runtime:
        assert runtime.plan_activation("hr").data["selected"]


def test_a_graph_that_may_not_be_exported_cannot_be_backed_up(tmp_path):
    forbid = 'forbid (principal, action == Action::"graph.export", resource == Graph::"hr");'
    with pytest.raises(Denied):
        back_up(workspace(tmp_path, "main.cedar", PERMIT + forbid), tmp_path / "backup.tar")
    assert not (tmp_path / "backup.tar").exists()
