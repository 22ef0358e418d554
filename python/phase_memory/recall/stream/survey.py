"""Finding the sources of derived nodes and the ends of edges, which may stand anywhere."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from phase_memory.formats.jsonl import Lines
from phase_memory.formats.reader import Reader
from phase_memory.policy.lineage import Lineage, Link
from phase_memory.policy.read_rule import ReadRule
from phase_memory.policy.verdict import ALLOWED
from phase_memory.recall.classes import MOST_IN_A_STREAM, NO_CLASS, Classes
from phase_memory.recall.export import note_digest_ids
from phase_memory.recall.outlet import Outlet
from phase_memory.recall.skips import InputIndex, Skips


def survey(
    scan: Callable[[], Iterable[Lines]],
    reader: Callable[[], Reader],
    rule: ReadRule,
    skips: Skips,
    outlet: Outlet,
) -> Lineage:
    """It takes two passes, so that only the nodes that something refers to are kept in memory."""

    def indexes() -> Iterator[InputIndex]:
        from_the_top, classes = reader(), Classes()
        for lines in scan():
            classes = classes if len(classes) < MOST_IN_A_STREAM else Classes()
            index = InputIndex(from_the_top, skips, classes)
            index.add_lines(lines)
            yield index

    wanted: set[str] = set()
    for index in indexes():
        wanted |= index.references()

    def links(index: InputIndex) -> Iterator[Link]:
        def may_leave(at: int) -> bool:
            number = index.class_numbers[at]
            return number != NO_CLASS and rule.verdict(index.classes[number]) == ALLOWED

        note_digest_ids(index, wanted, may_leave, outlet)
        return index.find_links(wanted)

    return Lineage(chain.from_iterable(map(links, indexes())), rule, complete=skips.complete)
