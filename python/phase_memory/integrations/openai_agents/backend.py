"""One session as a `MemoryBackend`.

Messages have no ids, and neither their content nor their position stays unique, so each is stored
with a stamp: its key, tenant and time. A session is read as a log, in which a later entry with the
same key replaces a message or marks it as deleted.
"""

import asyncio
import inspect
from collections.abc import Collection, Coroutine, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from agents.memory import Session

from phase_memory.ports import Item, Page, Query, Ref

T = TypeVar("T")
Entry = dict[str, Any]

STAMP = "phase_memory"
_ALL = 2**31 - 1  # a limit of None would mean the session's own
_TRIES = 5
_METHODS = ("get_items", "add_items", "pop_item", "clear_session")


class Caller(NamedTuple):
    """What the guard's worker thread needs of the coroutine that waits for it."""

    loop: asyncio.AbstractEventLoop | None = None
    wrapper: Any = None
    new_keys: Collection[str] = ()


caller: ContextVar[Caller] = ContextVar("caller", default=Caller())  # noqa: B039 - it is immutable


class SessionBackend:
    """A listed item's `native` is the whole listing, which tells what the guard has left out."""

    is_transcript = True

    def __init__(self, session: Session, name: str) -> None:
        self.name, self.namespace, self._session = name, (session.session_id,), session
        signatures = (inspect.signature(getattr(session, each)) for each in _METHODS)
        self._takes_wrapper = all("wrapper" in each.parameters for each in signatures)

    def get(self, refs: Sequence[Ref]) -> list[Item]:
        asked = {ref for ref in refs if ref.key not in caller.get().new_keys}
        tenants = {ref.tenant for ref in asked}
        return [*{i.ref: i for t in tenants for i in self._items(t) if i.ref in asked}.values()]

    def list_items(self, query: Query, cursor: None) -> Page:
        items = self._items(query.tenant)
        items = [i for i in items if query.all_tenants or i.ref.tenant in (None, query.tenant)]
        return Page([Item(item.ref, item.value, native=items) for item in items])

    def put(self, items: Sequence[Item]) -> Sequence[str]:
        entries = []
        for item in items:
            stamp = {"key": item.ref.key, "tenant": item.ref.tenant, **item.options}
            has_waited = "at" in stamp and item.ref.key not in caller.get().new_keys
            entries.append(item.value | {STAMP: stamp | {"late": True} if has_waited else stamp})
        _wait(self.ask("add_items", entries))
        return ["transcript"]

    def delete(self, items: Sequence[Item]) -> Sequence[str]:
        keys = {item.ref.key for item in items}
        is_removed = not keys or _wait(self._remove(keys, items[0].ref.tenant))
        return ["storage"] if is_removed else ["storage", "transcript"]

    def latest(self, count: int, tenant: str | None) -> list[Item]:
        return self._items(tenant)[-count:] if count else []

    def behind(self, messages: list[Entry], tenant: str | None) -> tuple[list[Item], list[Item]]:
        """The items of the messages that the session gave, and then of all that it has now."""
        stored, size = _wait(self.ask("get_items", _ALL)), len(messages)
        # Another writer may have added or removed some since.
        starts = (n for n in range(len(stored) - size, -1, -1) if stored[n : n + size] == messages)
        start = next(starts, len(stored))
        given = _stamped([*stored[:start], *messages], tenant)[start:]
        now = stored if start < len(stored) else [*stored, *messages]
        texts = [self._item(entry) for entry in given if "deleted" not in entry[STAMP]]
        return texts, self._in_order(now, tenant)

    def _item(self, entry: Entry) -> Item:
        value = {key: each for key, each in entry.items() if key != STAMP}
        return Item(Ref(entry[STAMP]["key"], entry[STAMP]["tenant"], self.namespace), value)

    def _items(self, tenant: str | None) -> list[Item]:
        return self._in_order(_wait(self.ask("get_items", _ALL)), tenant)

    def _in_order(self, stored: Sequence[Entry], tenant: str | None) -> list[Item]:
        items: list[Item] = []
        times: list[float] = []
        for entry in _live(_stamped(stored, tenant)):
            stamp = entry[STAMP]
            at, place = stamp.get("at", 0), len(items)
            if "late" in stamp:  # only these go by the clock, which differs from host to host
                place = next((n for n, time in enumerate(times) if time > at), place)
            items.insert(place, self._item(entry))
            times.insert(place, at)
        return items

    async def _remove(self, keys: set[str], tenant: str | None) -> bool:
        """Whether their text has left the session. What stays is never out of it, even briefly."""
        # The SDK's SQL sessions can replace their end in one transaction, for its compaction.
        take_snapshot: Any = getattr(self._session, "_get_compaction_snapshot", None)
        for _ in range(_TRIES if take_snapshot else 0):  # it declines if another writer came first
            if not (snapshot := await take_snapshot(_ALL)) or not snapshot.complete:
                break
            start, rest = _without(_stamped(snapshot.items, tenant), keys)
            if start == len(snapshot.items) or await snapshot.replace_suffix(start, rest):
                return True
        stored = await self.ask("get_items", _ALL)
        start, rest = _without(_stamped(stored, tenant), keys)
        if start == len(stored):
            return True
        if start == 0 and not rest:
            await self.ask("clear_session")
            return True
        if start == len(stored) - 1:
            if (popped := await self.ask("pop_item")) in (stored[-1], None):
                return True
            await self.ask("add_items", [popped])  # it came after we had looked
        await self.ask("add_items", [{STAMP: {"key": key, "deleted": True}} for key in keys])
        return False

    async def ask(self, method: str, *arguments: Any) -> Any:
        keywords = {"wrapper": caller.get().wrapper} if self._takes_wrapper else {}
        return await getattr(self._session, method)(*arguments, **keywords)


def _wait(work: Coroutine[Any, Any, T]) -> T:
    """On the caller's event loop, to which the session's connections may belong."""
    loop = caller.get().loop
    return asyncio.run_coroutine_threadsafe(work, loop).result() if loop else asyncio.run(work)


def _stamped(stored: Sequence[Entry], tenant: str | None) -> list[Entry]:
    """A message that we did not write is named by its distance from the last one that we did.

    It belongs to the first tenant that wrote to the session, or else to the one that asks.
    """
    owners = (entry.get(STAMP, {}).get("tenant") for entry in stored)
    owner = next(filter(None, owners), tenant)
    entries, seen, last, distance = [], set(), "", 0
    for entry in stored:
        if STAMP not in entry:
            distance += 1
            entry = entry | {STAMP: {"key": f"{last}+{distance}", "tenant": owner}}
        elif entry[STAMP]["key"] not in seen:
            last, distance = entry[STAMP]["key"], 0
        seen.add(entry[STAMP]["key"])
        entries.append(entry)
    return entries


def _live(entries: Sequence[Entry]) -> list[Entry]:
    latest = {entry[STAMP]["key"]: entry for entry in entries}
    return [entry for entry in latest.values() if "deleted" not in entry[STAMP]]


def _without(entries: Sequence[Entry], keys: set[str]) -> tuple[int, list[Entry]]:
    """Where the first entry to be removed is, and what is to follow from there."""
    gone = keys | {entry[STAMP]["key"] for entry in entries if "deleted" in entry[STAMP]}
    start = next((n for n, e in enumerate(entries) if e[STAMP]["key"] in gone), len(entries))
    return start, [entry for entry in entries[start:] if entry[STAMP]["key"] not in gone]
