"""A phase-memory gateway that decides by a Cedar policy file."""

from phase_memory_cedar.gateway import CedarGateway

__all__ = ["CedarGateway"]
