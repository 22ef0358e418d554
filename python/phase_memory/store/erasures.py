"""What the store keeps of each erasure of a person: its progress, and then its keyed digests.

One more row, the overview, tells every operation whose erasure waits and whether anyone was ever
erased. It comes with the read of the profile, so it costs nothing where nobody was.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from phase_memory.digest import Key
from phase_memory.formats.values import read_time
from phase_memory.ports import Address, Row
from phase_memory.store.rows import ERASURE, EVERY_GRAPH, SHARED, Store, body_of
from phase_memory.store.write_set import WriteSet

if TYPE_CHECKING:
    from phase_memory.policy.mentions import Mentions

OVERVIEW = ""
"""The id of that row."""
WAITING, STARTED, ENDED = "waiting", "started", "ended"


@dataclass
class Erasure:
    action_id: str
    subject: str
    """The opaque id of the person's tenant."""
    marks: list[str]
    state: str = WAITING
    began_at: str | None = None
    """From then on, a write with one of its mentions waits for a review."""
    reviewers: list[str] = field(default_factory=list)
    replay: dict[str, list[str]] | None = None
    """Set if a restored store must repeat it. By backend, the items that were written since."""
    statement: dict[str, Any] | None = None
    """Of its latest certificate."""
    stores: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What it has done so far in each."""
    earlier: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The same for the attempts that ended incomplete before it was asked for again."""
    plain: dict[str, Any] = field(default_factory=dict)
    """The `tenant`, the `values`, and by backend the `items` to delete. They go at the end."""

    def counts(self, store: str) -> dict[str, Any]:
        nothing = dict.fromkeys(("deleted", "rewritten", "left", "unreadable"), 0)
        return self.stores.setdefault(store, nothing | {"kept": [], "read_back": False})

    def totals(self) -> dict[str, dict[str, Any]]:
        """Each store's latest state, with what all attempts have done there."""
        totals = self.earlier | self.stores
        for name in self.earlier.keys() & self.stores.keys():
            old, new = self.earlier[name], self.stores[name]
            sums = {key: old[key] + new[key] for key in ("deleted", "rewritten")}
            totals[name] = new | sums | {"kept": sorted({*old["kept"], *new["kept"]})}
        return totals


def load(writes: WriteSet, action_id: str) -> Erasure | None:
    return (body := writes.load(_address(action_id))) and Erasure(**body)


def every(store: Store) -> list[Erasure]:
    return [Erasure(**body_of(row)) for row in store.read([ERASURE]) if row.id != OVERVIEW]


def save(writes: WriteSet, erasure: Erasure) -> None:
    writes.save(_address(erasure.action_id), vars(erasure))
    overview = writes.load(_address(OVERVIEW)) or {"open": {}, "version": ""}
    entry = [erasure.subject, erasure.state]
    if overview["open"].pop(erasure.action_id, None) != entry and erasure.state == STARTED:
        overview["version"] = f"{erasure.action_id} {erasure.began_at}"
    if erasure.state != ENDED:
        overview["open"][erasure.action_id] = entry
    writes.save(_address(OVERVIEW), overview)


def end(writes: WriteSet, action_id: str) -> None:
    """It was applied or rejected. Its tenant is recalled again, and its plain values go."""
    if erasure := load(writes, action_id):
        erasure.state, erasure.replay, erasure.plain = ENDED, None, {}
        save(writes, erasure)


def for_the_log(writes: WriteSet) -> list[dict[str, Any]]:
    """All that it takes to repeat those of a write set."""
    written = (body_of(row) for row in writes.rows(ERASURE).values() if row.id != OVERVIEW)
    names = ("action_id", "subject", "marks", "state", "began_at", "reviewers")
    return [{name: each[name] for name in names} for each in written]


def covers(store: Store, key: Key, shown: Sequence[tuple[str, str | None, datetime]]) -> bool:
    """Whether an erasure covers one of these values, each with its reader's tenant and the time.

    A read for no one tenant may have shown anyone's value.
    """
    erased = every(store)
    mentions = _mentions(key, erased)
    for value, tenant, at in shown:
        subject = tenant and key.opaque_id(tenant)
        for each in (each for each in erased if subject in (None, each.subject)):
            began = read_time(each.began_at)
            if (subject and each.state != ENDED) or (began and at <= began):
                return True
        if mentions.are_in(value):
            return True
    return False


def _mentions(key: Key, erased: Sequence[Erasure]) -> "Mentions":
    from phase_memory.policy.mentions import Mentions  # slow to load, and most stores have none

    return Mentions(key, {mark for each in erased if each.began_at for mark in each.marks})


class Overview:
    def __init__(self, store: Store, key: Key, row: Row | None) -> None:
        body: Any = body_of(row) if row else {"open": {}, "version": ""}
        self._store, self._key, self._open = store, key, body["open"].values()
        self.version: str = body["version"]
        """Changes with each erasure that begins. Empty if none ever has."""

    def among(self, *states: str) -> Callable[[str], bool] | None:
        """The test for a tenant whose erasure is in one of these states, if there is any."""
        subjects = {subject for subject, state in self._open if state in states}
        return (lambda tenant: self._key.opaque_id(tenant) in subjects) if subjects else None

    def mentions(self) -> "Mentions | None":
        """Of everyone who was erased."""
        if not self.version:
            return None
        known = self._store.erased
        if (found := known.get(self.version)) is None:
            found = _mentions(self._key, every(self._store))
            known.clear()
            known[self.version] = found
        return found or None


def _address(id: str) -> Address:
    return ERASURE, EVERY_GRAPH, SHARED, id
