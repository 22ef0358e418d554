"""`GovernedSession`, a session behind the read rule, scrubbing and reviews, and `GovernedRunner`,
whose `GovernedHooks` track what an agent has read."""

from phase_memory.integrations.openai_agents.hooks import GovernedHooks
from phase_memory.integrations.openai_agents.runner import GovernedRunner
from phase_memory.integrations.openai_agents.session import GovernedSession

__all__ = ["GovernedHooks", "GovernedRunner", "GovernedSession"]
