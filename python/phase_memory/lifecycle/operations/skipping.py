"""Setting the bad lines of an import aside, with every line that may refer to one.

A bad line may be any node, under any restriction. What derives from it, or points to it, would
be stored without that restriction. The import gets an index that has none of these lines.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from phase_memory.digest import Key
from phase_memory.formats.json_text import parse_json
from phase_memory.formats.jsonl import LineFile, Lines
from phase_memory.formats.layout import Layout
from phase_memory.formats.reader import Reader
from phase_memory.formats.sieves import sieve_for
from phase_memory.formats.values import read_name
from phase_memory.formats.workers import Workers
from phase_memory.lifecycle.operations.intake import REPEATED_ID
from phase_memory.lifecycle.stored import placeholders
from phase_memory.lifecycle.stored.session import near
from phase_memory.lifecycle.stored.shelves import SHARED
from phase_memory.model.envelope import Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass, source_ids
from phase_memory.recall import notices
from phase_memory.recall.classes import NO_CLASS
from phase_memory.recall.index import GraphIndex

_DEPENDS = "refers to a node that is skipped or is not in this file; mend the bad lines"
_NAMESAKE = "has the id or the name of a line that cannot be read; mend that line"
_ID_OR_NAME = re.compile(rb'"(?:id|name)"\s*:\s*("(?:[^"\\]++|\\.)*+"|\d+)')
_ANYONE = None
_Name = tuple[str, str | None]
"""What a record calls a node, and that node's tenant or `_ANYONE`."""


class Skipped(NamedTuple):
    lines: int
    errors: list[InvalidInput]
    """Of the first lines."""

    def added_to(self, outcome: Outcome) -> Outcome:
        return outcome._replace(
            data=outcome.data | {"skipped": self.lines},
            diagnostics=[*outcome.diagnostics, *map(notices.skipped_line, self.errors)],
            details=outcome.details | {"skipped": self.lines},
        )


def index_good_lines(
    file: LineFile, layout: Layout, key: Key, tenant: str | None
) -> tuple[GraphIndex, Skipped]:
    """`tenant` is the caller's, who gets the records that name none."""
    whole = GraphIndex(Reader(layout, key.opaque_ids), skip_invalid=True)
    with Workers() as workers:
        for lines in file.scan(layout, workers):
            whole.add_lines(lines)
    tenants = [each.tenant or tenant or SHARED for each in (*whole.classes, NodeClass())]
    owners = [tenants[number] for number in whole.class_numbers]
    for at, edge in whole.edges.items():
        owners[at] = edge.node_class.tenant or owners[at]
    if not (bad := _bad_lines(whole, owners)):
        return whole, Skipped(0, [])
    bad = dict.fromkeys(_namesakes(whole, bad, key), _NAMESAKE) | bad
    skipped = dict.fromkeys(_with_dependents(whole, owners, bad), _DEPENDS) | bad
    good = GraphIndex(Reader(layout, key.opaque_ids))
    for run in _runs(whole, skipped):
        good.add_lines(run)
    errors = [_error(whole, at, skipped[at]) for at in sorted(skipped)[: notices.MOST]]
    return good, Skipped(len(skipped), errors)


def _bad_lines(index: GraphIndex, owners: list[str]) -> dict[int, str]:
    """The problem at each position. It is empty where the reader can tell it."""
    bad: dict[int, str] = {}
    # Both go, as either may be the restricted one.
    for pair in index.repeated_ids(owners.__getitem__):
        bad |= dict.fromkeys(pair, REPEATED_ID)
    redacted = [*map(placeholders.is_redacted, index.classes)]
    for at, number in enumerate(index.class_numbers):
        edge = index.edges.get(at)
        if number == NO_CLASS and edge is None:
            bad[at] = ""
        elif placeholders.is_redacted(edge.node_class) if edge else redacted[number]:
            bad[at] = placeholders.IS_REDACTED
    return bad


