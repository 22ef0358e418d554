"""The `patterns` redactor: the built-in rules, as the config adjusts them."""

import re
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import final

from phase_memory.model.scan import LONG_VALUE_BYTES, CheckedRule, Rule
from phase_memory.ports.adapter import Span
from phase_memory.redaction import pattern_rule, term_rule
from phase_memory.redaction.program import fold, scanner
from phase_memory.redaction.rulebook import builtin_rules, escape


@final  # the kernel stands in for `find`, so overriding that would do nothing
class PatternsRedactor:
    """Finds credentials and personal data by their form.

    - `off` lists built-in kinds to leave alone.
    - `allow` lists whole values to leave alone, ignoring ASCII case. One `*` stands for any text,
      and a network such as `10.0.0.0/8` spares every address in it.
    - `terms` adds words or phrases by kind. They match in any case and spacing, but not inside a
      word. A plain list has the kind `term`.
    - `patterns` adds a regular expression for each kind. If it has a group named `value`, only that
      group is replaced.
    - `pseudonyms` ends each placeholder with a keyed digest, which is the same for equal values.

    Terms and patterns count as personal data, so `secrets_allowed` does not lift them.

    `national_id` knows the numbers of Brazil, Chile, China, Finland, France, India, Italy, Korea,
    Singapore, Spain and Sweden. Other countries' numbers, passports and driving licences are found
    only after their name. A company's street address is replaced like a person's.

    A random string with no telling word near it is replaced from 30 characters in mixed case, or
    from 23 after a space or `=`. In one case with digits it needs 40. A UUID or long hex is missed
    if a service's name merely comes before it in the middle of a sentence. An id is replaced if the
    nearest words speak of a credential, as in "the id of the API key is ...".

    A pattern is written in Python's syntax, and runs on UTF-8 bytes. So the classes for digits,
    words and spaces are ASCII, and `.` is one byte, though a match always takes whole characters. A
    pattern may not:

    - look ahead or behind, refer back, or have any anchor but a word boundary at either end;
    - have a range or a negated class with characters outside ASCII;
    - match an empty text, or more than 512 bytes before a last open repeat;
    - have a `+` or `*` anywhere but at its end, or repeats that overlap in many ways.
    """

    name = "patterns"

    def __init__(
        self,
        *,
        off: Sequence[str] = (),
        allow: Sequence[str] = (),
        terms: Sequence[str] | Mapping[str, Sequence[str]] = (),
        patterns: Mapping[str, str] | None = None,
        pseudonyms: bool = False,
    ) -> None:
        by_kind = terms if isinstance(terms, Mapping) else {"term": terms}
        if any(isinstance(each, str) for each in (off, allow, *by_kind.values())):
            raise ValueError("off, allow and terms take lists, not single strings")
        rules = [pattern_rule(kind, pattern) for kind, pattern in (patterns or {}).items()]
        rules += [term_rule(kind, term) for kind, words in by_kind.items() for term in words]
        rules += _builtin_without(off)
        if allow or pseudonyms:
            allowed = (f"(?is:{'|'.join(map(_allowed, allow))})",) if allow else ()
            rules = [r._replace(unless=r.unless + allowed, pseudonym=pseudonyms) for r in rules]
        self._rules = tuple(CheckedRule(*rule) for rule in rules)

    def kernel_rules(self) -> Sequence[Rule]:
        return self._rules

    def find(self, texts: Sequence[str]) -> list[list[Span]]:
        kernel = scanner(self._rules)
        return [[Span(*span) for span in kernel.find(text)] for text in texts]


def _builtin_without(off: Sequence[str]) -> list[Rule]:
    kinds = {rule.kind for rule in builtin_rules()}
    for kind in off:
        if kind not in kinds:
            from difflib import get_close_matches

            close = get_close_matches(kind.lower(), kinds, n=1, cutoff=0.5)
            remedy = f"did you mean {close[0]!r}?" if close else "see docs/guides/scrubbing.md"
            raise ValueError(f"off names {kind!r}, which is not a built-in kind; {remedy}")
    return [rule for rule in builtin_rules() if rule.kind not in off]


def _allowed(value: str) -> str:
    pieces = fold(value).strip().split("*")
    if len(pieces) > 2 or not any(pieces) or len(value.encode()) > LONG_VALUE_BYTES:
        raise ValueError(
            f"each value in allow needs 1 to {LONG_VALUE_BYTES} bytes, with at most one *"
        )
    if re.fullmatch(r"[\da-fA-F.:*]+[.:][\da-fA-F*]*/\d+", value.strip()):
        return _network(value.strip())
    # Other rules find a phone number without its plus, or without its country.
    if phone := re.fullmatch(r"\+(\d{1,3}[ .-]|)([\d ().-]{7,})", fold(value).strip()):
        return rf"(?:\+?{escape(phone[1])})?{escape(phone[2])}"
    return ".*".join(map(escape, pieces))


def _network(value: str) -> str:
    """A pattern for every way to write an address of the network."""
    from ipaddress import ip_network

    try:
        network = ip_network(value)
    except ValueError as error:
        raise ValueError(f"allow has a bad network: {error}; write it like '10.1.0.0/16'") from None
    first, last = network[0], network[-1]
    if network.version == 4:
        octets = (range(low, high + 1) for low, high in zip(first.packed, last.packed, strict=True))
        return r"\.".join(f"0{{0,2}}(?:{'|'.join(map(str, each))})" for each in octets)

    bounds = list(zip(first.exploded.split(":"), last.exploded.split(":"), strict=True))
    groups = [_hex_group(low, high) for low, high in bounds]
    shortened = (
        ":".join(groups[:start]) + "::" + ":".join(groups[end:])
        for start, end in combinations(range(9), 2)
        if all(low == "0000" for low, _ in bounds[start:end])
    )
    return "|".join([":".join(groups), *shortened])


def _hex_group(low: str, high: str) -> str:
    """The four digits from `low` to `high`, whose leading zeros may be left out."""
    digits = "0123456789abcdef"
    places = [f"[{digits[int(a, 16) : int(b, 16) + 1]}]" for a, b in zip(low, high, strict=True)]
    spellings = ("".join(places[zeros:]) for zeros in range(4) if low.startswith("0" * zeros))
    return f"(?:{'|'.join(spellings)})"
