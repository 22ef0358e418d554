"""A change as the lines of a diff. A reviewer must see all that a model could read in it."""

from difflib import unified_diff
from typing import Any

from phase_memory.formats.json_text import dump_json
from phase_memory.formats.langgraph import item_path
from phase_memory.model.node import DEFAULT_PHASE, DEFAULT_ZONE, Record

DEFAULTS = {"phase": DEFAULT_PHASE, "trust_zone": DEFAULT_ZONE}


def without_repeats(record: Record) -> Record:
    """A backend's item without the defaults that we gave it, and without what it says twice.

    Any memory can have a field called `item`, so a part is left out only if it is shown elsewhere.
    """
    if not isinstance(item := record.get("item"), dict) or "value" not in item:
        return record
    shown = {"id": record.get("id"), "user_id": record.get("tenant")}
    shown["value"] = {"text": record.get("text")}
    match item:
        case {"namespace": [*namespace], "key": str(key)}:
            is_text = all(isinstance(part, str) for part in namespace)
            if is_text and item_path(namespace, key) == record.get("id"):
                shown |= {"namespace": namespace, "key": key}
    rest = {name: value for name, value in item.items() if (name, value) not in shown.items()}
    own = {name: value for name, value in record.items() if (name, value) not in DEFAULTS.items()}
    del own["item"]
    return own | {"item": rest} if rest else own


def as_lines(id: str, before: Record | None, after: Record | None) -> list[str]:
    was, becomes = (
        f"{id} ({'before' if before else 'new'})",
        f"{id} ({'after' if after else 'deleted'})",
    )
    old, new = _lines(before), _lines(after)
    lines = list(unified_diff(old, new, was, becomes, n=len(old) + len(new), lineterm=""))
    return [line for line in lines if not line.startswith("@@")] or [f"=== {id}: no visible change"]


def _lines(record: Record | None) -> list[str]:
    """A field a line, as JSON, so that no text can pass for a line of the diff."""
    flat: dict[tuple[str, ...], Any] = {}
    for name, value in without_repeats(record or {}).items():
        members = value.items() if isinstance(value, dict) and value else [(None, value)]
        flat |= {(name,) if key is None else (name, key): item for key, item in members}
    return [
        f"{'.'.join(map(_key, path))}: {dump_json(value).decode()}"
        for path, value in sorted(flat.items())
    ]


def _key(name: str) -> str:
    return name if name.isidentifier() else dump_json(name).decode()
