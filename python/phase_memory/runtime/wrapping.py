"""The operations on which the integrations stand. They are not part of the public API."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING

from phase_memory.changes import proposals
from phase_memory.changes import wrapped as wrapped_ops
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.operations import MemoryOperation, PolicyContext
from phase_memory.policy.context import read_policy, tighten
from phase_memory.recall.screen import Screen
from phase_memory.recall.wrapped import Item, Wrapped
from phase_memory.runtime.call import Caller, stored_call
from phase_memory.runtime.core import Core
from phase_memory.runtime.pipeline import OperationContext

if TYPE_CHECKING:
    from phase_memory.changes.wrapped import Revise
    from phase_memory.store.transaction import Transaction


class Wrapping(Core):
    def _register(self, name: str) -> bool:
        from phase_memory.store.wrapped_names import register

        return not self._has_store or register(self._storage.store, name)

    def _read_wrapped(
        self,
        wrapped: Wrapped,
        operation: MemoryOperation,
        read: Callable[[Screen], Outcome],
        caller: Caller,
    ) -> Envelope:
        def work(ctx: OperationContext) -> Outcome:
            held: Collection[tuple[str, str]] = ()
            restrictions = None
            if self._has_store:
                tx = self._storage.tx(ctx)
                held, restrictions = wrapped_ops.waiting(tx, wrapped.name)
            reader = (ctx.reader, ctx.release, ctx.request.context, ctx.now)
            return read(Screen(wrapped, self._layout, *reader, held, restrictions))

        return self._pipeline.run(stored_call(operation, caller, graph_id=wrapped.name), work)

    def _change_wrapped(
        self,
        wrapped: Wrapped,
        operation: MemoryOperation,
        address: Item,
        revise: "Revise",
        caller: Caller,
        *,
        owned: bool = True,
        triggers: Collection[str] = (),
    ) -> Envelope:
        """`owned` is whether the address alone tells the tenant."""

        def work(tx: "Transaction") -> Outcome:
            # Before looking, so that the answer is the same whether or not an item is there.
            if owned:
                tx.verify_writable(wrapped.owner(address) or "", "that place")
            return wrapped_ops.change(tx, wrapped, address, revise, triggers)

        ids = {"graph_id": wrapped.name, "node_id": wrapped.id(address, self._key)}
        return self._change(stored_call(operation, caller, **ids), work)

    def _approved_wrapped(
        self, wrapped: Wrapped, caller: Caller
    ) -> Iterator[Callable[[], Envelope]]:
        """A call for each approved action in scope. It asks the action's own operation, as asking
        for the change again would, so an agent needs no further right."""
        context = self._context_of(caller)
        tenants = None if context.all_tenants else [context.tenant or ""]
        for case in wrapped_ops.approved_cases(self._storage.store, wrapped.name, tenants):
            operation = proposals.OPERATIONS[case.action["kind"]]
            ids = {"graph_id": wrapped.name, "node_id": case.action["nodes"][0]}
            work = partial(wrapped_ops.carry_out, wrapped=wrapped, action=case.action)
            yield partial(self._change, stored_call(operation, caller, **ids), work)

    def _context_of(self, caller: Caller) -> PolicyContext:
        asked = read_policy(caller.get("policy_context"), "policy_context")
        return tighten(self._pipeline.floor, asked)
