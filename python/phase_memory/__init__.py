"""Policy, review, redaction and audit for the long-term memory of AI agents."""

from phase_memory._kernels import backend
from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import (
    AuditError,
    ConfigError,
    Denied,
    InvalidInput,
    PhaseMemoryError,
    RedactorError,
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
    "PhaseMemoryError",
    "RedactorError",
    "Runtime",
    "backend",
    "estimate_tokens",
    "scrub",
    "scrub_many",
]
