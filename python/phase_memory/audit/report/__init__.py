"""One self-contained page about a log, for a security review."""

from phase_memory.audit.report.page import render
from phase_memory.audit.report.summary import Summary

__all__ = ["Summary", "render"]
