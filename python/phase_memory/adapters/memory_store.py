"""The store of `Runtime()`, for tests and local work."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from operator import attrgetter
from threading import Lock

from phase_memory.ports import Address, Row
from phase_memory.ports.locks import LockQueue, check_lock_name, reset_now_and_after_fork


class InMemoryStore:
    """Keeps rows in dictionaries. Nothing outlives the process, and a fork gets its own copy."""

    name = "memory"
    volatile = True

    def __init__(self) -> None:
        self._shelves: dict[tuple[str, str], dict[str, dict[str, Row]]] = {}
        self._locks = LockQueue()
        reset_now_and_after_fork(self, InMemoryStore._start_afresh)

    def _start_afresh(self) -> None:
        self._access = Lock()

    def read(
        self,
        shelves: Sequence[str],
        graph: str | None,
        tenants: Sequence[str] | None,
        ids: Collection[str] | None = None,
        skip: Collection[str] = (),
    ) -> list[Row]:
        found: list[Row] = []
        with self._access:
            graphs = {each for _, each in self._shelves} if graph is None else [graph]
            for owners in (self._shelves.get((s, g), {}) for s in shelves for g in graphs):
                for tenant in owners if tenants is None else owners.keys() & tenants:
                    rows = owners[tenant]
                    found += (
                        rows.values() if ids is None else map(rows.__getitem__, rows.keys() & ids)
                    )
        found.sort(key=attrgetter("position"))
        return [r._replace(body=b"") if r.group in skip else r for r in found] if skip else found

    def groups(self, shelf: str, graph: str, tenants: Sequence[str] | None) -> set[str]:
        return {row.group for row in self.read([shelf], graph, tenants)}

    def lock(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        return self._locks.hold("", wait)

    def item_lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        check_lock_name(name)
        return self._locks.hold(name, wait)

    def commit(self, put: Iterable[Row], remove: Iterable[Address] = ()) -> None:
        rows, addresses = list(put), list(remove)  # whatever can fail does so before any change
        with self._access:
            for shelf, graph, tenant, id in addresses:
                self._shelves.get((shelf, graph), {}).get(tenant, {}).pop(id, None)
            for row in rows:
                owners = self._shelves.setdefault((row.shelf, row.graph), {})
                owners.setdefault(row.tenant, {})[row.id] = row

    def purge(self) -> bool:
        return True

    def check(self) -> list[str]:
        return []
