"""The record that we keep beside each item of a backend: its labels, origin and revisions.

An item's restrictions are its own plus those here. So a system that drops or overwrites metadata
loses no restriction, and labelling an item changes nobody's data.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from phase_memory.formats.fields import read_class
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.values import read_labels, read_tags
from phase_memory.model.node import DEFAULT_ZONE, NodeClass, Record
from phase_memory.model.origin import Origin
from phase_memory.ports import Row
from phase_memory.store import origins, records
from phase_memory.store.rows import LABELS, ORIGIN, REVISION, body_of
from phase_memory.store.tombstones import item_digest, text_digest
from phase_memory.store.transaction import Transaction

Place = tuple[str, str, str]
"""A backend's name, the tenant in an item's address, and the item's id."""


class Added(NamedTuple):
    labels: frozenset[str] = frozenset()
    """Those that a reviewer has approved, as they can also let a reader in."""
    tags: frozenset[str] = frozenset()
    written: Mapping[str, Any] = {}
    """The fields that restricted the item when it was last written through us."""

    def restrict(self, own: NodeClass) -> NodeClass:
        was = read_class(records.PARSER.layout.find(self.written))
        labels = own.labels | self.labels
        return own._replace(
            labels=labels,
            tags=(own.tags | self.tags | was.labels | was.tags) - labels,
            trust_zone=was.trust_zone if own.trust_zone == DEFAULT_ZONE else own.trust_zone,
            secret=own.secret or was.secret,
            reauthorization=own.reauthorization or was.reauthorization,
        )

    def relabelled(self, change: Mapping[str, list[str]]) -> "Added":
        gone, written = frozenset(change["remove"]), dict(self.written)
        for field, read in (("labels", read_labels), ("tags", read_tags)):
            if gone & (names := read(written.get(field, []))):
                written[field] = sorted(names - gone)
        labels, tags = self.labels.union(change["grant"]), self.tags.union(change["deny"])
        return Added(labels - gone, tags - gone, written)

    def row(self, place: Place, group: str = "") -> Row:
        body = {"labels": sorted(self.labels), "tags": sorted(self.tags), "written": self.written}
        return Row(LABELS, *place, dump_json(body), group=group)


NOTHING = Added()


def added(rows: Iterable[Row]) -> dict[tuple[str, str], Added]:
    """By tenant and id."""
    bodies = ((row, body_of(row)) for row in rows if row.shelf == LABELS)
    return {
        (row.tenant, row.id): Added(frozenset(b["labels"]), frozenset(b["tags"]), b["written"])
        for row, b in bodies
    }


class ItemRecords:
    """Those of some items of one backend, read at once. Changing them needs the store's lock."""

    def __init__(self, tx: Transaction, backend: str, places: Collection[Place]) -> None:
        tenants, ids = {tenant for _, tenant, _ in places}, {id for _, _, id in places}
        rows = tx.store.read([LABELS, ORIGIN], backend, [*tenants], ids)
        self._tx, self._added = tx, added([*rows, *tx.writes.rows(LABELS).values()])
        self._origins = {row[2:4]: row for row in rows if row.shelf == ORIGIN}
        self._last: tuple[Origin | None, bytes] = None, b""

    def added(self, place: Place) -> Added:
        return self._added.get(place[1:], NOTHING)

    def origin(self, place: Place) -> Origin | None:
        """Of the last write through us. None if that is not known."""
        return origins.read(row) if (row := self._origins.get(place[1:])) else None

    def revision(self, place: Place) -> int:
        return row.revision if (row := self._origins.get(place[1:])) else 1

    def earlier(self, place: Place, revision: int) -> Any:
        """None if it was not kept, or is past its time."""
        backend, tenant, id = place
        rows = self._tx.store.read([REVISION], backend, [tenant], [f"{revision}:{id}"])
        return next((body_of(row) for row in rows if not _is_due(self._tx, row)), None)

    def set_added(self, place: Place, new: Added, group: str = "") -> None:
        if new != NOTHING:
            self._tx.writes.put(new.row(place, group))
        elif self.added(place) != NOTHING:
            self._tx.writes.remove((LABELS, *place))
        self._added[place[1:]] = new

    def next_revision(self, place: Place, exists: bool) -> int:
        """An item that vanished and is written anew goes on counting, so no revision is lost."""
        return self.revision(place) + (exists or place[1:] in self._origins)

    def replacing(self, place: Place, replaced: Record | None) -> Iterator[Row]:
        """The rows that keep the present revision, and leave the next one's origin unknown."""
        (backend, tenant, id), number, now = place, self.revision(place), self._tx.now
        yield Row(ORIGIN, *place, b"null", revision=number + 1)
        row = Row(REVISION, backend, tenant, f"{number}:{id}", dump_json(replaced), group=REVISION)
        row = row._replace(stored_at=int(now.timestamp()))
        if replaced is not None and not _is_due(self._tx, row):
            yield row

    def set_origin(self, place: Place, revision: int, origin: Origin) -> None:
        if origin is not self._last[0]:  # the new items of a batch share theirs
            self._last = origin, origins.row_of(*place, origin).body
        self._tx.writes.put(Row(ORIGIN, *place, self._last[1], revision=revision))

    def erase(self, place: Place) -> None:
        """A tombstone keeps each text that the item had from coming back unreviewed."""
        backend, tenant, id = place
        ids = [f"{number}:{id}" for number in range(1, self.revision(place))]
        revisions = self._tx.store.read([REVISION], backend, [tenant], ids)
        for address in [(LABELS, *place), (ORIGIN, *place), *(row.address for row in revisions)]:
            self._tx.writes.remove(address)
        for text in (body_of(row)["text"] for row in revisions):
            self._tx.add_tombstone(tenant, text_digest(self._tx.release.key, text))
            self._tx.add_tombstone(tenant, item_digest(self._tx.release.key, backend, id, text))


def earlier_values(tx: Transaction, backend: str) -> Iterator[tuple[str, Any]]:
    """The tenant and the body of each revision that the caller may change, the latest first."""
    rows = sorted(tx.store.read([REVISION], backend, tx.writable), key=lambda row: -row.stored_at)
    return ((row.tenant, body_of(row)) for row in rows)


def due_revisions(tx: Transaction) -> list[Row]:
    """Those of every backend and tenant that are past their time, without their text."""
    return [r for r in tx.store.read([REVISION], None, None, None, [REVISION]) if _is_due(tx, r)]


def _is_due(tx: Transaction, revision: Row) -> bool:
    limit = tx.write_rules.revisions_expire_after
    return limit is not None and tx.now.timestamp() - revision.stored_at >= limit.total_seconds()
