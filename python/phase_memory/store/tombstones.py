"""What a deletion leaves behind, so that its content cannot come back unreviewed: keyed marks."""

from collections.abc import Collection

from phase_memory.digest import Key
from phase_memory.model.node import Record
from phase_memory.store import records
from phase_memory.store.rows import EVERY_GRAPH, TOMBSTONE
from phase_memory.store.transaction import Transaction, near


def buried(tx: Transaction, tenant: str, marks: Collection[str]) -> set[str]:
    """Those of the marks that a deletion left, in this tenant or in what is shared."""
    return {row.id for row in tx.store.read([TOMBSTONE], EVERY_GRAPH, near(tenant), marks)}


def id_mark(key: Key, graph: str, id: str) -> str:
    """What a tombstone keeps of a node's id."""
    return key.content_digest([graph, id])[:32]


def text_mark(key: Key, record: Record) -> str:
    """What a tombstone keeps of a text. Case and spacing do not disguise it."""
    return key.text_digest(records.comparable(records.text_of(record)))[:32]
