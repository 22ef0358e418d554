"""Scrubbing secrets and personal data out of what may be read."""

from phase_memory.redaction.custom import pattern_rule, term_rule
from phase_memory.redaction.scrubber import Scrubber, scrub, scrub_many

__all__ = ["Scrubber", "pattern_rule", "scrub", "scrub_many", "term_rule"]
