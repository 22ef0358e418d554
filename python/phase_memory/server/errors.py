"""An error has the form `{"error": {"code": "gateway_denied", "message": "..."}}`. A browser gets a
page instead.

| Status | Meaning |
|---|---|
| 400 | The input is wrong. |
| 401 | There is no valid credential. |
| 403 | The gateway or the review rule refused, or a page of another site sent the request. |
| 404 | The request names nothing in the caller's scope. |
| 408, 413, 429 | The request is too slow, too large or too frequent. A 429 has `Retry-After`. |
| 415 | The `Content-Type` is not `application/json`. |
| 421 | The `Host` is not `localhost`, an IP address or one of `allowed_hosts`. |
| 500, 503 | The server, its store or a sink failed. The server's standard error says why. |
"""

import logging
import traceback
from collections.abc import Mapping
from http import HTTPStatus

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from phase_memory.formats.json_text import dump_json, mend_text
from phase_memory.model.errors import (
    ConfigError,
    Denied,
    InvalidInput,
    NotFound,
    PhaseMemoryError,
    code_of,
)

_log = logging.getLogger("phase_memory.server")


class Problem(BaseModel):
    code: str
    message: str


class ErrorBody(BaseModel):
    error: Problem


class HttpError(HTTPException):
    """An answer other than success. Its `detail` is fit for the client to read."""

    def __init__(
        self, status: int, code: str, detail: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(status, mend_text(detail), headers)
        self.code = code

    def response(self) -> Response:
        body = dump_json({"error": {"code": self.code, "message": self.detail}})
        return Response(body, self.status_code, self.headers, "application/json")


def unauthorized(remedy: str, challenge: str = "Bearer") -> HttpError:
    return HttpError(401, "unauthorized", remedy, {"WWW-Authenticate": challenge})


def invalid_token(problem: str) -> HttpError:
    return unauthorized(problem, 'Bearer error="invalid_token"')


def as_http_error(error: Exception) -> HttpError:
    """What the client may know of an error. The server's own troubles go to its log alone."""
    if isinstance(error, HttpError):
        return error
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "_")
        return HttpError(error.status_code, code, error.detail, error.headers)
    if isinstance(error, Denied):
        return HttpError(403, error.code, error.decision.reason)
    if isinstance(error, InvalidInput):
        return HttpError(404 if isinstance(error, NotFound) else 400, error.code, str(error))
    # Another library's message may quote a memory.
    is_ours = isinstance(error, PhaseMemoryError)
    _log.error("a request failed: %s", error if is_ours else _type_and_place(error))
    status = 503 if is_ours and not isinstance(error, ConfigError) else 500
    code = code_of(error) if is_ours else "failed"
    return HttpError(status, code, "the operation failed; the server's log says why")


def _type_and_place(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    return " at ".join([code_of(error), *(f"{each.filename}:{each.lineno}" for each in frames)])


def as_invalid_input(error: ValidationError, place: str) -> InvalidInput:
    """The first of pydantic's objections, without the value, which may be a token or a memory."""
    problems = error.errors(include_input=False)
    # A key is often missing because it is mistyped, which is the more helpful thing to say.
    problem = min(problems, key=lambda each: each["type"] == "missing")
    wording = {"missing": "is missing", "extra_forbidden": "is not known; remove or correct it"}
    message = wording.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    # The members of a union stand in the location too.
    steps = [str(step) for step in problem["loc"] if step != "str" and "[" not in str(step)]
    return InvalidInput(message, place, ".".join(steps) or None)
