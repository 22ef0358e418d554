"""Reads the built-in rules. The head of `rules.toml` describes the format."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from phase_memory.model.scan import Checksum, Rule
from phase_memory.redaction.program import shapes

_PART = re.compile(r"<([a-z_0-9]+)>")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


@cache
def builtin_rules() -> tuple[Rule, ...]:
    return tuple(rule for rule, _ in entries())


def entries() -> Iterator[tuple[Rule, dict[str, Any]]]:
    """Each rule, with the table that it was made from and that holds its examples."""
    book = tomllib.loads(Path(__file__).with_name("rules.toml").read_text(encoding="utf-8"))
    parts: dict[str, str] = {}
    for name, pattern in book["parts"].items():
        parts[name] = _expand(pattern, parts)
    tokens = [_token(name, *row) for name, row in book["tokens"].items()]
    for entry in tokens + book["rules"]:
        entry = book["templates"].get(entry.get("like"), {}) | entry
        yield _rule(entry, parts, book["checksums"]), entry


def literal_bytes(text: str) -> str:
    """A pattern for exactly this text."""
    return "".join(
        chr(byte) if chr(byte).isalnum() and byte < 0x80 else f"\\x{byte:02x}"
        for byte in text.encode()
    )


def _token(name: str, prefixes: str, body: str, example: str) -> dict[str, Any]:
    starts = prefixes.split()
    return {
        "like": "token",
        "kind": name.partition("-")[0] + "_token",
        "triggers": starts,
        "pattern": f"(?:{'|'.join(map(re.escape, starts))}){body}",
        "finds": [f"«{start}{example}»" for start in starts],
        "spares": [f"{start}{rest}" for start in starts for rest in ("", "example", "x" * 48)],
    }


def _rule(entry: Mapping[str, Any], parts: Mapping[str, str], checksums: Mapping[str, Any]) -> Rule:
    return Rule(
        kind=entry["kind"],
        triggers=shapes(entry["triggers"]),
        pattern=_expand(entry["pattern"], parts),
        back=_expand(entry.get("back", ""), parts),
        not_after=_expand(entry.get("not_after", ""), parts),
        not_before=_expand(entry.get("not_before", ""), parts),
        unless=tuple(_expand(pattern, parts) for pattern in entry.get("unless", ())),
        checksums=tuple(_checksum(name, checksums) for name in entry.get("checksums", ())),
        credential=entry.get("credential", False),
    )


def _checksum(name: str, weighted: Mapping[str, Any]) -> Checksum:
    if name in ("luhn", "verhoeff", "iban"):
        return Checksum(name)
    weights, modulus, expected = weighted[name]
    return Checksum("weighted", tuple(weights), modulus, expected.encode())


def _expand(pattern: str, parts: Mapping[str, str]) -> str:
    if not pattern.isascii():
        pattern = _NOT_ASCII.sub(lambda found: literal_bytes(found[0]), pattern)
    return _PART.sub(lambda found: parts[found[1]], pattern) if pattern else ""
