"""A graph in someone else's format, with a receipt for just what that shows."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from phase_memory.model.context import PolicyContext
from phase_memory.model.envelope import Outcome
from phase_memory.policy.verdict import ALLOWED, summarize
from phase_memory.recall import activation
from phase_memory.recall.diagnostics import Diagnostics
from phase_memory.recall.outlet import Outlet
from phase_memory.recall.view import View
from phase_memory.redaction import Scrubber


class Visible(NamedTuple):
    """All that a recall could select, scrubbed and in the graph's order."""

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


def present(
    view: View, outlet: Outlet, context: PolicyContext, now: datetime, presenter: Presenter
) -> Outcome:
    inactive = activation.inactive_nodes(view, now)
    active = [at for at, each in enumerate(view.verdicts()) if each == ALLOWED]
    nodes, edges = activation.shown(view, outlet, [at for at in active if at not in inactive])
    text, used, query, value = presenter(Visible(nodes, edges, context, outlet.scrubber))
    details = {
        "selected": activation.receipt(outlet, used),
        **summarize(view.counts),
        "query_digest": None if query is None else outlet.key.text_digest(query),
        "compiled_digest": outlet.key.text_digest(text) if text else None,
    }
    return Outcome({"text": text, "value": value}, Diagnostics(view, outlet), details)
