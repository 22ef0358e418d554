"""From what a caller asks for to a proposal, and from that to its outcome."""

from collections.abc import Iterable, Sequence
from typing import Any

from phase_memory.changes import applying, proposals
from phase_memory.changes.applying import Decided
from phase_memory.changes.proposals import Proposal
from phase_memory.formats import values
from phase_memory.formats.fields import read_class, read_sources
from phase_memory.formats.layout import TEXT_FIELDS, Found
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import NodeClass, Record, source_ids
from phase_memory.policy.classifiers import as_memory
from phase_memory.policy.write import Content, Derived, Write, check_write
from phase_memory.ports import Memory
from phase_memory.store import nodes, records
from phase_memory.store.nodes import Stored
from phase_memory.store.tombstones import GraphHistory
from phase_memory.store.transaction import Transaction


class StoredForm:
    """How the checks of a write read a node or an edge of a graph."""

    def fields(self, content: Content) -> Found:
        return records.PARSER.layout.find(content)

    def text(self, content: Content) -> str | None:
        return None if self._is_edge(content) else records.text_of(content)

    def memory(self, write: Write) -> Memory:
        content = write.content
        return as_memory(str(content.get("id", "")), self.text(content) or "", content)

    def id_values(self, content: Content) -> list[Any]:
        ends = [content["source"], content["target"]] if self._is_edge(content) else []
        return [*(id for _, id in self.fields(content).get("id", ())), *ends]

    def _is_edge(self, content: Content) -> bool:
        return self.fields(content).keys().isdisjoint(TEXT_FIELDS)


class OneWrite(StoredForm):
    """A batch of one."""

    def __init__(self, write: Write) -> None:
        self.write = write
        self.flags: set[str] = set()

    def checked(self, tx: Transaction, graph: str) -> Content:
        check_write(GraphHistory(tx, graph).writer(), self)
        return self.write.content

    def classes(self) -> list[NodeClass]:
        # A tenant in the content may still be a placeholder, and cannot change anyway.
        node_class = read_class(self.fields(self.write.content))
        return [node_class._replace(tenant=self.write.tenant or None)]

    def all(self) -> list[Write]:
        return [self.write]

    replacing = referring = all

    def deriving(self) -> list[Derived]:
        sources = source_ids(read_sources(self.fields(self.write.content)))
        return [Derived(self.write, self.write.new_id, sources)]

    def mentioning(self, word: bytes) -> list[Write]:
        return self.all()

    def update(self, write: Write, content: Content) -> None:
        self.write = write._replace(content=content)

    def flag(self, position: int, trigger: str) -> None:
        self.flags.add(trigger)


def submit(tx: Transaction, proposed: Sequence[Proposal], marker: str | None = None) -> Outcome:
    """Apply those that may be, and leave the others pending."""
    return applying.conclude(tx, decide(tx, proposed, marker))


def decide(
    tx: Transaction, proposed: Sequence[Proposal], marker: str | None = None
) -> list[Decided]:
    """A rejection stands. It is raised, unless that would stop other requests."""
    applying.describe(tx, [each.action for each in proposed])
    decided = [applying.decide(tx, each, marker=marker, requested=True) for each in proposed]
    for proposal, case, _, waits in decided:
        # A rejection that erased the proposed text is lifted only once that is in the ledger again.
        refiled = proposal.content is not None and not case.position
        rejected = waits and waits.code == "review_rejected" and not refiled
        if waits and (marker is not None or (rejected and len(decided) == 1)):
            raise waits
    return decided


def target(tx: Transaction, graph: str, id: Any, *, readable: bool = False) -> Stored:
    id = values.read_field(values.read_name, id, "node_id")
    tx.about.setdefault("nodes", []).extend(tx.pseudonymize([id]))
    stored = nodes.find(tx, graph, id)
    if readable and not _is_readable(tx, stored):
        raise Refusal("node_withheld", f"{tx.name(id)} is withheld; `explain` says why")
    return stored


def stabilize(tx: Transaction, graph: str, id: str) -> Proposal:
    return proposals.stabilize(tx, target(tx, graph, id, readable=True))


def archive(tx: Transaction, graph: str, id: str) -> Proposal:
    return proposals.archive(tx, target(tx, graph, id))


def delete(tx: Transaction, graph: str, id: str, review: bool) -> Proposal:
    proposal = proposals.delete(tx, target(tx, graph, id))
    if review:
        proposal.flags.add("requester")
    return proposal


def compact(tx: Transaction, graph: str, ids: Iterable[str], summary: str | None) -> Proposal:
    sources = [target(tx, graph, id, readable=True) for id in values.read_list(ids)]
    if summary is None or not sources:
        return proposals.compact(tx, sources, None)
    if not values.read_field(values.read_string, summary, "summary").strip():
        raise InvalidInput("is empty; give a text, or None to merge the texts", field="summary")
    tx.check_writable(sources[0].row.tenant, tx.name(sources[0].node.id))
    present = [records.text_of(each.record) for each in sources]
    batch = OneWrite(Write(0, sources[0].row.tenant, {"text": summary}, present_texts=present))
    proposal = proposals.compact(tx, sources, batch.checked(tx, graph)["text"])
    proposal.flags |= batch.flags
    return proposal


def refresh(
    tx: Transaction,
    graph: str,
    id: str,
    text: str | None,
    fields: Record | None,
    restore: int | None,
) -> Proposal:
    stored = target(tx, graph, id)
    tx.check_writable(stored.row.tenant, tx.name(stored.node.id))
    changes = records.plain({} if fields is None else fields, "fields")
    if "id" in changes and changes["id"] is None:
        raise InvalidInput("cannot be removed", field="id")
    if text is not None:
        changes["text"] = values.read_field(values.read_string, text, "text")
    if restore is None and not changes:
        return proposals.refresh(tx, stored, None, renew=True)
    base = stored if restore is None else nodes.at_revision(tx, stored, restore)
    is_readable = _is_readable(tx, base)
    # Otherwise an edit could bring a withheld revision's text under the present, looser class.
    if changes and base is not stored and not is_readable:
        raise Refusal(
            "node_withheld", "that revision is withheld; restore it without other changes"
        )
    record = records.edited(base.record, changes, tx.layout)
    record = records.settled(record, stored.row.tenant, tx.layout)
    if "derived_from" in changes and "source_classes" not in changes:
        record = records.restate(record, {"source_classes": None}, tx.layout)
        record = nodes.with_source_classes(tx, graph, record)
    present = [records.text_of(stored.record)]
    batch = OneWrite(Write(0, stored.row.tenant, record, base.record, is_readable, True, present))
    record = batch.checked(tx, graph)
    edit = tx.release.key.content_digest([restore, changes])
    proposal = proposals.refresh(tx, stored, record, renew=True, edit=edit)
    proposal.restores = restore
    proposal.flags |= batch.flags
    return proposal


def _is_readable(tx: Transaction, stored: Stored) -> bool:
    return not any(nodes.verdicts(tx, stored.row.graph, [stored.node]))
