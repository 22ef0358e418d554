"""Profiles and the `[review]` table: when memory moves on, and what needs a review."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from phase_memory.formats.input import parse_toml, read_small
from phase_memory.formats.json_text import parse_json
from phase_memory.model.errors import ConfigError, InvalidInput
from phase_memory.policy.review import TRIGGERS, ReviewRules

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) *([a-z]+)")
_UNITS = {
    spelling: unit
    for unit in ("seconds", "minutes", "hours", "days", "weeks")
    for spelling in (unit, unit[:-1], unit[0])
}


def read_duration(value: Any) -> timedelta | None:
    text = str(value).strip().lower()
    if text == "never":
        return None
    if _DURATION.fullmatch(text) and str(value).rstrip()[-1] == "M":
        raise InvalidInput('has the unit M, which may mean months; write "minutes", or give days')
    if (found := _DURATION.fullmatch(text)) and found[2] in _UNITS:
        with suppress(OverflowError):
            return timedelta(**{_UNITS[found[2]]: float(found[1])})
    raise InvalidInput('must be a time with its unit, such as "12h" or "30d", or "never"')


class WriteRules(NamedTuple):
    """What happens to a memory as it is written."""

    scrub: bool = False
    """Whether to scrub imports, edits and summaries before they are stored. This cannot be undone.
    Ids and policy fields stay as they are. A new memory may then hold placeholders.
    """
    revisions_expire_after: timedelta | None = timedelta(days=30)
    """How long the earlier revisions of a backend's items are kept, or "never"."""
    untrusted: str = "review"
    """With "review", an untrusted run's writes wait for a review. With "zone", its new memories are
    stored at once, in the trust zone `untrusted`. A trusted write of the same key replaces such a
    memory without a review.
    """


def read_settings(
    review: Mapping[str, Any], writes: Mapping[str, Any]
) -> tuple[ReviewRules, WriteRules]:
    """The tables `[review]` and `[writes]`."""
    is_plain = _has_only_flags(review, "allow_marker", "allow_self_review")
    if not (is_plain and _has_only_flags(writes, "scrub")):
        from phase_memory.policy import tables

        try:
            review = tables.validate(tables.Review, review, "[review]")
            writes = tables.validate(tables.Writes, writes, "[writes]")
        except InvalidInput as error:
            raise ConfigError(str(error)) from None
    return ReviewRules(**review), WriteRules(**writes)


def _has_only_flags(table: Any, *names: str) -> bool:
    """Most configs set no more than these, and so start without loading pydantic."""
    return type(table) is dict and all(k in names and type(v) is bool for k, v in table.items())


_DEFAULTS: dict[str, dict[str, Any]] = {
    "lifecycle": {
        "expire_ephemeral_after": "1d",
        "on_expiry": "delete",
        "stabilize_after": "30d",
        "stale_after": "180d",
        "on_stale": "archive",
        "compact_duplicates": True,
    },
    "budget": {"max_items": None, "max_tokens": None},
    "review": {"required": sorted(TRIGGERS.keys() - {"refresh", "archive"})},
    "requires": {"gateways": [], "sinks": [], "redactors": [], "stores": []},
}


class Profile(NamedTuple):
    id: str
    stated: dict[str, Any]
    """The whole profile as JSON, defaults included."""
    expire_ephemeral_after: timedelta | None
    on_expiry: str
    stabilize_after: timedelta | None
    stale_after: timedelta | None
    on_stale: str
    compact_duplicates: bool
    max_items: int | None
    max_tokens: int | None
    reviewed: frozenset[str]


ProfileSource = Mapping[str, Any] | str | os.PathLike[str]


def read_profile(source: ProfileSource) -> Profile:
    """From a mapping, or a TOML or JSON file. What it leaves out is as in the built-in one."""
    from phase_memory.policy import tables

    place = "profile"
    if isinstance(source, str | os.PathLike):
        place, source = str(source), _read_file(Path(source))
    given = tables.validate(tables.Profile, source, place)
    if "id" not in given:
        raise InvalidInput('is missing; name the profile, as in id = "support"', place, "id")
    stated = {"id": given["id"]}
    for name, table in tables.IN_A_PROFILE.items():
        own = tables.validate(table, given.get(name, {}), f"{place}, [{name}]")
        stated[name] = _DEFAULTS[name] | own
    return _profile(stated)


def _profile(stated: dict[str, Any]) -> Profile:
    rules: dict[str, Any] = {
        k: read_duration(v) if k.endswith("_after") else v for k, v in stated["lifecycle"].items()
    }
    reviewed = frozenset(stated["review"]["required"])
    return Profile(id=stated["id"], stated=stated, reviewed=reviewed, **rules, **stated["budget"])


@lru_cache(maxsize=64)
def stored_profile(body: bytes) -> Profile:
    stated = parse_json(body, "the stored profile")
    # A store can hold the unit M, which counts there as minutes.
    rules = {
        k: v.replace("M", "m") if isinstance(v, str) else v for k, v in stated["lifecycle"].items()
    }
    return read_profile(stated | {"lifecycle": rules})


def _read_file(path: Path) -> Any:
    data = read_small(path)
    text = data.decode("utf-8-sig", "replace")
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    return (parse_json if is_json else parse_toml)(data, str(path))


BUILT_IN = _profile({"id": "default", **_DEFAULTS})
