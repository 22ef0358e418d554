"""Keeping results without a lock. Two threads may at worst both compute the same value."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Text = TypeVar("Text", str, bytes)

_MOST_BYTES, _ENTRY_BYTES = 2 << 20, 64


class cached(Generic[T]):  # noqa: N801 - named as a decorator
    """`functools.cached_property` without its lock.

    Before Python 3.12 all instances share that lock, so one slow computation stalls every thread,
    and a fork can inherit it held.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class Latest(Generic[T]):
    """Keeps one result, and computes it again when `basis` changes."""

    def __init__(self) -> None:
        self._kept: tuple[object, T] | None = None

    def get(self, basis: object, compute: Callable[[], T]) -> T:
        if (kept := self._kept) is None or kept[0] != basis:
            kept = self._kept = basis, compute()
        return kept[1]


class Memo(dict[Text, T]):
    """A dict from a text to `compute(text)`, which fills itself on lookup.

    The texts can be of any length, so it is cleared at a total size, and not at a count.
    """

    def __init__(self, compute: Callable[[Text], T]) -> None:
        self._compute: Callable[[Text], T] = compute
        self._size = 0

    def __missing__(self, text: Text) -> T:
        value = self[text] = self._compute(text)
        self._size += len(text) + _ENTRY_BYTES
        if self._size > _MOST_BYTES:
            self._size = 0
            self.clear()
        return value
