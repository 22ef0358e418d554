"""Exporting events over OTLP/HTTP, and reading the reply.

The OpenTelemetry SDK is not used: it hides a failed export, and calls a partly rejected one a
success.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import orjson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, SEVERITY_NUMBER_WARN

from phase_memory.ports import AuditEvent, Endpoint, EndpointError
from phase_memory_otlp.ocsf import PRODUCT, microseconds, to_ocsf

_PROTOBUF = "application/x-protobuf"
_LOGS = "/v1/logs"


class OtlpSink:
    """Returns once the receiver has accepted every record. Most options are `Endpoint`'s."""

    name = "otlp"

    def __init__(
        self,
        url: str,
        *,
        service_name: str = PRODUCT,
        timeout: float = 5.0,
        token: str | None = None,
        headers: Mapping[str, str] | None = None,
        ca_file: Path | None = None,
        client_cert_file: Path | None = None,
        allow_cleartext: bool = False,
    ) -> None:
        self._service_name = service_name
        self._endpoint = Endpoint(
            url.strip().rstrip("/").removesuffix(_LOGS),
            timeout=timeout,
            token=token,
            headers=headers,
            ca_file=ca_file,
            client_cert_file=client_cert_file,
            allow_cleartext=allow_cleartext,
        )

    def write(self, events: Sequence[AuditEvent]) -> None:
        if not events:
            return
        _, content_type, body = self._endpoint.post(_LOGS, self._encode(events), _PROTOBUF)
        if rejected := self._count_rejected(content_type, body):
            problem = f"rejected {rejected} of {len(events)} records; see its log"
            raise EndpointError(f"{self._endpoint.origin} {problem}")

    def close(self) -> None:
        self._endpoint.close()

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
