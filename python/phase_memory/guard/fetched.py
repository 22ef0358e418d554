"""The items that a change is about, with our records of them, and making the change to both."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from phase_memory.changes import proposals
from phase_memory.changes.applying import Decided
from phase_memory.guard.items import Items, from_record
from phase_memory.guard.returned import Returned
from phase_memory.model.cached import cached
from phase_memory.model.errors import InvalidInput, StoreError
from phase_memory.model.node import source_ids
from phase_memory.model.origin import Origin
from phase_memory.ports import Item, Ref, Row
from phase_memory.store import origins, records
from phase_memory.store.item_records import NOTHING, Added, ItemRecords
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import BY_HAND, EVERY_GRAPH, SHARED, SOURCE
from phase_memory.store.tombstones import id_digest
from phase_memory.store.transaction import Transaction


class NewItem(NamedTuple):
    """One that nothing holds up, and which therefore is no action."""

    item: Item
    added: Added
    built_on: list[str]


class Fetched:
    """`present` has each item concerned, or None where there is none."""

    def __init__(self, tx: Transaction, items: Items, present: Mapping[Ref, Item | None]) -> None:
        self._tx, self._items, self._present = tx, items, present
        self.places = items.places([*present])
        self.ours = ItemRecords(tx, items.name, self.places.values())
        self.whole = cache(self._whole)

    @cached
    def returned(self) -> Returned:
        return Returned.among(self._tx, self._items, [*filter(None, self._present.values())])

    def stored(self) -> list[Stored]:
        """The items that exist, as if they were nodes of ours."""
        found = filter(None, self._present.values())
        return [proposals.stored_item(self._items.name, self.record(item)) for item in found]

    def record(self, present: Item) -> dict[str, Any]:
        return self._items.present_record(present, self.ours.added(self.places[present.ref]))

    def outlasting(self, ref: Ref) -> Added:
        """What of our record goes on after an overwrite: the labels that the item itself lacks."""
        added = self.ours.added(self.places[ref])
        if not added.written or not (whole := self.whole(ref)):
            return added._replace(written={})
        own = self._items.node(whole).node_class
        return Added(added.labels, added.tags | (added.restrict(own).tags - own.tags))

    def commit(self, new: Sequence[NewItem], decided: list[Decided]) -> list[str] | None:
        """Returns the places that keep old content, or None if the backend had no part in it."""
        tx, items, places = self._tx, self._items, self.places
        ready = [each.proposal for each in decided]
        gone = [from_record(p.before[0].record) for p in ready if p.kind == "delete"]
        # The tenant in a record may come from the value of an item at a shared address.
        gone = [i if i.ref in places else i._replace(ref=i.ref._replace(tenant=None)) for i in gone]
        after = [(item, added.written, self._origin(item, of)) for item, added, of in new]
        for each in (each for each in decided if each.proposal.kind in ("add", "refresh")):
            item = from_record(each.proposal.after[0])
            if each.proposal.before:
                each.proposal.revision = self.ours.revision(places[item.ref])
            origin = each.origin_of(tx, each.proposal.written[0])
            after.append((item, items.restrictions(items.fields(item)), origin))
        numbers = {r: self.ours.next_revision(places[r], bool(i)) for r, i in self._present.items()}
        kept = None
        if after or gone:
            with tx.unlocked(rows := [*self._before_the_call(new, after)]):
                kept = [*items.backend.put([item for item, _, _ in after])] if after else []
                kept += self._delete([self._present.get(each.ref) or each for each in gone])
            if rows or gone:  # someone may have labelled them meanwhile
                self.ours = ItemRecords(tx, items.name, places.values())
        for item, written, origin in after:
            place = places[item.ref]
            self.ours.set_added(place, self.outlasting(item.ref)._replace(written=written))
            self.ours.set_origin(place, numbers[item.ref], origin)
        # A new item that nothing held up has no erased content, unless it was only said.
        checked = after if items.is_transcript else after[len(new) :]
        Returned.among(tx, items, [item for item, _, _ in checked]).lift()
        for item in gone:
            self.ours.erase(places[item.ref])
        for label in (each for each in ready if each.kind == "label"):
            place = places[from_record(label.before[0].record).ref]
            group = "" if label.content["remove"] else BY_HAND
            self.ours.set_added(place, self.ours.added(place).relabelled(label.content), group)
        return kept and list(dict.fromkeys(kept))

    def _origin(self, item: Item, built_on: Sequence[str]) -> Origin:
        if not built_on:
            return self._own_origin
        backend, tenant, _ = self.places[item.ref]
        return origins.inherit(self._tx.origin, origins.of(self._tx, backend, tenant, built_on))

    @cached
    def _own_origin(self) -> Origin:
        return origins.inherit(self._tx.origin, ())

    def _before_the_call(
        self,
        new: Sequence[NewItem],
        after: Sequence[tuple[Item, Mapping[str, Any], Origin]],
    ) -> Iterator[Row]:
        """A backend may fail halfway, and we may die in it. That must lose no earlier text, and
        leave no new item without the restrictions that its system drops."""
        items, key = self._items, self._tx.release.key
        yield from (added.row(self.places[item.ref]) for item, added, _ in new if added != NOTHING)
        for item, written, origin in after:
            ref = item.ref
            if origin.untrusted and not self._present[ref]:  # so that no reader is ahead of it
                number = self.ours.next_revision(self.places[ref], False)
                yield origins.row_of(*self.places[ref], origin, number)
            if self._present[ref]:
                yield from self.ours.replacing(self.places[ref], self._revision(ref))
            for source in source_ids(items.node(item).sources) if written else ():
                digest = id_digest(key, items.name, items.id(ref._replace(key=source)))
                yield Row(SOURCE, EVERY_GRAPH, ref.tenant or SHARED, digest, b"")

    def _whole(self, ref: Ref) -> Item | None:
        """The present item as plain JSON, with what its system dropped. None if unreadable."""
        if present := self._present[ref]:
            with suppress(InvalidInput):
                plain = present._replace(value=records.plain(present.value, "value"))
                whole = self._items.whole(plain, self.ours.added(self.places[ref]))
                self._items.node(whole)
                return whole
        return None

    def _revision(self, ref: Ref) -> dict[str, Any] | None:
        """Where writes are scrubbed, no secret comes into our store this way either."""
        if (whole := self.whole(ref)) is None or ref in self.returned:
            return None
        if self._tx.write_rules.scrub:
            (value,) = self._tx.release.uncounted(strict=True).scrub([whole.value], stored=True)
            whole = whole._replace(value=value)
        added = self.outlasting(ref)
        return {
            "key": ref.key,
            "namespace": ref.namespace,
            "value": whole.value,
            "options": dict(whole.options),
            "text": self._items.text(whole),
            "added": sorted(added.labels | added.tags),
        }

    def _delete(self, doomed: list[Item]) -> Sequence[str]:
        """Each deletion is read back."""
        if not doomed:
            return []
        backend, refs = self._items.backend, {item.ref for item in doomed}
        kept = backend.delete(doomed)
        if any(item.ref in refs for item in backend.get([*refs])):
            raise StoreError(
                f"the backend {self._items.name!r} still returns an item that it was to delete; "
                "the deletion stands as it did, so check the backend and apply it again"
            )
        return kept
