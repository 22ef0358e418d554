"""One call of the runtime, as its caller stated it."""

import getpass
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from phase_memory.model.operations import MemoryOperation


class Call(NamedTuple):
    """What a caller asks for."""

    operation: MemoryOperation
    actor: str | None
    source_ref: str | None
    policy_context: Mapping[str, Any] | None
    graph_id: str | None = None
    subject_id: str | None = None
    dry_run: bool = False
    announced: bool = False
    """Whether an `intent` event comes first, as for work that has effects while it runs."""


@cache
def login_name() -> str:
    """The actor of a call that names none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a user that has no name
        return "unknown"
