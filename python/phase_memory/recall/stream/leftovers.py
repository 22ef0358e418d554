"""Reading, judging and writing the records that the sieve hands back."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from phase_memory.formats.json_text import dump_json, rewrite
from phase_memory.formats.jsonl import Lines
from phase_memory.formats.plain import among
from phase_memory.formats.reader import Reader
from phase_memory.formats.surrogates import Mended
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Edge, Node
from phase_memory.policy.lineage import Lineage
from phase_memory.policy.read_rule import ReadRule
from phase_memory.policy.verdict import ALLOWED, OUT_OF_SCOPE, is_denied
from phase_memory.recall import notices
from phase_memory.recall.outlet import Outlet
from phase_memory.recall.skips import Skips


class Leftovers:
    def __init__(
        self,
        reader: Reader,
        rule: ReadRule,
        outlet: Outlet,
        lineage: Callable[[], Lineage],
        skips: Skips,
    ) -> None:
        self._reader = reader
        self._rule = rule
        self._outlet = outlet
        self._lineage = lineage
        self._skips = skips
        self.counts: Counter[int] = Counter()
        """How many nodes had each verdict."""
        self.records = self.edges_kept = 0
        self.notices: list[Diagnostic] = []

    def write(self, lines: Lines, positions: list[int]) -> list[bytes]:
        """The output, which may be empty, for each of these records."""
        self.records += len(positions)
        records: dict[int, Any] = {}
        items: dict[int, Node | Edge] = {}
        for at in positions:
            try:
                records[at] = lines.record(at)
                items[at] = self._reader.read(records[at], lines.first_row + at)
            except InvalidInput as error:
                self._skips.add(error, lines.place(at), records.get(at))
        for at, item in items.items():
            try:
                self._rule.verify_owner(item.node_class, records[at])
            except InvalidInput as error:  # the config is in doubt, so this is no line to skip
                raise error.at(lines.place(at)) from None
        by_class = self._rule.verdicts([item.node_class for item in items.values()])
        verdicts = {
            at: self._judge(items[at], verdict, lines, at)
            for at, verdict in zip(items, by_class, strict=True)
        }
        for at, verdict in verdicts.items():
            if isinstance(records[at], Mended) and verdict != OUT_OF_SCOPE:
                self._note(notices.mended_text(lines.place(at)))
        allowed = [at for at in items if verdicts[at] == ALLOWED]
        scrubbed = self._outlet.export(
            [records[at] for at in allowed],
            [items[at].handles for at in allowed],
            among(allowed, lines.place),
        )
        denied = {
            at: item
            for at, item in items.items()
            if isinstance(item, Node) and is_denied(verdicts[at])
        }
        withheld = self._outlet.withhold(
            [node.id for node in denied.values()],
            [node.kind for node in denied.values()],
            [verdicts[at] for at in denied],
        )
        written = dict(zip(denied, map(dump_json, withheld), strict=True))
        for at, clean in zip(allowed, scrubbed, strict=True):
            written[at] = rewrite(lines.text(at), records[at], clean)
        return [written[at] + b"\n" if at in written else b"" for at in positions]

    def _judge(self, item: Node | Edge, verdict: int, lines: Lines, position: int) -> int:
        """Complete the verdict on an item's class, count it and note what is odd."""
        notice = None
        if isinstance(item, Edge):
            verdict = ALLOWED if self._lineage().shows(item) else OUT_OF_SCOPE
            self.edges_kept += verdict == ALLOWED
            notice = notices.dangling_edge if self._lineage().dangles(item) else None
        else:
            if item.sources:
                verdict = self._lineage().verdict(item.node_class, item.sources)
            self.counts[verdict] += 1
            notice = notices.repeated_name if item.id != item.link else None
        if notice and verdict != OUT_OF_SCOPE:
            self._note(notice(lines.place(position)))
        return verdict

    def _note(self, notice: Diagnostic) -> None:
        if len(self.notices) < notices.MOST:
            self.notices.append(notice)
