"""Listing and counting the cases. A page costs the same however many of them wait."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from phase_memory.changes.proposals import OPERATIONS
from phase_memory.changes.reviews import listed_case, names_in
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput, choices
from phase_memory.model.review import OPEN, STATES, Case
from phase_memory.policy.review import ALWAYS_REVIEWED, TRIGGERS
from phase_memory.store import ledger
from phase_memory.store.transaction import Transaction

_MOST = 10**9


class Wanted(NamedTuple):
    graph: str | None = None
    settled: bool = False
    kind: str | None = None
    requester: str | None = None
    reason: str | None = None
    limit: int | None = None
    after: str | None = None

    def check(self) -> None:
        """A mistyped filter is an error: an empty list would read as "nothing waits"."""
        _check_count(self.limit, "limit")
        for field in ("kind", "requester", "reason", "after"):
            if not isinstance(getattr(self, field), str | None):
                raise InvalidInput("must be a string", field=field)
        for field, known in (("kind", OPERATIONS), ("reason", TRIGGERS | ALWAYS_REVIEWED)):
            if (name := getattr(self, field)) not in (None, *known):
                raise InvalidInput(f"is unknown; {choices(name, known)}", field=field)

    @property
    def names(self) -> list[str]:
        return [name for name in (self.graph, self.kind, self.requester, self.reason) if name]

    def keeps(self, case: Case) -> bool:
        return (
            self.graph in (None, case.action["graph_id"])
            and self.kind in (None, case.action["kind"])
            and self.requester in (None, *case.requesters)
            and self.reason in (None, *case.reasons)
        )


def list_reviews(tx: Transaction, wanted: Wanted, with_changes: bool) -> Outcome:
    wanted.check()
    matching = _matching(tx, wanted)
    found = [*islice(matching, wanted.limit)]
    cases = {case.id: listed_case(tx, case, with_changes) for case in found}
    data = {
        "actions": [case.action for case in found],
        "status": {id: summary["status"] for id, summary in cases.items()},
        "cases": cases,
        "names": names_in(tx, found),
        "next": found[-1].id if next(matching, None) else None,
        "signed_only": tx.review_rules.reviewers is not None,
    }
    shown = {"scrubbed": tx.release.scrubbed_kinds()} if with_changes else {}
    return Outcome(data, [], {"listed": len(found), **shown})


def count_reviews(tx: Transaction, at_most: int | None) -> Outcome:
    _check_count(at_most, "at_most")
    visible = islice(_matching(tx, Wanted(limit=at_most)), at_most)
    oldest = next(visible, None)
    count = 1 + sum(1 for _ in visible) if oldest else 0
    data = {"open": count, "oldest_requested_at": oldest.requested_at if oldest else None}
    return Outcome(data, [], {"counted": count})


def _matching(tx: Transaction, wanted: Wanted) -> Iterator[Case]:
    may_list = cache(lambda graph: all(tx.ask(tx.request.operation, graph or "")))
    states = STATES if wanted.settled else [OPEN]
    start = 0 if wanted.after is None else ledger.find(tx, wanted.after).position
    page = wanted.limit and wanted.limit + 1
    found = ledger.in_order(tx, states, start, page=page, naming=wanted.names)
    return (case for case in found if wanted.keeps(case) and may_list(case.action["graph_id"]))


def _check_count(count: object, field: str) -> None:
    if count is not None and (type(count) is not int or not 0 < count <= _MOST):
        raise InvalidInput(f"must be a whole number from 1 to {_MOST:,}", field=field)
