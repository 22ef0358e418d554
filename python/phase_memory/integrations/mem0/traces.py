"""Hashes and embeddings in a payload, which are stored and never shown.

mem0 keeps what an update does not name. So a trace can outlive the secret or the withheld text that
it was computed from, and nothing in the memory then tells that it does.
"""

from typing import Any

from phase_memory.formats.layout import is_derived_key

_CONTAINERS = (dict, list, tuple)


def without_traces(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: without_traces(each) if isinstance(each, _CONTAINERS) else each
            for key, each in value.items()
            if not is_derived_key(str(key))
        }
    return [*map(without_traces, value)] if isinstance(value, list | tuple) else value


def with_traces(new: Any, stored: Any) -> Any:
    """`new`, with the traces of `stored` that it does not replace. Its writer never saw them."""
    if isinstance(new, dict) and isinstance(stored, dict):
        kept = {key: each for key, each in stored.items() if is_derived_key(str(key))}
        return kept | {key: with_traces(each, stored.get(key)) for key, each in new.items()}
    if not (isinstance(new, list) and isinstance(stored, list)):
        return new
    # An unchanged member may have moved. An edited one is known by its place.
    shown = without_traces(stored)
    places: list[int | None] = []
    for each in new:
        places.append(at := shown.index(each) if each in shown else None)
        if at is not None:
            shown[at] = object()  # of two that look alike, each has its own traces
    vacant = set(range(len(stored))) - set(places)
    return [
        with_traces(each, stored[at] if at in vacant else None) if was is None else stored[was]
        for at, (each, was) in enumerate(zip(new, places, strict=True))
    ]
