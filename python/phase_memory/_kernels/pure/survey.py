"""The loops of a scan. Like the fast path's twin, this one leaves every line to the slow path."""

from array import array
from collections.abc import Sequence

from phase_memory._kernels.pure.fast_path import Chunk

PARTS = 64

Found = tuple[tuple[str, int], ...]
"""How many values of each kind a record has, sorted by kind."""

Surveyed = tuple[list[tuple[int, Found, bytes]], list[tuple[int, str]], bytes, list[int]]
"""For each group and what was found, the positions of those nodes, as the bytes of an `array`. Then
the position and expiry of the nodes that have one, what `fingerprints` needs of them, and the
positions of the records that are left to the slow path."""


def survey(
    chunk: Chunk, first_row: int, groups: Sequence[int], doubtful: Sequence[int]
) -> Surveyed:
    """Look for values in the chunk's clean nodes, with the scanner that it was made with.

    `groups` has a number for each policy key, whose bits above the low 8 name its tenant. With -1
    its records take the slow path, and with a lower number they are only counted. The slow path
    also gets the `doubtful` positions, the edges, the records with something to find in a key, and
    lines of a mebibyte or more.
    """
    return [], [], b"", list(range(chunk.rows))


def fingerprints(
    surveyed: bytes, nodes: Sequence[tuple[int, int, str, str]], start: int
) -> list[bytes]:
    """64 bits for each id and each text with its tenant, in `PARTS` parts. Equal ones share a part.

    `nodes` are the slow path's, in order: a position, a tenant's number, an id and a text. An empty
    text repeats nothing. The hashes differ from one process to the next.
    """
    parts = [array("Q") for _ in range(PARTS)]
    for position, tenant, id, text in nodes:
        for is_text, value in enumerate((id, text) if text else (id,)):
            hashed = hash((is_text, tenant, value)) % 2**64
            parts[hashed % PARTS].extend((2 * (start + position) + is_text, hashed))
    return [part.tobytes() for part in parts]


class Repeats:
    def __init__(self) -> None:
        self._seen: set[int] = set()

    def add(self, part: bytes) -> list[int]:
        """For each fingerprint that came before: twice its position, plus 1 if it is a text's."""
        words, repeats = array("Q", part), []
        for mark, hashed in zip(words[::2], words[1::2], strict=True):
            if hashed in self._seen:
                repeats.append(mark)
            self._seen.add(hashed)
        return repeats
