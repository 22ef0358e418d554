"""Each route under `/v1` takes a `POST` of a JSON object with the parameters of a `Runtime` method,
and answers with that method's envelope. `/openapi.json` describes them all, and needs no
credential.

- Send a credential, such as `Authorization: Bearer TOKEN`. It decides the actor.
- `nodes` is a list of records, or a graph with `nodes` and `edges`. Where a route also takes
  `graph`, give either `nodes` or the id of a stored graph.
- A request cannot give an `actor`, a file, a signing key or review records of its own making.
- An `approval_marker` counts only if the config sets `allow_marker`.
- Where the config demands signed reviews, record them with `phase-memory review approve --key`. The
  service can then apply them.
- For the routes under `/v1/subject`, use a credential with `any_tenant`.
- `GET /metrics` covers all tenants, so it takes `metrics_token` or a credential with `any_tenant`.
"""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, TypeVar

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from pydantic import ValidationError
from pydantic.json_schema import models_json_schema
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from phase_memory.formats.json_text import dump_json, parse_with_halves
from phase_memory.model.errors import InvalidInput
from phase_memory.pipeline.agent_run import AgentRun
from phase_memory.policy.context import read_policy
from phase_memory.results import Json
from phase_memory.runtime import Runtime
from phase_memory.server.credentials import Caller, current_caller
from phase_memory.server.errors import ErrorBody, as_invalid_input
from phase_memory.server.gate import require_json
from phase_memory.server.schemas import Body, RunOfRequest, request_model, response_model

B = TypeVar("B", bound=Body)
Method = Callable[..., Any]

OPERATIONS: dict[str, Method] = {
    "activate": Runtime.plan_activation,
    "compile": Runtime.compile_package,
    "redact": Runtime.redact,
    "scan": Runtime.scan,
    "import": Runtime.import_graph,
    "export": Runtime.export_graph,
    "graphs": Runtime.list_graphs,
    "nodes": Runtime.list_nodes,
    "show": Runtime.read_node,
    "explain": Runtime.explain_node,
    "events": Runtime.read_events,
    "forget": Runtime.request_delete,
    "label": Runtime.label,
    "undo": Runtime.undo,
    "doctor": Runtime.diagnose_store,
    "profile/import": Runtime.import_profile,
    "profile/plan": Runtime.plan_profile,
    "lifecycle/plan": Runtime.plan_lifecycle,
    "lifecycle/apply": Runtime.apply_lifecycle,
    "lifecycle/stabilize": Runtime.stabilize,
    "lifecycle/compact": Runtime.compact,
    "lifecycle/refresh": Runtime.refresh,
    "lifecycle/archive": Runtime.archive,
    "review/list": Runtime.list_reviews,
    "review/count": Runtime.count_reviews,
    "review/show": Runtime.show_review,
    "review/record": Runtime.record_review,
    "subject/export": Runtime.export_subject,
    "subject/erase": Runtime.erase_subject,
    "subject/certificate": Runtime.erasure_certificate,
    "audit/trace": Runtime.trace_node,
    "audit/report": Runtime.audit_report,
}
"""By their path, which follows the command line."""

_NAME_STORED_GRAPHS = (Runtime.plan_activation, Runtime.compile_package, Runtime.scan)
"""To the others, a `graph` that is a string is a path."""

_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request is refused."},
    "5XX": {"model": ErrorBody, "description": "The operation failed on the server."},
}
_REFERENCE = "#/components/schemas/{model}"


class ToolValue(Body):
    value: Json


class ToolValueInRun(ToolValue):
    agent_run: RunOfRequest


class _DirectRoute(APIRoute):
    """Is described like any other, but its endpoint needs nothing solved or converted for it."""

    def get_route_handler(self) -> Callable[..., Any]:
        return self.endpoint


