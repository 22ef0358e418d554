"""The read rule, and the questions put to a gateway."""

from phase_memory.formats.values import read_labels, read_word
from phase_memory.model.context import PolicyContext
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy.verdict import REASONS

__all__ = ["REASONS", "MemoryOperation", "PolicyContext", "read_labels", "read_word"]
