"""`Runtime`: every operation as a method."""

from phase_memory.runtime.aio import AsyncRuntime
from phase_memory.runtime.runtime import Runtime

__all__ = ["AsyncRuntime", "Runtime"]
