"""Loops over a column of numbers, which has one for each record."""

from array import array
from collections import Counter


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
