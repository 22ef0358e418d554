"""A phase-memory gateway that asks an Open Policy Agent server."""

from phase_memory_opa.gateway import OpaGateway

__all__ = ["OpaGateway"]
