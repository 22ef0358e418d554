import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp.client.streamable_http import streamable_http_client

from mcp_clients import connect, entity
from service import bearer, clients, events, in_thread, refusal, workspace
from support import EMAIL

JSON = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    config = workspace(tmp_path_factory.mktemp("mcp"))
    with in_thread(config) as service:
        yield service


def model(service, who, headers=None, **options):
    @asynccontextmanager
    async def transport():
        async with (
            httpx2.AsyncClient(headers=bearer(who) | (headers or {}), trust_env=False) as http,
            streamable_http_client(f"{service.url}/mcp", http_client=http) as streams,
        ):
            yield streams

    return connect(transport(), **options)


def call(service, headers, tool, **arguments):
    params = {"name": tool, "arguments": arguments}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return service.post("/mcp", content=json.dumps(message), headers=JSON | headers)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_real_client_gets_its_credentials_tenant(service, mode):
    with model(service, "agent:acme", mode=mode) as acme:
        acme("create_entities", entities=[entity(f"Dana {mode}", f"Is at {EMAIL}")])
        assert "Is at [REDACTED:email]" in acme("recall", query=mode)["text"]
        assert not acme.client.server_capabilities.resources.subscribe
    assert events(service.folder)[-1]["actor"] == "agent:acme"
    with model(service, "agent:globex", mode=mode) as globex:
        assert globex("read_graph")["entities"] == []


def test_only_a_credential_for_any_tenant_can_name_one(service):
    initech = {"Phase-Memory-Tenant": "initech"}
    call(service, bearer("ops") | initech, "create_entities", entities=[entity("Milton")])
    assert "Milton" in call(service, bearer("ops") | initech, "read_graph").text
    assert "Milton" not in call(service, bearer("ops"), "read_graph").text
    answer = call(service, bearer("agent:acme") | initech, "read_graph")
    assert refusal(answer) == (400, "invalid_input")


def test_headers_name_the_run_and_what_it_has_read(service):
    run = bearer("agent:acme") | {"Phase-Memory-Run": "t1"}
    read = {"Phase-Memory-Untrusted": "https://shop.example"}
    assert "review" not in call(service, run, "create_entities", entities=[entity("A")]).text
    assert "review" in call(service, run | read, "create_entities", entities=[entity("B")]).text
    assert "review" in call(service, run, "create_entities", entities=[entity("C")]).text
    no_run = call(service, bearer("agent:acme") | read, "read_graph")
    assert refusal(no_run) == (400, "invalid_input")


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_an_undo_finds_a_source_that_is_not_ascii(service, encoding):
    source = f"file:{encoding}/Menü.pdf"
    read = {"Phase-Memory-Run": encoding, "Phase-Memory-Untrusted": source.encode(encoding)}
    call(service, bearer("agent:acme") | read, "create_entities", entities=[entity(encoding)])
    assert service.runtime.undo(source=source, dry_run=True, actor="ops").data["requests"]


def test_a_text_that_was_cut_within_an_emoji_is_stored(service):
    answer = call(service, bearer("ops"), "create_entities", entities=[entity("E", "Hi \ud83d")])
    assert "Hi \ufffd" in str(answer.json()["result"]["structuredContent"])


def test_a_malformed_message_is_not_quoted_in_the_servers_log(service, caplog):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    messages = [["zq7"], {"zq7": 1}, call | {"params": {"name": ["zq7"], "arguments": "zq7"}}]
    messages.append({"jsonrpc": "2.0", "method": "notifications/progress", "params": {"a": "zq7"}})
    for content in (b'{"zq7', *map(json.dumps, messages)):
        answer = service.post("/mcp", content=content, headers=JSON | bearer("ops"))
        assert answer.status_code < 500
    assert "zq7" not in caplog.text


def test_the_config_can_make_every_write_untrusted(tmp_path):
    config = workspace(tmp_path, "[server]\nmcp_untrusted = true\n" + clients())
    with in_thread(config) as service, model(service, "agent:acme") as acme:
        assert "waits for a" in acme("create_entities", entities=[entity("X")])["note"]
        assert acme("read_graph")["entities"] == []
