"""What the scanning kernels are given. They hold loops; everything they know arrives here.

Patterns are ASCII regular expressions that run on the UTF-8 bytes of folded text, in the subset
on which Python and Rust agree. An empty pattern is no pattern.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

TRIGGER_BYTES = 8
"""How much of a trigger is compared."""

_GAPS = b"\t\n\v\f\r\"'`=]\xfc\xfd\xfe\xff"
_CASED_SHAPE = bytes.maketrans(b"123456789" + _GAPS, b"0" * 9 + b" " * len(_GAPS))
SHAPE = _CASED_SHAPE.lower()
"""Triggers ignore case, which digit it is, and which kind of gap ends a name."""

LOOK_BACK_BYTES = 128
"""How far a backward pattern sees. Before the start of the text it sees line feeds."""

LONG_VALUE_BYTES = 512
"""A longer value is replaced without further checks, so that no long stretch is read twice."""

PAYLOAD_MARGIN = 120
"""No place this near to either end of a text is deep inside base64, so none is tested."""

PAYLOAD_REACH = 512
"""How far `Program.payload_back` sees."""

LINE_SIGHT = 4096
"""A place further than this from the start of its line is not taken to be in a log line."""

MAX_ROUNDS = 32
"""A replacement can expose its neighbour, so a changed text is scanned again. One that
has not settled after this many scans is withheld whole, which keeps the time linear."""


def shapes(triggers: Iterable[str | bytes], *, cased: bool = False) -> tuple[bytes, ...]:
    """Literals as the kernels compare them. A capital that is kept matches only itself."""
    encoded = (each.encode() if isinstance(each, str) else each for each in triggers)
    shape = _CASED_SHAPE if cased else SHAPE
    return tuple({each[:TRIGGER_BYTES].translate(shape): None for each in encoded})


class Vocabulary(NamedTuple):
    """What tells a generated run from words, and a credential from an id. Spaces separate."""

    lead: str
    """Matches the plain words with which a run may start. They count as words before it."""
    usual_pairs: str
    """The pairs of letters that are common in words."""
    clues: tuple[tuple[int, str], ...]
    """Words by their weight. The head of `[clues]` in `rules.toml` says how they are weighed."""
    named: str
    """Matches, backwards, before a run that has a name of its own."""
    refers_back: str
    """Matches, backwards, before a run that an earlier sentence announced."""
    explained: str
    """Matches after a run that the next words explain. Its group is those words."""


class LogShape(NamedTuple):
    """What tells a line that a program wrote. Both patterns are matched at the line's start."""

    log_line: str
    speech: str
    """Has a value, as a rule's pattern does, in a line in which a person speaks."""


class Checksum(NamedTuple):
    """A named validator: `luhn`, `verhoeff`, `iban` or `weighted`.

    `weighted` multiplies the value's first digits by `weights`. Their sum, modulo `modulus`,
    is the index in `expected` of the character that must follow them.
    """

    name: str
    weights: tuple[int, ...] = ()
    modulus: int = 1
    expected: bytes = b""


class Rule(NamedTuple):
    """One way to recognise one kind of value."""

    kind: str
    triggers: tuple[bytes, ...]
    """Shapes (see `SHAPE`) at which to try. A first digit must start a number."""
    pattern: str
    """Matched at the trigger. The value is the first group that took part, else the whole match."""
    not_behind: bytes = b""
    """A trigger does not count behind one of these shapes. It is the cheapest veto."""
    back: str = ""
    """Matched on the text before the trigger, read backwards; `pattern` starts where it ends."""
    reach: int = LOOK_BACK_BYTES
    """How far `back` sees."""
    not_after: str = ""
    """Vetoes if it matches the text before the match, read backwards."""
    but_not: str = ""
    """Vetoes if it matches where `pattern` would."""
    not_before: str = ""
    """Vetoes if it matches the text after the match."""
    unless: tuple[str, ...] = ()
    """Each vetoes if it matches the whole value."""
    checksums: tuple[Checksum, ...] = ()
    keyed: bool = False
    """Whether its trigger in a JSON key makes that key context for the key's value."""
    credential: bool = False
    pseudonym: bool = False
    in_payload: str = ""
    """Deep inside base64, a trigger counts only if this matches there: what chance never spells."""
    in_ids: bool = True
    """Whether its triggers are wanted inside a UUID or a long run of hex. If no rule's are, none
    are looked for there."""
    generated: tuple[int, int] | None = None
    """It is also tried at each run that has at least this surprise, and this evidence around it."""
    tail: str = ""
    """A value that has passed every check also takes what this matches after it."""
    only_after: str = ""
    """Must match the text before the match, read backwards."""
    not_in_logs: str = ""
    """Vetoes in a log line, if it matches at the trigger."""


class CheckedRule(Rule):
    """A rule on which the twins agree, and that runs in linear time. Plugins may give no other."""

    __slots__ = ()

    @classmethod
    def _make(cls, fields: Iterable[Any]) -> Rule:  # type: ignore[override]
        """What `_replace` gives has not been checked."""
        return Rule(*fields)


class Program(NamedTuple):
    """A scanner's rules, and what it needs to know about text."""

    rules: tuple[Rule, ...]
    """Where two find the same span, the earlier names it."""
    shape: bytes
    """Translates each byte into what a trigger sees. Every digit becomes `0`."""
    folds: dict[str, bytes]
    """Characters that stand for an ASCII one, or for nothing."""
    json_before: str
    """Matches, backwards, before a bare JSON number; its group is the quote in use there."""
    json_after: str
    """Matches after a bare JSON number."""
    payload_back: str
    """Matches, backwards, before a place that may be deep inside base64."""
    payload: str
    """Matches from where `payload_back` ends, if the place is."""
    derived_signs: tuple[str, str]
    """What to pass over in a record's JSON, and what may be a derived field there."""
    vocabulary: Vocabulary
    log_shape: LogShape
    key: bytes
    """The 32 bytes that pseudonyms are made with."""
