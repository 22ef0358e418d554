"""Setting the bad lines of an import aside, with every line that may refer to one.

A bad line may be any node, under any restriction. What derives from it, or points to it, would
be stored without that restriction. The import gets an index that has none of these lines.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from phase_memory.changes.import_batch import REPEATED_ID
from phase_memory.digest import Key
from phase_memory.formats.document import Document
from phase_memory.formats.fast_path import fast_path_for
from phase_memory.formats.json_text import parse_json
from phase_memory.formats.jsonl import Lines
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.plain import among
from phase_memory.formats.values import read_name
from phase_memory.model.envelope import Diagnostic, Outcome
from phase_memory.model.errors import InvalidInput
from phase_memory.model.node import NodeClass, source_ids
from phase_memory.policy import write
from phase_memory.recall import notices
from phase_memory.recall.index import NO_CLASS, GraphIndex
from phase_memory.recall.packed import ByteColumn, PackedNodes
from phase_memory.store.rows import SHARED
from phase_memory.store.transaction import with_shared

_DEPENDS = "refers to a node that is skipped or is not in this file; mend the bad lines"
_NAMESAKE = "has the id or the name of a line that cannot be read; mend that line"
_ID_OR_NAME = re.compile(rb'"(?:id|name)"\s*:\s*("(?:[^"\\]++|\\.)*+"|\d+)')
_ANYONE = None
_Name = tuple[str, str | None]
"""What a record calls a node, and that node's tenant or `_ANYONE`."""


class Skipped(NamedTuple):
    summary: dict[str, int]
    notices: list[Diagnostic]

    def added_to(self, outcome: Outcome) -> Outcome:
        return outcome._replace(
            data=outcome.data | self.summary,
            diagnostics=[*outcome.diagnostics, *self.notices],
            details=outcome.details | self.summary,
        )


def good_records(whole: GraphIndex, key: Key, tenant: str | None) -> tuple[GraphIndex, Skipped]:
    """An index of only what may be stored, and the account of the rest.

    `tenant` is the caller's, who gets the records that name none.
    """
    skips = whole.skips
    if not (skips.skip_invalid or skips.count):
        return whole, Skipped({}, whole.input_notices())
    problems = _also_left_out(whole, key, tenant)
    skipped = problems.keys() | whole.left_out.keys()
    further = sorted(problems.keys() - whole.left_out.keys())
    errors = [InvalidInput(problems[at], whole.place(at)) for at in further[: notices.MOST]]
    named = sorted([*skips.notices, *map(notices.skipped_line, errors)], key=_in_input_order)
    account = Skipped(
        {"skipped": skips.count + len(further)},
        named[: notices.MOST] + whole.input_notices(lambda at: at not in skipped),
    )
    return _without(whole, skipped, key) if skipped else whole, account


def _in_input_order(notice: Diagnostic) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", notice["place"])]


def _also_left_out(whole: GraphIndex, key: Key, tenant: str | None) -> dict[int, str]:
    """The problem at each position. It is empty where the reader has told it."""
    tenants = [each.tenant or tenant or SHARED for each in (*whole.classes, NodeClass())]
    owners = [tenants[number] for number in whole.class_numbers]
    # A document's edges come after its nodes, and the index has no columns for them.
    owners += [tenants[NO_CLASS]] * len(whole.document.edges if whole.document else ())
    for at, edge in whole.edges.items():
        owners[at] = edge.node_class.tenant or owners[at]
    bad = {at: "" for at, may_be_node in whole.left_out.items() if may_be_node}
    if whole.skips.skip_invalid:
        bad |= _unfit_to_store(whole, owners)
    if not bad:
        return {}
    bad = dict.fromkeys(_namesakes(whole, bad, key), _NAMESAKE) | bad
    return dict.fromkeys(_with_dependents(whole, owners, bad), _DEPENDS) | bad


def _unfit_to_store(index: GraphIndex, owners: list[str]) -> dict[int, str]:
    bad: dict[int, str] = {}
    # Both go, as either may be the restricted one.
    for pair in index.repeated_ids(owners.__getitem__):
        bad |= dict.fromkeys(pair, REPEATED_ID)
    redacted = [*map(write.is_redacted, index.classes), False]
    for at, number in enumerate(index.class_numbers):
        if redacted[number]:
            bad[at] = write.IS_REDACTED
    for at, edge in index.edges.items():
        if write.is_redacted(edge.node_class):
            bad[at] = write.IS_REDACTED
    return bad


def _without(whole: GraphIndex, skipped: Collection[int], key: Key) -> GraphIndex:
    good = GraphIndex(RecordParser(whole.parser.layout, key.opaque_ids))
    good.linked = PackedNodes(ByteColumn())
    nodes = [at for at in range(len(whole.ids)) if at not in skipped]
    if whole.document:
        edges = [at for at in whole.edges if at >= len(whole.ids) and at not in skipped]
        records = [*map(whole.record, nodes)], [*map(whole.record, edges)]
        places = among(nodes, whole.place), among(edges, whole.place)
        good.add_document(Document(None, *records, *places))
    for lines in whole.chunks:
        chunk = fast_path_for(whole.parser.layout).scan(_blanked(lines, skipped), None)
        good.add_lines(lines._replace(chunk=chunk))
    # A node with no id is known by the number of its row in the whole input.
    for now, before in enumerate(nodes):
        good.ids[now] = whole.ids[before]
        if before in whole.linked:
            good.linked[now] = whole.linked[before]
    return good


def _blanked(lines: Lines, skipped: Collection[int]) -> bytes:
    """With a blank line for each skipped one, so that the others keep their numbers."""
    texts = [b""] * (lines.chunk.newlines + 1)
    for at in range(lines.chunk.rows):
        if lines.first_row - 1 + at not in skipped:
            offset, text = lines.chunk.line(at)
            texts[offset] = text
    return b"\n".join(texts)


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
            stated += (id for _, id in index.parser.layout.find(record).get("id", ()))
    except InvalidInput:
        for value in _ID_OR_NAME.findall(index.text(at) if index.chunks else b""):
            with suppress(InvalidInput):
                stated.append(parse_json(value, "name"))
    names = []
    for value in stated:
        with suppress(InvalidInput):
            names.append(read_name(value))
    return names


def _with_dependents(index: GraphIndex, owners: list[str], bad: Collection[int]) -> set[int]:
    """A stored node does not stand in for an absent one: the bad line may have restricted it."""
    wanted = index.references().union(node.link for node in index.linked.values())
    names: dict[int, list[_Name]] = defaultdict(list)
    for at in range(len(index.ids)) if wanted else ():
        for name in wanted.intersection(_names_of(index, at)):
            names[at] += (name, owners[at]), (name, _ANYONE)
    present = {name for each in names.values() for name in each}
    waiting, referrers = [*bad], defaultdict(list)
    for at, spellings in _references(index):
        reach = with_shared(owners[at]) if owners[at] else [_ANYONE]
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
