"""A phase-memory redactor that finds names and places with Presidio."""

from phase_memory_presidio.redactor import PresidioRedactor

__all__ = ["PresidioRedactor"]
