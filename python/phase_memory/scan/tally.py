"""The results of a scan. Every record is counted, and the first few of each kind are listed.

Records are counted by *group*: one number for a tenant and the findings of a class. So those that
the kernel has sorted and those that Python has read go through the same code.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from phase_memory import _kernels
from phase_memory.formats.layout import Layout
from phase_memory.formats.plain import Place
from phase_memory.formats.values import read_time, write_time
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import Edge, Node, NodeClass
from phase_memory.pipeline.run import OperationContext
from phase_memory.policy.classifiers import with_labels
from phase_memory.policy.read import in_scope, inactive
from phase_memory.ports import Memory
from phase_memory.scan.findings import FINDINGS, MOST_LISTED, OF_A_CLASS, ClassRules
from phase_memory.scan.repeats import Fingerprints, by_finding
from phase_memory.scan.values import Values

if TYPE_CHECKING:
    from phase_memory._kernels.pure.survey import Found, Surveyed

SLOW_PATH, _OUT_OF_SCOPE = -1, -2
# A group's low bits: one for each of `OF_A_CLASS`, then these. The tenant's number is above them.
_NO_RECORD, _EDGE, _UNREADABLE, _TENANT_SHIFT = 1 << 5, 1 << 6, 1 << 7, 8
_NOTHING: "Surveyed" = ([], [], b"", [])

Heading = tuple[str, str]
"""A finding and its kind, such as `personal` and `email`. Most findings are their own kind."""


class Entry(NamedTuple):
    """A record, and what was read of it or why it cannot be."""

    record: Any
    item: Node | Edge | InvalidInput | None
    """None for a part of a document that is outside its records."""
    memory: Memory | None = None
    """A node as a classifier sees it."""


class Tally:
    def __init__(self, ctx: OperationContext, values: Values, layout: Layout) -> None:
        self._layout, self.classifiers = layout, ctx.reader.classifiers
        self._context, self._now, self._values = ctx.request.context, ctx.now, values
        self._later_day = write_time(ctx.now + timedelta(days=2))[:10]
        self._rules = ClassRules(layout, self._context.denied_labels)
        self._tenants: dict[str | None, int] = {None: 0}
        self._repeats = _kernels.active.Repeats()
        self._sizes: Counter[tuple[int, Found]] = Counter()
        self._others: Counter[Heading] = Counter()
        """The counts of findings that do not depend on a group: repeats and expiries."""
        self._listed: defaultdict[Heading, list[dict[str, Any]]] = defaultdict(list)
        """The records to list. Sensitive ids and tenants are replaced with digests at the end."""
        self._headings = cache(self._find_headings)

    def group(self, node_class: NodeClass) -> int:
        if not in_scope(tenant := self._rules.tenant(node_class), self._context):
            return _OUT_OF_SCOPE
        bits = sum(holds << bit for bit, holds in enumerate(self._rules.findings(node_class)))
        return self._tenants.setdefault(tenant, len(self._tenants)) << _TENANT_SHIFT | bits

    def add(
        self,
        entries: Mapping[int, Entry],
        place: Place,
        surveyed: "Surveyed" = _NOTHING,
        read: Callable[[int], Entry] | None = None,
        later: tuple[Fingerprints, int] | None = None,
    ) -> None:
        """Count a batch: the `entries` that Python read, and the nodes that the kernel `surveyed`.

        `read` gives the entry of a surveyed node, should it have to be listed. `later` is where to
        keep the batch's fingerprints, and its first row. Repeats are then left to `add_repeats`.
        """
        entries, (alike, stated, fingerprints, _) = self._labelled(entries), surveyed
        grouped: list[tuple[int, Found, Sequence[int]]] = [
            (group, found, memoryview(packed).cast("I")) for group, found, packed in alike
        ]
        # A date two days ahead is in the future in every time zone, so it need not be parsed.
        expiries = [(at, read_time(time)) for at, time in stated if time < self._later_day]
        nodes = []
        for at in entries:
            group, found, entries[at] = self._classify(entries[at])
            grouped.append((group, found, [at]))
            _, node, memory = entries[at]
            if isinstance(node, Node) and memory and group != _OUT_OF_SCOPE:
                expiries.append((at, node.expires_at))
                nodes.append((at, group >> _TENANT_SHIFT, node.id, memory.text))

        candidates: defaultdict[Heading, list[int]] = defaultdict(list)
        for group, found, positions in grouped:
            self._sizes[group, found] += len(positions)
            for heading in self._headings(_bits(group), found):
                if len(self._listed[heading]) < MOST_LISTED:
                    candidates[heading] += positions[:MOST_LISTED]
        parts = _kernels.active.fingerprints(fingerprints, nodes, later[1] if later else 0)
        if later:
            later[0].add(parts)
        repeats = by_finding(() if later else self._repeats.add(b"".join(parts)))
        expired = [at for at, time in expiries if time and inactive(self._now, time, False)]
        for finding, those in (repeats | {"expired": expired}).items():
            self._others[finding, finding] += len(those)
            candidates[finding, finding] = those

        for heading, those in candidates.items():
            listed = self._listed[heading]
            for at in sorted(those)[: MOST_LISTED - len(listed)]:
                if read and at not in entries:
                    entries |= self._labelled({at: read(at)})
                listed.append(self._describe(heading, entries[at], place(at)))

    def add_repeats(self, finding: str, count: int, first: Iterable[tuple[Entry, str]]) -> None:
        """`first` are those to list, with their places."""
        heading = finding, finding
        self._others[heading] += count
        self._listed[heading] += (self._describe(heading, *each) for each in first)

    def summary(self) -> dict[str, Any]:
        records, totals = self._others.copy(), Counter[str]()
        totals.update({finding: count for (finding, _), count in records.items()})
        values, memories = Counter[str](), Counter[int]()
        by_tenant = defaultdict[int, Counter[str]](Counter)
        for (group, found), size in self._sizes.items():
            headings = self._headings(_bits(group), found)
            records.update(dict.fromkeys(headings, size))
            totals.update({finding: size for finding, _ in headings})
            values.update(counts := {kind: count * size for kind, count in found})
            if group == _OUT_OF_SCOPE:
                totals["out_of_scope"] += size
            elif not group & (_UNREADABLE | _NO_RECORD):  # or else its tenant is unknown
                totals["edges" if group & _EDGE else "memories"] += size
                memories[group >> _TENANT_SHIFT] += 0 if group & _EDGE else size
                by_tenant[group >> _TENANT_SHIFT].update(counts)
        names = self._safe_names()
        tenants = [
            {"tenant": names[tenant], "memories": memories[n], **self._split(by_tenant[n])}
            for tenant, n in self._tenants.items()
            if n in by_tenant
        ]
        order = [*FINDINGS]
        ranked = sorted(+records, key=lambda it: (order.index(it[0]), -records[it], it))
        return {
            **{name: totals[name] for name in ("memories", "edges", "out_of_scope")},
            "counts": {finding: totals[finding] for finding in FINDINGS},
            **self._split(values),
            "tenants": sorted(tenants, key=_gravest_first),
            "findings": [self._list(heading, records[heading], names) for heading in ranked],
        }

    def _safe_names(self) -> dict[str | None, str | None]:
        tenants = [*filter(None, self._tenants)]
        self._values.note_tenants(tenants, self._layout)
        ids = [each["id"] for listed in self._listed.values() for each in listed if each["id"]]
        return self._values.safe_names(tenants + ids)

    def _list(
        self, heading: Heading, records: int, names: dict[str | None, str | None]
    ) -> dict[str, Any]:
        listed = [_renamed(each, names) for each in self._listed[heading]]
        return {
            "finding": heading[0],
            "kind": heading[1],
            "records": records,
            "listed": listed,
            "unlisted": records - len(listed),
        }

    def _labelled(self, entries: Mapping[int, Entry]) -> dict[int, Entry]:
        labelled = dict(entries)
        memories = {at: each.memory for at, each in entries.items() if each.memory}
        for at, labels in self.classifiers.labels(memories).items():
            if isinstance(node := entries[at].item, Node):
                node = node._replace(node_class=with_labels(node.node_class, labels))
                labelled[at] = entries[at]._replace(item=node)
        return labelled

    def _classify(self, entry: Entry) -> tuple[int, "Found", Entry]:
        if isinstance(entry.item, InvalidInput):
            if self._context.all_tenants:  # or else it may be out of scope
                with suppress(InvalidInput):
                    return _UNREADABLE, self._values.find(entry.record), entry
            return _UNREADABLE, (), entry
        group = _NO_RECORD if entry.item is None else self.group(entry.item.node_class)
        if group == _OUT_OF_SCOPE:
            return group, (), entry
        if isinstance(entry.item, Edge):
            group = group >> _TENANT_SHIFT << _TENANT_SHIFT | _EDGE
        try:
            return group, self._values.find(entry.record), entry
        except InvalidInput as error:
            return _UNREADABLE, (), entry._replace(item=error)

    def _find_headings(self, bits: int, found: "Found") -> tuple[Heading, ...]:
        own = [finding for bit, finding in enumerate(OF_A_CLASS) if bits >> bit & 1]
        own += ["unreadable"] if bits & _UNREADABLE else []
        kinds = [(self._values.finding(kind), kind) for kind, _ in found]
        return *kinds, *zip(own, own, strict=True)

    def _describe(self, heading: Heading, entry: Entry, place: str) -> dict[str, Any]:
        (finding, kind), (record, item, _), values = heading, entry, self._values
        if finding in ("credential", "personal") or item is None:
            detail = values.fields(record, kind)
        elif isinstance(item, InvalidInput):
            detail = str(values.safe_error(InvalidInput(item.problem, None, item.field)))
        elif finding == "expired" and isinstance(item, Node) and item.expires_at:
            detail = f"on {write_time(item.expires_at)[:10]}"
        else:
            detail = values.safe_text(self._rules.detail(finding, item.node_class, record))
        id, tenant = item.id if isinstance(item, Node) else None, None
        if isinstance(item, Node | Edge):
            tenant = self._rules.tenant(item.node_class)
            values.note_names(record, id, tenant)
        return {"place": values.safe_text(place), "id": id, "tenant": tenant, "detail": detail}

    def _split(self, counts: Counter[str]) -> dict[str, dict[str, int]]:
        split: dict[str, dict[str, int]] = {"credential": {}, "personal": {}}
        for kind in sorted(counts, key=lambda kind: (-counts[kind], kind)):
            split[self._values.finding(kind)][kind] = counts[kind]
        return split


def _renamed(listed: dict[str, Any], names: dict[str | None, str | None]) -> dict[str, Any]:
    place = listed["place"]  # a Markdown file's path has its tenant and its id
    for name in filter(None, (listed["id"], listed["tenant"])):
        place = place.replace(name, names[name])
    return listed | {"place": place, "id": names[listed["id"]], "tenant": names[listed["tenant"]]}


def _bits(group: int) -> int:
    return 0 if group == _OUT_OF_SCOPE else group & (1 << _TENANT_SHIFT) - 1


def _gravest_first(tenant: dict[str, Any]) -> tuple[Any, ...]:
    values = (-sum(tenant[finding].values()) for finding in ("credential", "personal"))
    return *values, -tenant["memories"], tenant["tenant"] or ""
