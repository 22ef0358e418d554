"""LangGraph's four operations, each as one of the guard's."""

import asyncio
import operator
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from langgraph.store import base
from langgraph.store.base import BaseStore, GetOp, ListNamespacesOp, Op, PutOp, Result, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore

from phase_memory import ConfigError, InvalidInput, Runtime
from phase_memory.guard import Actor, Context, Guard, run_in_thread
from phase_memory.integrations.langgraph.backend import LangGraphBackend, Namespace
from phase_memory.ports import Item

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = {"$eq": operator.eq, "$ne": operator.ne, **_ORDERS}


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
        path = runtime.fields.get("tenant", "").removeprefix("namespace.")
        if tenant_position is None and path.isdecimal():
            tenant_position = int(path)
        self._store = store
        self._backend = LangGraphBackend(store, name, tenant_position, shared)
        self._guard = runtime.govern(self._backend, policy_context=policy_context, actor=actor)
        # `AsyncSqliteStore` has TTLs, but inherits a denial of that first.
        inherited = (vars(each).get("supports_ttl") is True for each in type(store).__mro__)
        self.supports_ttl = store.supports_ttl or any(inherited)
        self.ttl_config = store.ttl_config

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """As in LangGraph's own stores, reads come first, and the last write to a key counts."""
        self._check_thread()
        ops, guard = list(ops), self._guard.bind()
        results = [None if isinstance(op, PutOp) else self._read(guard, op) for op in ops]
        for op in {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}.values():
            self._write(guard, op)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await run_in_thread(self.batch, list(ops))

    def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        """Carry out the approved actions in scope: their ids in `applied`, and the `receipts`."""
        self._check_thread()
        return self._guard.apply_approved(policy_context, actor=actor)

    async def aapply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        return await self._guard.aio.apply_approved(policy_context, actor=actor)

    def _read(self, guard: Guard, op: GetOp | SearchOp | ListNamespacesOp) -> Any:
        if isinstance(op, GetOp):
            ref, _ = self._backend.place(op.namespace, op.key)
            item = guard.get(op.key, namespace=op.namespace, tenant=ref.tenant)
            self._renew([item] if item else [], op.refresh_ttl)
            return item and base.Item(**_fields(item))
        if not all(isinstance(number, int) and number >= 0 for number in (op.limit, op.offset)):
            raise InvalidInput("limit and offset must be whole numbers from 0 up")
        if isinstance(op, ListNamespacesOp):
            candidates = self._backend.namespaces(op)
            return guard.namespaces(
                candidates, depth=op.max_depth, offset=op.offset, limit=op.limit
            )
        conditions = op.filter or {}
        page = guard.search(
            op.query,
            namespace=op.namespace_prefix,
            where=conditions,
            matches=lambda item: _matches(item.value, conditions),
            offset=op.offset,
            limit=op.limit,
        )
        self._renew(page, op.refresh_ttl)
        return [base.SearchItem(**_fields(item), score=item.native.score) for item in page]

    def _write(self, guard: Guard, op: PutOp) -> None:
        tenant = self._backend.tenant_of(op.namespace)
        if op.value is None:
            guard.delete(op.key, namespace=op.namespace, tenant=tenant)
            return
        options = {"index": op.index, "ttl": op.ttl}
        guard.put(
            op.key,
            dict(op.value),
            namespace=op.namespace,
            tenant=tenant,
            options={name: each for name, each in options.items() if each is not None},
            sets_expiry=op.ttl not in (None, (self.ttl_config or {}).get("default_ttl")),
        )

    def _renew(self, page: list[Item], asked: bool) -> None:
        """Only what is returned lives longer for having been read."""
        if asked and page and self.supports_ttl:
            self._backend.run(GetOp(item.ref.namespace, item.ref.key) for item in page)

    def _check_thread(self) -> None:
        """Let a store refuse a blocking call on its own event loop, before we wait for a lock."""
        if isinstance(self._store, AsyncBatchedBaseStore):
            try:
                asyncio.get_running_loop()
            except RuntimeError:
                return
            self._store.batch([])


def _fields(item: Item) -> dict[str, Any]:
    times = {"created_at": item.native.created_at, "updated_at": item.native.updated_at}
    return {"namespace": item.ref.namespace, "key": item.ref.key, "value": item.value, **times}


def _matches(value: Mapping[str, Any], conditions: Mapping[str, Any]) -> bool:
    """LangGraph's filters, applied to scrubbed values."""
    return all(_fits(_at(value, key), wanted) for key, wanted in conditions.items())


def _at(value: Any, path: str) -> Any:
    """A dotted key is a path, as in the SQLite store."""
    for key in [path] if path in value else str(path).split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _fits(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, Mapping):
        if any(str(key).startswith("$") for key in wanted):
            return all(_holds(value, name, operand) for name, operand in wanted.items())
        return isinstance(value, dict) and _matches(value, wanted)
    if isinstance(wanted, list | tuple):
        return (
            isinstance(value, list) and len(value) == len(wanted) and all(map(_fits, value, wanted))
        )
    return bool(value == wanted)


def _holds(value: Any, name: str, operand: Any) -> bool:
    if name not in _OPERATORS:
        raise InvalidInput(
            f"has an unknown operator; use one of: {', '.join(_OPERATORS)}", "filter"
        )
    if name in _ORDERS:
        with suppress(TypeError, ValueError):
            value, operand = float(value), float(operand)
        if type(value) is not type(operand) or not isinstance(value, float | str):
            return False
    return bool(_OPERATORS[name](value, operand))
