"""One diagnostic for each withheld node, built only when someone looks."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import overload

from phase_memory.model.cached import cached
from phase_memory.model.envelope import Diagnostic
from phase_memory.policy.read import is_denied
from phase_memory.policy.release import Release
from phase_memory.recall.view import View

POLICY_DENIED = "activation_policy_denied"
REMEDIES = {
    "missing_required_label": "shorten required_labels (--require-label)",
    "denied_label": "shorten denied_labels (--deny-label)",
    "trust_zone": "add their zone to trust_zone",
    "secret": "set secrets_allowed",
    "reauthorization_required": "add their approval to approved_reauthorizations",
    "gateway": "let the gateway allow node.read to this actor",
    "denied_source": "allow the nodes they derive from",
    "unresolved_source": "include the nodes they derive from, or their source_classes",
    "invalid": "repair their policy fields",
    "erasure_pending": (
        "apply or reject the erasure of their tenant, which `review list --all-tenants` has, "
        "or after a restore run `doctor --accept-store`"
    ),
}


_BATCH = 2048


class Diagnostics(Sequence[Diagnostic]):
    """The denials in input order, then the notices about the input."""

    def __init__(self, view: View, release: Release) -> None:
        self._view = view
        self._release = release
        self._denials = sum(count for verdict, count in view.counts.items() if is_denied(verdict))

    @cached
    def _denied(self) -> tuple[list[int], list[int]]:
        return self._view.denied()

    @cached
    def _notices(self) -> list[Diagnostic]:
        return self._view.notices()

    def _build(self, start: int, stop: int) -> list[Diagnostic]:
        index = self._view.index
        positions, verdicts = self._denied if start < self._denials else ([], [])
        positions = positions[start:stop]
        with index.lock:
            ids, kinds = index.ids.take(positions), index.withheld_kinds(positions)
        records = self._release.withhold(ids, kinds, verdicts[start:stop])
        built: list[Diagnostic] = [
            {"code": POLICY_DENIED, "node_id": r["id"], "reasons": r["reasons"], "record": r}
            for r in records
        ]
        return built + self._notices[max(start - self._denials, 0) : max(stop - self._denials, 0)]

    def __len__(self) -> int:
        return self._denials + len(self._notices)

    def __iter__(self) -> Iterator[Diagnostic]:
        starts = range(0, len(self), _BATCH)
        return chain.from_iterable(self._build(start, start + _BATCH) for start in starts)

    @overload
    def __getitem__(self, at: int) -> Diagnostic: ...
    @overload
    def __getitem__(self, at: slice) -> list[Diagnostic]: ...
    def __getitem__(self, at: int | slice) -> Diagnostic | list[Diagnostic]:
        chosen = range(len(self))[at]
        if isinstance(chosen, int):
            return self._build(chosen, chosen + 1)[0]
        if chosen.step == 1:
            return self._build(chosen.start, chosen.stop)
        return [self[each] for each in chosen]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self)} diagnostics>"

    def __reduce__(self) -> tuple[type[list[Diagnostic]], tuple[list[Diagnostic]]]:
        # A pickle or a copy must not carry the view, which holds the withheld nodes.
        return list, (list(self),)


def with_notices(found: Sequence[Diagnostic], more: list[Diagnostic]) -> Sequence[Diagnostic]:
    """`found` and then `more`, without building the denials."""
    if not isinstance(found, Diagnostics):
        return [*found, *more]
    found._notices = [*found._notices, *more]
    return found
