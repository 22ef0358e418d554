"""Items of a system that we only wrap, and reading their policy.

Their data was not made for us, so only restrictions and an expiry are read from it.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol

from phase_memory.digest import Key
from phase_memory.formats.fields import read_archived, read_class, read_expiry, read_sources
from phase_memory.formats.layout import Found, Layout
from phase_memory.model.node import NodeClass, Record, Source

Item = dict[str, Any]
"""An item of a wrapped system: its content under `value`, beside the keys that say where it is.

Those keys alone are its address.
"""


_LONG_AGO = datetime(1970, 1, 2, tzinfo=UTC)  # the day before would be read as unset


class Wrapped(Protocol):
    """What an integration knows of its system. It decides nothing."""

    @property
    def name(self) -> str:
        """Stands in actions and events where a graph's id would."""

    def id(self, address: Item, key: Key) -> str: ...

    def owner(self, address: Item) -> str | None:
        """The tenant, or None if shared. Raises `InvalidInput` if the address does not tell."""

    def fields(self, item: Item, layout: Layout) -> Found:
        """The fields of ours that the item states."""

    def text(self, value: Record) -> str: ...

    def source(self, item: Item, name: str) -> Item:
        """The address of what the item says that it derives from."""

    def fetch(self, address: Item) -> Item | None: ...

    def put(self, item: Item) -> Sequence[str]:
        """Returns the names of the places that still hold the old content, as `delete` does."""

    def delete(self, item: Item) -> Sequence[str]: ...


class Terms(NamedTuple):
    """On which an item may be read."""

    node_class: NodeClass
    sources: tuple[Source, ...] = ()
    expires_at: datetime | None = None
    """In the past for an item that is archived or marked as deleted."""

    def basic(self) -> "Terms":
        return self._replace(node_class=self.node_class.basic())


def read_terms(found: Found, owner: str | None) -> Terms:
    """An item cannot name another tenant than the one whose address it has."""
    if owner is not None:
        found = found | {"tenant": [("its address", owner), *found.get("tenant", ())]}
    expiry = _LONG_AGO if read_archived(found) else read_expiry(found)
    return Terms(read_class(found), read_sources(found), expiry)
