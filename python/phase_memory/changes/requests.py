"""From what a caller asks for to a proposal, and from that to its outcome."""

from collections.abc import Iterable
from typing import Any

from phase_memory.changes import applying, proposals
from phase_memory.changes.proposals import Proposal
from phase_memory.formats import values
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import Record
from phase_memory.policy import write
from phase_memory.redaction.placeholders import with_originals
from phase_memory.store import nodes, records
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import SHARED
from phase_memory.store.transaction import Transaction, near


def submit(tx: Transaction, proposal: Proposal, marker: str | None = None) -> Outcome:
    """Apply it if it may be, and otherwise leave it pending. A rejection stands."""
    applying.describe(tx, [proposal.action])
    ruling = applying.decide(tx, proposal, marker=marker, requested=True)
    # A rejection that erased the proposed text can be lifted only once that is in the ledger again.
    refiled = proposal.content is not None and not ruling.case.position
    rejected = ruling.waits and ruling.waits.code == "review_rejected" and not refiled
    if ruling.waits and (marker is not None or rejected):
        raise ruling.waits
    return applying.conclude(tx, [ruling])


def target(tx: Transaction, graph: str, id: Any, *, readable: bool = False) -> Stored:
    id = values.read_field(values.read_name, id, "node_id")
    tx.about.setdefault("nodes", []).extend(tx.pseudonymize([id]))
    if tx.outside:
        return proposals.fetch_outside(tx, tx.tenant, id)
    stored = nodes.find(tx, graph, id)
    if readable and any(nodes.verdicts(tx, graph, [stored.node])):
        raise Refusal("node_withheld", f"{tx.name(id)} is withheld; `explain` says why")
    return stored


def compact_request(
    tx: Transaction, graph: str, ids: Iterable[str], summary: str | None
) -> Proposal:
    sources = [target(tx, graph, id, readable=True) for id in values.read_list(ids)]
    if summary is not None:
        if not values.read_field(values.read_string, summary, "summary").strip():
            raise InvalidInput("is empty; give a text, or None to merge the texts", field="summary")
        if tx.scrubs_writes:
            summary = tx.release.strict.scrub([summary])[0][0]
        else:
            write.verify_new({"summary": summary})
    return proposals.compact(tx, sources, summary)


def refresh_request(
    tx: Transaction, stored: Stored, text: str | None, fields: Record | None, restore: int | None
) -> Proposal:
    changes = records.plain({} if fields is None else fields, "fields")
    if "id" in changes and changes["id"] is None:
        raise InvalidInput("cannot be removed", field="id")
    if text is not None:
        changes["text"] = values.read_field(values.read_string, text, "text")
    if restore is None and not changes:
        return proposals.refresh(tx, stored, None, renew=True)
    base = stored if restore is None else nodes.at_revision(tx, stored, restore)
    # Otherwise an edit could bring a withheld revision's text under the present, looser class.
    if changes and base is not stored and any(nodes.verdicts(tx, stored.row.graph, [base.node])):
        raise Refusal(
            "node_withheld", "that revision is withheld; restore it without other changes"
        )
    record = records.edited(base.record, changes, tx.layout)
    record = records.settled(record, stored.row.tenant, tx.layout)
    if "derived_from" in changes and "source_classes" not in changes:
        record = records.restate(record, {"source_classes": None}, tx.layout)
        record = with_source_classes(tx, stored.row.graph, record)
    record, edit = replacement(tx, base, record), [restore, changes]
    return proposals.refresh(
        tx, stored, record, renew=True, edit=tx.release.key.content_digest(edit)
    )


def overwrite(tx: Transaction, stored: Stored, item: Record) -> Proposal:
    """A wrapped store's item is replaced whole."""
    tenant, id = stored.row[2:4]
    record = records.stored_node(records.plain(item, "item"), id, tenant, records.PARSER.layout)
    record = replacement(tx, stored, with_omitted(tx, stored, record))
    return proposals.refresh(tx, stored, record, renew=False)


def with_omitted(tx: Transaction, old: Stored, record: dict[str, Any]) -> dict[str, Any]:
    """A record that replaces another, with the restrictions that it does not mention."""
    was, found = map(records.PARSER.layout.find, (old.record, record))
    return record | write.omitted(was, found, record, tx.now)


def unscrubbed(tx: Transaction, new: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """`new`, with the values back that its writer saw as placeholders in `old`."""
    release = tx.release.uncounted()
    new = with_originals(new, old, lambda values: release.scrub(values, str), release.scrubber)
    write.verify_no_new_placeholder(old, new)
    return new


def replacement(tx: Transaction, old: Stored, record: dict[str, Any]) -> dict[str, Any]:
    if record != old.record:
        if any(nodes.verdicts(tx, old.row.graph, [old.node])):
            write.verify_no_new_placeholder(old.record, record)
            write.verify_no_placeholder_in_new_text(old.record, record)
        else:
            record = unscrubbed(tx, record, old.record)
    return records.without_secrets(record, tx.release) if tx.scrubs_writes else record


def with_source_classes(tx: Transaction, graph: str, record: dict[str, Any]) -> dict[str, Any]:
    node = records.read_node(record)
    known = nodes.ancestors(tx, graph, near(node.node_class.tenant or SHARED), [node])
    saved = nodes.source_classes(node, {each.row[2:4]: each.node for each in known})
    return record | {"source_classes": saved} if saved else record
