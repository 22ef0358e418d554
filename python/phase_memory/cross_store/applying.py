"""Applying an action that reaches several stores.

No commit spans two systems, so it is applied in steps. Each is an operation of its own, on one
tenant's memories in one store, and is made of ordinary proposals under the action's approval. A
step can be repeated, and the approval is spent only after the last one. So applying the action
again resumes it, after a crash or an outage.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from phase_memory.changes import applying, stamping, submitted
from phase_memory.changes.applying import Decided
from phase_memory.changes.proposals import Proposal
from phase_memory.cross_store.memories import Address, Memories, Stores
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import AuditError, Denied, PhaseMemoryError, Refusal, StoreError
from phase_memory.model.review import OPEN, Action, Case, short
from phase_memory.pipeline.run import OperationContext, Pipeline
from phase_memory.store import ledger
from phase_memory.store.nodes import Stored
from phase_memory.store.transaction import Transaction


class Step(NamedTuple):
    graph: str
    wanted: Collection[Address]
    propose: Callable[[Transaction, list[Stored]], list[Proposal]]
    """Gets those of the memories that exist, under their locks."""
    memories: Memories | None = None
    """The store itself, if `graph` is ambiguous: a stored graph and a backend can share a name."""


class Progress(NamedTuple):
    """How far one attempt has come. A plan may look at it between its steps."""

    done: list[Outcome]
    failures: dict[str, str]
    """Why each store failed, by its name."""
    reviewers: Sequence[str] = ()


class Plan(Protocol):
    """What one kind of action does, for one case."""

    def steps(self) -> Iterator[Step]: ...

    def read_back(self) -> dict[str, Any]:
        """Check the stores after the last step, and return the extra fields of the result."""

    def close(self, tx: Transaction, case: Case) -> None:
        """Change our own rows, in the commit that spends the approval."""

    def interrupted(self) -> Outcome | None:
        """Called after the last step if a store has failed. None makes the action an error."""


def why_failed(error: Exception) -> str:
    """Another system's error is shown only by its type, since its message may quote a memory."""
    return str(error) if isinstance(error, PhaseMemoryError) else type(error).__name__


@contextmanager
def noting_failure(tx: Transaction, graph: str, failures: dict[str, str]) -> Iterator[None]:
    """Record a store's outage in `failures`, so that it does not stop the other stores."""
    try:
        yield
    except (AuditError, Denied, Refusal):
        raise
    except Exception as error:
        name = repr(tx.pseudonymize([graph])[0]) if graph else "the store"
        failures[graph] = f"{name} could not be reached: {why_failed(error)}"


def apply(
    pipeline: Pipeline,
    stores: Stores,
    ctx: OperationContext,
    action: Action,
    plan_of: Callable[[Case, Progress], Plan],
    reviews: submitted.Reviews,
    marker: str | None,
) -> Outcome:
    reviews, tx = submitted.listed(reviews, "reviews"), stores.storage.tx(ctx)
    ledger.find(tx, action["id"])  # raises if the action is outside the caller's scope

    def decide(tx: Transaction) -> Decided:
        return submitted.decide(tx, [action], reviews, marker)[0]

    if tx.dry_run:
        return applying.conclude(tx, [decide(tx)])
    return carry_out(pipeline, stores, ctx, decide, plan_of)


def carry_out(
    pipeline: Pipeline,
    stores: Stores,
    ctx: OperationContext,
    decide: Callable[[Transaction], Decided],
    plan_of: Callable[[Case, Progress], Plan],
) -> Outcome:
    """`decide` raises unless the action may be applied. It is asked at the start and at the end."""
    whole = decide(tx := stores.storage.tx(ctx))
    done, failures, _ = progress = Progress([], {}, whole.reviewers)
    plan = plan_of(whole.case, progress)
    for step in plan.steps():
        if step.graph not in failures:
            with noting_failure(tx, step.graph, failures):
                done.append(_run(pipeline, stores, ctx, whole, step))
    if failures:
        if outcome := plan.interrupted():
            return outcome
        rest = f"the rest is done, and applying action {short(whole.case.id)} again finishes it"
        raise StoreError(f"{'; '.join(failures.values())}; {rest}")
    result = plan.read_back()

    def close(tx: Transaction) -> Outcome:
        plan.close(tx, (decided := decide(tx)).case)
        return applying.conclude(tx, [decided])

    outcome = stores.storage.change(close, ctx)
    outcome.data["receipts"] = [each for step in done for each in step.data["receipts"]]
    outcome.data["names"] = {id: name for step in done for id, name in step.data["names"].items()}
    return outcome._replace(data=outcome.data | result)


def _run(
    pipeline: Pipeline, stores: Stores, ctx: OperationContext, whole: Decided, step: Step
) -> Outcome:
    def decide(tx: Transaction, found: list[Stored]) -> list[Decided]:
        case = ledger.load(tx, whole.case.id, whole.case.tenant)
        if case is None or case.state != OPEN:
            raise Refusal("review_stale", f"action {short(whole.case.id)} was closed meanwhile")
        tx.about["part_of"] = case.id
        proposed = step.propose(tx, found)
        applying.describe(tx, [each.action for each in proposed])
        if whole.approvals:  # a replay has none, and only repeats what the log shows was allowed
            for each in proposed:
                for operation, subjects in applying.questions(each):
                    tx.authorize(operation, each.graph, subjects)
        return [Decided(each, _part(whole.case, each), whole.approvals) for each in proposed]

    def work(own: OperationContext) -> Outcome:
        return (step.memories or stores.open(step.graph)).change(own, step.wanted, decide)

    envelope = pipeline.run(ctx.call._replace(graph_id=step.graph or None), work)
    return Outcome(envelope.data, [], {})


def _part(whole: Case, proposal: Proposal) -> Case:
    """The case for one proposal of a step. It is never saved in the ledger."""
    return Case(proposal.action, origin=whole.origin, links=stamping.links_of(proposal))
