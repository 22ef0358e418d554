"""The items of a LangGraph store: a namespace, a key, and a value that can be anything."""

from collections.abc import Mapping
from typing import Any

from phase_memory.formats.json_text import dump_json
from phase_memory.formats.layout import RESTRICTIONS, TEXT_FIELDS, Found, Layout, layout_for
from phase_memory.formats.plain import as_plain
from phase_memory.formats.values import read_field, read_list, read_name
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Record

# Alone, these are mostly keyed by user, as in `store.get(("users",), user_id)`.
_PERSONAL_PARTS = {"users", "user", "preferences", "profile"}
_GENERIC_PARTS = {"memories", "memory", "facts", *_PERSONAL_PARTS}


def is_item(record: Record) -> bool:
    """One with an id and a text of its own has been made a node already, as in a store's export."""
    shaped = "namespace" in record and "key" in record and isinstance(record.get("value"), Mapping)
    return shaped and not ("id" in record and "text" in record)


def item_name(item: Record, key: str) -> str:
    """What the id of the item with this key, in the same namespace, is made from."""
    return dump_json([*_namespace(item), key]).decode()


def item_fields(item: Record, found: Found, layout: Layout) -> Found:
    """Adds the restrictions in the item's value and, failing one there, its namespace's tenant."""
    found = value_fields(item, found)
    if not found.keys() & {"tenant", "user_id"} and "tenant" not in dict(layout.mapped):
        found |= tenant_in_namespace(_namespace(item))
    return found


def value_fields(item: Record, found: Found) -> Found:
    """Adds the restrictions in the item's value. Its other keys are its owner's, not our fields."""
    found = dict(found)
    for field, stated in layout_for().find(item["value"]).items():
        if field in (*RESTRICTIONS, "expires_at"):
            found[field] = found.get(field, []) + [(f"value.{at}", value) for at, value in stated]
    return found


def item_as_node(item: Record) -> dict[str, Any]:
    """Its text is the value's `text`, `content` or `memory`, or else the whole value as JSON."""
    value = item["value"]
    for key in TEXT_FIELDS:
        if isinstance(value.get(key), str):
            rest = {name: member for name, member in value.items() if name != key}
            return {**item, "value": rest, "text": value[key]}
    rest = {name: member for name, member in item.items() if name != "value"}
    return rest | {"text": dump_json(as_plain(value)).decode()}


def _namespace(item: Record) -> list[str]:
    return [read_field(read_name, part, "namespace") for part in read_list(item["namespace"])]


def tenant_in_namespace(parts: list[str]) -> Found:
    """Namespaces are how LangGraph keeps users apart, so none is taken for shared lightly."""
    owners = [part for part in parts if part.lower() not in _GENERIC_PARTS]
    if len(owners) == 1:
        return {"tenant": [("namespace", owners[0])]}
    if len(parts) > 1 or not _PERSONAL_PARTS.isdisjoint(map(str.lower, parts)):
        remedy = 'name its position in the config, as in [fields] tenant = "namespace.1"'
        raise InvalidInput(f"does not show which part is the tenant; {remedy}", field="namespace")
    return {}
