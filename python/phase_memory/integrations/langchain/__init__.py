"""`GovernedVectorStore`, a vector store behind the read rule, scrubbing and reviews, and
`GovernedMiddleware`, which tracks what an agent has read."""

from typing import TYPE_CHECKING, Any

from phase_memory.integrations.langchain.store import GovernedVectorStore

if TYPE_CHECKING:
    from phase_memory.integrations.langchain.middleware import GovernedMiddleware

__all__ = ["GovernedMiddleware", "GovernedVectorStore"]


def __getattr__(name: str) -> Any:
    if name != "GovernedMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # The vector store needs only langchain-core, which loads much faster.
    from phase_memory.integrations.langchain.middleware import GovernedMiddleware

    return GovernedMiddleware
