"""Handing an event to every sink."""

from collections.abc import Sequence
from typing import Any

import orjson

from phase_memory.model.errors import AuditError
from phase_memory.model.event import EVENT_SCHEMA, AuditEvent
from phase_memory.ports import AuditSink, adapter_name


def record(sinks: Sequence[AuditSink], fields: dict[str, Any]) -> None:
    """Return once every sink has the event. One that fails does not keep it from the others."""
    events = (AuditEvent(orjson.dumps({"schema": EVENT_SCHEMA, **fields})),)
    failures: list[tuple[AuditSink, Exception]] = []
    for sink in sinks:
        try:
            if (answer := sink.write(events)) is not None:  # type: ignore[func-returns-value]
                raise TypeError(f"write() must return None, not {type(answer).__name__}")
        except Exception as error:
            failures.append((sink, error))
    if failures:
        sink, cause = failures[0]
        raise AuditError(
            f"sink {adapter_name(sink)!r} did not keep the audit event "
            f"({type(cause).__name__}: {cause}); nothing is returned until it does"
        ) from cause
