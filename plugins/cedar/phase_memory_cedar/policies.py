"""Reading a policy file, and refusing one in which a `forbid` could silently never apply."""

import json
from collections.abc import Collection, Iterator
from functools import cache
from importlib.resources import files
from typing import Any
from unicodedata import normalize

import cedarpy

from phase_memory import ConfigError

_FOLDED_FIELDS = ("labels", "trust_zone", "required_labels", "denied_labels")
_COMPARISONS = ("==", "!=", "contains", "containsAll", "containsAny", "like")


@cache
def _schema() -> cedarpy.Schema:
    return cedarpy.Schema.from_str((files(__package__) / "schema.cedarschema").read_text())


def parse_policies(content: bytes, groups: Collection[str]) -> cedarpy.PolicySet:
    try:
        text = content.decode("utf-8-sig")
        policies = cedarpy.PolicySet.from_str(text)
    except UnicodeDecodeError:
        raise ConfigError("is not UTF-8; save the file as UTF-8") from None
    except ValueError as error:
        raise ConfigError(f"is not valid Cedar: {error}") from None
    for problem in cedarpy.validate_policies(text, _schema()).errors:
        raise ConfigError(f"does not fit the schema: {problem.error}")
    tree = json.loads(cedarpy.policies_to_json_str(text))
    if tree["templates"]:
        raise ConfigError("holds a template, which nothing links; write it as a policy")
    for part in _objects(tree):
        if part.get("type") == "Group" and part["id"] not in groups:
            raise ConfigError(f"names the group {part['id']!r}; add it to the option `groups`")
        for word in _compared_words(part):
            if word != (folded := normalize("NFKC", normalize("NFKD", word).casefold())):
                raise ConfigError(f"no label or zone can equal {word!r}; write {folded!r}")
    return policies


def _compared_words(part: dict[str, Any]) -> Iterator[str]:
    """The strings that this expression compares with a label or a zone."""
    for sides in (part[name] for name in _COMPARISONS if isinstance(part.get(name), dict)):
        operands = (side for side in sides.values() if isinstance(side, dict))
        if any(side.get(".", {}).get("attr") in _FOLDED_FIELDS for side in operands):
            for inner in _objects(sides):
                if isinstance(word := inner.get("Value", inner.get("Literal")), str):
                    yield word


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
