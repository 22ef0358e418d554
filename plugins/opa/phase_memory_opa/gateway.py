"""Asking OPA about a batch in one request, and taking only a literal `true` for a yes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from phase_memory import ConfigError
from phase_memory.ports import Decision, Endpoint, EndpointError, Request

_ANSWER_KEYS = {"allow", "reason", "obligations"}


class OpaGateway:
    """Asks an Open Policy Agent server at `url`, with one request for each batch of questions.

    `rule` answers a batch. Keep the rule `decisions` from the plugin's `example.rego`, and write
    `allow`, whose `input` is one question:

    ```json
    {"operation": "node.read", "actor": "agent:support", "graph_id": "support", "subject_id": null,
     "context": {"required_labels": [], "denied_labels": [], "trust_zone": ["local"],
                 "tenant": "acme", "all_tenants": false, "secrets_allowed": false,
                 "approved_reauthorizations": []},
     "node_class": {"labels": ["billing"], "trust_zone": "local", "tenant": "acme",
                    "secret": false, "reauthorization": null}}
    ```

    `node_class` is null in the question about a whole operation. Test for that with `== null`,
    since Rego counts null as defined.

    To allow, `allow` must be `true`, or an object whose `allow` is `true`. The object may also have
    a `reason` and `obligations`. Anything else denies. A missing rule, an evaluation error or an
    outage refuses the operation with `gateway_error`.

    No answer is kept, so a new policy counts at once. If OPA's decision log is on, the audit
    event's `policy_decision.decision_id` names the entry for the operation, but not the entries for
    its memories.

    - `timeout` is the seconds for a whole request.
    - `token` is a bearer token. Write it as `"${NAME}"`.
    - `ca_file` is the authority to trust in place of the system's, in PEM.
    - `client_cert_file` holds a client certificate and its key, in one PEM file.
    - `allow_cleartext` lets a token travel beyond loopback without TLS.

    Redirects and proxy variables are not followed. After an outage, the next call reconnects.
    """

    name = "opa"

    def __init__(
        self,
        url: str,
        *,
        rule: str = "phase_memory/decisions",
        timeout: float = 5.0,
        token: str | None = None,
        ca_file: Path | None = None,
        client_cert_file: Path | None = None,
        allow_cleartext: bool = False,
    ) -> None:
        names = re.split("[./]", rule.strip().strip("/").removeprefix("data."))
        if not all(re.fullmatch(r"[\w-]+", name, re.ASCII) for name in names):
            raise ConfigError("rule must be a package and a rule, as in phase_memory/decisions")
        self._rule = ".".join(["data", *names])
        # Else a built-in that fails leaves its rule undefined, and `not deny` comes out true.
        self._path = f"/v1/data/{'/'.join(names)}?strict-builtin-errors=true"
        self._endpoint = Endpoint(
            url,
            timeout=timeout,
            token=token,
            ca_file=ca_file,
            client_cert_file=client_cert_file,
            allow_cleartext=allow_cleartext,
        )
        if "/v1/data" in self._endpoint.path:
            raise ConfigError("url is the server's address alone; name the rule in `rule`")

    def decide(self, requests: Sequence[Request]) -> list[Decision]:
        if not requests:
            return []
        # Keyed, because Rego drops undefined items from a list and so shifts the others.
        asked = {str(number): request for number, request in enumerate(requests)}
        reply = self._ask(orjson.dumps({"input": {"calls": _calls(asked)}}))
        answers, decision_id = reply.get("result"), reply.get("decision_id")
        if answers is None:
            raise EndpointError(f"OPA has no rule {self._rule}; load the policy, or correct `rule`")
        if not isinstance(answers, dict) or not answers.keys() <= asked.keys():
            raise EndpointError(f"{self._rule} must map the keys of node_classes to answers")
        yes = Decision(True, f"allowed by {self._rule}", (), decision_id)
        no = Decision(False, f"{self._rule} did not answer true", (), decision_id)
        return [self._decision(answers.get(key), yes, no) for key in asked]

    def close(self) -> None:
        self._endpoint.close()

    def _ask(self, body: bytes) -> dict[str, Any]:
        try:
            reply = self._endpoint.post(self._path, body, "application/json")
        except EndpointError as error:
            raise EndpointError(f"{error}{_failing_line(error.body)}") from None
        with suppress(orjson.JSONDecodeError):
            if isinstance(document := orjson.loads(reply.body), dict):
                return document
        raise EndpointError(f"{self._endpoint.origin} does not answer as OPA does; check the url")

    def _decision(self, answer: object, yes: Decision, no: Decision) -> Decision:
        if not isinstance(answer, dict):
            return yes if answer is True else no
        if not answer.keys() <= _ANSWER_KEYS:  # a mistyped obligation must not be dropped
            raise EndpointError(f"{self._rule} may answer only with allow, reason and obligations")
        plain = yes if answer.get("allow") is True else no
        reason, obligations = answer.get("reason", plain.reason), answer.get("obligations", [])
        if not isinstance(reason, str) or not isinstance(obligations, list):
            raise EndpointError(f"{self._rule} must give reason as a string, obligations as a list")
        return Decision(plain.allowed, reason, obligations, plain.decision_id)


def _calls(asked: dict[str, Request]) -> list[dict[str, Any]]:
    """What requests share is sent once, which halves OPA's time.

    Absent values are null: a comparison with an undefined one would switch a `deny` off.
    """
    calls: dict[tuple[object, ...], dict[str, Any]] = {}
    for key, request in asked.items():
        if (call := calls.get(request[:-1])) is None:
            shared = request._asdict() | {"context": request.context.to_dict(), "node_class": None}
            call = calls[request[:-1]] = {"request": shared, "node_classes": {}}
        call["node_classes"][key] = request.node_class and request.node_class.to_dict()
    return list(calls.values())


def _failing_line(body: bytes) -> str:
    """Where evaluation failed. OPA's own message is left out, as it can quote any data."""
    with suppress(ValueError, LookupError, TypeError):
        return (
            f" (the policy failed at line {orjson.loads(body)['errors'][0]['location']['row']:d})"
        )
    return ""
