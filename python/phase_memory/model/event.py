"""One line of the audit log."""

from collections.abc import Iterator, Mapping
from typing import Any

import orjson

from phase_memory.model.cached import cached

EVENT_SCHEMA = "phase_memory.audit.event.v1"


class AuditEvent(Mapping[str, Any]):
    """A read-only mapping of an event's fields. `line` is its JSON as bytes, with no newline."""

    def __init__(self, line: bytes) -> None:
        self.line = line

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = orjson.loads(self.line)
        return fields

    @cached
    def _fields(self) -> dict[str, Any]:
        return self.to_dict()

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"AuditEvent({self.line!r})"
