"""`GovernedSession`: an OpenAI Agents session behind the read rule, scrubbing and reviews."""

from phase_memory.integrations.openai_agents.session import GovernedSession

__all__ = ["GovernedSession"]
