"""Telling the sieve what a layout means, and which records it must leave to the reader."""

from functools import lru_cache
from typing import Any

from phase_memory import _kernels
from phase_memory.formats.layout import (
    LINEAGE_FIELDS,
    OWNER_KEYS,
    POLICY_FIELDS,
    SHAPES,
    STATE_FIELDS,
    TEXT_FIELDS,
    Layout,
    Tree,
    fold,
)
from phase_memory.model.limits import MAX_LINE_BYTES
from phase_memory.model.node import PHASES

# What the sieve does with a field. A number puts the value into the record's projection, from
# which Python reads its class; the last ones name the only value that the sieve settles alone.
_TAGS, _OWNERS, _STATES = range(len(POLICY_FIELDS), len(POLICY_FIELDS) + 3)
_ROLES: dict[str, str | int | tuple[int, int]] = {
    **{field: slot for slot, field in enumerate(POLICY_FIELDS)},
    "tags": _TAGS,
    **{field: (_OWNERS, number) for number, field in enumerate(OWNER_KEYS)},
    **{field: (_STATES, number) for number, field in enumerate(STATE_FIELDS)},
    "ends_at": "expires_at",
    **{field: field for field in ("id", "kind", "score", "phase", "expires_at", "trace")},
    **dict.fromkeys(TEXT_FIELDS, "text"),
    **{field: field for field in LINEAGE_FIELDS},
    "archived": "false",
    **dict.fromkeys(("shape", "one_source"), "null"),
}
# The ends of an edge; then the keys that could make it an MCP relation or a LangGraph item.
_EDGE_KEYS = ("source", "target", "from", "namespace")
_ITEM_KEYS = ("namespace", "key", "value")


def sieve_for(layout: Layout) -> "_kernels.active.Sieve":
    """The kernel that sorts records of this layout into classes."""
    return _sieve(layout, _kernels.backend())


@lru_cache(maxsize=64)
def _sieve(layout: Layout, _backend: str) -> "_kernels.active.Sieve":
    tree = layout.tree
    is_free = [*map(tree.get, _EDGE_KEYS)] == [None, "shape", None, None]
    edge_keys = _EDGE_KEYS if is_free else ()  # unless a field is mapped to one
    # A mapping can give a LangGraph item a text, and a shape's key another role.
    taken = [(key, *others) for key, others in SHAPES.items() if tree.get(fold(key)) != "shape"]
    doubtful_keys = [_ITEM_KEYS, *taken] if layout.mapped else []
    return _kernels.active.Sieve(_roles(tree), edge_keys, doubtful_keys, PHASES, MAX_LINE_BYTES)


def _roles(tree: Tree) -> dict[str, Any]:
    return {
        key: _roles(below) if isinstance(below, dict) else _ROLES[below]
        for key, below in tree.items()
        if isinstance(below, dict) or below in _ROLES
    }
