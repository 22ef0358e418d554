"""What a plugin implements."""

from phase_memory.ports.redactor import Redactor, RuleSource, Span

__all__ = ["Redactor", "RuleSource", "Span"]
