"""Taking a person out of the rows of our own store.

A mention is replaced in place, and not by an ordinary edit. An edit would keep the old text as a
revision, and would make the erasure the author of other people's memories. The erasure's approval
would then also count as an approval of any untrusted ones.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from phase_memory.changes import applying, proposals
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.langgraph import item_name
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass, Record, source_ids
from phase_memory.model.review import ERASE_SUBJECT, OPEN, WITHDRAWN, Case
from phase_memory.policy.mentions import Mentions
from phase_memory.ports import Row
from phase_memory.store import erasures, ledger, nodes, records, tombstones
from phase_memory.store import rows as shelf
from phase_memory.store.rows import EVERY_GRAPH, SHARED, body_of
from phase_memory.store.transaction import Transaction
from phase_memory.subjects.search import Subject

RELABELLED = {"reauthorization": "label erased"}
"""Withholds a memory that had a mention in a label, since that label may have denied it."""

_RECORDS = (shelf.NODE, shelf.VERSION, shelf.EDGE)
_RESTRICTING = (shelf.HOLD, shelf.DELETION, shelf.RESTRICTION, shelf.LABELS)
BESIDE_A_MEMORY = (*_RESTRICTING, shelf.ORIGIN)
"""The rows that have the id of the memory which they are about."""
_NAMING = (*BESIDE_A_MEMORY, shelf.EVENT, shelf.IMPORT, shelf.RUN, shelf.CLAIMS)
_CHANGED = (*_RECORDS, shelf.REVISION, *_NAMING)
_FOLLOWING = (shelf.LINK, shelf.STAMP)
_OF_A_TENANT = (*_CHANGED, *_FOLLOWING, shelf.CASE, shelf.TOMBSTONE, shelf.SOURCE, shelf.META)


def renamed(mentions: Mentions, ids: Iterable[str], kept: Iterable[str | None]) -> dict[str, str]:
    """For `Mentions.replace`. An id changes alike everywhere, and a tenant's name never does."""
    return {id: mentions.rename(id) for id in ids} | {name: name for name in kept if name}


def loses_a_label(old: NodeClass, new: NodeClass) -> bool:
    return (old.labels, old.tags) != (new.labels, new.tags) and not new.reauthorization


def clean_record(
    tx: Transaction, mentions: Mentions, record: Record, tenant: str, *, is_item: bool = False
) -> Any:
    """A node or an edge without its mentions.

    `is_item` says that it is the ledger's record of a backend's item. The record cannot say so
    itself, since any memory may have a field called `item`.
    """
    old = records.PARSER.read(record, 0)
    own = record.get("item", {}) if is_item else {}
    ids = [*old.handles, *source_ids(old.sources), *own.get("namespace", ()), own.get("key", "")]
    ids += [str(record[key]) for key in ("id", "source", "target") if key in record][:2]
    clean = mentions.replace(record, renamed(mentions, ids, [tenant, old.node_class.tenant]))
    if "namespace" in own:
        clean["id"] = tx.release.key.opaque_id(item_name(clean["item"], clean["item"]["key"]))
    if loses_a_label(old.node_class, records.PARSER.read(clean, 0).node_class):
        clean = records.restate(clean, RELABELLED, tx.layout)
        if own and isinstance(own["value"], dict):
            clean["item"]["value"] |= RELABELLED
    return clean


def replace_mentions(tx: Transaction, subject: Subject, unreached: Collection[str]) -> Counter[str]:
    """Replace mentions everywhere but in the ledger, and count the changed rows.

    Memories are counted by graph, and all other rows under `EVERY_GRAPH`.
    The items of an `unreached` backend keep their names, so what restricts them must too.
    """
    changed: Counter[str] = Counter()
    for row in subject.rows_mentioning(tx, _CHANGED):
        if row.graph in unreached and row.shelf in BESIDE_A_MEMORY:
            continue
        with suppress(InvalidInput):  # it would be no valid record; the read-back counts it
            if (new := _clean_row(tx, subject.mentions, row)) != row:
                _link(tx, row, holds=False)
                if new.address != row.address:
                    tx.writes.remove(row.address)
                tx.writes.put(new)
                _link(tx, new, holds=True)
                changed[row.graph if row.shelf == shelf.NODE else EVERY_GRAPH] += 1
    return changed


