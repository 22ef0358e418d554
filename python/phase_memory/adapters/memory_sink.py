"""The sink of `Runtime()`, for tests and local work."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from phase_memory.model.errors import ConfigError
from phase_memory.ports import AuditEvent


class MemorySink:
    """Keeps the latest `max_events` events in `events`. Nothing outlives the process."""

    name = "memory"

    def __init__(self, max_events: int = 10_000) -> None:
        if max_events < 1:
            raise ConfigError("max_events must be at least 1")
        self._events: deque[AuditEvent] = deque(maxlen=max_events)

    def write(self, events: Sequence[AuditEvent]) -> None:
        self._events.extend(events)

    @property
    def events(self) -> list[dict[str, Any]]:
        """The events kept, oldest first."""
        return [event.to_dict() for event in self._events.copy()]
