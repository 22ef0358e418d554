"""A backend's items as nodes. Their data was not made for us, so only restrictions are read."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from phase_memory.digest import Key
from phase_memory.formats import langgraph
from phase_memory.formats.fields import omitted_restrictions, read_node, read_sources, read_text
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.layout import Found, Layout, layout_for
from phase_memory.formats.values import read_name, write_time
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Node, NodeClass, Record, source_ids
from phase_memory.policy.classifiers import as_memory
from phase_memory.policy.write import Content, Derived, Write
from phase_memory.ports import Item, Memory, MemoryBackend, Ref, adapter_name
from phase_memory.store import records
from phase_memory.store.item_records import NOTHING, Added, Place
from phase_memory.store.rows import SHARED

_UNREADABLE = "unreadable policy"
"""The zone of an item whose policy is invalid. No reader has it, so a change needs a review."""
_EVER = datetime.min.replace(tzinfo=UTC)  # so that an expiry counts after it has passed


class Items:
    def __init__(self, backend: MemoryBackend, layout: Layout, key: Key) -> None:
        self.backend, self.name = backend, adapter_name(backend)
        self._layout, self._key = layout, key
        self.is_transcript = getattr(backend, "is_transcript", False) is True
        self.has_global_keys = getattr(backend, "has_global_keys", False) is True
        self._as_record = getattr(backend, "as_record", None)

    def ids(self, refs: Sequence[Ref]) -> list[str]:
        """As in a file of these items."""
        spaces = {space: langgraph.read_namespace(space) for space in {r.namespace for r in refs}}
        names = [dump_json([*spaces[r.namespace], r.key]).decode() for r in refs if r.namespace]
        digests = iter(self._key.opaque_ids(names))
        return [next(digests) if ref.namespace else ref.key for ref in refs]

    def id(self, ref: Ref) -> str:
        return self.ids([ref])[0]

    def places(self, refs: Sequence[Ref]) -> dict[Ref, Place]:
        """Where our record of each is."""
        pairs = zip(refs, self.ids(refs), strict=True)
        return {ref: (self.name, ref.tenant or SHARED, id) for ref, id in pairs}

    def key_digests(self, ids: Mapping[Ref, str]) -> dict[str, str]:
        """By id, so that `audit trace` and `events` find an item by its own key."""
        keys = {id: ref.key for ref, id in ids.items() if ref.namespace}
        return dict(zip(keys, self._key.opaque_ids(keys.values()), strict=True))

    def fetch(self, refs: Sequence[Ref]) -> dict[Ref, Item | None]:
        """Where keys are unique among tenants, an item may have another `ref` than was asked."""
        found = {item.ref: item for item in self.backend.get(refs)} if refs else {}
        taken = {(ref.key, ref.namespace) for ref in found}
        return {
            ref: found.get(ref)
            if ref in found or (ref.key, ref.namespace) not in taken
            else next(iter(self.backend.get([ref])), None)
            for ref in refs
        }

    def fields(self, item: Item) -> Found:
        """An item cannot name another tenant than the one whose address it has."""
        if item.problem:
            raise InvalidInput(item.problem)
        if self._as_record:
            found = self._layout.find(self._as_record(item))
        else:
            record = {"namespace": item.ref.namespace, "key": item.ref.key, "value": item.value}
            mapped = self._layout.find(record) if self._layout.mapped else {}
            found = langgraph.value_fields(record, mapped, self._layout)
        if item.ref.tenant is not None:
            found["tenant"] = [("its address", item.ref.tenant), *found.get("tenant", ())]
        return found

    def text(self, item: Item) -> str:
        if self._as_record:
            return read_text(layout_for().find(self._as_record(item))) or ""
        return str(langgraph.item_as_node({"value": item.value})["text"])

    def node(self, item: Item, added: Added = NOTHING) -> Node:
        """It has no id, as most reads need none, and it names its sources by their keys."""
        found = self.fields(item)
        if added is NOTHING:
            return self.node_of(found)
        node = self.node_of(found | records.PARSER.layout.find(_dropped(added, found, item)))
        return node._replace(node_class=added.restrict(node.node_class))

    def node_of(self, found: Found) -> Node:
        stated = found.get("tenant", ())
        if len(found) == len(stated) == 1 and type(stated[0][1]) is str:  # as most items are
            return _bare_node(stated[0][1])
        found.pop("score", None)
        return read_node(found, "", "", "", "")

    def restrictions(self, found: Found) -> dict[str, Any]:
        """The fields that restrict an item, for our record of it."""
        return {} if found.keys() <= {"tenant"} else omitted_restrictions(found, {}, {}, _EVER)

    def whole(self, item: Item, added: Added) -> Item:
        """With the restrictions that it was written with, and that its system has dropped."""
        return item._replace(value=item.value | _dropped(added, self.fields(item), item))

    def record(self, item: Item, added: Added = NOTHING) -> dict[str, Any]:
        """The form in which the ledger keeps an item, and from which an action's id is made."""
        kept = records.plain(as_mapping(item), "item")
        item = item._replace(value=kept["value"])
        node = self.node(item, added)
        # Our store cannot resolve these, so a change to a derived item always needs a review.
        sources = [[id, [each.to_dict() for each in saved]] for id, saved in node.sources]
        stated = {
            **node.node_class.to_dict(),
            "derived_from": [*map(self._key.content_digest, sources)],
            "expires_at": node.expires_at and write_time(node.expires_at),
            "archived": node.archived,
        }
        record = {"id": self.id(item.ref), "text": self.text(item), "item": kept}
        return record | {k: v for k, v in stated.items() if v} | {"phase": node.phase}

    def present_record(self, item: Item, added: Added = NOTHING) -> dict[str, Any]:
        """As `record`, also for an item that cannot be read."""
        try:
            return self.record(item, added)
        except InvalidInput:
            text = repr(item.value)
        stated = NodeClass(trust_zone=_UNREADABLE, tenant=item.ref.tenant).to_dict()
        kept = records.plain(as_mapping(item) | {"value": text}, "item")
        record = {"id": self.id(item.ref), "text": text, "item": kept}
        return record | {field: value for field, value in stated.items() if value}


