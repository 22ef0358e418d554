"""Rules from users' patterns and terms: parsed, checked for running time, and given triggers.

A pattern becomes a small tree over bytes, from which it is written out again. So the dialects of
Python and Rust cannot disagree about it, and what the tree cannot hold is refused.
"""

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from re import _parser  # type: ignore[attr-defined]  # `re` has no public parser
from typing import Any

from phase_memory.model.scan import (
    LONG_VALUE_BYTES,
    LOOK_BACK_BYTES,
    TRIGGER_BYTES,
    CheckedRule,
    Rule,
    shapes,
)
from phase_memory.redaction.plugins import KIND
from phase_memory.redaction.program import fold

EVERY_BYTE = frozenset(range(256))

# The letters that changing the case of their fellows never gives, such as the final sigma.
_ODD_CASES = (
    "\xb5\xdf\u01c5\u01c8\u01cb\u01f2\u03c2\u03d0\u03d1\u03d5\u03d6\u03f0\u03f1\u03f4\u03f5\u1e9e"
)
_CATEGORIES = {"DIGIT": rb"\d", "SPACE": rb"\s", "WORD": rb"\w"}
_UNSUPPORTED = {
    "AT": r"has an anchor; only a \b at its very start or end is possible",
    "ASSERT": "looks ahead or behind; match the context, and put (?P<value>...) round the rest",
    "GROUPREF": "refers back to a group; spell the alternatives out",
    "POSSESSIVE": "has a possessive repeat; use a plain one",
    "ATOMIC": "has an atomic group; use (?:...)",
}


@dataclass(frozen=True)
class Choice:
    options: tuple["Items", ...]
    is_value: bool = False


@dataclass(frozen=True)
class Repeat:
    body: "Items"
    least: int
    most: int | None
    lazy: bool


Item = frozenset[int] | Choice | Repeat
Items = tuple[Item, ...]


