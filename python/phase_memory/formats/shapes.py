"""Telling a record from what holds records, and the config lines that would read either."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from phase_memory.formats import langgraph, mcp
from phase_memory.formats.fields import CHAT_KEYS, read_text, text_of_parts
from phase_memory.formats.layout import TEXT_FIELDS, Layout, fold, layout_for
from phase_memory.formats.sections import ABOUT_THE_FILE, is_object_or_sentence
from phase_memory.formats.values import read_field
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.model.node import Record

NODE_KEYS = ("nodes", "entities", "results")  # ours, the MCP memory server's and mem0's
EDGE_KEYS = ("edges", "relations", "links")

_DEEPEST = 6  # levels that are searched for a path to suggest
_WORD = re.compile(r"[^\W\d](?:[^\W\d]|-){0,30}\d{0,2}(?: [^\W\d]{1,15})?")
_SPACE_OR_WIDE = re.compile(r"[^!-~]")


def holds_records(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value)


def ends(record: Record) -> tuple[str, str] | None:
    """The keys that hold an edge's ends, if `record` has them."""
    for keys in (("source", "target"), ("from", "to")):
        if all(record.get(key) is not None for key in keys):
            return keys
    return None


def chat_text(record: Record) -> str | None:
    """The text of a message that only calls tools, or of a whole conversation."""
    for key in CHAT_KEYS:
        if record.get(key) and isinstance(record[key], list | tuple | Mapping):
            return read_field(text_of_parts, record[key], key)
    return None


def has_text(record: Record, layout: Layout) -> bool:
    try:
        return not layout.find(record).keys().isdisjoint(TEXT_FIELDS)
    except InvalidInput:  # the reader will say why, and where
        return True


def is_record(value: Any, layout: Layout) -> bool:
    if not isinstance(value, Mapping):
        return False
    if has_text(value, layout) or langgraph.is_item(value) or mcp.is_entity(value):
        return True
    return bool(ends(value) or value.get("tool_calls") or value.get("function_call"))


def shown(key: Any) -> str:
    """A key as a message may have it. One that is no plain word may be an id or an address."""
    return key if isinstance(key, str) and _WORD.fullmatch(key) else "*"


def text_line(records: Sequence[Record], layout: Layout) -> str:
    """The `[fields]` line that gives each of these records a text. Empty if there is none."""
    path = text_path(records, layout)
    return path and f'text = "{path}"'


def text_path(records: Sequence[Record], layout: Layout) -> str:
    others = tuple(pair for pair in layout.options if pair[0] != "text")
    for path in _wordiest_first(records[0], _DEEPEST):
        with suppress(ConfigError, InvalidInput):
            mapped = layout_for((*others, ("text", path)))
            if all(read_text(mapped.find(record)) is not None for record in records):
                return path
    return ""


def _wordiest_first(record: Record, levels: int) -> Iterator[str]:
    weights = {key: _weight(value, levels) for key, value in record.items() if shown(key) != "*"}
    for key in sorted(weights, key=weights.__getitem__, reverse=True):
        is_field = isinstance(layout_for().tree.get(fold(key)), str)
        if not weights[key] or (is_field and fold(key) not in TEXT_FIELDS):
            continue
        if isinstance(record[key], Mapping):
            yield from (f"{key}.{path}" for path in _wordiest_first(record[key], levels - 1))
        yield key


def _weight(value: Any, levels: int) -> float:
    """About the number of words in it, so that a short sentence outweighs a long id."""
    if isinstance(value, str):
        return len(_SPACE_OR_WIDE.findall(value)) + (0.5 if value.isalpha() else 0.1)
    if not levels or not isinstance(value, Mapping | list | tuple):
        return 0
    items = value.values() if isinstance(value, Mapping) else value
    return sum(_weight(item, levels - 1) for item in items)


def is_keyed(value: Any, layout: Layout) -> bool:
    """Whether this is an object of records by their ids."""
    if not isinstance(value, Mapping) or is_record(value, layout):
        return False
    if not value or not all(isinstance(item, Mapping) for item in value.values()):
        return False
    if any(isinstance(layout.tree.get(fold(str(key))), dict) for key in value):
        return False  # a record whose fields are all in containers, such as `metadata`
    return any(is_record(item, layout) for item in value.values())


def lists_in(value: Mapping[Any, Any], layout: Layout, levels: int = _DEEPEST) -> dict[str, Any]:
    """By its path, each list or object in `value` that may hold records."""
    # Members that are all alike are keyed by something, such as their users.
    kinds = {(type(v), *(v if isinstance(v, Mapping) else ())) for v in value.values()}
    are_alike = len(value) > 1 and len(kinds) == 1 and not any(map(_is_own_key, value))
    found: dict[str, Any] = {}
    for key, item in value.items():
        name = "*" if are_alike else shown(key)
        if fold(str(key)) in ABOUT_THE_FILE or not isinstance(item, list | tuple | Mapping):
            continue
        if isinstance(item, Mapping) and not is_keyed(item, layout):
            inner = lists_in(item, layout, levels - 1) if levels else {}
            for path, records in inner.items():
                found.setdefault(f"{name}.{path}", []).extend(records)
        elif isinstance(item, Mapping):
            found.setdefault(name, []).extend(item.values())
        elif any(map(is_object_or_sentence, item)):
            found.setdefault(name, []).extend(item)
    return found


def _is_own_key(key: Any) -> bool:
    return fold(str(key)) in (*NODE_KEYS, *EDGE_KEYS, "memories")


def records_lines(graph: Mapping[Any, Any], layout: Layout) -> str:
    """What to add to the config to read the lists in `graph`. Empty if no lines would do."""
    lists = lists_in(graph, layout)
    objects = [each for found in lists.values() for each in found if isinstance(each, Mapping)]
    nodes = [each for each in objects if not ends(each)]
    lines = f"records = {json.dumps([*lists] if len(lists) != 1 else next(iter(lists)))}"
    if not all(is_record(each, layout) or each.get("messages") for each in nodes):
        if not (text := text_line(nodes, layout)):
            return ""
        lines += f" and {text}"
    return f"under [fields] in the config, add {lines}" if lists else ""
