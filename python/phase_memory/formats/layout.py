"""Where a record keeps its fields.

Keys are compared folded, so `trustZone`, `Trust Zone` and `trust_zone` are one. The layout is
a tree from folded keys to fields; the Python reader and the fast path walk the same tree.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import lru_cache
from string import digits
from typing import Any

from phase_memory.formats.json_text import parse_with_halves
from phase_memory.model.cached import Memo
from phase_memory.model.errors import ConfigError, InvalidInput, choices

Tree = dict[str, "str | Tree"]
Found = dict[str, list[tuple[str, Any]]]
"""For each field, the paths at which a record states it and the values there."""

POLICY_FIELDS = ("labels", "label", "trust_zone", "tenant", "user_id", "secret", "reauthorization")
TEXT_FIELDS = ("text", "content", "memory")
LINEAGE_FIELDS = ("derived_from", "source_classes")
RESTRICTIONS = (*POLICY_FIELDS, *LINEAGE_FIELDS, "one_source")
_OTHER_FIELDS = ("id", "kind", "score", "phase", "archived")
_TIMES = ("created_at", "updated_at", "expires_at")
_FIELDS = POLICY_FIELDS + LINEAGE_FIELDS + TEXT_FIELDS + _OTHER_FIELDS + _TIMES
_KEY_LISTS = ("not_tenant", "ordinary", "records")
"""The entries of `[fields]` that may be lists, and map no field."""
_MAPPABLE = (*_FIELDS, "tags", *_KEY_LISTS)
_DERIVED_KEYS = ("hash", "embedding", "embeddings", "vector", "textlemmatized")
SHAPES = {
    "target": ("source",),
    "relationType": ("from", "to"),
    "observations": ("name",),
    "entityType": ("name",),
    "nodes": (),
}
"""Keys that can make a record an edge, an entity or a graph, and the others that this takes."""
_SYNONYMS = {
    "tenant_id": "tenant",
    "is_secret": "secret",
    "reauthorisation": "reauthorization",
    "expiration_date": "expires_at",
    # As tables flatten a list: "labels.0", "derived_from[1]". The sign stands for any number.
    "labels#": "label",
    "derived_from#": "one_source",
    **dict.fromkeys(SHAPES, "shape"),
}
_CONTAINERS = ("metadata", "policy")

OWNER_KEYS = (
    *("owner", "owner_id", "owned_by", "user", "user_name", "user_uuid", "tenant_name"),
    *("customer", "customer_id", "client_id", "account_id", "company_id"),
    *("org", "org_id", "organization", "organization_id", "organisation", "organisation_id"),
    *("group_id", "team_id", "workspace_id"),
)
"""Keys that may name a tenant. Each is a field of its own."""
STATE_FIELDS = ("status", "deleted", "active")
HINTS = {
    "tags": ("tags", "tag", "tags#"),
    "ends_at": (
        *("expires_at", "expire_at", "expired_at", "expires_on", "expires", "expire_time"),
        *("expiry", "expiry_date", "expiry_time", "forget_after"),
        *("expiration", "expiration_date", "expiration_time"),
        *("invalid_at", "invalidated_at", "valid_until", "valid_to", "valid_through"),
    ),
    "status": ("status", "state"),
    "deleted": (
        *("archived", "is_archived", "archived_at", "archived_on", "expired", "is_expired"),
        *("deleted", "is_deleted", "deleted_at", "deleted_on", "delete_time", "soft_deleted"),
        *("removed", "is_removed", "removed_at", "discarded_at", "trashed", "trashed_at"),
        *("invalidated", "forgotten", "is_forgotten", "tombstone"),
    ),
    "active": ("active", "is_active"),
    **{key: (key,) for key in OWNER_KEYS},
}
"""The keys under which other systems restrict a record, by field.

