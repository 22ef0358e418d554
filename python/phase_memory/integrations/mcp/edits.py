"""What each writing tool asks of the store, given the graph as the model sees it.

Arguments are compared with visible text alone, so no answer confirms a guess at anything hidden.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from phase_memory.integrations.mcp import nodes, shapes
from phase_memory.integrations.mcp.graph import Entity, KnowledgeGraph, Observation, Relation
from phase_memory.integrations.mcp.nodes import Node
from phase_memory.integrations.mcp.pages import presented
from phase_memory.model.errors import InvalidInput, NotFound
from phase_memory.policy.write import verify_no_new_placeholder
from phase_memory.recall.presenting import Presentation


class Edit(NamedTuple):
    reply: Callable[[KnowledgeGraph], Presentation]
    """Made from the graph as it is afterwards, so that it says only what is so."""
    add: Sequence[Node] = ()
    delete: Sequence[str] = ()


def create_entities(graph: KnowledgeGraph, given: shapes.Entities) -> Edit:
    made: list[Node] = []
    taken: set[str] = set()
    for each in given.entities:
        if each.name not in graph.named and each.name not in taken:
            taken.add(each.name)
            _verify_real(each.name, each.entity_type, *each.observations)
            head = nodes.entity(each.name, each.entity_type, *graph.open_ends.get(each.name, ()))
            made.append(head)
            made += (nodes.observation(head["id"], each.name, o) for o in each.observations)

    def reply(after: KnowledgeGraph) -> Presentation:
        new = [after.entities[node["id"]] for node in made if node["id"] in after.entities]
        parts: list[Entity | Observation] = []
        for each in new:
            parts += [each, *each.observations]
        return presented({"entities": [each.to_dict() for each in new]}, parts)

    return Edit(reply, made)


def create_relations(graph: KnowledgeGraph, given: shapes.Relations) -> Edit:
    keys = dict.fromkeys(map(_key, given.relations))
    ids = {name: graph.ids_of(name) for key in keys for name in key[:2]}
    known = {each.key for each in graph.relations}
    made: list[Node] = []
    for key in keys:
        if key not in known:
            strangers = [name for name in key[:2] if not ids[name]]
            _verify_real(key[2], *(name for name in key[:2] if name not in graph.named))
            if graph.scrubber.scrub(strangers)[1]:  # it would miss the entity that is meant
                raise InvalidInput("a name is one that is scrubbed; give it as it is shown")
            made += nodes.relation(*key, ids)

    def reply(after: KnowledgeGraph) -> Presentation:
        ids = {node["id"] for node in made}
        new = [each for each in after.relations if each.node and each.node["id"] in ids]
        return presented({"relations": [each.to_dict() for each in new]}, new)

    return Edit(reply, made)


def add_observations(graph: KnowledgeGraph, given: shapes.Additions) -> Edit:
    known: dict[str, set[str]] = {}
    batches: list[tuple[str, list[Node]]] = []
    for at, each in enumerate(given.observations):
        if each.entity_name not in graph.named:
            problem = "entity not found; create it, or give its name as `search_nodes` shows it"
            raise NotFound(problem, f"observations[{at}]", "entityName")
        name = each.entity_name
        entity = graph.named[name][0]
        seen = known.setdefault(name, set(entity.contents))
        new = [content for content in dict.fromkeys(each.contents) if content not in seen]
        seen.update(new)
        _verify_real(*new)
        batches.append((name, [nodes.observation(entity.node["id"], name, o) for o in new]))

    def reply(after: KnowledgeGraph) -> Presentation:
        shown = after.observations
        added = [[shown[n["id"]] for n in batch if n["id"] in shown] for _, batch in batches]
        results = [
            {"entityName": name, "addedObservations": [each.content for each in new]}
            for (name, _), new in zip(batches, added, strict=True)
        ]
        return presented({"results": results}, [each for new in added for each in new])

    return Edit(reply, [node for _, batch in batches for node in batch])


def delete_entities(graph: KnowledgeGraph, given: shapes.EntityNames) -> Edit:
    ids = [each.node["id"] for name in given.entity_names for each in graph.named.get(name, ())]
    ids += (id for name in given.entity_names for id in graph.open_ends.get(name, ()))
    return _deletion(ids)


def delete_observations(graph: KnowledgeGraph, given: shapes.Deletions) -> Edit:
    return _deletion(
        _own_id(observation)
        for each in given.deletions
        for entity in graph.named.get(each.entity_name, ())
        for observation in entity.observations
        if observation.content in each.observations
    )


def delete_relations(graph: KnowledgeGraph, given: shapes.Relations) -> Edit:
    keys = set(map(_key, given.relations))
    return _deletion(_own_id(each) for each in graph.relations if each.key in keys)


def _deletion(ids: Iterable[str]) -> Edit:
    doomed = list(dict.fromkeys(ids))
    message = (
        f"Deletion requested ({len(doomed)}). Nothing is erased until a person approves it; "
        "`phase-memory review list` shows what waits."
        if doomed
        else "Nothing matched, so nothing is deleted. Give the text as `search_nodes` shows it."
    )
    status = Presentation(message, value={"success": True, "message": message})
    return Edit(lambda _: status, delete=doomed)


def _own_id(part: Observation | Relation) -> str:
    if part.node is None:
        raise InvalidInput(
            "that was stored as part of its entity by `phase-memory import`, and is deleted only "
            "with the entity; `phase-memory mcp --import` stores each part by itself"
        )
    return str(part.node["id"])


def _key(relation: shapes.Relation) -> tuple[str, str, str]:
    return relation.source, relation.target, relation.relation_type


def _verify_real(*texts: str) -> None:
    """A reworded copy of a scrubbed text would pass for the original, which could then go."""
    verify_no_new_placeholder({}, {"texts": list(texts)})
