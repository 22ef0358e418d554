"""From visible nodes back to entities and relations. Nothing withheld or unscrubbed gets here."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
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

    def remove(self, node: Node) -> None:
        self.observations = [each for each in self.observations if each.node is not node]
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
        self._relations: dict[str, Relation] = {}
        self._keys: Counter[tuple[str, str, str]] = Counter()
        self._wanted: set[str] = set()
        """The ids that a node refers to, and that are not visible."""
        self._referrers: Counter[str] = Counter()
        self._add(visible.nodes)
        self._has_namesakes = len(self.nodes) < len(visible.nodes)

    def updated(self, visible: Visible) -> "KnowledgeGraph":
        """The graph of `visible`. It is this one, unless the change bears on its other nodes."""
        change, last = visible.change, self.visible
        if not change or change.since is not last.version or visible.context != last.context:
            return KnowledgeGraph(visible)
        new = [node["id"] for node in change.added]
        is_known = any(id in self.nodes or id in self._wanted for id in new)
        if is_known or len({*new}) < len(new) or not self._remove(change.removed):
            return KnowledgeGraph(visible)
        self.visible = visible
        self._add(change.added)
        return self

    def relation(self, id: str) -> Relation | None:
        return self._relations.get(id)

    def has_relation(self, key: tuple[str, str, str]) -> bool:
        return self._keys[key] > 0 or any(each.key == key for each in self._edges())

    @property
    def relations(self) -> list[Relation]:
        return [*self._relations.values(), *self._edges()]

    def ids_of(self, name: str) -> list[str]:
        """What a relation to this name derives from: its entities, or else its open ends."""
        entities = self.named.get(name, ())
        return [each.node["id"] for each in entities] or [*self.open_ends.get(name, ())]

    def with_relations(self, entities: list[Entity]) -> list[Entity | Relation]:
        """These, and then the relations that have an end among them."""
        names = {each.name for each in entities}
        return [*entities, *(r for r in self.relations if r.key[0] in names or r.key[1] in names)]

    def _edges(self) -> Iterator[Relation]:
        for edge in self.visible.edges:
            start, end = self.entities.get(edge["source"]), self.entities.get(edge["target"])
            if start and end:
                yield Relation((start.name, end.name, str(edge.get("kind") or "")), None)

    def _remove(self, nodes: list[Node]) -> bool:
        """False if that would leave a reference without its end, or change the open ends."""
        references = [id for node in nodes for id in _references(node)]
        self._referrers.subtract(references)
        is_open = any(is_open_end(self.nodes.get(id, {})) for id in references)
        if is_open or any(self._has_namesakes or self._referrers[node["id"]] for node in nodes):
            return False
        for node in nodes:
            del self.nodes[id := node["id"]]
            if relation := self._relations.pop(id, None):
                self._keys[relation.key] -= 1
            if entity := self.entities.pop(id, None):
                others = [each for each in self.named[entity.name] if each is not entity]
                self.named[entity.name] = others
                if not others:
                    del self.named[entity.name]
            for owner in filter(None, map(self.entities.get, _references(node))):
                owner.remove(node)
        return True

    def _add(self, nodes: list[Node]) -> None:
        self.nodes.update((node["id"], node) for node in nodes)
        entities = {n["id"]: _entity(n) for n in nodes if isinstance(n.get("name"), str)}
        self.entities |= entities
        for each in entities.values():
            self.named.setdefault(each.name, []).append(each)
        for node in nodes:
            self._referrers.update(_references(node))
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
                    self._relations[node["id"]] = Relation((source, target, kind), node)
                    self._keys[source, target, kind] += 1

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


def _references(node: Node) -> list[str]:
    """The entity of an observation, or the ends of a relation."""
    ids = node.get("derived_from" if node.get("kind") == OBSERVATION else "ends")
    return [id for id in ids if isinstance(id, str)] if isinstance(ids, list) else []


def _entity(node: Node) -> Entity:
    name = node["name"]
    if "[REDACTED" in name and node["id"].startswith((ENTITY_PREFIX, "id:")):
        name += f" #{node['id'][-6:]}"  # or two people named by their addresses would be one
    lines = node.get("observations")
    lines = lines if isinstance(lines, list) else node["text"].split(BULLET)[1:]
    observations = [Observation(each, None) for each in lines if isinstance(each, str)]
    return Entity(name, node.get("kind") or "", node, observations)
