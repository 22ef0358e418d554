"""Erasing a person: one action for all stores, which names the person and not their memories.

So no write can make it stale. It finds the memories when it is applied, in these steps:

1. It begins. From now on the tenant's writes, and all that have a mention, wait for a review.
2. The tenant's memories are deleted from each stored graph, and from each backend.
3. Mentions are replaced in each backend and in our own rows, and all of it is read back.
4. One commit clears the ledger, removes what else has the tenant's name, and spends the approval.
   Our store is then purged, once.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from functools import partial
from itertools import islice
from typing import Any

from phase_memory.audit.query import Entry
from phase_memory.changes import applying, proposals, requests
from phase_memory.changes.applying import Decided
from phase_memory.changes.erasure import with_descendants
from phase_memory.changes.proposals import Proposal
from phase_memory.cross_store.applying import Progress, Step, noting_failure
from phase_memory.cross_store.memories import Stores
from phase_memory.formats.json_text import dump_json
from phase_memory.formats.values import read_field, read_list, read_name, write_time
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, Refusal, choices
from phase_memory.model.node import Node, NodeClass
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.origin import Origin
from phase_memory.model.review import ERASE_SUBJECT, OPEN, Case, ReviewRecord
from phase_memory.pipeline.run import OperationContext
from phase_memory.policy.mentions import prefilter
from phase_memory.policy.review import counts_while_waiting
from phase_memory.store import erasures, ledger, nodes, origins
from phase_memory.store.erasures import ENDED, STARTED, Erasure
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import EVERY_GRAPH, JOURNAL, NODE, SHARED, body_of
from phase_memory.store.transaction import Transaction
from phase_memory.subjects import own_rows, search, statement
from phase_memory.subjects.backends import BackendErasure
from phase_memory.subjects.search import Subject

_EVENTS_AT_ONCE = 256
_OUR_WORDS = [
    *(name for each in (Node, NodeClass, Origin, origins.Written) for name in each._fields),
    *(field.name for each in (Case, ReviewRecord) for field in fields(each)),
    *("text", "memory", "data", "derived_from", "source_classes", "target", "nodes", "edges"),
    *("item", "namespace", "key", "value", "options", "user_id", "local", "fluid", "open", "write"),
]


def request(
    stores: Stores, ctx: OperationContext, subject: Subject, case: object, without: object
) -> Outcome:
    """`data["is_approved"]` says whether it can be applied now."""
    if subject.mentions.are_in(_OUR_WORDS):
        problem = "one of them matches the name of one of a record's own fields"
        raise InvalidInput(f"{problem}; give the full name", field="mentions")
    parameters: dict[str, Any] = {"subject": subject.id, "all_tenants": True}
    if case is not None:
        parameters["case"] = reference = read_field(read_name, case, "case")
        if subject.is_in(reference) or ctx.release.scrub_texts([reference]) != [reference]:
            problem = "stays in the log and the certificate, so it must hold no personal data"
            raise InvalidInput(f"{problem}; use a ticket's number", field="case")
    if skipped := sorted({read_field(read_name, each, "without") for each in read_list(without)}):
        parameters["without"] = skipped
    for name in {*skipped}.difference(stores.backends()):
        raise InvalidInput(f"names no backend; {choices(name, stores.backends())}", field="without")

    def work(tx: Transaction) -> Outcome:
        search.check_scope(tx)
        tx.about["subject_id"], tx.release.hides = subject.id, subject.is_in
        _authorize(tx, stores)
        marks = [*subject.mentions.marks]
        proposal = proposals.cross_store(tx, ERASE_SUBJECT, SHARED, parameters, {"marks": marks})
        (decided,) = requests.decide(tx, [proposal])
        if decided.case.state == OPEN and counts_while_waiting(decided.case):
            erasure = _load(tx, decided.case)
            erasure.plain |= {"tenant": subject.tenant, "values": subject.values}
            erasures.save(tx.writes, erasure)
        waits = decided.waits or Refusal("review_required", "it is approved; apply it")
        outcome = applying.conclude(tx, [decided._replace(waits=waits)])
        outcome.data["names"] = {subject.id: tx.release.scrub_texts([subject.tenant or ""])[0]}
        return outcome._replace(data=outcome.data | {"is_approved": not decided.waits})

    return stores.storage.change(work, ctx)


def as_logged(action_id: str, tx: Transaction) -> Decided:
    """For a replay, which needs no review, as the log shows that the erasure had begun."""
    case = ledger.find(tx, action_id)
    applying.describe(tx, [case.action])
    return Decided(proposals.rebuild(tx, case.action, case.content, None), case)


def _authorize(tx: Transaction, stores: Stores) -> None:
    for name in sorted({*search.stored_graphs(tx), *stores.backends()}):
        tx.authorize(MemoryOperation.SUBJECT_ERASE, name)


def _load(tx: Transaction, case: Case) -> Erasure:
    """The erasure's progress so far.

    One that has ended starts anew, but keeps its certificate and still guards its mentions.
    """
    new = Erasure(case.id, case.action["parameters"]["subject"], case.content["marks"])
    known = erasures.load(tx.writes, case.id)
    if known and known.state == ENDED:
        new.began_at, new.statement = known.began_at, known.statement
        if known.statement and not known.statement["complete"]:
            new.earlier = known.totals()
    return known if known and known.state != ENDED else new


class Erasing:
    """The `Plan` of an erasure."""

    def __init__(
        self,
        stores: Stores,
        ctx: OperationContext,
        log: Callable[[], Iterable[Entry]],
        case: Case,
        progress: Progress,
    ) -> None:
        self._stores, self._ctx, self._log = stores, ctx, log
        self._case, self._progress = case, progress
        self._tx = tx = stores.storage.tx(ctx)
        self._earlier = earlier = _load(tx, case)
        tenant, values = map(earlier.plain.get, ("tenant", "values"))
        self._subject = Subject(tx.release.key, earlier.subject, earlier.marks, tenant, values)
        self._subject.tenant = tenant or own_rows.find_tenant(tx, self._subject)
        self._without = case.action["parameters"].get("without", ())
        self._spared: set[tuple[str, str]] = set()
        self._left: Counter[str] = Counter()
        self._in_the_log: int | None = None

    def steps(self) -> Iterator[Step]:
        tx, failures = self._tx, self._progress.failures
        tx.release.hides = self._subject.is_in
        yield self._note(self._begin)
        if failures:
            return
        # Wait for any write to a backend that passed its checks before the erasure began.
        for lock in {row.group for row in tx.store.read([JOURNAL])} - {""}:
            with tx.store.lock(lock):
                pass
        for graph in search.stored_graphs(tx):
            yield self._step(
                Step(graph, (), partial(self._delete, graph), self._stores.graph(graph))
            )
        for name in (each for each in self._stores.backends() if each not in self._without):
            with noting_failure(tx, name, failures):
                if backend := self._backend(name):
                    yield from map(self._step, backend.steps(self._note, self._progress))
                    self._spared.update((name, id) for id in backend.spared)
        yield self._note(self._replace_mentions)

    def preview(self, tx: Transaction) -> tuple[list[Proposal], list[str]]:
        """What it would do to the memories now, and the stores that cannot be asked."""
        graphs, subject = search.stored_graphs(tx), self._subject
        doomed = {each.row.address: each for graph in graphs for each in self._doomed(tx, graph)}
        proposed = [Proposal("", each.row.graph, SHARED, [each]) for each in doomed.values()]
        for row in subject.rows_mentioning(tx, [NODE]):
            with suppress(InvalidInput):
                clean = own_rows.clean_record(tx, subject.mentions, body_of(row), row.tenant)
                if row.address not in doomed:
                    proposed.append(Proposal("", row.graph, SHARED, [Stored.of(row)], [clean]))
        failures = {name: f"{name!r} is left out" for name in self._without}
        for name in (each for each in self._stores.backends() if each not in failures):
            with noting_failure(tx, name, failures):
                proposed += backend.preview() if (backend := self._backend(name)) else ()
        return proposed, [*failures.values()]

    def read_back(self) -> dict[str, Any]:
        """Each backend was read back in its steps."""
        tx, subject = self._tx, self._subject
        # A step on a backend may have left a row with the tenant's name.
        subject.tenant = subject.tenant or own_rows.find_tenant(tx, subject)
        self._left = own_rows.read_back(tx, subject, search.stored_graphs(tx))
        if subject.values is not None:
            suspects, log, self._in_the_log = prefilter(subject.values), iter(self._log()), 0
            while subject.values and (batch := [*islice(log, _EVENTS_AT_ONCE)]):
                found = suspects([each.line or dump_json(each.event) for each in batch])
                self._in_the_log += sum(subject.mentions.are_in(batch[at].event) for at in found)
        return {"receipts": [], "names": {}, "unreached": []}  # those would name the memories

    def close(self, tx: Transaction, case: Case) -> None:
        self._finish(tx, case)
        vars(case).update(vars(own_rows.clean_case(tx, self._subject.mentions, case)))

    def interrupted(self) -> Outcome | None:
        """A backend's outage leaves the action open. All else is done, and is certified."""
        failures = self._progress.failures
        if not failures.keys() <= {*self._stores.backends()}:
            return None
        data = self.read_back() | {"unreached": [*failures.values()]}

        def work(tx: Transaction) -> Outcome:
            self._finish(tx, self._case)
            status = {"applied": [], "pending": [self._case.id]}
            more = {"actions": [self._case.action], "created": []}
            return Outcome(data | status | more, [], status)

        return self._stores.storage.change(work, self._ctx)

    def _finish(self, tx: Transaction, case: Case) -> None:
        subject, erasure, unreached = self._subject, _load(tx, case), self._unreached()
        graphs, ours = search.stored_graphs(tx), erasure.counts(EVERY_GRAPH)
        tx.about.update(subject_id=subject.id, deleted=[])  # `deleted` triggers the purge
        ours["rewritten"] += own_rows.clean_ledger(tx, subject, case)
        stores = {*graphs, *self._stores.backends()}
        ours["deleted"] += own_rows.remove_tenant(tx, subject, stores, unreached, self._spared)
        for name in (EVERY_GRAPH, *graphs):
            counts = erasure.counts(name)
            is_backend = name in self._stores.backends()
            counts["left"] = self._left[name] + (counts["left"] if is_backend else 0)
            counts["read_back"] |= not is_backend
        ours["kept"] = tx.store.retains
        ending = statement.Ending(unreached, bool(self._progress.failures), self._in_the_log)
        erasure.statement = tx.about["erasure"] = statement.of(tx, subject, case, erasure, ending)
        erasures.save(tx.writes, erasure)

    def _backend(self, name: str) -> BackendErasure | None:
        """None if this process cannot reach the backend, but another has already erased it."""
        try:
            backend = self._stores.backend(name)
        except Exception:
            if self._earlier.stores.get(name, {}).get("read_back"):
                return None
            raise
        return BackendErasure(backend, self._ctx, self._tx, self._subject, self._earlier)

    def _unreached(self) -> list[str]:
        return sorted({*self._without, *self._progress.failures})

    def _step(self, step: Step) -> Step:
        def propose(tx: Transaction, found: list[Stored]) -> list[Proposal]:
            tx.release.hides = self._subject.is_in
            tx.about.update(subject_id=self._subject.id, purges_later=True)
            return step.propose(tx, found)

        return step._replace(propose=propose)

    def _note(self, change: Callable[[Transaction, Erasure], None]) -> Step:
        def propose(tx: Transaction, _: list[Stored]) -> list[Proposal]:
            change(tx, erasure := _load(tx, self._case))
            erasures.save(tx.writes, erasure)
            return []

        return self._step(Step(EVERY_GRAPH, (), propose, self._stores.graph(EVERY_GRAPH)))

    def _begin(self, tx: Transaction, erasure: Erasure) -> None:
        if self._progress.reviewers:
            _authorize(tx, self._stores)
        if erasure.state != STARTED:
            erasure.state, erasure.began_at = STARTED, write_time(tx.now)
        reviewers = self._subject.mentions.rename([*erasure.reviewers, *self._progress.reviewers])
        erasure.reviewers = [*dict.fromkeys(reviewers)]

    def _doomed(self, tx: Transaction, graph: str) -> list[Stored]:
        """The tenant's nodes, and the shared ones that derive from them."""
        tenant = self._subject.tenant
        own = [*map(Stored.of, tx.store.read([NODE], graph, [tenant]) if tenant else ())]
        sources = {
            id for id, _ in nodes.referrers(tx, graph, [SHARED], (s.row.id for s in own), NODE)
        }
        shared = map(Stored.of, search.shared_nodes_of(tx, self._subject, graph))
        roots = [*(each for each in own if each.row.id in sources), *shared]
        derived = (each for root in roots for each in with_descendants(tx, root))
        return [*{each.row.address: each for each in (*own, *derived)}.values()]

    def _delete(self, graph: str, tx: Transaction, _: list[Stored]) -> list[Proposal]:
        if not (doomed := self._doomed(tx, graph)):
            return []
        erasure = _load(tx, self._case)
        erasure.counts(graph)["deleted"] += len(doomed)
        erasures.save(tx.writes, erasure)
        return [proposals.delete_all(tx, doomed)]

    def _replace_mentions(self, tx: Transaction, erasure: Erasure) -> None:
        for name, count in own_rows.replace_mentions(tx, self._subject, self._unreached()).items():
            erasure.counts(name)["rewritten"] += count
