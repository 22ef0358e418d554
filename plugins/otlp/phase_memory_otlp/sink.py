"""Exporting events over OTLP/HTTP, and reading the reply.

The OpenTelemetry SDK is not used: it hides a failed export, and calls a partly rejected one a
success.
"""

import gzip
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import orjson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, SEVERITY_NUMBER_WARN

from phase_memory import ConfigError
from phase_memory.ports import AuditEvent, Endpoint, EndpointError
from phase_memory_otlp import environment
from phase_memory_otlp.ocsf import PRODUCT, microseconds, to_ocsf

_PROTOBUF = "application/x-protobuf"
_MAX_REPLY_BYTES = 4 << 20
_BATCH_BYTES = 4 << 20
"""Several events are split to this size, which receivers take by default."""
_FIRST_PAUSE_SECONDS = 0.1


class OtlpSink:
    """Sends each event over OTLP/HTTP, as the JSON of an OCSF 1.8.0 API Activity (class 6003).

    - `url` gets `/v1/logs` added, and defaults to `http://localhost:4318`. Redirects and proxy
      variables are not followed.
    - `token` is a bearer token. It and `headers` travel beyond loopback only over TLS, unless you
      set `allow_cleartext`.
    - `ca_file` is the authority to trust. `client_cert_file` is a client certificate in PEM, with
      its key unless that is in `client_key_file`.
    - `timeout` is in seconds, 5 by default, and includes the retries after a failed connection or a
      429, 502, 503 or 504.
    - `compression` can be `gzip`. An event larger than `max_request_bytes` is not sent. Requests
      are in protobuf, and a batch of more than 4 MiB is split.
    - `service_name` names the source in the collector.

    The URL, headers, timeout, compression and certificates that you leave out are read from
    `OTEL_EXPORTER_OTLP_LOGS_*`, or else from `OTEL_EXPORTER_OTLP_*`. Headers from there are also
    sent to a `url` that you give; `headers = {}` prevents that. If those variables choose gRPC, you
    must give `url`. Their timeout is in milliseconds, and `OTEL_EXPORTER_OTLP_LOGS_ENDPOINT` is
    used as it is, without `/v1/logs`. An export that is rejected, even in part, raises
    `AuditError`.

    A record has these fields:

    - `api.operation`, `actor.user.name`, `resources` and `time` say what was done, by whom, to what
      and when. `activity_id` says whether it creates, reads, updates or deletes.
    - `action_id` is 1 if allowed, 2 if denied and 3 if only observed. `status_detail` is the
      gateway's reason.
    - `status_id` is 1 for `done`, 2 for `aborted` and 99 for `intent`.
    - `metadata.uid` is the same for a record that arrives twice.
    - `raw_data` is the event's exact line, and `unmapped` has its other fields.
    """

    name = "otlp"

    def __init__(
        self,
        url: str | None = None,
        *,
        service_name: str = PRODUCT,
        timeout: float | None = None,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
        ca_file: Path | None = None,
        client_cert_file: Path | None = None,
        client_key_file: Path | None = None,
        allow_cleartext: bool = False,
        compression: Literal["gzip", "none"] | None = None,
        max_request_bytes: int = 64 << 20,
    ) -> None:
        if compression not in ("gzip", "none", None):
            raise ConfigError('compression must be "gzip" or "none"')
        if max_request_bytes < 1:
            raise ConfigError("max_request_bytes must be at least 1")
        if url is None:
            url = environment.url()
        else:
            base = url.strip().rstrip("/").removesuffix(environment.LOGS_PATH)
            url = base + environment.LOGS_PATH
        if headers is None:
            headers = environment.headers()
            if token is not None:
                headers.pop("Authorization", None)
        if url.lower().startswith("https:"):
            ca_file = ca_file or environment.file("CERTIFICATE")
            if not client_cert_file:
                client_cert_file = environment.file("CLIENT_CERTIFICATE")
                client_key_file = client_key_file or environment.file("CLIENT_KEY")
        self._service_name, self._max_request_bytes = service_name, max_request_bytes
        self._timeout = (environment.timeout() or 5.0) if timeout is None else timeout
        self._encoding = "gzip" if (compression or environment.compression()) == "gzip" else None
        self._endpoint = Endpoint(
            url,
            timeout=self._timeout,
            token=token,
            headers=headers,
            ca_file=ca_file,
            client_cert_file=client_cert_file,
            client_key_file=client_key_file,
            allow_cleartext=allow_cleartext,
            max_reply_bytes=_MAX_REPLY_BYTES,
        )
        # An endpoint drops a final slash, and the URL for logs must be used as it is.
        self._path = urlsplit(url).path.removeprefix(self._endpoint.path)

    def write(self, events: Sequence[AuditEvent]) -> None:
        if not events:
            return
        exports = self._split(events)
        deadline = time.monotonic() + self._timeout
        for export, count in exports:
            if rejected := self._send(export, deadline):
                problem = f"rejected {rejected} of {count} records; see its log"
                raise EndpointError(f"{self._endpoint.origin} {problem}")

    def close(self) -> None:
        self._endpoint.close()

    def _split(self, events: Sequence[AuditEvent]) -> list[tuple[bytes, int]]:
        """Requests within the size limit, each with its number of records."""
        export = self._encode(events)
        if len(events) > 1 and len(export) > min(_BATCH_BYTES, self._max_request_bytes):
            half = len(events) // 2
            return self._split(events[:half]) + self._split(events[half:])
        if len(export) > self._max_request_bytes:
            problem = f"an event of {len(export):,} bytes is too large for {self._endpoint.origin}"
            raise EndpointError(f"{problem}; raise max_request_bytes and the receiver's limit")
        return [(export, len(events))]

    def _send(self, export: bytes, deadline: float) -> int:
        """Post until the receiver decides or the time is up, and count the rejected records."""
        body = gzip.compress(export) if self._encoding else export
        backoff, earlier = _FIRST_PAUSE_SECONDS, None
        while True:
            try:
                reply = self._endpoint.post(
                    self._path, body, _PROTOBUF, encoding=self._encoding, deadline=deadline
                )
            except EndpointError as error:
                left = deadline - time.monotonic()
                if earlier and left <= 0:
                    raise earlier from None  # it says more than a retry that was cut short
                pause = max(error.retry_after, backoff * random.uniform(0.8, 1.2))
                if not error.transient or pause >= left:
                    raise
                time.sleep(pause)
                backoff, earlier = backoff * 2, error
            else:
                return self._count_rejected(reply.content_type, reply.body)

    def _encode(self, events: Sequence[AuditEvent]) -> bytes:
        export = ExportLogsServiceRequest()
        logs = export.resource_logs.add()
        logs.resource.attributes.add(key="service.name").value.string_value = self._service_name
        scope = logs.scope_logs.add()
        scope.scope.name = PRODUCT
        for event in events:
            allowed = event["policy_decision"]["allowed"]
            record = scope.log_records.add(
                time_unix_nano=microseconds(event) * 1000,
                observed_time_unix_nano=time.time_ns(),
                severity_number=SEVERITY_NUMBER_INFO if allowed else SEVERITY_NUMBER_WARN,
                event_name=event["operation_kind"],
            )
            record.body.string_value = orjson.dumps(to_ocsf(event, self._service_name)).decode()
        return export.SerializeToString()

    def _count_rejected(self, content_type: str, body: bytes) -> int:
        # A sign-in page or a catch-all route says 200 too.
        if content_type == _PROTOBUF or not (content_type or body):
            with suppress(DecodeError):
                response = ExportLogsServiceResponse.FromString(body)
                return response.partial_success.rejected_log_records
        raise EndpointError(f"{self._endpoint.origin} does not answer in OTLP; check the url")
