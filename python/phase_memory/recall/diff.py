"""One graph under two policies: what the second would newly withhold or expose. No text leaves."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from phase_memory.formats.plain import among
from phase_memory.policy.read import ALLOWED, OUT_OF_SCOPE, reasons
from phase_memory.policy.release import Release
from phase_memory.recall.view import View

CHANGES = ("newly_withheld", "newly_exposed", "newly_scrubbed", "no_longer_scrubbed")
_BATCH = 4096


class Side(NamedTuple):
    view: View
    release: Release


def compare(present: Side, candidate: Side, scope: View) -> dict[str, Any]:
    """Each change lists nodes. Those outside the caller's `scope` are only counted."""
    found: dict[str, list[tuple[int, Sequence[str]]]] = {name: [] for name in CHANGES}
    counts: Counter[str] = Counter()
    in_both = []
    verdicts = zip(
        *(view.verdicts() for view in (present.view, candidate.view, scope)), strict=True
    )
    for at, (before, after, askers) in enumerate(verdicts):
        if at in scope.index.edges:
            continue
        if before == after == OUT_OF_SCOPE:
            counts["out_of_scope"] += 1
        elif askers == OUT_OF_SCOPE:
            counts["unnamed"] += (before == ALLOWED) != (after == ALLOWED)
        elif before == after == ALLOWED:
            in_both.append(at)
        elif before == ALLOWED:
            found["newly_withheld"].append((at, reasons(after) or ["tenant"]))
        elif after == ALLOWED:
            found["newly_exposed"].append((at, reasons(before) or ["tenant"]))
        else:
            counts["still_withheld"] += 1
    for at, before_kinds, after_kinds in _scrubbed_differently(present, candidate, in_both):
        if more := after_kinds - before_kinds:
            found["newly_scrubbed"].append((at, sorted(more)))
        # Without more finds, the difference may be less of each value hidden.
        if (fewer := before_kinds - after_kinds) or not more:
            found["no_longer_scrubbed"].append((at, sorted(fewer or before_kinds)))
    counts["still_allowed"] = len(in_both)
    totals = {n: counts[n] for n in ("still_allowed", "still_withheld", "out_of_scope", "unnamed")}
    return {name: _records(present, nodes) for name, nodes in found.items()} | totals


def _records(side: Side, nodes: list[tuple[int, Sequence[str]]]) -> list[dict[str, Any]]:
    index, positions = side.view.index, [at for at, _ in nodes]
    ids, kinds = index.ids.take(positions), index.withheld_kinds(positions)
    shown = zip(side.release.withhold(ids, kinds, [ALLOWED] * len(ids)), nodes, strict=True)
    return [{"id": r["id"], "kind": r["kind"], "reasons": [*why]} for r, (_, why) in shown]


def _scrubbed_differently(
    present: Side, candidate: Side, positions: list[int]
) -> Iterator[tuple[int, Counter[str], Counter[str]]]:
    index = present.view.index

    def scrub(side: Side, batch: list[int]) -> list[Any]:
        side.release.found = Counter()
        return side.release.scrub([*map(index.record, batch)], among(batch, index.place))

    for start in range(0, len(positions), _BATCH):
        batch = positions[start : start + _BATCH]
        for at, old, new in zip(batch, scrub(present, batch), scrub(candidate, batch), strict=True):
            if old != new:
                scrub(present, [at])
                scrub(candidate, [at])
                if present.release.found or candidate.release.found:  # NaN differs from itself
                    yield at, present.release.found, candidate.release.found
