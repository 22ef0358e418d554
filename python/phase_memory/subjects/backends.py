"""The steps that erase a person from one backend."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from phase_memory.changes import proposals
from phase_memory.changes.erasure import erase
from phase_memory.changes.proposals import Proposal
from phase_memory.cross_store.applying import Progress, Step
from phase_memory.cross_store.memories import Backend
from phase_memory.formats.plain import as_plain
from phase_memory.guard.changing import LOCKS_OF_A_TENANT, MOST_LOCKS
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import source_ids
from phase_memory.pipeline.run import OperationContext
from phase_memory.ports import Item, Ref, Row, Traces
from phase_memory.store import tombstones
from phase_memory.store.erasures import Erasure
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import REVISION, SHARED
from phase_memory.store.transaction import Transaction
from phase_memory.subjects import own_rows, search
from phase_memory.subjects.search import Listed, Subject

Note = Callable[[Callable[[Transaction, Erasure], None]], Step]
"""Makes a step that changes the erasure's record of its progress."""

_ROUNDS = 3
"""A writer that bypasses us may add items meanwhile. Any left after these rounds are reported."""


class BackendErasure:
    def __init__(
        self,
        backend: Backend,
        ctx: OperationContext,
        tx: Transaction,
        subject: Subject,
        earlier: Erasure,
    ) -> None:
        """`earlier` is the progress that the attempts before this one have recorded."""
        self._backend, self._ctx, self._tx, self._subject = backend, ctx, tx, subject
        self._items, self._earlier = backend.items(ctx), earlier
        self._name = self._items.name
        self._kept_by_puts: set[str] = set()
        self.spared: set[str] = set()
        """The ids of the items that the person has stored since, which a replay leaves."""

    def steps(self, note: Note, progress: Progress) -> Iterator[Step]:
        """List and erase, until nothing is found. The last listing serves as the read-back."""
        first = len(progress.done)
        for round in range(_ROUNDS + 1):
            listed = self._list()
            changed = [item for item in listed.mentioning if self._clean(item) != item]
            if round == _ROUNDS or not (listed.own or changed):
                break
            yield note(partial(self._note_found, listed.own, changed))
            for items, propose in ((listed.own, self._delete), (changed, self.rewrite)):
                for refs in by_locks(items):
                    wanted = self._backend.addresses(self._ctx, refs)
                    yield Step(self._name, wanted, partial(propose, refs), self._backend)
            if progress.failures.keys() & {self._name, ""}:
                return
        receipts = (each for step in progress.done[first:] for each in step.data["receipts"])
        kept = {place for each in receipts for place in each["kept"]} - {*self._tx.store.retains}
        facts = {
            "left": len(listed.own) + len(listed.mentioning),
            "unreadable": len(listed.unreadable),
            "kept": sorted(kept.union(self._purge())),
            "read_back": True,
        }

        def note_read_back(tx: Transaction, erasure: Erasure) -> None:
            erasure.counts(self._name).update(facts)
            erasure.plain.get("items", {}).pop(self._name, None)

        yield note(note_read_back)

    def preview(self) -> Iterator[Proposal]:
        listed = self._list()
        pairs = [(item, [self._clean(item)]) for item in listed.mentioning]
        for item, after in [*((item, []) for item in listed.own), *pairs]:
            records = [*map(self._items.present_record, after)]
            outside = {"outside": True}
            yield Proposal("", self._name, SHARED, [self._stored(item)], records, set(), outside)

    def _list(self) -> Listed:
        listed = search.list_backend(self._tx, self._items, self._subject)
        since = {*(self._earlier.replay or {}).get(self._name, ())}
        own = [item for item in listed.own if not (since and self._is_new(item, since))]
        # A derived item has the same tenant in its `Ref` as its sources. So only a shared source
        # can have a derived item that is not already among the person's own.
        gone = {item.ref for item in own if item.ref.tenant is None}
        not_own = listed.mentioning, listed.others
        while gone:
            derived = [i for i in chain(*not_own) if not gone.isdisjoint(self._sources(i))]
            own, gone = own + derived, {item.ref for item in derived}
            for each in not_own:
                each[:] = [item for item in each if item.ref not in gone]
        return listed._replace(own=own)

    def _is_new(self, item: Item, since: Collection[str]) -> bool:
        """An older copy of the backend can have erased text under a key that was used again."""
        tx, (_, record, node) = self._tx, self._stored(item)
        if node.id not in since and tx.pseudonymize([node.id])[0] not in since:
            return False
        history = tombstones.GraphHistory(tx, self._name)
        if history.deleted_texts(item.ref.tenant or SHARED, [record["text"]]):
            return False
        if is_new := not self._subject.mentions.are_in([item.ref.key, item.value]):
            self.spared.add(node.id)
        return is_new

    def _sources(self, item: Item) -> list[Ref]:
        with suppress(InvalidInput):
            keys = source_ids(self._items.node(item).sources)
            return [Ref(key, None, item.ref.namespace) for key in keys]
        return []

    def _note_found(
        self, own: Sequence[Item], changed: Sequence[Item], tx: Transaction, erasure: Erasure
    ) -> None:
        """Record the items before changing them, since after a crash they cannot be listed."""
        noted = erasure.plain.setdefault("items", {}).setdefault(self._name, {})
        for kind, items in (("deleted", own), ("rewritten", changed)):
            found = {
                tx.release.key.content_digest([*item.ref[:2], [*item.ref.namespace]]): item
                for item in items
            }
            erasure.counts(self._name)[kind] += len(found.keys() - noted.keys())
            noted |= {digest: [*item.ref, dict(item.options)] for digest, item in found.items()}
        erase(tx, [*map(self._stored, own)])
        for item, id in zip(changed, self._items.ids([i.ref for i in changed]), strict=True):
            digest = tombstones.rewritten_digest(tx.release.key, self._name, id)
            tx.add_tombstone(item.ref.tenant or SHARED, digest)

    def _delete(self, refs: Sequence[Ref], tx: Transaction, found: list[Stored]) -> list[Proposal]:
        return [proposals.delete(tx, each) for each in found]

    def rewrite(self, refs: Sequence[Ref], tx: Transaction, _: list[Stored]) -> list[Proposal]:
        """Replace mentions in place. If an item's key changes, our rows for it are copied first."""
        backend, moves, asked = self._items.backend, [*self._moved_rows(tx, refs)], set(refs)
        with tx.unlocked([new for _, new in moves]):
            present = [item for item in backend.get(refs) if item.ref in asked]
            clean = [*map(self._clean, present)]
            self._kept_by_puts.update(backend.put(clean))
            if old := [a for a, b in zip(present, clean, strict=True) if a.ref != b.ref]:
                self._kept_by_puts.update(backend.delete(old))
        for row, _new in moves:
            tx.writes.remove(row.address)
        return []

    def _moved_rows(self, tx: Transaction, refs: Sequence[Ref]) -> Iterator[tuple[Row, Row]]:
        for ref in (ref for ref in refs if self._renamed(ref) != ref):
            old, new = self._items.ids([ref, self._renamed(ref)])
            owner = [ref.tenant or SHARED]
            for row in tx.store.read(own_rows.BESIDE_A_MEMORY, self._name, owner, [old]):
                yield row, row._replace(id=new)
                revisions = [f"{number}:{old}" for number in range(1, row.revision)]
                for each in tx.store.read([REVISION], self._name, owner, revisions):
                    yield each, each._replace(id=each.id.removesuffix(old) + new)

    def _purge(self) -> set[str]:
        """Returns the places that keep copies."""
        backend, subject = self._items.backend, self._subject
        kept = self._kept_by_puts
        if purge := getattr(backend, "purge", None):
            kept = {*purge(Traces(subject.is_called, subject.mentions.replace))}
        # An earlier attempt may have died between an item and what the backend keeps beside it.
        if noted := self._earlier.plain.get("items", {}).get(self._name):
            asked = [
                Item(Ref(k, t, tuple(space)), {}, rest) for k, t, space, rest in noted.values()
            ]
            present = {item.ref for item in backend.get([each.ref for each in asked])}
            kept.update(backend.delete([each for each in asked if each.ref not in present]))
        return kept

    def _clean(self, item: Item) -> Item:
        mentions, items, ref = self._subject.mentions, self._items, item.ref
        try:
            old = items.node(item)
            names = own_rows.renamed(mentions, source_ids(old.sources), [old.node_class.tenant])
            value, options = mentions.replace(as_plain([item.value, item.options]), names)
            clean = item._replace(ref=self._renamed(ref), value=value, options=options)
            if own_rows.loses_a_label(old.node_class, items.node(clean).node_class):
                return clean._replace(value=value | own_rows.RELABELLED)
        except InvalidInput:  # it is withheld as invalid, before and after
            with suppress(InvalidInput):
                value = mentions.replace(as_plain(item.value))
                return item._replace(ref=self._renamed(ref), value=value)
            return item
        return clean

    def _renamed(self, ref: Ref) -> Ref:
        names = own_rows.renamed(self._subject.mentions, (), [ref.tenant])
        key, *namespace = self._subject.mentions.rename([ref.key, *ref.namespace], names)
        return Ref(key, ref.tenant, tuple(namespace))

    def _stored(self, item: Item) -> Stored:
        return proposals.stored_item(self._name, self._items.present_record(item))


def by_locks(items: Sequence[Item]) -> Iterator[list[Ref]]:
    """Split the items into batches with few enough tenants for one operation to lock."""
    by_tenant = defaultdict(list)
    for item in items:
        by_tenant[item.ref.tenant].append(item.ref)
    groups, most = [*by_tenant.values()], MOST_LOCKS // LOCKS_OF_A_TENANT
    return ([*chain(*groups[at : at + most])] for at in range(0, len(groups), most))