def _namesakes(index: GraphIndex, bad: Mapping[int, str], key: Key) -> Iterator[int]:
    """The bad line may be the restricted one of the two. And entities of one name are numbered in
    order, so without it the next would take its id, and replace it in the store."""
    names = {name for at in bad if not bad[at] for name in _likely_names(index, at)}
    names.update(key.opaque_ids(names))
    for at in range(len(index.ids)) if names else ():
        if not names.isdisjoint(_names_of(index, at)):
            yield at


def _likely_names(index: GraphIndex, at: int) -> list[str]:
    """Those of a bad line, as far as they can be made out."""
    stated: list[object] = []
    try:
        if isinstance(record := index.record(at), Mapping):
            stated.append(record.get("name"))
            stated += (id for _, id in index.reader.layout.find(record).get("id", ()))
    except InvalidInput:
        for value in _ID_OR_NAME.findall(index.text(at)):
            with suppress(InvalidInput):
                stated.append(parse_json(value, "name"))
    names = []
    for value in stated:
        with suppress(InvalidInput):
            names.append(read_name(value))
    return names


def _error(index: GraphIndex, at: int, problem: str) -> InvalidInput:
    if not problem:
        try:
            index.reader.read(index.record(at), at + 1)
        except InvalidInput as error:
            return error.at(index.place(at))
    return InvalidInput(problem, index.place(at))


def _with_dependents(index: GraphIndex, owners: list[str], bad: Collection[int]) -> set[int]:
    """A stored node does not stand in for an absent one: the bad line may have restricted it."""
    wanted = index.references().union(node.link for node in index.linked.values())
    names: dict[int, list[_Name]] = defaultdict(list)
    for at in range(len(owners)) if wanted else ():
        for name in wanted.intersection(_names_of(index, at)):
            names[at] += (name, owners[at]), (name, _ANYONE)
    present = {name for each in names.values() for name in each}
    waiting, referrers = [*bad], defaultdict(list)
    for at, spellings in _references(index):
        reach = near(owners[at]) if owners[at] else [_ANYONE]
        meant = present.intersection((name, owner) for name in spellings for owner in reach)
        for each in meant:
            referrers[each].append(at)
        if not meant:
            waiting.append(at)
    found = set()
    while waiting:
        found.add(at := waiting.pop())
        for each in names.pop(at, ()):
            waiting += referrers.pop(each, ())
    return found


def _names_of(index: GraphIndex, at: int) -> list[str]:
    if node := index.linked.get(at):
        return [node.id, node.link, *node.aliases]
    return [] if index.class_numbers[at] == NO_CLASS else [index.ids[at]]


def _references(index: GraphIndex) -> Iterator[tuple[int, tuple[str, ...]]]:
    """For each source or end of a record, its position and the names that may be meant."""
    for at, node in index.linked.items():
        yield from ((at, (id,)) for id in source_ids(node.sources))
        if node.id != node.link:  # its id counts the earlier entities of its name
            yield at, (node.link,)
    for at, edge in index.edges.items():
        yield from ((at, (id,)) for id in source_ids(edge.sources))
        yield from ((at, end) for end in zip(edge[:2], edge.aliases, strict=True))


def _runs(index: GraphIndex, skipped: Collection[int]) -> Iterator[Lines]:
    """The stretches between skipped lines. They keep their line and row numbers, which are ids."""
    sieve = sieve_for(index.reader.layout)
    for lines in index.chunks:
        start = lines.first_row - 1
        for is_skipped, run in groupby(
            range(start, start + lines.chunk.rows), skipped.__contains__
        ):
            if not is_skipped:
                positions = [at - start for at in run]
                texts = dict(map(lines.chunk.line, positions))
                offsets = range(min(texts), max(texts) + 1)
                data = b"".join(texts.get(offset, b"") + b"\n" for offset in offsets)
                first = lines.first_line + offsets[0], lines.first_row + positions[0]
                yield Lines(sieve.scan(data, None), lines.file, *first, len(data))
