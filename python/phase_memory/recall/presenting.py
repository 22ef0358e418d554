"""A graph in someone else's format, with a receipt for just what that shows."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from phase_memory.model.cached import Latest
from phase_memory.model.context import PolicyContext
from phase_memory.model.envelope import Outcome
from phase_memory.policy.verdict import ALLOWED, summarize
from phase_memory.recall import activation
from phase_memory.recall.diagnostics import Diagnostics
from phase_memory.recall.outlet import Outlet
from phase_memory.recall.view import View
from phase_memory.redaction import Scrubber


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


Presenter = Callable[[Visible], Presentation]


class Scrubbed:
    """The nodes of the last presentation by their stored JSON, so that each is scrubbed once.

    Nothing is reused unless the present operation allows it too.
    """

    def __init__(self) -> None:
        self._visible: Latest[tuple[list[int], list[dict[str, Any]]]] = Latest()
        self._last: tuple[Scrubber | None, dict[bytes, dict[str, Any]]] = (None, {})

    def visible(
        self, view: View, outlet: Outlet, now: datetime
    ) -> tuple[list[int], list[dict[str, Any]]]:
        """The positions of the nodes that a recall could select, and those nodes."""
        verdicts, inactive = view.verdicts(), activation.inactive_nodes(view, now)

        def compute() -> tuple[list[int], list[dict[str, Any]]]:
            active = [at for at, v in enumerate(verdicts) if v == ALLOWED and at not in inactive]
            return active, self._nodes(view, outlet, active)

        return self._visible.get((view.index, verdicts, inactive, outlet.scrubber), compute)

    def _nodes(self, view: View, outlet: Outlet, positions: list[int]) -> list[dict[str, Any]]:
        scrubber, known = self._last
        known = known if scrubber is outlet.scrubber else {}
        lines = view.index.lines
        new = [at for at in positions if lines[at] not in known]
        made = activation.scrubbed_nodes(view, outlet, new)
        known = known | dict(zip(map(lines.__getitem__, new), made, strict=True))
        kept = {lines[at]: known[lines[at]] for at in positions}
        self._last = (outlet.scrubber, kept)  # replaced whole, so threads need no lock
        return [kept[lines[at]] for at in positions]


def present(
    view: View,
    outlet: Outlet,
    context: PolicyContext,
    now: datetime,
    presenter: Presenter,
    scrubbed: Scrubbed,
) -> Outcome:
    active, nodes = scrubbed.visible(view, outlet, now)
    edges = activation.scrubbed_edges(view, outlet, active)
    text, used, query, value = presenter(Visible(nodes, edges, context, outlet.scrubber))
    details = {
        "selected": activation.receipt(outlet, used),
        **summarize(view.counts),
        "query_digest": None if query is None else outlet.key.text_digest(query),
        "compiled_digest": outlet.key.text_digest(text) if text else None,
    }
    return Outcome({"text": text, "value": value}, Diagnostics(view, outlet), details)
