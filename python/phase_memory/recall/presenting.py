"""A graph in someone else's format, with a receipt for just what that shows."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from phase_memory.model.cached import Latest
from phase_memory.model.envelope import Outcome
from phase_memory.model.operations import PolicyContext
from phase_memory.policy.read import ALLOWED
from phase_memory.policy.release import Release
from phase_memory.recall import activation
from phase_memory.recall.diagnostics import Diagnostics
from phase_memory.recall.view import View
from phase_memory.redaction import Scrubber

_PLACEHOLDER_KIND = re.compile(r"\[REDACTED:([\w-]+)")


class Visible(NamedTuple):
    """All that a recall could select, scrubbed and in order. Do not change the nodes."""

    nodes: list[dict[str, Any]]
    edges: list[dict[str, Any]]
    context: PolicyContext
    scrubber: Scrubber


class Presentation(NamedTuple):
    text: str
    nodes: Sequence[dict[str, Any]] = ()
    """Those that the text shows."""
    query: str | None = None
    value: Any = None
    """Whatever else the presenter hands back to its caller."""
    over_budget: int = 0
    """How many more nodes matched, and did not fit."""


Presenter = Callable[[Visible], Presentation]


class Scrubbed:
    """The nodes of the last presentation by their stored JSON, so that each is scrubbed once.

    Nothing is reused unless the present operation allows it too.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._visible: Latest[tuple[list[int], list[dict[str, Any]]]] = Latest()
        self._last: tuple[Scrubber | None, dict[bytes, dict[str, Any]]] = (None, {})

    def visible(
        self, view: View, release: Release, context: PolicyContext, now: datetime
    ) -> Visible:
        """It adds nothing to the outlet's counts, since none of this has gone out yet."""
        release = _with_own_counts(release)
        verdicts, inactive = view.verdicts(), activation.inactive_nodes(view, now)

        def compute() -> tuple[list[int], list[dict[str, Any]]]:
            active = [at for at, v in enumerate(verdicts) if v == ALLOWED and at not in inactive]
            return active, self._nodes(view, release, active)

        basis = (view.index, verdicts, inactive, release.scrubber)
        positions, nodes = self._visible.get(basis, compute)
        edges = activation.scrubbed_edges(view, release, positions, now)
        return Visible(nodes, edges, context, release.scrubber)

    def _nodes(self, view: View, release: Release, positions: list[int]) -> list[dict[str, Any]]:
        scrubber, known = self._last
        known = known if scrubber is release.scrubber else {}
        lines = view.index.lines
        new = [at for at in positions if lines[at] not in known]
        made = activation.scrubbed_nodes(view, release, new)
        known = known | dict(zip(map(lines.__getitem__, new), made, strict=True))
        kept = {lines[at]: known[lines[at]] for at in positions}
        self._last = (release.scrubber, kept)  # replaced whole, so threads need no lock
        return [kept[lines[at]] for at in positions]


def present(
    view: View,
    release: Release,
    context: PolicyContext,
    now: datetime,
    presenter: Presenter,
    scrubbed: Scrubbed,
) -> Outcome:
    # The kernel always scrubs a text alike, while a plugin may find more than it did last time.
    has_plugins = release.scrubber.redactors and release.scrubber.scanner is None
    if has_plugins:
        scrubbed.clear()
    visible = scrubbed.visible(view, release, context, now)
    text, used, query, value, over_budget = presenter(visible)
    release.found.update(_scrubbed_kinds(view, release, text, used, now))
    details = release.receipt(
        used,
        view.counts,
        inactive=view.counts.get(ALLOWED, 0) - len(visible.nodes),
        unmatched=len(visible.nodes) - len(used) - over_budget,
        over_budget=over_budget,
        query=query,
        compiled=text or None,
    )
    return Outcome({"text": text, "value": value}, Diagnostics(view, release), details)


def _scrubbed_kinds(
    view: View, release: Release, text: str, used: Sequence[dict[str, Any]], now: datetime
) -> Counter[str]:
    """How many values of each kind were scrubbed from `text`.

    Its placeholders alone do not tell, as some may have been stored. Nor do the nodes alone, as the
    text may show only a part of each.
    """
    if not (placeholders := Counter(_PLACEHOLDER_KIND.findall(text))):
        return placeholders
    release, ids = _with_own_counts(release), {node["id"] for node in used}
    allowed = [at for at, verdict in enumerate(view.verdicts()) if verdict == ALLOWED]
    named = zip(allowed, view.index.ids.take(allowed), strict=True)
    activation.scrubbed_nodes(view, release, [at for at, id in named if id in ids])
    activation.scrubbed_edges(view, release, allowed, now)
    return release.found & placeholders


def _with_own_counts(release: Release) -> Release:
    return release.uncounted()
