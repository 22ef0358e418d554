"""The guard: a backend's reads and changes, each as one gated and audited operation."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

from phase_memory.changes.proposals import OPERATIONS
from phase_memory.formats.layout import is_derived_key
from phase_memory.formats.values import read_field, read_name
from phase_memory.guard import changing
from phase_memory.guard.items import Items
from phase_memory.guard.notices import announce
from phase_memory.guard.reading import Reading
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import ConfigError, Denied, InvalidInput, NotFound, Refusal, code_of
from phase_memory.model.operations import MemoryOperation, PolicyContext
from phase_memory.model.review import OPEN, STATES, Case
from phase_memory.pipeline.events import Call
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.pipeline.storage import Storage, Work
from phase_memory.pipeline.threads import awaitable
from phase_memory.policy.read import in_scope
from phase_memory.policy.release import Release
from phase_memory.policy.write import HiddenValues, check_tenant
from phase_memory.ports import Item, MemoryBackend, Query, Ref
from phase_memory.results import Changed
from phase_memory.store.rows import CASE, EVERY_GRAPH, SHARED, body_of

T = TypeVar("T")
Context = Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None
Actor = str | Callable[[], str] | None
Namespace = tuple[str, ...]

_MOST_REPORTED = 10_000
_ANY_STATE = ("archived", "expired", "deletion_requested")
_log = logging.getLogger("phase_memory")


class Guard:
    """Shows only what the policy context allows, scrubbed, and holds changes for their review.

    `Runtime.govern` makes one. A method's `tenant` is the item's, and by default the context's.
    A change within a `namespace` must name it, since a namespace may be a shared one.
    """

    def __init__(
        self,
        backend: MemoryBackend,
        pipeline: Pipeline,
        storage: Storage | None,
        context: Context,
        actor: Actor,
    ) -> None:
        self._items = Items(backend, pipeline.layout, pipeline.scrubbers.key)
        self.name = self._items.name
        self.scrubs_writes = bool(storage and storage.scrubs_writes)
        self._pipeline, self._storage = pipeline, storage
        self._context, self._actor = context, actor
        self._reported: set[str] = set()
        self._is_bound = self._has_applied = False
        self._is_registered = storage is None or storage.register(self.name)
        if not callable(context):
            pipeline.context_of(context)  # a mistyped key stops start-up

    @property
    def aio(self) -> "AsyncGuard":
        return AsyncGuard(self)

    def bind(self, policy_context: Context = None, actor: Actor = None) -> Self:
        """A guard for several calls that belong together, so that all of them have one tenant.

        Functions are asked now, and approved actions are applied before its first change only.
        """
        if self._is_bound and policy_context is None and actor is None:
            return self
        if self._storage and not self._is_registered:
            self._is_registered = self._storage.register(self.name)
        context = self._context if policy_context is None else policy_context
        actor = actor or self._actor
        bound = copy(self)
        bound._context = context() if callable(context) else context
        bound._actor = (actor() or "") if callable(actor) else actor
        bound._is_bound, bound._has_applied = True, False
        # With no tenant, a run that had lost its user would write what every tenant reads.
        if callable(context) and not (
            bound._context and (bound.scope.tenant or bound.scope.all_tenants)
        ):
            remedy = 'return a mapping with "tenant", or with "all_tenants": True'
            raise InvalidInput(f"the function gave no tenant; {remedy}", "policy_context")
        return bound

    @property
    def scope(self) -> PolicyContext:
        """The policy context in force."""
        return self._pipeline.context_of(
            self.bind()._call(MemoryOperation.NODE_READ).policy_context
        )

    def get(
        self,
        key: str,
        *,
        namespace: Namespace = (),
        tenant: str | None = None,
        expired: bool = False,
    ) -> Item | None:
        """The tenant's item, else the shared one. None also if it is withheld or inactive."""
        _check_key(key)

        def work(reading: Reading, ctx: OperationContext) -> Outcome:
            ref = Ref(key, tenant or ctx.request.context.tenant, namespace)
            refs = [ref] if namespace or not ref.tenant else [ref, ref._replace(tenant=None)]
            found = (
                self._items.backend.get(refs) if in_scope(ref.tenant, ctx.request.context) else []
            )
            nearest = sorted(found, key=lambda item: item.ref.tenant is None)[:1]
            page = reading.show(nearest, ["expired"] if expired else [])
            return reading.outcome(page, page[0] if page else None)

        item: Item | None = self._read(MemoryOperation.NODE_READ, work)
        return item

    def search(
        self,
        text: str | None = None,
        *,
        namespace: Namespace = (),
        tenant: str | None = None,
        where: Mapping[str, Any] | None = None,
        matches: Callable[[Item], bool] | None = None,
        offset: int = 0,
        limit: int | None = None,
        expired: bool = False,
        options: Mapping[str, Any] | None = None,
        finish: Callable[[list[Item]], list[Item]] = list,
    ) -> list[Item]:
        """The best matches of `text`, or without one a listing, of the items that may be read.

        `where` has values that must be equal. For other filters, `matches` decides in its place,
        on scrubbed items. `finish` may change the page before its receipt is written.
        """
        if not all(type(number) is int and number >= 0 for number in (offset, limit or 0)):
            raise InvalidInput("limit and offset must be whole numbers from 0 up")
        conditions = where or {}

        def is_equal(item: Item) -> bool:
            return all(item.value.get(key) == wanted for key, wanted in conditions.items())

        def work(reading: Reading, ctx: OperationContext) -> Outcome:
            context = ctx.request.context
            if not in_scope(tenant, context):
                remedy = "name that tenant in the policy_context"
                raise Refusal("out_of_scope", f"the call names a tenant out of scope; {remedy}")
            query = Query(
                tenant or context.tenant,
                context.all_tenants and not tenant,
                namespace,
                {key: each for key, each in conditions.items() if _narrows_safely(key, each)},
                # Or a retriever would confirm a guess at a scrubbed value by its score.
                text=text and ctx.release.uncounted().scrub([text], lambda _: "query")[0],
                options=options or {},
            )
            page = finish(
                reading.page(
                    query, matches or is_equal, offset, limit, ["expired"] if expired else []
                )
            )
            return reading.outcome(page, page, text or None)

        found: list[Item] = self._read(MemoryOperation.GRAPH_ACTIVATION_PLAN, work)
        return found

    def namespaces(
        self, candidates: Iterable[Ref], *, depth: int | None, offset: int, limit: int
    ) -> list[Namespace]:
        """The namespaces of `candidates` that hold an item which may be read, cut to `depth`."""

        def work(reading: Reading, ctx: OperationContext) -> Outcome:
            visible = reading.occupied(candidates, depth)
            return reading.outcome([], list(islice(visible, offset, offset + limit)))

        found: list[Namespace] = self._read(MemoryOperation.GRAPH_ACTIVATION_PLAN, work)
        return found

    def hide(self, content: T) -> tuple[T, HiddenValues]:
        """`content` for a model, with placeholders that can be turned back into their values."""

        def work(reading: Reading, ctx: OperationContext) -> Outcome:
            values = HiddenValues(ctx.release.scrubber)
            return reading.outcome([], (values.hide(content), values))

        hidden: tuple[T, HiddenValues] = self._read(MemoryOperation.GRAPH_ACTIVATION_PLAN, work)
        return hidden

    def scrub(self, text: str) -> str:
        """A caller's own text, such as a query, as a model may get it."""
        release = Release(self._pipeline.scrubbers, secrets_allowed=self.scope.secrets_allowed)
        return str(release.scrub([text])[0])

    def restrictions(self, item: Item) -> object:
        """Equal for items that the same readers may read, so that a write can be read back."""
        try:
            node = self._items.node(item)
        except InvalidInput:
            return None
        return node.node_class, node.sources, node.expires_at, node.archived

    def put(
        self,
        key: str,
        value: dict[str, Any],
        *,
        namespace: Namespace = (),
        tenant: str | None = None,
        options: Mapping[str, Any] | None = None,
        sets_expiry: bool = False,
    ) -> Envelope[Changed]:
        """Add or replace an item. If that waits for a review, `data["pending"]` has the action.

        `sets_expiry` is for `options` that shorten the item's life, which is like a deletion.
        """

        def prepare(ref: Ref, present: Item | None, shown: Item | None) -> Work:
            item, flags = Item(ref, value, options or {}), ["expiry"] if sets_expiry else []
            return lambda tx: changing.put(tx, self._items, item, present, bool(shown), flags=flags)

        return self._change(MemoryOperation.GRAPH_IMPORT, Ref(key, tenant, namespace), prepare)

    def update(
        self,
        key: str,
        changes: dict[str, Any],
        *,
        namespace: Namespace = (),
        tenant: str | None = None,
    ) -> Envelope[Changed]:
        """Replace some keys of an item's value. Raises `NotFound` if there is none in scope."""

        def prepare(ref: Ref, present: Item | None, shown: Item | None) -> Work:
            if present is None:
                raise NotFound("there is no memory with that id in this scope")
            item = present._replace(value=present.value | changes)
            return lambda tx: changing.put(tx, self._items, item, present, bool(shown), changes)

        return self._change(MemoryOperation.MEMORY_REFRESH, Ref(key, tenant, namespace), prepare)

    def delete(
        self, key: str, *, namespace: Namespace = (), tenant: str | None = None
    ) -> Envelope[Changed]:
        """Ask for an item's deletion. `data["actions"]` is empty if there is none in scope."""

        def prepare(ref: Ref, present: Item | None, shown: Item | None) -> Work:
            return lambda tx: changing.delete(tx, self._items, ref, present)

        operation = MemoryOperation.MEMORY_DELETE_REQUEST
        return self._change(operation, Ref(key, tenant, namespace), prepare)

    def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        """Carry out the approved actions in scope: their ids in `applied`, and the `receipts`."""
        done, refusals = [], []
        for apply in self.bind(policy_context, actor)._approved():
            try:
                done.append(apply().data)
            except Denied as refusal:  # which must not hold up the other actions
                refusals.append(refusal)
        if refusals:
            raise refusals[0]
        return {key: [x for each in done for x in each[key]] for key in ("applied", "receipts")}

    def catch_up(self) -> None:
        """Apply what was approved, as each change does first. A bound guard does so only once."""
        bound = self.bind()
        if bound._has_applied:
            return
        bound._has_applied = True
        for apply in bound._approved():
            try:
                apply()
            except Exception as error:  # it stays approved, and must not stop every later write
                _log.warning("%s: an approved action failed: %s", self.name, code_of(error))

    def _call(self, operation: MemoryOperation, subject_id: str | None = None) -> Call:
        """Of a bound guard, which has no functions left to ask."""
        assert not callable(self._actor) and not callable(self._context)
        return Call(operation, self._actor, None, self._context, self.name, subject_id)

    def _reading(self, ctx: OperationContext) -> Reading:
        return Reading(self._items, ctx, self._storage.tx(ctx) if self._storage else None)

    def _read(
        self, operation: MemoryOperation, work: Callable[[Reading, OperationContext], Outcome]
    ) -> Any:
        call = self.bind()._call(operation)
        envelope = self._pipeline.run(call, lambda ctx: work(self._reading(ctx), ctx))
        problems = (each["message"] for each in envelope.diagnostics if each["code"] == "invalid")
        for problem in problems:
            if len(self._reported) >= _MOST_REPORTED:
                self._reported.clear()
            if problem not in self._reported:
                self._reported.add(problem)
                _log.warning("%s: %s", self.name, problem)
        return envelope.data["result"]

    def _change(
        self,
        operation: MemoryOperation,
        ref: Ref,
        prepare: Callable[[Ref, Item | None, Item | None], Work],
    ) -> Envelope[Changed]:
        bound = self.bind()
        bound.catch_up()
        _check_key(ref.key)
        read_field(read_name, ref.key, "key")
        needs_view = operation != MemoryOperation.MEMORY_DELETE_REQUEST

        def on_item(ctx: OperationContext, ref: Ref, present: Item | None) -> Work:
            shown = self._reading(ctx).show([present], _ANY_STATE) if present and needs_view else []
            return prepare(ref, present, shown[0] if shown else None)

        envelope = bound._on_item(operation, ref, on_item)
        for notice in envelope.diagnostics:
            if "action_id" in notice:
                _log.warning("%s: %s", self.name, notice["message"])
        announce(envelope)
        return envelope

    def _on_item(
        self,
        operation: MemoryOperation,
        ref: Ref,
        prepare: Callable[[OperationContext, Ref, Item | None], Work],
    ) -> Envelope[Any]:
        """Fetch an item under its lock, and change it. Another tenant's counts as absent."""
        storage, items = self._ledger(), self._items

        def work(ctx: OperationContext) -> Outcome:
            context, meant = ctx.request.context, ref
            if ref.tenant is None and not ref.namespace:
                known = items.fetch(ref) if context.all_tenants else None
                meant = known.ref if known else ref._replace(tenant=context.tenant)
            # Before looking, so that the answer is the same whether or not an item is there.
            check_tenant(context, meant.tenant or SHARED, "that place")

            def fetch() -> Work:
                present = items.fetch(meant)
                if present and present.ref != meant:  # where keys are unique among all tenants
                    is_shared = "tenant" not in items.present_record(present)
                    if is_shared or operation == MemoryOperation.GRAPH_IMPORT:
                        raise Refusal("out_of_scope", "that key is taken outside this scope")
                    present = None
                return prepare(ctx, meant, present)

            lock = ctx.release.key.content_digest([self.name, *meant])
            return storage.change_item(lock, fetch, ctx)

        return self._pipeline.run(self._call(operation, items.id(ref)), work)

    def _approved(self) -> Iterator[Callable[[], Envelope[Any]]]:
        """A call for each action with an unused approval. It asks the action's own operation, as
        asking for the change again would, so an agent needs no further right."""
        scope = self.scope
        tenants = None if scope.all_tenants else [scope.tenant or SHARED]
        rows = self._ledger().store.read([CASE], EVERY_GRAPH, tenants, None, {*STATES} - {OPEN})
        for case in (Case(**body_of(row)) for row in rows if row.group == OPEN):
            is_ours = (
                case.action["graph_id"] == self.name and "outside" in case.action["parameters"]
            )
            approvals = {each["review_id"] for each in case.reviews if each["approved"]}
            if is_ours and approvals.difference(case.used):
                operation = OPERATIONS[case.action["kind"]]
                yield partial(self._on_item, operation, changing.ref_of(case), self._applier(case))

    def _applier(self, case: Case) -> Callable[[OperationContext, Ref, Item | None], Work]:
        return lambda ctx, ref, present: lambda tx: changing.apply(tx, self._items, case, present)

    def _ledger(self) -> Storage:
        if self._storage is None:
            raise ConfigError("changes need a store for their reviews; add [store] to the config")
        return self._storage


class AsyncGuard:
    """A guard's methods on worker threads, with the caller's context variables."""

    def __init__(self, blocking: Guard) -> None:
        self.blocking = blocking

    get = awaitable(Guard.get)
    search = awaitable(Guard.search)
    put = awaitable(Guard.put)
    update = awaitable(Guard.update)
    delete = awaitable(Guard.delete)
    apply_approved = awaitable(Guard.apply_approved)


def _check_key(key: object) -> None:
    if not isinstance(key, str):
        raise InvalidInput(f"must be a string, not {type(key).__name__}", field="key")


def _narrows_safely(key: str, wanted: Any) -> bool:
    """Whether the backend may apply this condition, as well as we do on scrubbed values.

    A scrubbed value that equals a plain one was never changed, so no match is lost. Any other
    condition would tell of the original by what it leaves out, or by the error that it raises.
    """
    is_plain = isinstance(wanted, str | int) and "[" not in f"{key}{wanted}"
    return is_plain and not any(map(is_derived_key, str(key).split(".")))
