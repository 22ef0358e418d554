"""What one operation would change in the store, with the links and stamps that follow."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from phase_memory.formats.json_text import dump_json
from phase_memory.ports import Address, Row
from phase_memory.store import stamps
from phase_memory.store.rows import (
    EDGE,
    EVERY_GRAPH,
    HOLD,
    LINK,
    META,
    NODE,
    RESTRICTION,
    SHARED,
    Store,
    body_of,
)
from phase_memory.store.stamps import MOST_IDS

_Link = tuple[str, str, bool]
"""The shelf and the id of a referrer, and whether it still refers."""


class WriteSet:
    """Nothing of it reaches the store unless all of it does."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows: dict[Address, Row | None] = {}
        self._bulk: list[Iterable[Row]] = []
        self._written: dict[tuple[str, str], set[str] | None] = {}
        """For the stamp of each graph and tenant whose recall changes."""
        self._links: dict[tuple[str, str], dict[str, list[_Link]]] = {}

    def __bool__(self) -> bool:
        return bool(self._rows or self._bulk)

    def load(self, address: Address) -> Any:
        """A row's body as this draft would leave it, or None."""
        shelf, graph, tenant, id = address
        if address in self._rows:
            row = self._rows[address]
        else:
            row = next(iter(self._store.read([shelf], graph, [tenant], [id])), None)
        return None if row is None else body_of(row)

    def instead_of(self, row: Row) -> Row | None:
        """A stored row as this draft would leave it."""
        return self._rows.get(row[:4], row)

    def rows(self, shelf: str) -> dict[Address, Row]:
        return {at: row for at, row in self._rows.items() if row and row.shelf == shelf}

    def removed(self, shelf: str) -> list[Address]:
        return [at for at, row in self._rows.items() if row is None and at[0] == shelf]

    def save(self, address: Address, body: Any, position: int = 0, group: str = "") -> None:
        self.put(Row(*address, dump_json(body), position, group))

    def put(self, row: Row) -> None:
        self._set(row[:4], row)

    def remove(self, address: Address) -> None:
        self._set(address, None)

    def put_nodes(self, graph: str, counts: Counter[str], rows: Iterable[Row]) -> None:
        """New nodes, and how many each tenant gets. Many are made only as the store takes them."""
        if counts.total() > MOST_IDS:
            self._bulk.append(rows)
            self._written |= {(graph, tenant): None for tenant in counts}
        else:
            for row in rows:
                self.put(row)

    def link(self, target: str, referrer: Address, *, holds: bool = True) -> None:
        """Note that a node or an edge refers to the node with this opaque id, or no longer does."""
        shelf, graph, tenant, id = referrer
        targets = self._links.setdefault((graph, tenant), {})
        if target in targets:
            targets[target].append((shelf, id, holds))
        else:  # most have one, and appending would make room for four
            targets[target] = [(shelf, id, holds)]

    def leave_no_stamp(self, tenant: str) -> None:
        """For a tenant whose every row is removed, its stamps included."""
        self._written = {at: ids for at, ids in self._written.items() if at[1] != tenant}

    def positions(self, count: int = 1) -> int:
        """The first of `count` new places in the store's order."""
        address = (META, EVERY_GRAPH, SHARED, "position")
        first: int = self.load(address) or 1
        self.save(address, first + count)
        return first

    def commit(self, operation_id: str, *also: Row) -> None:
        links = [self._merge_links(*owner, targets) for owner, targets in self._links.items()]
        removed = [address for address, row in self._rows.items() if row is None]
        put = chain(
            *self._bulk, *links, filter(None, self._rows.values()), self._stamps(operation_id), also
        )
        self._store.commit(put, removed)

    def _stamps(self, operation_id: str) -> list[Row]:
        return [
            row
            for (graph, tenant), ids in self._written.items()
            for row in stamps.after(self._store, graph, tenant, operation_id, ids)
        ]

    def _merge_links(
        self, graph: str, tenant: str, targets: dict[str, list[_Link]]
    ) -> Iterator[Row]:
        """Removes the rows that become empty. The others are made only as the store takes them."""
        for row in self._store.read([LINK], graph, [tenant], targets):
            targets[row.id][:0] = [(shelf, id, True) for shelf, id in body_of(row)]
        for target, links in targets.items():
            if _referrers(links):
                self._rows.pop((LINK, graph, tenant, target), None)
            else:
                self.remove((LINK, graph, tenant, target))
        return (
            Row(LINK, graph, tenant, target, dump_json(referrers))
            for target, links in targets.items()
            if (referrers := _referrers(links))
        )

    def _set(self, address: Address, row: Row | None) -> None:
        self._rows[address] = row
        shelf, graph, tenant, id = address
        if shelf in (NODE, EDGE, HOLD, RESTRICTION):
            ids = self._written.setdefault((graph, tenant), set())
            if row is None or ids is None or len(ids) >= MOST_IDS:
                self._written[graph, tenant] = None
            else:
                ids.add(id)


def _referrers(links: list[_Link]) -> list[tuple[str, str]]:
    latest = {(shelf, id): holds for shelf, id, holds in links}
    return [referrer for referrer, holds in latest.items() if holds]
