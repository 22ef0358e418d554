"""The kernel that sorts records into classes: what it is told, and reading what it copies.

A policy key that cannot be read gives None: its records must take the slow path, which says why.
So does one whose records are deleted or archived, which is no part of their class.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import orjson

from phase_memory import _kernels
from phase_memory.formats.fields import (
    CLASS_READERS,
    is_retired,
    read_owners,
    read_sources,
    read_tags,
    with_hints,
)
from phase_memory.formats.layout import (
    LINEAGE_FIELDS,
    OWNER_KEYS,
    POLICY_FIELDS,
    SHAPES,
    STATE_FIELDS,
    TEXT_FIELDS,
    Found,
    Layout,
    Tree,
    fold,
)
from phase_memory.model.cached import Memo
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_LINE_BYTES
from phase_memory.model.node import PHASES, NodeClass, Source

if TYPE_CHECKING:
    from phase_memory._kernels.pure.fast_path import MatchRules
    from phase_memory.formats.jsonl import Lines

# What the fast path does with a field. A number puts the value into the record's policy key, from
# which Python reads its class; the last ones name the only value that the fast path settles alone.
_TAGS, _OWNERS, _STATES = range(len(POLICY_FIELDS), len(POLICY_FIELDS) + 3)
_ROLES: dict[str, str | int | tuple[int, int]] = {
    **{field: slot for slot, field in enumerate(POLICY_FIELDS)},
    "tags": _TAGS,
    **{field: (_OWNERS, number) for number, field in enumerate(OWNER_KEYS)},
    **{field: (_STATES, number) for number, field in enumerate(STATE_FIELDS)},
    "ends_at": "expires_at",
    **{field: field for field in ("id", "kind", "score", "phase", "expires_at", *LINEAGE_FIELDS)},
    **dict.fromkeys(TEXT_FIELDS, "text"),
    "archived": "false",
    **dict.fromkeys(("shape", "one_source"), "null"),
}
# The ends of an edge; then the keys that could make it an MCP relation or a LangGraph item.
_EDGE_KEYS = ("source", "target", "from", "namespace")
_ITEM_KEYS = ("namespace", "key", "value")

Outlines = Callable[[Layout], tuple[dict[str, Any], Sequence[Sequence[str]]]]


def fast_path_for(layout: Layout, outlines: Outlines | None = None) -> "_kernels.active.FastPath":
    """The kernel that sorts records of this layout into classes."""
    return _fast_path(layout, outlines, _kernels.backend())


@lru_cache(maxsize=64)
def _fast_path(
    layout: Layout, outlines: Outlines | None, _backend: str
) -> "_kernels.active.FastPath":
    tree = layout.tree
    is_free = [*map(tree.get, _EDGE_KEYS)] == [None, "shape", None, None]
    edge_keys = _EDGE_KEYS if is_free else ()  # unless a field is mapped to one
    # A mapping can give a LangGraph item a text, and a shape's key another role.
    taken = [(key, *others) for key, others in SHAPES.items() if tree.get(fold(key)) != "shape"]
    doubtful_keys = [_ITEM_KEYS, *taken] if layout.mapped else []
    outlined = outlines(layout) if outlines else ({}, ())
    return _kernels.active.FastPath(
        _roles(tree), edge_keys, doubtful_keys, PHASES, MAX_LINE_BYTES, outlined
    )


def labelled(lines: "Lines", rules: "MatchRules") -> "Lines":
    """The same lines, with the labels of `match` classifiers among their tags."""
    return lines._replace(chunk=lines.chunk.labelled(lines.first_row, rules, _TAGS))


def _roles(tree: Tree) -> dict[str, Any]:
    return {
        key: _roles(below) if isinstance(below, dict) else _ROLES[below]
        for key, below in tree.items()
        if isinstance(below, dict) or below in _ROLES
    }


T = TypeVar("T")
_TENANT_LINES = slice(3, 5)


def _reader(fields: tuple[str, ...], read: Callable[[Found], T]) -> Callable[[bytes], T]:
    """`read` as a function of the lines of a policy key that hold `fields`."""

    def read_lines(lines: bytes) -> T:
        found: Found = {}
        for field, line in zip(fields, lines.split(b"\n"), strict=False):
            if line:
                found[field] = [("", value) for value in orjson.loads(b"[%b]" % line)]
        return read(found)

    return read_lines


def _shared_reader(fields: tuple[str, ...], read: Callable[[Found], T]) -> Callable[[bytes], T]:
    """The same for one line that `fields` share, where each value follows its field's number."""

    def read_line(line: bytes) -> T:
        found: Found = {}
        items = orjson.loads(b"[%b]" % line)
        for number, value in zip(items[::2], items[1::2], strict=True):
            found.setdefault(fields[number], []).append(("", value))
        return read(found)

    return read_line


