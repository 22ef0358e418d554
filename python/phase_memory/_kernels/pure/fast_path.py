"""Sorting records into classes in bulk.

The fast path settles the records that are in clean form and leaves the rest to the slow path, the
Python parser, which defines what every record means. So this twin leaves all of them to it, and the
Rust twin is right exactly when the operations' results do not depend on which twin ran.

In Rust a record is clean when it is strict JSON, or plain Python objects, with one string text
and at most one id (a string or a natural number), kind (a string), score (a number), phase (one
of `phases`) and expiry (RFC 3339), and when it is not archived. Its policy fields and its lineage
may be spelled in any way: each is copied into a policy key, and Python reads the distinct ones.
A policy key has ten lines, one for each slot, with that slot's JSON values and commas between.
Where fields share a slot, each value follows the number of its field.
"""

from collections.abc import Sequence
from typing import Any

from phase_memory._kernels.pure.columns import Names, blank_names
from phase_memory._kernels.pure.scan import Scanner

Columns = tuple[bytes, Names, Names, bytes, list[tuple[int, str]], list[int]]
"""For each record its policy key's number, id, kind and score; the numbers as the bytes of an
`array`. Then the position and expiry of those that have one, and the positions of the records
left to the slow path, whose entries are placeholders."""

Derived = list[tuple[int, int, bytes]]
"""For each clean record that has a lineage: its position, its policy key's number, its lineage."""

Edges = list[tuple[int, bytes, str, str]]
"""For each clean edge its position, its policy key and its two ends."""

Emitted = tuple[list[bytes], list[int], list[int], int, dict[str, int]]
"""The output before, between and after the records left to the slow path; their positions; how many
nodes each action settled; how many edges were kept; and the scrubbed values by kind."""

Naming = tuple[bytes, list[tuple[str, bytes] | None]]
"""The key of opaque ids. Then by policy key, for an outline, its records' kind and the start of the
JSON list that their name completes. Their id is made from that list, or else from the name."""

MatchRules = tuple[Scanner, Sequence[tuple[bytes, Scanner | None, Sequence[str]]], Sequence[str]]
"""A scanner with the rules of up to 64 matches; for each, its `tags` as JSON, its own scanner and
its patterns for ids; and the keys under which a record has aliases."""


def _all_slow(count: int) -> Columns:
    ids, kinds = blank_names(count), blank_names(count)
    return bytes(4 * count), ids, kinds, bytes(8 * count), [], list(range(count))


class Chunk:
    """Whole lines of JSONL. Its records are those that are not blank, by position from 0."""

    def __init__(self, data: bytes) -> None:
        lines = (line.strip(b" \t\r") for line in data.split(b"\n"))
        self._lines = [(offset, line) for offset, line in enumerate(lines) if line]
        self.rows = len(self._lines)
        self.newlines = data.count(b"\n")

    def policy_keys(self) -> list[bytes]:
        """The distinct policy keys of its nodes."""
        return []

    def blurred_keys(
        self, words: tuple[list[int], list[str]], names: tuple[list[int], str, str]
    ) -> list[bytes]:
        """Each of `policy_keys`, without the labels and tenants that cannot change its verdict.

        Only slots that have just one value are changed. `words` is some slots and words: there, a
        short list of plain ASCII keeps only the items that contain one of the words. `names` is
        some slots, a name and some JSON: there, any other plain name is replaced with that JSON.
        """
        return []

    def labelled(self, first_row: int, rules: MatchRules, tags_slot: int) -> "Chunk":
        """The same lines, where each clean node has the tags of its matches in its policy key.

        The slow path gets an edge that matches, a record with a key that matches, and all records
        if one has aliases. In `emit` it also gets a labelled node with something to scrub.
        """
        return self

    def matched(self) -> tuple[list[tuple[int, int]], list[int]]:
        """Each labelled node's position, with a bit for each match; and those of the slow path."""
        return [], list(range(self.rows))

    def has_references(self) -> bool:
        """Whether it has a clean edge or derived node."""
        return False

    def derived(self) -> Derived:
        return []

    def edges(self) -> Edges:
        """Their columns are placeholders, as for a record that is left to the slow path."""
        return []

    def line(self, position: int) -> tuple[int, bytes]:
        """How many lines come before a record, and its text."""
        return self._lines[position]

    def columns(self, first_row: int, default_kind: str) -> Columns:
        """A record with no id gets its row's number."""
        return _all_slow(self.rows)

    def handles(self, first_row: int) -> tuple[list[int], list[str]]:
        """Two parallel lists: a clean record's position, and an id or name that it has or cites."""
        return [], []

    def emit(
        self,
        first_row: int,
        default_kind: str,
        actions: tuple[bytes, bytes, bytes, list[int]],
        endings: Sequence[bytes],
        naming: Naming,
        id_scanner: Scanner | None,
    ) -> Emitted:
        """Write each record as `actions` says: by policy key, for each derived node, for each edge.
        Its last part has, in order, the positions of records to leave to the slow path regardless.

        0 keeps it, 254 drops it, 255 leaves it to the slow path, and any other withholds it with
        that ending. A kept line is copied, with what the chunk's scanner finds replaced. A withheld
        one becomes its id, its kind and an ending. A record takes the slow path if there is
        something to scrub in one of its keys or, by `id_scanner`, in its id or its withheld kind.
        So does a scrubbed line that may hold a derived field, and a line of a mebibyte or more that
        would have to be scrubbed.
        """
        return [b""] * (self.rows + 1), list(range(self.rows)), [0] * 256, 0, {}


class FastPath:
    """`roles` is a tree from folded keys to a role's name, a slot, or a slot and a number.

    A line with no text and no lineage is a clean edge if it has names under the first two of
    `edge_keys`, spelled exactly so, and none of the other keys. No record is clean that has all
    the keys of one list in `doubtful_keys`, also spelled exactly.

    `outlines` has the roles and the lists of keys from `formats.outline`. A line with all the keys
    of a list is clean too, and has its outline for a policy key. With two names it is an edge.
    """

    def __init__(
        self,
        roles: dict[str, Any],
        edge_keys: Sequence[str],
        doubtful_keys: Sequence[Sequence[str]],
        phases: Sequence[str],
        max_line: int,
        outlines: tuple[dict[str, Any], Sequence[Sequence[str]]],
    ) -> None:
        pass

    def scan(self, data: bytes, scanner: Scanner | None) -> Chunk:
        """`scanner` is the one to scrub with, if the chunk is to be emitted."""
        return Chunk(data)

    def group(self, records: list[Any], default_kind: str) -> tuple[list[bytes], Columns, Derived]:
        """As a chunk's `policy_keys`, `columns` and `derived`, for a list of Python objects."""
        return [], _all_slow(len(records)), []
