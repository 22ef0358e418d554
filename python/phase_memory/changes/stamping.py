"""The origin of a request, and of each memory that it writes."""

from collections.abc import Sequence
from typing import Any

from phase_memory.changes.proposals import Proposal
from phase_memory.model.node import Node, source_ids
from phase_memory.model.origin import Origin
from phase_memory.model.review import OPEN, REJECTED, Case
from phase_memory.policy import review as rule
from phase_memory.store import origins
from phase_memory.store.transaction import Transaction


def of_request(tx: Transaction, proposal: Proposal, known: Case | None, requested: bool) -> Origin:
    """A change that waits keeps its origin, unless a trusted writer asks for the very same."""
    if known and known.origin and known.state in (OPEN, REJECTED) and not known.planned:
        first = Origin.of(known.origin)
        if (
            not requested
            or not first.sources
            or rule.status(known, tx.review_context) == "approved"
        ):
            return first
        if tx.origin.sources:
            return first.with_sources(tx.origin.sources)
    return tx.origin.with_sources(_released_sources(tx, proposal))


def _released_sources(tx: Transaction, proposal: Proposal) -> list[str]:
    """An edit that would let an untrusted memory out of its zone is as untrusted as that."""
    if proposal.kind != "refresh" or proposal.replaces_untrusted:
        return []
    old, new = proposal.before[0].node, proposal.written[0]
    if (old.node_class.trust_zone, old.sources) == (new.node_class.trust_zone, new.sources):
        return []
    found = origins.of(tx, proposal.graph, proposal.tenant, [old.id])
    return [source for each in found if each.untrusted for source in each.sources]


def of_memory(
    tx: Transaction, proposal: Proposal, case: Case, node: Node, approvers: Sequence[str]
) -> Origin:
    own = Origin.of(case.origin) if case.origin else tx.origin
    built_on = _built_on(proposal, case, node)
    parents = origins.of(tx, proposal.graph, proposal.tenant, built_on)
    if (revision := _links(case).get("restores")) is not None:
        place = proposal.graph, proposal.tenant, proposal.action["nodes"][0]
        parents += origins.of_revision(tx, place, revision)
    # Approving a label or a new phase says nothing about the text, whoever has asked for it.
    is_old = any(each.node.id == node.id for each in proposal.before)
    keeps_untrusted = is_old and any(each.untrusted for each in parents)
    # Nor does approving an undo, about the earlier revision that it puts back.
    is_undone = proposal.replaces_untrusted and revision is not None
    is_text = proposal.kind in ("add", "refresh") and not is_undone
    vouch = is_text or ((own.sources or is_undone) and not keeps_untrusted)
    return origins.inherit(own, parents, approvers if vouch else ())


def history_facts(
    tx: Transaction, proposal: Proposal, case: Case, first: int | None
) -> dict[str, Any]:
    """`first` is the position from which on it has added rows."""
    labels, replaced = None, {each.node.id: each.row.revision for each in proposal.before}
    if proposal.is_outside:  # whose labels are no part of a revision
        replaced = dict.fromkeys(replaced, proposal.revision) if proposal.revision else {}
    if proposal.kind in ("label", "refresh"):
        old, new = (n.node_class for n in (proposal.before[0].node, proposal.written[0]))
        was, becomes = old.labels | old.tags, new.labels | new.tags
        if was != becomes:
            labels = {"added": sorted(becomes - was), "removed": sorted(was - becomes)}
    return origins.facts(
        tx,
        Origin.of(case.origin) if case.origin else tx.origin,
        replaced if proposal.after else {},
        {node.id: _built_on(proposal, case, node) for node in proposal.written},
        first=first,
        has_edges=bool(proposal.edges),
        labels=labels,
        restores=_links(case).get("restores"),
    )


def starts_afresh(proposal: Proposal) -> bool:
    """Whether it replaces a memory, and keeps nothing of its text."""
    if proposal.kind != "refresh":
        return False
    old, new = proposal.before[0].record, proposal.after[0]
    return proposal.replaces_untrusted or not origins.keeps_text(old, new)


def links_of(proposal: Proposal) -> dict[str, Any]:
    """What an action that is built again from the ledger would not know."""
    links = {"restores": proposal.restores, "built_on": proposal.built_on}
    return {name: value for name, value in links.items() if value}


def _links(case: Case) -> dict[str, Any]:
    return case.links or {}


def _built_on(proposal: Proposal, case: Case, node: Node) -> list[str]:
    ids = [*_links(case).get("built_on", ())] if proposal.is_outside else source_ids(node.sources)
    if starts_afresh(proposal):
        return ids
    return [*dict.fromkeys([*ids, *(each.node.id for each in proposal.before)])]
