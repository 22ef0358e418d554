"""Whether a change restricts a node further, so that a copy from before it would show too much."""

from phase_memory.model.node import NodeClass


def tightens(old: NodeClass, new: NodeClass) -> bool:
    """Zones and approvals have no order, so any other one counts. Dropping a label does not."""
    return (
        not (new.labels | new.tags) <= (old.labels | old.tags)
        or new.trust_zone != old.trust_zone
        or (new.secret and not old.secret)
        or new.reauthorization not in (None, old.reauthorization)
        or not set(new.owners) <= set(old.owners)
    )
