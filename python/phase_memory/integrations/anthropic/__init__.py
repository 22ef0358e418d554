"""Anthropic's memory tool, on a governed folder of Markdown."""

from phase_memory.integrations.anthropic.tool import AsyncGovernedMemoryTool, GovernedMemoryTool

__all__ = ["AsyncGovernedMemoryTool", "GovernedMemoryTool"]
