"""A user's regular expression as a small tree over bytes, from which it is written out again.

The kernels never see the user's spelling, so the dialects of Python and Rust cannot disagree
about it. What the tree cannot hold is refused.
"""

import re
import unicodedata
import warnings
from dataclasses import dataclass
from re import _parser  # type: ignore[attr-defined]  # `re` has no public parser
from typing import Any

from phase_memory.redaction.program import fold

EVERY_BYTE = frozenset(range(256))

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
    cases = {character, character.lower(), character.upper()} if flags & re.I else {character}
    forms = {fold(unicodedata.normalize(f, each)) for each in cases for f in ("NFC", "NFD")}
    longest_first = sorted((form.encode() for form in forms), key=lambda form: (-len(form), form))
    return Choice(tuple(tuple(frozenset([byte]) for byte in form) for form in longest_first))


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
