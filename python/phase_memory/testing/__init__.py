"""For testing plugins and the code around a runtime: a contract for each port, and doubles.

A contract is a class of pytest tests. Inherit it in a class named `Test...`, and give it the
fixtures that its docstring lists. Set a test to None where it cannot apply.
"""

from phase_memory.testing.backend import MemoryBackendContract
from phase_memory.testing.classifier import ClassifierContract
from phase_memory.testing.contracts import (
    AuditSinkContract,
    PolicyGatewayContract,
    RedactorContract,
)
from phase_memory.testing.doubles import (
    FixedClock,
    RecordingGateway,
    RecordingRedactor,
    RecordingSink,
)
from phase_memory.testing.store import MemoryStoreContract

__all__ = [
    "AuditSinkContract",
    "ClassifierContract",
    "FixedClock",
    "MemoryBackendContract",
    "MemoryStoreContract",
    "PolicyGatewayContract",
    "RecordingGateway",
    "RecordingRedactor",
    "RecordingSink",
    "RedactorContract",
]
