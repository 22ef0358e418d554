"""Numbering the classes that an input's nodes fall into."""

from collections.abc import Iterable, Iterator
from itertools import filterfalse

from phase_memory.formats.projections import read_projection
from phase_memory.model.node import NodeClass

NO_CLASS = -1
"""The number of an edge, and of a projection that cannot be read."""

MOST_IN_A_STREAM = 65_000
"""How many to remember. A stream may bring a new one with every node."""


class Classes(list[NodeClass]):
    """Each class once, at its number."""

    def __init__(self) -> None:
        self._by_class: dict[NodeClass | None, int] = {None: NO_CLASS}
        self._by_projection: dict[bytes, int] = {}

    def numbers(self, classes: Iterable[NodeClass | None]) -> Iterator[int]:
        for each in classes:
            number = self._by_class.setdefault(each, len(self))
            if each and number == len(self):
                self.append(each)
            yield number

    def projected(self, projections: list[bytes]) -> list[int]:
        """A file's chunks mostly have the same projections, so each is read once."""
        known = self._by_projection
        if new := [*filterfalse(known.__contains__, projections)]:
            known.update(zip(new, self.numbers(map(read_projection, new)), strict=True))
        return [*map(known.__getitem__, projections)]
