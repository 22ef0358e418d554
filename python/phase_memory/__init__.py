"""Policy, review, redaction and audit for the long-term memory of AI agents."""

from phase_memory._kernels import backend
from phase_memory.model.errors import (
    AuditError,
    ConfigError,
    InvalidInput,
    PhaseMemoryError,
    RedactorError,
)

__all__ = [
    "AuditError",
    "ConfigError",
    "InvalidInput",
    "PhaseMemoryError",
    "RedactorError",
    "backend",
]
