"""A stored graph and a backend behind one interface, for an action that changes both alike."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from phase_memory.changes import applying
from phase_memory.changes.applying import Decided
from phase_memory.config.backends import Backends
from phase_memory.guard.changing import Change, Present, change_items
from phase_memory.guard.fetched import Fetched
from phase_memory.guard.items import Items, from_record
from phase_memory.guard.listing import Listing
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import NotFound, StoreError
from phase_memory.model.node import Record
from phase_memory.pipeline.run import OperationContext
from phase_memory.pipeline.storage import Storage
from phase_memory.ports import Item, MemoryBackend, Ref, Row
from phase_memory.store import nodes
from phase_memory.store.item_records import ItemRecords
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import BACKEND, SHARED
from phase_memory.store.transaction import Transaction

Address = tuple[str, str]
"""A memory's tenant and id."""
Decide = Callable[[Transaction, list[Stored]], Sequence[Decided]]


def address_of(row: Row) -> Address:
    return row.tenant, row.id


class Memories(Protocol):
    def find(self, ctx: OperationContext, wanted: Collection[Address]) -> list[Stored]:
        """The wanted memories that exist. A backend's item is returned as a stored node."""

    def earlier(self, tx: Transaction, stored: Stored, revision: int) -> Record | None:
        """None if that revision is not kept."""

    def change(self, ctx: OperationContext, wanted: Collection[Address], decide: Decide) -> Outcome:
        """`decide` gets those that exist, under their locks. They must be of one tenant."""


class Stores:
    """All the stored graphs and backends that a runtime knows of. It serves one request."""

    def __init__(self, storage: Storage, backends: Backends) -> None:
        self.storage, self._backends = storage, backends
        self._opened: dict[str, Backend] = {}

    def is_backend(self, name: str) -> bool:
        is_known = name in self._backends or self.storage.store.read([BACKEND], ids=[name])
        return bool(is_known) and not self.storage.has_nodes(name)

    def backends(self) -> list[str]:
        """Their names, also of those that only an application has wrapped and we cannot reach."""
        wrapped = (row.id for row in self.storage.store.read([BACKEND]))
        return sorted({*self._backends.names(), *wrapped})

    def backend(self, name: str) -> "Backend":
        """Raises if it cannot be reached."""
        if name not in self._backends:
            remedy = "describe it under [backends] in the config, or do this in your application"
            raise StoreError(f"it is not in the config, and has no wrapper here; {remedy}")
        if name not in self._opened:
            self._opened[name] = Backend(self.storage, self._backends.get(name))
        return self._opened[name]

    def graph(self, name: str) -> Memories:
        return _Graph(self.storage, name)

    def open(self, name: str) -> Memories:
        """Raises if it is a backend that cannot be reached."""
        is_backend = name in self._opened or self.is_backend(name)
        return self.backend(name) if is_backend else self.graph(name)


class _Graph:
    def __init__(self, storage: Storage, name: str) -> None:
        self._storage, self._name = storage, name

    def find(self, ctx: OperationContext, wanted: Collection[Address]) -> list[Stored]:
        return self._lookup(self._storage.tx(ctx), wanted)

    def earlier(self, tx: Transaction, stored: Stored, revision: int) -> Record | None:
        try:
            return nodes.at_revision(tx, stored, revision).record
        except NotFound:
            return None

    def change(self, ctx: OperationContext, wanted: Collection[Address], decide: Decide) -> Outcome:
        def work(tx: Transaction) -> Outcome:
            return applying.conclude(tx, decide(tx, self._lookup(tx, wanted)))

        return self._storage.change(work, ctx)

    def _lookup(self, tx: Transaction, wanted: Collection[Address]) -> list[Stored]:
        tenants, ids = {tenant for tenant, _ in wanted}, {id for _, id in wanted}
        found = nodes.lookup(tx, self._name, [*tenants], ids)
        return [each for each in found if address_of(each.row) in wanted]


class Backend:
    def __init__(self, storage: Storage, backend: MemoryBackend) -> None:
        self._storage, self._backend = storage, backend
        self._refs: dict[Address, Ref] | None = None

    def find(self, ctx: OperationContext, wanted: Collection[Address]) -> list[Stored]:
        items = self.items(ctx)
        present = _as_asked(items.fetch(self._refs_of(ctx, wanted)))
        return Fetched(self._storage.tx(ctx), items, present).stored()

    def earlier(self, tx: Transaction, stored: Stored, revision: int) -> Record | None:
        items, place = Items(self._backend, tx.layout, tx.release.key), stored.row[1:4]
        ours = ItemRecords(tx, items.name, [place])
        if revision == ours.revision(place):
            return stored.record
        if (kept := ours.earlier(place, revision)) is None:
            return None
        item = Item(from_record(stored.record).ref, kept["value"], kept["options"])
        return items.record(item, ours.added(place)._replace(written={}))

    def change(self, ctx: OperationContext, wanted: Collection[Address], decide: Decide) -> Outcome:
        def prepare(present: Present) -> Change:
            present.update(_as_asked(present))
            return lambda changing: changing.carry_out(decide)

        refs = self._refs_of(ctx, wanted)
        return change_items(self._storage, self.items(ctx), ctx, refs, prepare)

    def items(self, ctx: OperationContext) -> Items:
        return Items(self._backend, ctx.reader.layout, ctx.release.key)

    def _refs_of(self, ctx: OperationContext, wanted: Collection[Address]) -> list[Ref]:
        """An item's `Ref` cannot be worked out from its id, so the backend is listed, once."""
        if self._refs is None:
            listed = Listing(self.items(ctx), ctx, self._storage.tx(ctx)).all()
            self.addresses(ctx, [item.ref for item in listed])
        known = self._refs or {}
        return [known[each] for each in wanted if each in known]

    def addresses(self, ctx: OperationContext, refs: Sequence[Ref]) -> list[Address]:
        """The addresses of these items. They are remembered, which saves listing the backend."""
        pairs = zip(refs, self.items(ctx).ids(refs), strict=True)
        found = {(ref.tenant or SHARED, id): ref for ref, id in pairs}
        self._refs = (self._refs or {}) | found
        return [*found]


def _as_asked(present: Present) -> Present:
    """Drop other tenants' items, which a backend that looks up by key alone may return."""
    return {ref: item if item and item.ref == ref else None for ref, item in present.items()}
