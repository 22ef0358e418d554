"""What ties the records of an index to one another: edges, and nodes' sources."""

from typing import NamedTuple

from phase_memory.model.cached import cached
from phase_memory.model.node import Edge, NodeClass, Source


class Linked(NamedTuple):
    """The part of a `Node` that ties it to others."""

    id: str
    node_class: NodeClass
    sources: tuple[Source, ...]
    link: str
    handles: tuple[str, ...]
    aliases: tuple[str, ...] = ()


class Ties:
    """It keeps what it works out, so ask only once the index is whole."""

    def __init__(self, linked: dict[int, Linked], edges: dict[int, Edge]) -> None:
        self._linked = linked
        self._edges = edges

    @cached
    def _sources(self) -> list[Source]:
        items: list[Linked | Edge] = [*self._linked.values(), *self._edges.values()]
        return [source for item in items for source in item.sources]

    @cached
    def derived_from(self) -> set[str]:
        return {id for id, _ in self._sources if id is not None}

    @cached
    def classes(self) -> list[NodeClass]:
        """The classes of edges and the saved ones of sources, which no node need have."""
        own = dict.fromkeys(edge.node_class for edge in self._edges.values())
        own.pop(NodeClass(), None)
        return [*own | dict.fromkeys(each for _, saved in self._sources for each in saved)]

    @cached
    def edges_from(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, edge in self._edges.items():
            positions.setdefault(edge.source, []).append(position)
        return positions
