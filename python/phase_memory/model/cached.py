"""Keeping results without a lock. Two threads may at worst both compute the same value."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached(Generic[T]):  # noqa: N801 - named as a decorator
    """Before Python 3.12, all instances share the lock of `functools.cached_property`: one slow
    computation stalls every thread, and a fork can inherit it held."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class Latest(Generic[T]):
    """One result, for as long as what it follows from stays equal."""

    def __init__(self) -> None:
        self._kept: tuple[object, T] | None = None

    def get(self, basis: object, compute: Callable[[], T]) -> T:
        if (kept := self._kept) is None or kept[0] != basis:
            kept = self._kept = basis, compute()
        return kept[1]
