"""Scrubbing secrets and personal data out of what may be read."""

from phase_memory.redaction.custom import pattern_rule, term_rule
from phase_memory.redaction.default import scrub, scrub_many
from phase_memory.redaction.scrubber import Scrubber

__all__ = ["Scrubber", "pattern_rule", "scrub", "scrub_many", "term_rule"]
