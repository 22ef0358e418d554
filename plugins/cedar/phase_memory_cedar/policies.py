"""Reading a policy file, and refusing one in which a `forbid` could silently never apply."""

import json
import re
from collections.abc import Collection, Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import cedarpy

from phase_memory import ConfigError, InvalidInput
from phase_memory.policy import read_labels, read_word

MAX_DEPTH = 32
MAX_CONDITIONS = 200

_TOKEN = re.compile(r'"(?:\\.|[^"\\])*+"|//[^\r\n]*|\|\||&&|\w+|\s+|.', re.DOTALL)
_FOLDED_FIELDS = ("labels", "trust_zone", "required_labels", "denied_labels")
_COMPARISONS = ("==", "!=", "contains", "containsAll", "containsAny", "like")


@cache
def _schema_text() -> str:
    return (files(__package__) / "schema.cedarschema").read_text()


@cache
def _schema() -> cedarpy.Schema:
    return cedarpy.Schema.from_str(_schema_text())


def parse_policies(content: bytes, groups: Collection[str]) -> cedarpy.PolicySet:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError("is not UTF-8; save the file as UTF-8") from None
    statements = list(_statements(text))
    try:
        policies = cedarpy.PolicySet.from_str(text)
    except ValueError as error:
        line = next((line for line, each in statements if not _parses(each)), 1)
        raise ConfigError(f"the policy at line {line} is not valid Cedar: {error}") from None
    for problem in cedarpy.validate_policies(text, _schema()).errors:
        raise ConfigError(f"does not fit the schema: {problem.error}")
    tree = json.loads(cedarpy.policies_to_json_str(text))
    if tree["templates"]:
        raise ConfigError("holds a template, which nothing links; write it as a policy")
    for part in _objects(tree):
        _check_names(part, groups)
        _check_words(part)
    return policies


def _check_names(part: dict[str, Any], groups: Collection[str]) -> None:
    """Cedar's own validation lets these pass, as conditions that are never met."""
    if part.get("type") == "Group" and part["id"] not in groups:
        raise ConfigError(f"names the group {part['id']!r}; add it to the option `groups`")
    if part.get("type") == "NodeClass":
        raise ConfigError("a NodeClass has no name; write `resource is NodeClass` and a condition")
    if isinstance(test := part.get("has"), dict):
        known = re.findall(r"(\w+)\??: (?:String|Set|Bool)", _schema_text())
        if test["attr"] not in known:
            raise ConfigError(f"nothing has the attribute {test['attr']!r}; see the schema")


def _check_words(part: dict[str, Any]) -> None:
    for field, word in _compared_words(part):
        if "like" in part and word == " ":  # its pattern comes a character at a time
            continue
        try:
            forms = {read_word(word)} if field == "trust_zone" else read_labels([word])
        except InvalidInput as error:
            raise ConfigError(f"no label or zone can equal {word!r}: it {error}") from None
        if len(forms) != 1:
            raise ConfigError(f"no label can equal {word!r}; list each one with `containsAny`")
        if word not in forms:
            raise ConfigError(f"no label or zone can equal {word!r}; write {min(forms)!r}")


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each policy and its first line. Cedar names no line, and deep nesting crashes its parser."""
    start, line, depth, links = None, 1, 0, 0
    for token in _TOKEN.finditer(text + "\n;"):
        word = token[0]
        if start is None and not word.isspace() and not word.startswith("//"):
            start, first_line = token.start(), line
        line += word.count("\n")
        depth += (word in ("(", "[", "{")) - (word in (")", "]", "}"))
        links += word in ("||", "&&", "if", "when", "unless")
        if depth > MAX_DEPTH or links > MAX_CONDITIONS:
            raise ConfigError(
                f"line {line}: a policy may nest {MAX_DEPTH} deep and hold {MAX_CONDITIONS} "
                "conditions; split it, or compare with a set"
            )
        if word == ";" and start is not None:
            yield first_line, text[start : token.end()]
            start, depth, links = None, 0, 0


def _parses(statement: str) -> bool:
    try:
        cedarpy.PolicySet.from_str(statement)
    except ValueError:
        return False
    return True


def _compared_words(part: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The strings that this expression compares with labels or a zone, each after that field."""
    for sides in (part[name] for name in _COMPARISONS if isinstance(part.get(name), dict)):
        fields = (
            side.get(".", {}).get("attr") for side in sides.values() if isinstance(side, dict)
        )
        if field := next((each for each in fields if each in _FOLDED_FIELDS), None):
            for inner in _objects(sides):
                if isinstance(word := inner.get("Value", inner.get("Literal")), str):
                    yield field, word


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield value
            pending += (item for key, item in value.items() if key != "annotations")
        elif isinstance(value, list):
            pending += value
