"""Writing to a wrapped system: its items as nodes, so that they go through the door for actions."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from phase_memory.formats.fields import preferred
from phase_memory.formats.values import read_phase, write_time
from phase_memory.lifecycle.actions import approval, given, ledger, proposals, requests
from phase_memory.lifecycle.actions.ledger import Case
from phase_memory.lifecycle.actions.writing_back import with_originals
from phase_memory.lifecycle.stored import pending, placeholders, records, restrictions
from phase_memory.lifecycle.stored.nodes import Stored
from phase_memory.lifecycle.stored.session import Session
from phase_memory.lifecycle.stored.shelves import (
    CASE,
    EVERY_GRAPH,
    HOLD,
    RESTRICTION,
    SHARED,
    Store,
    body_of,
)
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import DEFAULT_PHASE, NodeClass, Record
from phase_memory.recall.screen import Screen
from phase_memory.recall.wrapped import Item, Terms, Wrapped, read_terms

Revise = Callable[[Item | None], Item | None]
"""From the item that is there, the one that should be. None stands for no item."""

_UNREADABLE = "unreadable policy"
"""The zone of an item whose policy is invalid. No reader has it, so a change needs a review."""


class _Slot:
    """One address of the wrapped system, as an `OutsideStore`."""

    def __init__(self, session: Session, wrapped: Wrapped, address: Item) -> None:
        self.name = wrapped.name
        self._session, self._wrapped = session, wrapped
        self.present = wrapped.fetch(address)
        if "key" in address:
            key = session.outlet.key
            session.about["keys"] = {wrapped.id(address, key): key.opaque_id(address["key"])}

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
        found = self._wrapped.fields(item, self._session.layout)
        return read_terms(found, self._wrapped.owner(item))

    def as_node(self, item: Item) -> dict[str, Any]:
        item = records.plain(item, "item")
        found = self._wrapped.fields(item, self._session.layout)
        terms = read_terms(found, self._wrapped.owner(item))
        # Only `[fields]` can make a phase of theirs one of ours.
        phase = preferred(found, "phase", read_phase, DEFAULT_PHASE)
        return self._node(item, self._wrapped.text(item["value"]), terms) | {"phase": phase}

    def _node(self, item: Item, text: str, terms: Terms) -> dict[str, Any]:
        key = self._session.outlet.key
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
    session: Session, wrapped: Wrapped, address: Item, revise: Revise, triggers: Collection[str]
) -> Outcome:
    """Add, overwrite or delete. Another tenant's item counts as absent."""
    session.outside = slot = _Slot(session, wrapped, address)
    context, id = session.request.context, wrapped.id(address, session.outlet.key)
    rows = session.store.read([RESTRICTION], wrapped.name, session.readable)
    waiting_restrictions = pending.restrictions(rows)
    reader = session.rule, session.outlet, context, session.now
    screen = Screen(wrapped, session.layout, *reader, (), waiting_restrictions)
    stored = None
    if (record := slot.fetch(None, id)) and screen.reaches(record.get("tenant")):
        tenant = record.get("tenant", SHARED)
        session.verify_writable(tenant, session.name(id))
        stored = proposals.fetch_outside(session, tenant, id)
    present = slot.present if stored else None
    shown = screen.show([present], expired=True) if present else []
    if (item := revise(shown[0].item | {"value": shown[0].value} if shown else present)) is None:
        if stored is None:
            return Outcome({"pending": [], "receipts": []}, [], {})
        return requests.submit(session, proposals.delete(session, stored))

    value = records.plain(item["value"], "value")
    # What was asked for, apart from what is there: or equal ids would confirm a guess at that.
    asked = records.plain((revise(item | {"value": {}}) or item)["value"], "value")
    if present and shown:
        value = with_originals(value, records.plain(present["value"], "value"), session.outlet)
    elif not session.scrubs_writes:
        placeholders.verify_new(asked)
    found = wrapped.fields(item | {"value": value}, session.layout)
    old = None
    with suppress(InvalidInput):  # it cannot be read, and so this write waits for a review
        if present:
            was = wrapped.fields(present, session.layout)
            old = read_terms(was, wrapped.owner(present))
            value |= records.plain(restrictions.omitted(was, found, value, session.now), "value")
    item = item | {"value": value}
    terms = slot.terms(item)
    if session.scrubs_writes:
        found = wrapped.fields(item, session.layout)
        item["value"] = restrictions.scrub_all_but_restrictions(value, found, session.outlet)
        # A tag may be scrubbed, as any other text is.
        if slot.terms(item).basic() != terms.basic():
            raise InvalidInput(
                "has a restriction that scrubbing would change; state it as a key of its own"
            )
    node = slot.as_node(item)
    if stored is None:
        return requests.submit(session, proposals.add_outside(session, node))
    edit = session.outlet.key.content_digest(asked)
    proposal = proposals.refresh(session, stored, node, renew=False, edit=edit)
    proposal.triggers.update(triggers)
    proposal.restrictions = proposals.new_restrictions(old, terms) if old else ()
    # Otherwise any small edit would call off the deletion that a text is waiting for.
    texts = {records.comparable(each["text"]) for each in (node, stored.record)}
    if len(texts) == 1 and _deletions(session, stored):
        proposal.triggers.add("deleted_content")
    return _submit(session, proposal)


