"""Writing to a wrapped system: its items as nodes, so that they go through the door for actions."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from phase_memory.changes import proposals, requests, submitted
from phase_memory.formats.fields import preferred
from phase_memory.formats.values import read_phase, write_time
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import DEFAULT_PHASE, NodeClass, Record
from phase_memory.policy import review as approval
from phase_memory.policy import write
from phase_memory.recall.screen import Screen
from phase_memory.recall.wrapped import Item, Terms, Wrapped, read_terms
from phase_memory.store import ledger, pending, records
from phase_memory.store.ledger import Case
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import CASE, EVERY_GRAPH, HOLD, RESTRICTION, SHARED, Store, body_of
from phase_memory.store.transaction import Transaction

Revise = Callable[[Item | None], Item | None]
"""From the item that is there, the one that should be. None stands for no item."""

_UNREADABLE = "unreadable policy"
"""The zone of an item whose policy is invalid. No reader has it, so a change needs a review."""


class _Slot:
    """One address of the wrapped system, as an `OutsideStore`."""

    def __init__(self, tx: Transaction, wrapped: Wrapped, address: Item) -> None:
        self.name = wrapped.name
        self._tx, self._wrapped = tx, wrapped
        self.present = wrapped.fetch(address)
        if "key" in address:
            key = tx.release.key
            tx.about["keys"] = {wrapped.id(address, key): key.opaque_id(address["key"])}

    def fetch(self, tenant: str | None, id: str) -> Record | None:
        if self.present is None:
            return None
        try:
            return self.as_node(self.present)
        except InvalidInput:
            owner = self._wrapped.owner(self.present)
            item = self.present | {"value": repr(self.present["value"])}
            return self._node(
                item, item["value"], Terms(NodeClass(frozenset(), _UNREADABLE, owner))
            )

    def replace(self, tenant: str | None, id: str, record: Record | None) -> Sequence[str]:
        if record is not None:
            return self._wrapped.put(records.plain(record["item"], "item"))
        assert self.present is not None
        return self._wrapped.delete(self.present)

    def terms(self, item: Item) -> Terms:
        found = self._wrapped.fields(item, self._tx.layout)
        return read_terms(found, self._wrapped.owner(item))

    def as_node(self, item: Item) -> dict[str, Any]:
        item = records.plain(item, "item")
        found = self._wrapped.fields(item, self._tx.layout)
        terms = read_terms(found, self._wrapped.owner(item))
        # Only `[fields]` can make a phase of theirs one of ours.
        phase = preferred(found, "phase", read_phase, DEFAULT_PHASE)
        return self._node(item, self._wrapped.text(item["value"]), terms) | {"phase": phase}

    def _node(self, item: Item, text: str, terms: Terms) -> dict[str, Any]:
        key = self._tx.release.key
        # Our store cannot resolve these, so a change to a derived item always needs a review.
        sources = [[id, [each.to_dict() for each in saved]] for id, saved in terms.sources]
        stated = {
            **terms.node_class.to_dict(),
            "derived_from": [*map(key.content_digest, sources)],
            "expires_at": terms.expires_at and write_time(terms.expires_at),
        }
        node = {"id": self._wrapped.id(item, key), "text": text, "item": item}
        return node | {field: value for field, value in stated.items() if value}


def change(
    tx: Transaction, wrapped: Wrapped, address: Item, revise: Revise, triggers: Collection[str]
) -> Outcome:
    """Add, overwrite or delete. Another tenant's item counts as absent."""
    tx.outside = slot = _Slot(tx, wrapped, address)
    context, id = tx.request.context, wrapped.id(address, tx.release.key)
    rows = tx.store.read([RESTRICTION], wrapped.name, tx.readable)
    waiting_restrictions = pending.restrictions(rows)
    reader = tx.reader, tx.release, context, tx.now
    screen = Screen(wrapped, tx.layout, *reader, (), waiting_restrictions)
    stored = None
    if (record := slot.fetch(None, id)) and screen.reaches(record.get("tenant")):
        tenant = record.get("tenant", SHARED)
        tx.verify_writable(tenant, tx.name(id))
        stored = proposals.fetch_outside(tx, tenant, id)
    present = slot.present if stored else None
    shown = screen.show([present], expired=True) if present else []
    if (item := revise(shown[0].item | {"value": shown[0].value} if shown else present)) is None:
        if stored is None:
            return Outcome({"pending": [], "receipts": []}, [], {})
        return requests.submit(tx, proposals.delete(tx, stored))

    value = records.plain(item["value"], "value")
    # What was asked for, apart from what is there: or equal ids would confirm a guess at that.
    asked = records.plain((revise(item | {"value": {}}) or item)["value"], "value")
    if present and shown:
        value = requests.unscrubbed(tx, value, records.plain(present["value"], "value"))
    elif not tx.scrubs_writes:
        write.verify_new(asked)
    found = wrapped.fields(item | {"value": value}, tx.layout)
    old = None
    with suppress(InvalidInput):  # it cannot be read, and so this write waits for a review
        if present:
            was = wrapped.fields(present, tx.layout)
            old = read_terms(was, wrapped.owner(present))
            value |= records.plain(write.omitted(was, found, value, tx.now), "value")
    item = item | {"value": value}
    terms = slot.terms(item)
    if tx.scrubs_writes:
        found = wrapped.fields(item, tx.layout)
        item["value"] = write.scrub_all_but_restrictions(value, found, tx.release)
        # A tag may be scrubbed, as any other text is.
        if slot.terms(item).basic() != terms.basic():
            raise InvalidInput(
                "has a restriction that scrubbing would change; state it as a key of its own"
            )
    node = slot.as_node(item)
    if stored is None:
        return requests.submit(tx, proposals.add_outside(tx, node))
    edit = tx.release.key.content_digest(asked)
    proposal = proposals.refresh(tx, stored, node, renew=False, edit=edit)
    proposal.triggers.update(triggers)
    proposal.restrictions = proposals.new_restrictions(old, terms) if old else ()
    # Otherwise any small edit would call off the deletion that a text is waiting for.
    texts = {records.comparable(each["text"]) for each in (node, stored.record)}
    if len(texts) == 1 and _deletions(tx, stored):
        proposal.triggers.add("deleted_content")
    return _submit(tx, proposal)