# Classes are many, but mostly other combinations of the same few parts.
_PARTS: list[Memo[bytes, Any]] = [Memo(_reader(*each)) for each in CLASS_READERS.items()]
_labels, _zone, _tenant, _secret, _approval = _PARTS
_tags = Memo(_reader(("tags",), read_tags))
_owners = Memo(_shared_reader(OWNER_KEYS, read_owners))
_is_retired = Memo(_shared_reader(STATE_FIELDS, is_retired))
_sources = _reader(LINEAGE_FIELDS, read_sources)


def _read_policy_key(policy_key: bytes) -> NodeClass | None:
    labels, label, zone, tenant, user_id, secret, approval, tags, owners, states = policy_key.split(
        b"\n"
    )
    try:
        if states and _is_retired[states]:
            return None
        basic = NodeClass(
            _labels[labels + b"\n" + label],
            _zone[zone],
            _tenant[tenant + b"\n" + user_id],
            _secret[secret],
            _approval[approval],
        )
        return with_hints(basic, _owners[owners], _tags[tags]) if tags or owners else basic
    except (InvalidInput, orjson.JSONDecodeError):
        return None


def simplifier(tags: frozenset[str] | None, *, owners: bool) -> Callable[[bytes], bytes]:
    """Blanks what cannot matter, so that records with tags of their own still share a policy key.

    Only these `tags` matter, or all if None, and `owners` says whether owner keys do.
    """
    # Reading plain ASCII only lowers and splits it, so it can give no tag that it does not contain.
    needles = [rb"[^ -\[\]-~]", *(re.escape(tag.encode()) for tag in tags or ())]
    may_matter = re.compile(b"" if tags is None else b"|".join(needles)).search

    def simplify(policy_key: bytes) -> bytes:
        if policy_key.endswith(b"\n\n\n") or b"\n" not in policy_key:
            return policy_key
        basic, own_tags, own_owners, states = policy_key.rsplit(b"\n", 3)
        if own_tags and not may_matter(own_tags.lower()):
            own_tags = b""
        if own_owners and (not owners or any(basic.split(b"\n")[_TENANT_LINES])):
            own_owners = b""
        return b"\n".join((basic, own_tags, own_owners, states))

    return simplify


def blurrer(
    labels: frozenset[str] | None, tenant: str | None, *, others_are_alike: bool
) -> Callable[["Lines"], list[bytes]]:
    """Gives a chunk's policy keys without the labels and tenants that cannot change a verdict.

    Only these `labels` matter, or all if None. Of tenants, only `tenant` if the others are alike.
    """
    slot = POLICY_FIELDS.index
    word_slots = [] if labels is None else [slot("labels"), slot("label"), _TAGS]
    words = word_slots, [*filter(str.isascii, labels or ()), "redacted:"]
    name_slots = [slot("tenant"), slot("user_id")] if others_are_alike else []
    names = name_slots, tenant or "", orjson.dumps(f"not {tenant}").decode()
    return lambda lines: lines.chunk.blurred_keys(words, names)


def _read_lineage(lineage: bytes) -> tuple[Source, ...] | None:
    try:
        return _sources(lineage)
    except InvalidInput:
        return None


read_policy_key = Memo(_read_policy_key).__getitem__
read_lineage = Memo(_read_lineage).__getitem__
