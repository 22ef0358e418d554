"""The origin of each stored node and of each backend's item, and the history of their writes.

A write *builds on* a memory if it keeps some of its text, merges it or derives from it. It then
takes over that memory's sources, so that no rewrite makes a text more trusted. That is not lineage:
nothing is withheld or deleted because of it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from phase_memory.formats.json_text import dump_json
from phase_memory.formats.plain import take_apart
from phase_memory.formats.values import comparable
from phase_memory.model.node import Record
from phase_memory.model.origin import Origin
from phase_memory.ports import Row
from phase_memory.store import records
from phase_memory.store.rows import EVENT, IMPORT, ORIGIN, body_of
from phase_memory.store.transaction import Transaction, with_shared

WRITE = "write"
"""The key of a history event under which `Written` has its facts. It is never shown."""

_STATEMENT_ENDS = re.compile(r'[\n"]|[.!?;](?:\s|$)|[。！？]')
_SHORTEST_STATEMENT = 12
_FEWEST_WORDS = 4
_NAMED_TOGETHER = 4096
_NAMING_FIELDS = ("id", "key", "namespace", "user_id", "tenant", "labels", "tags", "derived_from")


def statements(record: Record) -> set[str]:
    """The sentences and lines of a memory's texts, folded."""
    return {each for text in _texts(record) for each in _statements(text)} - {""}


def has_any(record: Record, wanted: Iterable[str]) -> bool:
    """Whether it has one of these statements."""
    folded = [*map(comparable, _texts(record))]
    return any(each in text for each in wanted for text in folded)


def keeps_text(old: Record, new: Record) -> bool:
    return records.text_of(old) == records.text_of(new) or has_any(new, statements(old))


def _texts(record: Record) -> set[str]:
    """With the sentences in its other fields, which a model may be shown as well."""
    _, texts, keys = take_apart([record], str)
    others = (text for text, key in zip(texts, keys, strict=True) if key not in _NAMING_FIELDS)
    return {records.text_of(record), *(t for t in others if len(t.split()) >= _FEWEST_WORDS)}


def _statements(text: str) -> set[str]:
    """Very short ones count only if there are no others."""
    found = {comparable(each) for each in _STATEMENT_ENDS.split(text)}
    return {each for each in found if len(each) >= _SHORTEST_STATEMENT} or {comparable(text)}


def read(row: Row) -> Origin | None:
    """None where a backend's write may or may not have been made."""
    return (body := body_of(row)) and Origin.of(body)


def of(tx: Transaction, graph: str, tenant: str, ids: Collection[str]) -> list[Origin]:
    """Those that are known, of the memories that these ids can mean to the tenant."""
    return [*filter(None, map(read, tx.store.read([ORIGIN], graph, with_shared(tenant), ids)))]


def of_nodes(tx: Transaction, graph: str, nodes: Sequence[Row]) -> list[Origin | None]:
    """None for what was written before origins were kept."""
    tenants, ids = [*{row.tenant for row in nodes}], {row.id for row in nodes}
    own = {row[2:4]: read(row) for row in tx.store.read([ORIGIN], graph, tenants, ids)}
    is_whole = all(row[2:4] in own for row in nodes)
    imports = [] if is_whole else tx.store.read([IMPORT], graph, tenants)

    def imported(node: Row) -> Origin | None:
        within = (row for row in imports if int(row.id) <= node.position < row.position)
        return next(map(read, within), None) if node.revision == 1 else None

    return [own.get(row[2:4]) or imported(row) for row in nodes]


def untrusted_sources(tx: Transaction, graph: str, names: Collection[str] | None) -> list[str]:
    """Of the untrusted ones among the memories that the log calls so, or among all in scope."""
    rows = tx.store.read([ORIGIN], graph, tx.readable, names)
    # A name may be the digest that stands for an unsafe id.
    if digests := {n for n in names or () if n.startswith("id:")} - {row.id for row in rows}:
        every = tx.store.read([ORIGIN], graph, tx.readable)
        named = zip(every, tx.pseudonymize(row.id for row in every), strict=True)
        rows += (row for row, name in named if name in digests)
    found = (each for each in map(read, rows) if each and each.untrusted)
    return [*dict.fromkeys(source for each in found for source in each.sources)]


def inherit(own: Origin, parents: Iterable[Origin], approvers: Sequence[str] = ()) -> Origin:
    """The origin of a memory. `approvers` have seen its content, which makes that trusted."""
    untrusted = bool(own.sources)
    for parent in parents:
        own, untrusted = own.with_sources(parent.sources), untrusted or parent.untrusted
    if not own.sources:
        return own
    return own._replace(untrusted=untrusted and not approvers, approved_by=tuple(approvers))


