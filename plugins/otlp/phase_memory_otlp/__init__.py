"""A phase-memory sink that exports OCSF records over OTLP/HTTP."""

from phase_memory_otlp.sink import OtlpSink

__all__ = ["OtlpSink"]