class ItemWrites:
    """The checks see each item's value, and read it as its backend's items are read."""

    def __init__(self, items: Items, new: Sequence[Item], writes: list[Write]) -> None:
        self._items, self._new, self.writes = items, new, writes
        self.flags: dict[int, set[str]] = defaultdict(set)
        self._at = 0
        """Of the write that a check was last given."""
        self._found: dict[int, Found] = {}

    def found(self, at: int) -> Found:
        if at not in self._found:
            item = self._new[at]._replace(value=self.writes[at].content)
            self._found[at] = self._items.fields(item)
        return self._found[at]

    def classes(self) -> set[NodeClass]:
        # A tenant in the content may still be a placeholder, and cannot change anyway.
        stated = {
            (self._items.node_of(self.found(at)).node_class, write.tenant or None)
            for at, write in enumerate(self.writes)
        }
        return {node_class._replace(tenant=tenant) for node_class, tenant in stated}

    def all(self) -> Iterator[Write]:
        for self._at in range(len(self.writes)):  # noqa: B020 - the checks ask about it in turn
            yield self.writes[self._at]

    def replacing(self) -> Iterator[Write]:
        return (write for write in self.all() if write.replaces is not None)

    def referring(self) -> list[Write]:
        return []

    def deriving(self) -> Iterator[Derived]:
        for write in self.all():
            if keys := source_ids(read_sources(self.found(write.position))):
                ref = self._new[write.position].ref
                id, *sources = self._items.ids([ref, *(ref._replace(key=key) for key in keys)])
                yield Derived(write, id, sources)

    def mentioning(self, word: bytes) -> Iterator[Write]:
        return self.all()

    def fields(self, content: Content) -> Found:
        return self._items.fields(self._new[self._at]._replace(value=content))

    def text(self, content: Content) -> str:
        return self._items.text(self._new[self._at]._replace(value=content))

    def memory(self, write: Write) -> Memory:
        item = self._new[write.position]._replace(value=write.content)
        return as_memory(self._items.id(item.ref), self._items.text(item), as_mapping(item))

    def id_values(self, content: Content) -> list[Any]:
        return []

    def update(self, write: Write, content: Content) -> None:
        self.writes[write.position] = write._replace(content=content)
        self._found.pop(write.position, None)

    def flag(self, position: int, trigger: str) -> None:
        self.flags[position].add(trigger)


@lru_cache(maxsize=1024)
def _bare_node(tenant: str) -> Node:
    return read_node({"tenant": [("tenant", tenant)]}, "", "", "", "")


def _dropped(added: Added, found: Found, item: Item) -> dict[str, Any]:
    if not added.written:
        return {}
    return omitted_restrictions(records.PARSER.layout.find(added.written), found, item.value, _EVER)


def as_mapping(item: Item) -> dict[str, Any]:
    """Its address, options and value, as a review and a classifier get them."""
    key, tenant, namespace = item.ref
    address: dict[str, Any] = {"namespace": [*namespace], "key": key}
    if not namespace:
        address = {"id": key, "user_id": tenant}
    return {k: v for k, v in address.items() if v is not None} | {
        **item.options,
        "value": item.value,
    }


def from_record(record: Record) -> Item:
    """The item in what `Items.record` gave."""
    options = records.plain(record["item"], "item")
    namespace = tuple(options.pop("namespace", ()))
    key = options.pop("key" if namespace else "id")
    options.pop("user_id", None)
    return Item(Ref(key, record.get("tenant"), namespace), options.pop("value"), options)


def tenant_in_namespace(namespace: Sequence[str]) -> str | None:
    """As a file of items is read. Raises `InvalidInput` if the namespace leaves it in doubt."""
    found = langgraph.tenant_in_namespace(list(namespace))
    return read_name(found["tenant"][0][1]) if found else None
