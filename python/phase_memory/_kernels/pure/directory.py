"""The nodes of a whole input by id, and the grouping of the records that refer to them.

Like the fast path, this twin leaves every record to Python.
"""

from phase_memory._kernels.pure.fast_path import Chunk, Naming
from phase_memory._kernels.pure.scan import Scanner


class Directory:
    def size(self) -> int:
        """In bytes."""
        return 0

    def add(
        self,
        chunk: Chunk,
        first_row: int,
        marks: bytes,
        actions: bytes,
        naming: Naming,
        scanner: Scanner | None,
    ) -> list[int]:
        """Hold the clean nodes. `marks` gives each action one of the low seven bits.

        Returns the positions of what Python must read: other records, the first edge of each
        policy key, and each kept node with something to scrub whose ids may be digests.
        """
        return list(range(chunk.rows))

    def doubt(self, ids: list[str]) -> None:
        """These ids are in doubt, as are those of derived nodes, and those with several marks."""

    def find(self, id: str) -> list[tuple[bytes, bytes]]:
        """The policy key and the lineage, which may be empty, of each node that has this id."""
        return []

    def grouped(
        self, chunk: Chunk, actions: bytes, naming: Naming, scanner: Scanner | None
    ) -> Chunk:
        """The same lines, of which `edges` and `derived` list only the first of each group.

        A group's edges have one policy key, or its derived nodes one action. The ids that they
        refer to have the same marks or are alike absent, are not in doubt, and are harmless.
        An entity stays clean only if it is alone in having its id.
        """
        return chunk
