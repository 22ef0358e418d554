import json
import queue
import subprocess
import sys

import anyio
import pytest
from mcp import MCPError

from commands import run
from mcp_clients import connect, entity, in_process, over_stdio
from phase_memory import Runtime
from phase_memory.integrations.mcp import MemoryTools, create_server

URI = "memory://knowledge-graph"


@pytest.fixture(params=["in process", "stdio"])
def start(request, tmp_path):
    if request.param == "in process":
        return lambda **options: connect(create_server(MemoryTools(Runtime())), **options)
    run("init", cwd=tmp_path)
    return lambda **options: over_stdio(tmp_path, **options)


def test_each_tool_has_a_title_and_says_whether_it_is_idempotent():
    with in_process(Runtime()) as model:
        tools = {tool.name: tool for tool in model.portal.call(model.client.list_tools).tools}
    assert tools["create_entities"].title == "Create Entities"
    assert len({tool.title for tool in tools.values()}) == 10
    adding = {"create_entities", "create_relations", "add_observations"}
    for name, tool in tools.items():
        assert tool.annotations.idempotent_hint is (name not in adding)


@pytest.mark.filterwarnings("ignore:resources/.*subscribe is removed")
def test_a_subscriber_is_told_of_each_write_until_it_unsubscribes(start):
    told = queue.Queue()

    async def handle(message):
        told.put(message.params.uri)

    with start(mode="legacy", message_handler=handle) as model:
        ask, client = model.portal.call, model.client
        assert client.server_capabilities.resources.subscribe
        assert ask(client.list_resource_templates).resource_templates == []
        model("create_entities", entities=[entity("Ada")])
        ask(client.subscribe_resource, URI)
        ask(client.subscribe_resource, URI)
        model("create_entities", entities=[entity("Bob")])
        model("read_graph")
        model("delete_entities", entityNames=["Bob"])
        assert [told.get(timeout=10), told.get(timeout=10)] == [URI, URI]
        ask(client.unsubscribe_resource, URI)
        model("create_entities", entities=[entity("Cy")])
        with pytest.raises(MCPError, match="only resource"):
            ask(client.subscribe_resource, "memory://other")
    assert told.empty()


@pytest.mark.filterwarnings("ignore:resources/.*subscribe is removed")
def test_a_subscriber_that_has_gone_does_not_fail_a_write():
    server = create_server(MemoryTools(Runtime()))
    with connect(server, mode="legacy") as gone:
        gone.portal.call(gone.client.subscribe_resource, URI)
    with connect(server, mode="legacy") as model:
        assert model("create_entities", entities=[entity("Ada")])["entities"] == [entity("Ada")]


def test_a_listener_is_told_of_a_write(start):
    async def listen(client):
        async with client.listen(resource_subscriptions=[URI]) as events:
            await client.call_tool("create_entities", {"entities": [entity("Ada")]})
            with anyio.fail_after(10):
                return await anext(aiter(events))

    with start(mode="auto") as model:
        assert model.portal.call(listen, model.client).uri == URI


def test_a_cut_emoji_in_an_argument_is_stored_as_a_replacement_character(tmp_path):
    run("init", cwd=tmp_path)
    cut, mended = entity("Trip \ude00", "Fine 😀\ud83d"), entity("Trip \ufffd", "Fine 😀\ufffd")
    command = [sys.executable, "-m", "phase_memory", "mcp"]
    # The SDK's client cannot send half a pair, as JavaScript's does.
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as server:

        def ask(method, **params):
            request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            print(json.dumps(request), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())["result"]

        client = {"name": "test", "version": "1"}
        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        for tool, arguments in [
            ("create_entities", {"entities": [cut]}),
            ("search_nodes", {"query": "\ud83d"}),
            ("open_nodes", {"names": json.dumps([cut["name"]])}),
        ]:
            result = ask("tools/call", name=tool, arguments=arguments)
            assert result["structuredContent"]["entities"] == [mended]
