"""Finding and replacing values: fold the text, find triggers, try their rules, merge, replace."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, zip_longest
from operator import itemgetter
from typing import NamedTuple

from blake3 import blake3

from phase_memory.model.errors import InvalidInput
from phase_memory.model.scan import (
    LINE_SIGHT,
    LONG_VALUE_BYTES,
    LOOK_BACK_BYTES,
    MAX_ROUNDS,
    PAYLOAD_MARGIN,
    PAYLOAD_REACH,
    TRIGGER_BYTES,
    Checksum,
    LogShape,
    Program,
    Rule,
    Vocabulary,
)

# These bytes never occur in UTF-8, so no text can pose as one of them.
PLACEHOLDER = b"\xfa"
"""Stands for an earlier replacement, so that its words are no context for anything."""

KEY_END = b"\xff"
"""Stands between a JSON key and its value."""

QUOTES = {b"\xfe": b'\\"', b"\xfd": b'\\\\\\"'}
"""The quotes of JSON inside a string, one and two levels down."""

# An escaped line break is not a real one: it may lie inside a quoted value.
_ESCAPES = {b"n": b"\v", b"r": b"\v", b"t": b"\t", b"b": b"\b", b"f": b"\b", b"/": b"/"}

_FOLDABLE = re.compile(
    rb"""(?P<slashes>\\+)(?:(?P<letter>[nrtbf/"])|u(?P<code>[0-9A-Fa-f]{4}))?"""
    rb"|\[REDACTED(?::(?P<kind>[A-Za-z0-9_-]{1,32})(?::[0-9a-f]{12})?)?\]"
    rb"|%40"
    rb"|(?P<character>[\xc2-\xe3\xef\xf3][\x80-\xbf]+)"
)
_MAY_FOLD = re.compile(rb"[\\%R\xc2-\xe3\xef\xf3]")


class Folded:
    """`text` is `original` with escapes read, and wide or invisible characters made plain."""

    def __init__(self, original: bytes, folds: Mapping[str, bytes], kinds: Collection[str]) -> None:
        self.original = original
        self._marks = [(0, 0)]  # an offset in `text`, and the same place in `original`
        parts = []
        for found in _FOLDABLE.finditer(original) if _MAY_FOLD.search(original) else ():
            if (plain := _plain(found, folds, kinds)) is not None:
                length, copied = self._marks[-1]
                parts += [original[copied : found.start()], plain]
                self._marks.append((length + found.start() - copied + len(plain), found.end()))
        self.text = b"".join([*parts, original[self._marks[-1][1] :]])

    def unfold(self, offset: int) -> int:
        """Where an offset in `text` lies in `original`."""
        folded, original = self._marks[bisect_right(self._marks, offset, key=itemgetter(0)) - 1]
        return original + offset - folded

    def fold(self, offset: int, *, end: bool) -> int:
        """The way there. Inside something folded, a start moves left and an end moves right."""
        after = bisect_right(self._marks, offset, key=itemgetter(1))
        folded, original = self._marks[after - 1]
        place = folded + offset - original
        if after < len(self._marks):
            place = min(place, self._marks[after][0] - (not end))
        return max(place, folded)


def _plain(
    found: re.Match[bytes], folds: Mapping[str, bytes], kinds: Collection[str]
) -> bytes | None:
    if found["character"]:
        return folds.get(found["character"].decode())
    if found["code"]:
        code = int(found["code"], 16)
        character = "\ufffd" if 0xD800 <= code <= 0xDFFF else chr(code)
        return b"\xfe" if character == '"' else folds.get(character, character.encode())
    if found["letter"] == b'"':
        # Each level of nesting doubles the slashes before a quote, and adds one.
        return {1: b"\xfe", 5: b"\xfe", 3: b"\xfd", 7: b"\xfc"}.get(len(found["slashes"]) % 8)
    if found["slashes"]:
        return _ESCAPES.get(found["letter"])
    if found[0] == b"%40":
        return b"@"
    return PLACEHOLDER if not found["kind"] or found["kind"].decode() in kinds else None


_CAPITALS = range(ord("A"), ord("Z") + 1)


class Triggers:
    """The cheap first pass: the places where some rule is worth trying."""

    def __init__(self, program: Program) -> None:
        self._shape = program.shape
        self._rules: dict[bytes, list[tuple[int, list[int]]]] = {}
        for number, rule in enumerate(program.rules):
            for trigger in rule.triggers:
                capitals = [place for place, byte in enumerate(trigger) if byte in _CAPITALS]
                self._rules.setdefault(trigger.lower(), []).append((number, capitals))
        self._not_behind = [set(rule.not_behind) for rule in program.rules]
        self._any = re.compile(_tree(sorted(self._rules), first=True))

    def find(self, text: bytes, offset: int = 0) -> list[tuple[int, int]]:
        """Each rule's number with each place at which it has a trigger, counted from `offset`."""
        shape = text.translate(self._shape) + b" "
        hits, at = set(), -1
        while (found := self._any.search(shape, at + 1)) and (at := found.start()) < len(text):
            hits |= {
                (number, offset + at)
                for end in range(found.end(), at + TRIGGER_BYTES + 1)
                for number, capitals in self._rules.get(shape[at:end], ())
                if shape[at - 1] not in self._not_behind[number]  # at 0, that is the added space
                and all(text[at + place : at + place + 1].isupper() for place in capitals)
            }
        return list(hits)


def _tree(literals: Iterable[bytes], first: bool = False) -> bytes:
    """A pattern for sorted literals that shares their prefixes, since `re` would try each."""
    branches = []
    for head, group in groupby(literals, key=lambda literal: literal[:1]):
        if not head:
            return b""
        starts_number = b"(?<!00)" if first and head == b"0" else b""
        branches.append(re.escape(head) + starts_number + _tree(each[1:] for each in group))
    return b"(?:%b)" % (b"|".join(branches) or b"(?!)")


# A search for a literal is many times quicker than one for a class.
_IN_RUN = re.sub(rb"[\w+/-]", b"x", bytes(range(256)))
_RUN = re.compile(b"x" * 16 + b"x*")
_ID = re.compile(rb"[0-9a-f]{32,128}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RUN_SIGHT, _LEAST_SURPRISE, _ID_SURPRISE = 128, 6, 12
# Read backwards, so a capital ends a word. A number counts as one. What is no word is a pause.
_WORD = re.compile(rb"([a-z\x80-\xef]+[A-Z]?|[A-Z]+| \d)|[\n\v,;]| \.")
_CLUE_SIGHT, _CLUE_LETTERS, _CLUE_REACH, _PAUSE = 128, 16, 4, 2
_SHORTEST_COMPOUND = 5
# A telling word makes the ambiguous one after it certain, as in "Stripe key".
_TELLING, _AMBIGUOUS, _CERTAIN = 2, 5, 6


class Generated:
    """Runs that look generated, and what the words around them say."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._lead = compiled(vocabulary.lead)
        self._usual = set(vocabulary.usual_pairs.encode().split())
        self._surprise = lru_cache(maxsize=None)(self._surprise_of)
        clues = [(w[::-1], n) for n, words in vocabulary.clues for w in words.encode().split()]
        self._weights = {word.rstrip(b"*")[:_CLUE_LETTERS]: weight for word, weight in clues}
        self._endings = re.compile(b"|".join(w[:-1] for w, _ in clues if w.endswith(b"*")))

    def runs(self, text: bytes) -> Iterator[tuple[int, int, int, bool]]:
        """Each run's start behind its plain words, its end, its surprise, and if it is an id."""
        for found in _RUN.finditer(text.translate(_IN_RUN)):
            start, end = found.span()
            if _ID.fullmatch(text, start, end):
                yield start, end, _ID_SURPRISE, True
                continue
            sight = min(end, start + _RUN_SIGHT)
            if lead := self._lead.match(text, start, sight):
                start = lead.end()
            surprise = sum(map(self._surprise, text[start:sight], text[start + 1 : sight]))
            if surprise >= _LEAST_SURPRISE:
                yield start, end, surprise, False

    def _surprise_of(self, first: int, second: int) -> int:
        pair = bytes([first, second])
        if not pair[1:].isalnum():
            return -1
        if not pair.isalnum() or pair.isdigit():
            return 0
        if pair[:1].islower() and pair[1:].isupper():
            return 1
        return -1 if pair.lower() in self._usual else 2

    def evidence(self, key: bytes, text: bytes, at: int, end: int, is_id: bool) -> int:
        """How strongly the words around a run announce a credential. Below 0, they deny one."""
        before = (key and key + KEY_END) + text[max(0, at - _CLUE_SIGHT) : at]
        is_named = False
        if match_backwards(self._vocabulary.refers_back, before, len(before)):
            evidence = self.weigh(before, farthest=_PAUSE)
        elif is_named := bool(match_backwards(self._vocabulary.named, before, len(before))):
            evidence = self.weigh(before, behind_name=_CLUE_REACH if is_id else _PAUSE)
        else:
            evidence = self.weigh(before)
        if evidence < 0 or end - at > _RUN_SIGHT:
            return evidence
        if not (after := compiled(self._vocabulary.explained).match(text, end, end + _CLUE_SIGHT)):
            return evidence
        explained = self.weigh(text[slice(*value_span(after))], behind_name=_CLUE_REACH)
        if explained < 0:
            return evidence or -1
        return max(evidence, explained - _PAUSE * is_named)

    def weigh(self, text: bytes, behind_name: int = 1, farthest: int = _CLUE_REACH) -> int:
        """The evidence in the last words of `text`.

        What stands before the last word is at least `behind_name` away, and at most `farthest`.
        """
        behind = text[::-1][:_CLUE_SIGHT].partition(PLACEHOLDER)[0]
        words = [each or b"," for each in _WORD.findall(behind)]
        distance = evidence = step = 0
        for word, further, furthest in zip_longest(words, words[1:], words[2:], fillvalue=b""):
            weight = self._weight(word, further)
            if weight and weight + distance < 0:
                return evidence or -1
            if weight == _AMBIGUOUS and distance == 0:
                is_certain = (self._weight(further, furthest) or 0) >= _TELLING
                weight = _CERTAIN if is_certain else weight
            evidence = max(evidence, (weight or 0) - distance)
            if (word == b"," and step != _PAUSE) or (len(word) > 1 and weight != 0):
                step = _PAUSE if word == b"," else 1
                distance = min(max(distance + step, behind_name), farthest)
            if distance >= _CLUE_REACH:
                break
        return evidence

    def _weight(self, word: bytes, further: bytes) -> int | None:
        # Capitals may end a name, as in OpenAI. Other short words would spell one by chance.
        ends_name = word.isupper() and len(word + further) >= _SHORTEST_COMPOUND
        word, further = word.lower(), further.lower()
        stands_alone = (len(word) <= 2 and not ends_name) or self._weights.get(word) == 0
        for spelling in (word if stands_alone else word + further, word):
            if spelling[:_CLUE_LETTERS] in self._weights:
                return self._weights[spelling[:_CLUE_LETTERS]]
        return self._weights[ending[0]] if (ending := self._endings.match(word)) else None


_VERHOEFF_STEP = (1, 5, 7, 6, 2, 8, 3, 0, 9, 4)


def holds(checksum: Checksum, value: bytes) -> bool:
    """Each checksum reads a value's ASCII letters and digits, and skips the rest."""
    symbols = re.sub(rb"[^0-9A-Z]", b"", value.upper())
    digits = [symbol - ord("0") for symbol in symbols if symbol <= ord("9")]
    match checksum.name:
        case "luhn":
            doubled = (sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
            return (sum(digits[::-2]) + sum(doubled)) % 10 == 0
        case "verhoeff":
            return _verhoeff(digits)
        case "iban":
            numbers = (str(int(symbol, 36)) for symbol in (symbols[4:] + symbols[:4]).decode())
            return int("0" + "".join(numbers)) % 97 == 1
        case _:
            return _weighted(checksum, digits, symbols.lstrip(bytes(range(65, 91))))


def _verhoeff(digits: list[int]) -> bool:
    product = 0
    for place, digit in enumerate(reversed(digits)):
        for _ in range(place % 8):
            digit = _VERHOEFF_STEP[digit]
        # Multiplication among the symmetries of a pentagon: 0-4 turn it, 5-9 flip it.
        turn = (product + digit if product < 5 else product - digit) % 5
        product = turn + 5 * ((product < 5) != (digit < 5))
    return product == 0


def _weighted(checksum: Checksum, digits: list[int], symbols: bytes) -> bool:
    total = sum(weight * digit for weight, digit in zip(checksum.weights, digits, strict=False))
    index, place = total % checksum.modulus, len(checksum.weights)
    return place < len(symbols) and symbols[place : place + 1] == checksum.expected[index:][:1]


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def match_backwards(
    pattern: str, text: bytes, at: int, reach: int = LOOK_BACK_BYTES
) -> re.Match[bytes] | None:
    behind = text[max(0, at - reach) : at][::-1]
    return compiled(pattern).match(behind.ljust(reach, b"\n"))


def value_span(found: re.Match[bytes]) -> tuple[int, int]:
    groups = range(1, found.re.groups + 1)
    return next((found.span(group) for group in groups if found.start(group) >= 0), found.span())


def is_chance(program: Program, rule: Rule, text: bytes, at: int) -> bool:
    """Whether a trigger lies deep inside base64, where random bytes could have spelled it."""
    if not PAYLOAD_MARGIN <= at <= len(text) - PAYLOAD_MARGIN:
        return False
    behind = match_backwards(program.payload_back, text, at, PAYLOAD_REACH)
    if not behind or not compiled(program.payload).match(text, at - behind.end()):
        return False
    return not (rule.in_payload and compiled(rule.in_payload).match(text, at))


_LINE_END = re.compile(rb"[\n\v%b]" % KEY_END)


class Lines:
    """Tells the lines of a text that a program wrote from those that a person did."""

    def __init__(self, shape: LogShape, text: bytes) -> None:
        self._shape, self._text = shape, text
        # The last line is remembered, since places are asked about in order.
        self._line, self._is_log = range(0), False

    def is_log(self, at: int) -> bool:
        """Whether a place lies within sight of the start of a log line."""
        if at not in self._line:
            first = max(0, at + 1 - LINE_SIGHT)
            start = max(self._text.rfind(gap, first, at) for gap in b"\n\v" + KEY_END) + 1
            if start < first:
                return False
            line = _LINE_END.split(self._text[start : start + LINE_SIGHT - 1], maxsplit=1)[0]
            self._line = range(start, start + len(line))
            has_shape = bool(compiled(self._shape.log_line).match(line))
            self._is_log = has_shape and not self._is_speech(line)
        return self._is_log and at in self._line

    def _is_speech(self, line: bytes) -> bool:
        found = compiled(self._shape.speech).match(line)
        return bool(found and line[slice(*value_span(found))])


def try_rule(rule: Rule, text: bytes, at: int) -> tuple[int, int] | None:
    """The span of the value that `rule` finds from its trigger at `at`."""
    if rule.back:
        if not (behind := match_backwards(rule.back, text, at, rule.reach)):
            return None
        at = max(0, at - behind.end())
    if rule.not_after and match_backwards(rule.not_after, text, at):
        return None
    if rule.only_after and not match_backwards(rule.only_after, text, at):
        return None
    if rule.but_not and compiled(rule.but_not).match(text, at):
        return None
    if not (found := compiled(rule.pattern).match(text, at)):
        return None
    start, end = value_span(found)
    value = text[start:end]
    if len(value) <= LONG_VALUE_BYTES and (
        not value.strip(PLACEHOLDER)
        or (rule.not_before and compiled(rule.not_before).match(text, found.end()))
        or not all(holds(checksum, value) for checksum in rule.checksums)
        or any(compiled(pattern).fullmatch(value) for pattern in rule.unless)
    ):
        return None
    if rule.tail and (tail := compiled(rule.tail).match(text, end)):
        end = tail.end()
    return whole_characters(text, start, end)


def whole_characters(text: bytes, start: int, end: int) -> tuple[int, int]:
    """A pattern counts bytes, so it may stop inside a character."""
    while start < len(text) and 0x80 <= text[start] < 0xC0:
        start -= 1
    while end < len(text) and 0x80 <= text[end] < 0xC0:
        end += 1
    return start, end


class Finding(NamedTuple):
    """A value, in bytes of folded text."""

    start: int
    end: int
    rule: Rule


def merge(findings: Iterable[Finding]) -> list[Finding]:
    """Join findings that overlap. The first names the whole, and of those the longest."""
    merged: list[Finding] = []
    for finding in sorted(findings, key=lambda each: (each.start, -each.end)):
        if merged and finding.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(finding.end, merged[-1].end))
        else:
            merged.append(finding)
    return merged


def in_code_points(folded: Folded, findings: list[Finding]) -> list[tuple[int, int, str, bool]]:
    """Where merged findings lie in the original text."""
    spans, counted, end = [], 0, 0
    for finding in findings:
        first, last = folded.unfold(finding.start), folded.unfold(finding.end)
        start = end + len(folded.original[counted:first].decode())
        counted, end = last, start + len(folded.original[first:last].decode())
        spans.append((start, end, finding.rule.kind, finding.rule.credential))
    return spans


def replace(
    program: Program, folded: Folded, findings: list[Finding], counts: Counter[str]
) -> bytes:
    parts, copied = [], 0
    for start, end, rule in findings:
        label = rule.kind
        if rule.pseudonym:
            label += ":" + _pseudonym(program.key, rule, folded.text[start:end])
        quote = _json_quote(program, folded.text, start, end)
        parts += [folded.original[copied : folded.unfold(start)], quote]
        parts += [f"[REDACTED:{label}]".encode(), quote]
        copied = folded.unfold(end)
        counts[rule.kind] += 1
    return b"".join([*parts, folded.original[copied:]])


def _pseudonym(key: bytes, rule: Rule, value: bytes) -> str:
    if not rule.credential:  # an address or a number is the same however it is laid out
        value = value.lower() if b"@" in value else value.lower().translate(None, b" -()")
    return blake3(rule.kind.encode() + b":" + value, key=key).hexdigest(6)


def _json_quote(program: Program, text: bytes, start: int, end: int) -> bytes:
    """The quote that keeps JSON valid where a placeholder takes the place of a number."""
    if text[start:end].strip(b"0123456789.+-eE") or not compiled(program.json_after).match(
        text, end
    ):
        return b""
    if not (before := match_backwards(program.json_before, text, start)):
        return b""
    return QUOTES.get(before.string[slice(*value_span(before))], b'"')


class Scanner:
    """A program of rules, ready to run."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._kinds = {rule.kind for rule in program.rules}
        self._triggers = Triggers(program)
        self._generated = Generated(program.vocabulary)
        self._skips_ids = not any(rule.in_ids for rule in program.rules)
        self._needs = [(n, *r.generated) for n, r in enumerate(program.rules) if r.generated]

    def scrub(
        self, texts: Sequence[str], keys: Sequence[str] | None = None
    ) -> tuple[list[str], dict[str, int]]:
        """The texts with placeholders for their values, and how many there were of each kind.

        `keys[i]` names the JSON key that holds `texts[i]`. An unchanged text is the same object.
        """
        for each in (*texts, *(keys or ())):
            utf8(each)
        if keys is not None and len(keys) != len(texts):
            raise InvalidInput("there must be one key for each text")
        counts: Counter[str] = Counter()
        scrubbed = [
            self._scrub(text, key, counts)
            for text, key in zip(texts, keys or [""] * len(texts), strict=True)
        ]
        return scrubbed, dict(sorted(counts.items()))

    def find(self, text: str, key: str = "") -> list[tuple[int, int, str, bool]]:
        """Each value's start and end in code points, its kind, and whether it is a credential."""
        folded = Folded(utf8(text), self._program.folds, self._kinds)
        return in_code_points(folded, self._find(folded.text, *self._context(key)))

    def may_hold_derived(self, record: bytes) -> bool:
        """Whether a record's JSON has any of the program's `derived_signs`."""
        signs = compiled("{}|({})".format(*self._program.derived_signs))
        return any(found[1] for found in signs.finditer(record))

    def _scrub(self, text: str, key: str, counts: Counter[str]) -> str:
        current, context = utf8(text), self._context(key)
        for rounds in range(MAX_ROUNDS):
            folded = Folded(current, self._program.folds, self._kinds)
            if not (findings := self._find(folded.text, *context)):
                return current.decode() if rounds else text
            current = replace(self._program, folded, findings, counts)
        return "[REDACTED]"

    def _context(self, key: str) -> tuple[bytes, bytes]:
        """The key, if it means something; and what rules see before the text, if it is a label."""
        if not (name := utf8(key)):
            return b"", b""
        evidence = self._generated.weigh(name)
        if evidence > 0 or any(self._program.rules[n].keyed for n, _ in self._triggers.find(name)):
            return name, name + KEY_END
        return name if evidence else b"", b""

    def _find(self, text: bytes, key: bytes, label: bytes) -> list[Finding]:
        whole, skip = label + text, len(label)
        hits, searched = [], 0
        for at, end, surprise, is_id in self._generated.runs(text):
            evidence = self._generated.evidence(key, text, at, end, is_id)
            hits += [(n, skip + at) for n, s, e in self._needs if surprise >= s and evidence >= e]
            if is_id and self._skips_ids:
                hits += self._triggers.find(whole[searched : skip + at], searched)
                searched = skip + end
        hits += self._triggers.find(whole[searched:], searched)
        findings = []
        # A rule is not tried inside a value that it has found, nor a run inside any value.
        found_up_to: dict[int, int] = {}
        covered, lines = 0, Lines(self._program.log_shape, whole)
        for number, at in sorted(hits, key=itemgetter(1, 0)):
            rule = self._program.rules[number]
            is_taken = at < (covered if rule.generated else found_up_to.get(number, 0))
            if is_taken or is_chance(self._program, rule, whole, at):
                continue
            if (
                rule.not_in_logs
                and compiled(rule.not_in_logs).match(whole, at)
                and lines.is_log(at)
            ):
                continue
            if span := try_rule(rule, whole, at):
                start, end = span
                found_up_to[number], covered = end, max(covered, end)
                if end > skip:
                    findings.append((number, Finding(max(0, start - skip), end - skip, rule)))
        return merge(finding for _, finding in sorted(findings, key=itemgetter(0)))


def utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise InvalidInput("only strings can be scrubbed")
    try:
        return text.encode()
    except UnicodeEncodeError:
        pass  # raised below, since this exception holds the text
    raise InvalidInput("a string holds a lone surrogate; decode its source as valid Unicode")
