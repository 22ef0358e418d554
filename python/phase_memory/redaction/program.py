"""From rules to a running kernel, with what every scanner knows about text."""

from functools import lru_cache

from phase_memory import _kernels
from phase_memory.model.invisible import INVISIBLE
from phase_memory.model.scan import SHAPE, Program, Rule
from phase_memory.redaction.rulebook import log_shape, vocabulary

# The signs of derived fields: a quick test of a scrubbed record's JSON, which spares most records
# the search in `derived`. It decides nothing else, so it errs towards yes, on any spelling of JSON.
DIGEST_WORDS = "hash|digest|checksum|cksum|fingerprint|embedding|vector|sparse|lemma"
"""These may end a longer word, as in `simhash`."""
DIGEST_ABBREVIATIONS = "sha|md5|crc|adler|blake|xxh|mmh|murmur|fnv|hmac|etag|fp|vec|emb|embed"
TIME_WORDS = "at|ts|time|timestamp|date|created|updated|modified|expires"

_HEX = "[0-9A-Fa-f]"
_ALNUM = "[0-9A-Za-z]"
_BASE64 = r"(?:[\w+/-]|\\/)"
# One space at most: counting through prose would give the automaton many more states.
_REST_OF_KEY = r"(?: ?[\w.-]{1,32})?"
_NUMBER = r"-?\d[\d.eE+-]{0,32}"

_USUAL = [
    r"\[REDACTED:[\w:-]{1,45}\]",
    # Ids that are made from chance or a clock: UUIDs of versions 4 and 7, and ULIDs.
    rf"(?:{_HEX}{{8}}-{_HEX}{{4}}-4|01{_HEX}{{6}}-{_HEX}{{4}}-7){_HEX}{{3}}-[89ABab]{_HEX}{{3}}"
    rf"-{_HEX}{{12}}",
    r'"01[0-9A-HJKMNP-TV-Z]{24}"',
    # An escaped quote, dash or ideograph.
    rf"\\u[1-9A-Fa-f]{_HEX}{{3}}",
    # Long names in prose.
    r"(?:[A-Z][a-z]{3,14}){2,6}(?:[ .,()']|: |\\\"[ .,)])",
    # Times, fractions and padded serial numbers.
    rf'(?:["_](?:{TIME_WORDS})|[a-z](?:{TIME_WORDS.title()}))": ?1\d{{9,18}}[.\d]{{0,10}}',
    r'\.\d{1,24}(?:[,}\]]|Z|\+00:00)|000\d{1,12}"',
]
_SUSPECT = [
    rf"(?:(?i:{DIGEST_WORDS}|indices){_REST_OF_KEY}"
    rf'|(?i:(?:{DIGEST_ABBREVIATIONS})s?)(?:[A-Z\d_.-]{_REST_OF_KEY}| \w{{1,8}})?)\\*"\s*[:,]',
    rf'{_HEX}{{8}}|"{_HEX}{{6,7}}\\*"|(?:{_HEX}{{2}}[: ]){{7}}|[a-z0-9]{{26}}',
    rf'[A-Z]{_BASE64}{{15}}|{_BASE64}{{15}}[A-Z]|{_BASE64}{{6}}={{1,2}}\\*"',
    rf'(?:[a-mo-z][\d_-]{{0,2}}[A-Z]|[A-Z0-9][A-Z][a-z]){_BASE64}{{0,12}}"\s*[,}}\]]',
    # The start of a digest in base32 or base64, which mixes digits and cases as words do not.
    rf"{_ALNUM}{{5}}\d[A-Za-z]|\d[A-Za-z]{_ALNUM}{{5}}",
    r"[a-mo-z][+/]?[A-Z][a-z]{0,2}[A-Z\d]|[A-Z]{2}[a-z]{1,2}[A-Z\d]|[A-Za-z]\d{1,2}[A-Z][a-z]",
    # Eight numbers in a row, or in objects of an index and a weight.
    rf'(?:{_NUMBER}[\s,;:"\\n\[\]]+){{7}}-?\d',
    r'\d\.\d{1,24}\s*\}\s*,\s*\{\s*\\*"\w{1,16}\\*"\s*:\s*\d',
    # An escape could hide any of these.
    r"\\u00(?:2[bBdDfF]|3[0-9dD]|[46][1-9a-fA-F]|[57][0-9aAfF])",
]

