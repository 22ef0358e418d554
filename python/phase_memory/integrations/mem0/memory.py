"""mem0's methods, each as one of our operations."""

from collections.abc import Callable, Coroutine, Mapping
from datetime import timedelta
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from mem0 import AsyncMemory, Memory
from mem0.memory.main import _normalize_expiration_date

from phase_memory.formats.values import read_field, read_name, read_time
from phase_memory.integrations._governor import Actor, Context, Governor, narrows_safely, off_loop
from phase_memory.integrations.mem0 import items
from phase_memory.integrations.mem0.filters import read_filters
from phase_memory.integrations.mem0.items import IDS, Items, as_result, ids_of
from phase_memory.integrations.mem0.rehearsal import Rehearsal
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import ConfigError, Denied, InvalidInput, NotFound
from phase_memory.model.operations import MemoryOperation
from phase_memory.recall.outlet import REDACTED
from phase_memory.recall.screen import Screen, Shown
from phase_memory.recall.wrapped import Item
from phase_memory.runtime import Runtime
from phase_memory.runtime.call import Caller

P = ParamSpec("P")
T = TypeVar("T")
Result = dict[str, Any]
Filters = Mapping[str, Any] | None

_UNSET: Any = object()


class GovernedMemory:
    """Shows only what `policy_context` allows, scrubbed, and holds protected changes for review.

    The tenant is mem0's `user_id`. Given an `AsyncMemory`, this makes an `AsyncGovernedMemory`.
    `policy_context` and `actor` may be functions, which are asked on each call. `name` stands for
    the memory in events and reviews, so each needs its own.
    """

    def __new__(cls, memory: Memory | AsyncMemory, *args: Any, **keywords: Any) -> Any:
        if isinstance(memory, AsyncMemory):
            return AsyncGovernedMemory(memory, *args, **keywords)
        return super().__new__(cls)

    def __init__(
        self,
        memory: Memory | AsyncMemory,
        runtime: Runtime,
        policy_context: Context = None,
        *,
        actor: Actor = "agent:mem0",
        name: str = "mem0",
    ) -> None:
        if not isinstance(memory, Memory):
            raise ConfigError("this wraps mem0's Memory or AsyncMemory, and not its hosted client")
        self._memory = memory
        self._items = Items(memory, name)
        self._governor = Governor(self._items, runtime, policy_context, actor)

    def add(self, /, messages: Any, **options: Any) -> Result:
        """A memory that waits for a review has the event `PENDING`."""
        caller = self._governor.writer()
        options |= self._own_ids(caller, options)
        if options.get("infer", True) or options.get("memory_type"):
            messages = self._governor.read(caller, lambda s: s.outcome([], s.scrub(messages)))

        def recall(first: Callable[[int], list[Item]], limit: int) -> Any:
            def work(screen: Screen) -> Outcome:
                page = screen.page(first, 0, limit)
                return screen.outcome(page, page)

            return self._governor.read(caller, work)

        rehearsal = Rehearsal(self._memory, recall)
        results = {
            each["id"]: each for each in rehearsal.memory.add(messages, **options)["results"]
        }
        self._items.vectors.update(rehearsal.vectors)
        try:
            for item in rehearsal.items:
                operation, same = MemoryOperation.GRAPH_IMPORT, partial(_given, item)
                if pending := self._governor.change(caller, operation, item, same).data["pending"]:
                    results[item["id"]] |= {"event": "PENDING", "pending": pending}
        finally:
            for text in rehearsal.vectors:
                self._items.vectors.pop(text, None)
        return {"results": list(results.values())}

    def get(self, memory_id: str) -> Result | None:
        found: Result | None = self._read_one(memory_id, lambda shown: as_result(*shown))
        return found

    def history(self, memory_id: str) -> list[Result]:
        """Only of a memory that may be read. Earlier texts are redacted, since mem0 does not keep
        the labels that they had."""

        def changes(shown: Shown) -> list[Result]:
            value = shown.value
            rows = [
                row
                | {key: row[key] and REDACTED for key in ("old_memory", "new_memory")}
                | {key: row[key] and value.get(key) for key in ("actor_id", "role", "created_at")}
                for row in self._memory.history(memory_id)
            ]
            # By place: showing each text that equals the present one would confirm a guess.
            if rows:
                rows[-1]["new_memory"] = value["data"]
            return rows

        return self._read_one(memory_id, changes) or []

    def get_all(
        self, *, filters: Filters = None, top_k: int | None = None, show_expired: bool = False
    ) -> Result:
        """Without `top_k`, all of them."""

        def work(screen: Screen) -> Outcome:
            page = self._page(screen, self._items.first, filters, top_k, show_expired)
            return screen.outcome(page, [as_result(*each) for each in page])

        return {"results": self._governor.read(self._governor.caller(), work)}

    def search(
        self,
        /,
        query: str,
        *,
        top_k: int = 20,
        filters: Filters = None,
        rerank: bool = False,
        show_expired: bool = False,
        **options: Any,
    ) -> Result:
        def work(screen: Screen) -> Outcome:
            search = partial(self._memory.search, asked := screen.query(query), **options)

            def first(narrowing: Mapping[str, Any], size: int) -> list[Item]:
                found = search(top_k=size, filters=dict(narrowing), show_expired=True)
                return list(map(items.from_result, found["results"]))

            page = self._page(screen, first, filters, top_k, show_expired)
            return screen.outcome(page, (asked, [as_result(*each) for each in page]))

        asked, results = self._governor.read(self._governor.caller(), work)
        # A reranker is a model too, and so gets only what the receipt names.
        if rerank and results and self._memory.reranker:
            results = self._memory.reranker.rerank(asked, results, top_k)
        return {"results": results}

    def update(
        self,
        memory_id: str,
        text: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        expiration_date: Any = _UNSET,
        data: str | None = None,
    ) -> Result:
        changes = items.from_payload(memory_id, metadata or {})["value"]
        for own in ("data", "actor_id", "created_at", "updated_at"):
            changes.pop(own, None)
        if (text := data if text is None else text) is not None:
            changes["data"] = text
        if expiration_date is not _UNSET:
            changes["expiration_date"] = _normalize_expiration_date(expiration_date)
        if not changes and metadata is None:
            raise InvalidInput("give text, metadata or expiration_date")

        def revise(present: Item | None) -> Item:
            present = _existing(present)
            return present | {"value": present["value"] | changes}

        caller, operation = self._governor.writer(), MemoryOperation.MEMORY_REFRESH
        done = self._governor.change(caller, operation, {"id": memory_id}, revise, owned=False)
        return _report(done, "updated")

    def delete(self, memory_id: str) -> Result:
        def revise(present: Item | None) -> None:
            _existing(present)

        caller, operation = self._governor.writer(), MemoryOperation.MEMORY_DELETE_REQUEST
        done = self._governor.change(caller, operation, {"id": memory_id}, revise, owned=False)
        return _report(done, "deleted") | {"receipts": done.data["receipts"]}

    def delete_all(
        self, user_id: str | None = None, agent_id: str | None = None, run_id: str | None = None
    ) -> Result:
        """Asks for each deletion, of withheld memories too, and so does not say how many."""
        if not (ids := ids_of({"user_id": user_id, "agent_id": agent_id, "run_id": run_id})):
            raise InvalidInput("give user_id, agent_id or run_id, or use reset()")
        return self._delete_all(ids)

    def reset(self) -> Result:
        """`delete_all` for everything that the context may change."""
        return self._delete_all({})

    def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        """Carry out the approved actions in scope: their ids in `applied`, and the `receipts`."""
        return self._governor.apply_approved(policy_context, actor)

    def _read_one(self, memory_id: str, present: Callable[[Shown], Any]) -> Any:
        def work(screen: Screen) -> Outcome:
            item = self._items.fetch({"id": memory_id})
            page = screen.show([item] if item else [], expired=True)
            return screen.outcome(page, present(page[0]) if page else None)

        return self._governor.read(self._governor.caller(), work, one=True)

    def _page(
        self,
        screen: Screen,
        first: Callable[[Mapping[str, Any], int], list[Item]],
        filters: Filters,
        limit: int | None,
        expired: bool,
    ) -> list[Shown]:
        if limit is not None and (type(limit) is not int or limit < 0):
            raise InvalidInput("must be a whole number from 0 up", field="top_k")
        read_filters(filters := filters or {})
        filters = {k: str(v) if k in IDS and type(v) is int else v for k, v in filters.items()}
        matches = read_filters(filters)
        narrowing = {k: v for k, v in filters.items() if narrows_safely(k, v) and v != "*"}
        if "user_id" in narrowing:
            screen.verify_reach(self._items.owner(narrowing))
        if not ids_of(narrowing):
            narrowing |= (
                {"user_id": screen.context.tenant} if screen.context.tenant else ids_of(filters)
            )
        # A memory lasts through the day that mem0 has as its expiry.
        yesterday = screen.now - timedelta(days=1)

        def wanted(shown: Shown) -> bool:
            last_day = None if expired else read_time(shown.value.get("expiration_date") or "")
            is_current = last_day is None or last_day > yesterday
            return is_current and matches(items.untraced(shown.value) | ids_of(shown.item))

        return screen.page(partial(first, narrowing), 0, limit, wanted, expired=True)

    def _own_ids(self, caller: Caller, given: Mapping[str, Any]) -> dict[str, str]:
        """The ids of a write, under the context's tenant. Naming another one is refused."""
        ids = {key: read_field(read_name, id, key) for key, id in ids_of(given).items()}
        tenant, all_tenants = self._governor.scope(caller)
        if (owner := ids.get("user_id", tenant)) != tenant and not all_tenants:

            def refuse(screen: Screen) -> Outcome:  # within an operation, so that it is audited
                screen.verify_reach(owner)
                return screen.outcome([], None)

            self._governor.read(caller, refuse)
        # mem0 trims an id, which would make it another tenant's.
        if owner and owner != owner.strip():
            raise InvalidInput("cannot begin or end with a space", field="user_id")
        return ids | ({"user_id": owner} if owner else {})

    def _delete_all(self, given: Mapping[str, Any]) -> Result:
        caller = self._governor.writer()
        ids, size = self._own_ids(caller, given), 1000
        while len(found := self._items.first(ids, size)) >= size:
            size *= 8
        tenant, all_tenants = self._governor.scope(caller)
        for item in found:
            is_named = all(str(item.get(key)) == ids[key] for key in IDS if key in ids)
            if is_named and (all_tenants or self._items.owner(item) == tenant):
                try:
                    operation = MemoryOperation.MEMORY_DELETE_REQUEST
                    self._governor.change(caller, operation, item, partial(_given, None))
                except Denied as refusal:
                    if refusal.code != "review_rejected":  # which stands, and stops no other
                        raise
        return {"message": "Deletion requested. What the profile protects waits for a review."}


