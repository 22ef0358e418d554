"""Where a person is: the memories of their tenant, and the mentions of them in everyone else's."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from phase_memory.digest import Key
from phase_memory.formats.fields import read_class
from phase_memory.formats.json_text import parse_json
from phase_memory.formats.layout import Layout
from phase_memory.formats.values import read_field, read_name
from phase_memory.guard.items import Items
from phase_memory.model.errors import InvalidInput, Refusal
from phase_memory.model.node import NodeClass
from phase_memory.policy.labels import settle
from phase_memory.policy.mentions import Mentions, marks_of, prefilter, read_mentions
from phase_memory.ports import Item, Query, Ref, Row
from phase_memory.store import records
from phase_memory.store.rows import NODE, SHARED, STAMP, body_of
from phase_memory.store.transaction import Transaction

_PAGE = 10_000


class Subject:
    """The person, known by keyed digests: `id` of their tenant, and `marks` of their mentions.

    The search is faster if the plain `tenant` and mention `values` are known too.
    """

    def __init__(
        self,
        key: Key,
        id: str,
        marks: Sequence[str],
        tenant: str | None = None,
        values: Sequence[str] | None = None,
    ) -> None:
        self.id, self.mentions, self.tenant, self.values = id, Mentions(key, marks), tenant, values
        self._key = key
        self.is_in = lru_cache(maxsize=1 << 16)(self._is_in)

    @classmethod
    def named(cls, key: Key, tenant: object, mentions: Iterable[str] | str) -> "Subject":
        name, values = read_field(read_name, tenant, "tenant"), read_mentions(mentions)
        return cls(key, key.opaque_id(name), marks_of(key, values), name, values)

    def is_called(self, name: str | None) -> bool:
        if self.tenant is not None or not name:
            return bool(name) and name == self.tenant
        return self._key.opaque_id(name) == self.id

    def _is_in(self, name: str) -> bool:
        return self.is_called(name) or self.mentions.are_in(name)

    def is_mentioned_in(self, item: Item) -> bool:
        return self.mentions.are_in([*item.ref, item.value, dict(item.options)])

    def names_a_namespace_of(self, item: Item) -> bool:
        """If it is another tenant's, it may be misfiled. It is reported, but never deleted."""
        return any(self.is_called(str(part)) for part in item.ref.namespace)

    def owns(self, node_class: NodeClass, layout: Layout) -> bool:
        return self.is_called(settle(node_class, layout).tenant)

    def rows_mentioning(self, tx: Transaction, shelves: Sequence[str]) -> list[Row]:
        """Other tenants' rows that mention the person, even in the name of a field."""
        if not self.mentions:
            return []
        pick = self._pick if self.values is None else prefilter(self.values)
        rows = (row for row in tx.store.search(shelves, pick) if not self.is_called(row.tenant))
        return [row for row in rows if self.mentions.are_in([row.id, row.body and body_of(row)])]

    def _pick(self, rows: Sequence[bytes]) -> Iterator[int]:
        for at, (id, _, body) in enumerate(row.rpartition(b"\0") for row in rows):
            if self.mentions.are_in([id.decode(), body and parse_json(body, "a stored row")]):
                yield at


def check_scope(tx: Transaction) -> None:
    if not tx.all_tenants:
        remedy = "name no tenant in the policy context, and fix none in the config"
        raise Refusal("out_of_scope", f"finding a person needs access to all tenants; {remedy}")


def stored_graphs(tx: Transaction) -> list[str]:
    return sorted({row.graph for row in tx.store.read([STAMP], None, None)})


def shared_nodes_of(tx: Transaction, subject: Subject, graph: str) -> list[Row]:
    """Nodes that were stored as shared, but are the person's under the present `[fields]`."""
    rows = tx.store.read([NODE], graph, [SHARED]) if tx.layout.tenant_keys else []
    find = records.PARSER.layout.find
    return [row for row in rows if subject.owns(read_class(find(body_of(row))), tx.layout)]


class Listed(NamedTuple):
    """A backend's items, by what they have to do with the person."""

    own: list[Item]
    mentioning: list[Item]
    others: list[Item]
    unreadable: list[Item]
    """Those whose owner or content cannot be read."""


def list_backend(tx: Transaction, items: Items, subject: Subject) -> Listed:
    found = Listed([], [], [], [])
    for item in every_item(items):
        if _is_theirs(tx, items, subject, item):
            found.own.append(item)
        elif item.problem:
            found.unreadable.append(item)
        elif subject.names_a_namespace_of(item) or subject.is_mentioned_in(item):
            found.mentioning.append(item)
        else:
            found.others.append(item)
    return found


def _is_theirs(tx: Transaction, items: Items, subject: Subject, item: Item) -> bool:
    if item.ref.tenant is None:  # its value may name its tenant
        with suppress(InvalidInput):
            return subject.owns(items.node(item).node_class, tx.layout)
    return subject.is_called(item.ref.tenant)


def every_item(items: Items) -> Iterator[Item]:
    query, seen, cursor = Query(all_tenants=True, limit=_PAGE), set[Ref](), None
    while True:
        page, cursor = items.backend.list_items(query, cursor)
        yield from (item for item in page if item.ref not in seen)
        seen.update(item.ref for item in page)
        if cursor is None:
            return
