"""The bodies of requests and answers, made from `Runtime`'s signatures and its typed results."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, create_model
from typing_extensions import TypedDict  # before Python 3.12, pydantic takes no other

from phase_memory.model.envelope import Diagnostic, Envelope, PolicyDecision
from phase_memory.model.node import Record
from phase_memory.results import Imported, Json

# The runtime checks the records, and its messages name the place.
_RECORDS = {"type": "array", "items": {"type": ["object", "string"]}}
Nodes = Annotated[
    list[Any] | dict[Any, Any], WithJsonSchema({"anyOf": [_RECORDS, {"type": "object"}]})
]

_JSON_TYPES: dict[Any, Any] = {
    **{plain: plain for plain in (str, bool, int, str | None, int | None)},
    Record | None: Json | None,
    Mapping[str, Any] | None: Json | None,
    Mapping[str, Any] | str: Json | str,
    Iterable[str]: list[str],
    Sequence[str]: list[str],
    Iterable[str] | str: list[str] | str,
    datetime | str | None: str | None,
    "Actions": list[Json | str] | Json | str,
    # To the runtime, a profile that is a string is a path.
    "ProfileSource": Json,
    "ProfileSource | None": Json | None,
}
"""A parameter of any other type is not served. That keeps out files, keys and functions, and the
review records that could be written in another's name."""


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, hide_input_in_errors=True)


class RunOfRequest(Body):
    """A request's `agent_run` names the agent's conversation or job.

    Each actor and tenant has its own runs, so nobody else can mark one or reveal through it. The
    log and `undo` know a run by its full name, `ACTOR/TENANT/ID`.
    """

    id: Annotated[str, Field(min_length=1, max_length=200)]
    """The same in every request of one conversation."""
    tenant: str | None = None
    """Whose run it is, for a credential with `any_tenant`. By default it is the tenant of the
    policy context. A request that names none must give it here, where `""` means no tenant."""
    untrusted: Annotated[list[str], Field(max_length=500)] = []
    """What the model has read that nobody vouches for, such as URLs. These sources count even if
    the request is then refused."""

    model_config = ConfigDict(use_attribute_docstrings=True)


def request_model(method: Callable[..., Any], *, stored: bool) -> type[Body]:
    """The parameters that JSON can state. With `stored`, `graph` may name a stored graph."""
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(method).parameters.items():
        default = ... if parameter.default is parameter.empty else parameter.default
        if name in ("self", "actor"):
            continue
        if name == "graph" and stored:
            fields |= {"nodes": (Nodes | None, None), "graph": (str | None, None)}
        elif name == "graph":
            fields["nodes"] = (Nodes, ...)
        elif parameter.annotation in _JSON_TYPES:
            fields[name] = (_JSON_TYPES[parameter.annotation], default)
        elif default is ...:
            raise TypeError(f"{method.__name__} cannot be served without its {name}")
    fields["agent_run"] = (RunOfRequest | None, None)
    name = method.__name__.title().replace("_", "")
    return create_model(f"{name}Request", __base__=Body, **fields)


def response_model(method: Callable[..., Any]) -> Any:
    (result,) = get_args(inspect.signature(method).return_annotation)
    return _envelope_of(result)


class Repeated(TypedDict):
    """An import whose `once` was used before."""

    graph_id: str
    repeated: bool


@cache
def _envelope_of(result: type) -> Any:
    data = _typed_dict(result.__name__, get_type_hints(result, include_extras=True))
    as_json = {
        "policy_decision": _decision(),
        "data": data | Repeated if result is Imported else data,
        "diagnostics": list[Diagnostic],
    }
    return _typed_dict(f"{result.__name__}Envelope", get_type_hints(Envelope) | as_json)


@cache
def _decision() -> Any:
    fields: dict[str, Any] = get_type_hints(PolicyDecision) | {"context": Json}
    fields["decision_id"] = (str | None, None)
    return create_model(PolicyDecision.__name__, **fields)


def _typed_dict(name: str, fields: dict[str, Any]) -> Any:
    return TypedDict(name, fields)  # type: ignore[operator]
