"""The MCP server with `untrusted`, and within an application's own runs."""

import asyncio
import json

import pytest
from mcp import Client

from agent_runs import AGENT, GOOD, PAGE, PLANTED, REVIEWER, ZONES, approve, untrusted
from mcp_clients import entity, in_process, over_stdio, relation
from operations import create_shared_workspace
from phase_memory import Runtime
from phase_memory.integrations.mcp import MemoryTools, create_server

SHOP = entity("Shop", GOOD)
NEWS = {"entityName": "Shop", "contents": ["Opens at nine"]}
PLANT = {"observations": [{"entityName": "Shop", "contents": [PLANTED]}]}


def knowing_the_shop(mode="review"):
    runtime = Runtime(writes={"untrusted": mode})
    MemoryTools(runtime, **AGENT).call("create_entities", {"entities": [SHOP]})
    return runtime


def waiting(runtime):
    return [each["id"] for each in runtime.list_reviews(**REVIEWER).data["actions"]]


@pytest.mark.parametrize(("mode", "note"), [("review", "waits for a"), ("zone", "stored apart")])
def test_no_write_or_deletion_changes_what_is_read(mode, note):
    runtime = knowing_the_shop(mode)
    with in_process(runtime, "ann", untrusted=True) as model:
        replies = [
            model("create_entities", entities=[entity("X", PLANTED)]),
            model("add_observations", **PLANT),
            model("create_relations", relations=[relation("Shop", "pays", "Y")]),
        ]
        assert all(note in each["note"] for each in replies) and PLANTED not in str(replies)
        assert "still shown" in model.call("delete_entities", entityNames=["Shop"]).content[1].text
        assert model("read_graph") == {"entities": [SHOP], "relations": []}
    assert len(waiting(runtime)) == (4 if mode == "review" else 1)
    with in_process(runtime, "ann") as trusted:  # the deletion holds up no one else
        assert "note" not in trusted("add_observations", observations=[NEWS])


def test_approval_stores_it_and_an_undo_takes_it_out():
    runtime = knowing_the_shop()
    with in_process(runtime, "ann", untrusted=True) as model:
        model("add_observations", **PLANT)
        approve(runtime, {"pending": waiting(runtime)})
        assert model("read_graph")["entities"] == [entity("Shop", GOOD, PLANTED)]
        data = runtime.undo(source="mcp:agent:mcp", actor="ops").data
        assert approve(runtime, data)["left"] == []
        assert model("read_graph")["entities"] == [SHOP]


def test_a_server_that_asks_for_the_zone_reads_its_writes_back():
    runtime = knowing_the_shop("zone")
    with in_process(runtime, policy_context=ZONES, untrusted=True) as model:
        assert model("add_observations", **PLANT)["results"][0]["addedObservations"] == [PLANTED]
    with runtime.agent_run("t") as run:
        MemoryTools(runtime, policy_context=ZONES).call("read_graph", {})
    assert run.sources == ("mcp:agent:mcp",)


def test_the_tools_follow_the_callers_run():
    runtime = knowing_the_shop()

    async def turn():
        async with (
            runtime.agent_run("t") as run,
            Client(create_server(MemoryTools(runtime, **AGENT))) as client,
        ):
            first = await client.call_tool("add_observations", {"observations": [NEWS]})
            run.mark_untrusted(PAGE)
            return first, await client.call_tool("add_observations", PLANT)

    stored, held = (each.structured_content for each in asyncio.run(turn()))
    assert "note" not in stored and "waits for a" in held["note"]
    assert runtime.show_review(*waiting(runtime), **REVIEWER).data["origin"]["run"] == "t"


def test_one_callers_sources_do_not_pass_to_the_next():
    runtime = knowing_the_shop()
    tools = MemoryTools(runtime, untrusted=True, **AGENT)
    for run in (untrusted(runtime), runtime.agent_run("next")):
        with run:
            tools.call("add_observations", PLANT)
    assert run.sources == ("mcp:agent:a",)


def test_the_command_takes_the_option_and_still_imports_the_old_file(tmp_path):
    create_shared_workspace(tmp_path)
    (old := tmp_path / "old.jsonl").write_text(json.dumps({"type": "entity", **SHOP}))
    environment = {"MEMORY_FILE_PATH": str(old)}
    with over_stdio(tmp_path, environment, arguments=["--untrusted"]) as model:
        assert "waits for a" in model("add_observations", **PLANT)["note"]
