"""Every request has its host, its site and its size checked, whoever sends it.

A body must arrive within 30 seconds. `max_request_bytes` under `[server]` limits its size, and
`requests_per_minute` limits each caller.
"""

from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

import anyio
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from phase_memory.server.errors import HttpError, as_http_error
from phase_memory.server.pages.visit import error_page
from phase_memory.server.settings import Settings

BODY_SECONDS = 30.0
"""How long a client may take to send a request. A shutdown waits for those that have begun."""

_ALWAYS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class Gate:
    """ASGI middleware. It also answers for errors, whose tracebacks could quote a memory."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._hosts = {"localhost", *map(str.lower, settings.allowed_hosts)}
        self._max_bytes = settings.max_request_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        has_answered = False

        async def answer(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                has_answered, headers = True, MutableHeaders(scope=message)
                for name, value in _ALWAYS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            headers = Headers(scope=scope)
            _check_host(headers.get("host", ""), self._hosts)
            if scope["method"] not in ("GET", "HEAD"):
                _check_site(headers)
            self._check_size(int(headers.get("content-length", 0)))
            await self._app(scope, self._limited(receive), answer)
        except ClientDisconnect:
            pass
        except Exception as error:
            response = await answer_error(Request(scope), error)
            if not has_answered:
                await response(scope, receive, answer)

    def _limited(self, receive: Receive) -> Receive:
        """A body that comes in chunks states no length beforehand."""
        size, is_whole, deadline = 0, False, anyio.current_time() + BODY_SECONDS

        async def limited() -> Message:
            nonlocal size, is_whole
            if is_whole:
                return await receive()
            with anyio.CancelScope(deadline=deadline):
                message = await receive()
                size += len(message.get("body", b""))
                is_whole = not message.get("more_body")
                self._check_size(size)
                return message
            problem = f"the request did not arrive within {BODY_SECONDS:g} seconds; send it again"
            raise HttpError(408, "too_slow", problem, {"Connection": "close"})

        return limited

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            limit = f"the request is over {self._max_bytes:,} bytes"
            remedy = "send less at a time, or raise max_request_bytes under [server]"
            raise HttpError(413, "too_large", f"{limit}; {remedy}")


async def answer_error(request: Request, error: Exception) -> Response:
    """With a page for a browser, and with JSON for a program."""
    refusal = as_http_error(error)
    is_browser = request.headers.get("accept", "").startswith("text/html")
    return error_page(request, refusal) if is_browser else refusal.response()


def require_json(request: Request) -> None:
    """No form on another site can send this type, nor a script without asking us first."""
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise HttpError(415, "not_json", "send JSON, with `Content-Type: application/json`")


def _check_host(header: str, allowed: Iterable[str]) -> None:
    """Another site can point its own name at us. It cannot do that with an address."""
    try:
        name = urlsplit(f"//{header}").hostname or ""
        if name not in allowed:
            ip_address(name)
    except ValueError:
        remedy = "if it is this server's name, add it to allowed_hosts under [server]"
        raise HttpError(421, "unknown_host", f"the Host header is not known; {remedy}") from None


def _check_site(headers: Headers) -> None:
    """A browser adds cookies to a request from any site, and a proxy then adds its header."""
    if site := headers.get("sec-fetch-site"):
        is_ours = site in ("same-origin", "none")
    elif origin := headers.get("origin"):
        is_ours = origin.partition("://")[2] == headers["host"]
    else:
        is_ours = True  # no browser
    if not is_ours:
        problem = "a page of another site sent this request; call the service from a server"
        raise HttpError(403, "cross_site", problem)
