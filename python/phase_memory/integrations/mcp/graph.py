"""From visible nodes back to entities and relations. Nothing withheld or unscrubbed gets here."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import orjson

from phase_memory.integrations.mcp.nodes import BULLET, OBSERVATION, RELATION, Node, is_open_end
from phase_memory.recall.outlet import REDACTED
from phase_memory.recall.presenting import Presentation, Visible


class Observation(NamedTuple):
    content: str
    node: Node | None
    """None if it is a line of its entity's text, as `phase-memory import` stores it."""


class Entity(NamedTuple):
    name: str
    node: Node
    observations: list[Observation]

    @property
    def contents(self) -> list[str]:
        return [each.content for each in self.observations]

    def to_dict(self) -> dict[str, Any]:
        kind = self.node.get("kind") or ""
        return {"name": self.name, "entityType": kind, "observations": self.contents}


class Relation(NamedTuple):
    key: tuple[str, str, str]
    """The names of its start and its end, and its type."""
    node: Node | None
    """None if it is an edge, as `phase-memory import` stores it."""

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(("from", "to", "relationType"), self.key, strict=True))


class KnowledgeGraph:
    def __init__(self, visible: Visible) -> None:
        by_id = {n["id"]: _entity(n) for n in visible.nodes if isinstance(n.get("name"), str)}
        open_ends = {node["id"]: node for node in visible.nodes if is_open_end(node)}
        self.scrubber = visible.scrubber
        self.entities = list(by_id.values())
        self.relations: list[Relation] = []
        self.named: dict[str, list[Entity]] = {}
        self.open_ends: dict[str, list[str]] = {}
        """For each name that only relations have, the ids of the caller's own open ends."""
        for each in self.entities:
            self.named.setdefault(each.name, []).append(each)
        for node in visible.nodes:
            match node:
                case {"kind": kind, "derived_from": [str(id)]} if kind == OBSERVATION:
                    if id in by_id:
                        content = node["text"].split(BULLET, 1)[-1]
                        by_id[id].observations.append(Observation(content, node))
                case {"ends": [str(), str()] as ends, "relation": {"relationType": str(kind)}}:
                    names = [_end_name(node, end) for end in ("from", "to")]
                    for at, id in enumerate(ends):
                        if id in by_id:
                            names[at] = by_id[id].name
                        elif id not in open_ends:
                            break  # it is archived or expired
                        elif ("tenant" in open_ends[id]) == bool(visible.context.tenant):
                            self.open_ends.setdefault(names[at], [id])
                    else:
                        self.relations.append(Relation((names[0], names[1], kind), node))
        for edge in visible.edges:
            if (start := by_id.get(edge["source"])) and (end := by_id.get(edge["target"])):
                key = (start.name, end.name, str(edge.get("kind") or ""))
                self.relations.append(Relation(key, None))

    def part(self, wanted: Callable[[Entity], bool], query: str) -> Presentation:
        """The wanted entities, and the relations that have an end among them."""
        entities = list(filter(wanted, self.entities))
        names = {each.name for each in entities}
        relations = [each for each in self.relations if not names.isdisjoint(each.key[:2])]
        return answer(entities, relations)._replace(query=query)


def answer(entities: list[Entity], relations: list[Relation]) -> Presentation:
    result = {
        "entities": [each.to_dict() for each in entities],
        "relations": [each.to_dict() for each in relations],
    }
    return presented(result, [*parts_of(entities), *relations])


def parts_of(entities: Iterable[Entity]) -> list[Entity | Observation]:
    parts: list[Entity | Observation] = []
    for each in entities:
        parts.append(each)
        parts += each.observations
    return parts


def presented(
    result: dict[str, Any], parts: Iterable[Entity | Observation | Relation]
) -> Presentation:
    """As on the reference server, a result that is one list has just that list for its text."""
    bare = next(iter(result.values())) if len(result) == 1 else result
    text = orjson.dumps(bare, option=orjson.OPT_INDENT_2).decode()
    return Presentation(text, [part.node for part in parts if part.node], value=result)


def _end_name(relation: Node, end: str) -> str:
    """A value may be known for a secret only by the words before it, which the text has."""
    name, text = str(relation[RELATION].get(end)), relation["text"]
    return REDACTED if "[REDACTED" in text and name not in text else name


def _entity(node: Node) -> Entity:
    name = node["name"]
    if "[REDACTED" in name:  # or two people named by their addresses would be one
        name += f" #{node['id'][-6:]}" if node["id"].startswith(("entity-", "id:")) else ""
    lines = node.get("observations")
    lines = lines if isinstance(lines, list) else node["text"].split(BULLET)[1:]
    return Entity(name, node, [Observation(each, None) for each in lines if isinstance(each, str)])
