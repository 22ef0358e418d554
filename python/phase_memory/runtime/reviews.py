"""What a reviewer calls. An action in the ledger may be named by the start of its id."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from phase_memory.changes import reviews
from phase_memory.model.envelope import Envelope
from phase_memory.model.operations import MemoryOperation
from phase_memory.runtime.call import Caller, stored_call
from phase_memory.runtime.core import Core

if TYPE_CHECKING:
    from phase_memory.policy.review_records import SigningKey


class Reviews(Core):
    def list_reviews(
        self, graph_id: str | None = None, *, settled: bool = False, **caller: Unpack[Caller]
    ) -> Envelope:
        """The open actions in scope: `data["actions"]`, with `data["status"]` by id.

        With `settled`, also those that were rejected, applied or withdrawn.
        """
        named = {} if graph_id is None else {"graph_id": graph_id}
        call = stored_call(MemoryOperation.EVENT_READ, caller, **named)
        return self._read(call, lambda s: reviews.list_reviews(s, graph_id, settled))

    def show_review(
        self, action: Mapping[str, Any] | str, *, raw: bool = False, **caller: Unpack[Caller]
    ) -> Envelope:
        """What an action in the ledger would change: `data["changes"]` and `data["diff"]`."""
        call = stored_call(MemoryOperation.EVENT_READ, caller)._replace(raw=raw)
        return self._read(call, lambda tx: reviews.show_review(tx, action))

    def record_review(
        self,
        action: Mapping[str, Any] | str,
        *,
        approved: bool,
        reason: str = "",
        obligations: Sequence[str] = (),
        signing_key: "SigningKey | None" = None,
        **caller: Unpack[Caller],
    ) -> Envelope:
        """Approve or reject an action, as the actor. The record is in `data["review"]`."""
        return self._change(
            stored_call(MemoryOperation.REVIEW_RECORD, caller),
            lambda tx: reviews.record_review(
                tx, action, approved, reason, obligations, signing_key
            ),
        )

    def accept_store(
        self, *, archives: Sequence[str | os.PathLike[str]] = (), **caller: Unpack[Caller]
    ) -> Envelope:
        """Go on from a store that is behind its log, or start afresh with an empty one.

        What the log has erased since is erased again (`data["deleted"]`), what waits for deletion
        is held (`data["held"]`), and the approvals that were given or used since count as spent.
        `archives` are the folders of the log's archived segments. It acts for all tenants.
        """
        call = stored_call(MemoryOperation.STORE_REPAIR_DIAGNOSTICS, caller)
        call = call._replace(policy_context={**(call.policy_context or {}), "all_tenants": True})
        folders = [Path(folder) for folder in archives]
        return self._pipeline.run(call, lambda ctx: self._storage.accept(folders, ctx))