They count wherever restrictions do. Since they are also ordinary words, no value of theirs is an
error, and they give way to any other field.
"""

_NOT_TENANT_KEYS = (*OWNER_KEYS, "user_id", "folder")
_ORDINARY_KEYS = [
    key
    for field in ("ends_at", *STATE_FIELDS)
    for key in HINTS[field]
    if key not in _FIELDS and key not in _SYNONYMS
]

_DIGITS = frozenset(digits)
_ENCODED_OBJECT = re.compile(r'[\s"\\[]*\{')
_IGNORED_IN_KEYS = re.compile(rb"[^0-9a-z\x80-\xff]|\xc2\xa0|\xe2\x80\x8b|\xef\xbb\xbf")


def _fold(key: str) -> str:
    return _IGNORED_IN_KEYS.sub(b"", key.encode(errors="replace").lower()).decode()


fold: Callable[[str], str] = Memo(_fold).__getitem__
"""A key without ASCII case, punctuation or spaces."""


def is_derived_key(key: str) -> bool:
    """Whether a key's value is computed from the text, and so gives away what is scrubbed."""
    return fold(key) in _DERIVED_KEYS


class Layout:
    """The usual layout, plus `options`: the entries of `[fields]`."""

    def __init__(self, options: Iterable[tuple[str, str]] = ()) -> None:
        self.options = tuple(options)
        self.mapped = tuple(pair for pair in self.options if pair[0] not in _KEY_LISTS)
        """Pairs of a field and a dotted path."""
        self.not_tenant = _named_keys(self.options, "not_tenant", _NOT_TENANT_KEYS)
        self.tenant_keys = _named_keys(self.options, "tenant", OWNER_KEYS)
        self.ordinary = tuple(_named_keys(self.options, "ordinary", _ORDINARY_KEYS))
        self.records = tuple(path for name, path in self.options if name == "records")
        """Where a file of an unknown shape keeps its records."""
        self.tree: Tree = {}
        # A mapped path replaces a field's usual place, but a restriction counts in both.
        moved = {field for field, _ in self.mapped} - set(RESTRICTIONS)
        moved |= set(TEXT_FIELDS) if "text" in moved else set()
        # Restrictions count in the usual containers, and wherever a mapped field stands.
        paths = [path.split(".") for _, path in self.mapped]
        outer = [[name] for name in _CONTAINERS]
        outer += [path[:length] for path in paths for length in range(1, len(path))]
        nests = outer + [[*nest, name] for nest in outer for name in _CONTAINERS]
        through = {fold(path[0]) for path in paths if len(path) > 1}
        for key, field in ({field: field for field in _FIELDS} | _SYNONYMS).items():
            if field in RESTRICTIONS or not (field in moved or fold(key) in through):
                for nest in [[], *nests] if field in RESTRICTIONS else [[]]:
                    self._add(field, [*nest, key], "#" * key.endswith("#"))
        for field, path in self.mapped:
            self._add(field, path.split("."))
        hints = {
            fold(key) + "#" * key.endswith("#"): field
            for field, keys in HINTS.items()
            for key in keys
            if field not in self.not_tenant and key not in self.ordinary
        }
        for nest in [[], *nests]:
            self._add_hints(hints, [*map(fold, nest)])
        # A field that was moved has left its usual key, which is then no hint either.
        for field in moved:
            if self.tree.get(fold(field)) in ("ends_at", "deleted"):
                del self.tree[fold(field)]

    def _add_hints(self, hints: dict[str, str], nest: list[str]) -> None:
        level: Any = self.tree
        for key in nest:
            level = level[key]
        flattened = "".join(nest)
        for key, field in hints.items():
            level.setdefault(key, field)
            self.tree.setdefault(flattened + key, field)

    def _add(self, field: str, path: list[str], sign: str = "") -> None:
        clash = f"[fields] {field} cannot be at {'.'.join(path)}, which holds another field"
        # Exports from tables flatten a path into one key, such as "metadata.labels".
        for keys in (path, ["".join(path)]):
            level = self.tree
            for key in keys[:-1]:
                below = level.setdefault(fold(key), {})
                if isinstance(below, str):
                    raise ConfigError(clash)
                level = below
            held = level.get(last := fold(keys[-1]) + sign)
            if isinstance(held, dict) or (held in RESTRICTIONS and field not in RESTRICTIONS):
                raise ConfigError(clash)
            level[last] = field

    def key_for(self, field: str) -> str:
        """A key under which a record that we make can state `field`."""
        return dict(self.mapped).get(field, field)

    def find(self, record: Mapping[Any, Any]) -> Found:
        """Every field that `record` states. A null states nothing."""
        found: Found = {}
        _collect(record, self.tree, "", found)
        return found


