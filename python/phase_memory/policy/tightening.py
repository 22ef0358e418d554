"""Whether a change restricts a node further, so that a copy from before it would show too much."""

from phase_memory.model.node import Node, NodeClass, Source, source_ids


def tightens(old: NodeClass, new: NodeClass) -> bool:
    """Zones and approvals have no order, so any other one counts. Dropping a label does not."""
    return (
        not (new.labels | new.tags) <= (old.labels | old.tags)
        or new.trust_zone != old.trust_zone
        or (new.secret and not old.secret)
        or new.reauthorization not in (None, old.reauthorization)
        or not set(new.owners) <= set(old.owners)
    )


def added_sources(node: Node, waiting: tuple[Source, ...]) -> list[Source]:
    """What a node's record must also derive from, to carry the restrictions that wait on it."""
    added, named = [], set(source_ids(node.sources))
    for id, saved in waiting:
        if id is not None and id not in named:
            named.add(id)
            added.append(Source(id, saved))
        elif any(tightens(node.node_class, each) for each in saved):
            added.append(Source(None, saved))
    return added
