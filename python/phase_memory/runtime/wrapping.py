"""The operations on which the integrations stand. They are not part of the public API."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import TYPE_CHECKING

from phase_memory import lifecycle
from phase_memory.model.context import PolicyContext
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy.context import read_policy, tighten
from phase_memory.recall.screen import Screen
from phase_memory.recall.wrapped import Item, Wrapped
from phase_memory.runtime.call import Caller, stored_call
from phase_memory.runtime.core import Core
from phase_memory.runtime.pipeline import Permit

if TYPE_CHECKING:
    from phase_memory.lifecycle.operations.wrapped import Revise
    from phase_memory.lifecycle.stored.session import Session


class Wrapping(Core):
    def _register(self, name: str) -> bool:
        from phase_memory.lifecycle.stored.wrapped_names import register

        return not self._has_store or register(self._storage.store, name)

    def _read_wrapped(
        self,
        wrapped: Wrapped,
        operation: MemoryOperation,
        read: Callable[[Screen], Outcome],
        caller: Caller,
    ) -> Envelope:
        def work(permit: Permit) -> Outcome:
            held: Collection[tuple[str, str]] = ()
            restrictions = None
            if self._has_store:
                session = self._storage.session(permit)
                held, restrictions = lifecycle.wrapped.waiting(session, wrapped.name)
            reader = (permit.rule, permit.outlet, permit.request.context, permit.now)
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

        def work(session: "Session") -> Outcome:
            # Before looking, so that the answer is the same whether or not an item is there.
            if owned:
                session.verify_writable(wrapped.owner(address) or "", "that place")
            return lifecycle.wrapped.change(session, wrapped, address, revise, triggers)

        ids = {"graph_id": wrapped.name, "node_id": wrapped.id(address, self._key)}
        return self._change(stored_call(operation, caller, **ids), work)

    def _approved_wrapped(
        self, wrapped: Wrapped, caller: Caller
    ) -> Iterator[Callable[[], Envelope]]:
        """A call for each approved action in scope. It asks the action's own operation, as asking
        for the change again would, so an agent needs no further right."""
        context = self._context_of(caller)
        tenants = None if context.all_tenants else [context.tenant or ""]
        for case in lifecycle.wrapped.approved_cases(self._storage.store, wrapped.name, tenants):
            operation = lifecycle.proposals.OPERATIONS[case.action["kind"]]
            ids = {"graph_id": wrapped.name, "node_id": case.action["nodes"][0]}
            work = partial(lifecycle.wrapped.carry_out, wrapped=wrapped, action=case.action)
            yield partial(self._change, stored_call(operation, caller, **ids), work)

    def _context_of(self, caller: Caller) -> PolicyContext:
        asked = read_policy(caller.get("policy_context"), "policy_context")
        return tighten(self._pipeline.floor, asked)