_SIGNS = "|".join(_USUAL), "|".join(_SUSPECT)

# Listed, not asked of `unicodedata`, so that results do not change with Python's version.
_ZEROS = "\u0660\u06f0\u0966\u09e6\u0e50"  # Arabic, Persian, Devanagari, Bengali, Thai
_FOLDS = {
    # Full-width forms, but for the quote and backslash, which mean something in JSON.
    **{chr(code + 0xFEE0): bytes([code]) for code in range(0x21, 0x7F) if code not in b'"\\'},
    **{chr(ord(zero) + digit): b"%d" % digit for zero in _ZEROS for digit in range(10)},
    **dict.fromkeys([*"\xa0\u1680\u202f\u205f\u3000", *map(chr, range(0x2000, 0x200B))], b" "),
    # As with an escaped line break, these may lie inside a quoted value.
    **dict.fromkeys("\x85\u2028\u2029", b"\v"),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", b"-"),
    **{chr(code): b"" for first, last in INVISIBLE for code in range(first, last + 1)},
}

# Read backwards from a number: nothing but JSON, as far as the end of a string, a bracket that
# opens a line, or the limit of sight.
_NO_STRING = r"(?:[-+.\d\s,\[\]{}]|[eE]\d|eurt|eslaf|llun)"
_JSON_BEFORE = (
    rf"""\s*(?:[\[,]{_NO_STRING}*?[,:\]}}]|[,:])\s*(["\xfd\xfe])"""
    rf"|\s*(?:,{_NO_STRING}*)?\[\n|\s*,[-.\d, ]{{100}}"
)
_JSON_AFTER = r"""\s{0,64}(?:[}\]]|,\s{0,64}(?:[-\d\s\[{"\xfa-\xfe]|true|false|null|NaN|(?m:$)))"""

# A place is deep inside base64 if one alphabet runs for 128 characters before it and 192 after,
# or for two whole lines on either side of its own, all of one width. No header is asked for, since
# anyone can write one, and a value at either end of a payload is not deep inside it.
BASE64 = r"[\w+/-]"
LINE_BREAK = r"(?:\r?\n|\v{1,2})[ \t>]{0,24}"
_LINE_BACKWARDS = rf"[ \t>]{{0,24}}(?:\n\r?|\v{{1,2}}){BASE64}{{60,120}}"
_PAYLOAD_BACK = rf"{BASE64}{{128}}|{BASE64}{{0,120}}(?:{_LINE_BACKWARDS}){{2}}"
_PAYLOAD = "|".join(
    f"{letter}{{320}}|"
    + "|".join(
        f"(?:{letter}{{{width}}}{LINE_BREAK}){{5}}" for width in (60, 64, 70, 72, 76, 80, 100, 120)
    )
    for letter in ("[A-Za-z0-9+/]", r"[\w-]")
)


def fold(text: str) -> str:
    """A user's literal, spelled as rules see it."""
    return "".join(_FOLDS[each].decode() if each in _FOLDS else each for each in text)


def program(rules: tuple[Rule, ...], key: bytes) -> Program:
    patterns = _JSON_BEFORE, _JSON_AFTER, _PAYLOAD_BACK, _PAYLOAD, _SIGNS
    return Program(rules, SHAPE, _FOLDS, *patterns, vocabulary(), log_shape(), key)


def scanner(rules: tuple[Rule, ...], key: bytes = bytes(32)) -> "_kernels.active.Scanner":
    """The active twin's scanner for these rules. Equal rules share one, and what it compiled."""
    return _scanner(_kernels.backend(), rules, key)


@lru_cache(maxsize=32)
def _scanner(backend: str, rules: tuple[Rule, ...], key: bytes) -> "_kernels.active.Scanner":
    return _kernels.active.Scanner(program(rules, key))
