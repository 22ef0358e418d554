"""The guard: a backend's reads and changes, each as one gated and audited operation."""

import dataclasses
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from typing import Any, Self, TypeVar

from phase_memory.changes.proposals import OPERATIONS
from phase_memory.formats.layout import is_derived_key
from phase_memory.formats.values import read_field, read_name
from phase_memory.guard.changing import (
    LOCKS_OF_A_TENANT,
    MOST_LOCKS,
    Change,
    Changing,
    Present,
    Put,
    change_items,
    ref_of,
)
from phase_memory.guard.items import Items
from phase_memory.guard.notices import announce
from phase_memory.guard.reading import Namespace, Reading
from phase_memory.guard.sources import missing_sources
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import ConfigError, InvalidInput, NotFound, Refusal, code_of
from phase_memory.model.operations import MemoryOperation, PolicyContext
from phase_memory.model.review import OPEN, STATES, Case
from phase_memory.pipeline.events import Call
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.pipeline.storage import Storage
from phase_memory.pipeline.threads import awaitable
from phase_memory.pipeline.untrusted import mark_runs
from phase_memory.policy.read import in_scope
from phase_memory.policy.release import Release
from phase_memory.policy.write import HiddenValues, check_tenant
from phase_memory.ports import Item, MemoryBackend, Query, Ref
from phase_memory.results import Changed
from phase_memory.store.rows import CASE, EVERY_GRAPH, SHARED, body_of

T = TypeVar("T")
Context = Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None
Actor = str | Callable[[], str] | None

Places = dict[Ref, Ref]
"""For each address as it was given, the one that is meant."""
Prepare = Callable[[OperationContext, Places, Present], Change]

_MOST_REPORTED = 10_000
_ANY_STATE = ("archived", "expired", "deletion_requested")
_log = logging.getLogger("phase_memory")


