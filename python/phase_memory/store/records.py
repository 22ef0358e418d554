"""The form in which records are stored: as given, but readable without any `[fields]`.

Otherwise taking a mapping out of the config would lift the restrictions that it had found.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from phase_memory.formats import fields, langgraph, mcp
from phase_memory.formats.fields import (
    read_archived,
    read_class,
    read_expiry,
    read_sources,
    read_tags,
)
from phase_memory.formats.json_text import dump_json, parse_json
from phase_memory.formats.layout import (
    HINTS,
    LINEAGE_FIELDS,
    POLICY_FIELDS,
    STATE_FIELDS,
    TEXT_FIELDS,
    Found,
    Layout,
    layout_for,
)
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.plain import copy_records
from phase_memory.formats.values import read_list, write_time
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_LINE_BYTES
from phase_memory.model.node import Edge, Node, Record, Source

_SPELLINGS = {
    "text": TEXT_FIELDS,
    "labels": ("labels", "label"),
    "tenant": ("tenant", "user_id"),
    "derived_from": ("derived_from", "one_source"),
}
_UNSCRUBBED = ("id", *POLICY_FIELDS, *LINEAGE_FIELDS)

PARSER = RecordParser(layout_for(), list)
"""For stored records, which all have their ids."""


def plain(record: Any, place: str) -> dict[str, Any]:
    """A copy made of JSON values alone."""
    if not isinstance(record, Mapping):
        raise InvalidInput(f"must be a mapping, not {type(record).__name__}", place)
    copy: dict[str, Any] = parse_json(dump_json(copy_records([record], lambda _: place)[0]), place)
    return copy


def check_size(body: bytes) -> bytes:
    if len(body) > MAX_LINE_BYTES:
        raise InvalidInput(
            f"a record is over {MAX_LINE_BYTES >> 20} MiB, which is the limit; split it"
        )
    return body


def read_node(record: Record) -> Node:
    if not isinstance(node := PARSER.read(record, 0), Node):
        raise InvalidInput("is missing; a node needs its text", field="text")
    return node


def text_of(record: Record) -> str:
    text: str = PARSER.as_node(record)["text"]
    return text


def stored_node(record: dict[str, Any], id: str, tenant: str, layout: Layout) -> dict[str, Any]:
    found = layout.find(record)
    has_text = not found.keys().isdisjoint(TEXT_FIELDS)
    if (layout.mapped or not has_text) and langgraph.is_item(record):
        found = langgraph.item_fields(record, found, layout)
        record = record if has_text else langgraph.item_as_node(record)
    elif not has_text and not mcp.is_entity(record):
        record = dict(PARSER.as_node(record))
    elif not has_text:
        entity, record = record, mcp.entity_as_node(record)
        # The text has an observation a line, so it cannot tell where those of several lines end.
        if "\\n" in dump_json([entity["name"], entity.get("observations")]).decode():
            record["observations"] = entity.get("observations")
    record = settled(record, tenant, layout, found)
    if (stated := record.get("id")) is not None and str(stated) != id:
        record["original_id"] = stated
    return record if str(stated) == id else {"id": id, **record} | {"id": id}


def stored_edge(record: dict[str, Any], edge: Edge, tenant: str, layout: Layout) -> dict[str, Any]:
    if mcp.is_relation(record):
        names = {"from": record["from"], "to": record["to"]}
        record = mcp.relation_as_edge(record) | {"source": edge.source, "target": edge.target}
        record |= names
    return settled(record, tenant, layout)


def settled(
    record: dict[str, Any], tenant: str, layout: Layout, found: Found | None = None
) -> dict[str, Any]:
    """With all that was found in it stated where the usual layout looks, and with its tenant."""
    found, record = layout.find(record) if found is None else found, dict(record)
    for field, _ in layout.mapped:
        if field in found and field != "tags":
            if record.get(field) not in (None, found[field][0][1]):
                record[f"original_{field}"] = record[field]
            record[field] = found[field][0][1]
    if (usual := PARSER.layout.find(record)) != found:
        meant, read = read_class(found).to_dict(), read_class(usual).to_dict()
        missed = {f: value for f, value in meant.items() if f not in HINTS and value != read[f]}
        missed |= {f: found[f][0][1] for f in LINEAGE_FIELDS if f in found.keys() - usual}
        record = restate(record, missed, PARSER.layout) if missed else record
        record = _with_hints_of(found, record)
        if (sources := read_sources(found)) != read_sources(PARSER.layout.find(record)):
            record = with_sources(record, sources, PARSER.layout)
    if tenant and "tenant" not in found and "user_id" not in found:
        record["tenant"] = tenant
    return record


def _with_hints_of(found: Found, record: dict[str, Any]) -> dict[str, Any]:
    """With the owners, tags, expiry and archiving in `found` that the record does not show."""
    if found.keys().isdisjoint((*HINTS, "expires_at")):
        return record
    usual = PARSER.layout.find(record)
    meant, read = read_class(found), read_class(usual)
    missed: dict[str, Any] = {} if read.tenant else dict(set(meant.owners) - set(read.owners))
    if tags := meant.tags - read_tags(usual) - read.labels:
        missed["tags"] = [*read_list(record.get("tags") or []), *sorted(tags)]
    if fields.is_retired(found) and not read_archived(usual):
        missed["archived"] = True
    if (expiry := read_expiry(found)) and expiry != read_expiry(usual):
        own = [path for path, _ in usual.get("expires_at", ())]  # which would disagree
        record = {key: value for key, value in record.items() if key not in own}
        missed["expires_at"] = write_time(expiry)
    return record | dict(sorted(missed.items()))


def with_sources(record: Record, sources: Sequence[Source], layout: Layout) -> dict[str, Any]:
    named = {each.id or f"unnamed:{at}": each.saved for at, each in enumerate(sources)}
    saved = {id: [each.to_dict() for each in classes] for id, classes in named.items() if classes}
    return restate(record, {"derived_from": [*named], "source_classes": saved or None}, layout)


def restate(record: Record, changes: Mapping[str, Any], layout: Layout) -> dict[str, Any]:
    """A copy with these fields, and no other statement of them left to disagree. None removes."""
    result = plain(record, "node")
    for field, value in changes.items():
        for each in {layout, PARSER.layout}:
            found = each.find(result)
            for name in _SPELLINGS.get(field, (field,)):
                for path, _ in found.get(name, ()):
                    if path != field:
                        _remove(result, path)
        if value is None:
            result.pop(field, None)
        else:
            result[field] = value
    return result


def edited(record: Record, changes: Record, layout: Layout) -> dict[str, Any]:
    """With these keys replaced. A restriction that the changes do not state is kept, wherever it
    stood: new `metadata` does not drop the labels that were under the old."""
    found = layout.find(changes) | PARSER.layout.find(changes)
    named = {*found, *(name for name, value in changes.items() if value is None)}
    # One hint replaces no other: a new `status` leaves `state` alone.
    stated = named - (HINTS.keys() - {"tags"})
    record = _without_overruled_hints(record, named)
    result = restate(record, dict.fromkeys(stated - changes.keys()), layout)
    result = restate(result, {k: v for k, v in changes.items() if k in stated}, layout)
    result = {
        k: v for k, v in (result | dict(changes)).items() if v is not None or k not in changes
    }
    before, after = PARSER.layout.find(record), PARSER.layout.find(result)
    replaced = {name for field in stated for name in _SPELLINGS.get(field, (field,))}
    lost = [f for f in _UNSCRUBBED if f in before and f not in after and f not in replaced]
    result |= {field: before[field][0][1] for field in lost}
    # The hints in a container that was replaced are kept too, unless the changes have their own.
    inner = {
        field: [(path, value) for path, value in places if path not in changes]
        for field, places in before.items()
        if field in HINTS and field not in named and places != after.get(field)
    }
    return _with_hints_of(inner, result) if inner else result


def _without_overruled_hints(record: Record, named: set[str]) -> dict[str, Any]:
    """An edit of `expires_at` or `archived` would have no effect while a hint says otherwise."""
    result = plain(record, "node")
    for field, places in PARSER.layout.find(record).items():
        for path, value in places:
            ends = field == "ends_at" and "expires_at" in named and fields.as_time(value)
            archives = field in STATE_FIELDS and "archived" in named
            if ends or (archives and fields.retires(field, value)):
                _remove(result, path)
    return result


def _remove(value: Any, path: str) -> None:
    for members in value if isinstance(value, list) else [value]:
        if isinstance(members, dict):
            members.pop(path, None)
            for key in members:
                if path.startswith(f"{key}."):
                    _remove(members[key], path[len(key) + 1 :])
