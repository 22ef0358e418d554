"""From what a caller asks for to a proposal, and from that to its outcome."""

from collections.abc import Iterable
from typing import Any

from phase_memory.formats import values
from phase_memory.lifecycle.actions import applying, proposals
from phase_memory.lifecycle.actions.proposals import Proposal
from phase_memory.lifecycle.actions.writing_back import with_originals
from phase_memory.lifecycle.stored import nodes, placeholders, records, restrictions
from phase_memory.lifecycle.stored.nodes import Stored
from phase_memory.lifecycle.stored.session import Session, near
from phase_memory.lifecycle.stored.shelves import SHARED
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import Record


def submit(session: Session, proposal: Proposal, marker: str | None = None) -> Outcome:
    """Apply it if it may be, and otherwise leave it pending. A rejection stands."""
    applying.describe(session, [proposal.action])
    ruling = applying.decide(session, proposal, marker=marker, requested=True)
    # A rejection that erased the proposed text can be lifted only once that is in the ledger again.
    refiled = proposal.content is not None and not ruling.case.position
    rejected = ruling.waits and ruling.waits.code == "review_rejected" and not refiled
    if ruling.waits and (marker is not None or rejected):
        raise ruling.waits
    return applying.conclude(session, [ruling])


def target(session: Session, graph: str, id: Any, *, readable: bool = False) -> Stored:
    id = values.read_field(values.read_name, id, "node_id")
    session.about.setdefault("nodes", []).extend(session.safe([id]))
    if session.outside:
        return proposals.fetch_outside(session, session.tenant, id)
    stored = nodes.find(session, graph, id)
    if readable and any(nodes.verdicts(session, graph, [stored.node])):
        raise Refusal("node_withheld", f"{session.name(id)} is withheld; `explain` says why")
    return stored


def compact(session: Session, graph: str, ids: Iterable[str], summary: str | None) -> Proposal:
    sources = [target(session, graph, id, readable=True) for id in values.read_list(ids)]
    if summary is not None:
        if not values.read_field(values.read_string, summary, "summary").strip():
            raise InvalidInput("is empty; give a text, or None to merge the texts", field="summary")
        if session.scrubs_writes:
            summary = session.outlet.strict.scrub([summary])[0][0]
        else:
            placeholders.verify_new({"summary": summary})
    return proposals.compact(session, sources, summary)


def refresh(
    session: Session, stored: Stored, text: str | None, fields: Record | None, restore: int | None
) -> Proposal:
    changes = records.plain({} if fields is None else fields, "fields")
    if "id" in changes and changes["id"] is None:
        raise InvalidInput("cannot be removed", field="id")
    if text is not None:
        changes["text"] = values.read_field(values.read_string, text, "text")
    if restore is None and not changes:
        return proposals.refresh(session, stored, None, renew=True)
    base = stored if restore is None else nodes.at_revision(session, stored, restore)
    # Otherwise an edit could bring a withheld revision's text under the present, looser class.
    if (
        changes
        and base is not stored
        and any(nodes.verdicts(session, stored.row.graph, [base.node]))
    ):
        raise Refusal(
            "node_withheld", "that revision is withheld; restore it without other changes"
        )
    record = records.edited(base.record, changes, session.layout)
    record = records.settled(record, stored.row.tenant, session.layout)
    if "derived_from" in changes and "source_classes" not in changes:
        record = records.restate(record, {"source_classes": None}, session.layout)
        record = with_source_classes(session, stored.row.graph, record)
    record, edit = replacement(session, base, record), [restore, changes]
    return proposals.refresh(
        session, stored, record, renew=True, edit=session.outlet.key.content_digest(edit)
    )


def overwrite(session: Session, stored: Stored, item: Record) -> Proposal:
    """A wrapped store's item is replaced whole."""
    tenant, id = stored.row[2:4]
    record = records.stored_node(records.plain(item, "item"), id, tenant, records.READER.layout)
    record = replacement(session, stored, with_omitted(session, stored, record))
    return proposals.refresh(session, stored, record, renew=False)


def with_omitted(session: Session, old: Stored, record: dict[str, Any]) -> dict[str, Any]:
    """A record that replaces another, with the restrictions that it does not mention."""
    was, found = map(records.READER.layout.find, (old.record, record))
    return record | restrictions.omitted(was, found, record, session.now)


def replacement(session: Session, old: Stored, record: dict[str, Any]) -> dict[str, Any]:
    if record != old.record:
        if any(nodes.verdicts(session, old.row.graph, [old.node])):
            placeholders.verify_no_new_placeholder(old.record, record)
            placeholders.verify_no_placeholder_in_new_text(old.record, record)
        else:
            record = with_originals(record, old.record, session.outlet)
    return records.without_secrets(record, session.outlet) if session.scrubs_writes else record


def with_source_classes(session: Session, graph: str, record: dict[str, Any]) -> dict[str, Any]:
    node = records.read_node(record)
    known = nodes.ancestors(session, graph, near(node.node_class.tenant or SHARED), [node])
    saved = nodes.source_classes(node, {each.row[2:4]: each.node for each in known})
    return record | {"source_classes": saved} if saved else record
