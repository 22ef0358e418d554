"""Picking out the lines of a log that are worth parsing.

Each twin may leave more to the full parse than it must. What `audit.query` then finds is the same.
"""

from array import array
from itertools import accumulate


class Needles:
    """Strings to look for, as orjson spells them between the quotes."""

    def __init__(self) -> None:
        self._spellings: set[bytes] = set()

    def add(self, spelling: bytes) -> None:
        self._spellings.add(spelling)

    def find(self, lines: bytes, start: int) -> tuple[int, int]:
        """From `start`, how many whole lines cannot hold a needle, and where the next one starts.

        Any line with an escape, or with the separator of unauthenticated lines, may hold one.
        """
        skipped = 0
        while end := lines.find(b"\n", start) + 1:
            line = lines[start:end]
            if b"\\" in line or b"\x1e" in line or not self._spellings.isdisjoint(line.split(b'"')):
                break
            skipped, start = skipped + 1, end
        return skipped, start


def group_lines(
    lines: bytes, time: str, paths: list[list[str]]
) -> tuple[bytes, list[tuple[bytes, int, int, bytes]]]:
    """Where each whole line starts and the last ends, as `array("Q")`, and groups of those lines.

    Events may share a group if each path leads to the same string in them, or to values that
    start with the same byte, and if their times, under the key `time`, are UTC in the same form.
    A group has a key that stands for those values, and the positions of its earliest line, of its
    latest, and of all as `array("I")`. A line whose values are in doubt is alone, with an empty
    key. This twin would have to parse a line to know them, so it doubts every one.
    """
    lengths = [len(line) + 1 for line in lines.split(b"\n")[:-1]]
    groups = [(b"", at, at, array("I", [at]).tobytes()) for at in range(len(lengths))]
    return array("Q", accumulate(lengths, initial=0)).tobytes(), groups
