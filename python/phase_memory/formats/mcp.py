"""The records of the MCP memory server: entities and relations, which have names for ids."""

import re
from collections.abc import Mapping
from typing import Any

from phase_memory.formats.fields import text_of_parts
from phase_memory.formats.layout import TEXT_FIELDS
from phase_memory.formats.values import read_field, read_list, read_string
from phase_memory.model.node import Record

KNOWN_TYPE = re.compile(rb'"type"\s*:\s*"(entity|relation)"')

ENTITY_PREFIX, OBSERVATION_PREFIX = "entity-", "observation-"
NAMED_PREFIXES = (ENTITY_PREFIX, OBSERVATION_PREFIX)
"""Of the ids that our MCP server gives to nodes whose first line is an entity's name."""


def has_known_type(record: Any) -> bool:
    return isinstance(record, Mapping) and record.get("type") in ("entity", "relation")


def is_foreign(record: Any) -> bool:
    """Whether it has a `type` that the reference server passes over."""
    return isinstance(record, Mapping) and "type" in record and not has_known_type(record)


def is_marker(record: Record) -> bool:
    """Forks of the server start their files with a line such as `{"type": "_aim"}`."""
    return str(record["type"]).startswith("_")


def is_entity(record: Record) -> bool:
    marks = (record.get("observations"), record.get("entityType"))
    return "name" in record and marks != (None, None)


def names_of(id: str, record: Record) -> list[str]:
    """What a relation may call this stored node. Nothing, unless it is an entity."""
    # Its id is a digest of its name, or is from our MCP server, unless it came with a text.
    if "name" in record and (id.startswith(("id:", ENTITY_PREFIX)) or is_entity(record)):
        return [str(record[each]) for each in ("name", "original_id") if each in record]
    return []


def is_relation(record: Record) -> bool:
    return "from" in record and ("relationType" in record or record.get("type") == "relation")


def entity_as_node(entity: Record) -> dict[str, Any]:
    """One node for the entity: its name, then each observation on a line of its own."""
    name = read_field(read_string, entity["name"], "name")
    text = "\n- ".join([name, *observations_of(entity)])
    node = _rename({**entity, "observations": text}, entityType="kind", observations="text")
    # Forks of the server keep a time or a version beside each observation's text.
    details = [
        {key: value for key, value in each.items() if key not in TEXT_FIELDS}
        for each in read_list(entity.get("observations"))
        if isinstance(each, Mapping)
    ]
    return node | {"observation_details": details} if any(details) else node


def observations_of(entity: Record) -> list[str]:
    return read_field(_strings, entity.get("observations"), "observations")


def relation_as_edge(relation: Record) -> dict[str, Any]:
    return _rename(relation, relationType="kind", **{"from": "source", "to": "target"})


def _strings(value: Any) -> list[str]:
    return [read_string(_observed(item)) for item in read_list(value) if item is not None]


def _observed(item: Any) -> Any:
    has_text = isinstance(item, Mapping) and any(key in item for key in TEXT_FIELDS)
    return text_of_parts(item) if has_text else item


def _rename(record: Record, **names: str) -> dict[str, Any]:
    renamed = {new: record[old] for old, new in names.items() if old in record}
    return {k: v for k, v in record.items() if k not in names and k != "type"} | renamed