class Guard:
    """Shows only what the policy context allows, scrubbed, and holds changes for their review.

    `Runtime.govern` makes one. A method's `tenant` is the item's, and by default the context's. A
    change within a `namespace` must name it, since a namespace may be a shared one.

    The gateway is asked `graph.activation.plan` for a search or a listing, and `node.read` for a
    get. Each read writes one event, with a receipt for the page returned. Limits and offsets count
    allowed items, filters apply to scrubbed values, and a query is scrubbed before it is embedded.
    An item's `phase`, `kind` or `score` is ordinary data unless `[fields]` maps it. An item whose
    restrictions cannot be read, or that cannot be scrubbed, is withheld as `invalid`, and writing
    one is an error.

    Changes need a runtime with a store. An overwrite keeps the restrictions that it does not
    mention. If an item is withheld, the gateway is asked about its deletion when that is applied,
    because an early refusal would tell the agent that the item exists. While a change waits, our
    store has a copy of its item.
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
        self.scrubs_writes = bool(storage and storage.write_rules.scrub)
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
        return self.get_many([Ref(key, tenant, namespace)], expired=expired)[0]

    def get_many(self, refs: Iterable[Ref], *, expired: bool = False) -> list[Item | None]:
        """As `get` for each, in one read."""
        refs = [*map(_checked, refs)]

        def work(reading: Reading, ctx: OperationContext) -> Outcome:
            context = ctx.request.context
            own = [Ref(key, tenant or context.tenant, namespace) for key, tenant, namespace in refs]
            asked = [ref for ref in own if in_scope(ref.tenant, context)]
            asked += [Ref(ref.key) for ref in asked if ref.tenant and not ref.namespace]
            found = [*self._items.backend.get([*dict.fromkeys(asked)])] if asked else []
            by_ref = {item.ref: item for item in found}
            # The shared one stands in, as does another tenant's where keys are unique.
            others = by_ref.keys() - {ref for ref in own if ref.tenant}
            by_key = {(ref.key, ref.namespace): by_ref[ref] for ref in others}
            nearest = [by_ref.get(ref) or by_key.get((ref.key, ref.namespace)) for ref in own]
            distinct = {item.ref: item for item in nearest if item}.values()
            page = reading.show(distinct, ["expired"] if expired else [])
            shown = {item.ref: item for item in page}
            return reading.outcome(page, [item and shown.get(item.ref) for item in nearest])

        items: list[Item | None] = self._read(MemoryOperation.NODE_READ, work)
        return items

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
            return reading.outcome([], reading.occupied(candidates, depth)[offset : offset + limit])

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
        replace: bool = True,
    ) -> Envelope[Changed]:
        """Add or replace an item. If that waits for a review, `data["pending"]` has the action.

        `sets_expiry` is for `options` that shorten the item's life, which is like a deletion.
        Without `replace`, a key that is taken is an error.
        """
        item = Item(Ref(key, tenant, namespace), value, options or {})
        return self.put_many([item], sets_expiry=sets_expiry, replace=replace)

    def put_many(
        self, items: Iterable[Item], *, sets_expiry: bool = False, replace: bool = True
    ) -> Envelope[Changed]:
        """As `put` for each, in one operation. Of two with one `ref`, the later counts."""
        given = {_checked(item.ref): item for item in items}

        def prepare(ctx: OperationContext, refs: Places, present: Present) -> Change:
            if not replace and any(present.values()):
                raise InvalidInput("is taken; choose another", field="key")
            readable = self._readable(ctx, present)
            flags = self._missing_sources(ctx, present)
            flags |= {ref: ["expiry"] for ref, item in present.items() if item and sets_expiry}
            placed = {ref: given[asked] for asked, ref in refs.items()}
            puts = [
                Put(Item(ref, item.value, item.options), ref in readable, None, flags.get(ref, ()))
                for ref, item in placed.items()
            ]
            return lambda change: change.put(puts)

        return self._change(MemoryOperation.GRAPH_IMPORT, [*given], prepare)

    def update(
        self,
        key: str,
        changes: dict[str, Any],
        *,
        namespace: Namespace = (),
        tenant: str | None = None,
        expected: Mapping[str, Any] | None = None,
    ) -> Envelope[Changed]:
        """Replace some keys of an item's value. Raises `NotFound` if there is none in scope.

        With `expected`, the value as it was read, it is refused if the item has changed since.
        """

        def prepare(ctx: OperationContext, _: Places, present: Present) -> Change:
            ((ref, item),) = present.items()
            if item is None:
                raise NotFound("there is no memory with that id in this scope")
            shown = self._readable(ctx, present).get(ref)
            if expected is not None and (shown and shown.value) != expected:
                raise InvalidInput("the memory has changed since it was read; read it again")
            put = Put(item._replace(value=item.value | changes), shown is not None, changes)
            return lambda change: change.put([put])

        ref = _checked(Ref(key, tenant, namespace))
        return self._change(MemoryOperation.MEMORY_REFRESH, [ref], prepare)

    def copy(
        self, key: str, new_key: str, *, namespace: Namespace = (), tenant: str | None = None
    ) -> Envelope[Changed]:
        """Store an item under a new key as well, with its hidden values and all restrictions."""
        refs = [_checked(Ref(each, tenant, namespace)) for each in (key, new_key)]

        def prepare(ctx: OperationContext, meant: Places, present: Present) -> Change:
            source, target = map(meant.__getitem__, refs)
            if not (item := present[source]) or not self._reading(ctx).show([item]):
                raise NotFound("there is no memory with that id in this scope")
            if present[target] or target.tenant != source.tenant:
                raise InvalidInput("is taken, or is another tenant's; choose another", "new_key")
            flags = self._missing_sources(ctx, present).get(target, ())
            return lambda change: change.copy(source, target, flags)

        return self._change(MemoryOperation.GRAPH_IMPORT, refs, prepare)

    def delete(
        self, key: str, *, namespace: Namespace = (), tenant: str | None = None
    ) -> Envelope[Changed]:
        """Ask for an item's deletion. `data["actions"]` is empty if there is none in scope."""
        return self.delete_many([Ref(key, tenant, namespace)])

    def delete_many(self, refs: Iterable[Ref]) -> Envelope[Changed]:
        """As `delete` for each, in one operation."""
        refs = [*dict.fromkeys(map(_checked, refs))]
        return self._change(MemoryOperation.MEMORY_DELETE_REQUEST, refs, lambda *_: Changing.delete)

    def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        """Carry out the approved actions in scope. Returns their ids in `applied`, and the
        `receipts`.

        An action whose item has changed since is withdrawn. If the wrapper's context comes from a
        request, pass a scope of your own: `apply_approved({"all_tenants": True}, actor="ops")`.
        """
        self._require_storage().check()  # a store that is behind may lack approvals
        done, failures = self.bind(policy_context, actor)._apply_approved()
        if failures:
            raise failures[0]
        return {key: [x for each in done for x in each[key]] for key in ("applied", "receipts")}

    def catch_up(self) -> None:
        """Apply what was approved, as each change does first. A bound guard does so only once."""
        bound = self.bind()
        if bound._has_applied:
            return
        bound._has_applied = True
        for error in bound._apply_approved()[1]:  # it stays approved, and stops no later write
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

        def read(ctx: OperationContext) -> Outcome:
            outcome = work(reading := self._reading(ctx), ctx)
            if ctx.release.run is not None:
                shown, was_said = (item.value for item in reading.given), self._items.is_transcript
                mark_runs(ctx, outcome, self._storage, shown, is_transcript=was_said)
            return outcome

        envelope = self._pipeline.run(call, read)
        problems = (each["message"] for each in envelope.diagnostics if each["code"] == "invalid")
        for problem in problems:
            if len(self._reported) >= _MOST_REPORTED:
                self._reported.clear()
            if problem not in self._reported:
                self._reported.add(problem)
                _log.warning("%s: %s", self.name, problem)
        return envelope.data["result"]

    def _readable(self, ctx: OperationContext, present: Present) -> dict[Ref, Item]:
        """Those that the caller may read, as they are shown."""
        found = [*filter(None, present.values())]
        return {i.ref: i for i in self._reading(ctx).show(found, _ANY_STATE)} if found else {}

    def _missing_sources(self, ctx: OperationContext, present: Present) -> dict[Ref, list[str]]:
        new = [ref for ref, item in present.items() if item is None]
        is_asked = new and not self._items.is_transcript  # whose keys are never chosen
        return missing_sources(self._items, self._require_storage(), ctx, new) if is_asked else {}

    def _change(
        self, operation: MemoryOperation, refs: list[Ref], prepare: Prepare
    ) -> Envelope[Changed]:
        bound = self.bind()
        bound.catch_up()
        for ref in refs:
            read_field(read_name, ref.key, "key")
        envelope, *others = (bound._on_items(operation, part, prepare) for part in _parts(refs))
        for each in others:
            data = {key: _joined(value, each.data[key]) for key, value in envelope.data.items()}
            diagnostics = [*envelope.diagnostics, *each.diagnostics]
            envelope = dataclasses.replace(envelope, data=data, diagnostics=diagnostics)
        for notice in envelope.diagnostics:
            if "action_id" in notice:
                _log.warning("%s: %s", self.name, notice["message"])
        announce(envelope)
        return envelope

    def _on_items(
        self, operation: MemoryOperation, refs: list[Ref], prepare: Prepare
    ) -> Envelope[Any]:
        """Fetch items under their locks, and change them. Another tenant's counts as absent."""
        storage, items = self._require_storage(), self._items

        def work(ctx: OperationContext) -> Outcome:
            meant = self._place(ctx.request.context, refs)

            def on_present(present: Present) -> Change:
                for ref, item in present.items():
                    if item and item.ref != ref:  # where keys are unique among all tenants
                        is_shared = "tenant" not in items.present_record(item)
                        if is_shared or operation == MemoryOperation.GRAPH_IMPORT:
                            raise Refusal("out_of_scope", "that key is taken outside this scope")
                        present[ref] = None
                return prepare(ctx, meant, present)

            return change_items(storage, items, ctx, [*meant.values()], on_present)

        subject = items.id(refs[0]) if len(refs) == 1 else None
        return self._pipeline.run(self._call(operation, subject), work)

    def _place(self, context: PolicyContext, refs: list[Ref]) -> Places:
        """A key alone is the context's tenant's or, for all tenants, that of whoever has it."""
        bare = [ref for ref in refs if ref.tenant is None and not ref.namespace]
        known = self._items.fetch(bare) if bare and context.all_tenants else {}
        meant = dict(zip(refs, refs, strict=True))
        for ref in bare:
            meant[ref] = item.ref if (item := known.get(ref)) else Ref(ref.key, context.tenant)
        # Before looking, so that the answer is the same whether or not an item is there.
        for tenant in {ref.tenant for ref in meant.values()}:
            check_tenant(context, tenant or SHARED, "that place")
        return meant

    def _apply_approved(self) -> tuple[list[Changed], list[Exception]]:
        """A failure must not hold up other actions, so each is then tried by itself.

        A tenant's deletions go together, since each operation that deletes rewrites the store.
        """
        groups = defaultdict(list)
        for case in self._approved():
            groups[case.tenant if case.action["kind"] == "delete" else case.id].append(case)
        done, failures, waiting = [], [], deque(groups.values())
        while waiting:
            try:
                done.append(self._apply(cases := waiting.popleft()).data)
            except Exception as error:
                if len(cases) == 1:
                    failures.append(error)
                else:
                    waiting.extendleft([case] for case in reversed(cases))
        return done, failures

    def _apply(self, cases: list[Case]) -> Envelope[Changed]:
        """It asks the action's own operation, as asking again would, so it takes no other right."""
        operation, refs = OPERATIONS[cases[0].action["kind"]], [*dict.fromkeys(map(ref_of, cases))]
        return self._on_items(operation, refs, lambda *_: lambda each: each.apply_approved(cases))

    def _approved(self) -> Iterator[Case]:
        """The actions in scope and in reach that have an unused approval."""
        scope, reach = self.scope, tuple(getattr(self._items.backend, "namespace", None) or ())
        tenants = None if scope.all_tenants else [scope.tenant or SHARED]
        rows = self._require_storage().store.read(
            [CASE], EVERY_GRAPH, tenants, None, {*STATES} - {OPEN}
        )
        for case in (Case(**body_of(row)) for row in rows if row.group == OPEN):
            approvals = {each["review_id"] for each in case.reviews if each["approved"]}
            is_due = case.action["graph_id"] == self.name and approvals.difference(case.used)
            if is_due and case.item and ref_of(case).namespace[: len(reach)] == reach:
                yield case

    def _require_storage(self) -> Storage:
        if self._storage is None:
            raise ConfigError("changes need a store for their reviews; add [store] to the config")
        return self._storage


