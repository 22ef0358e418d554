"""One node, a graph's history, and a whole graph, each under the read rule."""

from typing import Any, BinaryIO

from phase_memory.lifecycle.actions import requests
from phase_memory.lifecycle.operations.pending_deletions import noted_rows
from phase_memory.lifecycle.stored import nodes, records, snapshots, wrapped_names
from phase_memory.lifecycle.stored.nodes import Stored
from phase_memory.lifecycle.stored.session import Session
from phase_memory.lifecycle.stored.shelves import (
    EDGE,
    EVENT,
    HOLD,
    NODE,
    RESTRICTION,
    UNERASED,
    body_of,
)
from phase_memory.model.envelope import Outcome
from phase_memory.policy.verdict import ALLOWED, REMEDIES, reasons, summarize
from phase_memory.recall.diagnostics import POLICY_DENIED
from phase_memory.recall.receipts import receipt
from phase_memory.recall.view import View


def read_node(
    session: Session, graph: str, id: str, revision: int | None, *, gives_text: bool = True
) -> Outcome:
    """An earlier revision shows only where both it and the present node may be read."""
    present = requests.target(session, graph, id)
    (verdict,) = nodes.verdicts(session, graph, [present.node])
    stored = present
    if revision is not None and verdict == ALLOWED:
        stored = nodes.at_revision(session, present, revision)
        (verdict,) = nodes.verdicts(session, graph, [stored.node])
    record = nodes.shown(session, stored.record, stored.node, verdict)
    why = [*reasons(verdict)]
    text = records.text_of(record) if session.raw else record["text"]
    shown = [{"id": stored.node.id, "text": text}] if not why else []
    details = receipt(session.outlet, shown if gives_text else [], {verdict: 1})
    data = {"node": record, "allowed": not why, "reasons": why, "scrubbed": details["scrubbed"]}
    if why:
        denial = {"code": POLICY_DENIED, "node_id": record["id"], "reasons": why, "record": record}
        return Outcome(data, [denial], details)
    data |= {"revision": stored.row.revision, "inactive": _inactive(session, present)}
    return Outcome(data, [], details)


def explain_node(session: Session, graph: str, id: str) -> Outcome:
    """Whether a recall could select it, and if not what would change that. It gives no text."""
    data, diagnostics, details, _ = read_node(session, graph, id, None, gives_text=False)
    del data["node"]
    remedies = {reason: REMEDIES[reason] for reason in data["reasons"]}
    remedies |= {state: _REVIVALS[state] for state in data.get("inactive", ())}
    facts = {"node_id": session.about["nodes"][0], "recallable": not remedies, "remedies": remedies}
    return Outcome(facts | data, diagnostics, details)


_REVIVALS = {
    "archived": "refresh it with archived set to false",
    "expired": "refresh it with a later expires_at",
    "deletion_requested": "reject the deletion; `review list` has it",
}


def _inactive(session: Session, stored: Stored) -> list[str]:
    _, graph, tenant, id = stored.row[:4]
    expiry = stored.node.expires_at
    states = {
        "archived": stored.node.archived,
        "expired": expiry is not None and expiry <= session.now,
        "deletion_requested": session.store.read([HOLD], graph, [tenant], [id]),
    }
    return [state for state, holds in states.items() if holds]


def read_events(session: Session, graph: str, id: str | None) -> Outcome:
    events: list[dict[str, Any]] = [
        body_of(row) | {"tenant": row.tenant or None}
        for row in session.store.read([EVENT], graph, session.readable)
    ]
    if not events:
        wrapped_names.verify_stored(session, graph)
    if id is not None:
        (safe,) = session.about["nodes"] = session.safe([id])
        events = [event for event in events if safe in event.get("nodes", ())]
    # Read after the events, so that none is called erased too early.
    unerased = {row.id for row in session.store.read([UNERASED])}
    for event in events:
        if event["kind"] == "delete":
            event["erased"] = event["operation_id"] not in unerased and not event.get("kept")
    return Outcome({"events": events}, [], {"events": len(events)})


def export_view(session: Session, graph: str, kept: snapshots.Snapshots) -> View:
    """The graph for a redacted export, in which each held node says that it is."""
    if not session.store.read([HOLD], graph, session.readable):
        return kept.view(session, graph)
    rows = noted_rows(session, graph, snapshots.rows_in_scope(session, graph))
    return View(snapshots.index_rows(session, graph, rows), session.rule)


def export_raw(session: Session, graph: str, stream: BinaryIO | None) -> Outcome:
    rows = noted_rows(session, graph, snapshots.rows_in_scope(session, graph))
    kept = {
        "nodes": [r for r in rows if r.shelf == NODE],
        "edges": [r for r in rows if r.shelf == EDGE],
    }
    summary = summarize({ALLOWED: len(kept["nodes"])})
    summary |= {"edges_kept": len(kept["edges"]), "scrubbed": {}}
    notices = []
    if waiting := len(session.store.read([RESTRICTION], graph, session.readable)):
        message = f"{waiting:,} nodes wait for other restrictions, which a backup does not carry"
        notices.append({"code": "pending_restrictions", "message": f"{message}; review them first"})
    if stream is None:
        bodies = {name: list(map(body_of, each)) for name, each in kept.items()}
        return Outcome(bodies | summary, notices, summary)
    stream.writelines(row.body + b"\n" for each in kept.values() for row in each)
    return Outcome(summary, notices, summary)
