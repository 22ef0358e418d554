"""Observe mode: the application gets the bare system, and the log says what enforcing would do.

The real guard works that out on a dry run, so no rule is written here. It is given a backend that
cannot be changed, a store that is never committed to, and a pipeline without sinks. Whatever fails
on our side is logged as a warning, by its code alone, and never reaches the application.

An event's own fields say what happened, which is that nothing was protected. All that enforcing
would have done is under `details.would`, so a reader that has never heard of it counts none of it.
"""

import inspect
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar, cast

from phase_memory.formats.values import read_name
from phase_memory.guard.guard import Actor, Context, Guard
from phase_memory.guard.items import Items
from phase_memory.model.envelope import Envelope, Outcome, PolicyDecision
from phase_memory.model.errors import Denied, InvalidInput, StoreError, code_of
from phase_memory.model.operations import MemoryOperation, PolicyContext
from phase_memory.model.review import Case
from phase_memory.pipeline.events import Call, Events, login_name
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.pipeline.storage import Storage, Work
from phase_memory.pipeline.threads import run_in_thread
from phase_memory.policy.read import in_scope
from phase_memory.policy.release import Release
from phase_memory.ports import Item, MemoryBackend, Page, Query, Ref, adapter_name
from phase_memory.recall.receipt import receipt

T = TypeVar("T")
Before = Callable[["Observation"], object] | None
After = Callable[["Observation", T], object] | None
Hook = Callable[..., object] | None

_log = logging.getLogger("phase_memory")


class Observer:
    """Logs what enforcing would have done. `Runtime.observe` makes one for a wrapper.

    Each call leaves one event with `details.observed` set. Its `selected`, `written` and `removed`
    say what really happened. `details.would` says what enforcing would have done, and omits zero
    counts:

    - `withheld` and `withheld_by_reason` count the returned texts that it would have withheld.
    - `out_of_scope` counts other tenants' items, and `inactive` those that are expired, archived or
      waiting for deletion.
    - `scrubbed` and `scrubbed_from_query` count the values that it would have scrubbed from the
      memories, and from what the embedder or mem0's model was sent.
    - `selected` has the memories that it would have returned, with the digests of their scrubbed
      texts.
    - `held` has the actions that would have waited for a review, with their reasons.
    - `refused` is the code with which it would have refused the call.
    - `failed` is the code of a failure on our side, which leaves the prediction unknown.

    Two reasons for withholding appear only here. `earlier_text` counts texts that have since been
    replaced or deleted, as in mem0's `history()`. `incomplete_turn` counts the messages that would
    be left out along with another, such as the result of a withheld tool call.

    A listing of namespaces or folders has no receipt, since it holds no text. Observing costs extra
    reads: a change first reads the items that it replaces, a session is read once more on each
    call, and a vector store's filter function is run again on the hits.
    """

    def __init__(
        self,
        backend: MemoryBackend,
        pipeline: Pipeline,
        storage: Storage | None,
        context: Context,
        actor: Actor,
    ) -> None:
        self.backend, self.pipeline, self.context, self.actor = backend, pipeline, context, actor
        self.storage = _DryStorage(storage) if storage else None
        self.guard: Guard = _DryGuard(_View(backend), pipeline, self.storage, context, actor)
        """For the wrapper's `apply_approved`, which then finds nothing to apply."""

    def call(self, policy_context: Context = None) -> "Observation":
        return Observation(self, self.context if policy_context is None else policy_context)

    def forward(self, method: Callable[..., Any], before: Hook, after: Hook) -> Callable[..., Any]:
        """A method of the bare system, observed. Each hook gets the observation, `after` then the
        result, and both the method's arguments."""

        def parts(args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, Before, After[Any]]:
            own, args = zip(*map(_twice, args), strict=True) if args else ((), ())
            pairs = {name: _twice(each) for name, each in keywords.items()}
            keywords = {name: pair[1] for name, pair in pairs.items()}
            return (
                lambda: method(*own, **{name: pair[0] for name, pair in pairs.items()}),
                before and (lambda seen: before(seen, *args, **keywords)),
                after and (lambda seen, result: after(seen, result, *args, **keywords)),
            )

        def blocking(*args: Any, **keywords: Any) -> Any:
            return self.call().run(*parts(args, keywords))

        async def awaited(*args: Any, **keywords: Any) -> Any:
            return await self.call().arun(*parts(args, keywords))

        return awaited if inspect.iscoroutinefunction(method) else blocking


