"""The two classes that stand in for mem0's. Each method is one of the guard's."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from copy import copy
from functools import partial
from typing import Any, Self

from mem0 import AsyncMemory, Memory
from mem0.memory.main import _normalize_expiration_date

from phase_memory import ConfigError, Denied, Envelope, InvalidInput, NotFound, Runtime, StoreError
from phase_memory.guard import Actor, Context, Guard, awaitable, run_in_thread
from phase_memory.integrations.forwarding import Forwarding
from phase_memory.integrations.mem0.backend import Mem0Backend
from phase_memory.integrations.mem0.filters import plain_filters, read_filters
from phase_memory.integrations.mem0.inference import DryRun, infers
from phase_memory.integrations.mem0.observed import observed_methods
from phase_memory.integrations.mem0.opening import blocking
from phase_memory.integrations.mem0.payloads import (
    Result,
    as_result,
    ids_of,
    own_ids,
    read_id,
    value_of,
)
from phase_memory.integrations.mem0.tool_messages import ToolMessages
from phase_memory.integrations.mem0.vector_store import IncompleteListing
from phase_memory.integrations.tool_use import ToolRules
from phase_memory.ports import Item, Query

Filters = Mapping[str, Any] | None
_UNSET: Any = object()
_REDACTED = "[REDACTED]"


class GovernedMemory(Forwarding):
    """A mem0 memory that shows only what the policy allows, and holds risky changes for review.

    Given an `AsyncMemory`, this makes an `AsyncGovernedMemory`. `policy_context`, `actor`, `name`
    and `mode` are described in `phase_memory.guard`. `trusted` names the tools whose results `add`
    may store without a review.

    The tenant is mem0's `user_id`. Every method but `delete_all` may leave it out, and naming
    another tenant than the context's is refused.

    Results have no key named `hash`, `embedding`, `embeddings` or `vector` at any depth, since such
    a value can give away the text that it was computed from. They stay stored. In filters, `ne` and
    `nin` exclude a list that has any of the named values.

    Each write is read back. If the vector store has lost its owner, labels or expiry, the write is
    undone and raises `StoreError`.

    In observe mode, the bare memory's methods replace these, including any that a subclass
    overrides. A deleted memory's history then counts as withheld whoever owned it, since mem0
    forgets the owner.
    """

    def __new__(
        cls, memory: Memory | AsyncMemory | None = None, *args: Any, **keywords: Any
    ) -> Any:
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
        mode: str | None = None,
        trusted: Iterable[Any] = (),
    ) -> None:
        if not isinstance(memory, Memory):
            raise ConfigError("this wraps mem0's Memory or AsyncMemory, and not its hosted client")
        runtime.backend_options(name, "mem0")  # which refuses the name of another system
        self._memory, self._backend = memory, Mem0Backend(memory, name)
        self._tool_messages = partial(ToolMessages, runtime, ToolRules(trusted, None))
        caller: dict[str, Any] = {"policy_context": policy_context, "actor": actor}
        self._observer = observer = runtime.observe(self._backend, mode, **caller)
        self._guard = observer.guard if observer else runtime.govern(self._backend, **caller)
        self._backend.restrictions = self._guard.restrictions
        self._enforcing = copy(self)
        if observer:
            vars(self).update(observed_methods(observer, memory, self._enforcing))
            self._bare = memory

    def get(self, memory_id: str) -> Result | None:
        """Return the memory, or None if it is withheld, expired or another tenant's."""
        item = self._guard.get(str(memory_id))
        return item and as_result(item)

    def history(self, memory_id: str) -> list[Result]:
        """Return the history of a memory that exists and may be read, or else an empty list.

        Earlier texts are `[REDACTED]`, since mem0 does not keep the labels that they had.
        """
        if not (item := self._guard.get(str(memory_id))):
            return []
        rows = [
            row
            | {key: row[key] and _REDACTED for key in ("old_memory", "new_memory")}
            | {key: row[key] and item.value.get(key) for key in ("actor_id", "role", "created_at")}
            for row in self._memory.history(memory_id)
        ]
        # By place: showing each text that equals the present one would confirm a guess.
        if rows:
            rows[-1]["new_memory"] = item.value["data"]
        return rows

    def get_all(
        self, *, filters: Filters = None, top_k: int | None = None, show_expired: bool = False
    ) -> Result:
        """Return every allowed memory, or `top_k` of them.

        Raises `StoreError` if the vector store cannot list them all.
        """
        return {"results": self._find(self._guard, None, filters, top_k, show_expired, {})}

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
        """Search the allowed memories. A reranker can only reorder the finished page."""
        guard = self._guard.bind()
        results = self._find(guard, query, filters, top_k, show_expired, options)
        # A reranker is a model too, and so gets only what the receipt names.
        if rerank and results and self._memory.reranker:
            results = self._memory.reranker.rerank(guard.scrub(query), results, top_k)
        return {"results": results}

    def add(self, /, messages: Any, **options: Any) -> Result:
        """Add memories. One that waits for a review has the event `PENDING`.

        Inference only adds memories, even if its model answers `UPDATE` or `DELETE`. The model gets
        no earlier messages, and none are saved. It sees a placeholder for each scrubbed value, and
        the values are put back before the write. If the model moves a value away from the words
        that identified it, those words are stored beside it, so that it stays scrubbed.

        A memory that cannot be stored safely has the event `REFUSED`, a `reason` and no id. That
        includes one with a placeholder that the model made up, or that stands for a stored
        credential or for a value that a run was shown. The other memories are still stored, also if
        the embedder or the store fails for one and the error is then raised. If all are invalid,
        the call raises.

        If `messages` has the result of a tool that is not trusted, every inferred memory waits.
        With `infer=False`, every message but the user's own waits. An open run is marked as
        untrusted too. Results are recognized in the forms of OpenAI's Chat Completions and
        Responses APIs and of Anthropic's Messages API. One with neither a call nor a `name` counts
        as `tool:unknown`.
        """
        guard, tools = self._guard.bind(), self._tool_messages(messages)
        with ExitStack() as stack:
            if infers(options):  # its model reads them all, and what it recalls is this run's too
                stack.enter_context(tools.read())
            else:
                stack.callback(tools.mark_open_run)
            guard.catch_up()
            run = DryRun(self._memory, guard, messages, options | _ids_in_scope(guard, options))
            self._backend.vectors.update(run.vectors)
            for text in run.vectors:
                stack.callback(self._backend.vectors.pop, text, None)
            own, others = tools.split(run.items, are_inferred=infers(options))
            outcomes = _store(guard, own)
            if others:
                with tools.read():
                    outcomes |= _store(guard, others)
        return {"results": [each | outcomes.get(each["id"], {}) for each in run.results]}

    def update(
        self,
        memory_id: str,
        text: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        expiration_date: Any = _UNSET,
        data: str | None = None,
    ) -> Result:
        """Change a memory. If that waits for a review, `pending` lists the action.

        A run's placeholders are turned back into the values of this memory.
        """
        changes = value_of(metadata or {})
        for own in ("data", "actor_id", "created_at", "updated_at"):
            changes.pop(own, None)
        if (text := data if text is None else text) is not None:
            changes["data"] = text
        if expiration_date is not _UNSET:
            changes["expiration_date"] = _normalize_expiration_date(expiration_date)
        if not changes and metadata is None:
            raise InvalidInput("give text, metadata or expiration_date")
        return _report(self._guard.update(str(memory_id), changes), "updated")

    def delete(self, memory_id: str) -> Result:
        """Ask for a memory's deletion. If that waits for a review, `pending` lists the action."""
        done = self._guard.delete(str(memory_id))
        if not done.data["actions"]:
            raise NotFound("there is no memory with that id in this scope")
        return _report(done, "deleted") | {"receipts": done.data["receipts"]}

    def delete_all(
        self, user_id: str | None = None, agent_id: str | None = None, run_id: str | None = None
    ) -> Result:
        """Ask for the deletion of each matching memory, including withheld ones. No table is
        dropped.

        Some stores list only so many memories, such as 10,000 in OpenSearch. This then requests the
        deletions that it can and raises `StoreError`. Have those approved, and call it again.
        """
        if not (ids := ids_of({"user_id": user_id, "agent_id": agent_id, "run_id": run_id})):
            raise InvalidInput("give user_id, agent_id or run_id, or use reset()")
        return self._delete_all(ids)

    def reset(self) -> Result:
        """`delete_all` for everything that the context may change."""
        return self._delete_all({})

    def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        """Carry out the approved actions in scope, as `Guard.apply_approved` does."""
        return self._guard.apply_approved(policy_context, actor=actor)

    def close(self) -> None:
        """Closes mem0. The runtime stays open, since others may share it."""
        self._memory.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _find(
        self,
        guard: Guard,
        text: str | None,
        filters: Filters,
        limit: int | None,
        expired: bool,
        options: Mapping[str, Any],
    ) -> list[Result]:
        if limit is not None and (type(limit) is not int or limit < 0):
            raise InvalidInput("must be a whole number from 0 up", field="top_k")
        filters = plain_filters(filters or {})
        matches, user = read_filters(filters), filters.get("user_id")
        page = guard.search(
            text,
            tenant=user if isinstance(user, str) and user != "*" else None,
            where=filters,
            matches=lambda item: matches(item.value | own_ids(item)),
            limit=limit,
            expired=expired,
            options={**options, "filters": filters},
        )
        return [*map(as_result, page)]

    def _delete_all(self, given: Mapping[str, Any]) -> Result:
        guard = self._guard.bind()
        guard.catch_up()
        ids, scope = _ids_in_scope(guard, given), guard.scope
        asked: set[str] = set()
        # Where no review is needed, each round of deletions makes room in a store's listing.
        while True:
            found, is_complete = self._list_all(ids)
            new = [item for item in found if item.ref.key not in asked]
            asked.update(item.ref.key for item in new)
            by_tenant = defaultdict(list)
            for item in new:
                is_named = all(str(own_ids(item).get(key)) == id for key, id in ids.items())
                if is_named and (scope.all_tenants or item.ref.tenant == scope.tenant):
                    by_tenant[item.ref.tenant].append(item.ref)
            for refs in by_tenant.values():
                try:
                    guard.delete_many(refs)
                except Denied as refusal:
                    if refusal.code != "review_rejected":  # which stands, and stops no other
                        raise
            if is_complete:
                message = "Deletion requested. What the profile protects waits for a review."
                return {"message": message}
            if not new:
                raise StoreError(
                    "mem0's vector store lists no more memories at a time, so not every deletion "
                    "may have been requested; have those that wait approved, and call this again"
                )

    def _list_all(self, ids: Mapping[str, str]) -> tuple[list[Item], bool]:
        """As many as the store will list, withheld ones too, and whether that is all of them."""
        query = Query(where=ids, limit=1000)
        items, cursor = self._backend.list_items(query, None)
        while cursor and not isinstance(cursor, IncompleteListing):
            items, cursor = self._backend.list_items(query, cursor)
        return list(items), cursor is None


