"""A backend's items as nodes. Their data was not made for us, so only restrictions are read."""

from collections.abc import Sequence
from typing import Any

from phase_memory.digest import Key
from phase_memory.formats import langgraph
from phase_memory.formats.fields import read_node, read_text
from phase_memory.formats.layout import Found, Layout, layout_for
from phase_memory.formats.values import read_name, write_time
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Node, NodeClass
from phase_memory.ports import Item, MemoryBackend, Ref, adapter_name
from phase_memory.store import records

_UNREADABLE = "unreadable policy"
"""The zone of an item whose policy is invalid. No reader has it, so a change needs a review."""


class Items:
    def __init__(self, backend: MemoryBackend, layout: Layout, key: Key) -> None:
        self.backend, self.name = backend, adapter_name(backend)
        self._layout, self._key = layout, key
        self._as_record = getattr(backend, "as_record", None)

    def id(self, ref: Ref) -> str:
        """As in a file of these items."""
        if not ref.namespace:
            return ref.key
        return self._key.opaque_id(langgraph.item_name({"namespace": ref.namespace}, ref.key))

    def fetch(self, ref: Ref) -> Item | None:
        return next(iter(self.backend.get([ref])), None)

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

    def node(self, item: Item) -> Node:
        """It has no id, as most reads need none, and it names its sources by their keys."""
        found = self.fields(item)
        found.pop("score", None)
        return read_node(found, "", "", "", "")

    def record(self, item: Item) -> dict[str, Any]:
        """The form in which the ledger keeps an item, and from which an action's id is made."""
        kept = records.plain(_kept(item), "item")
        item = item._replace(value=kept["value"])
        node = self.node(item)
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

    def present_record(self, item: Item) -> dict[str, Any]:
        """As `record`, also for an item that cannot be read."""
        try:
            return self.record(item)
        except InvalidInput:
            text = repr(item.value)
        stated = NodeClass(trust_zone=_UNREADABLE, tenant=item.ref.tenant).to_dict()
        kept = records.plain(_kept(item) | {"value": text}, "item")
        record = {"id": self.id(item.ref), "text": text, "item": kept}
        return record | {field: value for field, value in stated.items() if value}


def _kept(item: Item) -> dict[str, Any]:
    key, tenant, namespace = item.ref
    address = {"namespace": namespace, "key": key} if namespace else {"id": key, "user_id": tenant}
    return {k: v for k, v in address.items() if v is not None} | {
        **item.options,
        "value": item.value,
    }


def from_record(record: dict[str, Any]) -> Item:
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
