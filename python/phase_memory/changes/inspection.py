"""One node, a graph's history, and a whole graph, each under the read rule."""

from collections.abc import Collection
from typing import Any, BinaryIO

from phase_memory.changes import requests
from phase_memory.changes.backups import noted_rows
from phase_memory.changes.labelling import may_see_labels
from phase_memory.model.envelope import Outcome
from phase_memory.model.node import NodeClass
from phase_memory.policy.labels import denying
from phase_memory.policy.read import ALLOWED, inactive, reasons
from phase_memory.recall.diagnostics import POLICY_DENIED, REMEDIES
from phase_memory.recall.export import export
from phase_memory.recall.receipt import receipt, summarize
from phase_memory.recall.view import View
from phase_memory.store import nodes, origins, records, snapshots, stamps
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import EDGE, EVENT, HOLD, NODE, RESTRICTION, UNERASED, body_of
from phase_memory.store.transaction import Transaction


def list_graphs(tx: Transaction, backends: Collection[str]) -> Outcome:
    """A stored graph is named only if something was written to it within the caller's scope."""
    names = {*stamps.graphs(tx.store, tx.readable), *backends}
    allowed = [name for name in sorted(names) if all(tx.ask(tx.request.operation, name))]
    return Outcome({"graphs": allowed}, [], {"listed": len(allowed)})


def read_node(
    tx: Transaction, graph: str, id: str, revision: int | None, *, gives_text: bool = True
) -> Outcome:
    """An earlier revision shows only where both it and the present node may be read."""
    present = requests.target(tx, graph, id)
    (verdict,) = nodes.verdicts(tx, graph, [present.node])
    stored = present
    if revision is not None and verdict == ALLOWED:
        stored = nodes.at_revision(tx, present, revision)
        (verdict,) = nodes.verdicts(tx, graph, [stored.node])
    record = nodes.shown(tx, stored.record, stored.node, verdict)
    (origin,) = origins.of_nodes(tx, graph, [present.row])
    facts = {"revision": stored.row.revision, "inactive": _inactive(tx, present)}
    facts["origin"] = origin and origin.to_dict()
    return node_read(tx, stored.node.id, record, verdict, facts, gives_text)


def node_read(
    tx: Transaction, id: str, record: Any, verdict: int, facts: dict[str, Any], gives_text: bool
) -> Outcome:
    """`record` has passed the release. The `facts` are told only of a node that is allowed."""
    why = [*reasons(verdict)]
    text = records.text_of(record) if tx.raw else record["text"]
    shown = [{"id": id, "text": text}] if gives_text and not why else []
    details = receipt(tx.release, shown, {verdict: 1})
    data = {"node": record, "allowed": not why, "reasons": why, "scrubbed": details["scrubbed"]}
    if tx.reader.given and not gives_text:
        data |= _classified(tx, is_withheld=bool(why))
    if why:
        denial = {"code": POLICY_DENIED, "node_id": record["id"], "reasons": why, "record": record}
        return Outcome(data, [denial], details)
    return Outcome(data | facts, [], details)


def _classified(tx: Transaction, *, is_withheld: bool) -> dict[str, Any]:
    """The labels that classifiers gave to the node and its sources. They tell of their content."""
    if is_withheld and not may_see_labels(tx, tx.request.graph_id or ""):
        return {}
    given = sorted(tx.reader.given)
    classes = [NodeClass(tags=frozenset([each.label])) for each in given]
    denied = denying(classes, tx.request.context.denied_labels)
    return {"classified": [each._asdict() | {"denied": each.label in denied} for each in given]}


def explain_node(tx: Transaction, graph: str, id: str) -> Outcome:
    return explained(read_node(tx, graph, id, None, gives_text=False), tx.about["nodes"][0])


def explained(read: Outcome, id: str) -> Outcome:
    """Whether a recall could select it, and if not what would change that. It gives no text."""
    data, diagnostics, details, _ = read
    del data["node"]
    remedies = {reason: REMEDIES[reason] for reason in data["reasons"]}
    for each in data.get("classified", ()):
        rule = "; classifier {number} ({classifier}) gives the label {label!r}".format(**each)
        causes = {"denied_label", "denied_source"} if each["denied"] else {"gateway"}
        remedies |= {reason: remedies[reason] + rule for reason in causes & remedies.keys()}
    remedies |= {state: _REVIVALS[state] for state in data.get("inactive", ())}
    facts = {"node_id": id, "recallable": not remedies, "remedies": remedies}
    return Outcome(facts | data, diagnostics, details)


_REVIVALS = {
    "archived": "refresh it with archived set to false",
    "expired": "refresh it with a later expires_at",
    "deletion_requested": "reject the deletion; `review list` has it",
}


def _inactive(tx: Transaction, stored: Stored) -> list[str]:
    _, graph, tenant, id = stored.row[:4]
    is_held = bool(tx.store.read([HOLD], graph, [tenant], [id]))
    return inactive(tx.now, stored.node.expires_at, stored.node.archived, is_held)


def read_events(tx: Transaction, graph: str, id: str | None) -> Outcome:
    nodes.check_is_stored(tx, graph)
    events = history(tx, graph)
    if id is not None:
        (name,) = tx.about["nodes"] = tx.pseudonymize([id])
        events = [event for event in events if name in event.get("nodes", ())]
    return Outcome({"events": events}, [], {"events": len(events)})


def history(tx: Transaction, graph: str) -> list[dict[str, Any]]:
    rows = tx.store.read([EVENT], graph, tx.readable)
    events = [body_of(row) | {"tenant": row.tenant or None} for row in rows]
    # Read after the events, so that none is called erased too early.
    unerased = {row.id for row in tx.store.read([UNERASED])}
    for event in events:
        if run := event.pop(origins.WRITE, {}).get("origin", {}).get("run"):
            event["run"] = run
        if event["kind"] == "delete":
            event["erased"] = event["operation_id"] not in unerased and not event.get("kept")
    return events


def export_graph(tx: Transaction, graph: str, stream: BinaryIO | None) -> Outcome:
    if tx.raw:
        outcome = _export_raw(tx, graph, stream)
    else:  # with an index of its own, so that a slow stream holds up no recall
        rows = noted_rows(tx, graph, snapshots.rows_in_scope(tx, graph, RESTRICTION))
        outcome = export(View(snapshots.index_rows(tx, graph, rows), tx.reader), tx.release, stream)
    return outcome if stream else outcome._replace(data={"id": graph} | outcome.data)


def _export_raw(tx: Transaction, graph: str, stream: BinaryIO | None) -> Outcome:
    rows = noted_rows(tx, graph, snapshots.rows_in_scope(tx, graph, RESTRICTION))
    rows = [row for row in rows if nodes.is_in_scope(tx, row)]
    kept = {
        "nodes": [r for r in rows if r.shelf == NODE],
        "edges": [r for r in rows if r.shelf == EDGE],
    }
    summary = summarize({ALLOWED: len(kept["nodes"])})
    summary |= {"edges_kept": len(kept["edges"]), "scrubbed": {}}
    notices = []
    if waiting := len(tx.store.read([RESTRICTION], graph, tx.readable)):
        message = f"{waiting:,} nodes wait for other restrictions, which an import makes permanent"
        notices.append({"code": "pending_restrictions", "message": f"{message}; review them first"})
    if stream is None:
        bodies = {name: list(map(body_of, each)) for name, each in kept.items()}
        return Outcome(bodies | summary, notices, summary)
    stream.writelines(row.body + b"\n" for each in kept.values() for row in each)
    return Outcome(summary, notices, summary)
