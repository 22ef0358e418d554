"""A graph in someone else's format, with a receipt for just what that shows."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple, cast

from phase_memory.model.cached import cached
from phase_memory.model.envelope import Outcome
from phase_memory.model.operations import PolicyContext
from phase_memory.policy.read import ALLOWED
from phase_memory.policy.release import Release
from phase_memory.recall import activation
from phase_memory.recall.diagnostics import Diagnostics
from phase_memory.recall.live_index import LiveIndex
from phase_memory.recall.receipt import receipt
from phase_memory.recall.view import Activity, View

_PLACEHOLDER_KIND = re.compile(r"\[REDACTED:([\w-]+)")


Node = dict[str, Any]


class Change(NamedTuple):
    """How the visible nodes differ from the previous ones. Added nodes come at the end."""

    since: object
    """The `version` of the previous `Visible`."""
    added: list[Node]
    removed: list[Node]


@dataclass
class Visible:
    """All that a recall could select, scrubbed and in order. Do not change the nodes.

    Read it while the presenter runs, as a later call may change it.
    """

    context: PolicyContext
    version: object
    change: Change | None
    _nodes: dict[int, Node] = field(repr=False)
    _view: View = field(repr=False)
    _release: Release = field(repr=False)
    _now: datetime

    @cached
    def nodes(self) -> list[Node]:
        return [*self._nodes.values()]

    @cached
    def edges(self) -> list[Node]:
        if not self._view.index.edges:
            return []
        with self._view.index.lock:
            return activation.scrubbed_edges(self._view, self._release, [*self._nodes], self._now)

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
        self._last: _Shown | None = None

    def visible(
        self, view: View, release: Release, context: PolicyContext, now: datetime
    ) -> Visible:
        release = release.uncounted()  # none of this has gone out yet
        rules = release.rules(), release.scrubber  # whose runtime has a key and a layout too
        activity, last, self._last = view.activity(now), self._last, None
        change = last.follow(view, release, activity) if last and last.rules == rules else None
        if last is None or change is None:
            known = last.by_line() if last and last.rules == rules else {}
            last = _Shown(view, release, activity, rules, known)
        self._last = last
        return Visible(context, last.version, change, last.nodes, view, release, now)


class _Shown:
    """By position and in order, each visible node's line and its scrubbed copy."""

    def __init__(
        self, view: View, release: Release, now: Activity, rules: object, known: dict[bytes, Node]
    ) -> None:
        self.rules, self._activity, self.version = rules, now, object()
        lines = cast(LiveIndex, view.index).lines
        self._lines = {at: lines[at] for at, hidden in enumerate(now.hidden) if not hidden}
        new = {line: at for at, line in self._lines.items() if line not in known}
        made = activation.scrubbed_nodes(view, release, [*new.values()])
        known.update(zip(new, made, strict=True))
        self.nodes = {at: known[line] for at, line in self._lines.items()}

    def by_line(self) -> dict[bytes, Node]:
        return dict(zip([*self._lines.values()], [*self.nodes.values()], strict=False))

    def follow(self, view: View, release: Release, now: Activity) -> Change | None:
        """Takes in what was written since, if that only hid nodes or added some at the end."""
        was, index = self._activity, cast(LiveIndex, view.index)
        if (was.cursor.start, was.since) != (now.cursor.start, now.since):
            return None
        written = sorted({*index.changes[was.cursor.changes :]})
        added = [at for at in written if not now.hidden[at]]
        added = [at for at in added if self._lines.get(at) != index.lines[at]]
        if added and added[0] < len(was.hidden):
            return None
        hidden = [at for at in written if now.hidden[at] and at in self.nodes]
        made = activation.scrubbed_nodes(view, release, added) if added else []
        change = Change(self.version, made, [*map(self.nodes.pop, hidden)])
        for at in hidden:
            del self._lines[at]
        self._lines.update((at, index.lines[at]) for at in added)
        self.nodes.update(zip(added, made, strict=True))
        self._activity, self.version = now, object() if added or hidden else self.version
        return change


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
    inactive = view.activity(now).inactive
    details = receipt(
        release,
        used,
        view.counts,
        inactive=inactive,
        unmatched=view.counts.get(ALLOWED, 0) - inactive - len(used) - over_budget,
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
    release, index = release.uncounted(), cast(LiveIndex, view.index)
    named = (at for id in {node["id"] for node in used} for at in index.positions.get(id, ()))
    activation.scrubbed_nodes(view, release, [at for at in named if view.verdict(at) == ALLOWED])
    if index.edges:
        allowed = [at for at, verdict in enumerate(view.verdicts()) if verdict == ALLOWED]
        activation.scrubbed_edges(view, release, allowed, now)
    return release.found & placeholders
