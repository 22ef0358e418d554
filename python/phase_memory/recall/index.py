"""A graph as columns, so that a call costs a decision per class and not a step per node."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, MutableMapping
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from datetime import datetime
from itertools import compress, count, filterfalse, islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

from phase_memory import _kernels
from phase_memory.formats.document import Document
from phase_memory.formats.fast_path import fast_path_for, read_lineage, read_policy_key
from phase_memory.formats.json_text import Mended, check_room
from phase_memory.formats.jsonl import Lines
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.plain import Place
from phase_memory.formats.values import read_time
from phase_memory.model.cached import Latest, cached
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import DEFAULT_KIND, Edge, Node, NodeClass, Source, source_ids
from phase_memory.policy.classifiers import Classifiers, Labels, with_labels
from phase_memory.policy.labels import with_only
from phase_memory.policy.read import Link, Questions
from phase_memory.ports import Memory
from phase_memory.recall import notices
from phase_memory.recall.bad_records import Skips

if TYPE_CHECKING:
    from phase_memory._kernels.pure.fast_path import Columns, Derived
    from phase_memory.recall.search import SearchIndex
    from phase_memory.recall.view import Activity, Judgement

NO_CLASS = -1
"""The number of an edge, and of a policy key that cannot be read."""

MOST_IN_A_STREAM = 65_000
"""How many classes to cache, since a stream may bring a new one with every node."""


class Classes(list[NodeClass]):
    """Each class once, at its number."""

    def __init__(self) -> None:
        self._by_class: dict[NodeClass | None, int] = {None: NO_CLASS}
        self._by_policy_key: dict[bytes, int] = {}

    def numbers(self, classes: Iterable[NodeClass | None]) -> list[int]:
        numbers, size, number_of = [], len(self), self._by_class.setdefault
        for each in classes:
            numbers.append(number := number_of(each, size))
            if number == size and each:
                self.append(each)
                size += 1
        return numbers

    def numbers_of_keys(self, policy_keys: list[bytes]) -> list[int]:
        """A file's chunks mostly have the same policy keys, so each is read once."""
        if not self:  # a list is a single chunk
            return self.numbers(map(read_policy_key, policy_keys))
        known = self._by_policy_key
        if new := [*filterfalse(known.__contains__, policy_keys)]:
            known.update(zip(new, self.numbers(map(read_policy_key, new)), strict=True))
        return [*map(known.__getitem__, policy_keys)]


FIRST_RANKED = 256
_NO_LOCK = nullcontext()
_BYTES_A_ROW = 80  # that the kernels take to grow the columns, or to sort them


def in_rank_order(first: list[int], total: int, more: Callable[[int], list[int]]) -> Iterator[int]:
    """Most callers want the first few, so `more` is asked to sort only as far as they go."""
    ranked, done = first, 0
    while done < total:
        if len(ranked) <= done:
            ranked = more(max(FIRST_RANKED, 32 * done))
        yield from islice(ranked, done, None)
        done = len(ranked)


def lineage_node(id: str, node_class: NodeClass, sources: tuple[Source, ...]) -> Node:
    """With only the fields that lineage needs."""
    return Node(id, "", 0, "", node_class, sources, None, False, id, (id, *source_ids(sources)))


