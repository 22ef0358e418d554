"""What the reader makes of a record: a node or an edge, and the class that policy looks at."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

Record = Mapping[str, Any]
"""A node or an edge as the caller gave it."""

PHASES = ("ephemeral", "fluid", "stabilized", "rigid")
DEFAULT_PHASE = "fluid"
DEFAULT_KIND = "note"
DEFAULT_ZONE = "local"
SCRUBBED_LABEL = "[scrubbed]"
"""Stands for a label that an export scrubbed, and that could therefore be any denied one."""


class NodeClass(NamedTuple):
    """A node's policy fields, normalized. Nodes of one class share one decision."""

    labels: frozenset[str] = frozenset()
    trust_zone: str = DEFAULT_ZONE
    tenant: str | None = None
    secret: bool = False
    reauthorization: str | None = None
    owners: tuple[tuple[str, str], ...] = ()
    """For a node with no tenant, the keys that may name one, such as `owner`, and their values."""
    tags: frozenset[str] = frozenset()
    """Labels that can only deny: they never satisfy `required_labels` or a gateway's permit."""

    def to_dict(self) -> dict[str, Any]:
        """The fields of a record that has this class."""
        fields = {**self._asdict(), "labels": sorted(self.labels), "tags": sorted(self.tags)}
        owners = dict(fields.pop("owners"))
        if not self.tags:
            del fields["tags"]
        return fields | owners

    def basic(self) -> "NodeClass":
        """Without its owners and tags, which gateways and stores do not see."""
        return NodeClass(*self[:5])


class Source(NamedTuple):
    """A node that another was made from."""

    id: str | None
    """None when only its class was saved."""
    saved: tuple[NodeClass, ...] = ()
    """Its class at the time, and those of its own sources. Used when it is not at hand."""


def source_ids(sources: tuple[Source, ...]) -> list[str]:
    return [id for id, _ in sources if id is not None]


class Node(NamedTuple):
    id: str
    kind: str
    score: float
    phase: str
    node_class: NodeClass
    sources: tuple[Source, ...]
    expires_at: datetime | None
    archived: bool
    link: str
    """What edges and derived nodes call it: its id, unless several entities share a name."""
    handles: tuple[str, ...]
    """The ids of this node and its sources as the record spells them, for exports to rename."""
    aliases: tuple[str, ...] = ()
    """What else an edge may call it."""


class Edge(NamedTuple):
    source: str
    target: str
    node_class: NodeClass
    """An edge can be restricted by policy fields of its own."""
    handles: tuple[str, ...]
    sources: tuple[Source, ...] = ()
    aliases: tuple[str, ...] = ()
    """What else its ends may mean: an end can be a node's id or an entity's name."""

    def ids(self) -> tuple[str, ...]:
        return self.source, self.target, *self.aliases
