"""Sorting records into classes in bulk.

A sieve settles the records that are in clean form and hands the rest back to the Python reader,
which defines what every record means. So this twin hands back all of them, and the Rust twin is
right exactly when the operations' results do not depend on which twin ran.

In Rust a record is clean when it is strict JSON, or plain Python objects, with one string text
and at most one id (a string or a natural number), kind (a string), score (a number), phase (one
of `phases`) and expiry (RFC 3339), and when it is not archived. Its policy fields and its lineage
may be spelled in any way: each is copied into a projection, and Python reads the distinct ones.
A projection has ten lines, one for each slot, with that slot's JSON values and commas between.
Where fields share a slot, each value follows the number of its field.
"""

from collections.abc import Sequence
from typing import Any

from phase_memory._kernels.pure.columns import Names, blank_names
from phase_memory._kernels.pure.scan import Scanner

Columns = tuple[bytes, Names, Names, bytes, list[tuple[int, str]], list[int]]
"""For each record its projection's number, id, kind and score; the numbers as the bytes of an
`array`. Then the position and expiry of those that have one, and the positions of the records
handed back, whose entries are placeholders."""

Derived = list[tuple[int, int, bytes]]
"""For each clean record that has a lineage: its position, its projection's number and that."""

Edges = list[tuple[int, bytes, str, str]]
"""For each clean edge its position, its projection and its two ends."""

Emitted = tuple[list[bytes], list[int], list[int], int, dict[str, int]]
"""The output before, between and after the records handed back; their positions; how many
nodes each action settled; how many edges were kept; and the scrubbed values by kind."""


def _hand_back(count: int) -> Columns:
    ids, kinds = blank_names(count), blank_names(count)
    return bytes(4 * count), ids, kinds, bytes(8 * count), [], list(range(count))


class Chunk:
    """Whole lines of JSONL. Its records are those that are not blank, by position from 0."""

    def __init__(self, data: bytes) -> None:
        lines = (line.strip(b" \t\r") for line in data.split(b"\n"))
        self._lines = [(offset, line) for offset, line in enumerate(lines) if line]
        self.rows = len(self._lines)
        self.newlines = data.count(b"\n")

    def projections(self) -> list[bytes]:
        """The distinct projections of the policy fields."""
        return []

    def derived(self) -> Derived:
        return []

    def edges(self) -> Edges:
        """Their columns are placeholders, as for a record that is handed back."""
        return []

    def line(self, position: int) -> tuple[int, bytes]:
        """How many lines come before a record, and its text."""
        return self._lines[position]

    def columns(self, first_row: int, default_kind: str) -> Columns:
        """A record with no id gets its row's number."""
        return _hand_back(self.rows)

    def emit(
        self,
        first_row: int,
        default_kind: str,
        actions: tuple[bytes, bytes, bytes],
        endings: Sequence[bytes],
        id_scanner: Scanner | None,
    ) -> Emitted:
        """Write each record as `actions` says: by projection, for each derived node, for each edge.

        0 keeps it, 254 drops it, 255 hands it back, and any other withholds it with that ending.
        A kept line is copied, with what the chunk's scanner finds replaced. A withheld one becomes
        its id, its kind and an ending. A record is handed back if there is something to scrub in
        one of its keys or, by `id_scanner`, in its id or its withheld kind. So is a scrubbed line
        that may hold a derived field, and a line of a mebibyte or more that would be scrubbed.
        """
        return [b""] * (self.rows + 1), list(range(self.rows)), [0] * 256, 0, {}


class Sieve:
    """`roles` is a tree from folded keys to a role's name, a slot, or a slot and a number.

    A line with no text and no lineage is a clean edge if it has names under the first two of
    `edge_keys`, spelled exactly so, and none of the other keys. No record is clean that has all
    the keys of one list in `doubtful_keys`, also spelled exactly.
    """

    def __init__(
        self,
        roles: dict[str, Any],
        edge_keys: Sequence[str],
        doubtful_keys: Sequence[Sequence[str]],
        phases: Sequence[str],
        max_line: int,
    ) -> None:
        pass

    def scan(self, data: bytes, scanner: Scanner | None) -> Chunk:
        """`scanner` is the one to scrub with, if the chunk is to be emitted."""
        return Chunk(data)

    def group(self, records: list[Any], default_kind: str) -> tuple[list[bytes], Columns, Derived]:
        """What a chunk tells of its lines, for Python objects."""
        return [], _hand_back(len(records)), []