def read_back(tx: Transaction, subject: Subject, graphs: Collection[str]) -> Counter[str]:
    """Count the person's memories and mentions that are left, as `replace_mentions` counts."""
    left: Counter[str] = Counter()
    for row in subject.rows_mentioning(tx, (*_CHANGED, *_FOLLOWING, shelf.PROFILE)):
        body = body_of(row)
        # These rows' ids are positions, whose digits could match a phone number by chance.
        id = "" if row.shelf in (shelf.EVENT, shelf.IMPORT) else row.id
        has_text = row.shelf in (*_RECORDS, shelf.REVISION)
        if has_text or subject.mentions.rename([id, body]) != [id, body]:
            left[row.graph if row.shelf == shelf.NODE else EVERY_GRAPH] += 1
    for graph in graphs:
        left[graph] += len(tx.store.read([shelf.NODE], graph, [subject.tenant or subject.id]))
        left[graph] += subject.mentions.are_in(graph)
    return left


def clean_ledger(tx: Transaction, subject: Subject, own: Case) -> int:
    """A change that waits is withdrawn, and waits again without its mentions."""
    found = [row for row in subject.rows_mentioning(tx, [shelf.CASE]) if row.id != own.id]
    for row in found:
        old = Case(**body_of(row))
        case = clean_case(tx, subject.mentions, old)
        ledger.save(tx, case)
        if case.state == OPEN and (case.content, case.action) != (old.content, old.action):
            with suppress(InvalidInput):  # it was stale, and stays so
                proposal = proposals.rebuild(tx, case.action, case.content, case.present)
                ledger.close(tx, case, WITHDRAWN)
                applying.file_in_place_of(tx, case, proposal)
    for other in erasures.every(tx.store):
        if other.action_id != own.id and _is_named_in(subject, other.plain):
            other.plain = {}  # it can still be finished from its digests
            erasures.save(tx.writes, other)
    return len(found)


def clean_case(tx: Transaction, mentions: Mentions, case: Case) -> Case:
    """Its action keeps its id, so one whose content has changed can no longer be applied."""
    action, content, present = case.action, case.content, case.present
    names = renamed(mentions, (), [case.id, case.tenant, action["graph_id"], case.requested_at])
    is_item = "outside" in action["parameters"]

    def clean(record: Any) -> Any:
        try:
            new = clean_record(tx, mentions, record, case.tenant, is_item=is_item)
        except InvalidInput:
            return mentions.replace(record, names)
        if is_item and "item" in record:
            names[record["id"]] = new["id"]
        return new

    present = present and clean(present)
    if content and action["kind"] == "add":
        edges = {id: clean(edge) for id, edge in content["edges"].items()}
        content = {"nodes": [*map(clean, content["nodes"])], "edges": edges}
    elif content and action["kind"] == "refresh":
        content = clean(content)
    elif action["kind"] != ERASE_SUBJECT:
        content = (mentions.replace if action["kind"] == "compact" else mentions.rename)(content)
    reviews = [each | {"reason": mentions.replace(each["reason"])} for each in case.reviews]
    rest = mentions.rename(vars(case) | {"content": 0, "present": 0, "reviews": reviews}, names)
    if claimed := tx.writes.load(address := (shelf.CLAIMS, EVERY_GRAPH, case.tenant, case.id)):
        tx.writes.save(address, mentions.rename(claimed, names))
    if action["kind"] == ERASE_SUBJECT:
        rest["action"]["parameters"] |= action["parameters"]
    return Case(**rest | {"content": content, "present": present})


