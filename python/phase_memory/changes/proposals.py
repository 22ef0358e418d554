"""What an action would do to the store as it is now.

Every action is built here, also one that a caller hands back: it is built again from its kind,
nodes and parameters, and counts only if the two have the same id.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from phase_memory.changes import erasure
from phase_memory.digest import action_id
from phase_memory.formats.langgraph import scrubbed_paths
from phase_memory.formats.values import comparable, read_list, write_time
from phase_memory.model.cached import cached
from phase_memory.model.errors import InvalidInput, NotFound
from phase_memory.model.node import PHASES, Node, Record, Source
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import ERASE_SUBJECT, Action
from phase_memory.policy.profile import read_profile
from phase_memory.ports import Row
from phase_memory.store import nodes, records
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import ITEM, SHARED
from phase_memory.store.tombstones import GraphHistory
from phase_memory.store.transaction import Transaction

OPERATIONS = {
    "stabilize": MemoryOperation.MEMORY_STABILIZE,
    "compact": MemoryOperation.MEMORY_COMPACT,
    "refresh": MemoryOperation.MEMORY_REFRESH,
    "label": MemoryOperation.MEMORY_REFRESH,
    "archive": MemoryOperation.MEMORY_ARCHIVE,
    "delete": MemoryOperation.MEMORY_DELETE_REQUEST,
    "add": MemoryOperation.GRAPH_IMPORT,
    "profile": MemoryOperation.PROFILE_IMPORT,
    "undo": MemoryOperation.MEMORY_UNDO,
    ERASE_SUBJECT: MemoryOperation.SUBJECT_ERASE,
}
"""By the kind of action."""
CROSS_STORE = ("undo", ERASE_SUBJECT)
"""The kinds that reach several stores. Each is also the trigger of its review."""


@dataclass
class Proposal:
    kind: str
    graph: str
    tenant: str
    before: Sequence[Stored] = ()
    after: Sequence[Record] = ()
    """The nodes that it writes. One with the id of a node in `before` replaces that node."""
    flags: set[str] = field(default_factory=set)
    """The triggers of a review that do not follow from the nodes alone."""
    parameters: dict[str, Any] = field(default_factory=dict)
    content: Any = None
    """What the requester gave. The action has only its digest, and the ledger keeps it."""
    action: Action = field(default_factory=dict)
    restrictions: tuple[Source, ...] = ()
    """The class and the sources that it gives a node, where those are new."""
    replaces_untrusted: bool = False
    """A trusted writer has given all of the content, in place of an untrusted memory."""
    restores: int | None = None
    """The earlier revision that it puts back."""
    built_on: Sequence[str] = ()
    """The ids of the backend's items that it copies or derives from."""
    revision: int | None = None
    """That of the backend's item which it replaces, once it is being applied."""
    overtakes: Collection[str] = ()
    """The undos whose hold on its memory it lifts."""

    @property
    def id(self) -> str:
        return str(self.action["id"])

    @property
    def is_outside(self) -> bool:
        return "outside" in self.parameters

    @property
    def edges(self) -> Mapping[str, Record]:
        """The edges that it adds or removes, by id."""
        return self.content["edges"] if self.kind in ("add", "delete") and self.content else {}

    @property
    def items(self) -> list[Record]:
        """The backend's items that it changes, as they were or else as they would be."""
        return ([each.record for each in self.before] or [*self.after]) if self.is_outside else []

    @cached
    def written(self) -> list[Node]:
        return list(map(records.read_node, self.after))

    def with_id(
        self, tx: Transaction, other_sources: Mapping[str, Any] | None = None
    ) -> "Proposal":
        """With its action, which is shown, logged and kept, and so has only safe ids."""
        key = tx.release.key
        digests = {name: key.content_digest(value) for name, value in (other_sources or {}).items()}
        for each in self.before:
            # A deletion across tenants can meet one id several times.
            namesake, digest = digests.get(each.node.id), each.digest(key)
            digests[each.node.id] = key.content_digest([namesake, digest]) if namesake else digest
        ids = [each.node.id for each in self.before] or [node.id for node in self.written]
        edit = self.parameters.get("edit")
        content = self.content if edit is None else [edit, self.content]
        action = {
            "kind": self.kind,
            "graph_id": self.graph or None,
            "tenant": self.tenant or None,
            "nodes": tx.pseudonymize(dict.fromkeys(ids)),
            "parameters": self.parameters,
            "source_digests": dict(zip(tx.pseudonymize(digests), digests.values(), strict=True)),
            "content_digest": None if content is None else key.content_digest(content),
        }
        self.action = {"id": action_id(action), **action}
        return self


