"""A backend's items under the names that people give them, and as the nodes of a graph."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from phase_memory.formats.langgraph import item_path, read_path, scrubbed_paths
from phase_memory.formats.layout import Layout, layout_for
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.plain import as_plain, is_plain
from phase_memory.formats.values import read_list, write_time
from phase_memory.guard.items import Items
from phase_memory.guard.reading import UNREADABLE, Reading, unreadable
from phase_memory.model.errors import InvalidInput, NotFound
from phase_memory.model.node import DEFAULT_KIND, Node, source_ids
from phase_memory.pipeline.run import OperationContext
from phase_memory.policy.classifiers import ClassifyingReader
from phase_memory.policy.read import in_scope
from phase_memory.ports import Item, Query, Ref
from phase_memory.recall.index import GraphIndex
from phase_memory.store import records
from phase_memory.store.transaction import Transaction

_PAGE = 10_000


class Listing:
    """Serves one operation, and lists the items in scope once at most."""

    def __init__(self, items: Items, ctx: OperationContext, tx: Transaction) -> None:
        self._items, self._ctx, self._tx = items, ctx, tx
        self._context = ctx.request.context
        self.reading = Reading(items, ctx, tx)
        self._all: list[Item] | None = None

    def all(self) -> list[Item]:
        if self._all is None:
            query = Query(self._context.tenant, self._context.all_tenants, limit=_PAGE)
            self._all = [*self.reading.candidates(query)]
        return self._all

    def under(self, layout: Layout) -> "Listing":
        items = Items(self._items.backend, layout, self._ctx.release.key)
        own = self._ctx.reader
        reader = ClassifyingReader(own.gateway, self._ctx.request, layout, own.classifiers)
        reader.is_being_erased = own.is_being_erased
        other = Listing(items, self._ctx._replace(reader=reader), self._tx)
        other._all = self.all()
        return other

    def own(self) -> list[Item]:
        """Those that the caller may change."""
        tenant, everyones = self._context.tenant, self._context.all_tenants
        return [
            i
            for i in self.all()
            if everyones or (i.ref.tenant == tenant and (tenant or not i.problem))
        ]

    def names(self, refs: Sequence[Ref]) -> list[str]:
        """Each one's path or, if that has something to scrub, the id that the log has for it."""
        ids = self._ctx.release.pseudonymize(self._items.ids(refs))
        named = zip(refs, self.paths(refs), ids, strict=True)
        return [path if path == item_path(r.namespace, r.key) else id for r, path, id in named]

    def paths(self, refs: Sequence[Ref]) -> list[str]:
        return scrubbed_paths([(r.namespace, r.key) for r in refs], self._ctx.release.scrub_texts)

    def find(self, names: Sequence[str]) -> list[Item]:
        """Each by its key, its path or its id. The caller's own comes before a shared namesake."""
        direct = {name: self._at_its_address(name) for name in names}
        called = self._by_name() if not all(direct.values()) else {}
        found = []
        for name in names:
            meant = direct[name] or called.get(name, [])
            meant = [item for item in meant if item.ref.tenant == self._context.tenant] or meant
            (shown,) = self._ctx.release.scrub_texts([unquote(name)])
            if not meant:
                problem = "is not in this backend, within this scope; check --graph and --tenant"
                raise NotFound(f"item {shown!r} {problem}")
            if len(meant) > 1:
                paths = sorted(set(self.names([item.ref for item in meant])))
                remedy = f"give its path, as in {paths[0]!r}" if paths[1:] else "name its tenant"
                raise InvalidInput(f"{len(meant):,} items are called {shown!r}; {remedy}")
            found += meant
        return found

    def index(self) -> GraphIndex:
        """Of the items in scope, in the order of `all`."""
        items = self.all()
        nodes, shown = self.as_nodes(items, read := self.reading.nodes(items))
        index = GraphIndex(RecordParser(layout_for(), self._ctx.release.key.opaque_ids))
        index.add_nodes(nodes, shown, lambda at: f"item {at + 1:,} of the listing")
        index.unreadable = {at for at, node in enumerate(nodes) if not shown[at]}
        index.memory = lambda at: self.reading.memory(items[at], read[at])
        return index

    def as_nodes(
        self, items: Sequence[Item], nodes: Sequence[Node]
    ) -> tuple[list[Node], list[dict[str, Any]]]:
        """The nodes under their names, and their records, which are empty for unreadable ones."""
        sources = {id: next(iter(refs)) for id, refs in self.reading.sources.items()}
        source_names = dict(zip(sources, self.names([*sources.values()]), strict=True))
        held, named, made = self.reading.held(nodes), [], []
        for item, node, name in zip(items, nodes, self.names([i.ref for i in items]), strict=True):
            is_anyones = item.problem and item.ref.tenant is None  # its path may name a tenant
            name = node.id if is_anyones else name
            own = tuple(s._replace(id=s.id and source_names[s.id]) for s in node.sources)
            record: dict[str, Any] = {}
            if node.kind != UNREADABLE:
                node = node._replace(sources=own, archived=node.archived or node in held)
                try:
                    record = {"id": name, **self._record(item, node)}
                except InvalidInput as error:
                    self.reading.report(item, error)
                    node = unreadable(name, item)
            handles = (name, *source_ids(node.sources))
            named.append(node._replace(id=name, kind=DEFAULT_KIND, link=name, handles=handles))
            made.append(record)
        return named, made

    def _record(self, item: Item, node: Node) -> dict[str, Any]:
        """It states every restriction where any reader of a file looks for it."""
        item = item if is_plain([item.value]) else item._replace(value=as_plain(item.value))
        text, found = self._items.text(item), self._items.fields(item)
        key, _, namespace = item.ref
        record: dict[str, Any] = {"text": text}
        record |= {"namespace": [*namespace], "key": key} if namespace else {}
        record |= {name: value for name, value in node.node_class.to_dict().items() if value}
        # As they were written, since the scrubber may not know a key in lower case.
        own = self._items.node_of(found).node_class
        for field, spellings in (("labels", ("labels", "label")), ("tags", ("tags",))):
            stated = [x for name in spellings for _, v in found.get(name, ()) for x in read_list(v)]
            ours = getattr(node.node_class, field) - getattr(own, field)
            record |= {field: [*stated, *sorted(ours)]} if stated or ours else {}
        record |= {"expires_at": write_time(node.expires_at)} if node.expires_at else {}
        record |= {"archived": True} if node.archived else {}
        if node.sources:
            record = records.with_sources(record, node.sources, layout_for())
        rest = {name: value for name, value in item.value.items() if value != text}
        if rest and len(rest) < len(item.value):  # or else the text is the whole value
            record["value"] = rest
        return record | ({"options": as_plain(item.options)} if item.options else {})

    def _at_its_address(self, name: str) -> list[Item]:
        if self._context.all_tenants:  # any tenant may have it
            return []
        places = dict.fromkeys([((), name), read_path(name)])
        refs = {Ref(key, t, space) for space, key in places for t in (self._context.tenant, None)}
        found = {item.ref: item for item in self._items.backend.get([*refs])}.values()
        return [item for item in found if in_scope(item.ref.tenant, self._context)]

    def _by_name(self) -> dict[str, list[Item]]:
        items, called = self.all(), defaultdict(list)
        ids = self._items.ids([item.ref for item in items])
        for item, id, safe_id in zip(items, ids, self._ctx.release.pseudonymize(ids), strict=True):
            for name in {id, safe_id, item.ref.key, item_path(item.ref.namespace, item.ref.key)}:
                called[name].append(item)
        return called
