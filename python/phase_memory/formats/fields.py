"""From the fields that a layout found to their values: a class, a lineage, a text.

Their keys are ordinary words too, as in `"state": "Texas"`, so no value is an error here.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from enum import Enum
from numbers import Real
from typing import Any, TypeVar

from phase_memory.formats import values
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.layout import (
    OWNER_KEYS,
    POLICY_FIELDS,
    STATE_FIELDS,
    TEXT_FIELDS,
    Found,
    fold,
    layout_for,
)
from phase_memory.formats.plain import as_plain
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import DEFAULT_PHASE, DEFAULT_ZONE, Node, NodeClass, Source, source_ids

T = TypeVar("T")
Saved = dict[str, tuple[NodeClass, ...]] | list[tuple[NodeClass, ...]]
_NO_LABELS: frozenset[str] = frozenset()
_OWNER_KEYS = frozenset(OWNER_KEYS)
CHAT_KEYS = ("tool_calls", "function_call", "messages")
"""The keys from which a message or a conversation gets its text, if it has no text field."""
_UNCLEAR_OWNER = "[unclear]"
"""Stands for an owner that is not one name, such as an object or a list."""


def agreed(found: Found, field: str, read: Callable[[Any], T], default: T) -> T:
    """A restriction's value. It may be stated in several places, but all must say the same."""
    if field not in found:
        return default
    first_path, first = (stated := found[field])[0]
    value = values.read_field(read, first, first_path)
    for path, other in stated[1:]:
        if values.read_field(read, other, path) != value:
            remedy = "keep one of the two" + user_id_remedy(path)
            raise InvalidInput(f"disagrees with '{first_path}'; {remedy}", field=path)
    return value


def user_id_remedy(path: str) -> str:
    """What an error adds if its path is a `user_id` in a LangGraph item's value."""
    if path.startswith("value.") and fold(path).endswith("userid"):
        return ', or set [fields] not_tenant = "user_id" if users are not your tenants'
    return ""


def preferred(found: Found, field: str, read: Callable[[Any], T], default: T) -> T:
    """Any other field's value. Beside the exact key, look-alikes such as `_id` are just data."""
    for path, value in found.get(field, ()):
        if path == field:
            return values.read_field(read, value, path)
    return agreed(found, field, read, default)


def read_node(found: Found, id: str, kind: str, link: str, handle: str) -> Node:
    sources = read_sources(found)
    return Node(
        id,
        kind,
        preferred(found, "score", values.read_score, 0.0),
        read_phase(found),
        read_class(found),
        sources,
        read_expiry(found),
        read_archived(found),
        link,
        (handle, *source_ids(sources)),
    )


def read_phase(found: Found) -> str:
    return preferred(found, "phase", values.read_phase, DEFAULT_PHASE)


def read_expiry(found: Found) -> datetime | None:
    """The earliest end that the record states."""
    if "expires_at" not in found and "ends_at" not in found:
        return None
    ends = [(path, value, as_time(value)) for path, value in found.get("ends_at", ())]
    own = agreed(found, "expires_at", values.read_time, None)
    ends += [(path, value, own) for path, value in found.get("expires_at", ())]
    return min((end(path, value, at) for path, value, at in ends if at), default=None)


def read_archived(found: Found) -> bool:
    return agreed(found, "archived", values.read_flag, False) or is_retired(found)


def read_text(found: Found) -> str | None:
    for field in TEXT_FIELDS:
        if field in found:
            path, value = found[field][0]
            has_parts = isinstance(value, list | tuple) and field == "content"
            is_mapped = isinstance(value, list | tuple | Mapping) and fold(path) != field
            return preferred(found, field, text_of_parts if has_parts or is_mapped else _text, "")
    return None


def _text(value: Any) -> str:
    # Its characters are checked only on the way out: withheld text must not fail a call.
    return value if isinstance(value, str) else values.read_string(value)


def text_of_parts(value: Any) -> str:
    """The texts in a list of parts, each on a line. A part with none, as an image, is named."""
    if isinstance(value, list | tuple):
        return "\n".join(text_of_parts(part) for part in value if part is not None)
    if not isinstance(value, Mapping):
        return _text(value)
    if read_class(layout_for().find(value)).basic() != NodeClass():
        raise InvalidInput("has a part with a restriction of its own; put it on the whole record")
    for key in (*TEXT_FIELDS, *CHAT_KEYS):
        if value.get(key):
            return text_of_parts(value[key])
    if any(key in value for key in TEXT_FIELDS):
        return ""
    if isinstance(kind := value.get("type"), str):
        return f"[{kind}]"
    return dump_json(as_plain(value)).decode()


def read_class(found: Found) -> NodeClass:
    parts = (read(found) for read in CLASS_READERS.values())
    return with_hints(NodeClass(*parts), read_owners(found), read_tags(found))


