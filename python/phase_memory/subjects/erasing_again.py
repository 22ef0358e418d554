"""Erasing again what an older copy of a backend's data has brought back.

It needs no review, since it takes out only what a tombstone shows to have been erased before.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from phase_memory.changes import applying, proposals, stamping
from phase_memory.changes.applying import Decided
from phase_memory.changes.proposals import Proposal
from phase_memory.cross_store.applying import noting_failure
from phase_memory.cross_store.memories import Backend, Stores, address_of
from phase_memory.guard.returned import Returned
from phase_memory.model.envelope import Outcome
from phase_memory.model.review import Case
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.ports import Ref, Traces
from phase_memory.store import erasures
from phase_memory.store.nodes import Stored
from phase_memory.store.transaction import Transaction
from phase_memory.subjects import search
from phase_memory.subjects.backends import BackendErasure, by_locks
from phase_memory.subjects.search import Subject

Propose = Callable[[Transaction, list[Stored]], list[Proposal]]


class RepeatedErasure:
    def __init__(self, pipeline: Pipeline, stores: Stores, ctx: OperationContext) -> None:
        self._pipeline, self._stores, self._ctx = pipeline, stores, ctx
        self._tx = tx = stores.storage.tx(ctx)
        begun = [each for each in erasures.every(tx.store) if each.began_at]
        self._erased = {each.subject for each in begun}
        marks = sorted({mark for each in begun for mark in each.marks})
        self._everyone = Subject(tx.release.key, "", marks)

    def run(self, names: Sequence[str]) -> Outcome:
        reports, failures = [], dict[str, str]()
        for name in names:
            with noting_failure(self._tx, name, failures):
                counts = self._erase_again(name, self._stores.backend(name))
                reports.append({"name": self._tx.pseudonymize([name])[0], **counts})
        data = {"backends": reports, "unreached": [*failures.values()]}
        return Outcome(data, [], {"backends": reports})

    def _erase_again(self, name: str, backend: Backend) -> dict[str, Any]:
        items = backend.items(self._ctx)
        listed = [*search.every_item(items)]
        returned = Returned.among(self._tx, items, listed)
        deleted = [item for item in listed if item.ref in returned.deleted]
        rewritten = [i for i in listed if i.ref in returned and i.ref not in returned.deleted]
        erasure = BackendErasure(
            backend, self._ctx, self._tx, self._everyone, erasures.Erasure("", "", [])
        )
        kept: set[str] = set()
        for found, propose in (
            (deleted, partial(self._delete, backend)),
            (rewritten, erasure.rewrite),
        ):
            for refs in by_locks(found):
                kept.update(self._change(name, backend, refs, partial(propose, refs)))
        if self._erased and returned and (purge := getattr(items.backend, "purge", None)):
            # Someone who has stored new items since their erasure may have new history too.
            active = {item.ref.tenant for item in listed if item.ref not in returned.deleted}

            def is_gone(tenant: str | None) -> bool:
                return tenant not in active and self._is_erased(tenant)

            kept.update(purge(Traces(is_gone, self._everyone.mentions.replace)))
        left = returned and Returned.among(self._tx, items, [*search.every_item(items)])
        return {
            "deleted": len(deleted),
            "rewritten": len(rewritten),
            "left": len({*left.deleted, *left.mentioning}),
            "kept": sorted(kept),
        }

    def _delete(
        self, backend: Backend, refs: Sequence[Ref], tx: Transaction, found: list[Stored]
    ) -> list[Proposal]:
        """The items are checked again under their locks, as one may have been overwritten."""
        items = backend.items(self._ctx)
        still = Returned.among(tx, items, [*items.backend.get(refs)]).deleted
        places = {place[1:] for place in items.places([*still]).values()}
        shared = {id for tenant, id in places if not tenant}  # its value may name a tenant
        doomed = (each for each in found if address_of(each.row) in places or each.row.id in shared)
        return [proposals.delete(tx, each) for each in doomed]

    def _change(
        self, name: str, backend: Backend, refs: Sequence[Ref], propose: Propose
    ) -> Iterator[str]:
        """Make the change as an operation of its own. Returns the places that keep copies."""

        def decide(tx: Transaction, found: list[Stored]) -> list[Decided]:
            tx.release.hides = lambda name: self._is_erased(name) or self._everyone.is_in(name)
            proposed = propose(tx, found)
            applying.describe(tx, [each.action for each in proposed])
            return [Decided(p, Case(p.action, links=stamping.links_of(p))) for p in proposed]

        def work(ctx: OperationContext) -> Outcome:
            return backend.change(ctx, backend.addresses(ctx, refs), decide)

        done = self._pipeline.run(self._ctx.call._replace(graph_id=name), work)
        return (place for each in done.data["receipts"] for place in each["kept"])

    def _is_erased(self, tenant: str | None) -> bool:
        return bool(tenant) and self._tx.release.key.opaque_id(tenant or "") in self._erased
