"""Stored graphs, the actions that change them, and the reviews that those wait for.

Imports point down this list: `operations`, `actions`, `stored`, then the modules beside those.
The modules that the runtime and the command line call are attributes of this package. Each loads
on first use, so that those who store nothing pay nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_MODULES = {
    ".": ["profile"],
    ".stored.": ["snapshots"],
    ".actions.": ["approval", "given", "ledger", "proposals", "requests"],
    ".operations.": [
        "doctor",
        "importing",
        "planning",
        "reading",
        "reviewing",
        "skipping",
        "wrapped",
    ],
}

if TYPE_CHECKING:
    from phase_memory.lifecycle import profile as profile
    from phase_memory.lifecycle.actions import approval as approval
    from phase_memory.lifecycle.actions import given as given
    from phase_memory.lifecycle.actions import ledger as ledger
    from phase_memory.lifecycle.actions import proposals as proposals
    from phase_memory.lifecycle.actions import requests as requests
    from phase_memory.lifecycle.operations import doctor as doctor
    from phase_memory.lifecycle.operations import importing as importing
    from phase_memory.lifecycle.operations import planning as planning
    from phase_memory.lifecycle.operations import reading as reading
    from phase_memory.lifecycle.operations import reviewing as reviewing
    from phase_memory.lifecycle.operations import skipping as skipping
    from phase_memory.lifecycle.operations import wrapped as wrapped
    from phase_memory.lifecycle.stored import snapshots as snapshots
else:

    def __getattr__(name: str) -> Any:
        for package, names in _MODULES.items():
            if name in names:
                globals()[name] = import_module(package + name, __name__)
                return globals()[name]
        raise AttributeError(name)
