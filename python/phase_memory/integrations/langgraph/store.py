"""LangGraph's four operations, each as one of the guard's."""

import asyncio
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from langgraph.store import base
from langgraph.store.base import BaseStore, GetOp, ListNamespacesOp, Op, PutOp, Result, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore

from phase_memory import ConfigError, Denied, Envelope, InvalidInput, Runtime
from phase_memory.guard import Actor, Context, Guard, Observation, run_in_thread
from phase_memory.integrations.forwarding import Forwarding
from phase_memory.integrations.langgraph.backend import (
    LangGraphBackend,
    Namespace,
    position_of,
    read_prefixes,
)
from phase_memory.integrations.langgraph.tool_calls import (
    is_tool_call,
    tool_result,
    write_for_model,
)
from phase_memory.ports import Item, Ref

_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = {"$eq": operator.eq, "$ne": operator.ne, **_ORDERS}
_NOT_READ = "The memory was not read: the policy does not allow it; do not try again."


class GovernedStore(Forwarding, BaseStore):
    """A LangGraph store that shows only what the policy allows, and holds risky changes for review.

    `policy_context`, `actor`, `name` and `mode` are described in `phase_memory.guard`.

    - `tenant_position` is the tenant's index in a namespace. It defaults to the index in
      `[fields] tenant = "namespace.1"`. With neither, `("memories", "alice")` is Alice's and
      `("memories",)` is shared. A namespace that leaves the tenant in doubt, as `("users",)` does,
      or that is too short for the position, is withheld and cannot be written.
    - `shared` lists the prefixes that every tenant may read and none may change.

    Restrictions come from an item's value, and `derived_from` names keys of the same namespace. An
    item's text is its `text`, `content` or `memory`, or else the whole value as JSON.

    It differs from the inner store in these ways:

    - Values are read and written as JSON, so a tuple becomes a list and a date becomes a string.
    - `list_namespaces` shows those with a readable item, and empty ones only to `all_tenants`.
    - In a filter, a dotted key is a path, and a value that `$gt` and the like cannot compare does
      not match.
    - Only returned items have their TTL renewed. An overwrite with its own TTL is a change of
      expiry.

    Inside a tool call, a write that waits or is refused raises a `ToolException`, which `ToolNode`
    turns into the tool's result. With `handle_tool_errors=False`, or a handler for other exceptions
    only, it ends the run. A graph that runs inside the tool stops with it. A refusal is also a
    `Denied` or an `InvalidInput`, whose `__cause__` has the reason for people. The inner store's
    errors are not caught.
    """

    def __init__(
        self,
        store: BaseStore,
        runtime: Runtime,
        policy_context: Context = None,
        *,
        tenant_position: int | None = None,
        shared: Iterable[Namespace] | None = None,
        actor: Actor = "agent:langgraph",
        name: str = "langgraph",
        mode: str | None = None,
    ) -> None:
        if not isinstance(store, BaseStore) or not isinstance(runtime, Runtime):
            raise ConfigError("give a LangGraph store and then a Runtime")
        position, prefixes = _options(runtime, name, tenant_position, shared)
        self._store = store
        self._backend = LangGraphBackend(store, name, position, prefixes)
        caller: dict[str, Any] = {"policy_context": policy_context, "actor": actor}
        self._observer = observer = runtime.observe(self._backend, mode, **caller)
        self._guard = observer.guard if observer else runtime.govern(self._backend, **caller)
        self._backend.is_observed = observer is not None
        self.supports_ttl, self.ttl_config = self._backend.supports_ttl, store.ttl_config
        self._bare = store if observer else None

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run the reads, then the puts, then the deletions. The last write to a key counts.

        The gets, the puts, the puts with their own TTL and the deletions are one operation each. If
        one is refused, the earlier ones stand.
        """
        if self._observer:
            observed = self._observer.forward(self._store.batch, self._rehearse, self._observe)
            return list(observed([*ops]))
        self._check_thread()
        ops, guard = list(ops), self._guard.bind()
        try:
            results = self._read(guard, ops)
        except Denied as error:
            if is_tool_call():  # an edit begins with a read
                raise tool_result(_NOT_READ, error) from error
            raise
        if puts := {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}:
            writes = self._writes(guard, puts.values())
            if is_tool_call():
                write_for_model(writes)
            else:
                for write in writes:
                    write()
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        """As `batch`. It calls the inner store's `batch` from a worker thread."""
        if self._observer:
            observed = self._observer.forward(self._store.abatch, self._rehearse, self._observe)
            return list(await observed([*ops]))
        return await run_in_thread(self.batch, list(ops))

    def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        """Carry out the approved actions in scope, as `Guard.apply_approved` does."""
        self._check_thread()
        return self._guard.apply_approved(policy_context, actor=actor)

    async def aapply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        return await self._guard.aio.apply_approved(policy_context, actor=actor)

    def _rehearse(self, seen: Observation, ops: list[Op]) -> None:
        puts = {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}.values()
        for op in puts:
            refs = [self._backend.place(op.namespace, op.key)[0]]
            if op.value is None:
                seen.note(removed=refs)
            else:
                seen.note(written=refs)
        seen.rehearse(lambda guard: [write() for write in self._writes(guard, puts)])

    def _observe(self, seen: Observation, results: list[Any], ops: list[Op]) -> None:
        for op, result in zip(ops, results, strict=True):
            if isinstance(op, GetOp):
                seen.got([self._backend.item(result)] if result else [])
            elif isinstance(op, SearchOp):
                seen.found([*map(self._backend.item, result)], op.query, matches=_filter(op))
            elif isinstance(op, ListNamespacesOp):
                seen.rehearse(partial(self._list, op=op))

    def _read(self, guard: Guard, ops: list[Op]) -> list[Result]:
        gets = [op for op in ops if isinstance(op, GetOp)]
        found = iter(self._get(guard, gets) if gets else ())
        results: list[Result] = []
        for op in ops:
            if isinstance(op, GetOp):
                results.append(next(found))
            else:
                results.append(None if isinstance(op, PutOp) else self._list(guard, op))
        return results

    def _get(self, guard: Guard, ops: list[GetOp]) -> list[base.Item | None]:
        items = guard.get_many([self._backend.place(op.namespace, op.key)[0] for op in ops])
        pairs = zip(ops, items, strict=True)
        self._backend.renew([item for op, item in pairs if item and op.refresh_ttl])
        return [base.Item(**_fields(item)) if item else None for item in items]

    def _list(self, guard: Guard, op: SearchOp | ListNamespacesOp) -> Result:
        if not all(isinstance(number, int) and number >= 0 for number in (op.limit, op.offset)):
            raise InvalidInput("limit and offset must be whole numbers from 0 up")
        if isinstance(op, ListNamespacesOp):
            candidates = self._backend.namespaces(op)
            return guard.namespaces(
                candidates, depth=op.max_depth, offset=op.offset, limit=op.limit
            )
        page = guard.search(
            op.query,
            namespace=op.namespace_prefix,
            where=op.filter,
            matches=_filter(op),
            offset=op.offset,
            limit=op.limit,
        )
        self._backend.renew(page if op.refresh_ttl else [])
        return [base.SearchItem(**_fields(item), score=item.native.score) for item in page]

    def _writes(self, guard: Guard, ops: Iterable[PutOp]) -> Iterator[Callable[[], Envelope[Any]]]:
        """One operation for the puts, one for those with a TTL of their own, and one for the
        deletions. These come last, so that a renamed item does not count as deleted text."""
        usual_ttls = (None, (self.ttl_config or {}).get("default_ttl"))
        plain: list[Item] = []
        expiring: list[Item] = []
        deleted: list[Ref] = []
        for namespace, key, value, index, ttl in ops:
            ref = Ref(key, self._backend.tenant_of(namespace), namespace)
            if value is None:
                deleted.append(ref)
                continue
            options: dict[str, Any] = {} if index is None else {"index": index}
            if ttl is not None:
                options["ttl"] = ttl
            (plain if ttl in usual_ttls else expiring).append(Item(ref, dict(value), options))
        if plain:
            yield partial(guard.put_many, plain)
        if expiring:
            yield partial(guard.put_many, expiring, sets_expiry=True)
        if deleted:
            yield partial(guard.delete_many, deleted)

    def _check_thread(self) -> None:
        """Let a store refuse a blocking call on its own event loop, before we wait for a lock."""
        if isinstance(self._store, AsyncBatchedBaseStore):
            try:
                asyncio.get_running_loop()
            except RuntimeError:
                return
            self._store.batch([])


def _options(
    runtime: Runtime, name: str, position: int | None, shared: Iterable[Namespace] | None
) -> tuple[int | None, list[Namespace]]:
    """A table decides, or the command line would see other tenants than the application."""
    prefixes = list(shared or ())
    if not (table := runtime.backend_options(name, "langgraph")):
        return position_of(position, runtime.fields), prefixes
    its_position = position_of(table.get("tenant_position"), runtime.fields)
    its_prefixes = read_prefixes(table.get("shared", []))
    problem = f"is not as in [backends.{name}]; set it there, and leave out the keyword"
    if position not in (None, its_position):
        raise ConfigError(f"tenant_position {problem}")
    if shared is not None and {*map(tuple, prefixes)} != {*its_prefixes}:
        raise ConfigError(f"shared {problem}")
    return its_position, its_prefixes


def _fields(item: Item) -> dict[str, Any]:
    times = {"created_at": item.native.created_at, "updated_at": item.native.updated_at}
    return {"namespace": item.ref.namespace, "key": item.ref.key, "value": item.value, **times}


def _filter(op: SearchOp) -> Callable[[Item], bool]:
    return lambda item: not op.filter or _matches(item.value, op.filter)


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