class Observation:
    """One call of the bare system, and its one event.

    `before` rehearses the change that the system is about to get, and `after` is handed its result.
    """

    def __init__(self, observer: Observer, context: Context) -> None:
        self._observer, self._context, self._pipeline = observer, context, observer.pipeline
        self._view, self._dry_run = _View(observer.backend), _DryRun(observer.pipeline)
        self._would = self._dry_run.would
        self._actor = "unknown"
        self._scope: PolicyContext | None = None
        self._returned: dict[Ref, Item] = {}
        self._earlier: list[Item] = []
        self._written: list[Ref] = []
        self._removed: list[Ref] = []

    def run(self, bare: Callable[[], T], before: Before = None, after: After[T] = None) -> T:
        self._begin(before)
        try:
            result = bare()
        except Exception as error:
            self._record(error)
            raise
        self._end(after, result)
        return result

    async def arun(
        self, bare: Callable[[], Awaitable[T]], before: Before = None, after: After[T] = None
    ) -> T:
        await run_in_thread(self._begin, before)
        try:
            result = await bare()
        except Exception as error:
            await run_in_thread(self._record, error)
            raise
        await run_in_thread(self._end, after, result)
        return result

    @property
    def tenant(self) -> str | None:
        """The caller's. None also if the context function has failed."""
        _ = self._guard
        return self._scope and self._scope.tenant

    @property
    def actions(self) -> int:
        """How many the rehearsals have come to, whether or not they would wait."""
        return self._dry_run.actions

    def got(self, items: Sequence[Item]) -> None:
        """The system returned these, having been asked for them by their keys."""
        self.note(returned=items)
        self.rehearse(lambda guard: guard.get_many([item.ref for item in items]), among=items)

    def found(self, items: Sequence[Item], query: Any = None, **options: Any) -> None:
        """The system returned these from a search or a listing. `options` are `Guard.search`'s.

        `query` is what its embedder or its model was sent.
        """
        self.note(returned=items)
        self.rehearse(lambda guard: guard.search(**options), among=items)
        if query and self._scope:
            release = Release(self._pipeline.scrubbers, secrets_allowed=self._scope.secrets_allowed)
            with self._quietly():
                release.scrub([query])
            self._dry_run.count("scrubbed_from_query", release.found)

    def got_earlier(self, items: Sequence[Item]) -> None:
        """The system returned these texts, since replaced or deleted. Enforcing shows none."""
        self._earlier += items
        if scope := self._scope:
            self.withhold("earlier_text", sum(in_scope(item.ref.tenant, scope) for item in items))

    def withhold(self, reason: str, count: int) -> None:
        """The enforcing wrapper would have left out this many, besides those that its guard did."""
        self._dry_run.count(None, {"withheld": count})
        self._dry_run.count("withheld_by_reason", {reason: count})

    def note(
        self,
        returned: Iterable[Item] = (),
        written: Iterable[Ref] = (),
        removed: Iterable[Ref] = (),
    ) -> None:
        """What the bare system does in this call."""
        self._returned.update((item.ref, item) for item in returned)
        self._written += written
        self._removed += removed

    def rehearse(
        self,
        work: Callable[[Guard], object],
        *,
        among: Sequence[Item] | None = None,
        new: Iterable[Ref] = (),
    ) -> None:
        """Do what the enforcing wrapper would, with a guard that changes nothing.

        With `among`, a listing has just those items. The `new` ones count as not yet stored.
        """
        self._view.show(among, new)
        with self._quietly():
            try:
                if self._guard:
                    work(self._guard)
            except (Denied, InvalidInput) as refusal:
                if refusal.code == "gateway_error":
                    raise
                self.refuse(refusal.code)

    def refuse(self, code: str) -> None:
        """Enforcing would have refused the call."""
        if "failed" not in self._would:
            self._would.setdefault("refused", code)

    @cached_property
    def _guard(self) -> Guard | None:
        """Each function is asked once, and by itself, so that the event has what the other gave."""
        observer, guard = self._observer, None
        with self._quietly():
            actor = observer.actor or self._pipeline.actor or login_name()
            self._actor = read_name(actor() if callable(actor) else actor)
        with self._quietly():
            pipeline = cast(Pipeline, self._dry_run)
            guard = _DryGuard(self._view, pipeline, observer.storage, self._context, self._actor)
            guard = guard.bind()
            self._scope = guard.scope
        return None if "failed" in self._would else guard

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._would.setdefault("failed", code_of(error))
            _warn(self._view.name, error)

    def _begin(self, before: Before) -> None:
        _ = self._guard
        with self._quietly():
            if before:
                before(self)

    def _end(self, after: After[T], result: T) -> None:
        with self._quietly():
            if after:
                after(self, result)
        self._record(None)

    def _record(self, error: Exception | None) -> None:
        """`error` is the bare system's."""
        with self._quietly():
            pipeline, release = self._pipeline, Release(self._pipeline.scrubbers)
            if self._written:
                operation = MemoryOperation.GRAPH_IMPORT
            elif self._removed:
                operation = MemoryOperation.MEMORY_DELETE_REQUEST
            else:
                operation = MemoryOperation.GRAPH_ACTIVATION_PLAN
            call = Call(self._dry_run.operation or operation, None, None, None, self._view.name)
            scope = self._scope or pipeline.context_of(None)
            decision = PolicyDecision(True, "observer", "observed, and not enforced", (), scope)
            returned = [] if error else [*self._earlier, *self._returned.values()]
            details = self._details(release, returned)
            details |= {"code": code_of(error)} if error else {}
            actor = pipeline.actor or self._actor
            events = Events(pipeline.sinks, pipeline.clock, call, actor, release)
            events.write("aborted" if error else "done", decision, details)

    def _details(self, release: Release, returned: list[Item]) -> dict[str, Any]:
        items = Items(self._observer.backend, self._pipeline.layout, release.key)
        refs = [*(item.ref for item in returned), *self._written, *self._removed]
        ids = dict(zip(refs, items.ids(refs), strict=True))
        details: dict[str, Any] = {"observed": True, "keys": items.key_digests(ids)}
        if returned:
            sent = [{"id": ids[item.ref], "text": _text(items, item)} for item in returned]
            details = receipt(release, sent, {}) | {"allowed": len(sent)} | details
        for name, changed in (("written", self._written), ("removed", self._removed)):
            if changed:
                details[name] = release.pseudonymize([ids[ref] for ref in changed])
        if self._scope:
            others = sum(not in_scope(item.ref.tenant, self._scope) for item in returned)
            self._dry_run.count(None, {"out_of_scope": others})
        return details | self._dry_run.origin | {"would": self._would}


