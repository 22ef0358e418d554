"""Adding labels to many memories, or removing them.

An added label can only deny, as a tag does, and so needs no review. One that the policy requires of
a memory would let readers in, so it waits for a review, as a removal does.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from phase_memory.changes import proposals, requests
from phase_memory.changes.proposals import Proposal
from phase_memory.formats.values import read_field, read_labels, read_list, read_name
from phase_memory.model.errors import InvalidInput, NotFound
from phase_memory.model.operations import MemoryOperation
from phase_memory.store import nodes
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import NODE
from phase_memory.store.transaction import Transaction

Labels = Iterable[str] | str
Change = Mapping[str, list[str]]


def read_names(ids: Iterable[str] | str, pattern: str | None) -> list[str]:
    listed = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    names = [read_field(read_name, id, "node_ids") for id in listed]
    if not names and pattern is None:
        raise InvalidInput("name the memories to label, or give a pattern (--matching)")
    return names


def read_change(tx: Transaction, add: Labels, remove: Labels) -> Change:
    added, removed = (read_field(read_labels, each, "labels") for each in (add, remove))
    if bool(added) == bool(removed):
        raise InvalidInput("give labels either to add (--add) or to remove (--remove)")
    if tx.release.scrub_texts(stated := [*map(str, read_list(add))]) != stated:
        raise InvalidInput("a label holds a secret or personal data; choose another")
    granted = added & tx.request.context.required_labels
    return {"deny": sorted(added - granted), "grant": sorted(granted), "remove": sorted(removed)}


def matching(names: Iterable[str], pattern: str) -> set[str]:
    if not (found := {name for name in names if fnmatchcase(name, pattern)}):
        raise NotFound("no memory of yours matches the pattern; check it, --graph and --tenant")
    return found


def label_nodes(
    tx: Transaction, graph: str, ids: list[str], pattern: str | None, change: Change
) -> list[Proposal]:
    found = [requests.target(tx, graph, id) for id in ids]
    if pattern is not None:
        nodes.check_is_stored(tx, graph)
        rows = tx.store.read([NODE], graph, tx.writable, None, tx.store.groups(NODE, graph, None))
        found += nodes.lookup(tx, graph, tx.writable, matching((r.id for r in rows), pattern))
    return propose(tx, graph, [*{each.row.address: each for each in found}.values()], change)


def propose(tx: Transaction, graph: str, found: list[Stored], change: Change) -> list[Proposal]:
    """Those that would change nothing are left out, unless that would tell of withheld labels."""
    made = [proposals.label(tx, each, change) for each in found]
    withheld = nodes.verdicts(tx, graph, [each.node for each in found])
    is_reviewer = may_see_labels(tx, graph)
    return [
        proposal
        for proposal, old, verdict in zip(made, found, withheld, strict=True)
        if proposal.written[0].node_class != old.node.node_class or (verdict and not is_reviewer)
    ]


def may_see_labels(tx: Transaction, graph: str) -> bool:
    """Those of withheld memories, which a reviewer sees in any diff."""
    return all(tx.ask(MemoryOperation.REVIEW_RECORD, graph))