class AsyncGovernedMemory(Forwarding):
    """`GovernedMemory` on worker threads, where `AsyncMemory` does its own work too."""

    def __init__(self, memory: Memory | AsyncMemory, *args: Any, **keywords: Any) -> None:
        self.blocking = GovernedMemory(blocking(memory), *args, **keywords)
        if observer := self.blocking._observer:
            for name, method in observed_methods(
                observer, memory, self.blocking._enforcing
            ).items():
                is_async = isinstance(memory, AsyncMemory)
                setattr(self, name, method if is_async else partial(run_in_thread, method))
            self._bare = memory

    def close(self) -> None:
        """Not awaited, like `AsyncMemory.close`."""
        self.blocking.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    add = awaitable(GovernedMemory.add)
    get = awaitable(GovernedMemory.get)
    get_all = awaitable(GovernedMemory.get_all)
    search = awaitable(GovernedMemory.search)
    update = awaitable(GovernedMemory.update)
    delete = awaitable(GovernedMemory.delete)
    delete_all = awaitable(GovernedMemory.delete_all)
    history = awaitable(GovernedMemory.history)
    reset = awaitable(GovernedMemory.reset)
    apply_approved = awaitable(GovernedMemory.apply_approved)


def _store(guard: Guard, items: list[Item]) -> dict[str, Result]:
    """By id, what to report of each new memory that was not simply stored.

    A batch fails as a whole, so each is then tried alone, and a bad one loses no other.
    """
    try:
        return _put(guard, items) if items else {}
    except Exception as error:
        if len(items) == 1 or isinstance(error, Denied):  # all have the same owner and labels
            raise
    outcomes: dict[str, Result] = {}
    errors: list[Exception] = []
    for item in items:
        try:
            outcomes |= _put(guard, [item])
        except Exception as error:
            errors.append(error)
            outcomes[item.ref.key] = {"id": None, "event": "REFUSED", "reason": str(error)}
    for each in errors:
        if len(errors) == len(items) or not isinstance(each, InvalidInput):
            raise each
    return outcomes


