"""Outlines, by which the fast path sorts LangGraph items and MCP's entities and relations.

An outline is a record with only the keys that the parser looks at, its texts left empty, and "0"
and "1" for its names. The parser reads each distinct one as it would read the record.
"""

from collections.abc import Sequence
from typing import NamedTuple

import orjson

from phase_memory.formats import langgraph, mcp
from phase_memory.formats.layout import TEXT_FIELDS, Layout, Tree, fold
from phase_memory.formats.shapes import ends
from phase_memory.model.node import Edge, Node, NodeClass


class Part(NamedTuple):
    """What an outline keeps of a value. By default, all of it."""

    inside: "dict[str, Part] | None" = None
    """Of an object, only these keys."""
    is_blanked: bool = False
    """Of a string or a list of strings, nothing."""


_WHOLE, _BLANKED = Part(), Part(is_blanked=True)
_UNREAD = ("created_at", "updated_at")
_NAMES = {"key": "first_name", "name": "first_name", "from": "first_name", "to": "second_name"}
_CONTENT_LEVELS = 2
_OUTLINED_KEYS = (
    ("namespace", "key", "value"),
    ("name", "observations"),
    ("name", "entityType"),
    ("from", "to", "relationType"),
)
"""A record has an outline if it has all the keys of one of these lists."""


def outlines(layout: Layout) -> tuple[dict[str, Part | str], Sequence[Sequence[str]]]:
    """The kernel's roles, by folded key. A key that `[fields]` maps is never taken for a name."""
    parts = _parts(layout.tree)
    for key in map(fold, ("observations", "relationType")):
        if layout.tree.get(key) == "shape":
            parts[key] = _BLANKED
    in_value = _parts(langgraph.value_tree(layout))
    content = _WHOLE
    for _ in range(_CONTENT_LEVELS):
        content = Part(in_value | {"content": content}, is_blanked=True)
    exact = dict.fromkeys(("namespace", "id", "kind", "type", "source"), _WHOLE)
    exact |= {"text": _BLANKED, "value": Part(in_value | {"content": content})}
    return {**_NAMES, **_merged(parts, exact)}, _OUTLINED_KEYS


def _parts(tree: Tree) -> dict[str, Part]:
    return {
        key: Part(_parts(below)) if isinstance(below, dict) else _part(below)
        for key, below in tree.items()
        if below not in _UNREAD
    }


def _part(field: str) -> Part:
    return _BLANKED if field in TEXT_FIELDS else _WHOLE


def _merged(first: dict[str, Part], second: dict[str, Part]) -> dict[str, Part]:
    """Keeps all that either keeps."""
    parts = first | second
    for key in first.keys() & second.keys():
        one, other = first[key], second[key]
        are_objects = one.inside is not None and other.inside is not None
        inside = _merged(one.inside or {}, other.inside or {}) if are_objects else None
        parts[key] = Part(inside, one.is_blanked and other.is_blanked)
    return parts


def is_outline(policy_key: bytes) -> bool:
    return b"\n" not in policy_key


class Outlined(NamedTuple):
    node_class: NodeClass
    kind: str
    path: bytes
    """What precedes an item's key in the name that its id is made from. An entity has none."""


def as_named(outline: bytes, read: Node | Edge | None) -> Outlined | None:
    """`read` is what the parser made of it, with names in place of their digests."""
    if not isinstance(read, Node) or read.handles != ("0",) or read.sources or read.aliases:
        return None
    if read.link != "0":
        return Outlined(read.node_class, read.kind, read.link.removesuffix('"0"]').encode())
    is_entity = mcp.is_entity(orjson.loads(outline))
    return Outlined(read.node_class, read.kind, b"") if is_entity else None


def as_relation(outline: bytes, read: Node | Edge | None) -> NodeClass | None:
    record = orjson.loads(outline)
    is_relation = mcp.is_relation(record) and ends(record) == ("from", "to")
    return read.node_class if isinstance(read, Edge) and is_relation and not read.sources else None
