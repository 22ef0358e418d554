"""One call of the runtime, as its caller stated it."""

import getpass
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, TypedDict

from phase_memory.formats.values import read_field, read_name, read_string
from phase_memory.model.errors import choices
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
    raw: bool = False
    """Whether the read rule and scrubbing are skipped, which takes `memory.reveal`."""


class Caller(TypedDict, total=False):
    """The keywords that every operation takes."""

    policy_context: Mapping[str, Any] | None
    actor: str | None
    source_ref: str | None


class Changer(Caller, total=False):
    """And those of the operations that apply actions."""

    approval_marker: str | None
    dry_run: bool


def stored_call(
    operation: MemoryOperation, caller: Mapping[str, Any], keywords: Any = Caller, /, **ids: str
) -> Call:
    """`ids` are the call's `graph_id` and `node_id`, where it has them."""
    # A mistyped `policy_context` or `dry_run` must not go unnoticed.
    for name in caller.keys() - keywords.__optional_keys__:
        raise TypeError(f"unexpected keyword {name!r}; {choices(name, keywords.__optional_keys__)}")
    if "graph_id" in ids:
        read_field(read_string, ids["graph_id"], "graph_id")
    names = {field: read_field(read_name, id, field) for field, id in ids.items()}
    return Call(
        operation,
        caller.get("actor"),
        caller.get("source_ref"),
        caller.get("policy_context"),
        graph_id=names.get("graph_id"),
        subject_id=names.get("node_id"),
        dry_run=bool(caller.get("dry_run")),
    )


@cache
def login_name() -> str:
    """The actor of a call that names none."""
    try:
        return getpass.getuser()
    except (ImportError, KeyError, OSError):  # a container may run as a user that has no name
        return "unknown"
