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
        """Put these ids in doubt, so that a record which refers to one is decided on its own.

        The ids of derived nodes, and ids with several marks, are always in doubt.
        """

    def find(self, id: str) -> list[tuple[bytes, bytes]]:
        """The policy key and the lineage, which may be empty, of each node that has this id."""
        return []

    def grouped(
        self, chunk: Chunk, actions: bytes, naming: Naming, scanner: Scanner | None
    ) -> Chunk:
        """The same lines, of which `edges` and `derived` list only the first of each group.

        The edges of a group share a policy key, and the derived nodes of a group an action. The ids
        that they refer to have the same marks, where being absent counts as a mark. None of those
        ids is in doubt or has something to scrub. An entity stays clean only if its id is unique.
        """
        return chunk
