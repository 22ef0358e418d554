"""Where a record keeps its fields.

Keys are compared folded, so `trustZone`, `Trust Zone` and `trust_zone` are one. The layout is
a tree from folded keys to fields; the Python reader and the Rust sieve walk the same tree.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from phase_memory import _kernels
from phase_memory.formats.json_text import parse_json
from phase_memory.model.errors import ConfigError, InvalidInput, choices
from phase_memory.model.limits import MAX_LINE_BYTES
from phase_memory.model.node import PHASES

Tree = dict[str, "str | Tree"]
Found = dict[str, list[tuple[str, Any]]]
"""For each field, the paths at which a record states it and the values there."""

POLICY_FIELDS = ("labels", "label", "trust_zone", "tenant", "user_id", "secret", "reauthorization")
TEXT_FIELDS = ("text", "content", "memory")
_LINEAGE_FIELDS = ("derived_from", "source_classes")
_RESTRICTIONS = POLICY_FIELDS + _LINEAGE_FIELDS
_OTHER_FIELDS = ("id", "kind", "score", "phase", "archived")
_TIMES = ("created_at", "updated_at", "expires_at")
_FIELDS = _RESTRICTIONS + TEXT_FIELDS + _OTHER_FIELDS + _TIMES
_SYNONYMS = {"tenant_id": "tenant", "is_secret": "secret", "reauthorisation": "reauthorization"}
_CONTAINERS = ("metadata", "policy")

# What the sieve does with a field. A number puts the value into the record's projection, from
# which Python reads its class; the last two name the only value that the sieve settles alone.
_SIEVE_ROLES: dict[str, str | int] = {
    **{field: slot for slot, field in enumerate(POLICY_FIELDS)},
    **{field: field for field in ("id", "kind", "score", "phase", "expires_at")},
    **dict.fromkeys(TEXT_FIELDS, "text"),
    **dict.fromkeys(_LINEAGE_FIELDS, "empty_list"),
    "archived": "false",
}
_IGNORED_IN_KEYS = re.compile(rb"[^0-9a-z\x80-\xff]|\xc2\xa0|\xe2\x80\x8b|\xef\xbb\xbf")


@lru_cache(maxsize=4096)
def fold(key: str) -> str:
    """A key without ASCII case, punctuation or spaces."""
    return _IGNORED_IN_KEYS.sub(b"", key.encode(errors="replace").lower()).decode()


class Layout:
    """The usual layout, plus `mapped`: pairs of a field and a dotted path, from `[fields]`."""

    def __init__(self, mapped: Iterable[tuple[str, str]] = ()) -> None:
        self.mapped = tuple(mapped)
        self.tree: Tree = {}
        self._sieves: dict[str, _kernels.active.Sieve] = {}
        # A mapped path replaces a field's usual place, but a restriction counts in both.
        moved = {field for field, _ in self.mapped} - set(_RESTRICTIONS)
        moved |= set(TEXT_FIELDS) if "text" in moved else set()
        nests = [[a] for a in _CONTAINERS] + [[a, b] for a in _CONTAINERS for b in _CONTAINERS]
        for key, field in ({field: field for field in _FIELDS} | _SYNONYMS).items():
            if field not in moved:
                for nest in [[], *nests] if field in _RESTRICTIONS else [[]]:
                    self._add(field, [*nest, key])
        for field, path in self.mapped:
            if field not in _FIELDS:
                raise ConfigError(f"[fields] has no key {field!r}; {choices(field, _FIELDS)}")
            if not isinstance(path, str) or not all(map(fold, path.split("."))):
                raise ConfigError(f'[fields] {field} must be a path, such as "metadata.tags"')
            self._add(field, path.split("."))

    def _add(self, field: str, path: list[str]) -> None:
        clash = f"[fields] {field} cannot be at {'.'.join(path)}, which holds another field"
        # Exports from tables flatten a path into one key, such as "metadata.labels".
        for keys in (path, ["".join(path)]):
            level = self.tree
            for key in keys[:-1]:
                below = level.setdefault(fold(key), {})
                if isinstance(below, str):
                    if below in _RESTRICTIONS:
                        raise ConfigError(clash)
                    below = level[fold(key)] = {}
                level = below
            held = level.get(fold(keys[-1]))
            if isinstance(held, dict) or (held in _RESTRICTIONS and field not in _RESTRICTIONS):
                raise ConfigError(clash)
            level[fold(keys[-1])] = field

    def find(self, record: Mapping[Any, Any]) -> Found:
        """Every field that `record` states. A null states nothing."""
        found: Found = {}
        _collect(record, self.tree, "", found)
        return found

    def sieve(self) -> "_kernels.active.Sieve":
        """The kernel that sorts records of this layout into classes."""
        backend = _kernels.backend()
        if backend not in self._sieves:
            roles = _roles(self.tree)
            self._sieves[backend] = _kernels.active.Sieve(roles, PHASES, MAX_LINE_BYTES)
        return self._sieves[backend]


@lru_cache(maxsize=64)
def layout_for(mapped: tuple[tuple[str, str], ...] = ()) -> Layout:
    return Layout(mapped)


def _collect(members: Mapping[Any, Any], tree: Tree, prefix: str, found: Found) -> None:
    for key, value in members.items():
        if value is None or not isinstance(key, str) or (below := tree.get(fold(key))) is None:
            continue
        if isinstance(below, str):
            found.setdefault(below, []).append((prefix + key, value))
        else:
            for container in _objects_in(value, prefix + key):
                _collect(container, below, f"{prefix}{key}.", found)


def _objects_in(value: Any, path: str) -> list[Mapping[Any, Any]]:
    """A container's objects, also where a database exported it as a string of JSON."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[{")):
        try:
            value = parse_json(value.encode(errors="replace"), path)
        except InvalidInput:
            problem = "looks like an object in a string but is not JSON; make it an object"
            raise InvalidInput(problem, field=path) from None
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, Mapping)]


def _roles(tree: Tree) -> dict[str, Any]:
    return {
        key: _roles(below) if isinstance(below, dict) else _SIEVE_ROLES[below]
        for key, below in tree.items()
        if isinstance(below, dict) or below in _SIEVE_ROLES
    }
