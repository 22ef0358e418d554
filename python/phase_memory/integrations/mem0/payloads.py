"""mem0's payloads and results as items.

An item's value is the payload without its ids, and without the hashes and embeddings in it. mem0
keeps what an update does not name, so one of those can outlive the secret that it was computed
from, and nothing in the memory then tells that it does. They stay stored, and are never shown.
"""

from collections.abc import Mapping
from hashlib import md5
from typing import Any

from mem0.memory.main import _validate_and_trim_entity_id

from phase_memory import InvalidInput
from phase_memory.guard import is_derived_key
from phase_memory.ports import Item, Ref

Result = dict[str, Any]

IDS = ("user_id", "agent_id", "run_id")
_NOT_IN_VALUE = {*IDS, "id", "hash", "text_lemmatized"}
TIMES = ("created_at", "updated_at")
_BESIDE_METADATA = (*TIMES, "actor_id", "role", "attributed_to", "expiration_date")
_NOT_METADATA = {"data", *_BESIDE_METADATA}
_CONTAINERS = (dict, list, tuple)


def value_of(payload: Mapping[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in payload.items() if key not in _NOT_IN_VALUE}


def ids_of(record: Mapping[str, Any]) -> dict[str, Any]:
    return {key: record[key] for key in IDS if record.get(key) is not None}


def as_item(id: Any, ids: Mapping[str, Any], value: dict[str, Any], scores: Any = None) -> Item:
    """Its `options` are its `agent_id` and `run_id`, and its `native` the scores of a search."""
    options = ids_of(ids)
    owner = options.pop("user_id", None)
    is_name = isinstance(owner, str | int) and not isinstance(owner, bool) and owner != ""
    if owner is not None and not is_name:
        return Item(Ref(str(id)), value, options, problem="its user_id is no name")
    return Item(Ref(str(id), None if owner is None else str(owner)), value, options, scores)


def from_row(row: Any) -> Item:
    """From a row of the vector store."""
    payload = row.payload or {}
    return as_item(row.id, payload, without_derived(value_of(payload)))


def from_result(result: Mapping[str, Any]) -> Item:
    value = without_derived(result["metadata"] or {}) | {"data": result["memory"]}
    value |= _only(result, _BESIDE_METADATA)
    return as_item(result["id"], result, value, _only(result, ("score", "score_details")))


def as_result(item: Item) -> Result:
    value = item.value
    metadata = {key: each for key, each in value.items() if key not in _NOT_METADATA}
    result = {"id": item.ref.key, "memory": value.get("data", ""), "metadata": metadata or None}
    times = dict.fromkeys(TIMES)  # mem0's results always have these
    return result | (item.native or {}) | times | own_ids(item) | _only(value, _BESIDE_METADATA)


def stated(item: Item) -> object:
    """Its owner, expiry and metadata: all that could restrict it, whatever `[fields]` maps."""
    keys = item.value.keys() - _NOT_METADATA - _NOT_IN_VALUE | {"expiration_date"}
    value = {key: item.value[key] for key in keys if item.value.get(key) is not None}
    return item.ref.tenant, without_derived(value)


def own_ids(item: Item) -> dict[str, Any]:
    return ids_of({"user_id": item.ref.tenant, **item.options})


def read_id(value: Any, key: str) -> str:
    """One of `IDS`, as mem0 stores it: any value counts as its trimmed string."""
    try:
        return str(_validate_and_trim_entity_id(value, key))
    except ValueError:
        raise InvalidInput("cannot be empty or hold a space", field=key) from None


def text_hash(text: str) -> str:
    """By which mem0 knows a duplicate."""
    return md5(text.encode(), usedforsecurity=False).hexdigest()


def without_derived(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: without_derived(each) if isinstance(each, _CONTAINERS) else each
            for key, each in value.items()
            if not is_derived_key(str(key))
        }
    return [*map(without_derived, value)] if isinstance(value, list | tuple) else value


def with_derived(new: Any, stored: Any) -> Any:
    """`new`, with the derived fields of `stored` that it does not replace: its writer saw none."""
    if isinstance(new, dict) and isinstance(stored, dict):
        kept = {key: each for key, each in stored.items() if is_derived_key(str(key))}
        return kept | {key: with_derived(each, stored.get(key)) for key, each in new.items()}
    if not (isinstance(new, list) and isinstance(stored, list)):
        return new
    # An unchanged member may have moved. An edited one is known by its place.
    shown = without_derived(stored)
    places: list[int | None] = []
    for each in new:
        places.append(at := shown.index(each) if each in shown else None)
        if at is not None:
            shown[at] = object()  # of two that look alike, each has its own derived fields
    vacant = set(range(len(stored))) - set(places)
    return [
        with_derived(each, stored[at] if at in vacant else None) if was is None else stored[was]
        for at, (each, was) in enumerate(zip(new, places, strict=True))
    ]


def _only(source: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: source[key] for key in keys if key in source}