def approved_cases(store: Store, name: str, tenants: list[str] | None) -> list[Case]:
    """The open ones with an unused approval. Whether that counts is decided under the lock."""
    rows = store.read([CASE], EVERY_GRAPH, tenants, None, {*ledger.STATES} - {ledger.OPEN})
    return [
        case
        for case in (Case(**body_of(row)) for row in rows if row.group == ledger.OPEN)
        if case.action["graph_id"] == name and "outside" in case.action["parameters"]
        if any(each["approved"] and each["review_id"] not in case.used for each in case.reviews)
    ]


def carry_out(session: Session, wrapped: Wrapped, action: proposals.Action) -> Outcome:
    """Apply an approved action. One whose item has changed since is withdrawn."""
    nothing: dict[str, Any] = {"applied": [], "receipts": []}
    case = ledger.load(session, action["id"], action["tenant"] or SHARED)
    if not case or case.state != ledger.OPEN or approval.standing(session, case) != "approved":
        return Outcome(nothing, [], {})
    session.outside = _Slot(session, wrapped, (case.present or case.content["nodes"][0])["item"])
    try:
        proposal = given.current(session, action)
    except Refusal as refusal:
        if refusal.code != "review_stale":
            raise
        ledger.close(session, case, ledger.WITHDRAWN)
        return Outcome(nothing, [], {"withdrawn": [case.id]})
    return _submit(session, proposal)


def waiting(session: Session, name: str) -> tuple[set[tuple[str, str]], pending.Restrictions]:
    """The items that wait for their deletion, and the restrictions that wait for a review."""
    rows = session.store.read([HOLD, RESTRICTION], name, session.readable)
    return {row[2:4] for row in rows if row.shelf == HOLD}, pending.restrictions(rows)


def _submit(session: Session, proposal: proposals.Proposal) -> Outcome:
    """An overwrite withdraws its writer's own deletion of the item, which would hide it."""
    outcome = requests.submit(session, proposal)
    if outcome.data["applied"] and proposal.kind == "refresh":
        for id in _deletions(session, proposal.before[0]):
            if case := ledger.load(session, id, proposal.tenant):
                ledger.close(session, case, ledger.WITHDRAWN)
                session.about.setdefault("withdrawn", []).append(id)
    return outcome


def _deletions(session: Session, stored: Stored) -> list[str]:
    _, graph, tenant, id = stored.row[:4]
    return sorted(pending.deletions(session, graph, [tenant], [id])[tenant, id])
