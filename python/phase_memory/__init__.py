"""Policy, review, redaction and audit for the long-term memory of AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING

from phase_memory.model.envelope import Envelope
from phase_memory.model.errors import (
    AuditError,
    ClassifierError,
    ConfigError,
    Denied,
    InvalidInput,
    NotFound,
    PhaseMemoryError,
    RedactorError,
    StoreError,
)

__all__ = [
    "AgentRun",
    "AuditError",
    "ClassifierError",
    "ConfigError",
    "Denied",
    "Envelope",
    "InvalidInput",
    "MemoryGraph",
    "NotFound",
    "OptionalSink",
    "PhaseMemoryError",
    "RedactorError",
    "ReviewRecord",
    "Runtime",
    "StoreError",
    "backend",
    "current_run",
    "estimate_tokens",
    "scrub",
    "scrub_many",
]

if TYPE_CHECKING:
    from phase_memory._kernels import backend
    from phase_memory.audit import OptionalSink
    from phase_memory.model.review import ReviewRecord
    from phase_memory.pipeline.agent_run import AgentRun
    from phase_memory.pipeline.current import current_run
    from phase_memory.recall.graph import MemoryGraph
    from phase_memory.recall.tokens import estimate_tokens
    from phase_memory.redaction import scrub, scrub_many
    from phase_memory.runtime import Runtime
else:
    _HOMES = {
        "backend": "_kernels",
        "OptionalSink": "audit",
        "ReviewRecord": "model.review",
        "AgentRun": "pipeline.agent_run",
        "current_run": "pipeline.current",
        "MemoryGraph": "recall.graph",
        "estimate_tokens": "recall.tokens",
        "scrub": "redaction",
        "scrub_many": "redaction",
        "Runtime": "runtime",
        **dict.fromkeys(("audit", "digest", "policy", "ports")),
    }

    def __getattr__(name: str) -> object:
        """Loads each part on first use, so that a program pays only for those it needs."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{_HOMES[name] or name}")
        return globals().setdefault(name, getattr(module, name) if _HOMES[name] else module)
