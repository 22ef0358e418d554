"""The forms in which a caller gives us a graph, and the way from each to an index."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from typing import Any, BinaryIO, cast

from phase_memory.digest import Key
from phase_memory.formats.document import Document, as_document
from phase_memory.formats.input import File, open_input
from phase_memory.formats.json_text import Mended
from phase_memory.formats.jsonl import LineFile, Workers, with_pieces_marked
from phase_memory.formats.layout import Layout, layout_for
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.plain import Unreadable, copy_records, is_plain
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Record
from phase_memory.recall.bad_records import Skips
from phase_memory.recall.index import GraphIndex
from phase_memory.recall.packed import ByteColumn, PackedNodes


class MemoryGraph:
    """Memories that are copied, checked and indexed once, for repeated calls.

    `nodes` is a list or a graph mapping. Changing it afterwards does not change this graph.
    `fields` maps another layout, like `[fields]` in the config, whose paths count as well.

    The gateway is still asked on every call, once for each set of memories that have the same
    restrictions. Classifiers are asked once, and their answers are kept.
    """

    def __init__(
        self, nodes: Iterable[Record] | Record, *, fields: Mapping[str, str] | None = None
    ) -> None:
        layout = layout_for(tuple((fields or {}).items()))
        self._document = _copy(as_document(nodes, layout=layout))
        self.id = self._document.id
        self._fields = layout.options
        self._indexes: dict[tuple[Layout, Key | None], GraphIndex] = {}
        self._index(layout_for(), Key.fixed())

    def __len__(self) -> int:
        return len(self._document.nodes)

    def __repr__(self) -> str:
        return f"<MemoryGraph of {len(self)} nodes>"

    def _index(self, layout: Layout, key: Key, *, skip_invalid: bool = False) -> GraphIndex:
        layout = layout_for(tuple(dict.fromkeys(self._fields + layout.options)))
        if skip_invalid:
            return build_index(self._document, layout, key, skip_invalid=True)
        index = self._indexes.get((layout, None)) or self._indexes.get((layout, key))
        if index is None:
            index = build_index(self._document, layout, key)
            self._indexes[layout, key if index.parser.made_ids else None] = index
        return index


Graph = MemoryGraph | Iterable[Record] | Mapping[str, Any] | os.PathLike[str] | BinaryIO
"""What the operations take. A path or a binary stream is read as a file of memories."""

Source = MemoryGraph | Document | LineFile


def as_file(graph: Graph) -> File | None:
    is_file = hasattr(graph, "__fspath__") or hasattr(graph, "readline")
    return cast(File, graph) if is_file else None


def open_graph(graph: Graph, layout: Layout | None = None) -> AbstractContextManager[Source]:
    if isinstance(graph, str):
        raise InvalidInput("a string names a stored graph; to read a file, pass a pathlib.Path")
    if (file := as_file(graph)) is not None:
        return open_input(file, layout)
    if isinstance(graph, MemoryGraph):
        return nullcontext(graph)
    try:
        return nullcontext(as_document(graph, layout=layout))
    except InvalidInput as error:
        raise error.at("graph") from None


def checked_copy(source: Source) -> Source:
    """The source with nothing in it but JSON values, which its caller can no longer change."""
    return _copy(source) if isinstance(source, Document) else source


def _copy(given: Document) -> Document:
    # Copying would make an ordinary record of one that the reader has yet to check.
    if not any(isinstance(each, Mended | Unreadable) for each in chain(given.nodes, given.edges)):
        with suppress(InvalidInput):
            return given._replace(
                nodes=copy_records(given.nodes, given.node_place),
                edges=copy_records(given.edges, given.edge_place),
            )
    return given.plain(strict=True)


def mended(source: Source, *, strict: bool = False) -> Source:
    """The source with each half of a surrogate pair replaced. JSONL is mended as it is read."""
    if isinstance(source, Document) and not (is_plain(source.nodes) and is_plain(source.edges)):
        return source.plain(strict=strict)
    return source


def build_index(
    source: Source, layout: Layout, key: Key, *, skip_invalid: bool = False, packed: bool = False
) -> GraphIndex:
    """With `skip_invalid`, repeated ids are for the caller to deal with.

    `packed` makes derived nodes smaller, and slower to look at.
    """
    if isinstance(source, MemoryGraph):
        return source._index(layout, key, skip_invalid=skip_invalid)
    skips = Skips(source, skip_invalid=skip_invalid)
    index = GraphIndex(RecordParser(layout, key.opaque_ids), skips)
    if packed:
        index.linked = PackedNodes(ByteColumn())
    if isinstance(source, Document):
        index.add_document(source)
        records = len(source.nodes) + len(source.edges)
    else:
        source = with_pieces_marked(source, layout) if skip_invalid else source
        with Workers() as workers:
            for lines in source.scan(layout, workers):
                index.add_lines(lines)
        records = len(index.ids)
    skips.check_some_read(records)
    if not skip_invalid:
        index.check_ids()
    return index
