"""Which bad records of an input are left out instead of stopping it, and the account of them."""

from typing import Any

from phase_memory.formats import mcp
from phase_memory.formats.document import Document
from phase_memory.formats.json_text import CutField
from phase_memory.formats.jsonl import LineFile
from phase_memory.formats.plain import Unreadable
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.recall import notices


class Skips:
    """With `skip_invalid`, every bad record is left out.

    Without it a bad record is an error, with two exceptions in a caller's input: a record that is
    not a memory at all, and one with a lone surrogate in its id or a policy field.
    """

    def __init__(
        self, source: Document | LineFile | None = None, *, skip_invalid: bool = False
    ) -> None:
        self._source = source
        self._is_callers = source is not None and source.from_caller
        self.skip_invalid = skip_invalid
        self.count = 0
        self.complete = True
        """False once a record is left out that may have been a node, under any restriction."""
        self.notices: list[Diagnostic] = []
        self._first_error: InvalidInput | None = None

    def add(self, error: InvalidInput, place: str, record: Any) -> bool:
        """Leave a record out, or raise its error. Returns whether it may have been a node."""
        is_foreign = self._is_foreign(record)
        is_tolerated = self._is_callers and (is_foreign or isinstance(error, CutField))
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

    def check_some_read(self, records: int) -> None:
        """An input of bad records alone is the wrong file, and must not pass for an empty one."""
        if (first := self._first_error) and self.count == records:
            problem = f"{first.problem} (no record of this input can be read)"
            raise InvalidInput(problem, first.place, first.field)

    def summary(self) -> dict[str, int]:
        return {"skipped": self.count} if self.skip_invalid or self.count else {}

    def _is_foreign(self, record: Any) -> bool:
        if not mcp.is_foreign(record):
            return record == {} and not isinstance(record, Unreadable)
        # In any other file than MCP's, such a record is likely a memory whose text needs mapping.
        return mcp.is_marker(record) or self._has_mcp_records

    @cached
    def _has_mcp_records(self) -> bool:
        if isinstance(self._source, LineFile):
            return any(map(mcp.KNOWN_TYPE.search, self._source.chunks()))
        return self._source is not None and any(map(mcp.has_known_type, self._source.nodes))
