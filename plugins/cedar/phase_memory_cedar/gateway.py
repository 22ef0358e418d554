"""Putting requests to Cedar, in the terms of `schema.cedarschema`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cedarpy

from phase_memory import ConfigError
from phase_memory.ports import Decision, Request
from phase_memory_cedar.policies import parse_policies

_MOST_REMEMBERED = 50_000


class _Version(NamedTuple):
    """The policy file at one time. Cedar has no clock or state, so its answers last as long."""

    content: bytes
    policies: cedarpy.PolicySet
    decided: dict[Request, Decision]


class CedarGateway:
    """Decides by the Cedar file `policy`, which is read again on every call.

    `groups` lists the actors in each group, as in `{ finance = ["dana"] }`. The plugin's
    `schema.cedarschema` has every attribute. In a policy:

    - `principal` is an actor such as `Actor::"dana"`. It has a `name`, and is `in` its groups.
    - `action` is an operation, such as `Action::"graph.activation.plan"`.
    - `resource` is `Graph::"id"` when the question is about a whole operation. When it is about
      memories, it is a `NodeClass` with their `labels`, `trust_zone`, `tenant`, `secret` and
      `reauthorization`.
    - `context` has the policy context, `graph_id` and `subject_id`. To keep an actor from one
      graph's memories, test `context.graph_id`.

    The audit event names the policies that decided, by their `@id`. An evaluation error denies the
    request, although Cedar by itself would skip that policy, even a `forbid`.

    A broken file stops start-up, or refuses every operation until it is mended. A file is broken if
    it is missing, does not fit the schema, or holds a template. It is also broken if a condition
    can never be met, as with an unknown group or a label with capitals. One policy may nest 32
    levels deep, and hold 200 conditions.
    """

    name = "cedar"

    def __init__(self, policy: Path, groups: Mapping[str, list[str]] | None = None) -> None:
        self._path = Path(policy).absolute()
        self._groups = {group: frozenset(actors) for group, actors in (groups or {}).items()}
        self._version: _Version | None = None
        self._current()  # a broken file stops start-up

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        _, policies, decided = self._current()
        known = list(map(decided.get, requests))
        missing = {request: None for request, d in zip(requests, known, strict=True) if d is None}
        new = dict(zip(missing, self._evaluate(list(missing), policies), strict=True))
        if len(decided) > _MOST_REMEMBERED:
            decided.clear()
        decided.update(new)
        return [new[r] if d is None else d for r, d in zip(requests, known, strict=True)]

    def _current(self) -> _Version:
        # The bytes are compared, since an edit can keep the file's size and time.
        try:
            content, version = self._path.read_bytes(), self._version
            if version is None or version.content != content:
                version = _Version(content, parse_policies(content, self._groups), {})
                self._version = version
        except OSError as error:
            raise ConfigError(f"{self._path}: cannot be read ({error.strerror})") from None
        except ConfigError as error:
            raise ConfigError(f"{self._path}: {error}") from None
        return version

    def _evaluate(self, requests: list[Request], policies: cedarpy.PolicySet) -> list[Decision]:
        if not requests:
            return []
        entities = [self._actor(actor) for actor in {request.actor for request in requests}]
        shared: dict[tuple[object, ...], dict[str, Any]] = {}
        questions = []
        for number, request in enumerate(requests):
            if (call := request[:-1]) not in shared:
                shared[call] = _question(request)
            question = shared[call]
            if request.node_class is not None:
                resource = {"type": "NodeClass", "id": str(number)}
                attributes = _present(request.node_class.to_dict())
                entities.append({"uid": resource, "attrs": attributes, "parents": []})
                question = question | {"resource": resource}
            questions.append(question)
        return list(map(_decision, cedarpy.is_authorized_batch(questions, policies, entities)))

    def _actor(self, actor: str) -> dict[str, Any]:
        groups = [group for group, actors in self._groups.items() if actor in actors]
        return {
            "uid": {"type": "Actor", "id": actor},
            "attrs": {"name": actor},
            "parents": [{"type": "Group", "id": group} for group in groups],
        }


def _question(request: Request) -> dict[str, Any]:
    ids = {"graph_id": request.graph_id, "subject_id": request.subject_id}
    return {
        "principal": {"type": "Actor", "id": request.actor},
        "action": {"type": "Action", "id": str(request.operation)},
        "resource": {"type": "Graph", "id": request.graph_id or ""},
        "context": json.dumps(_present(request.context.to_dict() | ids)),
    }


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    """Cedar has no null."""
    return {name: value for name, value in fields.items() if value is not None}


def _decision(result: cedarpy.AuthzResult) -> Decision:
    found = result.diagnostics
    if found.errors:  # Cedar skips a policy that fails, even a `forbid`
        return Decision(False, f"a policy could not be evaluated: {found.errors[0]}")
    names = sorted(found.id_annotations_by_reason.get(id) or id for id in found.reasons)
    if result.allowed:
        return Decision(True, f"permitted by {', '.join(names)}")
    return Decision(False, f"forbidden by {', '.join(names)}" if names else "no policy permits it")
