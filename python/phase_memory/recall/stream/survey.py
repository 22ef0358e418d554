"""Finding the sources of derived nodes and the ends of edges, which may stand anywhere."""

from collections.abc import Callable, Iterable, Iterator

from phase_memory.formats.jsonl import Lines
from phase_memory.formats.reader import Reader
from phase_memory.policy.lineage import Lineage
from phase_memory.policy.read_rule import ReadRule
from phase_memory.recall.classes import MOST_IN_A_STREAM, Classes
from phase_memory.recall.skips import InputIndex, Skips


def survey(
    scan: Callable[[], Iterable[Lines]],
    reader: Callable[[], Reader],
    rule: ReadRule,
    skips: Skips,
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
    links = (link for index in indexes() for link in index.find_links(wanted))
    return Lineage(links, rule, complete=skips.complete)
