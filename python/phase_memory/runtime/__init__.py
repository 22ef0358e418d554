"""The pipeline that every operation goes down, and its facade."""

from phase_memory.runtime.facade import Runtime

__all__ = ["Runtime"]