class AsyncGuard:
    """A guard's methods on worker threads, with the caller's context variables."""

    def __init__(self, blocking: Guard) -> None:
        self.blocking = blocking

    get = awaitable(Guard.get)
    get_many = awaitable(Guard.get_many)
    search = awaitable(Guard.search)
    put = awaitable(Guard.put)
    put_many = awaitable(Guard.put_many)
    update = awaitable(Guard.update)
    copy = awaitable(Guard.copy)
    delete = awaitable(Guard.delete)
    delete_many = awaitable(Guard.delete_many)
    apply_approved = awaitable(Guard.apply_approved)


def _checked(ref: Ref) -> Ref:
    if not isinstance(ref.key, str):
        raise InvalidInput(f"must be a string, not {type(ref.key).__name__}", field="key")
    return ref if type(ref.namespace) is tuple else ref._replace(namespace=tuple(ref.namespace))


def _parts(refs: list[Ref]) -> list[list[Ref]]:
    """One part, unless the items of all their tenants would take too many locks."""
    by_tenant = defaultdict(list)
    for ref in refs:
        by_tenant[ref.tenant].append(ref)
    parts: list[list[Ref]] = [[]]
    locks = 0
    for own in by_tenant.values():
        if (locks := locks + min(len(own), LOCKS_OF_A_TENANT)) > MOST_LOCKS:
            parts.append([])
            locks = min(len(own), LOCKS_OF_A_TENANT)
        parts[-1] += own
    return parts


def _joined(first: Any, second: Any) -> Any:
    return first | second if isinstance(first, dict) else first + second


def _narrows_safely(key: str, wanted: Any) -> bool:
    """Whether the backend may apply this condition, as well as we do on scrubbed values.

    A scrubbed value that equals a plain one was never changed, so no match is lost. Any other
    condition would tell of the original by what it leaves out, or by the error that it raises.
    """
    is_plain = isinstance(wanted, str | int) and "[" not in f"{key}{wanted}"
    return is_plain and not any(map(is_derived_key, str(key).split(".")))
