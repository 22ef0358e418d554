"""Which bad records of an input are left out instead of stopping it, and the account of them."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from phase_memory.formats import mcp
from phase_memory.formats.document import Document
from phase_memory.formats.json_text import CutField, Mended, verify_room
from phase_memory.formats.jsonl import LineFile, Lines
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.plain import among
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.policy.read import OUT_OF_SCOPE, Lineage
from phase_memory.recall import notices
from phase_memory.recall.index import NO_CLASS, Classes, GraphIndex
from phase_memory.recall.view import View

_BYTES_A_ROW = 80  # that the kernels take to grow the columns, or to sort them


class Skips:
    """With `skip_invalid`, every bad record is left out. Without, only what is no memory at all,
    and a record with half a character in its id or a policy field."""

    def __init__(self, source: Document | LineFile, *, skip_invalid: bool) -> None:
        self._source = source
        self.skip_invalid = skip_invalid
        self.count = 0
        self.complete = True
        """False once a record is left out that may have been a node, under any restriction."""
        self.notices: list[Diagnostic] = []
        self._first_error: InvalidInput | None = None

    def add(self, error: InvalidInput, place: str, record: Any) -> bool:
        """Leave a record out, or raise its error. Returns whether it may have been a node."""
        is_foreign = record == {} or (mcp.is_foreign(record) and self._is_mcp(record))
        is_tolerated = self._source.from_caller and (is_foreign or isinstance(error, CutField))
        if not (self.skip_invalid or is_tolerated):
            raise error.at(place) from None
        if not is_foreign:
            self._first_error = self._first_error or error.at(place)
        elif record:
            error = InvalidInput("is neither 'entity' nor 'relation'", field="type")
        else:
            error = InvalidInput("is an empty object")
        self.count += 1
        if len(self.notices) < notices.MOST:
            self.notices.append(notices.skipped_line(error.at(place)))
        may_be_node = self.skip_invalid or not is_foreign or "id" in record or "name" in record
        self.complete &= not may_be_node
        return may_be_node

    def verify_some_read(self, records: int) -> None:
        """An input of bad records alone is the wrong file, and must not pass for an empty one."""
        if (first := self._first_error) and self.count == records:
            problem = f"{first.problem} (no record of this input can be read)"
            raise InvalidInput(problem, first.place, first.field)

    def summary(self) -> dict[str, int]:
        return {"skipped": self.count} if self.skip_invalid or self.count else {}

    def _is_mcp(self, record: Mapping[str, Any]) -> bool:
        """Elsewhere, such a record is likely a memory whose text needs mapping."""
        return mcp.is_marker(record) or self._has_mcp_records

    @cached
    def _has_mcp_records(self) -> bool:
        if isinstance(self._source, Document):
            return any(map(mcp.has_known_type, self._source.nodes))
        return any(map(mcp.KNOWN_TYPE.search, self._source.chunks()))


class InputIndex(GraphIndex):
    """An index in which a record that `skips` leaves out keeps its position, and has no class."""

    def __init__(self, parser: RecordParser, skips: Skips, classes: Classes | None = None) -> None:
        super().__init__(parser, classes, skip_invalid=True)
        self.skips = skips
        self.left_out: dict[int, bool] = {}
        """By position, whether the record may have been a node."""
        self.document: Document | None = None
        """What was indexed, unless it was JSONL. It lacks the edges that were left out."""

    def add_lines(self, lines: Lines) -> None:
        start = len(self.ids)
        super().add_lines(lines)
        self._settle(start)
        verify_room(_BYTES_A_ROW * len(self.ids))

    def add_document(self, document: Document) -> None:
        self.document = document
        verify_room(2 * _BYTES_A_ROW * len(document.nodes))
        super().add_document(document)
        self._settle(0)
        verify_room(_BYTES_A_ROW * len(self.ids))

    def _mended(self) -> list[int]:
        """The positions of the records in which half a character was replaced."""
        edges = enumerate(self.document.edges if self.document else (), len(self.ids))
        return [row - 1 for row in self.parser.mended_rows] + [
            at for at, edge in edges if isinstance(edge, Mended)
        ]

    def input_notices(
        self, is_in_scope: Callable[[int], bool] = lambda _: True
    ) -> list[Diagnostic]:
        mended = [*filter(is_in_scope, self._mended())][: notices.MOST]
        return [
            *map(notices.mended_text, map(self.place, mended)),
            *map(notices.unread_section, self.document.unread if self.document else ()),
        ]

    def _settle(self, start: int) -> None:
        if self.skipped == len(self.left_out):
            return
        # Another reader, since this one numbers the entities that it sees.
        parser = RecordParser(self.parser.layout, list)
        for at in range(start, len(self.ids)):
            if self.class_numbers[at] == NO_CLASS and at not in self.edges:
                record = None
                try:
                    parser.read(record := self.record(at), at + 1)
                except InvalidInput as error:
                    self.left_out[at] = self.skips.add(error, self.place(at), record)


def without_bad_edges(document: Document, parser: RecordParser, skips: Skips) -> Document:
    """Nothing refers to an edge, so one that is left out need not keep its position."""
    kept = []
    for at, edge in enumerate(document.edges):
        try:
            parser.read_edge(edge)
            kept.append(at)
        except InvalidInput as error:
            skips.add(error, document.edge_place(at), edge)
    edges = [document.edges[at] for at in kept]
    return document._replace(edges=edges, edge_place=among(kept, document.edge_place))


class InputView(View):
    """A view that knows what was left out of its index, or mended in it."""

    index: InputIndex

    def notices(self) -> list[Diagnostic]:
        edges = cache(lambda: set(self.edges))

        def is_in_scope(at: int) -> bool:
            return at in edges() if at in self.index.edges else self.verdict(at) != OUT_OF_SCOPE

        index = self.index
        return [*index.skips.notices, *index.input_notices(is_in_scope), *super().notices()]

    def _lineage(self, ids: Iterable[str]) -> Lineage:
        if self.index.skips.complete:
            return super()._lineage(ids)
        return self._reader.lineage(self.index.links, self._look_up, complete=False)
