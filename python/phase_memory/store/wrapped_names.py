"""The names that stand for wrapped stores, so that none is taken for an empty stored graph."""

from phase_memory.model.errors import StoreError
from phase_memory.ports import Row
from phase_memory.store.rows import EVERY_GRAPH, NODE, SHARED, Store
from phase_memory.store.transaction import Transaction

BACKEND = "backend"


def register(store: Store, name: str) -> bool:
    """False if it must be tried again. It never waits, as the caller may be an event loop."""
    if store.read([BACKEND], ids=[name]):
        return True
    with store.lock(wait=False) as held:
        if held:
            store.commit([Row(BACKEND, EVERY_GRAPH, SHARED, name, b"{}")])
    return held


def names(store: Store) -> list[str]:
    return sorted(row.id for row in store.read([BACKEND]))


def verify_stored(tx: Transaction, graph: str) -> None:
    """Raise if the graph's memories lie in another system, where we have not looked."""
    if tx.store.read([BACKEND], ids=[graph]) and not tx.store.groups(NODE, graph, None):
        raise StoreError(
            f"{tx.pseudonymize([graph])[0]!r} is a wrapped store, which cannot be reached "
            "from here; use its wrapper in your application, or `audit trace` and `review list`"
        )
