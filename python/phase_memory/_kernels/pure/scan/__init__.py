"""Finding and replacing values: fold the text, find triggers, try their rules, merge, replace."""

from phase_memory._kernels.pure.scan.scanner import Scanner

__all__ = ["Scanner"]
