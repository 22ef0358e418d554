"""Changes to a backend's items. They pass the same checks, review rule and ledger as any."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from zlib import crc32

from phase_memory.changes import applying, labelling, proposals, requests, submitted
from phase_memory.changes.applying import Decided
from phase_memory.changes.proposals import Proposal
from phase_memory.formats.layout import Found
from phase_memory.formats.values import comparable
from phase_memory.guard.items import Items, ItemWrites, from_record
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, StoreError
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import OPEN, WITHDRAWN, Action, Case
from phase_memory.pipeline.run import OperationContext
from phase_memory.pipeline.storage import Storage, Work
from phase_memory.policy import review
from phase_memory.policy.write import Content, Write, check_write
from phase_memory.ports import Item, Ref
from phase_memory.store import ledger, pending, records
from phase_memory.store.item_records import NOTHING, Added, ItemRecords
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import BY_HAND, RESTRICTION, SHARED
from phase_memory.store.tombstones import GraphHistory
from phase_memory.store.transaction import Transaction

MOST_LOCKS = 256
"""Of one operation, as each may be an open file."""
LOCKS_OF_A_TENANT = 16
_MANY = 100


class Put(NamedTuple):
    item: Item
    is_readable: bool = True
    """Whether the writer may read the item that it replaces."""
    changes: Content | None = None
    """For an edit, in which `item` is what was there with these made to it."""


Present = dict[Ref, Item | None]
Change = Callable[["Changing"], Outcome]


def change_items(
    storage: Storage,
    items: Items,
    ctx: OperationContext,
    refs: Sequence[Ref],
    prepare: Callable[[Present], Change],
) -> Outcome:
    """Fetch items under their locks, `prepare` a change, and make it under the store's lock."""
    # A tenant's items share a few locks, so that a large batch needs only those.
    parts = {(r.tenant, crc32(ascii(r[::2]).encode()) % LOCKS_OF_A_TENANT) for r in refs}
    if len(parts) > MOST_LOCKS:
        raise InvalidInput("these are the items of too many tenants at once; name one (--tenant)")

    def fetch() -> Work:
        change = prepare(present := items.fetch(refs))
        return lambda tx: change(Changing(tx, items, present))

    storage.expire_revisions(ctx)
    locks = [ctx.release.key.content_digest([items.name, *each]) for each in parts]
    return storage.change_items(locks, fetch, ctx)


def ref_of(case: Case) -> Ref:
    record = case.item
    return from_record(record).ref if "item" in record else Ref(record["id"], case.action["tenant"])


