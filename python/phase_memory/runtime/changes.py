"""Profiles, and the operations that change stored memory.

Each of the five for single changes applies its action if that needs no review, or has one. If
not, it changes no memory and names the action in `data["pending"]`.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Unpack

from phase_memory.audit import OptionalSink
from phase_memory.changes import planning, proposals, requests, submitted
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Record
from phase_memory.model.operations import MemoryOperation
from phase_memory.policy import profile as profiles
from phase_memory.ports import OutsideStore, adapter_name
from phase_memory.runtime.call import Caller, Changer, stored_call
from phase_memory.runtime.core import Core

if TYPE_CHECKING:
    from phase_memory.changes.proposals import Proposal
    from phase_memory.changes.submitted import Actions, Reviews
    from phase_memory.policy.profile import ProfileSource
    from phase_memory.store.nodes import Stored
    from phase_memory.store.transaction import Transaction


class Changes(Core):
    def import_profile(
        self, profile: "ProfileSource", graph_id: str | None = None, **caller: Unpack[Changer]
    ) -> Envelope:
        """Put a profile in force for one graph, or for all that have none of their own."""
        new = profiles.read_profile(profile)
        named = {} if graph_id is None else {"graph_id": graph_id}
        return self._submit(
            MemoryOperation.PROFILE_IMPORT,
            caller,
            lambda tx: proposals.set_profile(tx, graph_id or "", new.stated),
            node_id=new.id,
            **named,
        )

    def plan_profile(
        self,
        profile: "ProfileSource | None" = None,
        graph_id: str | None = None,
        **caller: Unpack[Caller],
    ) -> Envelope:
        """What this profile, or the one in force, enforces, and which adapters it lacks."""
        given = None if profile is None else profiles.read_profile(profile)

        def work(tx: "Transaction") -> Outcome:
            adapters = {
                "gateways": self.gateways,
                "sinks": [each for each in self.sinks if not isinstance(each, OptionalSink)],
                "redactors": self.redactors,
                "stores": [self.store],
            }
            active = {port: [*map(adapter_name, each)] for port, each in adapters.items()}
            planned = given or tx.profile(graph_id or "")
            tx.about["subject_id"] = planned.id
            return planning.plan_profile(planned, active)

        named = {} if graph_id is None else {"graph_id": graph_id}
        call = stored_call(MemoryOperation.PROFILE_PLAN, caller, **named)
        return self._read(call._replace(dry_run=True), work)

    def plan_lifecycle(self, graph_id: str, **caller: Unpack[Caller]) -> Envelope:
        """`data["actions"]`: what the profile calls for now. It changes no memory."""
        call = stored_call(MemoryOperation.GRAPH_LIFECYCLE_PLAN, caller, graph_id=graph_id)
        call = call._replace(dry_run=True)
        return self._change(call, lambda tx: planning.plan_lifecycle(tx, graph_id))

    def apply_lifecycle(
        self,
        actions: "Actions",
        *,
        reviews: "Reviews" = (),
        outside: OutsideStore | None = None,
        **caller: Unpack[Changer],
    ) -> Envelope:
        """Apply all of the actions, or raise `Denied` and apply none.

        An action in the ledger may be given by its id. Reviews in the ledger count without being
        passed. An action on a wrapped store needs that store as `outside`, and goes alone.
        """

        def work(tx: "Transaction") -> Outcome:
            tx.outside = outside
            return submitted.apply(tx, actions, reviews, caller.get("approval_marker"))

        return self._change(stored_call(MemoryOperation.LIFECYCLE_APPLY, caller, Changer), work)

    def stabilize(self, graph_id: str, node_id: str, **caller: Unpack[Changer]) -> Envelope:
        """Move a node up one phase."""

        def propose(tx: "Transaction") -> "Proposal":
            stored = requests.target(tx, graph_id, node_id, readable=True)
            return proposals.stabilize(tx, stored)

        operation = MemoryOperation.MEMORY_STABILIZE
        return self._submit(operation, caller, propose, graph_id=graph_id, node_id=node_id)

    def compact(
        self,
        graph_id: str,
        node_ids: Iterable[str],
        summary: str | None = None,
        **caller: Unpack[Changer],
    ) -> Envelope:
        """Archive nodes of one class, and derive from them the node in `data["created"]`."""
        return self._submit(
            MemoryOperation.MEMORY_COMPACT,
            caller,
            lambda tx: requests.compact_request(tx, graph_id, node_ids, summary),
            graph_id=graph_id,
        )

    def refresh(
        self,
        graph_id: str,
        node_id: str,
        text: str | None = None,
        *,
        fields: Record | None = None,
        restore: int | None = None,
        **caller: Unpack[Changer],
    ) -> Envelope:
        """Renew a node, and edit its text or fields (None removes one), or restore a revision."""
        return self._on_node(
            MemoryOperation.MEMORY_REFRESH,
            (graph_id, node_id),
            caller,
            lambda tx, node: requests.refresh_request(tx, node, text, fields, restore),
        )

    def archive(self, graph_id: str, node_id: str, **caller: Unpack[Changer]) -> Envelope:
        """Keep a node, but take it out of recall."""
        operation = MemoryOperation.MEMORY_ARCHIVE
        return self._on_node(operation, (graph_id, node_id), caller, proposals.archive)

    def request_delete(
        self,
        graph_id: str | OutsideStore,
        node_id: str,
        *,
        review: bool = False,
        **caller: Unpack[Changer],
    ) -> Envelope:
        """Erase a node and what derives from it, or an item of a wrapped store.

        With `review`, it waits for one whatever the profile says.
        """

        def propose(tx: "Transaction", stored: "Stored") -> "Proposal":
            proposal = proposals.delete(tx, stored)
            if review:
                proposal.triggers.add("requester")
            return proposal

        operation = MemoryOperation.MEMORY_DELETE_REQUEST
        return self._on_node(operation, (graph_id, node_id), caller, propose)

    def request_overwrite(
        self, outside: OutsideStore, item_id: str, item: Record, **caller: Unpack[Changer]
    ) -> Envelope:
        """Replace an item of a wrapped store, under the rules for `refresh`."""
        if isinstance(outside, str):
            raise InvalidInput("this is for wrapped stores; edit a stored node with `refresh`")
        return self._on_node(
            MemoryOperation.MEMORY_REFRESH,
            (outside, item_id),
            caller,
            lambda tx, present: requests.overwrite(tx, present, item),
        )

    def _on_node(
        self,
        operation: MemoryOperation,
        address: tuple[str | OutsideStore, str],
        caller: Changer,
        propose: Callable[["Transaction", "Stored"], "Proposal"],
    ) -> Envelope:
        where, node_id = address
        outside = where if isinstance(where, OutsideStore) else None
        graph_id = where.name if isinstance(where, OutsideStore) else where

        def on_target(tx: "Transaction") -> "Proposal":
            tx.outside = outside
            return propose(tx, requests.target(tx, graph_id, node_id))

        return self._submit(operation, caller, on_target, graph_id=graph_id, node_id=node_id)

    def _submit(
        self,
        operation: MemoryOperation,
        caller: Changer,
        propose: Callable[["Transaction"], "Proposal"],
        **ids: str,
    ) -> Envelope:
        marker = caller.get("approval_marker")
        call = stored_call(operation, caller, Changer, **ids)
        return self._change(call, lambda s: requests.submit(s, propose(s), marker))
