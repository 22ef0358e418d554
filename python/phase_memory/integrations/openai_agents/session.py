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

from phase_memory import ConfigError, Denied, Envelope, InvalidInput, Runtime
from phase_memory.guard import Actor, Context, Guard, Observation, for_model, run_in_thread
from phase_memory.integrations.forwarding import Forwarding
from phase_memory.integrations.openai_agents.backend import Caller, SessionBackend, caller
from phase_memory.integrations.openai_agents.transcript import replay
from phase_memory.ports import Item, Query, Ref

T = TypeVar("T")
Wrapper = RunContextWrapper[Any] | None
Labels = Sequence[str] | Callable[[Any], Sequence[str] | None]

_log = logging.getLogger("phase_memory")


class GovernedSession(Forwarding):
    """A session that replays only what the policy allows, and holds deletions for review.

    `policy_context`, `actor`, `name` and `mode` are described in `phase_memory.guard`. All the
    sessions of an application share one `name`. A `policy_context` function that takes an argument
    is given the run's context. Outside a run, pass `wrapper=RunContextWrapper(context)` to each
    method.

    `labels` go on each message that is written, and may be a function of the message. The attribute
    `notices` describes each write that waits or was refused. Once approved, a message takes its
    original place. Of the commands, only `review` and `audit` work on a session.

    Messages from before the wrapper are known by their position. If other code removes some, or
    they expire, a waiting deletion hides the wrong one until its review. After a failed write, the
    SDK compares the session's end with what it sent before it resumes a `RunState`, and raises
    `UserError` if that was scrubbed or withheld.
    """

    _unforwarded = "_"  # the SDK looks for private methods, and would read through them unlogged

    def __init__(
        self,
        session: Session,
        runtime: Runtime,
        policy_context: Context | Callable[[Any], Mapping[str, Any]] = None,
        *,
        labels: Labels = (),
        actor: Actor = "agent:openai-agents",
        name: str = "openai-agents",
        mode: str | None = None,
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
        options: dict[str, Any] = {"policy_context": context, "actor": actor}
        self._observer = observer = runtime.observe(self._backend, mode, **options)
        self._guard = observer.guard if observer else runtime.govern(self._backend, **options)
        self._bare = session if observer else None

    async def get_items(
        self, limit: int | None = None, *, wrapper: Wrapper = None
    ) -> list[TResponseInputItem]:
        """Return the latest `limit` messages that may be read, oldest first.

        The whole session is read, whatever the limit. A tool call and its result are withheld
        together.

        Encrypted reasoning, and whatever an id stands for at the API, cannot be inspected and may
        repeat anything that came before. So from the first turn in which something is withheld or
        scrubbed, messages and tool calls lose their `id` and `provider_data`. Items that need
        those, such as reasoning, item references and hosted tools' calls, are left out.
        """

        def after(seen: Observation, messages: list[Any]) -> None:
            _observe_replay(seen, *self._backend.behind(messages, seen.tenant))

        if self._observer:
            return list(await self._observe(wrapper, None, after, "get_items", limit))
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
        """Store messages, with `labels` in addition to the session's own."""
        keys = [uuid4().hex for _ in items]

        def put(guard: Guard) -> Envelope[Any]:
            place, now = (guard.scope.tenant, self._backend.namespace), time.time_ns() // 1000
            return guard.put_many(
                Item(
                    Ref(key, *place), _labelled(item, self._labels, labels), {"at": now + position}
                )
                for position, (key, item) in enumerate(zip(keys, items, strict=True))
            )

        def after(seen: Observation, _: None) -> None:
            seen.note(written=[i.ref for i in self._backend.latest(len(items), seen.tenant)])
            seen.rehearse(put, new=[Ref(key, None, self._backend.namespace) for key in keys])

        if self._observer:
            await self._observe(wrapper, None, after, "add_items", items)
            return

        def work(guard: Guard) -> None:
            try:
                notice = for_model(put(guard))
            except Denied as refusal:
                _log.warning("%s: messages were not stored: %s", guard.name, refusal)
                notice = for_model(refusal)
            self.notices += [notice] if notice else []

        if keys:
            await self._run(work, wrapper, {*keys})

    async def pop_item(self, *, wrapper: Wrapper = None) -> TResponseInputItem | None:
        """Ask for the deletion of the last message that may be read, and return it."""

        def work(guard: Guard) -> Any:
            namespace = self._backend.namespace
            last = guard.search(namespace=namespace, finish=lambda s: replay(s, popping=True)[-1:])
            self._delete(guard, last)
            return last[0].value if last else None

        def before(seen: Observation) -> None:
            last = self._backend.latest(1, seen.tenant)
            seen.note(returned=last, removed=[item.ref for item in last])
            seen.rehearse(work)

        popped: TResponseInputItem | None = await (
            self._observe(wrapper, before, None, "pop_item")
            if self._observer
            else self._run(work, wrapper)
        )
        return popped

    async def clear_session(self, *, wrapper: Wrapper = None) -> None:
        """Ask for the deletion of all the tenant's messages, also those that are withheld."""

        def work(guard: Guard) -> None:
            guard.catch_up()
            scope = guard.scope
            stored = self._backend.list_items(Query(scope.tenant, scope.all_tenants), None).items
            own = [i for i in stored if scope.all_tenants or i.ref.tenant == scope.tenant]
            self._delete(guard, own)

        def before(seen: Observation) -> None:
            stored = self._backend.list_items(Query(seen.tenant, all_tenants=True), None).items
            seen.note(removed=[item.ref for item in stored])
            seen.rehearse(work)

        if self._observer:
            await self._observe(wrapper, before, None, "clear_session")
        else:
            await self._run(work, wrapper)

    async def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None, wrapper: Wrapper = None
    ) -> dict[str, list[Any]]:
        """Carry out this session's approved actions, as `Guard.apply_approved` does.

        The SDK's SQLite and SQLAlchemy sessions, encrypted or not, remove the messages in one
        transaction. Any other session can remove only its last message, or all of them, along with
        any that another process adds at that moment. Otherwise the messages are marked as deleted,
        and the receipt has `transcript` in `kept`. Every receipt has `storage` in `kept`.
        """
        return await self._run(lambda g: g.apply_approved(actor=actor), wrapper, (), policy_context)

    def _delete(self, guard: Guard, items: Sequence[Item]) -> None:
        if notice := for_model(guard.delete_many([item.ref for item in items])):
            self.notices.append(notice)

    def _context_of(self, wrapper: Wrapper) -> Context:
        """None for the wrapper's own, where that needs no run."""

        def from_run() -> Any:
            if wrapper is None:
                remedy = "outside a run, pass wrapper=RunContextWrapper(context)"
                raise InvalidInput(f"needs a run's context; {remedy}", "policy_context")
            return self._from_run and self._from_run(wrapper.context)

        return from_run if self._from_run else None

    async def _observe(self, wrapper: Wrapper, before: Any, after: Any, *call: Any) -> Any:
        """`call` is the name of the session's method, and its arguments."""
        assert self._observer
        seen = self._observer.call(self._context_of(wrapper))

        async def in_task() -> Any:
            token = caller.set(Caller(asyncio.get_running_loop(), wrapper))
            try:
                return await seen.arun(partial(self._backend.ask, *call), before, after)
            finally:
                caller.reset(token)

        return await await_session_mutation(in_task())  # as in `_run`

    async def _run(
        self,
        work: Callable[[Guard], T],
        wrapper: Wrapper,
        new_keys: Collection[str] = (),
        context: Context = None,
    ) -> T:
        context = self._context_of(wrapper) if context is None else context
        asking = Caller(asyncio.get_running_loop(), wrapper, new_keys)

        def in_thread() -> T:
            caller.set(asking)
            return work(self._guard.bind(context))

        # Also when cancelled: the thread cannot finish, or free its locks, once the loop stops.
        return await await_session_mutation(run_in_thread(in_thread))


def _observe_replay(seen: Observation, given: list[Item], stored: list[Item]) -> None:
    """Only the `given` messages are judged, so the rest of a turn counts as shown."""
    values, refs = {item.ref: item.value for item in stored}, {item.ref for item in given}
    seen.got_earlier([item for item in given if values.get(item.ref) != item.value])
    rest = [item for item in stored if item.ref not in refs]

    def finish(shown: list[Item]) -> list[Item]:
        replayed = replay([item._replace(native=stored) for item in (*rest, *shown)])
        kept = [item for item in replayed if item.ref in refs]
        seen.withhold("incomplete_turn", len(shown) - len(kept))
        return kept

    seen.found([item for item in given if values.get(item.ref) == item.value], finish=finish)


def _labelled(message: Any, *sources: Labels) -> dict[str, Any]:
    if not isinstance(message, Mapping):
        raise InvalidInput(f"must be dicts, not {type(message).__name__}", "items")
    given = [each(message) if callable(each) else each for each in sources]
    lists = [[each] if isinstance(each, str) else each for each in (message.get("labels"), *given)]
    labels = [label for each in lists for label in each or ()]
    return {**message, "labels": labels} if labels else dict(message)
