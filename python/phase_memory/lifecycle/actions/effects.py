"""What an action that may go ahead does: to the draft, or to a wrapped store."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from phase_memory.formats.values import write_time
from phase_memory.lifecycle.actions import erasure
from phase_memory.lifecycle.actions.proposals import Proposal
from phase_memory.lifecycle.stored import records, ties, writing
from phase_memory.lifecycle.stored.session import Session
from phase_memory.lifecycle.stored.shelves import EDGE, EVERY_GRAPH, PROFILE, SHARED
from phase_memory.model.review import ReviewRecord


def carry_out(
    session: Session, proposal: Proposal, approvals: Sequence[ReviewRecord]
) -> list[dict[str, Any]]:
    """Returns the receipt, if it is a deletion."""
    graph = proposal.graph
    facts = {"action_id": proposal.id, "reviewers": [each.reviewer for each in approvals]}
    kept: list[str] = []
    if proposal.is_outside:
        session.effects.append(partial(_replace_outside, session, proposal, kept))
    elif proposal.kind == "profile":
        session.draft.save((PROFILE, EVERY_GRAPH, SHARED, graph), proposal.content)
    else:
        _write(session, proposal)
    by_tenant = {proposal.tenant: [node.id for node in proposal.written]}
    if proposal.kind == "delete":
        erasure.erase(session, proposal.before)
        if retained := session.store.retains:
            kept += retained
            session.about["kept"] = facts["kept"] = retained
        for each in proposal.before:
            by_tenant.setdefault(each.row.tenant, []).append(each.node.id)
    if not proposal.is_outside:
        for tenant, ids in by_tenant.items():
            session.remember(graph, tenant, proposal.kind, nodes=session.safe(ids), **facts)
    if proposal.kind != "delete":
        return []
    deleted = proposal.action["nodes"]
    when = {"operation_id": session.operation_id, "timestamp": write_time(session.now)}
    return [{**facts, **when, "deleted": deleted, "erased": False, "kept": kept}]


def _write(session: Session, proposal: Proposal) -> None:
    replaced = {each.node.id: each.row for each in proposal.before}
    now = write_time(session.now)
    for record, node in zip(proposal.after, proposal.written, strict=True):
        if proposal.parameters.get("renew"):
            record = records.restate(record, {"updated_at": now}, session.layout)
        writing.write_node(session, proposal.graph, record, replaced.get(node.id))
    graph, tenant = proposal.graph, proposal.tenant
    pairs = zip(proposal.after, proposal.written, strict=True)
    written = [(tenant, node.id, record) for record, node in pairs]
    ties.tie_stored_edges(session, graph, written)
    stored = session.store.read([EDGE], graph, [tenant], proposal.edges)
    taken = {row.id for row in stored}  # imported while this waited, and they keep their places
    edges = [(tenant, id, edge) for id, edge in proposal.edges.items() if id not in taken]
    repeated = ties.repeated_edges(session, graph, edges, written)
    for edge in ties.to_stored_entities(session, graph, [e for e in edges if e[1] not in repeated]):
        writing.write_edge(session, graph, *edge)


def _replace_outside(session: Session, proposal: Proposal, kept: list[str]) -> None:
    assert session.outside is not None
    record = proposal.after[0] if proposal.after else None
    id = proposal.written[0].id if record else proposal.before[0].node.id
    kept += session.outside.replace(proposal.tenant or None, id, record)
    session.about["kept"] = sorted({*session.about.get("kept", ()), *kept})
