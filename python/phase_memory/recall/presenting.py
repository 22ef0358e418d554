"""A graph in someone else's format, with a receipt for just what that shows."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from phase_memory.model.cached import Latest
from phase_memory.model.envelope import Outcome
from phase_memory.model.operations import PolicyContext
from phase_memory.policy.read import ALLOWED
from phase_memory.policy.release import Release
from phase_memory.recall import activation
from phase_memory.recall.diagnostics import Diagnostics
from phase_memory.recall.receipt import receipt
from phase_memory.recall.view import View

_PLACEHOLDER_KIND = re.compile(r"\[REDACTED:([\w-]+)")


Node = dict[str, Any]


@dataclass(frozen=True)
class Visible:
    """All that a recall could select, scrubbed and in order. Do not change the nodes."""

    nodes: list[Node]
    edges: list[Node]
    context: PolicyContext
    _release: Release = field(compare=False, repr=False)

    def scrub(self, texts: Iterable[str]) -> list[str]:
        """As they would be shown if they were the texts of nodes. No receipt counts this."""
        nodes = self._release.uncounted().scrub([{"text": text} for text in texts], str)
        return [node["text"] for node in nodes]


class Presentation(NamedTuple):
    text: str
    nodes: Sequence[Node] = ()
    """Those that the text shows."""
    query: str | None = None
    value: Any = None
    """Whatever else the presenter hands back to its caller."""
    over_budget: int = 0
    """How many more nodes matched, and did not fit."""


Presenter = Callable[[Visible], Presentation]


class Scrubbed:
    """The nodes of the last presentation, so that each is scrubbed once.

    Nothing is reused unless the present operation allows it too.
    """

    def __init__(self) -> None:
        self._by_position: Latest[tuple[list[int], list[Node]]] = Latest()
        self._by_json: tuple[object, dict[bytes, Node]] = (None, {})

    def visible(
        self, view: View, release: Release, context: PolicyContext, now: datetime
    ) -> Visible:
        release = release.uncounted()  # none of this has gone out yet
        verdicts, inactive = view.verdicts(), activation.inactive_nodes(view, now)
        # The kernel always scrubs a text alike, while a plugin may find more than it did last time.
        has_plugins = release.scrubber.redactors and release.scrubber.scanner is None
        rules = object() if has_plugins else release.scrubber

        def compute() -> tuple[list[int], list[Node]]:
            active = [at for at, v in enumerate(verdicts) if v == ALLOWED and at not in inactive]
            lines = [*map(view.index.lines.__getitem__, active)]
            last_rules, known = self._by_json
            known = known.copy() if last_rules is rules else {}
            new = {line: at for line, at in zip(lines, active, strict=True) if line not in known}
            made = activation.scrubbed_nodes(view, release, [*new.values()])
            known.update(zip(new, made, strict=True))
            nodes = [known[line] for line in lines]
            # Replaced whole, so threads need no lock.
            self._by_json = (rules, dict(zip(lines, nodes, strict=True)))
            return active, nodes

        positions, nodes = self._by_position.get((view.index, verdicts, inactive, rules), compute)
        edges = activation.scrubbed_edges(view, release, positions, now)
        return Visible(nodes, edges, context, release)


def present(
    view: View,
    release: Release,
    context: PolicyContext,
    now: datetime,
    presenter: Presenter,
    scrubbed: Scrubbed,
) -> Outcome:
    visible = scrubbed.visible(view, release, context, now)
    text, used, query, value, over_budget = presenter(visible)
    release.found.update(_scrubbed_kinds(view, release, text, used, now))
    details = receipt(
        release,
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
    view: View, release: Release, text: str, used: Sequence[Node], now: datetime
) -> Counter[str]:
    """How many values of each kind were scrubbed from `text`.

    Its placeholders alone do not tell, as some may have been stored. Nor do the nodes alone, as the
    text may show only a part of each.
    """
    if not (placeholders := Counter(_PLACEHOLDER_KIND.findall(text))):
        return placeholders
    release, ids = release.uncounted(), {node["id"] for node in used}
    allowed = [at for at, verdict in enumerate(view.verdicts()) if verdict == ALLOWED]
    named = zip(allowed, view.index.ids.take(allowed), strict=True)
    activation.scrubbed_nodes(view, release, [at for at, id in named if id in ids])
    activation.scrubbed_edges(view, release, allowed, now)
    return release.found & placeholders