def on_other_node(action: Action, tenant: str, name: str, digest: str) -> Action:
    """The same change to the node with this safe id and digest, for an action on one node."""
    other = action | {
        "tenant": tenant or None,
        "nodes": [name],
        "parameters": dict(action["parameters"]),
        "source_digests": {name: digest},
    }
    other["id"] = action_id(other)
    return other


def stabilize(tx: Transaction, stored: Stored) -> Proposal:
    if stored.node.phase == PHASES[-1]:
        raise InvalidInput(f"{tx.name(stored.node.id)} is rigid, which is the last phase")
    phase = PHASES[PHASES.index(stored.node.phase) + 1]
    after = records.restate(stored.record, {"phase": phase}, tx.layout)
    return _on(tx, "stabilize", [stored], [after], parameters={"phase": phase})


def archive(tx: Transaction, stored: Stored) -> Proposal:
    return _on(tx, "archive", [stored], [_archived(tx, stored)])


def refresh(
    tx: Transaction, stored: Stored, content: Record | None, *, renew: bool, edit: Any = None
) -> Proposal:
    """With `renew`, `updated_at` becomes the time at which the action is applied.

    `edit` is the digest of the request, where `content` also has what the requester did not give.
    Without it, two edits with the same result would confirm a guess at a withheld value.
    """
    after = stored.record if content is None else content
    old, new = stored.node, records.read_node(after)
    if (new.id, new.node_class.tenant) != (old.id, old.node_class.tenant):
        raise InvalidInput("a node keeps its id and its tenant; import a copy and delete this one")
    parameters = {"renew": renew} if edit is None else {"renew": renew, "edit": edit}
    proposal = _on(tx, "refresh", [stored], [after], parameters, content)
    proposal.restrictions = new_restrictions(old, new)
    return proposal


def label(tx: Transaction, stored: Stored, change: Mapping[str, list[str]]) -> Proposal:
    """`change` has the labels to `remove`, those that `deny` only, and those that also `grant`."""
    own, fields = stored.node.node_class, dict[str, Any]()
    gone = frozenset(change["remove"])
    if (labels := own.labels.union(change["grant"]) - gone) != own.labels:
        fields["labels"] = sorted(labels)
    if gone & own.tags:
        fields["tags"] = sorted(own.tags - gone)
    after = records.restate(stored.record, fields, tx.layout)
    if fields and not nodes.is_safe_to_copy(tx, stored.record):
        raise InvalidInput(f"{tx.name(stored.node.id)} has a secret in a label; edit the node")
    if new := sorted(set(change["deny"]) - own.labels - own.tags):
        after["tags"] = [*read_list(after.get("tags") or []), *new]
    proposal = _on(tx, "label", [stored], [after], content=change)
    proposal.restrictions = new_restrictions(stored.node, proposal.written[0])
    if gone or change["grant"]:  # also where that changes nothing, or it would tell so
        proposal.flags.add("policy_fields")
    return proposal


def new_restrictions(old: Node, new: Node) -> tuple[Source, ...]:
    sources = tuple(each for each in new.sources if each not in old.sources)
    was, becomes = old.node_class, new.node_class
    at_most_drops_tags = was._replace(tags=was.tags & becomes.tags) == becomes
    return sources if at_most_drops_tags else (Source(None, (becomes,)), *sources)


