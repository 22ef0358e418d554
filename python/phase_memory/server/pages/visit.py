"""One request for a page: who asks, about whose memory, and whether its form is one of ours."""

import re
import secrets
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, TypedDict
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.responses import Response

from phase_memory.model.errors import PhaseMemoryError
from phase_memory.results import Changed
from phase_memory.runtime import Runtime
from phase_memory.server.credentials import Caller, CurrentCaller
from phase_memory.server.errors import HttpError, as_http_error
from phase_memory.server.pages import wording
from phase_memory.server.pages.rendering import render

SOURCE = "pages"
"""The `source_ref` of our events."""
_COOKIE = "phase-memory-form"
_TOKEN = re.compile("[0-9a-f]{32}")


class Notice(NamedTuple):
    """What came of something that the visitor did."""

    tone: str
    """`good`, `warn` or `bad`."""
    headline: str
    detail: str = ""
    link: str = ""

    @classmethod
    def of_erasure(cls, stated: Mapping[str, Any]) -> "Notice":
        tone, headline = ("good", "Erased:") if stated["complete"] else ("bad", "Not complete:")
        return cls(tone, headline, wording.erasure(stated), f"/erasure/{stated['action_id']}")


class Scope(TypedDict):
    """The keywords that a page passes to each operation."""

    policy_context: dict[str, Any]
    source_ref: str


@dataclass
class Visit:
    request: Request
    caller: Caller
    token: str
    """In a cookie and in each form. Another site can read neither, and so cannot forge a form."""
    notices: list[Notice] = field(default_factory=list)

    @property
    def runtime(self) -> Runtime:
        return self.caller.runtime

    @property
    def tenant(self) -> str | None:
        """The runtime refuses one that the credential does not reach."""
        return self.request.query_params.get("tenant", "").strip() or self.caller.tenant

    @property
    def only_shared(self) -> bool:
        return not self.tenant and "shared" in self.request.query_params

    def scope(self, owner: str | None = None) -> Scope:
        """`owner` narrows a look at all tenants to the one whose memory is meant."""
        tenant = self.tenant or owner
        context = {"tenant": tenant} if tenant else {"all_tenants": not self.only_shared}
        return {"policy_context": context, "source_ref": SOURCE}

    def url(self, path: str, **query: object) -> str:
        """A link that stays within the same scope. What is empty is left out."""
        scope = {"tenant": self.caller.any_tenant and self.tenant, "shared": int(self.only_shared)}
        given = urlencode({name: value for name, value in (scope | query).items() if value})
        return f"{path}?{given}" if given else path

    def here(self, **changes: object) -> str:
        return self.url(self.request.url.path, **{**self.request.query_params, **changes})

    def attempt(self, ask: Callable[[], Changed]) -> bool:
        """Ask for a change, and leave a notice of what came of it. False if that failed."""
        try:
            changed = ask()
        except PhaseMemoryError as error:
            self.notices.append(Notice("bad", "That did not go through.", wording.failure(error)))
            return False
        if "erasure" in changed:
            notice = Notice.of_erasure(changed["erasure"])
        elif changed["pending"]:
            link = self.url(f"/review/{changed['pending'][0]}")
            notice = Notice("warn", "Your request is in the inbox.", "It waits for a review.", link)
        elif changed["applied"]:
            notice = Notice("good", "Done.", " ".join(map(wording.receipt, changed["receipts"])))
        else:
            notice = Notice("warn", "Nothing was changed.")
        self.notices.append(notice)
        return True

    def render(self, template: str, **values: Any) -> Response:
        response = render(template, visit=self, **values)
        is_tls = self.request.url.scheme == "https"
        response.set_cookie(_COOKIE, self.token, secure=is_tls, httponly=True, samesite="lax")
        return response


async def _visit(request: Request, caller: CurrentCaller) -> Visit:
    cookie = request.cookies.get(_COOKIE, "")
    token = cookie if _TOKEN.fullmatch(cookie) else secrets.token_hex(16)
    visit = request.state.visit = Visit(request, caller, token)
    if request.method == "POST":
        sent = str((await request.form()).get("token", ""))
        if not _TOKEN.fullmatch(sent) or not secrets.compare_digest(sent, token):
            problem = "this form is not from a page of this server; reload the page, and try again"
            raise HttpError(403, "cross_site", problem)
    return visit


CurrentVisit = Annotated[Visit, Depends(_visit)]


def error_page(request: Request, error: HttpError) -> Response:
    visit = getattr(request.state, "visit", None)
    response = render("error.html", error.status_code, visit=visit, error=error)
    response.headers.update(error.headers or {})
    return response


class _PageRoute(APIRoute):
    """Answers for its errors with a page."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                return await handle(request)
            except RequestValidationError as invalid:
                place = invalid.errors()[0]["loc"][-1]
                error = HttpError(400, "invalid_input", f"'{place}' is missing or not valid")
            except Exception as failure:
                error = as_http_error(failure)
            return error_page(request, error)

        return answer


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute)
