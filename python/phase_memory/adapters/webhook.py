"""A sink that tells another system of some events, signed as in Standard Webhooks."""

import hmac
import random
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

import orjson

from phase_memory.model.errors import ConfigError, choices
from phase_memory.ports import AuditEvent, Endpoint, EndpointError

_FIRST_PAUSE_SECONDS = 0.1
_GONE = 410


def _did(event: AuditEvent, detail: str) -> bool:
    return event["stage"] == "done" and not event["dry_run"] and bool(event["details"].get(detail))


def _stopped(event: AuditEvent, *, allowed: bool) -> bool:
    return event["stage"] == "aborted" and event["policy_decision"]["allowed"] is allowed


TYPES: dict[str, Callable[[AuditEvent], bool]] = {
    "review.pending": lambda event: _did(event, "pending"),
    "review.approved": lambda event: _did(event, "review_id") and _did(event, "approved"),
    "review.rejected": lambda event: _did(event, "review_id") and not _did(event, "approved"),
    "action.applied": lambda event: _did(event, "applied"),
    "memory.deleted": lambda event: _did(event, "deleted"),
    "operation.denied": lambda event: _stopped(event, allowed=False),
    "operation.failed": lambda event: _stopped(event, allowed=True),
    "audit.event": lambda event: True,
}


class WebhookSink:
    """Posts a message when something happens, signed as in Standard Webhooks.

    A message has a `type`, a `timestamp`, and the audit event as its `data`. `events` chooses among
    these types:

    - `review.pending`: actions were left waiting, and `data.details.pending` has their ids.
    - `review.approved` and `review.rejected`: a review was recorded.
    - `action.applied` and `memory.deleted`: actions were applied, or deleted memories.
    - `operation.denied` and `operation.failed`: an operation was refused, or failed.
    - `audit.event`: any event was written.

    A message is retried for `timeout` seconds under the same `webhook-id`. After a 410, the process
    sends no more. To change the `secret`, give a list of both for a while.

    `url` cannot have a query. Beyond loopback it needs `https://` or `allow_cleartext`, and
    `ca_file` names a private authority. In a config, this sink is optional unless you set `required
    = true`, and it cannot be the only one.
    """

    name = "webhook"

    def __init__(
        self,
        url: str,
        secret: str | list[str],
        *,
        events: Sequence[str] = ("review.pending",),
        timeout: float = 30,
        ca_file: Path | None = None,
        allow_cleartext: bool = False,
    ) -> None:
        for name in events or [""]:
            if name not in TYPES:
                raise ConfigError(f"has no event {name!r}; {choices(name, TYPES)}")
        self._types, self._timeout = [*dict.fromkeys(events)], timeout
        self._keys = [*map(_read_secret, [secret] if isinstance(secret, str) else secret or [""])]
        self._endpoint = Endpoint(
            url,
            timeout=timeout,
            # With a header, an endpoint refuses cleartext. The events name actors and tenants.
            headers={"Accept": "*/*"},
            ca_file=ca_file,
            allow_cleartext=allow_cleartext,
            max_reply_bytes=1 << 20,
        )
        self._path = urlsplit(url.strip()).path.removeprefix(self._endpoint.path)  # a final slash
        self._is_gone = False

    def write(self, events: Sequence[AuditEvent]) -> None:
        refusal = None
        for event, type in ((e, t) for e in events for t in self._types if TYPES[t](e)):
            try:
                self._deliver(event, type)
            except EndpointError as error:
                if error.transient:  # the receiver is down, and each of the rest would wait too
                    raise
                refusal = error
        if refusal:
            raise refusal

    def close(self) -> None:
        self._endpoint.close()

    def _deliver(self, event: AuditEvent, type: str) -> None:
        if self._is_gone:
            raise EndpointError(f"{self._endpoint.origin} wants no more; correct or remove the url")
        # The same on each attempt, and when the event of a writer that died is written again.
        id = sha256(f"{event['operation_id']} {event['stage']} {type}".encode()).hexdigest()[:32]
        data = orjson.Fragment(event.line)
        body = orjson.dumps({"type": type, "timestamp": event["timestamp"], "data": data})
        deadline, backoff = time.monotonic() + self._timeout, _FIRST_PAUSE_SECONDS
        while True:
            try:
                headers = self._signed(f"msg_{id}", body)
                self._endpoint.post(
                    self._path, body, "application/json", headers=headers, deadline=deadline
                )
                return
            except EndpointError as error:
                self._is_gone = error.status == _GONE
                pause = max(error.retry_after, backoff * random.uniform(0.8, 1.2))
                if self._is_gone or time.monotonic() + pause >= deadline:
                    raise
            time.sleep(pause)
            backoff *= 2

    def _signed(self, id: str, body: bytes) -> dict[str, str]:
        now = str(int(time.time()))
        digests = (hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256") for key in self._keys)
        signatures = " ".join(f"v1,{b64encode(each).decode()}" for each in digests)
        return {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": signatures}


def _read_secret(secret: str) -> bytes:
    try:
        key = b64decode(secret.strip().removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if not 24 <= len(key) <= 64:
        raise ConfigError(
            "secret must be whsec_ and the base64 of 24 to 64 random bytes; "
            "`echo whsec_$(openssl rand -base64 32)` makes one"
        )
    return key
