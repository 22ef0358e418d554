"""A memory before and after an action, field by field and word by word."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from phase_memory.changes.diffs import DEFAULTS, without_repeats
from phase_memory.formats.json_text import dump_json
from phase_memory.policy.release import REDACTED

Pieces = list[tuple[str, bool]]
"""The runs of a text, each with whether it differs from the other side."""

_MOST_WORDS = 1000  # comparing takes quadratic time
_BLANKED = ("text", "labels", "trust_zone", "metadata")
_OFTEN_EMPTY = ("labels", "tags", "metadata", "item.options", "mentions")


class Field(NamedTuple):
    name: str
    before: Pieces | None
    after: Pieces | None

    @property
    def size(self) -> int:
        return sum(len(text) for text, _ in (*(self.before or ()), *(self.after or ())))


class Diff(NamedTuple):
    name: str
    withheld: list[str]
    """Why its content is not shown."""
    fate: str
    """`removed`, `added` or `changed`."""
    text: Field | None
    fields: list[Field]
    """The others that change. Of a memory that is added or deleted, all of them."""
    may_differ: bool
    """Whether there are scrubbed values, which look alike even where they change."""

    @property
    def size(self) -> int:
        return sum(each.size + len(each.name) for each in (self.text, *self.fields) if each)


def diff(change: Mapping[str, Any]) -> Diff:
    sides = change["before"], change["after"]
    withheld: list[str] = next((s["reasons"] for s in sides if s and _is_withheld(s)), [])
    old, new = (fields_of(side) for side in sides)
    compared = {name: _field(name, old.get(name), new.get(name)) for name in old | new}
    text = compared.pop("text", None)
    changed = [each for each in compared.values() if each.before != each.after]
    has_hidden = all(any(REDACTED[:-1] in value for value in side.values()) for side in (old, new))
    fate = "changed" if all(sides) else "removed" if change["before"] else "added"
    return Diff(change["id"], withheld, fate, text, changed, has_hidden)


def fields_of(record: Mapping[str, Any] | None) -> dict[str, str]:
    """Each value as text, under its path, without those that the page states elsewhere."""
    if record and _is_withheld(record):
        record = record.get("changed")
    flat: dict[str, str] = {}
    for name, value in without_repeats(record or {}).items():
        if name not in ("id", "tenant") and (name, value) not in DEFAULTS.items():
            flat |= _flatten(_key(name), value)
    return {path: value for path, value in flat.items() if not _says_nothing(path, value, flat)}


def _says_nothing(path: str, value: str, flat: Mapping[str, str]) -> bool:
    """Only under short, ordinary names, since a key can hold an instruction too."""
    if value in ("[]", "{}"):
        return path in _OFTEN_EMPTY
    # A backend's item has its text once more, within the value that it was taken from.
    return value == flat.get("text") and bool(re.fullmatch(r"item\.value\.\w{1,16}", path))


def _flatten(path: str, value: Any) -> dict[str, str]:
    if value and isinstance(value, dict):
        members = (_flatten(f"{path}.{_key(key)}", each) for key, each in value.items())
        return {at: text for member in members for at, text in member.items()}
    if value and isinstance(value, list) and all(isinstance(each, str) for each in value):
        return {path: ", ".join(map(_key, value))}
    return {path: value if isinstance(value, str) else dump_json(value).decode()}


def _key(name: str) -> str:
    """Quoted where it could pass for two, and so hide another."""
    return name if re.fullmatch(r"[\w:/-]+", name) else dump_json(name).decode()


def _is_withheld(record: Mapping[str, Any]) -> bool:
    """Strict, so that no memory can hide a field from its reviewer by posing as withheld."""
    return (
        record.keys() - {"changed"} == {"id", "kind", "reasons", *_BLANKED}
        and all(record[name] == REDACTED for name in _BLANKED)
        and isinstance(record.get("changed", {}), dict)
        and isinstance(record["reasons"], list)
        and all(isinstance(each, str) for each in record["reasons"])
    )


def _field(name: str, before: str | None, after: str | None) -> Field:
    old, new = (re.findall(r"\s+|\S+", side or "") for side in (before, after))
    if not old or not new or before == after or len(old) + len(new) > 4 * _MOST_WORDS:
        return Field(name, *(None if s is None else [(s, False)] for s in (before, after)))
    runs = SequenceMatcher(str.isspace, old, new).get_opcodes()
    return Field(
        name,
        [("".join(old[a:b]), tag != "equal") for tag, a, b, _, _ in runs if a < b],
        [("".join(new[a:b]), tag != "equal") for tag, _, _, a, b in runs if a < b],
    )
