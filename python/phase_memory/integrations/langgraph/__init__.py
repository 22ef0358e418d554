"""`GovernedStore`: a LangGraph store behind the read rule, scrubbing, reviews and receipts."""

from phase_memory.integrations.langgraph.store import GovernedStore

__all__ = ["GovernedStore"]
