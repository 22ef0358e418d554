"""The episodes, entities and facts of Zep and Graphiti as ordinary records."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from phase_memory.formats.layout import Layout
from phase_memory.formats.plain import Unreadable
from phase_memory.formats.shapes import has_text, is_record
from phase_memory.formats.values import read_list
from phase_memory.model.node import Record

_ID_KEYS = ("uuid", "uuid_")  # Zep's SDK writes the second
_TEXT_KEYS = {"fact": "fact", "episode": "content"}
_SOURCE_KEYS = ("source_node_uuid", "target_node_uuid", "episodes")


def uuid_of(record: Any) -> str | None:
    ids = map(record.get, _ID_KEYS) if isinstance(record, Mapping) else ()
    return next((id for id in ids if isinstance(id, str)), None)


def is_export(records: Sequence[Any], layout: Layout) -> bool:
    """Whether there is a fact or an entity among them that cannot be read as it is."""
    if not records or not uuid_of(records[0]):
        return False
    others = (each for each in records if _kind(each) in ("fact", "entity"))
    return not all(is_record(each, layout) for each in others)


def _kind(record: Any) -> str | None:
    if not uuid_of(record) or isinstance(record, Unreadable):
        return None
    if "fact" in record:
        return "fact"
    if "content" in record:
        return "episode"
    return "entity" if "name" in record and "summary" in record else None


def as_records(records: Sequence[Any], layout: Layout) -> list[Any]:
    """A fact derives from those of its entities and episodes that are among the records."""
    present = {*map(uuid_of, records)}
    stated_in: dict[str, list[str | None]] = {}
    for episode in filter(_kind, records):
        for fact in _names(episode.get("entity_edges")):
            stated_in.setdefault(fact, []).append(uuid_of(episode))

    def as_record(record: Record, kind: str) -> dict[str, Any]:
        id = uuid_of(record) or ""
        named = [name for key in _SOURCE_KEYS for name in _names(record.get(key))]
        sources = [each for each in (*named, *stated_in.get(id, ())) if each in present]
        made = {layout.key_for("id"): id, "kind": kind, **record}
        if "id" in record:  # facts refer to the uuid
            made |= {"original_id": record["id"], "id": id}
        if sources:
            own = read_list(record.get("derived_from") or [])
            made["derived_from"] = [*own, *dict.fromkeys(sources)]
        if kind == "entity" and "labels" in made:
            made["entity_types"] = made.pop("labels")
        if not has_text(record, layout):
            text = _summary(made) if kind == "entity" else made.pop(_TEXT_KEYS[kind])
            made[layout.key_for("text")] = text
        return _with_tenant(made, layout)

    return [as_record(each, kind) if (kind := _kind(each)) else each for each in records]


def _names(value: Any) -> list[str]:
    """A table has a list of them in one cell."""
    names = [each for each in read_list(value) if isinstance(each, str)]
    return [*names, *re.findall(r"[\w-]+", value)] if isinstance(value, str) else names


def _summary(entity: dict[str, Any]) -> str:
    return ": ".join(str(part) for part in (entity["name"], entity.pop("summary", None)) if part)


def _with_tenant(record: dict[str, Any], layout: Layout) -> dict[str, Any]:
    """Graphiti's default group is the empty one, which is no tenant."""
    is_settled = "group_id" in layout.not_tenant or layout.key_for("tenant") != "tenant"
    if is_settled or record.get("group_id") in (None, "") or record.get("user_id"):
        return record
    return record | {"tenant": record.get("tenant") or record["group_id"]}
