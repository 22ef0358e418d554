"""`GovernedVectorStore`: a LangChain vector store behind the read rule, scrubbing and reviews."""

from phase_memory.integrations.langchain.store import GovernedVectorStore

__all__ = ["GovernedVectorStore"]
