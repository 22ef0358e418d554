"""Changes to a backend's items. They pass the same checks, review rule and ledger as any."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

from phase_memory.changes import applying, labelling, proposals, requests, submitted
from phase_memory.changes.applying import Decided
from phase_memory.changes.proposals import Proposal
from phase_memory.formats.layout import Found
from phase_memory.formats.values import comparable
from phase_memory.guard.fetched import Fetched, NewItem
from phase_memory.guard.items import Items, ItemWrites, from_record
from phase_memory.guard.notices import ZONED
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import source_ids
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.origin import UNTRUSTED_ZONE
from phase_memory.model.review import OPEN, WITHDRAWN, Action, Case, is_undo, short
from phase_memory.pipeline.run import OperationContext
from phase_memory.pipeline.storage import Storage, Work
from phase_memory.policy import review
from phase_memory.policy.write import Content, Write, check_write
from phase_memory.ports import Item, Ref
from phase_memory.store import ledger, origins, pending, records
from phase_memory.store.item_records import Added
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
    flags: Collection[str] = ()
    """Triggers of a review that the item itself does not show."""
    restores: int | None = None
    copies: Ref | None = None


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
    hashes = {(ref.tenant, crc32(ascii((ref.key, ref.namespace)).encode())) for ref in refs}
    parts = {(tenant, number % LOCKS_OF_A_TENANT) for tenant, number in hashes}
    if items.has_global_keys:  # two tenants must not take one key at once
        parts = {(None, number % MOST_LOCKS) for _, number in hashes}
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
        self.fetched = Fetched(tx, items, present)
        self._places = self.fetched.places
        self._new: list[NewItem] = []
        if keys := items.key_digests({ref: id for ref, (_, _, id) in self._places.items()}):
            tx.about["keys"] = keys

    def put(self, puts: Sequence[Put], marker: str | None = None) -> Outcome:
        tx, items = self._tx, self._items
        values = records.plain({"values": [each.item.value for each in puts]}, "value")["values"]
        fresh = self._replacing_untrusted(puts)
        writes = [*map(self._write, range(len(puts)), puts, values)]
        for at in fresh:  # none of the restrictions that it replaces is to be kept
            writes[at] = writes[at]._replace(replaces=None)
        batch = ItemWrites(items, [each.item for each in puts], writes)
        history = GraphHistory(tx, items.name)
        was_said = items.is_transcript and not any(self._present.values())
        if len(puts) > _MANY and not was_said:
            history.look_for_deletions({write.tenant for write in writes})
        writer = history.writer(was_said=was_said)
        for at, shared in self._hidden_shared(puts) if writer.untrusted == "zone" else ():
            writes[at] = writes[at]._replace(present_texts=[repr(shared.value)])
        check_write(writer, batch)
        checked = [put.item._replace(value=w.content) for put, w in zip(puts, writes, strict=True)]
        new = [at for at, item in enumerate(checked) if self._present[item.ref] is None]
        new = [at for at in new if at not in batch.flags and not puts[at].flags]
        if new and not self._is_held_up([(checked[at], batch.found(at)) for at in new]):
            for at in new:
                added = self.fetched.ours.added(self._places[checked[at].ref])
                written = items.restrictions(batch.found(at))
                built_on = (
                    self._built_on(checked[at], puts[at]) if written or puts[at].copies else []
                )
                self._new.append(NewItem(checked[at], added._replace(written=written), built_on))
        proposed = []
        for at in sorted(set(range(len(puts))).difference(new if self._new else ())):
            put = puts[at]
            proposed.append(proposal := self._proposal(checked[at], put.changes, values[at]))
            proposal.flags.update(batch.flags[at], put.flags)
            proposal.replaces_untrusted, proposal.restores = at in fresh, put.restores
            proposal.built_on = self._built_on(checked[at], put)
        outcome = self._conclude(requests.decide(tx, proposed, marker))
        if self._new and writer.untrusted and UNTRUSTED_ZONE not in writer.context.trust_zone:
            notice = {"code": ZONED, "message": f"stored in the trust zone {UNTRUSTED_ZONE!r}"}
            return outcome._replace(diagnostics=[*outcome.diagnostics, notice])
        return outcome

    def copy(self, source: Ref, target: Ref, flags: Collection[str]) -> Outcome:
        """The copy gets the labels that we keep beside the source, even while it waits."""
        tx, places, whole = self._tx, self._places, self.fetched.whole(source)
        assert whole is not None  # the caller may read it
        if tx.store.read([RESTRICTION], self._items.name, tx.readable, [places[source][2]]):
            raise InvalidInput("a change of who may read it waits for a review; try again later")
        theirs, own = self.fetched.outlasting(source), self.fetched.ours.added(places[target])
        self.fetched.ours.set_added(places[target], Added(theirs.labels, theirs.tags | own.tags))
        return self.put([Put(Item(target, whole.value, whole.options), flags=flags, copies=source)])

    def restore(self, revision: Put, tags: frozenset[str], marker: str | None) -> Outcome:
        """An earlier revision comes back with the labels that had been added to it."""
        ours, place = self.fetched.ours, self._places[revision.item.ref]
        added = ours.added(place)
        if not self._tx.dry_run and not tags <= added.tags | added.labels:
            ours.set_added(place, added._replace(tags=added.tags | (tags - added.labels)), BY_HAND)
        return self.put([revision], marker)

    def delete(self, marker: str | None = None, flags: Collection[str] = ()) -> Outcome:
        proposed = [proposals.delete(self._tx, stored) for stored in self.fetched.stored()]
        for each in proposed:
            each.flags.update(flags)
        return self._conclude(requests.decide(self._tx, proposed, marker))

    def label(self, change: labelling.Change, marker: str | None) -> Outcome:
        tx = self._tx
        proposed = labelling.propose(tx, self._items.name, self.fetched.stored(), change)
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
                    problem = f"action {short(case.id)} is for content that has since changed"
                    raise Refusal("review_stale", f"{problem}; reject it, and ask for it again")
                return submitted.current(tx, action)
            item = planned.get(action["nodes"][0]) if action["nodes"] else None
            return submitted.current(tx, action, item)

        stored = self.fetched.stored()
        ids = tx.pseudonymize(each.node.id for each in stored)
        planned = dict(zip(ids, (each.record for each in stored), strict=True))
        return self._conclude(submitted.decide(tx, actions, reviews, marker, rebuild))

    def carry_out(
        self, decide: Callable[[Transaction, list[Stored]], Sequence[Decided]]
    ) -> Outcome:
        """For a step of an action that was reviewed as a whole. It calls off no deletion."""
        decided = decide(self._tx, self.fetched.stored())
        return applying.conclude(self._tx, decided, partial(self.fetched.commit, ()))

    def _replacing_untrusted(self, puts: Sequence[Put]) -> set[int]:
        whole = [at for at, put in enumerate(puts) if put.changes is None and not put.is_readable]
        places = {at: self._places[puts[at].item.ref][1:] for at in whole}
        found = origins.replaceable(self._tx, self._items.name, places.values())
        return {at for at in whole if places[at] in found and self._present[puts[at].item.ref]}

    def _hidden_shared(self, puts: Sequence[Put]) -> list[tuple[int, Item]]:
        """A tenant's item stands in for the shared one of its key, even if it is withheld."""
        refs = {at: put.item.ref for at, put in enumerate(puts)}
        bare = {at: Ref(ref.key) for at, ref in refs.items() if ref.tenant and not ref.namespace}
        shared = self._items.fetch([*bare.values()])
        return [(at, item) for at, ref in bare.items() if (item := shared[ref])]

    def _built_on(self, item: Item, put: Put) -> list[str]:
        keys = source_ids(self._items.node(item).sources)
        return self._items.ids(
            [*(item.ref._replace(key=k) for k in keys), *filter(None, [put.copies])]
        )

    def _write(self, at: int, put: Put, value: Any) -> Write:
        ref, is_edit = put.item.ref, put.changes is not None
        if not isinstance(value, dict):
            raise InvalidInput(f"must be a mapping, not {type(value).__name__}", "value")
        if (present := self._present[ref]) is None:
            return Write(at, ref.tenant or SHARED, value)
        whole = self.fetched.whole(ref)  # without one, this write waits for a review
        texts = [self._items.text(whole) if whole else repr(present.value)]
        if ref in self.fetched.returned.deleted:  # writing its text again would bring it back
            texts = []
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

    def _proposal(self, item: Item, changes: Content | None, given: Content) -> Proposal:
        tx, items, added = self._tx, self._items, self.fetched.outlasting(item.ref)
        record = items.record(item, added)
        if (present := self._present[item.ref]) is None:
            return proposals.add_item(tx, items.name, record)
        stored = proposals.stored_item(items.name, self.fetched.record(present))
        # Of the request alone, or equal ids would confirm a guess at what is there.
        request = given if changes is None else records.plain(changes, "value")
        edit = tx.release.key.content_digest(request)
        proposal = proposals.refresh(tx, stored, record, renew=False, edit=edit)
        proposal.restrictions = ()
        if whole := self.fetched.whole(item.ref):
            old, new = (items.node(each, added) for each in (whole, item))
            proposal.restrictions = proposals.new_restrictions(old, new)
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
        states = [case.present and case.present.get("item", "")]
        if kind in ("add", "refresh"):  # a writer may have died just after it had made the change
            states.append(
                (case.content["nodes"][0] if kind == "add" else case.content).get("item", "")
            )
        digest = self._tx.release.key.content_digest
        return digest(present and self._items.present_record(present)["item"]) in map(
            digest, states
        )

    def _conclude(self, decided: Sequence[Decided]) -> Outcome:
        tx = self._tx
        outcome = applying.conclude(tx, decided, partial(self.fetched.commit, self._new))
        applied = [each.proposal for each in decided if each.proposal.id in outcome.data["applied"]]
        # An overwrite withdraws its writer's own deletion of the item, which would hide it.
        self._withdraw(self._deletions([each for each in applied if each.kind == "refresh"]))
        by_tenant: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for item, _, parents in self._new:
            by_tenant[item.ref.tenant or SHARED][self._places[item.ref][2]] = parents
        for tenant, ids in by_tenant.items():
            keys = {id: tx.about["keys"][id] for id in ids if id in tx.about.get("keys", ())}
            facts = {"nodes": tx.pseudonymize(ids)} | ({"keys": keys} if keys else {})
            built_on = {id: parents for id, parents in ids.items() if parents}
            was_said = self._items.is_transcript
            written = origins.facts(tx, tx.origin, built_on=built_on, is_transcript=was_said)
            tx.remember(self._items.name, tenant, "add", **facts, **written)
            outcome.data["created"] += ids
            outcome.details.setdefault("created", []).extend(facts["nodes"])
        return outcome

    def _deletions(self, proposed: Sequence[Proposal]) -> set[str]:
        """The actions that wait to delete their items."""
        wanted = {each.before[0].row[2:4] for each in proposed}
        tenants, ids = {tenant for tenant, _ in wanted}, {id for _, id in wanted}
        found = pending.deletions(self._tx, self._items.name, [*tenants], ids)
        holders = {id for address in wanted & found.keys() for id in found[address]}
        return {id for id in holders if not is_undo(id)}

    def _withdraw(self, ids: Collection[str]) -> None:
        for case in ledger.cases(self._tx, [OPEN], ids):
            ledger.close(self._tx, case, WITHDRAWN)
            self._tx.about.setdefault("withdrawn", []).append(case.id)