def compact(tx: Transaction, sources: Sequence[Stored], summary: str | None) -> Proposal:
    members = [each.node for each in sources]
    if len({node.id for node in members}) != len(members) or len(members) < 2:
        raise InvalidInput("compaction takes two or more different nodes")
    if len({node.node_class._replace(tags=frozenset()) for node in members}) > 1:
        raise InvalidInput("these nodes differ in their policy fields; compact each class apart")
    if not all(nodes.is_safe_to_copy(tx, each.record) for each in sources):
        raise InvalidInput("a label or a tag of these nodes holds a secret; take it out first")
    key, first = tx.release.key, sources[0].row
    texts: dict[str | int, str] = {}
    for each, likeness in zip(sources, likenesses(tx, sources), strict=True):
        texts.setdefault(likeness, records.text_of(each.record))
    tags = frozenset[str]().union(*(node.node_class.tags for node in members))
    node_class = members[0].node_class._replace(tags=tags)
    merged: dict[str, Any] = {
        "id": key.opaque_id(key.content_digest([summary, *(s.digest(key) for s in sources)])),
        "text": "\n".join(texts.values()) if summary is None else summary,
        "kind": members[0].kind if len({node.kind for node in members}) == 1 else "summary",
        "score": max(node.score for node in members),
        "phase": max((node.phase for node in members), key=PHASES.index),
        **{name: value for name, value in node_class.to_dict().items() if value},
        "derived_from": [node.id for node in members],
    }
    if expiries := [node.expires_at for node in members if node.expires_at]:
        merged["expires_at"] = write_time(min(expiries))
    if nodes.lookup(tx, first.graph, [first.tenant], [merged["id"]]):
        raise InvalidInput("a node already has the id that this summary would get; delete it first")
    known = nodes.source_nodes(tx, first.graph, first.tenant, members)
    known |= {each.row[2:4]: each.node for each in sources}
    merged["source_classes"] = nodes.source_classes(records.read_node(merged), known)
    after = [merged, *(_archived(tx, each) for each in sources)]
    proposal = _on(tx, "compact", sources, after, content=summary)
    if summary is None:  # a summary has been checked as it came in
        old = {comparable(text) for text in texts.values()}
        new = [] if comparable(merged["text"]) in old else [merged["text"]]
        if GraphHistory(tx, first.graph).deleted_texts(first.tenant, new):
            proposal.flags.add("deleted_content")
    return proposal


def likenesses(tx: Transaction, stored: Sequence[Stored]) -> list[str | int]:
    """Equal for duplicates. A text with something to scrub is like no other, or merging them
    would tell whether the hidden values match."""
    texts = [records.text_of(each.record) for each in stored]
    pairs = enumerate(zip(texts, tx.release.scrub_texts(texts), strict=True))
    return [comparable(text) if text == clean else at for at, (text, clean) in pairs]


def delete(tx: Transaction, stored: Stored) -> Proposal:
    tx.check_writable(stored.row.tenant, tx.name(stored.node.id))
    doomed = [stored] if stored.row.shelf == ITEM else erasure.with_descendants(tx, stored)
    return delete_all(tx, doomed)


def delete_all(tx: Transaction, doomed: Sequence[Stored]) -> Proposal:
    """`doomed` must have all that derives from any of them."""
    return _on(tx, "delete", doomed, [])


def add(tx: Transaction, graph: str, tenant: str, content: Mapping[str, Any]) -> Proposal:
    """New nodes and edges that an import held back. The ledger keeps why."""
    proposal = Proposal("add", graph, tenant, after=content["nodes"], content=content)
    taken = nodes.lookup(tx, graph, [tenant], [node.id for node in proposal.written])
    return proposal.with_id(tx, {each.node.id: each.record for each in taken})


def add_item(tx: Transaction, backend: str, record: Record) -> Proposal:
    """A new item for a backend."""
    tenant = records.read_node(record).node_class.tenant or SHARED
    content = {"nodes": [record], "edges": {}}
    parameters = {"outside": True}
    proposal = Proposal(
        "add", backend, tenant, after=[record], parameters=parameters, content=content
    )
    return proposal.with_id(tx)


