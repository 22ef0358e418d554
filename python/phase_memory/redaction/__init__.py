"""Scrubbing secrets and personal data out of what may be read."""

from phase_memory.redaction.scrubber import Scrubber

__all__ = ["Scrubber"]
