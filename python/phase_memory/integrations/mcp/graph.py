"""From visible nodes back to entities and relations. Nothing withheld or unscrubbed gets here."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from phase_memory.integrations.mcp.nodes import (
    BULLET,
    OBSERVATION,
    RELATION,
    RELATION_KEYS,
    Node,
    is_open_end,
)
from phase_memory.policy.release import REDACTED
from phase_memory.recall.presenting import Visible


class Observation(NamedTuple):
    content: str
    node: Node | None
    """None if it is a line of its entity's text, as `phase-memory import` stores it."""


@dataclass(slots=True)
class Entity:
    name: str
    kind: str
    node: Node
    observations: list[Observation]
    _lowered: str = ""

    @property
    def contents(self) -> list[str]:
        return [each.content for each in self.observations]

    def add(self, observation: Observation) -> None:
        self.observations.append(observation)
        self._lowered = ""

    def mentions(self, lowered: str) -> bool:
        """One look at all its texts together rules out most entities."""
        self._lowered = self._lowered or "\n".join(self._texts())
        return lowered in self._lowered and any(lowered in text for text in self._texts())

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "entityType": self.kind, "observations": self.contents}

    def _texts(self) -> list[str]:
        return [text.lower() for text in (self.name, self.kind, *self.contents)]


class Relation(NamedTuple):
    key: tuple[str, str, str]
    """The names of its start and its end, and its type."""
    node: Node | None
    """None if it is an edge, as `phase-memory import` stores it."""

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(RELATION_KEYS, self.key, strict=True))


class KnowledgeGraph:
    """It follows from what is visible and from nothing else, however it was reached."""

    def __init__(self, visible: Visible) -> None:
        self.scrubber = visible.scrubber
        self.nodes: dict[str, Node] = {}
        self.entities: dict[str, Entity] = {}
        self.observations: dict[str, Observation] = {}
        self.named: dict[str, list[Entity]] = {}
        self.open_ends: dict[str, list[str]] = {}
        """For each name that only relations have, the ids of the caller's own open ends."""
        self._visible = visible
        self._relations: list[Relation] = []
        self._wanted: set[str] = set()
        """The ids that a node refers to, and that are not visible."""
        self._add(visible.nodes)

    def updated(self, visible: Visible) -> "KnowledgeGraph":
        """The graph of `visible`. It is this one, grown, if nodes were only added at the end."""
        before = self._visible
        old, new = visible.nodes[: len(before.nodes)], visible.nodes[len(before.nodes) :]
        # Lists compare by identity first, and an unchanged node is the same object.
        if visible._replace(nodes=old) != before or any(
            node["id"] in self.nodes or node["id"] in self._wanted for node in new
        ):
            return KnowledgeGraph(visible)
        self._add(new)
        self._visible = visible
        return self

    @property
    def relations(self) -> list[Relation]:
        return self._relations + [
            Relation((start.name, end.name, str(edge.get("kind") or "")), None)
            for edge in self._visible.edges
            if (start := self.entities.get(edge["source"]))
            and (end := self.entities.get(edge["target"]))
        ]

    def ids_of(self, name: str) -> list[str]:
        """What a relation to this name derives from: its entities, or else its open ends."""
        entities = self.named.get(name, ())
        return [each.node["id"] for each in entities] or [*self.open_ends.get(name, ())]

    def _add(self, nodes: list[Node]) -> None:
        self.nodes.update((node["id"], node) for node in nodes)
        entities = {n["id"]: _entity(n) for n in nodes if isinstance(n.get("name"), str)}
        self.entities |= entities
        for each in entities.values():
            self.named.setdefault(each.name, []).append(each)
        for node in nodes:
            if node.get("kind") == OBSERVATION:
                self._add_observation(node)
            elif RELATION in node:
                self._add_relation(node)

    def _add_observation(self, node: Node) -> None:
        match node.get("derived_from"):
            case [str(id)] if id in self.entities:
                observation = Observation(node["text"].split(BULLET, 1)[-1], node)
                self.observations[node["id"]] = observation
                self.entities[id].add(observation)
            case [str(id)]:
                self._wanted.add(id)

    def _add_relation(self, node: Node) -> None:
        match node:
            case {"ends": [str(start), str(end)], "relation": {"relationType": str(kind)}}:
                source, target = self._end(node, "from", start), self._end(node, "to", end)
                if source is not None and target is not None:
                    self._relations.append(Relation((source, target, kind), node))

    def _end(self, relation: Node, side: str, id: str) -> str | None:
        """The name of one end, or None if that is archived or expired."""
        if id in self.entities:
            return self.entities[id].name
        if not is_open_end(end := self.nodes.get(id, {})):
            self._wanted.add(id)
            return None
        name = _stated_name(relation, side)
        if ("tenant" in end) == bool(self._visible.context.tenant):
            self.open_ends.setdefault(name, [id])
        return name


def _stated_name(relation: Node, side: str) -> str:
    """A value may be known for a secret only by the words before it, which the text has."""
    name, text = str(relation[RELATION].get(side)), relation["text"]
    return REDACTED if "[REDACTED" in text and name not in text else name


def _entity(node: Node) -> Entity:
    name = node["name"]
    if "[REDACTED" in name:  # or two people named by their addresses would be one
        name += f" #{node['id'][-6:]}" if node["id"].startswith(("entity-", "id:")) else ""
    lines = node.get("observations")
    lines = lines if isinstance(lines, list) else node["text"].split(BULLET)[1:]
    observations = [Observation(each, None) for each in lines if isinstance(each, str)]
    return Entity(name, node.get("kind") or "", node, observations)
