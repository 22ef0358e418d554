"""Scanning a file, a list or the rows of a stored graph. A bad record never stops it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from phase_memory import _kernels
from phase_memory.formats.document import Document
from phase_memory.formats.fast_path import labelled, read_lineage, read_policy_key
from phase_memory.formats.jsonl import LineFile, Lines, Workers
from phase_memory.formats.parser import RecordParser
from phase_memory.formats.plain import Place, is_plain, plain_records
from phase_memory.model.cached import Memo
from phase_memory.model.envelope import Diagnostic
from phase_memory.model.errors import InvalidInput
from phase_memory.model.limits import MAX_LINE_BYTES
from phase_memory.model.node import Node
from phase_memory.policy.release import Release
from phase_memory.recall import notices
from phase_memory.recall.classified import memory_of
from phase_memory.scan.repeats import Fingerprints
from phase_memory.scan.tally import SLOW_PATH, Entry, Tally

if TYPE_CHECKING:
    from phase_memory._kernels.pure.survey import Surveyed

Progress = Callable[[int], None] | None
_BATCH = 4096
_UNREAD = "unread_section"


def scan_document(document: Document, parser: RecordParser, tally: Tally) -> list[Diagnostic]:
    """A part that was not read counts as an unreadable record. Returns the other notices."""

    def add(records: list[Any], place: Place, read: Callable[[Any, int], Entry]) -> None:
        for start in range(0, len(records), _BATCH):
            batch = records[start : start + _BATCH]
            batch = batch if is_plain(batch) else plain_records(batch, strict=True)
            tally.add({at: read(record, at + 1) for at, record in enumerate(batch, start)}, place)

    parser.look_for_mapped_paths(document.nodes)
    add(document.nodes, document.node_place, partial(_read, parser))
    add(document.edges, document.edge_place, lambda record, _: _read(parser, record, None))
    rest = document.rest()
    tally.add({at: Entry(part, None) for at, (_, part) in enumerate(rest)}, lambda at: rest[at][0])
    about_the_rest = [*map(notices.unread_section, document.unread), *document.notices]
    unread = [each["message"] for each in about_the_rest if each["code"] == _UNREAD]
    tally.add({at: Entry(None, InvalidInput(why)) for at, why in enumerate(unread)}, lambda _: "")
    return [each for each in about_the_rest if each["code"] != _UNREAD]


def scan_lines(
    file: LineFile, parser: RecordParser, tally: Tally, release: Release, progress: Progress = None
) -> None:
    scanner, rules = release.strict.scanner, tally.classifiers.kernel_rules
    # The kernel can stand in only for redactors and classifiers that gave it their rules.
    kernel_settles = scanner is not None and bool(rules or not tally.classifiers)

    def group(policy_key: bytes) -> int:
        node_class = read_policy_key(policy_key) if kernel_settles else None
        return tally.group(node_class) if node_class else SLOW_PATH

    known = Memo(group)

    def decide(lines: Lines) -> tuple[Lines, list[int], list[int]]:
        parser.look_for_mapped_paths(lines.records())
        doubtful = [at for at, _, lineage in lines.chunk.derived() if not read_lineage(lineage)]
        return lines, [*map(known.__getitem__, lines.chunk.policy_keys())], doubtful

    def survey(decided: tuple[Lines, list[int], list[int]]) -> tuple[Lines, "Surveyed"]:
        lines, groups, doubtful = decided
        return lines, _kernels.active.survey(lines.chunk, lines.first_row, groups, doubtful)

    file = file._replace(chunks=partial(_with_long_lines_ended, file))
    with Workers() as workers, Fingerprints() as fingerprints:
        scanned = file.scan(parser.layout, workers, scanner)
        if rules:
            scanned = workers.map(partial(labelled, rules=rules), scanned)
        for lines, surveyed in workers.map(survey, map(decide, scanned)):
            read = partial(_read_line, parser, lines)
            *_, slow_path = surveyed
            entries, later = {at: read(at) for at in slow_path}, (fingerprints, lines.first_row)
            tally.add(entries, _place(file, lines), surveyed, read, later)
            if progress:
                progress(lines.size)
        repeats = fingerprints.repeats()
        wanted = {row for _, rows in repeats.values() for row in rows}
        listed = _read_rows(file, parser.anew(), workers, wanted)
    for finding, (count, rows) in repeats.items():
        tally.add_repeats(finding, count, (listed[row] for row in rows if row in listed))


def _place(file: LineFile, lines: Lines) -> Place:
    return lines.place if file.from_caller else lambda _: ""  # a stored row has only its id


def _read_rows(
    file: LineFile, parser: RecordParser, workers: Workers, rows: set[int]
) -> dict[int, tuple[Entry, str]]:
    """A second pass, as far as the last of `rows`."""
    found = {}
    for lines in file.scan(parser.layout, workers) if rows else ():
        for row in sorted(rows):
            if 0 <= (at := row - lines.first_row) < lines.chunk.rows:
                found[row] = _read_line(parser, lines, at), _place(file, lines)(at)
        if len(found) == len(rows):
            break
    return found


def _read_line(parser: RecordParser, lines: Lines, position: int) -> Entry:
    try:
        return _read(parser, lines.record(position), lines.first_row + position)
    except InvalidInput as error:  # a line that is not JSON can still hold a credential
        return Entry(lines.chunk.line(position)[1].decode(errors="replace"), error)


def _read(parser: RecordParser, record: Any, row: int | None) -> Entry:
    """A record without a row is from a list of edges."""
    try:
        item = parser.read_edge(record) if row is None else parser.read(record, row)
        memory = memory_of(parser, item.id, record) if isinstance(item, Node) else None
        return Entry(record, item, memory)
    except InvalidInput as error:
        return Entry(record, error)


def _with_long_lines_ended(file: LineFile) -> Iterator[bytes]:
    """A line that the reader cut short becomes one bad record, and its rest is passed over."""
    is_cut = False
    for data in file.chunks():
        if is_cut:
            _, newline, data = data.partition(b"\n")
            is_cut = not newline
        if len(data) - data.rfind(b"\n") - 1 > MAX_LINE_BYTES:
            data, is_cut = data + b"\n", True
        if data:
            yield data
