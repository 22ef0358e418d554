"""Finding the repeated ids and texts of a file without holding a hash of each in memory."""

from collections.abc import Iterable
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile

from phase_memory import _kernels
from phase_memory.scan.findings import MOST_LISTED

_IN_MEMORY = 1 << 15  # bytes of each part


def by_finding(marks: Iterable[int]) -> dict[str, list[int]]:
    """Split the result of `Repeats.add` into the positions of repeated ids and repeated texts."""
    found: tuple[list[int], list[int]] = [], []
    for mark in marks:
        found[mark & 1].append(mark >> 1)
    return {"duplicate_id": found[0], "duplicate": found[1]}


class Fingerprints(ExitStack):
    """Keeps each part in a nameless temporary file, and searches one part at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._files: list[SpooledTemporaryFile[bytes]] = []

    def add(self, parts: list[bytes]) -> None:
        while len(self._files) < len(parts):
            self._files.append(self.enter_context(SpooledTemporaryFile(_IN_MEMORY)))  # noqa: SIM115
        for file, part in zip(self._files, parts, strict=True):
            file.write(part)

    def repeats(self) -> dict[str, tuple[int, list[int]]]:
        """For each finding, how many rows have it, and the first of them."""
        repeats: dict[str, tuple[int, list[int]]] = {}
        for file in self._files:
            file.seek(0)
            for finding, rows in by_finding(_kernels.active.Repeats().add(file.read())).items():
                count, first = repeats.get(finding, (0, []))
                repeats[finding] = count + len(rows), sorted(first + rows)[:MOST_LISTED]
        return repeats
