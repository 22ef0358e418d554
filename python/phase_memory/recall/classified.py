"""An index with the labels that classifiers give to its records."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import islice

from phase_memory.formats.fast_path import labelled
from phase_memory.formats.parser import RecordParser
from phase_memory.model.node import Record
from phase_memory.policy.classifiers import Classifiers, Labels, as_memory
from phase_memory.ports import Memory
from phase_memory.recall.index import NO_CLASS, GraphIndex

_BATCH = 4096


def classified(index: GraphIndex, classifiers: Classifiers) -> GraphIndex:
    """`index` may serve other runtimes, and so the labels go on a copy, which it keeps."""

    def compute() -> GraphIndex | None:
        labels = all_labels(index, classifiers)
        return index.copy().add_labels(labels) if labels else None

    if not classifiers or index.classified_by is classifiers:
        return index
    return index.labelled.get(classifiers, compute) or index


def all_labels(index: GraphIndex, classifiers: Classifiers) -> Labels:
    labels, rest = _fast_path(index, classifiers)
    return labels | labels_at(index, classifiers, rest)


def classify_wanted(index: GraphIndex, classifiers: Classifiers, wanted: Collection[str]) -> None:
    """Label the nodes that have these names, in an index that serves one operation."""
    if classifiers and wanted:
        labels, rest = _fast_path(index, classifiers)
        named = {at for at, id in enumerate(index.ids.to_list()) if id in wanted}
        index.add_labels(
            labels | labels_at(index, classifiers, named.union(index.linked).intersection(rest))
        )


def memory_of(parser: RecordParser, id: str | None, record: Record) -> Memory:
    """What a classifier sees of a parsed record. An edge has no `id`."""
    if id is not None:
        return as_memory(id, parser.as_node(record)["text"], record)
    text = next((v for k in ("text", "fact") if isinstance(v := record.get(k), str)), "")
    return Memory("", text, record)


def _fast_path(index: GraphIndex, classifiers: Classifiers) -> tuple[Labels, Sequence[int]]:
    """The labels that it finds, and the positions of the records that it leaves to Python."""
    if not (index.chunks and (rules := classifiers.kernel_rules)):
        return {}, sorted({*range(len(index.ids)), *index.edges})
    labels, rest, start, named = {}, list[int](), 0, cache(classifiers.matched)
    for lines in index.chunks:
        matched, slow_path = labelled(lines, rules).chunk.matched()
        labels.update({start + at: named(bits) for at, bits in matched})
        rest += (start + at for at in slow_path)
        start += lines.chunk.rows
    return {at: own for at, own in labels.items() if index.class_numbers[at] != NO_CLASS}, rest


def labels_at(index: GraphIndex, classifiers: Classifiers, positions: Iterable[int]) -> Labels:
    def memory(at: int) -> Memory | None:
        if index.memory:
            return index.memory(at)
        if at in index.edges:
            return memory_of(index.parser, None, index.record(at))
        is_read = index.class_numbers[at] != NO_CLASS
        return memory_of(index.parser, index.ids[at], index.record(at)) if is_read else None

    labels: Labels = {}
    wanted = iter(positions)
    while batch := [*islice(wanted, _BATCH)]:
        labels |= classifiers.labels({at: each for at in batch if (each := memory(at))})
    return labels
