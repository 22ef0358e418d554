"""LangGraph's four operations, each as one of ours."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from langgraph.store import base
from langgraph.store.base import BaseStore, GetOp, ListNamespacesOp, Op, PutOp, Result, SearchOp

from phase_memory.integrations._governor import Actor, Context, Governor, narrows_safely
from phase_memory.integrations._threads import off_loop
from phase_memory.integrations.langgraph import filters
from phase_memory.integrations.langgraph.items import Items, Namespace
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.operations import MemoryOperation
from phase_memory.recall.screen import Screen, Shown
from phase_memory.recall.wrapped import Item
from phase_memory.runtime import Runtime
from phase_memory.runtime.call import Caller

_NAMESPACES_AT_ONCE = 10_000


class GovernedStore(BaseStore):
    """Shows only what `policy_context` allows, scrubbed, and holds protected changes for review.

    `tenant_position` is the tenant's index in a namespace, and `shared` lists the prefixes that
    every tenant may read. `policy_context` and `actor` may be functions, which are asked on each
    call. `name` stands for the store in events and reviews, so each store needs its own.
    """

    def __init__(
        self,
        store: BaseStore,
        runtime: Runtime,
        policy_context: Context = None,
        *,
        tenant_position: int | None = None,
        shared: Iterable[Namespace] = (),
        actor: Actor = "agent:langgraph",
        name: str = "langgraph",
    ) -> None:
        if not isinstance(store, BaseStore) or not isinstance(runtime, Runtime):
            raise ConfigError("give a LangGraph store and then a Runtime")
        path = dict(runtime._layout.mapped).get("tenant", "").removeprefix("namespace.")
        if tenant_position is None and path.isdecimal():
            tenant_position = int(path)
        self._items = Items(store, name, tenant_position, shared)
        self._governor = Governor(self._items, runtime, policy_context, actor)
        # `AsyncSqliteStore` has TTLs, but inherits a denial of that first.
        inherited = (vars(each).get("supports_ttl") is True for each in type(store).__mro__)
        self.supports_ttl = store.supports_ttl or any(inherited)
        self.ttl_config = store.ttl_config

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, reads come first, and the last write to a key counts."""
        self._items.check_thread()
        ops = list(ops)
        puts = {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}
        caller = self._governor.writer() if puts else self._governor.caller()
        results = [None if isinstance(op, PutOp) else self._read(caller, op) for op in ops]
        for op in puts.values():
            self._write(caller, op)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await off_loop(self.batch, list(ops))

    def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        """Carry out the approved actions in scope: their ids in `applied`, and the `receipts`."""
        self._items.check_thread()
        return self._governor.apply_approved(policy_context, actor)

    async def aapply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        return await off_loop(self.apply_approved, policy_context, actor=actor)

    def _read(self, caller: Caller, op: GetOp | SearchOp | ListNamespacesOp) -> Any:
        if isinstance(op, GetOp):
            return self._governor.read(caller, partial(self._get, op), one=True)
        if not all(isinstance(n, int) and n >= 0 for n in (op.limit, op.offset)):
            raise InvalidInput("limit and offset must be whole numbers from 0 up")
        if isinstance(op, SearchOp):
            return self._governor.read(caller, partial(self._search, op))
        return self._governor.read(caller, partial(self._list, op))

    def _get(self, op: GetOp, screen: Screen) -> Outcome:
        found = None
        if self._may_hold(op.namespace, screen):
            (found,) = self._items.run(op._replace(refresh_ttl=False))
        page = screen.show([_as_item(found)] if found else [])
        self._renew(page, op.refresh_ttl)
        return screen.outcome(page, base.Item(**_fields(page[0])) if page else None)

    def _search(self, op: SearchOp, screen: Screen) -> Outcome:
        conditions = op.filter or {}
        asked = op._replace(
            namespace_prefix=self._items.narrowed(op.namespace_prefix, screen.context.tenant),
            filter={k: v for k, v in conditions.items() if narrows_safely(k, v)} or None,
            query=op.query and screen.query(op.query),
        )
        matches = (lambda shown: filters.matches(shown.value, conditions)) if conditions else None
        page = screen.page(partial(self._first, asked), op.offset, op.limit, matches)
        self._renew(page, op.refresh_ttl)
        found = [base.SearchItem(**_fields(s), score=s.item["found"].score) for s in page]
        return screen.outcome(page, found)

    def _first(self, op: SearchOp, size: int) -> list[Item]:
        return list(map(_as_item, self._items.first(op._replace(refresh_ttl=False), size)))

    def _list(self, op: ListNamespacesOp, screen: Screen) -> Outcome:
        def visible() -> Iterator[Namespace]:
            listed = set()
            for namespace in self._namespaces(op):
                cut = namespace[: op.max_depth]
                if cut not in listed and self._shows(namespace, screen):
                    listed.add(cut)
                    yield cut

        return screen.outcome([], list(islice(visible(), op.offset, op.offset + op.limit)))

    def _namespaces(self, op: ListNamespacesOp) -> Iterator[Namespace]:
        done, size = 0, _NAMESPACES_AT_ONCE
        while True:
            found = self._items.first(op._replace(max_depth=None), size)
            yield from found[done:]
            if len(found) < size:
                return
            done, size = size, size * 8

    def _shows(self, namespace: Namespace, screen: Screen) -> bool:
        """Whether an item right in it may be read."""
        if not self._may_hold(namespace, screen):
            return False
        has_items = False

        def first(size: int) -> list[Item]:
            nonlocal has_items
            items = self._first(SearchOp(namespace), size)
            has_items |= any(item["namespace"] == namespace for item in items)
            return items

        if screen.page(first, 0, 1, lambda shown: shown.item["namespace"] == namespace):
            return True
        # Some stores list empty ones. To a tenant, their absence would point at withheld items.
        return screen.context.all_tenants and not has_items

    def _may_hold(self, namespace: Namespace, screen: Screen) -> bool:
        try:
            return screen.reaches(self._items.owner({"namespace": namespace}))
        except InvalidInput:
            return True  # its items are counted as invalid

    def _renew(self, page: list[Shown], asked: bool) -> None:
        """Only what is returned lives longer for having been read."""
        if asked and page and self.supports_ttl:
            self._items.run(*(GetOp(each.item["namespace"], each.item["key"]) for each in page))

    def _write(self, caller: Caller, op: PutOp) -> None:
        address: Item = {"namespace": op.namespace, "key": op.key}
        if op.value is None:
            operation, item = MemoryOperation.MEMORY_DELETE_REQUEST, None
        else:
            options = {"index": op.index, "ttl": op.ttl}
            stated = {name: each for name, each in options.items() if each is not None}
            operation, item = MemoryOperation.GRAPH_IMPORT, {**address, "value": op.value, **stated}
        # A short life would be a deletion that nobody had reviewed.
        expires = op.ttl not in (None, (self.ttl_config or {}).get("default_ttl"))
        self._governor.change(
            caller, operation, address, lambda _: item, triggers=["expiry"] if expires else []
        )


def _as_item(found: base.Item) -> Item:
    return {"namespace": found.namespace, "key": found.key, "value": found.value, "found": found}


def _fields(shown: Shown) -> dict[str, Any]:
    found = shown.item["found"]
    times = {"created_at": found.created_at, "updated_at": found.updated_at}
    return {"namespace": found.namespace, "key": found.key, "value": shown.value, **times}
