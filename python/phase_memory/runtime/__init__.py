"""`Runtime`: every operation as a method."""

from phase_memory.runtime.runtime import AsyncRuntime, Runtime

__all__ = ["AsyncRuntime", "Runtime"]
