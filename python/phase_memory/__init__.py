"""Policy, review, redaction and audit for the long-term memory of AI agents."""

from typing import TYPE_CHECKING

from phase_memory._kernels import backend
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import (
    AuditError,
    ConfigError,
    Denied,
    InvalidInput,
    NotFound,
    PhaseMemoryError,
    RedactorError,
    StoreError,
)
from phase_memory.recall.graph import MemoryGraph
from phase_memory.recall.tokens import estimate_tokens
from phase_memory.redaction import scrub, scrub_many
from phase_memory.runtime import Runtime

__all__ = [
    "AuditError",
    "ConfigError",
    "Denied",
    "Envelope",
    "InvalidInput",
    "MemoryGraph",
    "NotFound",
    "PhaseMemoryError",
    "RedactorError",
    "ReviewRecord",
    "Runtime",
    "StoreError",
    "backend",
    "estimate_tokens",
    "scrub",
    "scrub_many",
]

if TYPE_CHECKING:
    from phase_memory.model.review import ReviewRecord
else:

    def __getattr__(name: str) -> object:
        """Making a dataclass takes a millisecond, which those who review nothing are spared."""
        if name != "ReviewRecord":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from phase_memory.model.review import ReviewRecord

        return ReviewRecord
