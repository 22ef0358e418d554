"""Telling the sieve what to do with the records of a chunk."""

from collections.abc import Callable, Iterable
from itertools import compress, filterfalse
from typing import TYPE_CHECKING

from phase_memory.formats.json_text import dump_json
from phase_memory.formats.jsonl import Lines
from phase_memory.formats.projections import read_lineage, read_projection, simplifier
from phase_memory.formats.reader import Reader
from phase_memory.model.node import Edge, source_ids
from phase_memory.policy.lineage import Lineage
from phase_memory.policy.read_rule import ReadRule
from phase_memory.policy.verdict import ALLOWED, INVALID, OUT_OF_SCOPE
from phase_memory.recall.classes import MOST_IN_A_STREAM
from phase_memory.recall.outlet import Outlet, redacted_records

if TYPE_CHECKING:
    from phase_memory._kernels.pure.sieve import Derived, Edges

# An action is a verdict, or one of these.
DROP, _HAND_BACK = 254, 255
ENDINGS = [
    dump_json(record).removeprefix(b'{"id":"","kind":""') + b"\n"
    for record in redacted_records([""] * DROP, [""] * DROP, range(DROP))
]
"""For each verdict, its redacted record after the id and the kind."""


class Actions:
    def __init__(
        self, reader: Reader, rule: ReadRule, outlet: Outlet, lineage: Callable[[], Lineage]
    ) -> None:
        self._reader = reader
        self._rule = rule
        self._outlet = outlet
        self._lineage = lineage
        self._known: dict[bytes, int] = {}
        self._simplify = simplifier(rule.relevant_tags, owners=rule.minds_owners)
        # The sieve can scrub only with redactors that gave it their rules.
        self._sieve_scrubs = outlet.scrubber.scanner is not None or not outlet.scrubber.redactors

    def decide(self, lines: Lines) -> tuple[bytes, bytes, bytes]:
        """By projection, for each derived node and for each edge."""
        self._reader.look_for_mapped_paths(lines.records())
        if max(self._rule.remembered, len(self._known)) > MOST_IN_A_STREAM:
            self._known.clear()
            self._rule.forget()
        projections = lines.chunk.projections()
        try:
            by_projection = bytes(map(self._known.__getitem__, projections))
        except KeyError:
            projections = [*map(self._simplify, projections)]
            self._learn([*filterfalse(self._known.__contains__, dict.fromkeys(projections))])
            by_projection = bytes(map(self._known.__getitem__, projections))
        derived = self._decide_derived(lines.chunk.derived(), projections)
        return by_projection, derived, self._decide_edges(lines.chunk.edges())

    def _learn(self, projections: list[bytes]) -> None:
        classes = [*map(read_projection, projections)]
        self._known |= dict.fromkeys(projections, _HAND_BACK)
        verdicts = self._rule.verdicts([*filter(None, classes)])
        actions = map(self._action, verdicts)
        self._known.update(zip(compress(projections, classes), actions, strict=True))

    def _decide_derived(self, derived: "Derived", projections: list[bytes]) -> bytes:
        read = [(read_projection(projections[n]), read_lineage(each)) for _, n, each in derived]
        unsafe = self._unsafe(id for _, each in read for id in source_ids(each or ()))
        return bytes(
            self._action(self._lineage().verdict(node_class, sources))
            if node_class and sources and (not unsafe or unsafe.isdisjoint(source_ids(sources)))
            else _HAND_BACK
            for node_class, sources in read
        )

    def _decide_edges(self, sieved: "Edges") -> bytes:
        edges = self._reader.plain_edges(sieved)
        unsafe = self._unsafe(name for edge in edges.values() for name in edge.handles)

        def action(edge: Edge | None) -> int:
            if edge is None or (edge.node_class.owners and self._is_invalid(edge)):
                return _HAND_BACK
            if (lineage := self._lineage()).dangles(edge):  # it gets a notice
                return _HAND_BACK
            if not lineage.shows(edge):
                return DROP
            return self._action(ALLOWED) if unsafe.isdisjoint(edge.handles) else _HAND_BACK

        return bytes(action(edges.get(at)) for at, _, _, _ in sieved)

    def _is_invalid(self, edge: Edge) -> bool:
        return self._rule.verdict(edge.node_class) == INVALID

    def _unsafe(self, ids: Iterable[str]) -> set[str]:
        """The sieve copies a line's references, and cannot give an unsafe one its other name.

        A plugin is not asked: these may be another tenant's, and what is kept comes back anyway.
        """
        if ids := list(ids):
            self._lineage()  # its survey finds the ids that are digests of a scrubbed text
        return set(self._outlet.renamed(ids) if self._sieve_scrubs else ())

    def _action(self, verdict: int) -> int:
        if verdict & INVALID:
            return _HAND_BACK
        return DROP if verdict == OUT_OF_SCOPE else verdict if self._sieve_scrubs else _HAND_BACK
