"""The operations of a stored graph, on a backend."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, BinaryIO

from phase_memory.changes import inspection, labelling, planning, proposals, submitted
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.langgraph import item_path, read_path
from phase_memory.formats.layout import Layout
from phase_memory.guard.changing import Change, Changing, Present, Put, change_items, ref_of
from phase_memory.guard.fetched import Fetched
from phase_memory.guard.items import Items
from phase_memory.guard.listing import Listing
from phase_memory.guard.reading import Verdict
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput, NotFound, Refusal, StoreError
from phase_memory.model.node import Record
from phase_memory.model.review import Action, short
from phase_memory.pipeline.run import OperationContext
from phase_memory.pipeline.storage import Storage
from phase_memory.policy.read import ALLOWED, INVALID, OUT_OF_SCOPE, UNRESOLVED_SOURCE
from phase_memory.ports import Item, MemoryBackend, Ref
from phase_memory.recall.activation import Budget, activate
from phase_memory.recall.browse import Page, browse
from phase_memory.recall.diagnostics import with_notices
from phase_memory.recall.export import export
from phase_memory.recall.index import GraphIndex
from phase_memory.recall.receipt import summarize
from phase_memory.recall.view import View
from phase_memory.store import ledger, nodes
from phase_memory.store.item_records import ItemRecords, earlier_values
from phase_memory.store.rows import EVENT, META, SHARED, body_of
from phase_memory.store.transaction import Transaction

_ONLY_EXPIRY = {
    "code": "not_planned",
    "message": "a backend's items have no phases and are never merged, so only expiry is planned",
}


class BackendGraph:
    """Serves one operation. An item is named by its key, its path or its id."""

    def __init__(self, backend: MemoryBackend, storage: Storage, ctx: OperationContext) -> None:
        self._items = Items(backend, ctx.reader.layout, ctx.release.key)
        self._storage, self.ctx, self._name = storage, ctx, self._items.name
        self._tx = storage.tx(ctx)
        self._listing = Listing(self._items, ctx, self._tx)
        self._started = self._tx.store.read([META], ids=["position"])

    def activate(self, budget: Budget) -> Outcome:
        ctx, profile, index = self.ctx, self._tx.profile(self._name), self._listing.index()
        budget = budget.or_else(profile.max_items, profile.max_tokens)
        outcome = activate(View(index, ctx.reader), ctx.release, budget, ctx.now)
        refs = dict(zip(index.ids.to_list(), (i.ref for i in self._listing.all()), strict=True))
        self._name_in_receipt(outcome, [refs[node["id"]] for node in outcome.data["selected"]])
        return self._with_problems(outcome)

    def browse(self, page: Page) -> Outcome:
        view = View(self._listing.index(), self.ctx.reader)
        outcome, shown = browse(view, self.ctx.release, page, self.ctx.now)
        self._name_in_receipt(outcome, [self._listing.all()[at].ref for at in shown])
        return self._with_problems(outcome)

    def index_under(self, layout: Layout) -> GraphIndex:
        """The same items, as another config would read them."""
        return self._listing.under(layout).index()

    def export(self, stream: BinaryIO | None) -> Outcome:
        index = self._listing.index()
        if not self._tx.raw:
            outcome = export(View(index, self.ctx.reader), self.ctx.release, stream)
        elif index.unreadable:  # a backup that quietly lacked them would be no backup
            problem = self._listing.reading.problems()[0]["message"]
            raise InvalidInput(f"{len(index.unreadable):,} items cannot be exported; {problem}")
        else:
            records = [*map(index.record, range(len(index.ids)))]
            summary = summarize({ALLOWED: len(records)}) | {"edges_kept": 0, "scrubbed": {}}
            outcome = Outcome(
                summary | ({} if stream else {"nodes": records, "edges": []}), [], summary
            )
            if stream:
                stream.writelines(dump_json(record) + b"\n" for record in records)
        outcome.data.update({} if stream else {"id": self._name})
        return self._with_problems(outcome)

    def read(self, name: str, revision: int | None = None, *, gives_text: bool = True) -> Outcome:
        """An earlier revision shows only where both it and the present item may be read."""
        tx, reading = self._tx, self._listing.reading
        (present,) = self._find([name])
        ours, place = self._records(present)
        (now,) = (shown,) = reading.judge([present])
        if now.verdict == OUT_OF_SCOPE:
            raise NotFound("that item is not within this scope; check --tenant")
        number = ours.revision(place) if revision is None else revision
        if number != ours.revision(place) and (now.verdict == ALLOWED or tx.raw):
            shown = self._revision(present, number)
        (node,), (record,) = self._listing.as_nodes([shown.item], [shown.node])
        verdict = INVALID if not record else ALLOWED if tx.raw else shown.verdict
        record = nodes.shown(tx, record, node, verdict)
        origin = ours.origin(place)
        facts = {"revision": number, "inactive": now.inactive}
        facts["origin"] = origin and origin.to_dict()
        outcome = inspection.node_read(tx, node.id, record, verdict, facts, gives_text)
        self._name_in_receipt(outcome, [present.ref] * len(outcome.details["selected"]))
        return self._with_problems(outcome)

    def explain(self, name: str) -> Outcome:
        outcome = self.read(name, gives_text=False)
        return inspection.explained(outcome, *self._tx.pseudonymize([outcome.data["node"]["id"]]))

    def events(self, name: str | None) -> Outcome:
        """A deleted item is found too. Only those that still exist are shown by their names."""
        tx, ids = self._tx, []
        if name is not None:
            namespace, key = read_path(name)
            ids = tx.pseudonymize([name, self._items.id(Ref(key, None, namespace))])
        digest = name and tx.release.key.opaque_id(name)
        events = [
            event
            for event in inspection.history(tx, self._name)
            if name is None
            or digest in event.get("keys", {}).values()
            or not set(ids).isdisjoint(event["nodes"])
        ]
        names = {}
        with suppress(StoreError):  # a backend that cannot list leaves them as ids
            refs = [item.ref for item in self._listing.all()] if events else []
            paths = self._listing.paths(refs)
            names = dict(zip(tx.pseudonymize(self._items.ids(refs)), paths, strict=True))
        names = {id: names[id] for event in events for id in event["nodes"] if id in names}
        return Outcome({"events": events, "names": names}, [], {"events": len(events)})

    def diagnose(self) -> tuple[int, list[Diagnostic]]:
        """How many items were checked, and what is wrong with them."""
        judged = self._listing.reading.judge(self._listing.all())
        self._listing.as_nodes([each.item for each in judged], [each.node for each in judged])
        found = self._listing.reading.problems()
        orphans = [each.item.ref for each in judged if each.verdict & UNRESOLVED_SOURCE]
        for name in self._tx.pseudonymize(self._listing.names(orphans)):
            message = f"item {name!r} is withheld, as a source of it is unknown; delete or edit it"
            found.append({"code": "unresolved_source", "node_id": name, "message": message})
        (graph,) = self._tx.pseudonymize([self._name])
        if count := len(self._listing.reading.returned):
            problem = f"erased items that {graph!r} has again, as from a backup: {count:,}"
            remedy = "they are out of recall, and `doctor --accept-store` erases them again"
            found.append({"code": "erased_items_returned", "message": f"{problem}; {remedy}"})
        if not (self._tx.tenant or self._tx.all_tenants):
            message = f"only the shared items of {graph!r} were checked; give --all-tenants"
            found.append({"code": "partly_checked", "message": message})
        return len(judged), [{**each, "graph_id": graph} for each in found]

    def plan(self) -> Outcome:
        judged = self._listing.reading.judge(self._listing.own())
        withheld = sum(each.verdict not in (ALLOWED, OUT_OF_SCOPE) for each in judged)
        expired: Present = {
            each.item.ref: each.item
            for each in judged
            if each.verdict == ALLOWED and "expired" in each.inactive
            if "deletion_requested" not in each.inactive
        }

        def work(tx: Transaction) -> Outcome:
            # An expired item is out of recall already, which is all that archiving it would do.
            deletes = tx.profile(self._name).on_expiry == "delete"
            stored = Fetched(
                tx, self._items, self._undeleted(tx, expired) if deletes else {}
            ).stored()
            planned = [proposals.delete(tx, each) for each in stored]
            return planning.file_plan(tx, self._name, planned, withheld, [_ONLY_EXPIRY])

        return self._storage.change(work, self.ctx)

    def delete(self, name: str, review: bool, marker: str | None) -> Outcome:
        """If the item was deleted behind our back, this still erases our revisions of it."""
        last = None
        try:
            (item,) = self._find([name])
        except NotFound:
            if (last := self._last_revision(name)) is None:
                raise
            item = last

        def prepare(present: Present) -> Change:
            present[item.ref] = present[item.ref] or last
            return lambda change: change.delete(marker, ["requester"] if review else [])

        return change_items(self._storage, self._items, self.ctx, [item.ref], prepare)

    def refresh(
        self,
        name: str,
        text: str | None,
        fields: Record | None,
        restore: int | None,
        marker: str | None,
    ) -> Outcome:
        """Edit an item's text or the keys of its value, or put an earlier revision back."""
        (found,) = self._find([name])
        if (restore is None) == (text is None and not fields):
            raise InvalidInput("a backend's item is not renewed; give either an edit or a revision")

        def prepare(present: Present) -> Change:
            if (item := present[found.ref]) is None:
                raise NotFound("that item has just been deleted")
            (now,) = self._listing.reading.judge([item])
            if restore is None:
                changes = {
                    **(fields or {}),
                    **({} if text is None else {self._text_key(item): text}),
                }
                put = Put(item._replace(value=item.value | changes), not now.verdict, changes)
                return lambda change: change.put([put], marker)
            if now.verdict or (then := self._revision(item, restore)).verdict:
                raise Refusal("node_withheld", "that item or its revision is withheld")
            added = then.node.node_class.tags - self._items.node(then.item).node_class.tags
            return lambda change: change.restore(Put(then.item, restores=restore), added, marker)

        return change_items(self._storage, self._items, self.ctx, [found.ref], prepare)

    def label(
        self,
        names: Sequence[str],
        pattern: str | None,
        add: labelling.Labels,
        remove: labelling.Labels,
        marker: str | None,
    ) -> Outcome:
        """It changes only our records, and so takes no lock of an item."""
        change, found = labelling.read_change(self._tx, add, remove), self._find(names)
        if pattern is not None:
            own = self._listing.own()
            called = [(item.ref.key, item_path(item.ref.namespace, item.ref.key)) for item in own]
            meant = labelling.matching((name for each in called for name in each), pattern)
            found += (i for i, each in zip(own, called, strict=True) if not meant.isdisjoint(each))
        present: Present = {item.ref: item for item in found}
        return self._storage.change(
            lambda tx: Changing(tx, self._items, self._undeleted(tx, present)).label(
                change, marker
            ),
            self.ctx,
        )

    def apply(
        self, actions: Sequence[Action], reviews: submitted.Reviews, marker: str | None
    ) -> Outcome:
        refs, unfiled = [], []
        for action in actions:
            case = ledger.load(self._tx, action["id"], action["tenant"] or SHARED)
            if case and case.item:
                refs.append(ref_of(case))
            elif case:  # it is closed, and this says how
                submitted.current(self._tx, action)
            else:
                unfiled += action["nodes"][:1]
        try:
            refs += (item.ref for item in self._listing.find(unfiled))
        except NotFound:
            problem = f"the item of action {short(actions[0]['id'])} or of another one is gone"
            raise Refusal("review_stale", f"{problem}; make the plan again") from None
        refs = [*dict.fromkeys(refs)]
        return self._change(refs, lambda change: change.apply(actions, reviews, marker))

    def refuse(self, what: str) -> Outcome:
        (name,) = self._tx.pseudonymize([self._name])
        raise InvalidInput(f"{name!r} is a backend, {what}")

    def _find(self, names: Sequence[str]) -> list[Item]:
        found = self._listing.find(names)
        ids = self._items.ids([item.ref for item in found])
        self._tx.about.update(nodes=self._tx.pseudonymize(ids))
        self._tx.about.update({"subject_id": ids[0]} if len(ids) == 1 else {})
        return found

    def _change(self, refs: Sequence[Ref], change: Change) -> Outcome:
        def prepare(present: Present) -> Change:
            present.update({ref: None for ref, item in present.items() if item and item.ref != ref})
            return change

        return change_items(self._storage, self._items, self.ctx, refs, prepare)

    def _records(self, item: Item) -> tuple[ItemRecords, Any]:
        (place,) = self._items.places([item.ref]).values()
        return ItemRecords(self._tx, self._name, [place]), place

    def _revision(self, present: Item, number: int) -> Verdict:
        """It has the labels that had been added to it, as well as the present ones."""
        ours, place = self._records(present)
        if (kept := ours.earlier(place, number)) is None:
            problem = f"is not kept; this item is at revision {ours.revision(place)}"
            raise NotFound(f"that revision {problem}, and [writes] revisions_expire_after applies")
        (then,) = self._listing.reading.judge([Item(present.ref, kept["value"], kept["options"])])
        own = then.node.node_class
        labelled = own._replace(tags=own.tags.union(kept["added"]) - own.labels)
        verdict = then.verdict or self.ctx.reader.class_verdict(labelled)
        return then._replace(node=then.node._replace(node_class=labelled), verdict=verdict)

    def _last_revision(self, name: str) -> Item | None:
        for tenant, kept in earlier_values(self._tx, self._name):
            ref = Ref(kept["key"], tenant or None, tuple(kept["namespace"]))
            if name in (ref.key, item_path(ref.namespace, ref.key), self._items.id(ref)):
                return Item(ref, kept["value"], kept["options"])
        return None

    def _undeleted(self, tx: Transaction, listed: Present) -> Present:
        """Without those that were deleted since the listing, whose text no case may get back."""
        if tx.store.read([META], ids=["position"]) == self._started:
            return listed
        since = body_of(self._started[0]) if self._started else 0
        rows = tx.store.read([EVENT], self._name, tx.readable)
        events = (body_of(row) for row in rows if row.position >= since)
        gone = {id for event in events if event["kind"] == "delete" for id in event["nodes"]}
        ids = tx.pseudonymize(self._items.ids([*listed]))
        return {ref: listed[ref] for ref, id in zip(listed, ids, strict=True) if id not in gone}

    def _text_key(self, item: Item) -> str:
        text = self._items.text(item)
        for key in (key for key, value in item.value.items() if value is text):
            return key
        raise InvalidInput("this item's text is its whole value; give the keys to change as fields")

    def _name_in_receipt(self, outcome: Outcome, refs: Sequence[Ref]) -> None:
        """The log knows an item by its id, whichever way it went out."""
        ids = self._items.ids(refs)
        for entry, id in zip(outcome.details["selected"], self._tx.pseudonymize(ids), strict=True):
            entry["id"] = id
        outcome.details["keys"] = self._items.key_digests(dict(zip(refs, ids, strict=True)))

    def _with_problems(self, outcome: Outcome) -> Outcome:
        problems = self._listing.reading.problems()
        return outcome._replace(diagnostics=with_notices(outcome.diagnostics, problems))
