"""Reading a policy context, and holding a call to the config's floor."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from phase_memory.formats import values
from phase_memory.model.errors import InvalidInput, choices
from phase_memory.model.operations import PolicyContext

Policy = dict[str, Any]
"""The keys of a context that someone stated, with their values read."""


def _zones(value: Any) -> frozenset[str]:
    return frozenset(map(values.read_word, values.read_list(value)))


def _approvals(value: Any) -> frozenset[str]:
    return frozenset(filter(None, map(values.read_approval, values.read_list(value))))


# For each key: how it is read, and the stricter of the floor's value and the call's.
_KEYS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]] = {
    "required_labels": (values.read_labels, operator.or_),
    "denied_labels": (values.read_labels, operator.or_),
    "trust_zone": (_zones, operator.and_),
    "secrets_allowed": (values.read_flag, operator.and_),
    "approved_reauthorizations": (_approvals, operator.and_),
    "tenant": (values.read_name, lambda floor, _: floor),
    "all_tenants": (values.read_flag, operator.and_),
}


def read_policy(stated: Any, place: str) -> Policy:
    """A mistyped key is an error: ignoring it would lift a restriction."""
    if stated is None:
        return {}
    if not isinstance(stated, Mapping):
        raise InvalidInput(f"must be a mapping, not {type(stated).__name__}", place)
    policy = {}
    for key, value in stated.items():
        if key not in _KEYS:
            raise InvalidInput(f"is not a policy key; {choices(key, _KEYS)}", place, str(key))
        try:
            if value is not None:
                policy[key] = values.read_field(_KEYS[key][0], value, key)
        except InvalidInput as error:
            raise error.at(place) from None
    return policy


def tighten(floor: Policy, asked: Policy) -> PolicyContext:
    """The context in force. A key that only one side states holds as stated."""
    merged = floor | asked
    for key in floor.keys() & asked.keys():
        merged[key] = _KEYS[key][1](floor[key], asked[key])
    if "tenant" in merged:
        merged["all_tenants"] = False
    return PolicyContext(**merged)
