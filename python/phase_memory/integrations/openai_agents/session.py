"""A session's four methods, each as operations of the guard."""

import asyncio
import inspect
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

from agents import RunContextWrapper, TResponseInputItem
from agents.memory import (
    OpenAIConversationsSession,
    Session,
    await_session_mutation,
    is_openai_responses_compaction_aware_session,
)
from agents.memory.session_settings import resolve_session_limit

from phase_memory import ConfigError, Denied, InvalidInput, Runtime
from phase_memory.guard import Actor, Context, Guard, for_model, run_in_thread
from phase_memory.integrations.openai_agents.backend import Caller, SessionBackend, caller
from phase_memory.integrations.openai_agents.transcript import replay
from phase_memory.ports import Item, Query, Ref

T = TypeVar("T")
Wrapper = RunContextWrapper[Any] | None
Labels = Sequence[str] | Callable[[Any], Sequence[str] | None]

_log = logging.getLogger("phase_memory")


class GovernedSession:
    """Replays only what `policy_context` allows, scrubbed, and holds deletions for review.

    `policy_context` may be a function, which is given the run's context if it needs an argument.
    `labels` are for each message that is written, or are a function of that message. `notices`
    words each write of this object that waits or was refused, since neither ends the run.
    """

    def __init__(
        self,
        session: Session,
        runtime: Runtime,
        policy_context: Context | Callable[[Any], Mapping[str, Any]] = None,
        *,
        labels: Labels = (),
        actor: Actor = "agent:openai-agents",
        name: str = "openai-agents",
    ) -> None:
        if not hasattr(session, "session_id") or not isinstance(runtime, Runtime):
            raise ConfigError("give an OpenAI Agents session and then a Runtime")
        is_compacted = is_openai_responses_compaction_aware_session(session)
        if is_compacted or isinstance(session, OpenAIConversationsSession):
            problem = "sends what it stores to the API itself, where nothing can govern it"
            raise ConfigError(f"{type(session).__name__} {problem}; wrap a session of your own")
        self.session_id = session.session_id
        self.session_settings = getattr(session, "session_settings", None)
        self.notices: list[str] = []
        self._backend, self._labels = SessionBackend(session, name), labels
        context: Any = policy_context
        parameters = inspect.signature(context).parameters.values() if callable(context) else ()
        self._from_run = context if any(p.default is p.empty for p in parameters) else None
        self._guard = runtime.govern(self._backend, policy_context=context, actor=actor)

    async def get_items(
        self, limit: int | None = None, *, wrapper: Wrapper = None
    ) -> list[TResponseInputItem]:
        """The latest `limit` messages of those that may be read, oldest first."""
        limit = resolve_session_limit(limit, self.session_settings)

        def latest(shown: list[Item]) -> list[Item]:
            return replay(shown)[-(limit or 0) :] if limit is None or limit > 0 else []

        def work(guard: Guard) -> list[Any]:
            found = guard.search(namespace=self._backend.namespace, finish=latest)
            return [item.value for item in found]

        return await self._run(work, wrapper)

    async def add_items(
        self, items: list[TResponseInputItem], *, labels: Labels = (), wrapper: Wrapper = None
    ) -> None:
        """`labels` are added to the session's own."""
        values = {uuid4().hex: _labelled(item, self._labels, labels) for item in items}

        def work(guard: Guard) -> None:
            place, now = (guard.scope.tenant, self._backend.namespace), time.time_ns() // 1000
            new = [
                Item(Ref(key, *place), value, {"at": now + position})
                for position, (key, value) in enumerate(values.items())
            ]
            try:
                notice = for_model(guard.put_many(new))
            except Denied as refusal:
                _log.warning("%s: messages were not stored: %s", guard.name, refusal)
                notice = for_model(refusal)
            self.notices += [notice] if notice else []

        if values:
            await self._run(work, wrapper, values)

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        """Ask for the deletion of the last message that may be read, and return it."""

        def work(guard: Guard) -> Any:
            namespace = self._backend.namespace
            last = guard.search(namespace=namespace, finish=lambda s: replay(s, popping=True)[-1:])
            self._delete(guard, last)
            return last[0].value if last else None

        popped: TResponseInputItem | None = await self._run(work, wrapper)
        return popped

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        """Ask for the deletion of all the tenant's messages, also those that are withheld."""

        def work(guard: Guard) -> None:
            guard.catch_up()
            scope = guard.scope
            stored = self._backend.list_items(Query(scope.tenant, scope.all_tenants), None).items
            own = [i for i in stored if scope.all_tenants or i.ref.tenant == scope.tenant]
            self._delete(guard, own)

        await self._run(work, wrapper)

    async def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None, wrapper: Wrapper = None
    ) -> dict[str, list[Any]]:
        """Carry out this session's approved actions: their ids in `applied`, and the `receipts`."""
        return await self._run(lambda g: g.apply_approved(actor=actor), wrapper, (), policy_context)

    def _delete(self, guard: Guard, items: Sequence[Item]) -> None:
        if notice := for_model(guard.delete_many([item.ref for item in items])):
            self.notices.append(notice)

    async def _run(
        self,
        work: Callable[[Guard], T],
        wrapper: Wrapper,
        new_keys: Collection[str] = (),
        context: Context = None,
    ) -> T:
        if context is None and self._from_run:
            if wrapper is None:
                remedy = "outside a run, pass wrapper=RunContextWrapper(context)"
                raise InvalidInput(f"needs a run's context; {remedy}", "policy_context")
            context = partial(self._from_run, wrapper.context)
        asking = Caller(asyncio.get_running_loop(), wrapper, new_keys)

        def in_thread() -> T:
            caller.set(asking)
            return work(self._guard.bind(context))

        # Also when cancelled: the thread cannot finish, or free its locks, once the loop stops.
        return await await_session_mutation(run_in_thread(in_thread))


def _labelled(message: Any, *sources: Labels) -> dict[str, Any]:
    if not isinstance(message, Mapping):
        raise InvalidInput(f"must be dicts, not {type(message).__name__}", "items")
    given = [each(message) if callable(each) else each for each in sources]
    lists = [[each] if isinstance(each, str) else each for each in (message.get("labels"), *given)]
    labels = [label for each in lists for label in each or ()]
    return {**message, "labels": labels} if labels else dict(message)
