"""From visible nodes back to entities and relations. Nothing withheld or unscrubbed gets here."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from phase_memory.formats.mcp import ENTITY_PREFIX
from phase_memory.policy.release import REDACTED
from phase_memory.recall.presenting import Node, Visible

BULLET = "\n- "
OBSERVATION, RELATION, OPEN_END = "observation", "relation", "open end"
RELATION_KEYS = ("from", "to", "relationType")


class Observation(NamedTuple):
    content: str
    node: Node | None
    """None if it is a line of its entity's text, as `phase-memory import` stores it."""


class Relation(NamedTuple):
    key: tuple[str, str, str]
    """The names of its start and its end, and its type."""
    node: Node | None
    """None if it is an edge, as `phase-memory import` stores it."""


@dataclass(slots=True)
class Entity:
    name: str
    kind: str
    node: Node
    observations: list[Observation]
    _lowered: str = ""

    def add(self, observation: Observation) -> None:
        self.observations.append(observation)
        self._lowered = ""

    def mentions(self, lowered: str) -> bool:
        """One look at all its texts together rules out most entities."""
        self._lowered = self._lowered or "\n".join(self._texts())
        return lowered in self._lowered and any(lowered in text for text in self._texts())

    def _texts(self) -> list[str]:
        contents = (each.content for each in self.observations)
        return [text.lower() for text in (self.name, self.kind, *contents)]


class KnowledgeGraph:
    """It follows from what is visible and from nothing else, however it was reached."""

    def __init__(self, visible: Visible) -> None:
        self.visible = visible
        self.nodes: dict[str, Node] = {}
        self.entities: dict[str, Entity] = {}
        self.named: dict[str, list[Entity]] = {}
        self.open_ends: dict[str, list[str]] = {}
        """For each name that only relations have, the ids of the caller's own open ends."""
        self._relations: list[Relation] = []
        self._wanted: set[str] = set()
        """The ids that a node refers to, and that are not visible."""
        self._add(visible.nodes)

    def updated(self, visible: Visible) -> "KnowledgeGraph":
        """The graph of `visible`. It is this one, grown, if nodes were only added at the end."""
        count = len(self.visible.nodes)
        old, new = visible.nodes[:count], visible.nodes[count:]
        # Lists compare by identity first, and an unchanged node is the same object.
        has_changed = replace(visible, nodes=old) != self.visible
        if has_changed or any(n["id"] in self.nodes or n["id"] in self._wanted for n in new):
            return KnowledgeGraph(visible)
        self.visible = visible
        self._add(new)
        return self

    @property
    def relations(self) -> list[Relation]:
        relations = self._relations.copy()
        for edge in self.visible.edges:
            start, end = self.entities.get(edge["source"]), self.entities.get(edge["target"])
            if start and end:
                key = (start.name, end.name, str(edge.get("kind") or ""))
                relations.append(Relation(key, None))
        return relations

    def ids_of(self, name: str) -> list[str]:
        """What a relation to this name derives from: its entities, or else its open ends."""
        entities = self.named.get(name, ())
        return [each.node["id"] for each in entities] or [*self.open_ends.get(name, ())]

    def with_relations(self, entities: list[Entity]) -> list[Entity | Relation]:
        """These, and then the relations that have an end among them."""
        names = {each.name for each in entities}
        return [*entities, *(r for r in self.relations if r.key[0] in names or r.key[1] in names)]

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
                self.entities[id].add(Observation(content_of(node), node))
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
        name, text = str(relation[RELATION].get(side)), relation["text"]
        # A value may be known for a secret only by the words before it, which the text has.
        if "[REDACTED" in text and name not in text:
            name = REDACTED
        if ("tenant" in end) == bool(self.visible.context.tenant):
            self.open_ends.setdefault(name, [id])
        return name


def content_of(observation: Node) -> str:
    return str(observation["text"].split(BULLET, 1)[-1])


def is_open_end(node: Node) -> bool:
    return node.get("kind") == OPEN_END and "name" not in node


def _entity(node: Node) -> Entity:
    name = node["name"]
    if "[REDACTED" in name and node["id"].startswith((ENTITY_PREFIX, "id:")):
        name += f" #{node['id'][-6:]}"  # or two people named by their addresses would be one
    lines = node.get("observations")
    lines = lines if isinstance(lines, list) else node["text"].split(BULLET)[1:]
    observations = [Observation(each, None) for each in lines if isinstance(each, str)]
    return Entity(name, node.get("kind") or "", node, observations)
