"""The port through which memories, their history and the review ledger are kept.

A store holds rows and gives them no meaning. store/rows.py says what the runtime puts in them.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, runtime_checkable

Address = tuple[str, str, str, str]
"""A row's shelf, graph, tenant and id. They are compared exactly, and may hold any character."""
Pick = Callable[[Sequence[bytes]], Iterable[int]]
"""Gives the positions of those that it wants."""


class Row(NamedTuple):
    """One row of a store. Its key is its shelf, graph, tenant and id, which may hold any
    character."""

    shelf: str
    """What sort of row it is, such as `node` or `case`."""
    graph: str
    tenant: str
    """Empty for what is shared."""
    id: str
    body: bytes
    """To be given back byte for byte."""
    position: int = 0
    group: str = ""
    """Rows that a read can skip together, such as the nodes of one class."""
    kind: str = ""
    revision: int = 0
    stored_at: int = 0

    @property
    def address(self) -> Address:
        return self[:4]


@runtime_checkable
class MemoryStore(Protocol):
    """Keeps the runtime's rows, and never reads their bodies.

    The runtime reads, compares and commits while it holds the lock, so two writers cannot spend one
    approval. For speed, a store may also implement `ItemLocks`, `CaseQueue` and `RowSearch`.

    Any method may be called from several threads, and after a fork. Raising stops the operation,
    and only a `StoreError`'s message is shown. A remote store sets its own timeouts. One whose rows
    end with the process says so with `volatile = True`, or it is refused as lost when it next
    starts beside the same log.
    """

    def read(
        self,
        shelves: Sequence[str],
        graph: str | None,
        tenants: Sequence[str] | None,
        ids: Collection[str] | None = None,
        skip: Collection[str] = (),
    ) -> list[Row]:
        """The matching rows, by position, as they were at one moment. None matches anything.

        Rows whose group is in `skip` come with an empty body. A read sees every commit that has
        returned, on any host, and needs no lock. With a graph and tenants, its cost must not
        grow with the rows of others.
        """

    def groups(self, shelf: str, graph: str, tenants: Sequence[str] | None) -> set[str]:
        """The distinct groups of the matching rows."""

    def lock(self, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Keep out every other writer: threads, processes and hosts. It is not reentrant.

        Yields True once held. Without `wait`, yields False at once if another has it; with it,
        raises after the store's timeout. The lock must come free when its holder dies, and a
        holder that has lost it must be unable to commit, as with a database session's advisory
        lock. So whoever holds it knows that the writer of any unfinished operation is gone, and
        that what it has compared cannot change before it commits.
        """

    def commit(self, put: Iterable[Row], remove: Iterable[Address] = ()) -> None:
        """Remove rows, then add or replace others: all or nothing, and durably.

        Called by the thread that holds the lock. `put` may be lazy and hold millions of rows,
        and makes them without calling the store.
        """

    def purge(self) -> bool:
        """Destroy what is left of removed and replaced rows, in free pages and logs.

        Called with the lock held. True only if nothing is left; after False it is asked again.
        A store with copies that it can never reach names their places in a list, `retains`.
        They do not count here; receipts list them as `kept`, and then never say erased.
        """

    def check(self) -> list[str]:
        """Damage and unsafe settings, each as a sentence with its remedy and no row's content."""


@runtime_checkable
class ItemLocks(Protocol):
    """What a store may add, so that writers of different items need not wait for each other.

    A change holds the locks of its items while a backend works. Each tenant's items share 16 locks,
    and a batch that would need over 256 is split by tenant.
    """

    def item_lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[bool]:
        """Like `lock`, but one for each name, which is at most 64 lower-case hex digits.

        These locks are independent of `lock` and of each other, and leave nothing that grows.
        A holder may wait long for an outside system, and meanwhile take `lock`, commit, write
        to a sink and try other names. A thread that holds `lock` must not wait for one of them.
        """


@runtime_checkable
class CaseQueue(Protocol):
    """What a store may add, so that a page of reviews is quick however many wait."""

    def read_queue(
        self, group: str, tenant: str | None, after: int, limit: int, parts: Sequence[bytes] = ()
    ) -> list[Row]:
        """By position, the first `limit` rows of the shelf `case` past the position `after`.

        They have this group, and each of `parts` within their body. None is every tenant.
        """


@runtime_checkable
class RowSearch(Protocol):
    """What a store may add, so that a search of every memory need not hold them all."""

    def search(self, shelves: Sequence[str], pick: Pick) -> Collection[str]:
        """The ids of the rows that `pick` chooses, among all graphs and tenants.

        It takes a batch of rows, each as its id in UTF-8, a NUL and its body.
        """
