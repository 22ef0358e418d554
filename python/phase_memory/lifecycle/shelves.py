"""What we keep in a store, and the changes that one operation has yet to commit."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any, ParamSpec, TypeVar

import orjson

from phase_memory.digest import Key
from phase_memory.formats.json_text import dump_json, parse_json
from phase_memory.model.errors import ConfigError, InvalidInput, StoreError
from phase_memory.ports import Address, MemoryStore, Row, adapter_name

P = ParamSpec("P")
T = TypeVar("T")

LAYOUT_VERSION = 1
SHARED = ""
"""The tenant of what is no tenant's."""
EVERY_GRAPH = ""

# docs/stores.md describes each shelf.
NODE, EDGE, HOLD, STAMP = "node", "edge", "hold", "stamp"
LINK, VERSION, EVENT, TOMBSTONE = "link", "version", "event", "tombstone"
CASE, PROFILE = "case", "profile"
META, JOURNAL, UNERASED = "meta", "journal", "unerased"

_RECALLED = (NODE, EDGE, HOLD)


class Store:
    """An adapter whose failures are all `StoreError`s, with no row's content in them."""

    def __init__(self, adapter: MemoryStore) -> None:
        self.adapter = adapter
        self.name = adapter_name(adapter)
        self.retains: list[str] = [*getattr(adapter, "retains", ())]

    def read(
        self,
        shelves: Sequence[str],
        graph: str | None = EVERY_GRAPH,
        tenants: Sequence[str] | None = (SHARED,),
        ids: Collection[str] | None = None,
        skip: Collection[str] = (),
    ) -> list[Row]:
        if ids is not None and not ids:
            return []
        return self._call(lambda: list(self.adapter.read(shelves, graph, tenants, ids, skip)))

    def groups(self, shelf: str, graph: str, tenants: Sequence[str] | None) -> set[str]:
        return self._call(self.adapter.groups, shelf, graph, tenants)

    def commit(self, put: Iterable[Row], remove: Iterable[Address] = ()) -> None:
        self._call(self.adapter.commit, put, remove)

    def purge(self) -> bool:
        try:
            return self._call(self.adapter.purge) is True
        except StoreError:  # such as a disk too full to rewrite the file; it is tried again
            return False

    def check(self) -> list[str]:
        return self._call(self.adapter.check)

    @contextmanager
    def lock(self, *, wait: bool = True) -> Iterator[bool]:
        with ExitStack() as stack:
            held = self._call(lambda: stack.enter_context(self.adapter.lock(wait=wait)))
            if wait and held is not True:
                raise StoreError(f"store {self.name!r} did not give its lock; try again")
            yield held

    def verify_key(self, key: Key) -> None:
        """Digests made with another key would match nothing, tombstones included."""
        ours = {"layout": LAYOUT_VERSION, "key": key.fingerprint}
        if not (rows := self.read([META], ids=["store"])):
            with self.lock():
                if not (rows := self.read([META], ids=["store"])):
                    rows = [Row(META, EVERY_GRAPH, SHARED, "store", orjson.dumps(ours))]
                    self.commit(rows)
        found = body_of(rows[0])
        if found["layout"] != LAYOUT_VERSION:
            raise ConfigError(f"the store has layout {found['layout']}; upgrade phase-memory")
        if found["key"] != ours["key"]:
            raise ConfigError(
                f"the store was made with another key (fingerprint {found['key']}); restore that "
                "key, or export the graphs with it and import them into a new store"
            )

    def _call(self, method: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        try:
            return method(*arguments, **options)
        except StoreError:
            raise
        except Exception as error:
            problem = f"store {self.name!r} raised {type(error).__name__}"
        raise StoreError(f"{problem}; run `phase-memory doctor`")


def body_of(row: Row) -> Any:
    try:
        return parse_json(row.body, row.shelf)
    except InvalidInput:
        raise StoreError(f"a stored {row.shelf} is damaged; run `phase-memory doctor`") from None


class Draft:
    """The changes of one operation. Nothing reaches the store unless all of them do."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._rows: dict[Address, Row | None] = {}
        self._bulk: list[Iterable[Row]] = []
        self._recalled: set[tuple[str, str]] = set()
        self._links: dict[tuple[str, str], dict[str, dict[tuple[str, str], bool]]] = {}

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

    def rows(self, shelf: str) -> dict[Address, Row]:
        return {at: row for at, row in self._rows.items() if row and row.shelf == shelf}

    def save(self, address: Address, body: Any, position: int = 0, group: str = "") -> None:
        self.put(Row(*address, dump_json(body), position, group))

    def put(self, row: Row) -> None:
        self._set(row[:4], row)

    def remove(self, address: Address) -> None:
        self._set(address, None)

    def put_nodes(self, graph: str, tenants: Iterable[str], rows: Iterable[Row]) -> None:
        """New nodes in bulk, which are made only as the store takes them."""
        self._bulk.append(rows)
        self._recalled.update((graph, tenant) for tenant in tenants)

    def link(self, target: str, referrer: Address, *, holds: bool = True) -> None:
        """Note that a node or an edge refers to the node with this opaque id, or no longer does."""
        shelf, graph, tenant, id = referrer
        self._links.setdefault((graph, tenant), {}).setdefault(target, {})[shelf, id] = holds

    def positions(self, count: int = 1) -> int:
        """The first of `count` new places in the store's order."""
        address = (META, EVERY_GRAPH, SHARED, "position")
        first: int = self.load(address) or 1
        self.save(address, first + count)
        return first

    def commit(self, operation_id: str, *also: Row) -> None:
        self._merge_links()
        stamp = orjson.dumps(operation_id)
        stamps = [Row(STAMP, graph, tenant, "", stamp) for graph, tenant in self._recalled]
        removed = [address for address, row in self._rows.items() if row is None]
        put = chain(*self._bulk, filter(None, self._rows.values()), stamps, also)
        self._store.commit(put, removed)

    def _merge_links(self) -> None:
        for (graph, tenant), targets in self._links.items():
            rows = self._store.read([LINK], graph, [tenant], targets)
            known = {row.id: dict.fromkeys(map(tuple, body_of(row)), True) for row in rows}
            for target, changes in targets.items():
                merged = known.get(target, {}) | changes
                if referrers := [each for each, holds in merged.items() if holds]:
                    self.save((LINK, graph, tenant, target), referrers)
                else:
                    self.remove((LINK, graph, tenant, target))

    def _set(self, address: Address, row: Row | None) -> None:
        self._rows[address] = row
        if address[0] in _RECALLED:
            self._recalled.add(address[1:3])