def parse(pattern: str) -> tuple[bool, Items, bool]:
    r"""Whether it starts with `\b`, its items, and whether it ends with `\b`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # such as [[:alpha:]], which is no class here
            parsed = _parser.parse(pattern)
    except (re.error, Warning, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression ({error})") from None
    nodes, boundary = list(parsed), (_parser.AT, _parser.AT_BOUNDARY)
    starts, ends = nodes[:1] == [boundary], nodes[-1:] == [boundary]
    value_group = parsed.state.groupdict.get("value", 0)
    return starts, _items(nodes[starts : len(nodes) - ends], parsed.state.flags, value_group), ends


def write(items: Items) -> str:
    return "".join(map(_write, items))


def _write(item: Item) -> str:
    match item:
        case Choice(options, is_value):
            return f"({'' if is_value else '?:'}{'|'.join(map(write, options))})"
        case Repeat(body, least, most, lazy):
            return f"(?:{write(body)}){{{least},{'' if most is None else most}}}{'?' * lazy}"
        case _:
            return "[" + "".join(f"\\x{byte:02x}" for byte in sorted(item)) + "]"


def _items(nodes: Any, flags: int, value_group: int) -> Items:
    items: list[Item] = []
    for operator, argument in nodes:
        match str(operator):
            case "LITERAL" if argument > 0x7F:
                items.append(_spellings(chr(argument), flags))
            case "IN" if all(str(kind) == "LITERAL" for kind, _ in argument) and (
                max(code for _, code in argument) > 0x7F
            ):
                items.append(Choice(tuple(_items([each], flags, 0) for each in argument)))
            case "LITERAL" | "IN":
                members = argument if str(operator) == "IN" else [(operator, argument)]
                items.append(_class(members, flags))
            case "NOT_LITERAL":
                items.append(_class([("NEGATE", None), ("LITERAL", argument)], flags))
            case "ANY":
                items.append(EVERY_BYTE if flags & re.DOTALL else EVERY_BYTE - {ord("\n")})
            case "BRANCH":
                items.append(Choice(tuple(_items(o, flags, value_group) for o in argument[1])))
            case "SUBPATTERN":
                group, on, off, body = argument
                inner = _items(body, (flags | on) & ~off, value_group)
                items += [Choice((inner,), is_value=True)] if group == value_group else inner
            case "MAX_REPEAT" | "MIN_REPEAT" as repeat:
                least, most, body = argument
                most = None if most == _parser.MAXREPEAT else most
                inner = _items(body, flags, value_group)
                items.append(Repeat(inner, least, most, lazy=repeat == "MIN_REPEAT"))
            case other:
                raise ValueError(_UNSUPPORTED.get(other.partition("_")[0], "can never match"))
    return tuple(items)


def _spellings(character: str, flags: int) -> Choice:
    cases = _cases(character) if flags & re.I else {character}
    forms = {fold(unicodedata.normalize(f, each)) for each in cases for f in ("NFC", "NFD")}
    return _one_of({form.encode() for form in forms})


def _cases(character: str) -> set[str]:
    """Some letters have more than two, as sigma has."""
    folded = character.casefold()
    usual = {character, character.lower(), character.upper(), folded, folded.upper()}
    return usual.union(each for each in _ODD_CASES if each.casefold() == folded)


def _one_of(forms: set[bytes]) -> Choice:
    """Forms share their common start, so that a matcher has one way to try. The longest wins."""
    options: list[Items] = []
    for start in sorted({form[:1] for form in forms}, reverse=True):
        rests = {form[1:] for form in forms if form[:1] == start}
        if len(rests) > 1:
            options.append((frozenset(start), _one_of(rests)))
        else:
            options.append(tuple(frozenset([byte]) for byte in start + rests.pop()))
    return Choice(tuple(options))


def _class(members: Any, flags: int) -> frozenset[int]:
    found: set[int] = set()
    for operator, argument in members:
        match str(operator):
            case "CATEGORY":
                *words, name = str(argument).split("_")
                named = frozenset(b"".join(re.findall(_CATEGORIES[name], bytes(range(128)))))
                found |= EVERY_BYTE - named if "NOT" in words else named
            case "LITERAL" | "RANGE":
                first, last = argument if str(operator) == "RANGE" else (argument, argument)
                if last > 0x7F:
                    raise ValueError(
                        "has a range or class that goes outside ASCII; list the letters"
                    )
                found.update(range(first, last + 1))
    if flags & re.IGNORECASE:
        found.update(bytes(found).swapcase())
    if str(members[0][0]) == "NEGATE":
        found ^= EVERY_BYTE
    if not found:
        raise ValueError("can never match")
    return frozenset(found)


_MAX_PATHS = 256
_MAX_ITEMS = 4096
_MAX_NESTING = 20
_MAX_TRIGGERS = 64
_ALNUM = "[A-Za-z0-9]"


def pattern_rule(kind: str, pattern: str, *, credential: bool = False) -> Rule:
    """A rule that replaces each match, or only its group `(?P<value>...)` if it has one.

    Raises `ValueError`, with the reason, if the twins could differ on it or it could run away.
    """
    if not KIND.fullmatch(kind):
        raise ValueError(f"the kind {kind!r} must be a word of at most 32 letters, digits, _ or -")
    try:
        starts_word, items, ends_word = parse(pattern)
        open_ended = _check(items)
    except ValueError as error:
        raise ValueError(f"the pattern for {kind!r} {error}") from None

    written = write(items)
    offset, triggers = max(_trigger_places(items), key=lambda place: min(map(len, place[1])))
    if not (offset or starts_word) and any(each.startswith(b"0") for each in triggers):
        # Only a number's first digit is a trigger, so a match inside one takes its head along.
        written, triggers = "[0-9]*" + written, {*triggers, b"0"}
    if ends_word and not open_ended:
        value = written if re.compile(written).groups else f"({written})"
        written = value + "(?:[^A-Za-z0-9]|(?m:$))"
    return CheckedRule(
        kind,
        tuple(sorted(triggers)),
        written,
        back=f"(?s:.{{{offset}}})" if offset else "",
        not_after=_ALNUM if starts_word else "",
        not_before=_ALNUM if ends_word and open_ended else "",
        credential=credential is True,
    )


def term_rule(kind: str, term: str) -> Rule:
    """A rule for a word or phrase, in any case and with any spacing, but not inside a word."""
    term = fold(unicodedata.normalize("NFC", term)).strip()
    if not 0 < len(term.encode()) <= LOOK_BACK_BYTES:
        raise ValueError(f"each term for {kind!r} must have 1 to {LOOK_BACK_BYTES} bytes")
    start, end = (r"\b" if re.match(_ALNUM, edge) else "" for edge in (term[0], term[-1]))
    words = r"\s{1,8}".join(map(re.escape, term.split()))
    words = re.sub("[sS]{2}|[ßẞ]", "(?:ss|(?-i:[ßẞ]))", words)  # the capitals of ß are also SS
    return pattern_rule(kind, "(?i)" + start + words + end)


def _check(items: Items) -> bool:
    """Refuse what could take more than linear time. Returns whether its end is open."""
    if _width(items, min) == 0:
        raise ValueError("can match an empty text")
    bounded = _close_end(items)
    if _size(bounded, 0) > _MAX_ITEMS or _width(bounded, max) > LONG_VALUE_BYTES:
        raise ValueError(f"is too large; it may match at most {LONG_VALUE_BYTES} bytes")
    if _paths(bounded, frozenset()) > _MAX_PATHS:
        raise ValueError(
            "could run away, as it can match one text in too many ways; "
            "end each repeat with a character that the repeat cannot match"
        )
    return bounded != items


def _close_end(items: Items) -> Items:
    """Without a last, unbounded repeat of one class, which is safe: nothing after it can fail."""
    match items[-1:]:
        case (Repeat((frozenset(),) as body, least, None, False),):
            return (*items[:-1], Repeat(body, least, least, False))
        case (Choice((only,), is_value),):
            return (*items[:-1], Choice((_close_end(only),), is_value))
    return items


def _size(items: Items, depth: int) -> int:
    if depth > _MAX_NESTING:
        raise ValueError(f"has groups more than {_MAX_NESTING} deep")
    size = 0
    for item in items:
        match item:
            case Repeat(most=None):
                raise ValueError("could run away; give each + or * but a last one a limit: {1,32}")
            case Repeat(body, _, int(most)):
                if _width(body, min) == 0:
                    raise ValueError("repeats a group that can match an empty text")
                size += max(most, 1) * _size(body, depth + 1)
            case Choice(options):
                size += sum(_size(option, depth + 1) for option in options)
            case _:
                size += 1
    return size


def _width(items: Items, extreme: Callable[[list[int]], int]) -> int:
    """The fewest or the most bytes matched. An unbounded repeat counts as very many."""
    total = 0
    for item in items:
        match item:
            case Repeat(body, least, most):
                total += extreme([least, 1 << 32 if most is None else most]) * _width(body, extreme)
            case Choice(options):
                total += extreme([_width(option, extreme) for option in options])
            case _:
                total += 1
    return total


def _first(items: Items, then: frozenset[int]) -> frozenset[int]:
    """The bytes that can come first, if `then` can come after the items."""
    for item in reversed(items):
        match item:
            case Repeat(body, least):
                then = _first(body, then) | (then if least == 0 else frozenset())
            case Choice(options):
                then = frozenset().union(*(_first(option, then) for option in options))
            case _:
                then = item
    return then


def _paths(items: Items, then: frozenset[int]) -> int:
    """At most how many ways a backtracking matcher may have to try, on any one text."""
    paths = 1
    for item in reversed(items):
        match item:
            case Repeat(body, least, int(most)):
                again = _first(body, then)
                inner = _paths(body, then | again if most > 1 else then)
                paths *= inner**most * (most - least + 1 if again & then else 1)
            case Choice(options):
                ways = [(_first(option, then), _paths(option, then)) for option in options]
                shared = (sum(n for first, n in ways if byte in first) for byte in range(256))
                paths *= max(shared) if len(ways) > 1 else ways[0][1]
        then = _first((item,), then)
    return paths


def _trigger_places(items: Items) -> Iterator[tuple[int, set[bytes]]]:
    """Fixed offsets in a match, each with the shapes that it can have from there."""
    offset = 0
    for place, item in enumerate(items):
        heads = _heads(items[place:])
        if offset == 0 or not any(head[:1] in (b"", b"0") for head in heads):
            yield offset, heads
        offset += (width := _width((item,), min))
        is_best = min(map(len, heads)) == min(TRIGGER_BYTES, _width(items[place:], min))
        if is_best or width != _width((item,), max) or offset > LOOK_BACK_BYTES:
            return


def _heads(items: Items) -> set[bytes]:
    """The longest beginnings of which there are few enough."""
    finished: set[bytes] = set()
    growing = {(b"", items)}
    for length in range(TRIGGER_BYTES):
        longer, ended = set(), set()
        for head, rest in growing:
            for shape, after in _steps(rest):
                if shape:
                    longer.add((head + shape, after))
                else:
                    ended.add(head)
        if length and len({head for head, _ in longer}) > _MAX_TRIGGERS:
            break
        growing = longer
        finished |= ended
    return finished | {head for head, _ in growing}


def _steps(items: Items) -> Iterator[tuple[bytes, Items]]:
    """Each shape that can come next, with what remains after it; an empty one at the end."""
    if not items:
        yield b"", ()
        return
    item: Item = items[0]
    match item:
        case Repeat(body, least, most, lazy):
            if least == 0:
                yield from _steps(items[1:])
            if most != 0:
                again = Repeat(body, max(least - 1, 0), most and most - 1, lazy)
                yield from _steps((*body, again, *items[1:]))
        case Choice(options):
            for option in options:
                yield from _steps(option + items[1:])
        case _:
            yield from ((shape, items[1:]) for shape in shapes(bytes([byte]) for byte in item))