def remove_tenant(
    tx: Transaction,
    subject: Subject,
    stores: Iterable[str],
    unreached: Collection[str],
    spared: Collection[tuple[str, str]],
) -> int:
    """Remove the tenant's rows. Returns how many had text, such as revisions and cases.

    The items of an `unreached` backend still exist, so the rows that restrict them are kept. The
    same goes for the `spared` items, which are given by backend and id.
    """
    key, tenant, with_text = tx.release.key, subject.tenant or subject.id, 0
    for graph in (EVERY_GRAPH, *stores) if subject.tenant else ():
        for row in tx.store.read(_OF_A_TENANT, graph, [tenant]):
            if row.shelf in _RESTRICTING and (graph in unreached or (graph, row.id) in spared):
                continue
            tx.writes.remove(row.address)
            if row.shelf in (shelf.TOMBSTONE, shelf.META):
                tx.writes.put(row._replace(tenant=subject.id))
            elif row.shelf in (*_RECORDS, shelf.REVISION, shelf.CASE):
                with_text += 1
                for text in _texts(row):
                    tx.add_tombstone(tenant, tombstones.text_digest(key, text))
                for review in body_of(row)["reviews"] if row.shelf == shelf.CASE else ():
                    tx.add_tombstone(tenant, tombstones.review_digest(key, review["review_id"]))
    tx.writes.leave_no_stamp(tenant)
    return with_text


def find_tenant(tx: Transaction, subject: Subject) -> str | None:
    """Its name, for an erasure that has only the digest. None if no row has it."""
    shelves = (shelf.STAMP, shelf.EVENT, shelf.CASE, shelf.TOMBSTONE, shelf.META, *BESIDE_A_MEMORY)
    tenants = {row.tenant for each in shelves for row in tx.store.read([each], None, None)}
    return next(filter(subject.is_called, tenants - {SHARED}), None)


def _clean_row(tx: Transaction, mentions: Mentions, row: Row) -> Row:
    body, names = body_of(row), renamed(mentions, (), [row.graph, row.tenant])
    number, colon, id = row.id.partition(":")
    if row.shelf in (shelf.VERSION, shelf.REVISION):
        row = row._replace(id=number + colon + mentions.rename(id))
    elif row.shelf in (shelf.NODE, *BESIDE_A_MEMORY):
        row = row._replace(id=mentions.rename(row.id))
    if row.shelf in _RECORDS:
        clean = clean_record(tx, mentions, body, row.tenant)
        if row.shelf != shelf.EDGE:
            node = records.read_node(clean)
            group = nodes.DERIVED if node.sources else nodes.group_of(node.node_class)
            row = row._replace(group=group, kind=node.kind)
    elif row.shelf == shelf.REVISION:
        ids = [body["key"], *body["namespace"]]
        clean = mentions.replace(body, renamed(mentions, ids, names))
    else:
        clean = mentions.rename(body, names)
        if row.shelf == shelf.LABELS and clean != body:
            clean["written"] = RELABELLED | clean["written"]
    return row if clean == body else row._replace(body=dump_json(clean))


def _link(tx: Transaction, row: Row, *, holds: bool) -> None:
    if row.shelf == shelf.EDGE:
        ids = nodes.edge_ends(records.PARSER.read_edge(body_of(row)))
    else:
        ids = source_ids(nodes.Stored.of(row).node.sources) if row.shelf in _RECORDS else []
    nodes.link(tx, row.address, ids, holds=holds)


def _texts(row: Row) -> Iterator[Any]:
    body = body_of(row)
    if row.shelf == shelf.REVISION:
        yield body["text"]
    elif row.shelf in (shelf.NODE, shelf.VERSION):
        yield body
    elif row.shelf == shelf.CASE and (content := body["content"]):
        kind = body["action"]["kind"]
        if kind == "add":
            yield from content["nodes"]
        elif kind == "refresh":
            yield content


def _is_named_in(subject: Subject, plain: Mapping[str, Any]) -> bool:
    return subject.is_called(plain.get("tenant")) or subject.mentions.are_in(dict(plain))
