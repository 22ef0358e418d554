"""The config's `[review]` and `[writes]` tables, and the way that tables of options are read."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from phase_memory.formats.values import read_field, read_flag, read_list, read_name, read_string
from phase_memory.model.errors import InvalidInput, choices

_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) *([a-z]+)")
_UNITS = {
    spelling: unit
    for unit in ("seconds", "minutes", "hours", "days", "weeks")
    for spelling in (unit, unit[:-1], unit[0])
}


class ReviewRules(NamedTuple):
    allow_marker: bool = False
    allow_self_review: bool = False
    expires_after: timedelta | None = timedelta(days=7)
    reviewers: Mapping[str, list[Any]] | None = None
    """Each reviewer's public keys. Once there is such a table, only signed records count."""


def read_table(
    stated: Any, readers: Mapping[str, Callable[[Any], Any]], place: str
) -> dict[str, Any]:
    """A mistyped key is an error: ignoring it could lift a safeguard."""
    if not isinstance(stated, Mapping):
        raise InvalidInput(f"must be a table, not {type(stated).__name__}", place)
    try:
        for key in stated.keys() - readers.keys():
            raise InvalidInput(f"is not known; {choices(key, readers)}", field=str(key))
        return {k: read_field(readers[k], v, k) for k, v in stated.items() if v is not None}
    except InvalidInput as error:
        raise error.at(place) from None


def read_duration(value: Any) -> timedelta | None:
    text = str(value).strip().lower()
    if text == "never":
        return None
    if _DURATION.fullmatch(text) and str(value).rstrip()[-1] == "M":
        raise InvalidInput('has the unit M, which may mean months; write "minutes", or give days')
    if (found := _DURATION.fullmatch(text)) and found[2] in _UNITS:
        return timedelta(**{_UNITS[found[2]]: float(found[1])})
    raise InvalidInput('must be a time with its unit, such as "12h" or "30d", or "never"')


def read_review_rules(table: Mapping[str, Any]) -> ReviewRules:
    readers: dict[str, Callable[[Any], Any]] = {
        "allow_marker": read_flag,
        "allow_self_review": read_flag,
        "expires_after": read_duration,
        "reviewers": _reviewers,
    }
    return ReviewRules(**read_table(table, readers, "[review]"))


def _reviewers(value: Any) -> dict[str, list[Any]]:
    from phase_memory.lifecycle.signatures import read_public_key

    if not isinstance(value, Mapping) or not value:
        raise InvalidInput('must give each reviewer a key, as in alice = "ssh-ed25519 AAAA..."')
    return {
        read_name(name): [read_public_key(read_string(line), name) for line in read_list(lines)]
        for name, lines in value.items()
    }
