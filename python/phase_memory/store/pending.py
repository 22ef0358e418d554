"""What waits for a review on each node: its deletion, or other restrictions.

Both count before the review. A write cannot overtake a deletion, and a node is shown only to those
who could read it both before and after the change.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from phase_memory.formats.fields import read_class
from phase_memory.model.node import Source
from phase_memory.ports import Address, Row
from phase_memory.store import records
from phase_memory.store.rows import DELETION, HOLD, RESTRICTION, body_of
from phase_memory.store.transaction import Transaction

Restrictions = dict[tuple[str, str], tuple[Source, ...]]
"""By tenant and id, what else must be readable for a node to be."""


def add(tx: Transaction, address: Address, action_id: str, sources: Iterable[Source] = ()) -> None:
    entry = [[id, [each.to_dict() for each in saved]] for id, saved in sources]
    tx.writes.save(address, (tx.writes.load(address) or {}) | {action_id: entry})


def remove(tx: Transaction, address: Address, action_id: str) -> None:
    entries: dict[str, Any] = tx.writes.load(address) or {}
    if entries.pop(action_id, None) is None:
        return
    if entries:
        tx.writes.save(address, entries)
    else:
        tx.writes.remove(address)


def deletions(
    tx: Transaction, graph: str, tenants: Sequence[str] | None, ids: Collection[str]
) -> dict[tuple[str, str], set[str]]:
    """By tenant and id, the actions that would delete each of these nodes."""
    found = defaultdict(set)
    for row in tx.store.read([HOLD, DELETION], graph, tenants, ids):
        found[row.tenant, row.id].update(body_of(row))
    return found


def restrictions(rows: Iterable[Row]) -> Restrictions:
    find = records.PARSER.layout.find
    return {
        (row.tenant, row.id): tuple(
            Source(id, tuple(read_class(find(each)) for each in saved))
            for entry in body_of(row).values()
            for id, saved in entry
        )
        for row in rows
        if row.shelf == RESTRICTION
    }
