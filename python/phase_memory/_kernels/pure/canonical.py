"""Canonical JSON (RFC 8785), and the action ids made from it.

Every refusal is worded here: the Rust twin writes the ordinary values, and hands the rest back.
"""

import math
from collections.abc import Iterable
from json.encoder import encode_basestring
from typing import Any

from blake3 import blake3

from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_DEPTH, MAX_DOCUMENT_BYTES

_MAX_EXACT_INTEGER = 2**53 - 1


def canonical_json(value: object, extended: bool) -> bytes:
    """`extended` also writes what the RFC refuses: big integers, NaN, infinities, surrogates."""
    text = _write(value, extended, 0)
    try:
        return text.encode("utf-8", "surrogatepass" if extended else "strict")
    except UnicodeEncodeError:
        pass  # that error holds the text, so it must not become the context of ours
    raise InvalidInput("a string holds a lone surrogate; decode its source as valid Unicode")


def action_id(action: object) -> str:
    return _id(canonical_action(action, None))


def action_ids(actions: Iterable[object]) -> list[str]:
    return [_id(canonical_action(action, position)) for position, action in enumerate(actions)]


def canonical_action(action: object, position: int | None) -> bytes:
    """The bytes that an id is the hash of. `position` is the action's place in a batch."""
    try:
        if not isinstance(action, dict):
            raise InvalidInput(f"an action must be a dict, not {type(action).__name__}")
        members = _members(action)
        members.pop("id", None)
        if len(form := canonical_json(members, False)) > MAX_DOCUMENT_BYTES:
            raise InvalidInput(f"it takes over {MAX_DOCUMENT_BYTES:,} bytes; split it")
        return form
    except InvalidInput as error:
        raise error.at("action" if position is None else f"actions[{position}]") from None


def _id(form: bytes) -> str:
    return "action:" + blake3(form).hexdigest()


def _write(value: object, extended: bool, depth: int) -> str:
    # Scalars are read through their base type, because enums override `str` and `repr`.
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict | list | tuple):
        if depth == MAX_DEPTH:
            raise InvalidInput(
                f"a value is nested over {MAX_DEPTH} levels deep, or contains itself; flatten it"
            )
        if not isinstance(value, dict):
            return "[" + ",".join([_write(item, extended, depth + 1) for item in value]) + "]"
        members = _members(value)
        written = [
            f"{encode_basestring(key)}:{_write(members[key], extended, depth + 1)}"
            for key in sorted(members, key=None if "".join(members).isascii() else _utf16)
        ]
        return "{" + ",".join(written) + "}"
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return _integer(int.__int__(value), extended)
    if isinstance(value, float):
        return _float(float.__float__(value), extended)
    raise InvalidInput(
        f"a value of type {type(value).__name__} is not JSON; "
        "convert it to a str, number, bool, list, dict or None"
    )


def _members(value: dict[Any, object]) -> dict[str, object]:
    """A plain copy, whose keys compare as the text that they hold."""
    members = {}
    for key, item in value.items():
        if not isinstance(key, str):
            raise InvalidInput(f"a key is of type {type(key).__name__}; convert it to a str")
        if (text := str.__str__(key)) in members:
            raise InvalidInput("two keys of one object hold the same text; remove one")
        members[text] = item
    return members


def _utf16(key: str) -> bytes:
    return key.encode("utf-16-be", "surrogatepass")


def _integer(number: int, extended: bool) -> str:
    if abs(number) <= _MAX_EXACT_INTEGER:
        return str(number)
    if extended:
        return hex(number)  # decimal digits could equal those of a nearby float
    raise InvalidInput("an integer is beyond 2^53 - 1, where JSON rounds; pass it as a string")


def _float(number: float, extended: bool) -> str:
    """The shortest digits that read back as `number`, laid out as ECMAScript does."""
    if not math.isfinite(number):
        if extended:
            return repr(number)
        raise InvalidInput("a number is NaN or infinite, which JSON lacks; use None or a string")
    if number == 0:
        return "0"
    if number < 0:
        return "-" + _float(-number, extended)
    mantissa, _, suffix = repr(number).partition("e")
    if not suffix:
        return mantissa.removesuffix(".0")
    digits, exponent = mantissa.replace(".", ""), int(suffix)
    if 0 < exponent < 21:
        return digits.ljust(exponent + 1, "0")
    if -7 < exponent < 0:
        return "0." + "0" * (-exponent - 1) + digits
    return f"{mantissa}e{exponent:+}"