def _twice(argument: Any) -> tuple[Any, Any]:
    """For the bare system and for a hook, since an iterator can be read only once."""
    if isinstance(argument, Iterator):
        return iter(members := [*argument]), members
    return argument, argument


def _text(items: Items, item: Item) -> str:
    try:
        return items.text(item)
    except Exception:  # it went out all the same, so the receipt must name it
        return ""


def _warn(name: str, error: Exception) -> None:
    _log.warning("%s: observing failed (%s); the call itself is not affected", name, code_of(error))


class _DryRun:
    """Stands in for the pipeline, and adds up in `would` what its operations came to."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = replace(pipeline, sinks=())
        self.would: dict[str, Any] = {}
        self.operation: MemoryOperation | None = None
        """The latest."""
        self.actions = 0
        self.origin: dict[str, Any] = {}
        """The run and the untrusted sources of a rehearsed write, which the real one has too."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pipeline, name)

    def run(self, call: Call, work: Callable[[OperationContext], Outcome]) -> Envelope:
        def counted(ctx: OperationContext) -> Outcome:
            outcome = work(ctx)
            details = outcome.details
            self.count(None, {name: details.get(name) for name in ("withheld", "inactive")})
            self.count("withheld_by_reason", details.get("withheld_by_reason", {}))
            self.count("scrubbed", ctx.release.found)
            if "selected" in details:
                self.would.setdefault("selected", []).extend(details["selected"])
            if "sources" in (about := ctx.events.about):
                self.origin = {k: about[k] for k in ("run", "outer_runs", "sources") if k in about}
            reasons = {each.get("action_id"): each.get("reasons") for each in outcome.diagnostics}
            for action in ctx.events.about.get("actions", ()):
                self.actions += 1
                if action["id"] in details["pending"]:
                    held = action | {"reasons": reasons[action["id"]]}
                    self.would.setdefault("held", []).append(held)
            # Nothing waits or is withheld in fact, so neither a person nor a model is told so.
            return Outcome(outcome.data | {"pending": []}, [], {})

        self.operation = call.operation
        return self._pipeline.run(call._replace(dry_run=True), counted)

    def count(self, name: str | None, more: dict[str, Any]) -> None:
        """Add to the counts under `name`, or to those at the top. A zero is left out."""
        for key, count in (+Counter({key: each or 0 for key, each in more.items()})).items():
            counts = self.would.setdefault(name, {}) if name else self.would
            counts[key] = counts.get(key, 0) + count


