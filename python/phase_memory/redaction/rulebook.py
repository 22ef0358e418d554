"""Reads the built-in rules. The head of `rules.toml` describes the format."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from phase_memory.model.scan import Checksum, LogShape, Rule, Vocabulary, shapes

BOOK = Path(__file__).with_name("rules.toml")

_EXAMPLES = re.compile(r"\n(?:finds|spares) = .*(?:\n[ \]].*)*")
_PART = re.compile(r"<([a-z_0-9]+)>")
_REVERSED = re.compile(r"<reversed:(.+?)>")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
# The others can end an escape such as %3D, a colour code or "IBAN": `not_after` judges those.
_WORD_LETTERS = b"ghijklopqrstuvwxyz"
# Random base64 spells a given prefix of this length, after a sign, once in two terabytes.
_TELLING_PREFIX = 6
# A list of numbers with slashes between them, or a long slug, has the alphabet of base64 too.
_NO_PAYLOAD = r"[^A-Z]{64}|[A-Z+]{0,2}\d{9}|[A-Z]{2}\d\d[A-Z]{4}\d{7}"

Table = Mapping[str, Any]


@cache
def builtin_rules() -> tuple[Rule, ...]:
    return tuple(rule for _, rules in entries(_book()) for rule in rules)


@cache
def vocabulary() -> Vocabulary:
    runs, clues = _book()["runs"], _book()["clues"]
    pairs = " ".join(row[0] + second for row in runs["usual_pairs"].split() for second in row[2:])
    weighted = tuple((int(weight), words) for weight, words in clues.items())
    reader = _Reader(_book())
    around = (reader.pattern(runs, name) for name in ("named", "refers_back", "explained"))
    return Vocabulary(runs["lead"], pairs, weighted, *around)


@cache
def log_shape() -> LogShape:
    reader = _Reader(_book())
    return LogShape(*(reader.pattern(_book()["logs"], name) for name in LogShape._fields))


@cache
def _book() -> Table:
    """Without the examples, which would take a third of the time."""
    return tomllib.loads(_EXAMPLES.sub("", BOOK.read_text(encoding="utf-8")))


def entries(book: Table) -> Iterator[tuple[Table, list[Rule]]]:
    """Each table of the file, and the rules made from it."""
    reader = _Reader(book)
    exact = book["exact_tokens"]
    tokens = [_token(name, exact.get(name), *row) for name, row in book["tokens"].items()]
    for entry in tokens + book["rules"]:
        like = entry.get("like")
        templates = [_template(book, name) for name in _listed(like)] if like else [{}]
        yield entry, [reader.rule(template | entry) for template in templates]


def escape(text: str) -> str:
    """A pattern for exactly these characters, which both twins read alike."""
    return "".join(
        chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in text.encode()
    )


def _token(name: str, exact: str | None, prefixes: str, body: str, example: str) -> dict[str, Any]:
    starts = prefixes.split()
    escaped = [*map(re.escape, starts)]
    is_rare = body.startswith(("<hex>", "<uuid>"))
    telling = [
        e for e, s in zip(escaped, starts, strict=True) if is_rare or len(s) >= _TELLING_PREFIX
    ]
    return {
        "like": "token",
        "kind": name.partition("-")[0] + "_token",
        "triggers": starts,
        "pattern": f"(?:{'|'.join(escaped)}){body}",
        "in_payload": "|".join([*telling, exact] if exact else telling),
        "example": example,
    }


def _template(book: Table, name: str) -> dict[str, Any]:
    template: dict[str, Any] = book["templates"][name]
    return _template(book, template["like"]) | template if "like" in template else template


def _listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


class _Reader:
    def __init__(self, book: Table) -> None:
        self._weighted = book["checksums"]
        self._expand = cache(self._expanded)  # most rules share their vetoes
        self._parts: dict[str, str] = {}
        for name, pattern in book["parts"].items():
            self._parts[name] = self._expand("".join(_listed(pattern)))

    def pattern(self, entry: Table, field: str) -> str:
        return self._expand("".join(_listed(entry[field]))) if field in entry else ""

    def rule(self, entry: Table) -> Rule:
        pattern = partial(self.pattern, entry)
        # There is no lookahead, but an empty value is no value: `x()|y` finds y where x is not.
        main = pattern("pattern")
        if label := pattern("label"):
            about, rest = self._parts["about_it"], self._parts["rest_of_name"]
            main = f"{label}(?:{about}()|{rest}{main})"
        vetoes = [pattern("but_not"), "[^=]{0,40}[a-z]" if entry.get("upper_case") else ""]
        triggers = entry.get("triggers", [])
        triggers = triggers.split("|") if isinstance(triggers, str) else triggers
        starts_word = entry.get("starts_word") and "back" not in entry
        return Rule(
            kind=entry["kind"],
            triggers=shapes(triggers, cased=entry.get("cased", False)),
            pattern=main,
            not_behind=_WORD_LETTERS if starts_word else entry.get("not_behind", "").encode(),
            back=pattern("back"),
            not_after=pattern("not_after"),
            but_not="|".join(filter(None, vetoes)),
            not_before=pattern("not_before"),
            in_payload=pattern("in_payload") if entry.get("credential") else _NO_PAYLOAD,
            in_ids=False,
            generated=(entry["surprise"], entry["evidence"]) if "evidence" in entry else None,
            tail=pattern("tail"),
            only_after=pattern("only_after"),
            not_in_logs=pattern("not_in_logs"),
            unless=tuple(map(self._expand, entry.get("unless", ()))),
            checksums=tuple(map(self._checksum, entry.get("checksums", ()))),
            **{name: entry[name] for name in ("credential", "keyed", "reach") if name in entry},
        )

    def _checksum(self, name: str) -> Checksum:
        if name in ("luhn", "verhoeff", "iban"):
            return Checksum(name)
        weights, modulus, expected = self._weighted[name]
        return Checksum("weighted", tuple(weights), modulus, expected.encode())

    def _expanded(self, pattern: str) -> str:
        pattern = _REVERSED.sub(_reversed_words, pattern)
        pattern = _NOT_ASCII.sub(lambda found: escape(found[0]), pattern)
        return _PART.sub(lambda found: self._parts[found[1]], pattern)


def _reversed_words(found: re.Match[str]) -> str:
    return "(?:" + found[1][::-1].replace(".", r"\.") + ")"
