"""Profiles and the `[review]` table: when memory moves on, and what needs a review."""

import os
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from phase_memory.formats.json_text import BOM, parse_json
from phase_memory.formats.settings_file import parse_toml, read_small
from phase_memory.formats.values import (
    read_field,
    read_flag,
    read_list,
    read_name,
    read_string,
    read_word,
)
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
    from phase_memory.policy.signatures import read_public_key

    if not isinstance(value, Mapping) or not value:
        raise InvalidInput('must give each reviewer a key, as in alice = "ssh-ed25519 AAAA..."')
    return {
        read_name(name): [read_public_key(read_string(line), name) for line in read_list(lines)]
        for name, lines in value.items()
    }


TRIGGERS = {
    "stabilize": "it moves a node up a phase",
    "compact": "it merges nodes",
    "refresh": "it renews or edits a node",
    "archive": "it archives a node, or brings one back",
    "delete": "it deletes memory",
    "stable_node": "it changes a stabilized or rigid node",
    "policy_fields": "it changes who may read a node",
    "phase": "it changes a node's phase",
    "lineage": "it changes what a node derives from",
    "expiry": "it changes when a node expires",
}
"""What a profile can put under review."""

ALWAYS_REVIEWED = {
    "deleted_content": "it brings back what was deleted",
    "deletion_pending": "a deletion of that node waits",
    "restriction_pending": "a change of who may read that node waits",
    "weaker_profile": "it takes something out from under review",
    "withheld_node": "it changes a node that the requester may not read",
    "gateway": "the gateway asks for a review",
    "requester": "its requester asks for a review",
}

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


def _one_of(names: Any, value: Any) -> str:
    if (word := read_word(value)) not in names:
        raise InvalidInput(f"has an unknown value; {choices(word, names)}")
    return word


def _duration(value: Any) -> str:
    read_duration(value)
    return str(value).strip()


def _count(value: Any) -> int:
    digits = str(value).strip().removesuffix(".0")
    if not digits.isdecimal() or len(digits) > 15:
        raise InvalidInput("must be a whole number from 0 up")
    return int(digits)


_READERS: dict[str, dict[str, Callable[[Any], Any]]] = {
    "lifecycle": {
        "expire_ephemeral_after": _duration,
        "on_expiry": partial(_one_of, ("delete", "archive")),
        "stabilize_after": _duration,
        "stale_after": _duration,
        "on_stale": partial(_one_of, ("archive", "refresh")),
        "compact_duplicates": read_flag,
    },
    "budget": {"max_items": _count, "max_tokens": _count},
    "review": {"required": lambda names: sorted({_one_of(TRIGGERS, n) for n in read_list(names)})},
    "requires": dict.fromkeys(
        _DEFAULTS["requires"], lambda names: [*map(read_name, read_list(names))]
    ),
}

ProfileSource = Mapping[str, Any] | str | os.PathLike[str]


def read_profile(source: ProfileSource) -> Profile:
    """From a mapping, or a TOML or JSON file. What it leaves out is as in the built-in one."""
    place = "profile"
    if isinstance(source, str | os.PathLike):
        place, source = str(source), _read_file(Path(source))
    given = read_table(source, {"id": read_name, **dict.fromkeys(_READERS, lambda t: t)}, place)
    if "id" not in given:
        raise InvalidInput('is missing; name the profile, as in id = "support"', place, "id")
    tables = {
        name: _DEFAULTS[name] | read_table(given.get(name, {}), readers, f"{place}, [{name}]")
        for name, readers in _READERS.items()
    }
    rules: dict[str, Any] = {
        k: read_duration(v) if k.endswith("_after") else v for k, v in tables["lifecycle"].items()
    }
    return Profile(
        id=given["id"],
        stated={"id": given["id"], **tables},
        reviewed=frozenset(tables["review"]["required"]),
        **rules,
        **tables["budget"],
    )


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
    is_json = path.suffix.lower() == ".json" or data.removeprefix(BOM).lstrip().startswith(b"{")
    return (parse_json if is_json else parse_toml)(data, str(path))


BUILT_IN = read_profile({"id": "default"})