def stored_item(backend: str, record: dict[str, Any]) -> Stored:
    """A backend's item, as if it were a node of ours."""
    node = records.read_node(record)
    return Stored(Row(ITEM, backend, node.node_class.tenant or SHARED, node.id, b""), record, node)


def item_names(tx: Transaction, kept: Iterable[Record | None]) -> dict[str, str]:
    """By id, what their own systems call the items among these records, scrubbed."""
    items = {each["id"]: each["item"] for each in kept if each and "item" in each}
    places = [(item.get("namespace", ()), item.get("key", id)) for id, item in items.items()]
    paths = scrubbed_paths(places, tx.release.scrub_texts)
    return dict(zip(tx.pseudonymize(items), paths, strict=True))


def set_profile(tx: Transaction, graph: str, content: Mapping[str, Any]) -> Proposal:
    tx.check_writable(SHARED, "a profile")
    old, new = tx.profile(graph), read_profile(content)
    flags = {"weaker_profile"} if old.reviewed - new.reviewed else set()
    proposal = Proposal("profile", graph, SHARED, flags=flags, content=new.stated)
    proposal.parameters["profile_id"] = new.id
    return proposal.with_id(tx, {"profile": old.stated})


def cross_store(
    tx: Transaction, kind: str, tenant: str, parameters: dict[str, Any], content: Any
) -> Proposal:
    """Its id does not depend on any store's state. Each step checks that for itself."""
    proposal = Proposal(kind, "", tenant, flags={kind}, parameters=parameters, content=content)
    return proposal.with_id(tx)


def rebuild(tx: Transaction, action: Action, content: Any, present: Any) -> Proposal:
    """Raises `NotFound` if a node has gone, and `InvalidInput` if it no longer suits the action.

    `content` and `present` are what the ledger has kept for it.
    """
    kind, graph, tenant = action["kind"], action["graph_id"] or "", action["tenant"] or SHARED
    if kind == "profile":
        return set_profile(tx, graph, content)
    if kind in CROSS_STORE:
        return cross_store(tx, kind, tenant, action["parameters"], content)
    is_outside = "outside" in action["parameters"]
    if kind == "add":
        return (
            add_item(tx, graph, content["nodes"][0])
            if is_outside
            else add(tx, graph, tenant, content)
        )
    ids = action["nodes"] if kind == "compact" else action["nodes"][:1]
    if is_outside:
        at_hand = [stored_item(graph, present)] if present else []
    else:
        at_hand = nodes.resolve(tx, graph, [tenant], ids)
    found = dict(zip(tx.pseudonymize(each.node.id for each in at_hand), at_hand, strict=True))
    if not ids or found.keys() != set(ids):
        raise NotFound("a node of this action is gone")
    if kind == "compact":
        return compact(tx, [found[id] for id in ids], content)
    if kind == "label":
        return label(tx, found[ids[0]], content)
    if kind == "refresh":
        renew, edit = map(action["parameters"].get, ("renew", "edit"))
        edit = None if content is None else edit
        return refresh(tx, found[ids[0]], content, renew=renew is True, edit=edit)
    return {"stabilize": stabilize, "archive": archive, "delete": delete}[kind](tx, found[ids[0]])


def _on(
    tx: Transaction,
    kind: str,
    before: Sequence[Stored],
    after: Sequence[Record],
    parameters: dict[str, Any] | None = None,
    content: Any = None,
) -> Proposal:
    shelf, graph, tenant, id = before[0].row[:4]
    tx.check_writable(tenant, tx.name(id))
    parameters = (parameters or {}) | ({"outside": True} if shelf == ITEM else {})
    return Proposal(kind, graph, tenant, before, after, set(), parameters, content).with_id(tx)


def _archived(tx: Transaction, stored: Stored) -> Record:
    if stored.node.archived:
        raise InvalidInput(f"{tx.name(stored.node.id)} is archived already")
    return records.restate(stored.record, {"archived": True}, tx.layout)
