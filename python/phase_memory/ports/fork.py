"""Letting an adapter tidy up around a fork."""

import os
from collections.abc import Callable


def on_fork(**hooks: Callable[[], object]) -> None:
    """Takes the keywords of `os.register_at_fork`. A system with no fork needs no hooks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)
