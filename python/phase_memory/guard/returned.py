"""Noticing an item that we deleted or rewrote, and that its backend has again.

That is what putting back an older copy of a backend's data does. Each tombstone here is of one key
with one content, so a key that is used again for something else is spared.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from phase_memory.formats.plain import as_plain
from phase_memory.guard.items import Items
from phase_memory.model.errors import InvalidInput
from phase_memory.ports import Item, Ref, Row
from phase_memory.store.rows import EVERY_GRAPH, SHARED, TOMBSTONE
from phase_memory.store.tombstones import id_digest, item_digest, rewritten_digest
from phase_memory.store.transaction import Transaction

_MANY = 100
"""From there, asking whether a tenant has any tombstone costs less than the digests."""
Owned = tuple[Item, str, str | None]
"""An item, its id, and its tenant, which at a shared address its value may name."""


class Returned:
    def __init__(self, tx: Transaction, items: Items, owned: Sequence[Owned]) -> None:
        self._tx = tx
        key, name, mentions = tx.release.key, items.name, tx.erasures.mentions()
        deleted = self._marked(owned, lambda _, id: id_digest(key, name, id))
        self.deleted = self._marked(
            [each for each in owned if each[0].ref in deleted] if deleted else (),
            lambda item, id: item_digest(key, name, id, items.present_record(item)),
        )
        """With the tombstones of each."""
        rewritten = self._marked(
            owned if mentions else (), lambda _, id: rewritten_digest(key, name, id)
        )
        self.mentioning: dict[Ref, list[Row]] = {}
        """Those that have a mention again which an erasure had replaced."""
        for item, _, tenant in owned if rewritten else ():
            if mentions and item.ref in rewritten:
                with suppress(InvalidInput):  # it is withheld as invalid
                    whole = as_plain([item.ref.key, [*item.ref.namespace], item.value])
                    if mentions.replace(whole, {tenant: tenant} if tenant else {}) != whole:
                        self.mentioning[item.ref] = rewritten[item.ref]

    @classmethod
    def among(cls, tx: Transaction, items: Items, found: Sequence[Item]) -> "Returned":
        ids = items.ids([item.ref for item in found])
        owners = (item.ref.tenant or _named_tenant(items, item) for item in found)
        return cls(tx, items, [*zip(found, ids, owners, strict=True)])

    def __contains__(self, ref: Ref) -> bool:
        return ref in self.deleted or ref in self.mentioning

    def __bool__(self) -> bool:
        return bool(self.deleted or self.mentioning)

    def lift(self) -> None:
        """For items that are written through us, and so have passed any review that they need."""
        for rows in (*self.deleted.values(), *self.mentioning.values()):
            for row in rows:
                self._tx.writes.remove(row.address)

    def _marked(
        self, owned: Iterable[Owned], mark: Callable[[Item, str], str]
    ) -> dict[Ref, list[Row]]:
        store, by_owner, found = self._tx.store, defaultdict(list), defaultdict(list)
        for item, id, tenant in owned:
            by_owner[tenant, item.ref.tenant].append((item, id))
        for owner, own in by_owner.items():
            tenants = self._tx.with_erased([*{each or SHARED for each in owner}])
            if len(own) > _MANY and not store.groups(TOMBSTONE, EVERY_GRAPH, tenants):
                continue
            refs = {mark(item, id): item.ref for item, id in own}
            for row in store.read([TOMBSTONE], EVERY_GRAPH, tenants, refs):
                found[refs[row.id]].append(row)
        return found


def _named_tenant(items: Items, item: Item) -> str | None:
    with suppress(InvalidInput):
        return items.node(item).node_class.tenant
    return None
