"""Where each action of a plan stands: ready, or waiting for a review.

Most actions of a large plan differ only in their node's id and content, which the review rule does
not read. Those form groups, and the rule is applied to one of each. The gateway is still asked
about every node.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from phase_memory.changes import applying, proposals
from phase_memory.changes.proposals import Proposal
from phase_memory.model.node import NodeClass
from phase_memory.model.operations import MemoryOperation
from phase_memory.model.review import Action, Case
from phase_memory.policy import review as rule
from phase_memory.ports import Decision, Row
from phase_memory.store import ledger, tombstones
from phase_memory.store.nodes import Stored
from phase_memory.store.rows import CASE, EVERY_GRAPH, ReadAhead
from phase_memory.store.transaction import Transaction
from phase_memory.store.write_set import WriteSet


class Step(NamedTuple):
    """An action on one node that has no sources, and that keeps its content and its class."""

    kind: str
    row: Row
    phase: str
    node_class: NodeClass
    digest: str


class Draft(NamedTuple):
    """A case that is to be filed, if its nodes and the ledger are still as the plan found them."""

    case: Case
    nodes: list[Row]
    known: Row | None


def propose(tx: Transaction, kind: str, row: Row) -> Proposal:
    """One of the kinds that a `Step` can have."""
    if kind == "refresh":
        return proposals.refresh(tx, Stored.of(row), None, renew=True)
    return {"stabilize": proposals.stabilize, "archive": proposals.archive}[kind](
        tx, Stored.of(row)
    )


class Plan:
    def __init__(self, tx: Transaction, graph: str) -> None:
        self._tx, self._graph = tx, graph
        self._always_asks = _asks_review(tx.ask(MemoryOperation.LIFECYCLE_APPLY, graph))
        self.actions: list[Action] = []
        self.status: dict[str, str] = {}
        self.drafts: list[Draft] = []
        self._examples: dict[tuple[str, str], Action] = {}
        """By kind and phase, from which the parameters follow."""
        self._groups: dict[tuple[str, str, NodeClass, bool], tuple[Case | None, str]] = {}

    def add(self, proposal: Proposal) -> Case | None:
        """Returns its case, if it needs a review."""
        return self._add(self._tx, proposal, self._gateway_asks(proposal))

    def add_batch(self, batch: Sequence[Proposal | Step]) -> None:
        """In order, with one look at the store for all of them. Their cases go to `drafts`."""
        steps = [each for each in batch if isinstance(each, Step)]
        whole = [each for each in batch if isinstance(each, Proposal)]
        actions = self._actions(steps)
        ids = {*(step.row.id for step in steps), *(action["id"] for action in actions)}
        others = (id for each in whole for id in (each.id, *(old.row.id for old in each.before)))
        store = ReadAhead(self._tx.store, self._tx.readable, ids.union(others))
        tx = replace(self._tx, store=store, writes=WriteSet(store))
        in_ledger = ledger.claimed(tx, self._graph, ids)
        in_ledger.update(row.id for row in store.read([CASE], EVERY_GRAPH, tx.readable, ids))
        answered = zip(actions, self._gateway_asks_of(steps), strict=True)
        for each in batch:
            if isinstance(each, Proposal):
                self._draft(tx, each, self._gateway_asks(each))
                continue
            action, asks = next(answered)
            if each.row.id in in_ledger or action["id"] in in_ledger:
                self._draft(tx, propose(tx, each.kind, each.row), asks)
            else:
                self._add_step(tx, each, action, asks)

    def _actions(self, steps: Sequence[Step]) -> list[Action]:
        actions, names = [], self._tx.pseudonymize(step.row.id for step in steps)
        for (kind, row, phase, _, digest), name in zip(steps, names, strict=True):
            if (kind, phase) not in self._examples:
                self._examples[kind, phase] = propose(self._tx, kind, row).action
            example = self._examples[kind, phase]
            actions.append(proposals.on_other_node(example, row.tenant, name, digest))
        return actions

    def _add_step(self, tx: Transaction, step: Step, action: Action, gateway_asks: bool) -> None:
        """The ledger must have nothing on it, or on its node."""
        group = step.kind, step.phase, step.node_class, gateway_asks
        if group not in self._groups:
            case = self._draft(tx, propose(tx, step.kind, step.row), gateway_asks)
            self._groups[group] = case, self.status[action["id"]]
            return
        example, self.status[action["id"]] = self._groups[group]
        self.actions.append(action)
        if example:
            marks = [tombstones.id_digest(tx.release.key, self._graph, step.row.id)]
            case = replace(example, action=action, marks=marks)
            self.drafts.append(Draft(case, [step.row], None))

    def _draft(self, tx: Transaction, proposal: Proposal, gateway_asks: bool) -> Case | None:
        if case := self._add(tx, proposal, gateway_asks):
            known = next(iter(tx.store.read([CASE], EVERY_GRAPH, [case.tenant], [case.id])), None)
            self.drafts.append(Draft(case, [old.row for old in proposal.before], known))
        return case

    def _add(self, tx: Transaction, proposal: Proposal, gateway_asks: bool) -> Case | None:
        self.actions.append(proposal.action)
        case, _ = applying.assess(tx, proposal, gateway_asks=gateway_asks)
        if not case.reasons:
            is_rejected = rule.is_rejected(case, tx.review_rules)
            self.status[case.id] = "rejected" if is_rejected else "ready"
            return None
        case.requesters = case.requesters or [tx.actor]
        self.status[case.id] = rule.status(case, tx.review_context)
        return case

    def _gateway_asks(self, proposal: Proposal) -> bool:
        questions = applying.questions(proposal)
        answers = [each for op, on in questions for each in self._tx.ask(op, proposal.graph, on)]
        return self._always_asks or _asks_review(answers)

    def _gateway_asks_of(self, steps: Sequence[Step]) -> list[bool]:
        answers = {}
        for kind in dict.fromkeys(step.kind for step in steps):
            subjects = [(step.row.id, step.node_class) for step in steps if step.kind == kind]
            answers[kind] = iter(self._tx.ask(proposals.OPERATIONS[kind], self._graph, subjects))
        in_order = (next(answers[step.kind]) for step in steps)
        return [self._always_asks or _asks_review([answer]) for answer in in_order]


def _asks_review(answers: Sequence[Decision]) -> bool:
    return any("review" in answer.obligations for answer in answers)
