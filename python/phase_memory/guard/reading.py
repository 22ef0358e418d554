"""One read of a backend: its items come a page at a time, and pass the reader and the release."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from phase_memory.guard.items import Items
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Node, NodeClass, Source
from phase_memory.pipeline.run import OperationContext
from phase_memory.policy.read import ALLOWED, INVALID, OUT_OF_SCOPE, Link, in_scope, inactive
from phase_memory.ports import Item, Query, Ref, Row
from phase_memory.recall.receipt import receipt
from phase_memory.store import pending
from phase_memory.store.rows import HOLD, RESTRICTION, SHARED
from phase_memory.store.transaction import Transaction

_LARGEST_BATCH = 2048


class Reading:
    """`tx` tells what waits for a review. A runtime without a store has none."""

    def __init__(self, items: Items, ctx: OperationContext, tx: Transaction | None) -> None:
        self._items, self._ctx, self._tx = items, ctx, tx
        self._context = ctx.request.context
        self._release = ctx.release.uncounted()
        self._sources: dict[str, set[Ref]] = {}
        """By id, where the sources of the items so far may be."""
        self._fetched: dict[str, Link] = {}
        self._verdicts: Counter[int] = Counter()
        self._left_out: Counter[str] = Counter()
        self._problems: dict[str, None] = {}
        self._originals: dict[Ref, Item] = {}

    def show(self, items: Iterable[Item], ignored: Collection[str] = ()) -> list[Item]:
        """Scrubbed copies of those that may be read. One that is invalid fails no other.

        `ignored` has the inactive states that do not keep an item out, such as `expired`.
        """
        near = (item for item in items if in_scope(item.ref.tenant, self._context))
        read = [(item, node) for item in near if (node := self._node(item))]
        links = self._links(read)
        verdicts = self._ctx.reader.verdicts(links, self._look_up)
        held = self._held(links)
        allowed = []
        for (item, node), link, verdict in zip(read, links, verdicts, strict=True):
            self._verdicts[verdict] += verdict != OUT_OF_SCOPE
            if verdict == ALLOWED:
                states = inactive(self._ctx.now, node.expires_at, node.archived, link in held)
                if states and set(states).difference(ignored):
                    self._left_out["inactive"] += 1
                else:
                    allowed.append(item)
        return self._scrubbed(allowed)

    def page(
        self,
        query: Query,
        matches: Callable[[Item], bool],
        offset: int = 0,
        limit: int | None = None,
        ignored: Collection[str] = (),
    ) -> list[Item]:
        """`offset` and `limit` count what is allowed and matches."""
        end = None if limit is None else offset + limit
        size = _LARGEST_BATCH if end is None else end
        # Asking for a few more than are needed mostly spares a second search.
        candidates = self._candidates(query._replace(limit=size + size // 2 + 2))
        found: list[Item] = []
        dropped = 0
        while size > 0 and (batch := list(islice(candidates, size))):
            shown = self.show(batch, ignored)
            matching = list(filter(matches, shown))
            found += matching
            dropped += len(batch) - len(matching)
            self._left_out["unmatched"] += len(shown) - len(matching)
            if end is not None:
                missing = end - len(found)
                size = max(missing, min(dropped, _LARGEST_BATCH)) if missing > 0 else 0
        return found[offset:end]

    def occupied(self, places: Iterable[Ref], depth: int | None) -> Iterator[tuple[str, ...]]:
        """Those of their namespaces that hold an item which may be read, each cut to `depth`."""
        context, listed = self._context, set()
        for _, tenant, namespace in places:
            if namespace[:depth] in listed or not in_scope(tenant, context):
                continue
            query = Query(context.tenant, context.all_tenants, namespace, limit=3)
            items = (item for item in self._candidates(query) if item.ref.namespace == namespace)
            first = next(items, None)
            if first is None:  # to a tenant, the absence of others would point at withheld items
                is_shown = context.all_tenants
            else:
                is_shown = any(self.show([each]) for each in chain([first], items))
            if is_shown:
                listed.add(namespace[:depth])
                yield namespace[:depth]

    def outcome(self, page: Sequence[Item], result: Any, query: str | None = None) -> Outcome:
        """The receipt names exactly `page`."""
        release, items = self._ctx.release, self._items
        changed = (self._originals.get(item.ref) for item in page)
        release.scrub([item.value for item in changed if item])  # for its counts
        selected = [{"id": items.id(item.ref), "text": items.text(item)} for item in page]
        pairs = zip(selected, page, strict=True)
        details = receipt(
            release,
            selected,
            self._verdicts,
            inactive=self._left_out["inactive"],
            unmatched=self._left_out["unmatched"],
            over_budget=self._verdicts[ALLOWED] - self._left_out.total() - len(page),
            query=query,
            keys={node["id"]: item.ref.key for node, item in pairs if item.ref.namespace},
        )
        problems = [{"code": "invalid", "message": message} for message in self._problems]
        return Outcome({"result": result}, problems, details)

    def _candidates(self, query: Query) -> Iterator[Item]:
        backend = self._items.backend
        ask = backend.list_items if query.text is None else getattr(backend, "search", None)
        if ask is None:
            raise InvalidInput(f"the backend {self._items.name!r} cannot search; list its items")
        seen, cursor, prefix = set(), None, query.namespace
        while True:
            items, cursor = ask(query, cursor)
            for item in items:
                ref = item.ref
                is_wanted = ref.namespace[: len(prefix)] == prefix and ref not in seen
                if is_wanted and in_scope(ref.tenant, self._context):
                    seen.add(ref)
                    yield item
            if cursor is None:
                return

    def _node(self, item: Item) -> Node | None:
        try:
            node = self._items.node(item)
            self._ctx.reader.check_owner(node.node_class)
        except InvalidInput as error:
            self._verdicts[INVALID] += 1
            self._report(item, error)
            return None
        return node

    def _links(self, read: Sequence[tuple[Item, Node]]) -> list[Link]:
        """With the restrictions that wait for a review, and with sources named by their ids."""
        ids = [self._items.id(item.ref) for item, _ in read]
        waiting = pending.restrictions(self._rows(RESTRICTION, ids))
        links = []
        for id, (item, node) in zip(ids, read, strict=True):
            sources = node.sources + waiting.get((item.ref.tenant or SHARED, id), ())
            links.append(
                Link(id, node.node_class, tuple(self._by_id(item.ref, s) for s in sources))
            )
        return links

    def _by_id(self, child: Ref, source: Source) -> Source:
        """A source is in its child's namespace. Without namespaces, it may also be shared."""
        if source.id is None:
            return source
        ref = child._replace(key=source.id)
        places = self._sources.setdefault(id := self._items.id(ref), set())
        places.update([ref] if ref.namespace else [ref, ref._replace(tenant=None)])
        return source._replace(id=id)

    def _look_up(self, ids: Collection[str]) -> list[Link]:
        read, unreadable = [], []
        for item in self._items.backend.get([ref for id in ids for ref in self._sources[id]]):
            try:
                read.append((item, self._items.node(item)))
            except InvalidInput as error:
                self._report(item, error)
                unreadable.append(Link(self._items.id(item.ref), NodeClass(), (Source(None),)))
        links = self._links(read)
        self._fetched.update((link.id, link) for link in links)
        return links + unreadable

    def _held(self, links: Sequence[Link]) -> set[Link]:
        """Those whose deletion waits. As in a graph, that holds what derives from them too."""
        known = [*links, *self._fetched.values()]
        rows = {row[2:4] for row in self._rows(HOLD, [link.id for link in known])}
        held = {link for link in known if (link.node_class.tenant or SHARED, link.id) in rows}
        while held:
            ids = {link.id for link in held}
            children = {link for link in known if any(s.id in ids for s in link.sources)}
            if children <= held:
                break
            held |= children
        return held

    def _rows(self, shelf: str, ids: Sequence[str]) -> list[Row]:
        return (
            self._tx.store.read([shelf], self._items.name, self._tx.readable, ids)
            if self._tx
            else []
        )

    def _scrubbed(self, items: Sequence[Item]) -> list[Item]:
        try:
            values = self._release.scrub([item.value for item in items], lambda _: "value")
        except InvalidInput as error:
            if len(items) > 1:
                return [shown for item in items for shown in self._scrubbed([item])]
            self._verdicts.update({ALLOWED: -1, INVALID: 1})
            self._report(items[0], error)
            return []
        pairs = list(zip(items, values, strict=True))
        self._originals.update((item.ref, item) for item, value in pairs if value != item.value)
        return [Item(item.ref, value, item.options, item.native) for item, value in pairs]

    def _report(self, item: Item, error: InvalidInput) -> None:
        key, _, namespace = item.ref
        place = f"namespace {namespace!r}, key {key!r}" if namespace else f"id {key!r}"
        (place,) = self._release.scrub_texts([place])
        self._problems[f"the item with {place} is withheld as invalid: {error}"] = None
