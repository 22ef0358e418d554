"""What we keep in a store, and the guarded way to its adapter.

Bodies are JSON. These are the shelves of layout 1:

- `node`, by the node's id: the record. `group` is its class, or empty if it is derived.
- `edge`, by a keyed digest of it: the record.
- `version`, by `REVISION:ID`: an earlier record.
- `link`, by a keyed digest of a node's id: the derived nodes, earlier records and edges that refer
  to it.
- `hold`, by the node's id: the pending deletions and undos that keep it out of recall.
- `deletion` and `restriction`, by the node's id: each pending action's id, and for an edit the
  classes and sources that it would add.
- `stamp`, with an empty id or `earlier`: under `commits`, the latest operations that changed this
  graph and tenant, newest first, each with the ids that it wrote. Any other body only shows that
  something has changed.
- `event`, by its position: one change, without text. `write` has its origin, the revisions that it
  replaced and what it built on.
- `labels`, by a backend's item: its added labels and tags, and the restrictions that it was last
  written with.
- `origin`, by the item or node: the origin of its last write. For an item, `revision` counts its
  writes.
- `import`, by its first position: the origin of a large import's nodes, up to its own `position`.
- `revision`, by `REVISION:ID`: an item's earlier value with its address, options, text and added
  labels. `stored_at` is when it was replaced.

These have an empty graph, except for `once:`:

- `case`, by the action's id: the action, its requesters, proposed content and reviews. `group` is
  its state.
- `claims`, by the action's id: the addresses of its `deletion` or `restriction` rows.
- `backend`, by a wrapped store's name: its mode, if it only observes. The row keeps that name from
  being read as an empty graph.
- `run`, by the run's id: the untrusted sources that it has read.
- `source`, by a keyed digest of an item's id: no body. A write has named that item as a source.
- `tombstone`, by a keyed digest of a deleted id or text, or of a backend's item that was deleted or
  rewritten: no body.
- `erasure`, by the action's id, or empty for the overview: the keyed digests of an erased person
  and their mentions, its progress and its statement. The plain values are there only until it ends.
- `profile`, by the graph's id, or empty for all: the profile.
- `journal`, by the operation's id: the events that it has yet to write.
- `unerased`, by the operation's id: a deletion that is not yet purged.
- `change`, by the operation's id: no body. It shows that the store has had this change.
- `meta`: `store` has the layout's version and the key's fingerprint, `id` the store's random id,
  and `position` the next position. `once:` and a digest marks an import that is not repeated.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, ParamSpec, TypeVar

import orjson

from phase_memory.digest import IF_KEY_IS_LOST, Key
from phase_memory.formats.json_text import parse_json
from phase_memory.model.errors import ConfigError, InvalidInput, StoreError
from phase_memory.ports import (
    Address,
    CaseQueue,
    ItemLocks,
    MemoryStore,
    Row,
    RowSearch,
    adapter_name,
)
from phase_memory.ports.store import Pick

P = ParamSpec("P")
T = TypeVar("T")

LAYOUT_VERSION = 1
SHARED = ""
"""The tenant of what is no tenant's."""
EVERY_GRAPH = ""

NODE, EDGE, HOLD, STAMP = "node", "edge", "hold", "stamp"
LINK, VERSION, EVENT, TOMBSTONE = "link", "version", "event", "tombstone"
DELETION, RESTRICTION, CLAIMS = "deletion", "restriction", "claims"
CASE, PROFILE = "case", "profile"
BACKEND, LABELS, ORIGIN, REVISION, SOURCE = "backend", "labels", "origin", "revision", "source"
RUN, IMPORT, ERASURE = "run", "import", "erasure"
OBSERVES = b'{"mode":"observe"}'
"""The body of a `backend` row whose wrapper only observes."""
BY_HAND = "labelled"
"""The group of a `labels` row that the `label` operation has just added to."""
ITEM = "item"
"""Marks a row that stands for a backend's item, and is never stored."""
META, JOURNAL, UNERASED, CHANGE = "meta", "journal", "unerased", "change"

_LONGEST_PAGE = 4096


