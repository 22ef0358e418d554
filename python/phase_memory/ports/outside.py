"""The port through which reviews govern a store that we only wrap."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from phase_memory.model.node import Record


@runtime_checkable
class OutsideStore(Protocol):
    """Presents another system's items as nodes. Both methods run under our store's lock."""

    @property
    def name(self) -> str:
        """Stands in actions and events where a graph's id would."""

    def fetch(self, tenant: str | None, id: str) -> Record | None:
        """The item as it is now, with its text and policy fields, or None if there is none."""

    def replace(self, tenant: str | None, id: str, record: Record | None) -> Sequence[str]:
        """Overwrite the item, or with None delete it.

        Returns the names of the places that still hold the old content, for the receipt.
        """
