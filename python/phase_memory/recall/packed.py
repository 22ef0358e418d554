"""Nodes' lineage in a fraction of the memory that `Node`s take, for an import of millions."""

from array import array
from collections.abc import Iterator, MutableMapping
from itertools import compress, count, repeat
from typing import TypeVar

import orjson

from phase_memory.formats.json_text import dump_json
from phase_memory.model.node import Node, Source
from phase_memory.recall.index import Classes, lineage_node

K = TypeVar("K")


class ByteColumn(MutableMapping[int, bytes]):
    """Values by position, in one buffer. An empty one is absent; a replaced one is not freed."""

    def __init__(self) -> None:
        self._buffer, self._starts, self._sizes = bytearray(), array("Q"), array("I")

    def __setitem__(self, at: int, value: bytes) -> None:
        for column in (self._starts, self._sizes):
            column.extend(repeat(0, at + 1 - len(column)))
        self._starts[at], self._sizes[at] = len(self._buffer), len(value)
        self._buffer += value

    def __getitem__(self, at: int) -> bytes:
        if at not in self:
            raise KeyError(at)
        return bytes(self._buffer[self._starts[at] : self._starts[at] + self._sizes[at]])

    def __delitem__(self, at: int) -> None:
        self[at] = b""

    def __contains__(self, at: object) -> bool:
        return isinstance(at, int) and 0 <= at < len(self._sizes) and self._sizes[at] > 0

    def __iter__(self) -> Iterator[int]:
        return compress(count(), self._sizes)

    def __len__(self) -> int:
        return len(self._sizes) - self._sizes.count(0)


class PackedNodes(MutableMapping[K, Node]):
    """Keeps only a node's names, class and sources, as JSON with numbers for classes."""

    def __init__(self, packed: MutableMapping[K, bytes]) -> None:
        self._classes, self._packed = Classes(), packed

    def __setitem__(self, key: K, node: Node) -> None:
        numbers, usual = self._classes.numbers, lineage_node(node.id, node.node_class, node.sources)
        names = () if _names(node) == _names(usual) else _names(node)
        sources = [[id, *numbers(saved)] for id, saved in node.sources]
        self._packed[key] = dump_json([node.id, *numbers([node.node_class]), sources, *names])

    def __getitem__(self, key: K) -> Node:
        id, number, listed, *names = orjson.loads(self._packed[key])
        class_of = self._classes.__getitem__
        sources = [Source(name, tuple(map(class_of, saved))) for name, *saved in listed]
        node = lineage_node(id, class_of(number), tuple(sources))
        if not names:
            return node
        link, handles, aliases = names
        return node._replace(link=link, handles=tuple(handles), aliases=tuple(aliases))

    def __delitem__(self, key: K) -> None:
        del self._packed[key]

    def __contains__(self, key: object) -> bool:
        return key in self._packed

    def __iter__(self) -> Iterator[K]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


def _names(node: Node) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    return node.link, node.handles, node.aliases
