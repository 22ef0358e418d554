"""What a reviewer does: see what a case would change, and give a verdict."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from phase_memory.changes import applying, submitted
from phase_memory.changes.diffs import as_lines
from phase_memory.changes.proposals import CROSS_STORE, Proposal, item_names
from phase_memory.formats.values import write_time
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import Edge, Node, NodeClass, Record
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import ERASE_SUBJECT, OPEN, REJECTED, Action, Case, ReviewRecord
from phase_memory.policy import review as rule
from phase_memory.policy.classifiers import with_labels
from phase_memory.policy.release import REDACTED
from phase_memory.policy.review_records import SigningKey, read_review, sign_review
from phase_memory.recall.classified import memory_of
from phase_memory.store import erasures, ledger, nodes, records, runs
from phase_memory.store.rows import SHARED
from phase_memory.store.transaction import Transaction

Preview = Callable[[Case], tuple[list[Proposal], list[str]]]
"""For an action that reaches several stores: its parts, and what could not be reached."""


def listed_case(tx: Transaction, case: Case, with_changes: bool) -> dict[str, Any]:
    proposal = _proposal(tx, case)
    summary = _summary(tx, case, proposal)
    if with_changes:
        summary["changes"] = changes(tx, proposal)[0] if proposal else []
    return summary


def show_review(tx: Transaction, named: Mapping[str, Any] | str, preview: Preview) -> Outcome:
    case = ledger.find(tx, submitted.read_action(tx, named)["id"])
    applying.describe(tx, [case.action])
    tx.authorize(MemoryOperation.EVENT_READ, case.action["graph_id"] or "")
    if tx.raw:
        tx.authorize(MemoryOperation.MEMORY_REVEAL, case.action["graph_id"] or "")
    proposal = _proposal(tx, case)
    listed, withheld = changes(tx, proposal) if proposal else ([], False)
    parts, gaps = preview(case) if proposal and proposal.kind in CROSS_STORE else ([], [])
    for graph in sorted({each.graph for each in parts}):
        tx.authorize(MemoryOperation.EVENT_READ, graph)
        if tx.raw:
            tx.authorize(MemoryOperation.MEMORY_REVEAL, graph)
    for part in parts:
        shown, is_withheld = changes(tx, part)
        (graph,) = tx.pseudonymize([part.graph])
        listed += (each | {"id": f"{graph}: {each['id']}"} for each in shown)
        withheld |= is_withheld
    # A reviewer's words may quote the nodes, so they show only where those do.
    readable = tx.raw or (not withheld and (proposal or _is_readable(tx, case)))
    reviews = [
        r | {"reason": r["reason"] if readable or not r["reason"] else REDACTED}
        for r in case.reviews
    ]
    for review in [] if tx.raw else reviews:
        review |= tx.release.scrub([{k: review[k] for k in ("reason", "obligations")}], str)[0]
    scrubbed = tx.release.scrubbed_kinds()
    data = {
        "action": case.action,
        "names": names_in(tx, [case]),
        **_summary(tx, case, proposal),
        "reviews": reviews,
        "changes": listed,
        "diff": [line for change in listed for line in as_lines(**change)],
        "exact": not withheld and not scrubbed and not gaps,
        "gaps": gaps,
        "signed_only": tx.review_rules.reviewers is not None,
    }
    return Outcome(data, [], {"scrubbed": scrubbed})


def record_review(
    tx: Transaction,
    named: Mapping[str, Any] | str,
    approved: bool,
    reason: str,
    obligations: Sequence[str],
    signing_key: SigningKey | None,
) -> Outcome:
    if not isinstance(approved, bool):
        raise InvalidInput("must be True or False", field="approved")
    action = submitted.read_action(tx, named)
    applying.describe(tx, [action])
    tx.about.update(reviewer=tx.actor, approved=approved, marker=False)
    tx.check_writable(action["tenant"] or SHARED, f"action {rule.short(action['id'])}")
    tx.authorize(tx.request.operation, action["graph_id"] or "", [(action["id"], None)])
    case = _case_to_review(tx, action, approved)
    review = ReviewRecord(
        reviewed_action_id=case.id,
        reviewer=tx.actor,
        approved=approved,
        timestamp=write_time(tx.now),
        source_digests=action["source_digests"],
    )
    review = read_review(review.to_dict() | {"reason": reason, "obligations": obligations})
    reason, *names = tx.release.scrub_texts([review.reason, *review.obligations])
    review = replace(review, reason=reason, obligations=tuple(names))
    if signing_key is not None:
        review = sign_review(review, signing_key)
    rule.verify_review(review, _for_any_applier(case), tx.review_context)
    tx.about.update(applying.note_review(tx, case, review))
    tx.obligations += review.obligations
    if approved and case.state == REJECTED and case.action["kind"] == "undo":
        runs.contain(tx, case)
    case.state = OPEN if approved else REJECTED
    if not approved:
        ledger.release(tx, case)
        runs.unmark_for(tx, case)
    data = {"review": review.to_dict(), "actions": [case.action], "names": names_in(tx, [case])}
    if not approved and "deleted_content" in case.reasons:
        # Nothing else could erase this copy, as the node that it was of is gone already.
        ledger.close(tx, case, REJECTED)
        return Outcome(data, [], {"deleted": []})
    ledger.save(tx, case)
    return Outcome(data, [], {})


def names_in(tx: Transaction, cases: Sequence[Case]) -> dict[str, str]:
    """What people call the items and the persons in these cases, by their ids."""
    names = item_names(tx, (each.item for each in cases))
    for case in (each for each in cases if each.action["kind"] == ERASE_SUBJECT):
        if (erasure := erasures.load(tx.writes, case.id)) and "tenant" in erasure.plain:
            (names[erasure.subject],) = tx.release.scrub_texts([erasure.plain["tenant"]])
    return names


def _case_to_review(tx: Transaction, action: Action, approved: bool) -> Case:
    """A stale action can be rejected, which closes it, and cannot be approved."""
    case = next(iter(ledger.cases(tx, ids=[action["id"]])), None)
    if case and not approved and case.state in (OPEN, REJECTED):
        return case
    earlier = case.reasons if case else []
    case, _ = applying.assess(tx, submitted.current(tx, action), gateway_asks=False)
    case.reasons = case.reasons or earlier
    return case


def _for_any_applier(case: Case) -> Case:
    """With no requester yet, whoever applies the action will count as one, and not the caller."""
    return replace(case, requesters=case.requesters or [""])


def _proposal(tx: Transaction, case: Case) -> Proposal | None:
    """None once the action no longer fits the store."""
    if case.state in (OPEN, REJECTED):
        with suppress(Refusal):
            return submitted.current(tx, case.action)
    return None


def _is_readable(tx: Transaction, case: Case) -> bool:
    graph, ids = case.action["graph_id"] or "", case.action["nodes"]
    found = nodes.resolve(tx, graph, [case.action["tenant"] or SHARED], ids)
    return len(found) == len(ids) and not any(nodes.verdicts(tx, graph, [s.node for s in found]))


def _summary(tx: Transaction, case: Case, proposal: Proposal | None) -> dict[str, Any]:
    status = case.state
    if status == OPEN:
        status = rule.status(_for_any_applier(case), tx.review_context) if proposal else "stale"
    return {
        "status": status,
        "requesters": case.requesters,
        "requested_at": case.requested_at,
        "reasons": case.reasons,
        "origin": case.origin,
    }


def changes(tx: Transaction, proposal: Proposal) -> tuple[list[dict[str, Any]], bool]:
    """Each thing before and after, and whether any of it is withheld."""
    if proposal.kind == "profile":
        sides = [
            records.plain(each, "profile")
            for each in (tx.profile(proposal.graph).stated, proposal.content)
        ]
        return [{"id": "profile", "before": sides[0], "after": sides[1]}], False
    if proposal.kind == ERASE_SUBJECT:
        erasure = erasures.load(tx.writes, proposal.id)
        plain = erasure.plain if erasure else {}
        person = {"tenant": plain.get("tenant"), "mentions": plain.get("values")}
        (person,) = [person] if tx.raw else tx.release.scrub([person], str)
        return [{"id": "person", "before": person, "after": None}], False
    old = [each.node for each in proposal.before]
    written = zip(proposal.written, proposal.after, strict=True)
    new = [nodes.RecordedNode.of(*each, is_item=proposal.is_outside) for each in written]
    verdicts = nodes.verdicts(tx, proposal.graph, old + new, beside=new if not old else ())
    # What an action writes is made from what it replaces, and so is withheld along with that.
    inherited = next(filter(None, verdicts[: len(old)]), 0)
    names = item_names(tx, proposal.items)
    by_node: dict[tuple[str | None, str], dict[str, Any]] = {}
    both = [*(each.record for each in proposal.before), *proposal.after]
    for at, (node, record) in enumerate(zip(old + new, both, strict=True)):
        side = "before" if at < len(old) else "after"
        verdict = verdicts[at] or (inherited if side == "after" else 0)
        (name,) = [node.id] if tx.raw else tx.pseudonymize([node.id])
        name = names.get(name, name)
        blank = {"id": name, "before": None, "after": None}
        change = by_node.setdefault((node.node_class.tenant, node.id), blank)
        change[side] = nodes.shown(tx, record, node, verdict) | {"id": name}
    if proposal.kind in ("refresh", "label") and any(verdicts) and _may_review(tx, proposal):
        (change,) = by_node.values()
        for side, changed in zip(("before", "after"), _changed_fields(old[0], new[0]), strict=True):
            change[side] |= tx.release.scrub([{"changed": changed} if changed else {}], str)[0]
    listed, withheld = list(by_node.values()), any(verdicts)
    if proposal.edges:
        edges = _labelled_edges(tx, [*proposal.edges.values()])
        ids = (id for edge, _ in edges for id in nodes.edge_ends(edge))
        lookup = nodes.sources_in(tx, proposal.graph, new)
        ends = tx.reader_in(proposal.graph).lineage(ids, lookup)
        shown = [record for edge, record in edges if tx.raw or ends.shows(edge)]
        withheld |= len(shown) < len(edges)
        shown = shown if tx.raw else tx.release.scrub(shown, str)
        side = "before" if proposal.kind == "delete" else "after"
        listed += ({"id": "edge", "before": None, "after": None, side: edge} for edge in shown)
    return listed, withheld


def _labelled_edges(tx: Transaction, given: Sequence[Record]) -> list[tuple[Edge, Record]]:
    memories = {at: memory_of(records.PARSER, None, each) for at, each in enumerate(given)}
    labels, edges = tx.reader.classifiers.labels(memories), map(records.PARSER.read_edge, given)
    return [
        (edge._replace(node_class=with_labels(edge.node_class, labels.get(at))), given[at])
        for at, edge in enumerate(edges)
    ]


def _may_review(tx: Transaction, proposal: Proposal) -> bool:
    """Anyone else could learn a withheld node's labels by proposing to remove them."""
    return all(tx.ask(MemoryOperation.REVIEW_RECORD, proposal.graph, [(proposal.id, None)]))


def _changed_fields(old: Node, new: Node) -> tuple[dict[str, Any], dict[str, Any]]:
    """The policy fields that differ, before and after. Of labels, only those that go and come."""
    before, after = {}, {}
    for name, was, becomes in zip(NodeClass._fields, old.node_class, new.node_class, strict=True):
        if isinstance(was, frozenset) and isinstance(becomes, frozenset) and was != becomes:
            before[name], after[name] = sorted(was - becomes), sorted(becomes - was)
        elif was != becomes:
            before[name], after[name] = was, becomes  # type: ignore[assignment]
    return before, after
