"""What the wrappers share: who is calling, and the way into the runtime."""

import logging
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from phase_memory.formats.layout import is_derived_key
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import Denied, InvalidInput, code_of
from phase_memory.model.operations import MemoryOperation
from phase_memory.recall.screen import Screen
from phase_memory.recall.wrapped import Item, Wrapped
from phase_memory.runtime import Runtime
from phase_memory.runtime.call import Caller

if TYPE_CHECKING:
    from phase_memory.changes.wrapped import Revise

Context = Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None
Actor = str | Callable[[], str]

_MOST_REPORTED = 10_000
_log = logging.getLogger("phase_memory")


def narrows_safely(key: str, wanted: Any) -> bool:
    """Whether the wrapped system may apply this condition, as well as we do on scrubbed values.

    A scrubbed value that equals a plain one was never changed, so no match is lost. Any other
    condition would tell of the original by what it leaves out, or by the error that it raises.
    """
    is_plain = isinstance(wanted, str | int) and "[" not in f"{key}{wanted}"
    return is_plain and not any(map(is_derived_key, str(key).split(".")))


class Governor:
    def __init__(self, wrapped: Wrapped, runtime: Runtime, context: Context, actor: Actor) -> None:
        self._wrapped, self._runtime = wrapped, runtime
        self._context, self._actor = context, actor
        self._reported: set[str] = set()
        self._is_registered = runtime._register(wrapped.name)
        if not callable(context):
            runtime._context_of({"policy_context": context})  # a mistyped key stops start-up

    def caller(self, context: Context = None, actor: Actor | None = None) -> Caller:
        """Asked once for each call, so that all its parts have one tenant."""
        self._is_registered = self._is_registered or self._runtime._register(self._wrapped.name)
        context = self._context if context is None else context
        actor = actor or self._actor
        caller: Caller = {
            "policy_context": context() if callable(context) else context,
            "actor": (actor() or "") if callable(actor) else actor,
        }
        # With no tenant, a run that had lost its user would write what every tenant reads.
        if callable(context) and not (caller["policy_context"] and any(self.scope(caller))):
            remedy = 'return a mapping with "tenant", or with "all_tenants": True'
            raise InvalidInput(f"the function gave no tenant; {remedy}", "policy_context")
        return caller

    def scope(self, caller: Caller) -> tuple[str | None, bool]:
        """The tenant, and whether all are in scope."""
        context = self._runtime._context_of(caller)
        return context.tenant, context.all_tenants

    def read(self, caller: Caller, work: Callable[[Screen], Outcome], *, one: bool = False) -> Any:
        operation = MemoryOperation.NODE_READ if one else MemoryOperation.GRAPH_ACTIVATION_PLAN
        envelope = self._runtime._read_wrapped(self._wrapped, operation, work, caller)
        # An optional sink logs its own failures.
        for problem in (d["message"] for d in envelope.diagnostics if d["code"] == "invalid"):
            if problem not in self._reported:
                if len(self._reported) >= _MOST_REPORTED:
                    self._reported.clear()
                self._reported.add(problem)
                _log.warning("%s: %s", self._wrapped.name, problem)
        return envelope.data["result"]

    def change(
        self,
        caller: Caller,
        operation: MemoryOperation,
        address: Item,
        revise: "Revise",
        *,
        owned: bool = True,
        triggers: Collection[str] = (),
    ) -> Envelope:
        envelope = self._runtime._change_wrapped(
            self._wrapped, operation, address, revise, caller, owned=owned, triggers=triggers
        )
        for notice in envelope.diagnostics:
            if "action_id" in notice:
                _log.warning("%s: %s", self._wrapped.name, notice["message"])
        return envelope

    def writer(self) -> Caller:
        """The caller of a write, once what was approved has been carried out."""
        caller = self.caller()
        for apply in self._runtime._approved_wrapped(self._wrapped, caller):
            try:
                apply()
            except Exception as error:  # it stays approved, and must not stop every later write
                _log.warning(
                    "%s: an approved action failed: %s", self._wrapped.name, code_of(error)
                )
        return caller

    def apply_approved(self, context: Context, actor: str | None) -> dict[str, list[Any]]:
        calls = self._runtime._approved_wrapped(self._wrapped, self.caller(context, actor))
        done, refusals = [], []
        for apply in calls:
            try:
                done.append(apply().data)
            except Denied as refusal:  # which must not hold up the other actions
                refusals.append(refusal)
        if refusals:
            raise refusals[0]
        return {key: [x for each in done for x in each[key]] for key in ("applied", "receipts")}