def approved_cases(store: Store, name: str, tenants: list[str] | None) -> list[Case]:
    """The open ones with an unused approval. Whether that counts is decided under the lock."""
    rows = store.read([CASE], EVERY_GRAPH, tenants, None, {*ledger.STATES} - {ledger.OPEN})
    return [
        case
        for case in (Case(**body_of(row)) for row in rows if row.group == ledger.OPEN)
        if case.action["graph_id"] == name and "outside" in case.action["parameters"]
        if any(each["approved"] and each["review_id"] not in case.used for each in case.reviews)
    ]


def carry_out(tx: Transaction, wrapped: Wrapped, action: proposals.Action) -> Outcome:
    """Apply an approved action. One whose item has changed since is withdrawn."""
    nothing: dict[str, Any] = {"applied": [], "receipts": []}
    case = ledger.load(tx, action["id"], action["tenant"] or SHARED)
    if not case or case.state != ledger.OPEN or approval.standing(tx, case) != "approved":
        return Outcome(nothing, [], {})
    tx.outside = _Slot(tx, wrapped, (case.present or case.content["nodes"][0])["item"])
    try:
        proposal = submitted.current(tx, action)
    except Refusal as refusal:
        if refusal.code != "review_stale":
            raise
        ledger.close(tx, case, ledger.WITHDRAWN)
        return Outcome(nothing, [], {"withdrawn": [case.id]})
    return _submit(tx, proposal)


def waiting(tx: Transaction, name: str) -> tuple[set[tuple[str, str]], pending.Restrictions]:
    """The items that wait for their deletion, and the restrictions that wait for a review."""
    rows = tx.store.read([HOLD, RESTRICTION], name, tx.readable)
    return {row[2:4] for row in rows if row.shelf == HOLD}, pending.restrictions(rows)


def _submit(tx: Transaction, proposal: proposals.Proposal) -> Outcome:
    """An overwrite withdraws its writer's own deletion of the item, which would hide it."""
    outcome = requests.submit(tx, proposal)
    if outcome.data["applied"] and proposal.kind == "refresh":
        for id in _deletions(tx, proposal.before[0]):
            if case := ledger.load(tx, id, proposal.tenant):
                ledger.close(tx, case, ledger.WITHDRAWN)
                tx.about.setdefault("withdrawn", []).append(id)
    return outcome


def _deletions(tx: Transaction, stored: Stored) -> list[str]:
    _, graph, tenant, id = stored.row[:4]
    return sorted(pending.deletions(tx, graph, [tenant], [id])[tenant, id])