def of_derived(
    tx: Transaction, graph: str, tenant: str, built_on: Mapping[str, Collection[str]]
) -> dict[str, Origin]:
    """Of those among some new memories that take over sources, also from one another."""
    wanted = {id for each in built_on.values() for id in each}
    rows = tx.store.read([ORIGIN], graph, with_shared(tenant), wanted)
    stored = [(row.id, each) for row in rows if (each := read(row)) and each.sources]
    children = defaultdict(list)
    for id, parents in built_on.items() if stored else ():
        for parent in parents:
            children[parent].append(id)
    found: dict[str, Origin] = {}
    while stored:
        parent, origin = stored.pop()
        for id in children[parent]:
            was = found.get(id)
            found[id] = inherit(tx.origin, filter(None, (was, origin)))
            stored += [(id, found[id])] if found[id] != was else []
    return found


def replaceable(
    tx: Transaction, graph: str, addresses: Collection[tuple[str, str]]
) -> set[tuple[str, str]]:
    """By tenant and id, the untrusted memories, if the writer is trusted. Otherwise an untrusted
    run could hold up a later write by taking its key."""
    if tx.write_rules.untrusted != "zone" or tx.origin.sources:
        return set()
    tenants, ids = {tenant for tenant, _ in addresses}, {id for _, id in addresses}
    rows = tx.store.read([ORIGIN], graph, [*tenants], ids)
    return {row[2:4] for row in rows if (each := read(row)) and each.untrusted}


def row_of(graph: str, tenant: str, id: str, origin: Origin, revision: int = 0) -> Row:
    return Row(ORIGIN, graph, tenant, id, dump_json(origin.to_dict()), revision=revision)


class Written(NamedTuple):
    """One event of a graph's history, as an undo needs it. Memories have their names in the log."""

    graph: str
    tenant: str
    kind: str
    operation_id: str
    at: str
    position: int
    is_approved: bool
    names: list[str] | None
    """None for a large import."""
    origin: Origin
    """The writer's own."""
    replaced: Mapping[str, int] | None = None
    """The revision that each memory had before. None if an earlier release made the event."""
    built_on: Mapping[str, list[str]] = {}
    first: int | None = None
    """The rows that it added have the positions from here up to its own."""
    labels: Mapping[str, list[str]] | None = None
    """Those that it has `added` and `removed`."""
    restores: int | None = None
    has_edges: bool = False
    is_transcript: bool = False
    undone: Sequence[list[Any]] = ()
    """An undo's marks on earlier writes, as in `cross_store/revisions.py`."""

    def revision_of(self, name: str) -> int | None:
        """The one that it made of this memory. None if an earlier release did not say."""
        if self.kind in ("import", "add"):
            return 1
        return None if self.replaced is None else self.replaced.get(name, 0) + 1


def facts(
    tx: Transaction,
    origin: Origin,
    replaced: Mapping[str, int] = {},
    built_on: Mapping[str, Collection[str]] = {},
    **others: Any,
) -> dict[str, Any]:
    """For `Transaction.remember`."""
    # An import can bring millions, so only the few unsafe ones are kept.
    ids = chain(replaced, built_on, chain.from_iterable(built_on.values()))
    unsafe: dict[str, str] = {}
    while some := [*islice(ids, _NAMED_TOGETHER)]:
        unsafe.update(
            (id, new) for id, new in zip(some, tx.pseudonymize(some), strict=True) if id != new
        )

    def name(id: str) -> str:
        return unsafe.get(id, id)

    if unsafe:
        built_on = {name(id): [*map(name, each)] for id, each in built_on.items()}
    stated = {
        "origin": origin.to_dict(),
        "replaced": {name(id): revision for id, revision in replaced.items()},
        "built_on": {id: tuple(each) for id, each in built_on.items() if each},
    }
    return {WRITE: stated | {key: value for key, value in others.items() if value}}


def history(tx: Transaction, graph: str | None, tenants: Sequence[str] | None) -> Iterator[Written]:
    """Oldest first."""
    for row in tx.store.read([EVENT], graph, tenants):
        event = body_of(row)
        id = event["operation_id"]
        stated = event.get(WRITE, {})
        own = {"actor": event["actor"], "operation_id": id, "at": event["timestamp"]}
        stated["origin"] = Origin.of(stated.get("origin", own))
        when = event["timestamp"], row.position, bool(event.get("reviewers"))
        yield Written(row.graph, row.tenant, event["kind"], id, *when, event.get("nodes"), **stated)


def of_revision(tx: Transaction, place: tuple[str, str, str], revision: int) -> list[Origin]:
    """Those of the writes that made this revision of the memory which the log calls so."""
    graph, tenant, name = place
    if (graph, tenant) not in tx.histories:
        by_name = tx.histories[graph, tenant] = defaultdict(list)
        for each in history(tx, graph, [tenant]):
            for written in each.names or ():
                by_name[written].append(each)
    found: list[Origin] = []
    for each in tx.histories[graph, tenant][name]:
        if (each.replaced or {}).get(name, 0) < revision:
            if name not in each.built_on.get(name, ()):
                found.clear()
            untrusted = bool(each.origin.sources) and not each.is_approved
            found.append(each.origin._replace(untrusted=untrusted))
    return found
