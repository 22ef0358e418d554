"""The routes, put together.

A request passes the `gate`, gets its `Caller` from `credentials`, and becomes an ordinary operation
of that caller's bound runtime.
"""

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.routing import Route

from phase_memory.model.errors import ConfigError
from phase_memory.model.version import VERSION
from phase_memory.pipeline.events import login_name
from phase_memory.runtime import Runtime
from phase_memory.server import pages
from phase_memory.server.api import add_api
from phase_memory.server.credentials import Credentials, Link
from phase_memory.server.gate import Gate, answer_error
from phase_memory.server.mcp import McpEndpoint
from phase_memory.server.metrics import Metrics, Timed
from phase_memory.server.settings import Settings


def create_app(runtime: Runtime, settings: Settings, *, link_actor: str | None = None) -> FastAPI:
    """The service as an ASGI application. Closing the runtime is left to the caller.

    With a `link_actor`, or with no credentials in the settings, `app.state.link.path` signs one
    browser in. Otherwise `app.state.link` is None.
    """
    app = FastAPI(
        title="phase-memory",
        version=VERSION,
        docs_url=None,  # those pages load scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        # Its spans and logs would hold addresses and exceptions, and so could hold memory text.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    has_link = link_actor is not None or not settings.has_credentials
    link = Link(link_actor or login_name()) if has_link else None
    app.state.link, app.state.settings = link, settings
    app.state.credentials = Credentials(runtime, settings, link)
    metrics = Metrics(app.state.credentials, has_store=_has_store(runtime))
    app.add_middleware(Gate, settings)
    app.add_middleware(Timed, metrics.requests)
    app.add_exception_handler(HTTPException, answer_error)
    app.add_api_route("/healthz", health)
    app.add_api_route("/metrics", metrics.scrape, include_in_schema=False)
    add_api(app)
    app.router.routes.append(Route("/mcp", McpEndpoint(settings), methods=["POST"]))
    app.include_router(pages.router)
    if link:
        app.add_api_route("/login", link.sign_in, include_in_schema=False)
    return app


async def health() -> dict[str, str]:
    """Whether the server answers. It needs no credential, and leaves no event."""
    return {"status": "ok"}


def _has_store(runtime: Runtime) -> bool:
    try:
        return runtime.store is not None
    except ConfigError:
        return False