def with_hints(
    basic: NodeClass, owners: tuple[tuple[str, str], ...], tags: frozenset[str]
) -> NodeClass:
    """The class with those of its owners and tags that add something to it."""
    if not owners and not tags:
        return basic
    return NodeClass(*basic[:5], () if basic.tenant else owners, tags - basic.labels)


def read_tags(found: Found) -> frozenset[str]:
    tags = _NO_LABELS
    for _, value in found.get("tags", ()):
        tags |= values.read_tags(value)
    return tags


def read_owners(found: Found) -> tuple[tuple[str, str], ...]:
    if _OWNER_KEYS.isdisjoint(found):
        return ()
    owners = []
    for key in filter(found.__contains__, OWNER_KEYS):
        if names := {name for _, value in found[key] if (name := _owner(value))}:
            owners.append((key, names.pop() if len(names) == 1 else _UNCLEAR_OWNER))
    return tuple(owners)


def _owner(value: Any) -> str | None:
    is_empty = isinstance(value, str | list | tuple | Mapping) and not value
    if is_empty or isinstance(value, bool):
        return None
    try:
        return values.read_name(value)
    except ValueError:
        return _UNCLEAR_OWNER


def _labels(found: Found) -> frozenset[str]:
    labels = agreed(found, "labels", values.read_labels, _NO_LABELS)
    for path, value in found.get("label", ()):
        labels |= values.read_field(values.read_labels, value, path)
    return labels


CLASS_READERS: dict[tuple[str, ...], Callable[[Found], Any]] = {
    ("labels", "label"): _labels,
    ("trust_zone",): lambda found: (
        agreed(found, "trust_zone", values.read_word, "") or DEFAULT_ZONE
    ),
    ("tenant", "user_id"): lambda found: agreed(
        found, "tenant" if "tenant" in found else "user_id", values.read_name, None
    ),
    ("secret",): lambda found: agreed(found, "secret", values.read_flag, False),
    ("reauthorization",): lambda found: agreed(
        found, "reauthorization", values.read_approval, None
    ),
}
"""Each part of a basic class, by the fields that it is read from."""


_RESTATED = {
    "labels": ("labels", "label"),
    "derived_from": ("derived_from", "one_source"),
}


def omitted_restrictions(
    old: Found, new: Found, written: Mapping[str, Any], now: datetime
) -> dict[str, Any]:
    """The restrictions of `old` that `written`, in which `new` was found, does not mention.

    A null mentions one. An expiry that has passed is not among them, or the write would be lost.
    """
    old, new = without_own_data(old, new)
    nulls = layout_for().find({key: "" for key, value in written.items() if value is None})
    read = read_class(old).to_dict()
    del read["tenant"]
    sources = read_sources(old)
    read["derived_from"] = [source.id for source in sources if source.id]
    kept = {}
    for field, value in read.items():
        names = _RESTATED.get(field, (field,))
        stated = [each for name in names for _, each in old.get(name, ())]
        if value and stated and not any(name in new or name in nulls for name in names):
            kept[field] = stated[0] if len(stated) == 1 and field in old else value
    is_dated = any(name in new or name in nulls for name in ("expires_at", "ends_at"))
    if (expiry := read_expiry(old)) and expiry > now and not is_dated:
        kept["expires_at"] = values.write_time(expiry)
    if "source_classes" in old and ("derived_from" in kept or "derived_from" not in old):
        is_mentioned = any("source_classes" in each for each in (new, nulls))
        kept |= {} if is_mentioned else {"source_classes": old["source_classes"][0][1]}
    return kept


def read_sources(found: Found) -> tuple[Source, ...]:
    if "derived_from" not in found and "source_classes" not in found and "one_source" not in found:
        return ()
    ids: list[str] = agreed(found, "derived_from", _ids, [])
    for path, value in found.get("one_source", ()):
        ids += values.read_field(_ids, value, path)
    none: Saved = {}
    saved = agreed(found, "source_classes", _saved_classes, none)
    if isinstance(saved, dict):
        return tuple(Source(id, saved.get(id, ())) for id in dict.fromkeys([*ids, *saved]))
    if len(saved) == len(ids):
        return tuple(map(Source, ids, saved))
    # Which class belongs to which id is unknown, so every one of them must pass.
    return (*map(Source, ids), *(Source(None, classes) for classes in saved))


def _ids(value: Any) -> list[str]:
    return [] if value == "" else list(map(values.read_name, values.read_list(value)))


def _saved_classes(value: Any) -> Saved:
    if isinstance(value, Mapping):
        return {values.read_name(id): _classes(saved) for id, saved in value.items()}
    return list(map(_classes, values.read_list(value)))


def _classes(value: Any) -> tuple[NodeClass, ...]:
    classes = []
    for item in [] if value is None else values.read_list(value):
        found = layout_for().find(item) if isinstance(item, Mapping) else None
        if found is None or (item and not found and not item.keys() & set(POLICY_FIELDS)):
            raise InvalidInput('must give each source its policy fields: {"n1": {"labels": []}}')
        classes.append(read_class(found))
    return tuple(classes)


