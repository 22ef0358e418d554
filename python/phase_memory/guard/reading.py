"""One read of a backend: its items come a page at a time, and pass the reader and the release."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any, NamedTuple

from phase_memory.guard.items import Items, as_mapping
from phase_memory.guard.returned import Returned
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import DEFAULT_PHASE, Node, NodeClass, Source
from phase_memory.pipeline.run import OperationContext
from phase_memory.policy.classifiers import as_memory
from phase_memory.policy.read import ALLOWED, INVALID, OUT_OF_SCOPE, Link, in_scope, inactive
from phase_memory.ports import Item, Memory, Query, Ref
from phase_memory.recall.receipt import receipt
from phase_memory.store import item_records, pending
from phase_memory.store.item_records import NOTHING
from phase_memory.store.rows import HOLD, LABELS, RESTRICTION, SHARED
from phase_memory.store.transaction import Transaction

Namespace = tuple[str, ...]
UNREADABLE = "unreadable"
_LARGEST_BATCH = 2048


class Verdict(NamedTuple):
    item: Item
    node: Node
    verdict: int
    inactive: list[str]


def unreadable(id: str, item: Item) -> Node:
    node_class = NodeClass(tenant=item.ref.tenant)
    return Node(id, UNREADABLE, 0, DEFAULT_PHASE, node_class, (Source(None),), None, False, id, ())


class Reading:
    """`tx` tells what waits for a review. A runtime without a store has none."""

    def __init__(self, items: Items, ctx: OperationContext, tx: Transaction | None) -> None:
        self._items, self._ctx, self._tx = items, ctx, tx
        self._context = ctx.request.context
        self._release = ctx.release.uncounted(for_run=True)
        self.sources: dict[str, set[Ref]] = {}
        """By id, where the sources of the items so far may be."""
        self.returned: set[Ref] = set()
        """Those that were erased and are there again. They are held like any to be deleted."""
        self._fetched: dict[str, Node] = {}
        self._holds: set[tuple[str, str]] = set()
        self._verdicts: Counter[int] = Counter()
        self._left_out: Counter[str] = Counter()
        self._problems: dict[str, None] = {}
        self._originals: dict[Ref, Item] = {}
        self.given: Sequence[Item] = ()
        """The items that the receipt names."""

    def show(self, items: Iterable[Item], ignored: Collection[str] = ()) -> list[Item]:
        """Scrubbed copies of those that may be read. One that is invalid fails no other.

        `ignored` has the inactive states that do not keep an item out, such as `expired`.
        """
        allowed = []
        for item, _, verdict, states in self.judge(items):
            self._verdicts[verdict] += verdict != OUT_OF_SCOPE
            if verdict == ALLOWED and states and set(states).difference(ignored):
                self._left_out["inactive"] += 1
            elif verdict == ALLOWED:
                allowed.append(item)
        return self._scrubbed(allowed)

    def judge(self, items: Iterable[Item]) -> list[Verdict]:
        """Of those whose address is in scope."""
        items = [item for item in items if in_scope(item.ref.tenant, self._context)]
        nodes = self.nodes(items)
        links = self._links(items, nodes)
        verdicts, held = self._ctx.reader.verdicts(links, self._look_up), self.held(nodes)
        return [
            Verdict(
                item,
                node,
                INVALID if node.kind == UNREADABLE else verdict,
                inactive(self._ctx.now, node.expires_at, node.archived, node in held),
            )
            for item, node, verdict in zip(items, nodes, verdicts, strict=True)
        ]

    def nodes(self, items: Sequence[Item]) -> list[Node]:
        """Each with all of its restrictions: its own, ours, and those that wait for a review.

        One that cannot be read has the kind `UNREADABLE`, and withholds what derives from it.
        """
        ids, tx = self._items.ids([item.ref for item in items]), self._tx
        shelves = [HOLD, LABELS, RESTRICTION]
        rows = tx.store.read(shelves, self._items.name, tx.readable, ids) if tx else []
        added, waiting = item_records.added(rows), pending.restrictions(rows)
        self._holds.update(row[2:4] for row in rows if row.shelf == HOLD)
        nodes = []
        for id, item in zip(ids, items, strict=True):
            try:
                node = self._items.node(item, added.get((item.ref.tenant or SHARED, id), NOTHING))
                self._ctx.reader.check_owner(node.node_class)
            except InvalidInput as error:
                self.report(item, error)
                nodes.append(unreadable(id, item))
                continue
            sources = node.sources + waiting.get((node.node_class.tenant or SHARED, id), ())
            sources = sources and tuple(self._by_id(item.ref, each) for each in sources)
            nodes.append(node._replace(id=id, sources=sources))
        if tx:
            owned = [(i, n.id, n.node_class.tenant) for i, n in zip(items, nodes, strict=True)]
            if returned := Returned(tx, self._items, owned):
                self.returned.update(item.ref for item in items if item.ref in returned)
                self._holds.update((t or SHARED, id) for i, id, t in owned if i.ref in returned)
        return nodes

    def memory(self, item: Item, node: Node) -> Memory | None:
        """An item for a classifier, in the form that it has in a review too."""
        if node.kind != UNREADABLE:
            # One without a text can never be shown, but what derives from it can.
            try:
                return as_memory(node.id, self._items.text(item), as_mapping(item))
            except InvalidInput:
                return as_memory(node.id, "", as_mapping(item))
        return None

    def held(self, nodes: Sequence[Node]) -> set[Node]:
        """Those whose deletion waits. As in a graph, that holds what derives from them too."""
        known = [*nodes, *self._fetched.values()] if self._holds else []
        held = {n for n in known if (n.node_class.tenant or SHARED, n.id) in self._holds}
        while held:
            ids = {node.id for node in held}
            children = {node for node in known if any(s.id in ids for s in node.sources)}
            if children <= held:
                break
            held |= children
        return held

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
        candidates = self.candidates(query._replace(limit=size + size // 2 + 2))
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

    def occupied(self, places: Iterable[Ref], depth: int | None) -> list[Namespace]:
        """Those of their namespaces that hold an item which may be read, each cut to `depth`.

        One listing answers for all of them, and ends as soon as it has.
        """
        context = self._context
        wanted = {ref.namespace: None for ref in places if in_scope(ref.tenant, context)}
        cut = dict.fromkeys(namespace[:depth] for namespace in wanted)
        parts = takewhile(lambda part: len(set(part)) == 1, zip(*wanted, strict=False))
        prefix = tuple(part[0] for part in parts)
        query = Query(context.tenant, context.all_tenants, prefix, limit=max(4 * len(wanted), 100))
        items, met, shown = self.candidates(query), set[Namespace](), set[Namespace]()
        while len(shown) < len(cut) and (batch := list(islice(items, query.limit))):
            met.update(item.ref.namespace for item in batch)
            untried = defaultdict(list)
            for item in batch:
                if item.ref.namespace in wanted and item.ref.namespace[:depth] not in shown:
                    untried[item.ref.namespace[:depth]].append(item)
            # Mostly the first item of each will do.
            for part in (slice(1), slice(1, None)):
                tried = [i for name, own in untried.items() if name not in shown for i in own[part]]
                shown.update(item.ref.namespace[:depth] for item in self.show(tried))
        if context.all_tenants:  # to a tenant, the absence of others would point at withheld items
            shown.update(namespace[:depth] for namespace in wanted.keys() - met)
        return [namespace for namespace in cut if namespace in shown]

    def outcome(self, page: Sequence[Item], result: Any, query: str | None = None) -> Outcome:
        """The receipt names exactly `page`."""
        release, items, self.given = self._ctx.release, self._items, page
        changed = (self._originals.get(item.ref) for item in page)
        if originals := [item.value for item in changed if item]:
            release.count(originals, self._release)
        named = [*zip(items.ids([item.ref for item in page]), page, strict=True)]
        selected = [{"id": id, "text": items.text(item)} for id, item in named]
        details = receipt(
            release,
            selected,
            self._verdicts,
            inactive=self._left_out["inactive"],
            unmatched=self._left_out["unmatched"],
            over_budget=self._verdicts[ALLOWED] - self._left_out.total() - len(page),
            query=query,
            keys={id: item.ref.key for id, item in named if item.ref.namespace},
        )
        return Outcome({"result": result}, self.problems(), details)

    def problems(self) -> list[Diagnostic]:
        return [{"code": "invalid", "message": message} for message in self._problems]

    def candidates(self, query: Query) -> Iterator[Item]:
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

    def _by_id(self, child: Ref, source: Source) -> Source:
        """A source is in its child's namespace. Without namespaces, it may also be shared."""
        if source.id is None:
            return source
        ref = child._replace(key=source.id)
        places = self.sources.setdefault(id := self._items.id(ref), set())
        places.update([ref] if ref.namespace else [ref, ref._replace(tenant=None)])
        return source._replace(id=id)

    def _look_up(self, ids: Collection[str]) -> list[Link]:
        refs = [ref for id in ids for ref in self.sources[id]]
        nodes = self.nodes(items := [*self._items.backend.get(refs)])
        self._fetched.update((node.id, node) for node in nodes)
        return self._links(items, nodes)

    def _links(self, items: Sequence[Item], nodes: Sequence[Node]) -> list[Link]:
        links = [Link(node.id, node.node_class, node.sources) for node in nodes]
        return self._ctx.reader.labelled(links, lambda at: self.memory(items[at], nodes[at]))

    def _scrubbed(self, items: Sequence[Item]) -> list[Item]:
        try:
            values = self._release.scrub([item.value for item in items], lambda _: "value")
        except InvalidInput as error:
            if len(items) > 1:
                return [shown for item in items for shown in self._scrubbed([item])]
            self._verdicts.update({ALLOWED: -1, INVALID: 1})
            self.report(items[0], error)
            return []
        pairs = list(zip(items, values, strict=True))
        self._originals.update((item.ref, item) for item, value in pairs if value != item.value)
        return [Item(item.ref, value, item.options, item.native) for item, value in pairs]

    def report(self, item: Item, error: InvalidInput) -> None:
        key, _, namespace = item.ref
        place = f"namespace {namespace!r}, key {key!r}" if namespace else f"id {key!r}"
        (place,) = self._release.scrub_texts([place])
        self._problems[f"the item with {place} is withheld as invalid: {error}"] = None
