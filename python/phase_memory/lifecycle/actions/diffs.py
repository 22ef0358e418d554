"""What an action would change, as its reviewer may see it."""

from difflib import unified_diff
from typing import Any

from phase_memory.formats.json_text import dump_json
from phase_memory.lifecycle.actions.proposals import Proposal
from phase_memory.lifecycle.stored import nodes, records
from phase_memory.lifecycle.stored.session import Session
from phase_memory.model.node import Node, NodeClass, Record
from phase_memory.model.operations import MemoryOperation


def changes(session: Session, proposal: Proposal) -> tuple[list[dict[str, Any]], bool]:
    """Each thing before and after, and whether any of it is withheld."""
    if proposal.kind == "profile":
        sides = [
            records.plain(each, "profile")
            for each in (session.profile(proposal.graph).stated, proposal.content)
        ]
        return [{"id": "profile", "before": sides[0], "after": sides[1]}], False
    old, new = [each.node for each in proposal.before], proposal.written
    verdicts = nodes.verdicts(session, proposal.graph, old + new, beside=new if not old else ())
    # What an action writes is made from what it replaces, and so is withheld along with that.
    inherited = next(filter(None, verdicts[: len(old)]), 0)
    by_node: dict[tuple[str | None, str], dict[str, Any]] = {}
    both = [*(each.record for each in proposal.before), *proposal.after]
    for at, (node, record) in enumerate(zip(old + new, both, strict=True)):
        side = "before" if at < len(old) else "after"
        verdict = verdicts[at] or (inherited if side == "after" else 0)
        (name,) = [node.id] if session.raw else session.safe([node.id])
        blank = {"id": name, "before": None, "after": None}
        change = by_node.setdefault((node.node_class.tenant, node.id), blank)
        change[side] = nodes.shown(session, record, node, verdict) | {"id": name}
    if proposal.kind == "refresh" and any(verdicts) and _may_review(session, proposal):
        (change,) = by_node.values()
        for side, changed in zip(("before", "after"), _changed_fields(old[0], new[0]), strict=True):
            change[side] |= session.outlet.scrub([{"changed": changed} if changed else {}], str)[0]
    listed, withheld = list(by_node.values()), any(verdicts)
    if proposal.edges:
        edges = [(records.READER.read_edge(each), each) for each in proposal.edges.values()]
        ends = nodes.lineage(
            session, proposal.graph, (id for e, _ in edges for id in nodes.edge_ends(e)), new
        )
        shown = [record for edge, record in edges if session.raw or ends.shows(edge)]
        withheld |= len(shown) < len(edges)
        shown = shown if session.raw else session.outlet.scrub(shown, str)
        listed += ({"id": "edge", "before": None, "after": edge} for edge in shown)
    return listed, withheld


def _may_review(session: Session, proposal: Proposal) -> bool:
    """Anyone else could learn a withheld node's labels by proposing to remove them."""
    return all(session.ask(MemoryOperation.REVIEW_RECORD, proposal.graph, [(proposal.id, None)]))


def _changed_fields(old: Node, new: Node) -> tuple[dict[str, Any], dict[str, Any]]:
    """The policy fields that differ, before and after. Of labels, only those that go and come."""
    before, after = {}, {}
    for name, was, becomes in zip(NodeClass._fields, old.node_class, new.node_class, strict=True):
        if isinstance(was, frozenset) and isinstance(becomes, frozenset) and was != becomes:
            before[name], after[name] = sorted(was - becomes), sorted(becomes - was)
        elif was != becomes:
            before[name], after[name] = was, becomes  # type: ignore[assignment]
    return before, after


def as_lines(id: str, before: Record | None, after: Record | None) -> list[str]:
    was, becomes = (
        f"{id} ({'before' if before else 'new'})",
        f"{id} ({'after' if after else 'deleted'})",
    )
    old, new = _lines(before), _lines(after)
    lines = list(unified_diff(old, new, was, becomes, n=len(old) + len(new), lineterm=""))
    return [line for line in lines if not line.startswith("@@")] or [f"=== {id}: no visible change"]


def _lines(record: Record | None) -> list[str]:
    """A field a line, as JSON, so that no text can pass for a line of the diff."""
    flat: dict[tuple[str, ...], Any] = {}
    for name, value in (record or {}).items():
        members = value.items() if isinstance(value, dict) and value else [(None, value)]
        flat |= {(name,) if key is None else (name, key): item for key, item in members}
    return [
        f"{'.'.join(map(_key, path))}: {dump_json(value).decode()}"
        for path, value in sorted(flat.items())
    ]


def _key(name: str) -> str:
    return name if name.isidentifier() else dump_json(name).decode()
