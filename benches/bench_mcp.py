"""The MCP tools through a client, beside an ungoverned server that rereads a JSONL file."""

import json
import tempfile
from contextlib import ExitStack
from itertools import count, cycle
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from mcp import Client, types
from mcp.server.lowlevel import Server

from harness import race, ratio, report
from phase_memory import Runtime
from phase_memory.adapters.sqlite_store import SqliteStore
from phase_memory.integrations.mcp import MemoryTools, create_server

NUMBERS, DOOMED = count(), cycle(range(20, 100))
CALLS = {
    "search_nodes": lambda: {"query": "project 17 "},
    "add_observations": lambda: {
        "observations": [{"entityName": "Person 3", "contents": [f"Fact {next(NUMBERS)}"]}]
    },
    "delete_entities": lambda: {"entityNames": [f"Person {next(DOOMED)}"]},
}


def plain_server(path):
    """The reference server's method, on the same SDK: no policy, scrubbing, log or fsync."""

    async def call(_, params):
        entities = [*map(json.loads, path.read_text().splitlines())]
        if query := params.arguments.get("query"):
            result = [
                each
                for each in entities
                if any(
                    query in t.lower()
                    for t in (each["name"], each["entityType"], *each["observations"])
                )
            ]
        elif names := params.arguments.get("entityNames"):
            result = "deleted"
            path.write_text("\n".join(json.dumps(e) for e in entities if e["name"] not in names))
        else:
            (result,) = params.arguments["observations"]
            entity = next(each for each in entities if each["name"] == result["entityName"])
            entity["observations"] += result["contents"]
            path.write_text("\n".join(map(json.dumps, entities)))
        text = types.TextContent(text=json.dumps(result, indent=2))
        return types.CallToolResult(content=[text], structured_content={"result": result})

    async def list_tools(*_):
        tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in CALLS]
        return types.ListToolsResult(tools=tools)

    return Server("plain", on_call_tool=call, on_list_tools=list_tools)


def measure(size, folder, stack):
    path = folder / "memory.jsonl"
    facts = ([f"Works on project {n} since week {week}" for week in range(9)] for n in range(size))
    entities = (
        {"name": f"Person {n}", "entityType": "person", "observations": each}
        for n, each in enumerate(facts)
    )
    path.write_text("\n".join(map(json.dumps, entities)))
    tools = MemoryTools(stack.enter_context(Runtime(store=SqliteStore(folder / "memory.db"))))
    tools.import_file(path)
    portal = stack.enter_context(start_blocking_portal())
    clients = {
        name: stack.enter_context(portal.wrap_async_context_manager(Client(server)))
        for name, server in (("ours", create_server(tools)), ("ungoverned", plain_server(path)))
    }

    def caller(name, tool, arguments):
        def call():
            assert not portal.call(clients[name].call_tool, tool, arguments()).is_error

        return call

    ours = {}
    for tool, arguments in CALLS.items():
        seconds = race({name: caller(name, tool, arguments) for name in clients}, rounds=15)
        ours[tool] = seconds["ours"]
        report(f"{tool}, {size * 10:,} nodes", seconds, 1, "calls")
        ratio(seconds, "ours", ["ungoverned"], None)
    seconds = race({"ours": caller("ours", "recall", CALLS["search_nodes"])})
    report(f"recall, {size * 10:,} nodes", seconds, 1, "calls")
    return ours


if __name__ == "__main__":
    times = []
    for size in (100, 1000, 10_000):
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            times.append(measure(size, Path(folder), stack))
    for tool in ("add_observations", "delete_entities"):
        print(f"{tool}: {times[-1][tool] / times[0][tool]:.2f}x as long at the end (at most 3)")
