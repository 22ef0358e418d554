"""Columns, which have an entry for each record, and the loops over them."""

from array import array
from collections import Counter
from collections.abc import Sequence


class Names:
    """Strings by position. Rust makes no object for one until it is asked for: a list of millions
    would cost their memory, and a visit at each garbage collection."""

    def __init__(self) -> None:
        self._names: list[str] = []

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, position: int) -> str:
        return self._names[position]

    def __setitem__(self, position: int, name: str) -> None:
        self._names[position] = name

    def append(self, name: str) -> None:
        self._names.append(name)

    def extend(self, names: "Names") -> None:
        self._names += names._names

    def take(self, positions: Sequence[int]) -> list[str]:
        return [self._names[position] for position in positions]

    def to_list(self) -> list[str]:
        return self._names.copy()

    def may_repeat(self) -> bool:
        """False means that the non-empty names are distinct. True may be a hash collision."""
        names = [*filter(None, self._names)]
        return len(set(names)) < len(names)


def blank_names(count: int) -> Names:
    names = Names()
    names._names = [""] * count
    return names


def rank(scores: "array[float]", count: int) -> list[int]:
    """The first `count` positions by falling score, and in order where scores are equal."""
    return sorted(range(len(scores)), key=scores.__getitem__, reverse=True)[:count]


def tally(numbers: "array[int]", size: int) -> list[int]:
    """How often each number of `range(size)` occurs."""
    counts = Counter(numbers)
    return [counts[number] for number in range(size)]


def look_up(numbers: "array[int]", table: list[int]) -> bytes:
    """The entry of each number, as the bytes of an array."""
    return array("i", map(table.__getitem__, numbers)).tobytes()


def between(numbers: "array[int]", low: int, high: int) -> list[int]:
    return [at for at, number in enumerate(numbers) if low < number < high]