class _DryGuard(Guard):
    def _approved(self) -> Iterator[Case]:
        return iter(())


class _DryStorage(Storage):
    """A change is drafted and dropped. It takes no lock, so no other writer delays the call."""

    def __init__(self, storage: Storage) -> None:
        vars(self).update(vars(storage))

    def change(self, work: Work, ctx: OperationContext) -> Outcome:
        return work(self.tx(ctx))

    def change_items(
        self, locks: Collection[str], prepare: Callable[[], Work], ctx: OperationContext
    ) -> Outcome:
        return self.change(prepare(), ctx)

    def expire_revisions(self, ctx: OperationContext) -> None:
        pass

    def register(self, backend: str, *, observes: bool = True) -> bool:
        """The one row that observing writes, from which `doctor` knows of it."""
        try:
            super().register(backend, observes=observes)
        except Exception as error:
            _warn(backend, error)
        return True  # each call tries anew


class _View:
    """A backend that cannot be changed, and never searches, since that would call an embedder."""

    def __init__(self, backend: MemoryBackend) -> None:
        self._backend, self.name = backend, adapter_name(backend)
        self.show(None, ())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def show(self, among: Sequence[Item] | None, new: Iterable[Ref]) -> None:
        self._among = among
        self._known: dict[object, Item | None] = {(ref.key, ref.namespace): None for ref in new}
        self._known |= {(item.ref.key, item.ref.namespace): item for item in among or ()}

    def get(self, refs: Sequence[Ref]) -> list[Item]:
        known = (self._known.get((ref.key, ref.namespace)) for ref in refs)
        others = [ref for ref in refs if (ref.key, ref.namespace) not in self._known]
        return [*filter(None, known), *(self._backend.get(others) if others else ())]

    def list_items(self, query: Query, cursor: Any) -> Page:
        return self._backend.list_items(query, cursor) if self._among is None else Page(self._among)

    def search(self, query: Query, cursor: Any) -> Page:
        return Page(self._among or ())

    def put(self, items: Sequence[Item]) -> Sequence[str]:
        raise StoreError(f"{self.name} is only observed, so its guard changes nothing")

    delete = put