_RETIRED_STATUSES = frozenset(
    {
        *("deleted", "softdeleted", "removed", "trashed", "erased", "purged", "forgotten"),
        *("archived", "expired", "tombstoned", "invalidated", "superseded", "retracted", "revoked"),
    }
)
_LAST_DAY_KEYS = ("expirationdate", "expirydate", "validuntil", "validto", "validthrough")
# As MongoDB, Firestore, protobuf and Go's sql.NullTime wrap a time.
_TIME_KEYS = ("$date", "$numberLong", "seconds", "_seconds", "Time")
_SMALLEST_TIMESTAMP = 1e8  # 1973; a smaller number is a count or a duration
_TIMESTAMP = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR = re.compile(r"(?<!\d)(19[7-9]\d|2\d\d\d)(?!\d)")
# A date at the start of a text, after any weekday. Its three parts are the groups.
_WRITTEN_DAY = re.compile(
    r"\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\w+)[ ./-]+(\w+)[ ,./-]+(\d+)", re.IGNORECASE
)
_DAY_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def is_retired(found: Found) -> bool:
    return any(retires(field, value) for field in STATE_FIELDS for _, value in found.get(field, ()))


def retires(field: str, value: Any) -> bool:
    """Whether this value of one of the `STATE_FIELDS` takes its record out of use."""
    if field == "status":
        return any(map(_is_retired_status, values.read_list(value)))
    flag = values.as_flag(value)
    if field == "active":
        return flag is False and str(value).strip() != ""  # an empty cell says nothing
    if flag is not None:
        return flag
    if time := as_time(value):
        return time.year < date.max.year  # tables use the last year for "never"
    # When it was deleted does not matter, so a date in any format will do.
    year = _YEAR.search(value) if isinstance(value, str) else None
    return year is not None and year[0] != "1970"  # the zero time means unset


def _is_retired_status(value: Any) -> bool:
    status = value.value if isinstance(value, Enum) else value
    with suppress(InvalidInput):
        # A dumped enum has its class in front, which tells a paused memory from a paused task.
        word = values.read_word(status)
        return word == "memorystate.paused" or fold(word.split("state.")[-1]) in _RETIRED_STATUSES
    return False


def as_time(value: Any) -> datetime | None:
    """None for a value that is not a time."""
    for key in _TIME_KEYS:
        if isinstance(value, Mapping) and key in value:
            value = value[key]
    if isinstance(value, str) and _TIMESTAMP.fullmatch(value):
        value = float(value)
    with suppress(InvalidInput, OverflowError):
        if isinstance(value, Real):
            number = float(value)
            return values.read_time(number) if number >= _SMALLEST_TIMESTAMP else None
        return values.read_time(value)
    return _end_of_written_day(value) if isinstance(value, str) else None


def _end_of_written_day(text: str) -> datetime | None:
    """For a date such as "Dec 31, 2027". Of the two readings of "03/04/2027", the later counts."""
    days = written_days(text)
    return max(days) + timedelta(days=1) if days else None


def written_days(text: str) -> set[datetime]:
    """Each day that the date at the start of `text` may mean."""
    days = set()
    if (parts := _WRITTEN_DAY.match(text)) and _YEAR.search(parts[0]):
        for form in _DAY_FORMATS:
            with suppress(ValueError):
                days.add(datetime.strptime(" ".join(parts.groups()), form).replace(tzinfo=UTC))
    return days


def end(path: str, value: Any, time: datetime) -> datetime:
    """The moment of expiry. Under keys such as mem0's `expiration_date`, that day is included."""
    if fold(path).endswith(_LAST_DAY_KEYS):
        with suppress(ValueError, OverflowError):
            date.fromisoformat(str(value).strip())
            return time + timedelta(days=1)
    return time


def without_own_data(old: Found, new: Found) -> tuple[Found, Found]:
    """Both without the keys of `new` that may be its own data, such as an address's `label`.

    Such a key replaces what `old` has under that very key, and mentions no other restriction.
    """

    def place(path: str) -> str:
        return fold(path).rstrip("0123456789")  # "labels.0" restates "labels"

    def may_be_data(field: str, path: str, value: Any) -> bool:
        is_no_time = field == "ends_at" and as_time(value) is None
        return field == "label" or is_no_time or path.startswith("value.content.")

    def without(found: Found, places: set[str]) -> Found:
        rest = {f: [each for each in found[f] if place(each[0]) not in places] for f in found}
        return {field: stated for field, stated in rest.items() if stated}

    places = {
        place(path)
        for field in ("label", "tags", "ends_at")
        for path, value in new.get(field, ())
        if may_be_data(field, path, value)
    }
    return without(old, places), without(new, places)
