"""The port for memory that lives in another system. `Runtime.govern` puts a guard around it.

A backend only fetches and stores. It decides nothing, and gives its items unscrubbed.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, runtime_checkable

_NONE: Mapping[str, Any] = MappingProxyType({})


class Ref(NamedTuple):
    """Where an item is. Its key is unique within its tenant and namespace."""

    key: str
    tenant: str | None = None
    """None for what every tenant may read."""
    namespace: tuple[str, ...] = ()


class Item(NamedTuple):
    """One memory of a backend."""

    ref: Ref
    value: dict[str, Any]
    """Its content as JSON: the text, and any labels, expiry or sources."""
    options: Mapping[str, Any] = _NONE
    """JSON that the system needs beside the value, such as a TTL. It is not scrubbed."""
    native: Any = None
    """Whatever else a wrapper wants back, such as a score. The guard does not look at it."""
    problem: str | None = None
    """Why its tenant cannot be told. Such an item is withheld as invalid."""


class Query(NamedTuple):
    """What a caller wants listed. A backend may ignore all of this but `text`, since the guard
    checks what it returns."""

    tenant: str | None = None
    """Whose items are wanted, beside the shared ones."""
    all_tenants: bool = False
    namespace: tuple[str, ...] = ()
    """The start of the namespaces to look in."""
    where: Mapping[str, Any] = _NONE
    """Keys of the value, and what they must equal."""
    limit: int = 100
    """How many items would probably be enough."""
    text: str | None = None
    """What to search for, already scrubbed."""
    options: Mapping[str, Any] = _NONE


class Page(NamedTuple):
    """A part of a listing. It may repeat items of earlier pages, and may be empty before the
    end."""

    items: Sequence[Item]
    cursor: Any = None
    """Where the next page starts. None only if the backend knows that there is no more."""


class Traces(NamedTuple):
    """What is left of a person whose items were deleted, for a backend's `purge`."""

    is_subject: Callable[[str], bool]
    """Whether that is the name of the person's tenant."""
    replace: Callable[[str], str]
    """A text without its mentions of the person."""


@runtime_checkable
class MemoryBackend(Protocol):
    """Fetches and stores the items of another memory system. `Runtime.govern` puts a guard around
    it.

    Any method may be called from several threads. Raising stops the operation.

    A backend's `name` stands in actions and events where a graph's id would, so keep it the same
    across restarts. For `[backends.NAME]`, the runtime sets it, and a parameter called
    `config_fields` gets the config's `[fields]`.

    These members are optional:

    - `search(query, cursor)` is like `list_items`, but gives the best match of `query.text` first.
    - `purge(traces)` ends the erasure of a person. It clears what the system keeps beside its
      items, such as a history, and returns the places that may still hold something.
    - `beside(item)` gives, as a JSON mapping, what else the system keeps with an item, such as
      comments. Only a scan looks at it.
    - `as_record(item)` gives the item as a record, if its value is not laid out as LangGraph's are.
    - `has_global_keys = True` says that two tenants cannot have the same key, so that they take the
      same lock for it.
    - `namespace` names the only namespace that this object reaches, as for a chat session.
    - `is_transcript = True` lets new items quote a placeholder or an erased text, since they record
      what was said.
    """

    def get(self, refs: Sequence[Ref]) -> Iterable[Item]:
        """Those of the items that exist, in any order.

        Where keys are unique, an item may be another tenant's than the one asked for, and its own
        `ref` then says so.
        """

    def list_items(self, query: Query, cursor: Any) -> Page:
        """A page of items, which is the first one if `cursor` is None.

        It must answer for `all_tenants` too. Raise `StoreError` rather than end a listing early.
        """

    def put(self, items: Sequence[Item]) -> Sequence[str]:
        """Add or replace them. Returns what `delete` does, for the content that was replaced."""

    def delete(self, items: Sequence[Item]) -> Sequence[str]:
        """Delete the items, and name the places that may still hold their content, such as
        "history".

        A receipt says `erased` only if there is no such place, so name each that you cannot vouch
        for. An item may be gone already, as after a crash; then clear what is left of it.
        """