def _put(guard: Guard, items: list[Item]) -> dict[str, Result]:
    done = guard.put_many(items).data
    # By their order, since an action may name its memory by a digest.
    held = [item.ref.key for item in items if item.ref.key not in done["created"]]
    return {
        id: {"event": "PENDING", "pending": [action["id"]]}
        for id, action in zip(held, done["actions"], strict=True)
        if action["id"] in done["pending"]
    }


def _ids_in_scope(guard: Guard, given: Mapping[str, Any]) -> dict[str, str]:
    """The ids of a write, under the context's tenant. Naming another one is refused."""
    ids = {key: read_id(id, key) for key, id in ids_of(given).items()}
    scope = guard.scope
    if (owner := ids.get("user_id", scope.tenant)) != scope.tenant and not scope.all_tenants:
        guard.search(tenant=owner, limit=0)  # which refuses it, in the log too
    # mem0 trims an id, which would make it another tenant's.
    if owner and owner != owner.strip():
        raise InvalidInput("cannot begin or end with a space", field="user_id")
    return ids | ({"user_id": owner} if owner else {})


def _report(done: Envelope, verb: str) -> Result:
    pending = done.data["pending"]
    message = f"Memory will be {verb} once approved." if pending else f"Memory {verb} successfully!"
    return {"message": message, "pending": pending}