def add_api(app: FastAPI) -> None:
    bodies: list[type[Body]] = []

    def add(path: str, model: type[B], work: Callable[[Caller, B], Any], **about: Any) -> None:
        # FastAPI would read the body before the credential, and let a repeated key pass.
        async def endpoint(request: Request) -> Response:
            caller = await current_caller(request)
            body = await _read_body(request, model)
            answer = await run_in_threadpool(lambda: dump_json(work(caller, body)))
            return Response(answer, media_type="application/json")

        schema = {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}
        described = {
            "requestBody": {"required": True, "content": {"application/json": schema}},
            "security": [{"bearer": []}],
        }
        about |= {"methods": ["POST"], "responses": _ERRORS, "openapi_extra": described}
        app.router.routes.append(_DirectRoute(f"/v1/{path}", endpoint, **about))
        bodies.append(model)

    for path, method in OPERATIONS.items():
        add(
            path,
            request_model(method, stored=method in _NAME_STORED_GRAPHS),
            partial(_operate, method),
            name=method.__name__,
            operation_id=method.__name__,
            description=inspect.getdoc(method),
            response_model=response_model(method),
        )
    for work in (reveal, conceal):
        name = work.__name__
        about = {"description": inspect.getdoc(work), "response_model": ToolValue}
        add(name, ToolValueInRun, work, name=name, operation_id=name, **about)
    app.openapi = cache(partial(_describe, app.openapi, bodies))  # type: ignore[method-assign]


def _operate(method: Method, caller: Caller, body: Body) -> Json:
    arguments = {name: getattr(body, name) for name in body.model_fields_set}
    if "nodes" in type(body).model_fields:
        given = [arguments.pop(name, None) for name in ("nodes", "graph")]
        if given.count(None) != 1:
            raise InvalidInput("needs either nodes, or the id of a stored graph", "the request")
        (arguments["graph"],) = (each for each in given if each is not None)
    run = arguments.pop("agent_run", None)
    with _open(caller, run, arguments.get("policy_context")) if run else nullcontext():
        answer: Json = method(caller.runtime, **arguments).to_dict()
    return answer


def reveal(caller: Caller, body: ToolValueInRun) -> Json:
    """Give a tool's arguments as `value`, and get them back in `value` with the real values in
    place of this run's placeholders.

    The credential's own actor needs `value.reveal`, and a table such as `[reveal."agent:support"]`
    limits the kinds. The values stay in the memory of the process that showed them, so send a run's
    requests to the same server. A process keeps the values of 10,000 runs. Past that, the callers
    with the most runs lose their oldest.
    """
    return {"value": _open(caller, body.agent_run).reveal(body.value)}


def conceal(caller: Caller, body: ToolValueInRun) -> Json:
    """Give a tool's result as `value`, and get it back with placeholders wherever it repeats a
    value that this run revealed. It leaves no audit event."""
    return {"value": _open(caller, body.agent_run).conceal(body.value)}


def _open(caller: Caller, run: RunOfRequest, context: Json | None = None) -> AgentRun:
    asked = caller.tenant or read_policy(context, "policy_context").get("tenant")
    tenant = asked if run.tenant is None else run.tenant
    if tenant is None:  # to guess "none" would give a trusted run in place of an untrusted one
        problem = 'is missing; say whose run it is, or give "" for a run of no tenant'
        raise InvalidInput(problem, "the request", "agent_run.tenant")
    if asked not in (None, tenant):
        problem = "is not the tenant of this request; leave it out"
        raise InvalidInput(problem, "the request", "agent_run.tenant")
    return caller.agent_run(run.id, tenant, run.untrusted)


async def _read_body(request: Request, model: type[B]) -> B:
    require_json(request)
    stated, with_halves = parse_with_halves(await request.body(), "the request")
    if not isinstance(stated, dict):
        raise InvalidInput("must be a JSON object", "the request")
    if "actor" in stated:
        raise InvalidInput("is decided by the credential; leave it out", "the request", "actor")
    if with_halves and "nodes" in stated:  # the runtime knows which cut texts it may mend
        stated["nodes"] = with_halves["nodes"]
    try:
        return model.model_validate(stated)
    except ValidationError as error:
        raise as_invalid_input(error, "the request") from None


def _describe(generate: Callable[[], Json], bodies: list[type[Body]]) -> Json:
    """FastAPI's document, with the bodies that we read ourselves."""
    document = generate()
    _, found = models_json_schema([(b, "validation") for b in bodies], ref_template=_REFERENCE)
    document["components"]["schemas"] |= found["$defs"]
    document["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    return document