class GraphIndex:
    """The records of one input, by position. It serves every reader, whatever their policy.

    A record that `skips` leaves out keeps its position, and has no class. What follows from the
    records is worked out once, so ask for it only when the index is whole.
    """

    def __init__(
        self, parser: RecordParser, skips: Skips | None = None, classes: Classes | None = None
    ) -> None:
        self.parser = parser
        self.skips = skips or Skips()
        self.left_out: dict[int, bool] = {}
        """By position, whether the record may have been a node."""
        self.document: Document | None = None
        """What was indexed, unless it was JSONL."""
        self.ids = _kernels.active.Names()
        self.kinds = _kernels.active.Names()
        self.scores = array("d")
        self.class_numbers = array("i")
        self.classes = Classes() if classes is None else classes
        self.expiries: dict[int, datetime] = {}
        self.archived: set[int] = set()
        self.unreadable: set[int] = set()
        """A backend's items whose policy cannot be read. Each has an unknown source."""
        self.edges: dict[int, Edge] = {}
        self.linked: MutableMapping[int, Node] = {}
        """The nodes that have sources or other names. Their other fields are in the columns."""
        self.chunks: list[Lines] = []
        """The records as text, if they came from JSONL."""
        self.changes: list[int] = []
        """The positions that were written after it was built, as only a `LiveIndex` is."""
        self.last_relinked = 0
        """How many changes there were, up to the last that bore on other nodes' lineage."""
        self.lock: AbstractContextManager[Any] = _NO_LOCK
        self.judged: Judgement | None = None
        """What a view last made of the verdicts on the classes."""
        self.active: Activity | None = None
        self.asked: Latest[Questions] = Latest()
        """The last reader's questions to the gateway."""
        self._reduced: Latest[tuple[Classes, list[int]]] = Latest()
        self.searched: Latest[SearchIndex] = Latest()
        self.labels: Labels = {}
        """Those that classifiers have added to the classes."""
        self.labelled: Latest[GraphIndex | None] = Latest()
        """The copy that has the last reader's classifiers' labels, if they gave any."""
        self.classified_by: Classifiers | None = None
        """The classifiers whose labels this index already has."""
        self.memory: Callable[[int], Memory | None] | None = None
        """What a classifier is shown, where that is not the record."""
        self._mended: list[int] = []
        self._ranked: list[int] = []
        self._starts: list[int] = []
        self._parts: list[tuple[Callable[[int], Any], Place]] = []

    def add_document(self, document: Document) -> None:
        self.document = document
        check_room(2 * _BYTES_A_ROW * len(document.nodes))
        self.parser.look_for_mapped_paths(document.nodes)
        scanned = fast_path_for(self.parser.layout).group(document.nodes, DEFAULT_KIND)
        self._add(*scanned, {}, 1, document.nodes.__getitem__, document.node_place)
        if document.edges:
            start = self._start_part(document.edges.__getitem__, document.edge_place)
            for position, record in enumerate(document.edges, start):
                self._add_edge(position, record)

    def add_nodes(self, nodes: list[Node], records: list[Any], place: Place) -> None:
        """Fill an empty index with nodes that have been read already, as a backend's have."""
        self.add_document(Document(None, [{"text": ""}] * len(nodes), [], place, place))
        self._parts[:] = [(records.__getitem__, place)] * len(self._parts)
        for position, node in enumerate(nodes):
            self._set(position, node)

    def add_lines(self, lines: Lines) -> None:
        self.chunks.append(lines)
        self.parser.look_for_mapped_paths(lines.records())
        chunk, first_row = lines.chunk, lines.first_row
        scanned = chunk.policy_keys(), chunk.columns(first_row, DEFAULT_KIND), chunk.derived()
        edges = self.parser.plain_edges(chunk.edges())
        self._add(*scanned, edges, first_row, lines.record, lines.place)

    def record(self, position: int) -> Any:
        part = bisect_right(self._starts, position) - 1
        return self._parts[part][0](position - self._starts[part])

    def nodes(self, positions: list[int]) -> list[Any]:
        """Their records, each with its memory under the key `text`."""
        record = self._parts[0][0] if len(self._parts) == 1 else self.record
        return [*map(self.parser.as_node, map(record, positions))]

    def place(self, position: int) -> str:
        part = bisect_right(self._starts, position) - 1
        return self._parts[part][1](position - self._starts[part])

    def text(self, position: int) -> bytes:
        """A record's line, if they came from JSONL."""
        part = bisect_right(self._starts, position) - 1
        return self.chunks[part].text(position - self._starts[part])

    def link(self, position: int) -> str:
        return self.linked[position].link if position in self.linked else self.ids[position]

    def link_to(self, position: int, sources: tuple[Source, ...]) -> None:
        """Let a node derive from these too."""
        if node := self.linked.get(position):
            self.linked[position] = node._replace(sources=node.sources + sources)
        else:
            node_class = self.classes[self.class_numbers[position]]
            self.linked[position] = lineage_node(self.ids[position], node_class, sources)

    def copy(self) -> Self:
        """A copy whose classes can be changed. Every cache that depends on them is dropped."""
        other = copy(self)
        for name in ("has_tags", "class_sizes", "links", "other_classes"):
            vars(other).pop(name, None)
        other.classes, other.class_numbers = Classes(), self.class_numbers[:]
        other.classes.numbers(self.classes)
        other.linked, other.edges = dict(self.linked), self.edges.copy()
        other.labels, other.judged, other.active = {}, None, None
        other.asked, other.labelled, other._reduced = Latest(), Latest(), Latest()
        return other

    def add_labels(self, labels: Labels) -> Self:
        self.labels.update(labels)
        for at, own in labels.items():
            if edge := self.edges.get(at):
                self.edges[at] = edge._replace(node_class=with_labels(edge.node_class, own))
                continue
            node_class = with_labels(self.classes[self.class_numbers[at]], own)
            (self.class_numbers[at],) = self.classes.numbers([node_class])
            if node := self.linked.get(at):
                self.linked[at] = node._replace(node_class=node_class)
        return self

    def withheld_kinds(self, positions: list[int]) -> list[str]:
        """For redacted records. The kind of a labelled node may be what a classifier matched."""
        kinds, labels = self.kinds.take(positions), self.labels
        pairs = zip(positions, kinds, strict=True)
        return [DEFAULT_KIND if at in labels else kind for at, kind in pairs] if labels else kinds

    def handles(self, position: int) -> tuple[str, ...]:
        item = self.edges.get(position) or self.linked.get(position)
        return item.handles if item else (self.ids[position],)

    def input_notices(
        self, is_in_scope: Callable[[int], bool] = lambda _: True
    ) -> list[Diagnostic]:
        mended = [*filter(is_in_scope, self._mended)][: notices.MOST]
        return [
            *map(notices.mended_text, map(self.place, mended)),
            *map(notices.unread_section, self.document.unread if self.document else ()),
            *(self.document.notices[: notices.MOST] if self.document else ()),
        ]

    def ranking(self) -> Iterator[int]:
        """Positions by score."""

        def more(count: int) -> list[int]:
            ranked = self._ranked = _kernels.active.rank(self.scores, count)
            return ranked

        return in_rank_order(self._ranked, len(self.scores), more)

    def with_only_tags(self, tags: frozenset[str]) -> tuple[Classes, list[int]]:
        """The distinct classes once other tags are dropped, and each class's number among them."""

        def extended(classes: Classes, numbers: list[int]) -> tuple[Classes, list[int]]:
            if new := self.classes[len(numbers) :]:  # later, only in a `LiveIndex`
                numbers += classes.numbers(with_only(each, tags) for each in new)
            return classes, numbers

        return extended(*self._reduced.get(tags, lambda: extended(Classes(), [])))

    @cached
    def has_tags(self) -> bool:
        return any(map(attrgetter("tags"), self.classes))

    @cached
    def class_sizes(self) -> list[int]:
        return _kernels.active.tally(self.class_numbers, len(self.classes))

    @cached
    def links(self) -> dict[str, list[Link]]:
        """The nodes that derived nodes and edges refer to, by what they call them."""
        links: dict[str, list[Link]] = {}
        for link in self.find_links(self.references()):
            links.setdefault(link.id, []).append(link)
        return links

    def look_up(self, names: Collection[str]) -> Iterator[Link]:
        """The nodes with these names, which must be among its `references`."""
        return (link for name in names for link in self.links.get(name, ()))

    @cached
    def _sources(self) -> list[Source]:
        items: list[Node | Edge] = [*self.linked.values(), *self.edges.values()]
        return [source for item in items for source in item.sources]

    @cached
    def derived_from(self) -> set[str]:
        return {id for id, _ in self._sources if id is not None}

    @cached
    def other_classes(self) -> dict[NodeClass, None]:
        """The classes of edges and the saved ones of sources, which no node need have."""
        own = dict.fromkeys(edge.node_class for edge in self.edges.values())
        own.pop(NodeClass(), None)
        return own | dict.fromkeys(each for _, saved in self._sources for each in saved)

    @cached
    def edges_from(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, edge in self.edges.items():
            positions.setdefault(edge.source, []).append(position)
        return positions

    def references(self) -> set[str]:
        return self.derived_from.union(*map(Edge.ids, self.edges.values()))

    def find_links(self, wanted: Collection[str]) -> Iterator[Link]:
        for node in self.linked.values():
            names = (name for name in (node.link, *node.aliases) if name in wanted)
            yield from (Link(name, node.node_class, node.sources) for name in names)
        ids = self.ids.to_list() if wanted else []
        for position in compress(count(), map(wanted.__contains__, ids)):
            if (number := self.class_numbers[position]) != NO_CLASS and position not in self.linked:
                yield Link(ids[position], self.classes[number], ())

    def check_ids(self) -> None:
        """Raise if two nodes of one tenant have the same id."""
        for first, at in self.repeated_ids(lambda at: self.classes[self.class_numbers[at]].tenant):
            problem = f"is the same as at {self.place(first)}; give each node its own"
            raise InvalidInput(problem, self.place(at), "id")

    def repeated_ids(self, owner: Callable[[int], str | None]) -> Iterator[tuple[int, int]]:
        """Pairs of positions whose nodes have one id and one owner."""
        if self.ids.may_repeat():
            seen: dict[tuple[str | None, str], int] = {}
            numbered = zip(self.ids.to_list(), self.class_numbers, strict=True)
            for at, (id, number) in enumerate(numbered):
                if number != NO_CLASS and (first := seen.setdefault((owner(at), id), at)) != at:
                    yield first, at

    def _add(
        self,
        policy_keys: list[bytes],
        columns: "Columns",
        derived: "Derived",
        edges: dict[int, Edge],
        first_row: int,
        record: Callable[[int], Any],
        place: Place,
    ) -> None:
        start = self._start_part(record, place)
        packed, ids, kinds, scores, expiries, slow_path = columns
        key_numbers, numbers = array("i", packed), self.classes.numbers_of_keys(policy_keys)
        if NO_CLASS in numbers:
            slow_path += (at for at, each in enumerate(key_numbers) if numbers[each] == NO_CLASS)
        self.class_numbers.frombytes(_kernels.active.look_up(key_numbers, numbers or [NO_CLASS]))
        self.ids.extend(ids)
        self.kinds.extend(kinds)
        self.scores.frombytes(scores)
        lineages = {at: read_lineage(lineage) for at, _, lineage in derived}
        for at in sorted({*slow_path, *lineages}):
            sources = lineages.get(at)
            if sources and numbers[key_numbers[at]] != NO_CLASS:
                self.link_to(start + at, sources)
            elif at in edges:
                self._set(start + at, edges[at])
            else:
                self._read(start + at, first_row + at)
        for at, stated in expiries:
            if expiry := read_time(stated):
                self.expiries[start + at] = expiry
        check_room(_BYTES_A_ROW * len(self.ids))

    def _read(self, position: int, row: int) -> None:
        record = None
        try:
            record = self.record(position)
            self._set(position, self.parser.read(record, row))
        except InvalidInput as error:
            self.left_out[position] = self.skips.add(error, self.place(position), record)
            self.class_numbers[position] = NO_CLASS
            return
        if isinstance(record, Mended):
            self._mended.append(position)

    def _add_edge(self, position: int, record: Any) -> None:
        """One from a document's list of edges, for which there are no columns."""
        try:
            self.edges[position] = self.parser.read_edge(record)
        except InvalidInput as error:
            # Here a `type` is the edge's own, and no sign of another program's record.
            if type(record) is dict and record and not self.skips.skip_invalid:
                raise error.at(self.place(position)) from None
            self.skips.add(error, self.place(position), record)
            self.left_out[position] = False
            return
        if isinstance(record, Mended):
            self._mended.append(position)

    def _start_part(self, record: Callable[[int], Any], place: Place) -> int:
        self._starts.append(len(self.ids))
        self._parts.append((record, place))
        return len(self.ids)

    def _set(self, position: int, item: Node | Edge) -> None:
        if isinstance(item, Edge):
            self.edges[position] = item
            self.class_numbers[position] = NO_CLASS
            return
        self.ids[position] = item.id
        self.kinds[position] = item.kind
        self.scores[position] = item.score
        (self.class_numbers[position],) = self.classes.numbers([item.node_class])
        if item.expires_at:
            self.expiries[position] = item.expires_at
        if item.archived:
            self.archived.add(position)
        if item.sources or item.aliases or item.handles != (item.id,):
            self.linked[position] = item
