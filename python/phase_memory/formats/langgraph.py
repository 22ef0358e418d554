"""The items of a LangGraph store: a namespace, a key, and a value that can be anything."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from phase_memory.formats.fields import user_id_remedy
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.layout import (
    HINTS,
    RESTRICTIONS,
    TEXT_FIELDS,
    Found,
    Layout,
    Tree,
    layout_for,
)
from phase_memory.formats.plain import as_plain
from phase_memory.formats.values import read_field, read_list, read_name
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Record

# Alone, these are mostly keyed by user, as in `store.get(("users",), user_id)`.
_PERSONAL_PARTS = {"users", "user", "preferences", "profile"}
_GENERIC_PARTS = {"memories", "memory", "facts", *_PERSONAL_PARTS}

_READ_IN_VALUE = {*RESTRICTIONS, *HINTS, "expires_at"}
# These are read as the hints that they are. The labels of a value and of its content add up.
_RENAMED_IN_VALUE = {"archived": "deleted"}
_RENAMED_IN_CONTENT = {**_RENAMED_IN_VALUE, "expires_at": "ends_at", "labels": "label"}


def is_item(record: Record) -> bool:
    """One with an id and a text of its own has been made a node already, as in a store's export."""
    shaped = "namespace" in record and "key" in record and isinstance(record.get("value"), Mapping)
    return shaped and not ("id" in record and "text" in record)


def item_name(item: Record, key: str) -> str:
    """What the id of the item with this key, in the same namespace, is made from."""
    return dump_json([*_namespace(item), key]).decode()


def item_path(namespace: Sequence[str], key: str) -> str:
    """What people call an item, as in `memories.ann/tea`. No two items have the same."""
    parts = (re.sub("[%./]", lambda found: f"%{ord(found[0]):02X}", part) for part in namespace)
    return f"{'.'.join(parts)}/{key}" if namespace else key


def scrubbed_paths(
    places: Sequence[tuple[Sequence[str], str]], scrub: Callable[[list[str]], list[str]]
) -> list[str]:
    """Of namespaces and keys. Each part is scrubbed first, as escaping would disguise a value."""
    parts = [*{str(part) for namespace, key in places for part in (*namespace, key)}]
    clean = dict(zip(parts, scrub(parts), strict=True))
    return scrub([item_path([clean[str(p)] for p in space], clean[key]) for space, key in places])


def read_path(path: str) -> tuple[tuple[str, ...], str]:
    """The namespace and the key of the item that has this path, if it has a namespace."""
    namespace, slash, key = path.partition("/")
    return (tuple(map(unquote, namespace.split("."))), key) if slash else ((), path)


def item_fields(item: Record, found: Found, layout: Layout) -> Found:
    """Adds the restrictions in the item's value, and its namespace's tenant."""
    stands_beside_value = "tenant" in found or "user_id" in found
    found = value_fields(item, found, layout)
    # An owner key is for the records that have no other tenant, so it replaces no namespace.
    is_mapped = "tenant" in dict(layout.mapped) and not layout.tenant_keys
    if stands_beside_value or is_mapped:
        return found
    parts = _namespace(item)
    field = "tenant" if "tenant" in found else "user_id"
    if field not in found:
        return found | tenant_in_namespace(parts)
    path, stated = found[field][0]
    candidates = _candidates(parts)
    if candidates and read_field(read_name, stated, path) not in candidates:
        remedy = f'make them agree, or set [fields] tenant = "{path}" if the namespace names none'
        remedy += user_id_remedy(path)
        raise InvalidInput(f"disagrees with 'namespace'; {remedy}", field=path)
    return found


def value_fields(item: Record, found: Found, layout: Layout | None = None) -> Found:
    """Adds the restrictions in the item's value. Its other keys are its owner's, not our fields."""
    found = dict(found)
    usual = _value_layout(layout)
    for prefix, members in _objects(item["value"]):
        renamed = _RENAMED_IN_VALUE if prefix == "value" else _RENAMED_IN_CONTENT
        for name, stated in usual.find(members).items():
            if (field := renamed.get(name, name)) in _READ_IN_VALUE:
                places = [(f"{prefix}.{at}", value) for at, value in stated]
                found[field] = found.get(field, []) + places
    if layout and "user_id" in layout.not_tenant:
        users = found.pop("user_id", [])
        if beside_value := [(path, user) for path, user in users if not path.startswith("value.")]:
            found["user_id"] = beside_value
    # A namespace's tenant must not silently overrule a user that the namespace does not name.
    tenants = found.get("tenant", [])
    if "user_id" in found and all(path.startswith("namespace") for path, _ in tenants):
        names = ("", *_namespace(item))
        if others := [(path, user) for path, user in found["user_id"] if str(user) not in names]:
            found["tenant"] = tenants + others
    return found


def _value_layout(layout: Layout | None) -> Layout:
    ordinary = layout.ordinary if layout else ()
    return layout_for((("ordinary", ordinary),) if ordinary else ())


def value_tree(layout: Layout) -> Tree:
    """The keys that `value_fields` reads in a value, and in its `content`."""
    read = {*_READ_IN_VALUE, *_RENAMED_IN_CONTENT}
    tree = _value_layout(layout).tree
    return {key: below for key, below in tree.items() if isinstance(below, dict) or below in read}


def _objects(value: Record) -> list[tuple[str, Record]]:
    """The value and the objects under its `content`, where langmem keeps a schema's fields."""
    objects = [("value", value)]
    seen = {id(value)}  # a Python value can hold itself
    for path, members in objects:
        for inner in read_list(members.get("content")):
            if isinstance(inner, Mapping) and id(inner) not in seen:
                seen.add(id(inner))
                objects.append((f"{path}.content", inner))
    return objects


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
    return read_namespace(item["namespace"])


def read_namespace(parts: Any) -> list[str]:
    return [read_field(read_name, part, "namespace") for part in read_list(parts)]


def _candidates(parts: list[str]) -> list[str]:
    return [part for part in parts if part.lower() not in _GENERIC_PARTS]


def tenant_in_namespace(parts: list[str]) -> Found:
    """Namespaces are how LangGraph keeps users apart, so none is taken for shared lightly."""
    owners = _candidates(parts)
    if len(owners) == 1:
        return {"tenant": [("namespace", owners[0])]}
    if len(parts) > 1 or not _PERSONAL_PARTS.isdisjoint(map(str.lower, parts)):
        remedy = 'name its position in the config, as in [fields] tenant = "namespace.1"'
        raise InvalidInput(f"does not show which part is the tenant; {remedy}", field="namespace")
    return {}
