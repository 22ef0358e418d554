"""The loops of a scan. Like the fast path's twin, this one leaves every line to the slow path."""

from collections.abc import Sequence

from phase_memory._kernels.pure.fast_path import Chunk

Found = tuple[tuple[str, int], ...]
"""How many values of each kind a record has, sorted by kind."""

Surveyed = tuple[list[tuple[int, Found, bytes]], list[tuple[int, str]], bytes, list[int]]
"""For each group and what was found, the positions of those nodes, as the bytes of an `array`. Then
the position and expiry of the nodes that have one, the nodes' fingerprints for `Repeats`, and the
positions of the records that are left to the slow path."""


def survey(
    chunk: Chunk, first_row: int, groups: Sequence[int], doubtful: Sequence[int]
) -> Surveyed:
    """Look for values in the chunk's clean nodes, with the scanner that it was made with.

    `groups` has a number for each policy key, of which all but the low 8 bits name its tenant. -1
    leaves its records to the slow path, and those of a lower number are only counted. The slow path
    also gets the `doubtful` positions, the edges, the records with something to find in a key, and
    lines of a mebibyte or more.
    """
    return [], [], b"", list(range(chunk.rows))


class Repeats:
    """Remembers 64 bits of each id and each text, with its tenant."""

    def __init__(self) -> None:
        self._ids: set[int] = set()
        self._texts: set[int] = set()

    def add(
        self, fingerprints: bytes, nodes: Sequence[tuple[int, int, str, str]]
    ) -> tuple[list[int], list[int]]:
        """The positions, in order, of those whose id came before, and of those whose text did.

        `nodes` are the slow path's, in order: a position, a tenant's number, an id and a text.
        An empty text repeats nothing.
        """
        ids, texts = [], []
        for position, tenant, id, text in nodes:
            if _is_repeat(self._ids, hash((tenant, id))):
                ids.append(position)
            if text and _is_repeat(self._texts, hash((tenant, text))):
                texts.append(position)
        return ids, texts


def _is_repeat(seen: set[int], fingerprint: int) -> bool:
    before = len(seen)
    seen.add(fingerprint)
    return len(seen) == before