class Store:
    """An adapter whose failures are all `StoreError`s, with no row's content in them."""

    def __init__(self, adapter: MemoryStore) -> None:
        self.adapter = adapter
        self.name = adapter_name(adapter)
        self.has_item_locks = isinstance(adapter, ItemLocks)
        self.has_queue = isinstance(adapter, CaseQueue)
        self.erased: dict[str, Any] = {}
        """The matcher of erased people's mentions, by its version."""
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

    def search(
        self, shelves: Sequence[str], pick: Pick, tenants: Sequence[str] | None = None
    ) -> list[Row]:
        """Among all graphs. `pick` is as for `RowSearch`."""
        ids = None
        if isinstance(self.adapter, RowSearch):
            ids = self._call(self.adapter.search, shelves, pick)
        rows, found = self.read(shelves, None, tenants, ids), list[Row]()
        for batch in (rows[at : at + _LONGEST_PAGE] for at in range(0, len(rows), _LONGEST_PAGE)):
            picked = pick([b"%b\0%b" % (row.id.encode(), row.body) for row in batch])
            found += (batch[at] for at in sorted(picked))
        return found

    def groups(self, shelf: str, graph: str, tenants: Sequence[str] | None) -> set[str]:
        return self._call(self.adapter.groups, shelf, graph, tenants)

    def queue(
        self, state: str, tenant: str | None, after: int, page: int, parts: Sequence[bytes]
    ) -> Iterator[Row]:
        """If the store `has_queue`. The pages grow, since a filter may pass over many rows."""
        adapter: Any = self.adapter
        while rows := self._call(adapter.read_queue, state, tenant, after, page, parts):
            yield from rows
            if len(rows) < page:
                return
            after, page = rows[-1].position, min(page * 4, _LONGEST_PAGE)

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
    def lock(self, item: str = "", *, wait: bool = True) -> Iterator[bool]:
        """The writers' lock or, if the store `has_item_locks`, that of one item."""
        adapter: Any = self.adapter
        take = partial(adapter.item_lock, item) if item else adapter.lock
        with ExitStack() as stack:
            held = self._call(lambda: stack.enter_context(take(wait=wait)))
            if wait and held is not True:
                raise StoreError(f"store {self.name!r} did not give its lock; try again")
            yield held

    def check_key(self, key: Key) -> None:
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
                f"key, with the retired ones after it if it was rotated. {IF_KEY_IS_LOST}"
            )

    def _call(self, method: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        try:
            return method(*arguments, **options)
        except (StoreError, MemoryError):
            raise
        except Exception as error:
            problem = f"store {self.name!r} raised {type(error).__name__}"
        raise StoreError(f"{problem}; run `phase-memory doctor`")


class ReadAhead(Store):
    """For a batch of work that needs no lock: it reads each shelf once for all of these ids.

    `tenants` must be all that the work asks about.
    """

    def __init__(self, store: Store, tenants: Sequence[str] | None, ids: set[str]) -> None:
        vars(self).update(vars(store))
        self._tenants, self._ids = tenants, ids
        self._rows: dict[tuple[str | None, tuple[str, ...]], dict[str, list[Row]]] = {}

    def read(
        self,
        shelves: Sequence[str],
        graph: str | None = EVERY_GRAPH,
        tenants: Sequence[str] | None = (SHARED,),
        ids: Collection[str] | None = None,
        skip: Collection[str] = (),
    ) -> list[Row]:
        if skip or not ids or not self._ids.issuperset(ids):
            return super().read(shelves, graph, tenants, ids, skip)
        key = graph, tuple(shelves)
        if key not in self._rows:
            self._rows[key] = defaultdict(list)
            for row in super().read(shelves, graph, self._tenants, self._ids):
                self._rows[key][row.id].append(row)
        found = (row for id in ids for row in self._rows[key].get(id, ()))
        return [row for row in found if tenants is None or row.tenant in tenants]


def body_of(row: Row) -> Any:
    try:
        return parse_json(row.body, row.shelf)
    except InvalidInput:
        raise StoreError(f"a stored {row.shelf} is damaged; run `phase-memory doctor`") from None