class Changing:
    """One operation's changes. `present` has each item concerned, or None where there is none."""

    def __init__(self, tx: Transaction, items: Items, present: Mapping[Ref, Item | None]) -> None:
        self._tx, self._items, self._present = tx, items, present
        self._places = items.places([*present])
        self._ours = ItemRecords(tx, items.name, self._places.values())
        self._new: list[tuple[Item, Added]] = []
        """New items that nothing holds up, and which therefore are no actions."""
        self._whole = cache(self._read_whole)
        if keys := items.key_digests({ref: id for ref, (_, _, id) in self._places.items()}):
            tx.about["keys"] = keys

    def put(
        self, puts: Sequence[Put], flags: Collection[str] = (), marker: str | None = None
    ) -> Outcome:
        """`flags` are triggers of a review for each overwrite."""
        tx, items = self._tx, self._items
        values = records.plain({"values": [each.item.value for each in puts]}, "value")["values"]
        writes = [*map(self._write, range(len(puts)), puts, values)]
        batch = ItemWrites(items, [each.item for each in puts], writes)
        history = GraphHistory(tx, items.name)
        # A transcript records what was said, which may quote a placeholder or an erased text.
        was_said = items.is_transcript and not any(self._present.values())
        if was_said:
            history.has_deletions = False
        elif len(puts) > _MANY:
            history.look_for_deletions({write.tenant for write in writes})
        check_write(history.writer(is_restoring=was_said), batch)
        checked = [put.item._replace(value=w.content) for put, w in zip(puts, writes, strict=True)]
        new = [at for at, item in enumerate(checked) if self._present[item.ref] is None]
        new = [at for at in new if at not in batch.flags]
        if new and not self._is_held_up([(checked[at], batch.found(at)) for at in new]):
            for at in new:
                added = self._ours.added(self._places[checked[at].ref])
                written = items.restrictions(batch.found(at))
                self._new.append((checked[at], added._replace(written=written)))
        proposed = []
        for at in sorted(set(range(len(puts))).difference(new if self._new else ())):
            proposed.append(self._proposal(checked[at], puts[at].changes, values[at], flags))
            proposed[-1].flags |= batch.flags[at]
        return self._conclude(requests.decide(tx, proposed, marker))

    def copy(self, source: Ref, target: Ref) -> Outcome:
        """The copy gets the labels that we keep beside the source, even while it waits."""
        tx, places, whole = self._tx, self._places, self._whole(source)
        assert whole is not None  # the caller may read it
        if tx.store.read([RESTRICTION], self._items.name, tx.readable, [places[source][2]]):
            raise InvalidInput("a change of who may read it waits for a review; try again later")
        theirs, own = self._outlasting(source), self._ours.added(places[target])
        self._ours.set_added(places[target], Added(theirs.labels, theirs.tags | own.tags))
        return self.put([Put(Item(target, whole.value, whole.options))])

    def delete(self, marker: str | None = None, flags: Collection[str] = ()) -> Outcome:
        proposed = [proposals.delete(self._tx, stored) for stored in self.stored()]
        for each in proposed:
            each.flags.update(flags)
        return self._conclude(requests.decide(self._tx, proposed, marker))

    def label(self, change: labelling.Change, marker: str | None) -> Outcome:
        tx = self._tx
        proposed = labelling.propose(tx, self._items.name, self.stored(), change)
        for item in filter(None, self._present.values()) if change["remove"] else ():
            own = proposals.stored_item("", self._items.present_record(item)).node.node_class
            is_own = not (own.labels | own.tags).isdisjoint(change["remove"])
            if is_own and labelling.may_see_labels(tx, self._items.name):
                problem = "an item has that label in its own data, which labelling never changes"
                raise InvalidInput(f"{problem}; edit the item through its wrapper")
        return self._conclude(requests.decide(tx, proposed, marker))

    def apply_approved(self, approved: Sequence[Case]) -> Outcome:
        """An action whose item has changed since it was asked for is withdrawn."""
        tx, proposed, outdated = self._tx, [], []
        for case in (ledger.load(tx, each.id, each.tenant) for each in approved):
            if case and case.state == OPEN and review.status(case, tx.review_context) == "approved":
                if self._fits(case):
                    proposed.append(submitted.current(tx, case.action))
                else:
                    outdated.append(case.id)
        outcome = self._conclude(requests.decide(tx, proposed))
        self._withdraw(outdated)
        return outcome

    def apply(
        self, actions: Sequence[Action], reviews: submitted.Reviews, marker: str | None
    ) -> Outcome:
        tx = self._tx

        def rebuild(action: Action) -> Proposal:
            case = ledger.load(tx, action["id"], action["tenant"] or SHARED)
            if case and case.item:
                if not self._fits(case):
                    raise review.stale(case.id)
                return submitted.current(tx, action)
            return submitted.current(tx, action, planned.get(action["nodes"][0]))

        stored = self.stored()
        ids = tx.pseudonymize(each.node.id for each in stored)
        planned = dict(zip(ids, (each.record for each in stored), strict=True))
        return self._conclude(submitted.decide(tx, actions, reviews, marker, rebuild))

    def stored(self) -> list[Stored]:
        """The items that exist, as if they were nodes of ours."""
        found = filter(None, self._present.values())
        return [proposals.stored_item(self._items.name, self._record(item)) for item in found]

    def _record(self, present: Item) -> dict[str, Any]:
        return self._items.present_record(present, self._ours.added(self._places[present.ref]))

    def _read_whole(self, ref: Ref) -> Item | None:
        """The present item as plain JSON, with what its system dropped. None if unreadable."""
        if present := self._present[ref]:
            with suppress(InvalidInput):
                plain = present._replace(value=records.plain(present.value, "value"))
                whole = self._items.whole(plain, self._ours.added(self._places[ref]))
                self._items.node(whole)
                return whole
        return None

    def _outlasting(self, ref: Ref) -> Added:
        """What of our record goes on after an overwrite: the labels that the item itself lacks."""
        added = self._ours.added(self._places[ref])
        if not added.written or not (whole := self._whole(ref)):
            return added._replace(written={})
        own = self._items.node(whole).node_class
        return Added(added.labels, added.tags | (added.restrict(own).tags - own.tags))

    def _write(self, at: int, put: Put, value: Any) -> Write:
        ref, is_edit = put.item.ref, put.changes is not None
        if not isinstance(value, dict):
            raise InvalidInput(f"must be a mapping, not {type(value).__name__}", "value")
        if (present := self._present[ref]) is None:
            return Write(at, ref.tenant or SHARED, value)
        whole = self._whole(ref)  # without one, this write waits for a review
        texts = [self._items.text(whole) if whole else repr(present.value)]
        if whole and is_edit:
            value = whole.value | value
        replaces = whole.value if whole else None
        return Write(at, ref.tenant or SHARED, value, replaces, put.is_readable, is_edit, texts)

    def _is_held_up(self, new: Sequence[tuple[Item, Found]]) -> bool:
        """Raises unless the gateway allows these new items. True if it asks for a review."""
        subjects = [
            (self._places[item.ref][2], self._items.node_of(found).node_class)
            for item, found in new
        ]
        for tenant in {node_class.tenant or SHARED for _, node_class in subjects}:
            self._tx.check_writable(tenant, "this record's tenant")
        return self._tx.authorize(MemoryOperation.GRAPH_IMPORT, self._items.name, subjects)

    def _proposal(
        self, item: Item, changes: Content | None, given: Content, flags: Collection[str]
    ) -> Proposal:
        tx, items, added = self._tx, self._items, self._outlasting(item.ref)
        record = items.record(item, added)
        if (present := self._present[item.ref]) is None:
            return proposals.add_item(tx, items.name, record)
        stored = proposals.stored_item(items.name, self._record(present))
        # Of the request alone, or equal ids would confirm a guess at what is there.
        request = given if changes is None else records.plain(changes, "value")
        edit = tx.release.key.content_digest(request)
        proposal = proposals.refresh(tx, stored, record, renew=False, edit=edit)
        proposal.restrictions = ()
        if whole := self._whole(item.ref):
            old, new = (items.node(each, added) for each in (whole, item))
            proposal.restrictions = proposals.new_restrictions(old, new)
        proposal.flags.update(flags)
        # Otherwise any small edit would call off the deletion that a text is waiting for.
        is_same = comparable(record["text"]) == comparable(stored.record["text"])
        if is_same and self._deletions([proposal]):
            proposal.flags.add("deleted_content")
        return proposal

    def _fits(self, case: Case) -> bool:
        """Whether the item is as it was. A restriction fits any, and a deletion a missing one."""
        present, kind = self._present[ref_of(case)], case.action["kind"]
        only_denies = kind == "label" and not (case.content["grant"] or case.content["remove"])
        if only_denies or (kind == "delete" and present is None and "item" in case.present):
            return True
        then = case.present and case.present.get("item", "")
        now = present and self._items.present_record(present)["item"]
        return self._tx.release.key.content_digest(then) == self._tx.release.key.content_digest(now)

    def _conclude(self, decided: Sequence[Decided]) -> Outcome:
        tx = self._tx
        outcome = applying.conclude(tx, decided, self._call_backend)
        applied = [each.proposal for each in decided if each.proposal.id in outcome.data["applied"]]
        # An overwrite withdraws its writer's own deletion of the item, which would hide it.
        self._withdraw(self._deletions([each for each in applied if each.kind == "refresh"]))
        by_tenant = defaultdict(list)
        for item, _ in self._new:
            by_tenant[item.ref.tenant or SHARED].append(self._places[item.ref][2])
        for tenant, ids in by_tenant.items():
            keys = {id: tx.about["keys"][id] for id in ids if id in tx.about.get("keys", ())}
            facts = {"nodes": tx.pseudonymize(ids)} | ({"keys": keys} if keys else {})
            tx.remember(self._items.name, tenant, "add", **facts)
            outcome.data["created"] += ids
            outcome.details.setdefault("created", []).extend(facts["nodes"])
        return outcome

    def _call_backend(self, ready: list[Proposal]) -> list[str] | None:
        """Makes the changes there and in our records. None if the backend had no part in them."""
        tx, backend = self._tx, self._items.backend
        changed = [from_record(p.after[0]) for p in ready if p.kind in ("add", "refresh")]
        gone = [from_record(p.before[0].record) for p in ready if p.kind == "delete"]
        kept = None
        written = [*(item for item, _ in self._new), *changed]
        if written or gone:
            # A crash must not leave a new item without the restrictions that its system drops.
            rows = [added.row(self._places[i.ref]) for i, added in self._new if added != NOTHING]
            with tx.unlocked(rows):
                kept = [*backend.put(written)] if written else []
                kept += self._delete([self._present.get(each.ref) or each for each in gone])
            if rows or changed or gone:  # someone may have labelled them meanwhile
                self._ours = ItemRecords(tx, self._items.name, self._places.values())
        self._note(changed, gone, [each for each in ready if each.kind == "label"])
        return kept and list(dict.fromkeys(kept))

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

    def _note(self, changed: list[Item], gone: list[Item], labelled: list[Proposal]) -> None:
        items, ours, places = self._items, self._ours, self._places
        for item, new in self._new:
            place = places[item.ref]
            ours.set_added(place, ours.added(place)._replace(written=new.written))
            ours.note_write(place, None)
        for item in changed:
            written = items.restrictions(items.fields(item))
            ours.set_added(places[item.ref], self._outlasting(item.ref)._replace(written=written))
            ours.note_write(places[item.ref], self._revision(item.ref))
        for item in gone:
            ours.erase(places[item.ref])
        for each in labelled:
            place = places[from_record(each.before[0].record).ref]
            group = "" if each.content["remove"] else BY_HAND
            ours.set_added(place, ours.added(place).relabelled(each.content), group)

    def _revision(self, ref: Ref) -> dict[str, Any] | None:
        """Where writes are scrubbed, no secret comes into our store this way either."""
        if (whole := self._whole(ref)) is None:
            return None
        if self._tx.write_rules.scrub:
            (value,) = self._tx.release.uncounted(strict=True).scrub([whole.value], stored=True)
            whole = whole._replace(value=value)
        return {
            "value": whole.value,
            "options": dict(whole.options),
            "text": self._items.text(whole),
        }

    def _deletions(self, proposed: Sequence[Proposal]) -> set[str]:
        """The actions that wait to delete their items."""
        wanted = {each.before[0].row[2:4] for each in proposed}
        tenants, ids = {tenant for tenant, _ in wanted}, {id for _, id in wanted}
        found = pending.deletions(self._tx, self._items.name, [*tenants], ids)
        return {id for address in wanted & found.keys() for id in found[address]}

    def _withdraw(self, ids: Collection[str]) -> None:
        for case in ledger.cases(self._tx, [OPEN], ids):
            ledger.close(self._tx, case, WITHDRAWN)
            self._tx.about.setdefault("withdrawn", []).append(case.id)
