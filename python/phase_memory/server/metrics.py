"""`/metrics`, for Prometheus. No label holds an actor, a tenant or anything that a client wrote."""

import time
from datetime import UTC, datetime

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Histogram
from prometheus_client import generate_latest as render
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from phase_memory.audit import OptionalSink
from phase_memory.runtime import Runtime
from phase_memory.server.credentials import Credentials

_PREFIX = "phase_memory"
_MOST_COUNTED = 10_000
"""Each action is read, to ask the gateway about its graph, and a scrape must stay short."""


class Metrics:
    def __init__(self, credentials: Credentials, *, has_store: bool) -> None:
        self._credentials, self._has_store = credentials, has_store
        self._registry = CollectorRegistry()
        self.requests = Histogram(
            "request_duration_seconds",
            "Requests that this process has answered.",
            ["route", "status"],
            namespace=_PREFIX,
            registry=self._registry,
        )

    async def scrape(self, request: Request) -> Response:
        runtime = (await self._credentials.admit_scraper(request)).runtime
        now = CollectorRegistry()

        def gauge(name: str, meaning: str, value: float) -> None:
            Gauge(name, meaning, namespace=_PREFIX, registry=now).set(value)

        if self._has_store:
            waiting, age = await _queue(runtime)
            gauge("pending_reviews", "Actions that wait for a review, or to be applied.", waiting)
            gauge("oldest_pending_review_age_seconds", "How long the oldest has waited.", age)
        dropped = sum(sink.dropped for sink in runtime.sinks if isinstance(sink, OptionalSink))
        gauge("dropped_events", "Events that this process's optional sinks have missed.", dropped)
        return Response(render(self._registry) + render(now), media_type=CONTENT_TYPE_LATEST)


async def _queue(runtime: Runtime) -> tuple[int, float]:
    counted = await runtime.aio.count_reviews(
        at_most=_MOST_COUNTED, policy_context={"all_tenants": True}, source_ref="/metrics"
    )
    if (oldest := counted.data["oldest_requested_at"]) is None:
        return 0, 0
    age = datetime.now(UTC) - datetime.fromisoformat(oldest)
    return counted.data["open"], max(age.total_seconds(), 0)


class Timed:
    """ASGI middleware that times each request up to the start of its answer."""

    def __init__(self, app: ASGIApp, requests: Histogram) -> None:
        self._app, self._requests = app, requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                self._requests.labels(route, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, timed)
