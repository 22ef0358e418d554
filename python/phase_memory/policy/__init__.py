"""The read rule, and the questions put to a gateway."""

from phase_memory.formats.values import read_labels, read_word
from phase_memory.model.operations import MemoryOperation, PolicyContext
from phase_memory.policy.read import REASONS

__all__ = ["REASONS", "MemoryOperation", "PolicyContext", "read_labels", "read_word"]
