"""An index as one reader sees it: the read rule applied to every node and edge."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from functools import cache
from itertools import chain
from typing import NamedTuple

from phase_memory import _kernels
from phase_memory.formats.fields import read_archived, read_expiry
from phase_memory.model.cached import cached
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import source_ids
from phase_memory.policy.classifiers import ClassifyingReader
from phase_memory.policy.gateway import ignores_labels
from phase_memory.policy.read import (
    ALLOWED,
    INVALID,
    OUT_OF_SCOPE,
    Lineage,
    Reader,
    inactive,
)
from phase_memory.recall import notices
from phase_memory.recall.classified import classified
from phase_memory.recall.index import GraphIndex

INACTIVE = -1
_ALWAYS = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class Cursor(NamedTuple):
    """How far an index's changes have been followed, under one set of verdicts on its classes."""

    start: object
    changes: int


class Judgement(NamedTuple):
    """It is never changed, so a view's diagnostics can be built after later writes."""

    cursor: Cursor
    by_class: list[int]
    others: list[int]
    verdicts: "array[int]"
    counts: dict[int, int]
    """How many nodes have each verdict."""


class Activity(NamedTuple):
    """Which nodes a recall may select, from the last expiry until the next."""

    cursor: Cursor
    since: datetime
    until: datetime
    hidden: "array[int]"
    """Each node's verdict, or `INACTIVE` if it is allowed, but expired, archived or held."""
    inactive: int


