"""Who is calling. The credential alone decides the actor and the tenant."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import RedirectResponse, Response

from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.pipeline.agent_run import AgentRun
from phase_memory.runtime import Runtime
from phase_memory.server.errors import HttpError, invalid_token, unauthorized
from phase_memory.server.oidc import Issuer
from phase_memory.server.rates import Rate
from phase_memory.server.settings import Grant, Proxy, Settings

METRICS_ACTOR = "server:metrics"
_MOST_CALLERS = 1024
_UNAUTHORIZED_PER_MINUTE = 120


@dataclass(frozen=True, slots=True)
class Caller:
    actor: str
    tenant: str | None
    """None if each request may name one, in its policy context."""
    runtime: Runtime
    """Bound to the actor and the tenant, so that no call can name others."""

    @property
    def any_tenant(self) -> bool:
        return self.tenant is None

    def agent_run(self, id: str, tenant: str | None, untrusted: Sequence[str]) -> AgentRun:
        """Under a name that no other actor or tenant can give. It may wait for the store.

        It is marked whatever the gateway will say. Otherwise a page could have the model ask for
        something forbidden, and so keep the run trusted.
        """
        runtime = self.runtime.bind(tenant=tenant) if tenant else self.runtime
        owner = (quote(part, safe=":@") for part in (self.actor, self.tenant or tenant or ""))
        run = runtime.agent_run("/".join([*owner, id]))
        if untrusted:
            run.mark_untrusted(*untrusted)
        return run


class Link:
    """A link that signs one browser in, once, for as long as the server runs."""

    def __init__(self, actor: str) -> None:
        self.actor = actor
        self._token, self._session = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self._is_used = False
        # Cookies know no ports, so two servers on one machine need two names.
        self._cookie = f"phase-memory-{secrets.token_hex(4)}"

    @property
    def path(self) -> str:
        return f"/login?token={self._token}"

    async def sign_in(self, request: Request, token: str = "") -> Response:
        response = RedirectResponse("/", 303)
        if self.is_signed_in(request):
            return response
        if self._is_used or not _same(token, self._token):
            request.app.state.credentials.count_unauthorized(request)
            raise unauthorized("this link is used or wrong; restart the server for a new one")
        self._is_used, is_tls = True, request.url.scheme == "https"
        response.set_cookie(
            self._cookie, self._session, secure=is_tls, httponly=True, samesite="strict"
        )
        return response

    def is_signed_in(self, request: Request) -> bool:
        return _same(request.cookies.get(self._cookie, ""), self._session)


class Credentials:
    def __init__(self, runtime: Runtime, settings: Settings, link: Link | None) -> None:
        self._proxy, self._link = settings.proxy, link
        # By digest, so that the time of a look-up tells nothing of a token.
        self._clients = {
            _digest(client.token): _callers(runtime, client)(client.actor, None)
            for client in settings.clients
        }
        self._issuer = settings.oidc and Issuer(settings.oidc, settings.folder)
        self._for_any_tenant = _callers(runtime, Grant(any_tenant=True))
        self._metrics_token = settings.metrics_token
        if settings.oidc:
            self._of_issuer = _callers(runtime, settings.oidc)
        if settings.proxy:
            self._of_proxy = _callers(runtime, settings.proxy)
        remedy = "raise requests_per_minute under [server]"
        self._rate = Rate(settings.requests_per_minute, "from this caller", remedy)
        problem = "from this address without a valid credential"
        self._unauthorized = Rate(_UNAUTHORIZED_PER_MINUTE, problem, "send one")

    async def admit(self, request: Request) -> Caller:
        """An address that sends over 120 requests in a minute without a valid credential gets 429
        in place of 401. Such requests are not logged.

        A valid credential still passes from that address, so that nobody can shut out the users of
        a shared proxy. This limit therefore does not make a weak token safe.
        """
        try:
            caller = await self._identify(request)
        except HttpError:
            self.count_unauthorized(request)
            raise
        return self._within_rate(caller)

    def count_unauthorized(self, request: Request) -> None:
        self._unauthorized.count(request.client and request.client.host)

    async def admit_scraper(self, request: Request) -> Caller:
        """The metrics are of all tenants. Their own token is good for nothing else."""
        if self._metrics_token and _same(_bearer_token(request) or "", self._metrics_token):
            return self._within_rate(self._for_any_tenant(METRICS_ACTOR, None))
        if (caller := await self.admit(request)).any_tenant:
            return caller
        problem = "the metrics are of all tenants; use metrics_token under [server]"
        raise HttpError(403, "tenant_fixed", problem)

    def _within_rate(self, caller: Caller) -> Caller:
        self._rate.count((caller.actor, caller.tenant))
        return caller

    async def _identify(self, request: Request) -> Caller:
        """A token that is wrong is refused, whatever else the request holds."""
        if (token := _bearer_token(request)) is not None:
            return await self._of_token(token)
        if self._proxy and (name := _proxy_user(request, self._proxy)):
            return self._of_proxy(self._proxy.actor_prefix + name, None)
        if self._link and self._link.is_signed_in(request):
            return self._for_any_tenant(self._link.actor, None)
        if self._link:
            raise unauthorized("open the link that `phase-memory serve` printed when it started")
        raise unauthorized("send a token, as in `Authorization: Bearer TOKEN`, or sign in")

    async def _of_token(self, token: str) -> Caller:
        if caller := self._clients.get(_digest(token)):
            return caller
        if self._issuer:
            return self._of_issuer(*await run_in_threadpool(self._issuer.identify, token))
        raise invalid_token("the token is not known")


def _callers(runtime: Runtime, grant: Grant) -> Callable[[str, str | None], Caller]:
    """From an actor, and the tenant if the grant leaves that to a claim, to the caller."""
    try:
        scoped = runtime.bind(tenant=grant.tenant, policy_context=grant.policy)
    except InvalidInput:
        raise ConfigError("a tenant under [server] differs from the one in [policy]") from None

    @lru_cache(_MOST_CALLERS)
    def caller(actor: str, tenant: str | None) -> Caller:
        return Caller(actor, tenant or grant.tenant, scoped.bind(actor=actor, tenant=tenant))

    return caller


async def current_caller(request: Request) -> Caller:
    """The dependency of every route that is not public. It raises `HttpError`."""
    credentials: Credentials = request.app.state.credentials
    return await credentials.admit(request)


CurrentCaller = Annotated[Caller, Depends(current_caller)]


def single_header(request: Request, name: str) -> str | None:
    """With two, a proxy and we might each believe another one."""
    values = request.headers.getlist(name)
    if len(values) > 1:
        raise HttpError(400, "invalid_input", f"the header {name} is repeated; send it once")
    if not values:
        return None
    with suppress(UnicodeError):
        return values[0].encode("latin-1").decode()
    raise HttpError(400, "invalid_input", f"the header {name} must be UTF-8")


def _bearer_token(request: Request) -> str | None:
    scheme, _, token = (single_header(request, "Authorization") or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _proxy_user(request: Request, proxy: Proxy) -> str | None:
    try:
        peer = ip_address(request.client.host if request.client else "")
    except ValueError:
        return None
    peer = getattr(peer, "ipv4_mapped", None) or peer
    is_listed = any(peer in network for network in proxy.addresses)
    return single_header(request, proxy.header) if is_listed else None


def _digest(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(_digest(given), _digest(secret))
