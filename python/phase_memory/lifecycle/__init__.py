"""Stored graphs, the actions that change them, and the reviews that those wait for.

From the bottom up: `shelves` and `session` reach the store; `records` and `nodes` shape what is
in it; `proposals` say what an action would do; `ledger` and `approval` say whether it may;
`applying` and `erasure` do it. The other modules are each one operation's work.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = [
    "applying",
    "approval",
    "doctor",
    "importing",
    "ledger",
    "planning",
    "profile",
    "proposals",
    "reading",
    "requests",
    "reviewing",
    "session",
    "wrapped",
]

if TYPE_CHECKING:
    from phase_memory.lifecycle import (
        applying,
        approval,
        doctor,
        importing,
        ledger,
        planning,
        profile,
        proposals,
        reading,
        requests,
        reviewing,
        session,
        wrapped,
    )
else:

    def __getattr__(name: str) -> Any:
        """Loads each module on first use, so that those who store nothing pay nothing."""
        if name not in __all__:
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
