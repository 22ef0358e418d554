"""The port through which audit events are kept."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from phase_memory.model.event import AuditEvent


@runtime_checkable
class AuditSink(Protocol):
    """Keeps audit events.

    The key `required` in its table is not passed to its constructor. Connect on first use, so that
    an outage does not stop start-up. To keep a log that can be verified, see `AuditLog`.
    """

    def write(self, events: Sequence[AuditEvent]) -> None:
        """Keep the events in order, and return None only once they are safe.

        May be called from several threads, and after a fork. Raising stops the operation.
        """