def _named_keys(options: Iterable[tuple[str, str]], option: str, keys: Iterable[str]) -> list[str]:
    """Those of `keys` in which the paths of this option end."""
    ends = {fold(path.split(".")[-1]) for name, path in options if name == option}
    return [key for key in keys if fold(key) in ends]


def layout_for(options: tuple[tuple[str, Any], ...] = ()) -> Layout:
    pairs = []
    for field, stated in options:
        is_list = field in _KEY_LISTS and isinstance(stated, list | tuple)
        pairs += [(field, path) for path in (stated if is_list else [stated])]
    for field, path in pairs:
        if field not in _MAPPABLE:
            raise ConfigError(f"[fields] has no key {field!r}; {choices(field, _MAPPABLE)}")
        if field == "records" and isinstance(path, str) and all(path.split(".")):
            continue
        if not isinstance(path, str) or not all(map(fold, path.split("."))):
            raise ConfigError(f'[fields] {field} must be a path, such as "metadata.tags"')
        if any(map(is_derived_key, path.split("."))):
            raise ConfigError(f"[fields] {field} cannot be at {path}, which may be blanked")
        if field == "not_tenant" and not _named_keys([(field, path)], field, _NOT_TENANT_KEYS):
            problem = f"[fields] not_tenant has {path!r}, which is never taken for a tenant"
            raise ConfigError(f"{problem}; {choices(path, _NOT_TENANT_KEYS)}")
        if field == "ordinary" and not _named_keys([(field, path)], field, _ORDINARY_KEYS):
            problem = f"[fields] ordinary has {path!r}, which is not one of the keys it is for"
            raise ConfigError(f"{problem}; {choices(path, _ORDINARY_KEYS)}")
    return _shared_layout(tuple(pairs))


_shared_layout = lru_cache(maxsize=64)(Layout)


def _collect(members: Mapping[Any, Any], tree: Tree, prefix: str, found: Found) -> None:
    for key, value in members.items():
        if type(key) is not str and isinstance(key, Enum):
            key = key.value
        if value is None or not isinstance(key, str):
            continue
        below = tree.get(folded := fold(key))
        if below is None and folded[-1:] in _DIGITS:
            below = tree.get(folded.rstrip(digits) + "#")
        if isinstance(below, str):
            found.setdefault(below, []).append((prefix + key, value))
        elif below is not None:
            for container in _objects_in(value, prefix + key):
                _collect(container, below, f"{prefix}{key}.", found)


def _objects_in(value: Any, path: str) -> list[Mapping[Any, Any]]:
    """A container's objects, also where a database exported it as a string of JSON.

    A list may hold objects or `{"key", "value"}` pairs, and has its positions for keys as well,
    as in the path "namespace.1".
    """
    while isinstance(value, str) and _ENCODED_OBJECT.match(value):
        try:
            mended, original = parse_with_halves(value.encode(errors="replace"), path)
            value = mended if original is None else original
        except InvalidInput:
            problem = "looks like an object in a string but is not JSON; make it an object"
            raise InvalidInput(problem, field=path) from None
    if not isinstance(value, list | tuple):
        return [value] if isinstance(value, Mapping) else []
    objects = [item for item in value if isinstance(item, Mapping)]
    tags = [{fold(str(key)): member for key, member in item.items()} for item in objects]
    pairs = [
        {str(tag.get("key") or tag.get("name")): tag["value"]} for tag in tags if "value" in tag
    ]
    return [*objects, *pairs, {str(at): item for at, item in enumerate(value)}]
