"""`/mcp` serves the MCP tools over streamable HTTP, on the graph that `mcp_graph` names.

It takes the same credentials as the other routes. These headers are for the application to set, and
never the model:

- `Phase-Memory-Tenant` names the tenant, for a credential with `any_tenant`.
- `Phase-Memory-Run` gives the id of the run.
- `Phase-Memory-Untrusted` names a source that the run has read. It may be repeated.

The server keeps no MCP session, so no other credential can take one over, and any number of
processes can serve one client. For the same reason it offers no subscriptions. The tools show plain
placeholders, which cannot be revealed.
"""

from contextlib import AbstractContextManager, nullcontext, suppress
from functools import lru_cache

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from phase_memory.formats.json_text import mend_json
from phase_memory.integrations.mcp import MemoryTools, create_server
from phase_memory.model.errors import InvalidInput
from phase_memory.server.credentials import Caller, current_caller, single_header
from phase_memory.server.gate import require_json
from phase_memory.server.settings import Settings

_MOST_CALLERS = 64


class McpEndpoint:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # The tools keep what they have scrubbed, which is for one caller and tenant alone.
        self._tools = lru_cache(_MOST_CALLERS)(self._new_tools)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        caller = await current_caller(request)
        require_json(request)
        tenant = single_header(request, "Phase-Memory-Tenant")
        tools = self._tools(caller, tenant)
        # The SDK's parser would refuse a whole request for one cut emoji.
        unread: list[Message] = [{"type": "http.request", "body": mend_json(await request.body())}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        manager = StreamableHTTPSessionManager(
            create_server(tools, notifies=False),
            stateless=True,
            json_response=True,
            max_request_body_size=self._settings.max_request_bytes,
        )
        with await _run_of(request, caller, tenant):
            async with manager.run():
                await manager.handle_request(scope, replay, send)

    def _new_tools(self, caller: Caller, tenant: str | None) -> MemoryTools:
        runtime = caller.runtime.bind(tenant=tenant)
        graph, untrusted = self._settings.mcp_graph, self._settings.mcp_untrusted
        return MemoryTools(runtime, graph, actor=caller.actor, untrusted=untrusted)


async def _run_of(
    request: Request, caller: Caller, tenant: str | None
) -> AbstractContextManager[object]:
    """From headers, which are the application's to set. The arguments are the model's."""
    untrusted = [*map(_source, request.headers.getlist("Phase-Memory-Untrusted"))]
    if id := single_header(request, "Phase-Memory-Run"):
        return await run_in_threadpool(caller.agent_run, id, tenant, untrusted)
    if untrusted:
        raise InvalidInput("needs the header Phase-Memory-Run", "Phase-Memory-Untrusted")
    return nullcontext()


def _source(header: str) -> str:
    """Starlette reads a header as Latin-1. One that is not UTF-8 must still mark the run."""
    with suppress(UnicodeError):
        return header.encode("latin-1").decode()
    return header
