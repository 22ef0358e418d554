"""Taking the texts out of JSON values, and putting others in their places.

A text is a key, a string, or a whole number long enough to be a PIN or a card number.
"""

from collections.abc import Iterator
from typing import Any


def _digits(value: Any) -> str | None:
    """Data frames write a column of card numbers as floats, so those count too."""
    if type(value) is int and abs(value) >= 1000:
        return str(value)
    if type(value) is float and value.is_integer() and 1e8 <= abs(value) < 1e18:
        return str(int(value))
    return None


def leaves(values: list[Any], max_depth: int) -> tuple[list[str], list[str]] | None:
    """Every text in order, and for each the nearest key above it ("" for a key itself).

    A member called "value" goes by the "name" or "key" before it, or else by its object's key.
    None unless all is valid Unicode, of the exact JSON types and within `max_depth`.
    """
    texts: list[str] = []
    keys: list[str] = []

    def visit(value: Any, key: str, levels_left: int) -> bool:
        kind = type(value)
        if (text := value if kind is str else _digits(value)) is not None:
            texts.append(text)
            keys.append(key)
            return True
        if kind is list and levels_left:
            return all(visit(item, key, levels_left - 1) for item in value)
        if kind is dict and levels_left:
            for name, item in value.items():
                if not (type(name) is str and visit(name, "", 0)):
                    return False
                if not visit(item, key if name in ("value", "Value") else name, levels_left - 1):
                    return False
                if name in ("name", "Name", "key", "Key") and type(item) is str:
                    key = item
            return True
        return value is None or kind in (bool, int, float)

    try:
        is_plain = all(visit(value, "", max_depth) for value in values)
        "".join(texts).encode()
    except ValueError:  # a lone surrogate, or an integer too long for `str`
        return None
    return (texts, keys) if is_plain else None


def rebuild(values: list[Any], texts: list[str]) -> list[Any]:
    """Deep copies of values that `leaves` accepted, with `texts` in place of their own.

    Keys that have become equal are numbered, so that no member is lost.
    """
    remaining = iter(texts)
    return [_rebuild(value, remaining) for value in values]


def _rebuild(value: Any, texts: Iterator[str]) -> Any:
    kind = type(value)
    if kind is str:
        return next(texts)
    if digits := _digits(value):
        text = next(texts)
        return value if text == digits else text
    if kind is list:
        return [_rebuild(item, texts) for item in value]
    if kind is dict:
        members: dict[str, Any] = {}
        for item in value.values():
            key = next(texts)
            while key in members:
                key = f"{key} #{len(members) + 1}"
            members[key] = _rebuild(item, texts)
        return members
    return value


def weigh(data: bytes, weights: bytes) -> int:
    """The sum over `data`, where `weights` has an entry for each of the 256 bytes."""
    return sum(data.translate(weights))
