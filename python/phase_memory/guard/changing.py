"""One change to a backend's item. It is an action with the same checks and ledger as any."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from phase_memory.changes import applying, proposals, requests, submitted
from phase_memory.changes.proposals import Proposal
from phase_memory.formats.layout import Found
from phase_memory.formats.values import comparable
from phase_memory.guard.items import Items, from_record
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.review import OPEN, WITHDRAWN, Case
from phase_memory.policy import review
from phase_memory.policy.write import Content, Write
from phase_memory.ports import Item, Ref
from phase_memory.store import ledger, pending, records
from phase_memory.store.rows import SHARED
from phase_memory.store.transaction import Transaction


class _ItemWrite(requests.OneWrite):
    """The checks see an item's value, and read it as its backend's items are read."""

    def __init__(self, items: Items, item: Item, write: Write) -> None:
        super().__init__(write)
        self._items, self._item = items, item

    def fields(self, content: Content) -> Found:
        return self._items.fields(self._item._replace(value=content))

    def text(self, content: Content) -> str:
        return self._items.text(self._item._replace(value=content))

    def id_values(self, content: Content) -> list[Any]:
        return []


def put(
    tx: Transaction,
    items: Items,
    item: Item,
    present: Item | None,
    is_readable: bool,
    changes: Content | None = None,
    flags: Collection[str] = (),
) -> Outcome:
    """With `changes`, `item` is what was there with those made to it."""
    _note_key(tx, items, item.ref)
    value, tenant = records.plain(item.value, "value"), item.ref.tenant or SHARED
    was = old = None
    if present:
        was = items.present_record(present)
        with suppress(InvalidInput):  # it cannot be read, and so this write waits for a review
            old = items.node(present._replace(value=records.plain(present.value, "value")))
    write = Write(0, tenant, value, is_readable=is_readable, is_edit=changes is not None)
    if was:
        replaces = was["item"]["value"] if old else None
        write = write._replace(replaces=replaces, present_texts=[was["text"]])
    batch = _ItemWrite(items, item, write)
    item = item._replace(value=batch.checked(tx, items.name))
    record = items.record(item)
    if was is None:
        proposal = proposals.add_item(tx, items.name, record)
    else:
        stored = proposals.stored_item(items.name, was)
        # Of the request alone, or equal ids would confirm a guess at what is there.
        edit = tx.release.key.content_digest(
            value if changes is None else records.plain(changes, "value")
        )
        proposal = proposals.refresh(tx, stored, record, renew=False, edit=edit)
        proposal.restrictions = proposals.new_restrictions(old, items.node(item)) if old else ()
        proposal.flags.update(flags)
        # Otherwise any small edit would call off the deletion that a text is waiting for.
        if comparable(record["text"]) == comparable(was["text"]) and _deletions(tx, proposal):
            proposal.flags.add("deleted_content")
    proposal.flags |= batch.flags
    return _submit(tx, proposal, partial(items.backend.put, [item]))


def delete(tx: Transaction, items: Items, ref: Ref, present: Item | None) -> Outcome:
    _note_key(tx, items, ref)
    if present is None:
        return applying.conclude(tx, [])
    stored = proposals.stored_item(items.name, items.present_record(present))
    return _submit(tx, proposals.delete(tx, stored), partial(items.backend.delete, [present]))


def ref_of(case: Case) -> Ref:
    record = case.present or case.content["nodes"][0]
    return from_record(record).ref if "item" in record else Ref(record["id"], case.action["tenant"])


def apply(tx: Transaction, items: Items, approved: Case, present: Item | None) -> Outcome:
    """An action whose item has changed since it was asked for is withdrawn."""
    case = ledger.load(tx, approved.id, approved.tenant)
    if not case or case.state != OPEN or review.status(case, tx.review_context) != "approved":
        return applying.conclude(tx, [])
    _note_key(tx, items, ref_of(case))
    then = case.present and case.present.get("item", "")
    now = present and items.present_record(present)["item"]
    if tx.release.key.content_digest(then) != tx.release.key.content_digest(now):
        ledger.close(tx, case, WITHDRAWN)
        tx.about["withdrawn"] = [case.id]
        return applying.conclude(tx, [])
    proposal = submitted.current(tx, case.action)
    if present and not proposal.after:
        return _submit(tx, proposal, partial(items.backend.delete, [present]))
    item = from_record(dict(proposal.after[0]))
    return _submit(tx, proposal, partial(items.backend.put, [item]))


def _submit(tx: Transaction, proposal: Proposal, call: Callable[[], Sequence[str]]) -> Outcome:
    """An overwrite withdraws its writer's own deletion of the item, which would hide it."""
    proposal.call_backend = call
    outcome = requests.submit(tx, proposal)
    if outcome.data["applied"] and proposal.kind == "refresh":
        for case in ledger.cases(tx, [OPEN], _deletions(tx, proposal)):
            ledger.close(tx, case, WITHDRAWN)
            tx.about.setdefault("withdrawn", []).append(case.id)
    return outcome


def _deletions(tx: Transaction, proposal: Proposal) -> set[str]:
    _, graph, tenant, id = proposal.before[0].row[:4]
    return pending.deletions(tx, graph, [tenant], [id])[tenant, id]


def _note_key(tx: Transaction, items: Items, ref: Ref) -> None:
    """So that `audit trace` finds the item by its own key."""
    if ref.namespace:
        tx.about["keys"] = {items.id(ref): tx.release.key.opaque_id(ref.key)}
