"""mem0's methods that change something, each as one of our operations."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from mem0 import Memory
from mem0.memory.main import _normalize_expiration_date

from phase_memory.integrations._governor import Context, Governor
from phase_memory.integrations.mem0.items import (
    IDS,
    Items,
    Result,
    from_row,
    ids_of,
    read_id,
    value_of,
)
from phase_memory.integrations.mem0.rehearsal import Rehearsal
from phase_memory.integrations.mem0.vector_store import IncompleteListing
from phase_memory.model.envelope import Envelope, Outcome
from phase_memory.model.errors import Denied, InvalidInput, NotFound, StoreError
from phase_memory.model.operations import MemoryOperation
from phase_memory.recall.screen import Screen
from phase_memory.recall.wrapped import Item
from phase_memory.redaction.placeholders import HiddenValues
from phase_memory.runtime import Runtime
from phase_memory.runtime.call import Caller

_UNSET: Any = object()
_FROM_MESSAGES = ("data", "attributed_to", "actor_id")
_log = logging.getLogger("phase_memory")


class Changes:
    _memory: Memory
    _items: Items
    _governor: Governor
    _runtime: Runtime

    def add(self, /, messages: Any, **options: Any) -> Result:
        """A memory that waits for a review has the event `PENDING`. One that the model wrote, and
        that cannot be stored safely, has the event `REFUSED` and a `reason`."""
        caller = self._governor.writer()
        options |= self._own_ids(caller, options)
        if options.get("infer", True) or options.get("memory_type"):
            rehearsal, results = self._infer(caller, messages, options)
        else:
            # Where writes are scrubbed, the embedder gets a text only after that.
            rehearsal = Rehearsal(self._memory, lambda *_: {}, embeds=not self._scrubs_writes)
            results = rehearsal.memory.add(messages, **options)["results"]
        by_id = {each["id"]: each for each in results}
        self._items.vectors.update(rehearsal.vectors)
        try:
            for item in rehearsal.items:
                operation, same = MemoryOperation.GRAPH_IMPORT, partial(_given, item)
                if pending := self._governor.change(caller, operation, item, same).data["pending"]:
                    by_id[item["id"]] |= {"event": "PENDING", "pending": pending}
        finally:
            for text in rehearsal.vectors:
                self._items.vectors.pop(text, None)
        return {"results": results}

    def update(
        self,
        memory_id: str,
        text: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        expiration_date: Any = _UNSET,
        data: str | None = None,
    ) -> Result:
        changes = value_of(metadata or {})
        for own in ("data", "actor_id", "created_at", "updated_at"):
            changes.pop(own, None)
        if (text := data if text is None else text) is not None:
            changes["data"] = text
        if expiration_date is not _UNSET:
            changes["expiration_date"] = _normalize_expiration_date(expiration_date)
        if not changes and metadata is None:
            raise InvalidInput("give text, metadata or expiration_date")

        def revise(present: Item | None) -> Item:
            present = _existing(present)
            return present | {"value": present["value"] | changes}

        caller, operation = self._governor.writer(), MemoryOperation.MEMORY_REFRESH
        done = self._governor.change(caller, operation, {"id": memory_id}, revise, owned=False)
        return _report(done, "updated")

    def delete(self, memory_id: str) -> Result:
        def revise(present: Item | None) -> None:
            _existing(present)

        caller, operation = self._governor.writer(), MemoryOperation.MEMORY_DELETE_REQUEST
        done = self._governor.change(caller, operation, {"id": memory_id}, revise, owned=False)
        return _report(done, "deleted") | {"receipts": done.data["receipts"]}

    def delete_all(
        self, user_id: str | None = None, agent_id: str | None = None, run_id: str | None = None
    ) -> Result:
        """Asks for each deletion, of withheld memories too, and so does not say how many."""
        if not (ids := ids_of({"user_id": user_id, "agent_id": agent_id, "run_id": run_id})):
            raise InvalidInput("give user_id, agent_id or run_id, or use reset()")
        return self._delete_all(ids)

    def reset(self) -> Result:
        """`delete_all` for everything that the context may change."""
        return self._delete_all({})

    def apply_approved(
        self, policy_context: Context = None, *, actor: str | None = None
    ) -> dict[str, list[Any]]:
        """Carry out the approved actions in scope: their ids in `applied`, and the `receipts`."""
        return self._governor.apply_approved(policy_context, actor)

    @property
    def _scrubs_writes(self) -> bool:
        return bool(self._runtime._storage._scrubs)

    def _infer(
        self, caller: Caller, messages: Any, options: Mapping[str, Any]
    ) -> tuple[Rehearsal, list[Result]]:
        """Has mem0's model write the memories. The rehearsal's items get their real values."""

        def hide(screen: Screen) -> Outcome:
            values = HiddenValues(screen._release.scrubber)
            return screen.outcome([], (values, values.hide(messages)))

        values, hidden = self._governor.read(caller, hide)
        # Only what may be read makes a duplicate, or the answer would confirm a guess.
        known: set[str] = set()

        def recall(first: Callable[[int], list[Item]], limit: int) -> Any:
            def work(screen: Screen) -> Outcome:
                page = screen.page(first, 0, limit)
                texts = [item["value"]["data"] for item, _ in page]
                known.update(texts)
                sent = values.hide(texts, is_stored=True)
                # The receipt names each text as the model gets it.
                for shown, text in zip(page, sent, strict=True):
                    shown.value["data"] = text
                return screen.outcome(page, {item["id"]: value["data"] for item, value in page})

            return self._governor.read(caller, work)

        rehearsal = Rehearsal(self._memory, recall, embeds=True)
        answers = rehearsal.memory.add(hidden, **options)["results"]
        items, results = [], []
        for item, answer in zip(rehearsal.items, answers, strict=True):
            value = item["value"]
            try:
                written = [key for key in _FROM_MESSAGES if isinstance(value.get(key), str)]
                value |= {key: values.restore(value[key]) for key in written}
            except InvalidInput as error:  # a model's slip loses no other memory, and ends no run
                reason = f"the memory that the model wrote {error}; add it with infer=False"
                _log.warning("%s: not stored: %s", self._items.name, reason)
                results.append(answer | {"id": None, "event": "REFUSED", "reason": reason})
                continue
            shown = values.scrub(value["data"])
            if (stored := shown if self._scrubs_writes else value["data"]) not in known:
                known.add(stored)
                items.append(item)
                results.append(answer | {"memory": shown})
        rehearsal.items = items
        return rehearsal, results

    def _own_ids(self, caller: Caller, given: Mapping[str, Any]) -> dict[str, str]:
        """The ids of a write, under the context's tenant. Naming another one is refused."""
        ids = {key: read_id(id, key) for key, id in ids_of(given).items()}
        tenant, all_tenants = self._governor.scope(caller)
        if (owner := ids.get("user_id", tenant)) != tenant and not all_tenants:

            def refuse(screen: Screen) -> Outcome:  # within an operation, so that it is audited
                screen.verify_reach(owner)
                return screen.outcome([], None)

            self._governor.read(caller, refuse)
        # mem0 trims an id, which would make it another tenant's.
        if owner and owner != owner.strip():
            raise InvalidInput("cannot begin or end with a space", field="user_id")
        return ids | ({"user_id": owner} if owner else {})

    def _delete_all(self, given: Mapping[str, Any]) -> Result:
        caller = self._governor.writer()
        ids = self._own_ids(caller, given)
        asked: set[str] = set()
        # Where no review is needed, each round of deletions makes room in a store's listing.
        while True:
            found, is_complete = self._list_all(ids)
            new = [item for item in found if item["id"] not in asked]
            asked.update(item["id"] for item in new)
            for item in new:
                self._delete_if_named(caller, item, ids)
            if is_complete:
                message = "Deletion requested. What the profile protects waits for a review."
                return {"message": message}
            if not new:
                raise StoreError(
                    "mem0's vector store lists no more memories at a time, so not every deletion "
                    "may have been requested; have those that wait approved, and call this again"
                )

    def _list_all(self, ids: Mapping[str, str]) -> tuple[list[Item], bool]:
        """As many as the store will list, and whether that is all of them."""
        size = 1000
        try:
            while len(found := self._items.first(ids, size)) >= size:
                size *= 8
        except IncompleteListing as listing:
            return list(map(from_row, listing.rows)), False
        return found, True

    def _delete_if_named(self, caller: Caller, item: Item, ids: Mapping[str, str]) -> None:
        tenant, all_tenants = self._governor.scope(caller)
        is_named = all(str(item.get(key)) == ids[key] for key in IDS if key in ids)
        if is_named and (all_tenants or self._items.owner(item) == tenant):
            try:
                operation = MemoryOperation.MEMORY_DELETE_REQUEST
                self._governor.change(caller, operation, item, partial(_given, None))
            except Denied as refusal:
                if refusal.code != "review_rejected":  # which stands, and stops no other
                    raise


def _given(item: Item | None, present: Item | None) -> Item | None:
    return item


def _existing(present: Item | None) -> Item:
    if present is None:
        raise NotFound("there is no memory with that id in this scope")
    return present


def _report(done: Envelope, verb: str) -> Result:
    pending = done.data["pending"]
    message = f"Memory will be {verb} once approved." if pending else f"Memory {verb} successfully!"
    return {"message": message, "pending": pending}