class View:
    def __init__(self, index: GraphIndex, reader: ClassifyingReader) -> None:
        self.index = index = classified(index, reader.classifiers)
        self._reader = reader
        self._by_class = [*self._class_verdicts(), OUT_OF_SCOPE]  # the last for NO_CLASS
        # Edges are judged when someone looks, but the gateway is asked within the operation.
        has_links = index.linked or index.edges
        others = reader.class_verdicts([*index.other_classes]) if has_links else []
        if INVALID in self._by_class or INVALID in others:
            self._check_owners()
        # Each operation decides the classes anew. The rest follows from those verdicts alone.
        index.judged = judged = self._follow(index.judged, others) or self._judge(others)
        self._cursor, self._verdicts, self.counts = judged.cursor, judged.verdicts, judged.counts

    def _class_verdicts(self) -> list[int]:
        """Tags that cannot matter to this reader are dropped first, which leaves fewer classes."""
        index, reader, relevant = self.index, self._reader, relevant_tags(self._reader)
        classes, numbers = index.classes, None
        if relevant is not None and index.has_tags:
            classes, numbers = index.with_only_tags(relevant)
        which = None if numbers is None else relevant, len(classes)
        basis = reader.request, reader.layout, reader.is_being_erased, which
        questions = index.asked.get(basis, lambda: reader.questions(classes))
        # Within one operation, no class may be decided twice.
        asks_elsewhere = reader.decided or index.linked or index.edges
        verdicts = reader.class_verdicts(classes) if asks_elsewhere else reader.decide(questions)
        return verdicts if numbers is None else [*map(verdicts.__getitem__, numbers)]

    def _check_owners(self) -> None:
        """Raise for the first record that may be another tenant's."""
        index = self.index
        numbered = enumerate(index.class_numbers)
        doubtful = {at: index.classes[n] for at, n in numbered if self._by_class[n] == INVALID}
        doubtful |= {at: edge.node_class for at, edge in index.edges.items()}
        for at in sorted(doubtful):
            try:
                self._reader.check_owner(doubtful[at], index.record(at))
            except InvalidInput as error:
                raise error.at(index.place(at)) from None

    def _judge(self, others: list[int]) -> Judgement:
        index = self.index
        counts: defaultdict[int, int] = defaultdict(int)
        for verdict, size in zip(self._by_class, index.class_sizes, strict=False):
            counts[verdict] += size
        verdicts = array("i", _kernels.active.look_up(index.class_numbers, self._by_class))
        self._judge_derived(index.linked, verdicts, counts)
        cursor = Cursor(object(), len(index.changes))
        return Judgement(cursor, self._by_class, others, verdicts, dict(counts))

    def _follow(self, last: Judgement | None, others: list[int]) -> Judgement | None:
        """Judges only what was written since. None if the other nodes' verdicts may differ too."""
        index = self.index
        if last is None or last.cursor.changes < index.last_relinked:
            return None
        known = last.by_class[:-1]
        if self._by_class[: len(known)] != known or others[: len(last.others)] != last.others:
            return None
        if not (written := {*index.changes[last.cursor.changes :]}):
            return last
        added = len(index.ids) - len(last.verdicts)
        verdicts = last.verdicts + array("i", [OUT_OF_SCOPE] * added)
        counts = defaultdict(int, last.counts)
        for at in (nodes := [at for at in written if at not in index.edges]):
            if at < len(last.verdicts):
                counts[verdicts[at]] -= 1
            verdicts[at] = self._by_class[index.class_numbers[at]]
            counts[verdicts[at]] += 1
        self._judge_derived(filter(index.linked.__contains__, nodes), verdicts, counts)
        cursor = last.cursor._replace(changes=len(index.changes))
        return Judgement(cursor, self._by_class, others, verdicts, dict(counts))

    def _judge_derived(
        self, linked: Iterable[int], verdicts: "array[int]", counts: defaultdict[int, int]
    ) -> None:
        """These have the verdicts of their classes so far."""
        index = self.index
        if nodes := {at: node for at in linked if (node := index.linked[at]).sources}:
            ids = {id for node in nodes.values() for id, _ in node.sources if id is not None}
            judge = cache(self._lineage(ids).verdict)  # siblings have one verdict
            for at, node in nodes.items():
                verdict = judge(node.node_class, node.sources)
                counts[verdicts[at]] -= 1
                verdicts[at] = INVALID if at in index.unreadable else verdict
                counts[verdicts[at]] += 1

    def activity(self, now: datetime) -> Activity:
        index, last = self.index, self.index.active
        has_same_verdicts = last and last.cursor.start is self._cursor.start
        if not (last and has_same_verdicts and last.since <= now < last.until):
            all_active = Activity(self._cursor, *_ALWAYS, self._verdicts, 0)
            last = self._checked(all_active, index.archived.union(index.expiries), now)
        elif last.cursor != self._cursor:
            last = self._checked(last, {*index.changes[last.cursor.changes :]}, now)
        index.active = last
        return last

    def _checked(self, last: Activity, positions: Collection[int], now: datetime) -> Activity:
        if not positions:
            return last
        index, verdicts = self.index, self._verdicts
        _, since, until, hidden, count = last
        hidden = hidden + verdicts[len(hidden) :]
        for at in positions:
            count -= hidden[at] == INACTIVE
            hidden[at], expiry = verdicts[at], index.expiries.get(at)
            if expiry and expiry > now:
                until = min(until, expiry)
                if at not in index.archived:  # most are like this, and need no closer look
                    continue
            elif expiry:
                since = max(since, expiry)
            if verdicts[at] == ALLOWED and inactive(now, expiry, at in index.archived):
                hidden[at] = INACTIVE
                count += 1
        return Activity(self._cursor, since, until, hidden, count)

    def _lineage(self, ids: Iterable[str]) -> Lineage:
        index = self.index
        if index.skips.complete:
            return self._reader.lineage(ids, index.look_up)
        return self._reader.lineage(index.links, index.look_up, complete=False)

    @cached
    def _all_links(self) -> Lineage:
        return self._lineage(self.index.references())

    @cached
    def edges(self) -> list[int]:
        """The positions of the edges that may be shown."""
        index = self.index
        later = range(len(self._verdicts), len(index.ids))  # what a live index has gained since
        edges = ((at, edge) for at, edge in index.edges.items() if at not in later)
        return [at for at, edge in edges if self._all_links.shows(edge)]

    def edges_among(self, ids: set[str]) -> list[int]:
        """Those of `edges` that have both ends in `ids`, without judging the others."""
        edges, outgoing = self.index.edges, self.index.edges_from
        among = sorted(at for id in ids for at in outgoing.get(id, ()) if edges[at].target in ids)
        named = ((*edges[at].ids(), *source_ids(edges[at].sources)) for at in among)
        lineage = self._lineage(chain.from_iterable(named))
        return [at for at in among if lineage.shows(edges[at])]

    def is_current(self, edge: int, now: datetime) -> bool:
        """Whether the edge at this position is neither expired nor archived."""
        found = self.index.parser.layout.find(self.index.record(edge))
        try:
            return not inactive(now, read_expiry(found), read_archived(found))
        except InvalidInput:  # an edge is not checked for these fields when it is read
            return False

    def verdict(self, position: int) -> int:
        return self._verdicts[position]

    def verdicts(self) -> "array[int]":
        """Do not change them."""
        return self._verdicts

    def denied(self) -> tuple[list[int], list[int]]:
        """The positions of the nodes that are in scope and withheld, and their verdicts."""
        positions = _kernels.active.between(self._verdicts, ALLOWED, OUT_OF_SCOPE)
        return positions, list(map(self._verdicts.__getitem__, positions))

    def notices(self) -> list[Diagnostic]:
        with self.index.lock:  # they may be asked for after the operation
            return self._notices()

    def _notices(self) -> list[Diagnostic]:
        index, shown_edges = self.index, set(self.edges)

        def is_in_scope(at: int) -> bool:
            if at in index.edges:
                return at in shown_edges
            return at < len(self._verdicts) and self.verdict(at) != OUT_OF_SCOPE

        repeated = [
            notices.repeated_name(index.place(position))
            for position, node in index.linked.items()
            if node.id != node.link and is_in_scope(position)
        ]
        dangling = [
            notices.dangling_edge(index.place(position))
            for position in self.edges
            if self._all_links.dangles(index.edges[position])
        ]
        about_input = index.skips.notices + index.input_notices(is_in_scope)
        return about_input + repeated + dangling + index.parser.unmatched_paths()


def relevant_tags(reader: Reader) -> frozenset[str] | None:
    """The only tags and words that can change a verdict. None if any can."""
    return reader.context.denied_labels if ignores_labels(reader.gateway) else None