def _given(item: Item | None, present: Item | None) -> Item | None:
    return item


def _existing(present: Item | None) -> Item:
    if present is None:
        raise NotFound("there is no memory with that id in this scope")
    return present


def _report(done: Envelope, verb: str) -> Result:
    pending = done.data["pending"]
    message = f"Memory will be {verb} once approved." if pending else f"Memory {verb} successfully!"
    return {"message": message, "pending": pending}


def _awaitable(
    method: Callable[Concatenate[GovernedMemory, P], T],
) -> Callable[Concatenate["AsyncGovernedMemory", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncGovernedMemory", /, *args: P.args, **keywords: P.kwargs) -> T:
        return await off_loop(method, self._governed, *args, **keywords)

    return call


class AsyncGovernedMemory:
    """`GovernedMemory` on worker threads, where `AsyncMemory` does its own work too."""

    def __init__(self, memory: Memory | AsyncMemory, *args: Any, **keywords: Any) -> None:
        if isinstance(memory, AsyncMemory):
            # The two classes differ in their methods alone, so they can share one state.
            state, memory = vars(memory), Memory.__new__(Memory)
            memory.__dict__ = state
        self._governed = GovernedMemory(memory, *args, **keywords)

    add = _awaitable(GovernedMemory.add)
    get = _awaitable(GovernedMemory.get)
    get_all = _awaitable(GovernedMemory.get_all)
    search = _awaitable(GovernedMemory.search)
    update = _awaitable(GovernedMemory.update)
    delete = _awaitable(GovernedMemory.delete)
    delete_all = _awaitable(GovernedMemory.delete_all)
    history = _awaitable(GovernedMemory.history)
    reset = _awaitable(GovernedMemory.reset)
    apply_approved = _awaitable(GovernedMemory.apply_approved)
