"""`GovernedMemory`: mem0 behind the read rule, scrubbing, reviews and receipts."""

from phase_memory.integrations.mem0.memory import AsyncGovernedMemory, GovernedMemory

__all__ = ["AsyncGovernedMemory", "GovernedMemory"]
