"""Finding the sources of derived nodes and the ends of edges, which may stand anywhere."""

from collections.abc import Callable, Iterable, Iterator

from phase_memory.formats.jsonl import Lines
from phase_memory.formats.reader import Reader
from phase_memory.policy.lineage import Lineage
from phase_memory.policy.read_rule import ReadRule
from phase_memory.recall.classes import MOST_IN_A_STREAM, Classes
from phase_memory.recall.index import GraphIndex


def survey(
    scan: Callable[[], Iterable[Lines]],
    reader: Callable[[], Reader],
    rule: ReadRule,
    *,
    skip_invalid: bool,
) -> Lineage:
    """It takes two passes, so that only the nodes that something refers to are kept in memory."""

    def indexes() -> Iterator[GraphIndex]:
        from_the_top, classes = reader(), Classes()
        for lines in scan():
            classes = classes if len(classes) < MOST_IN_A_STREAM else Classes()
            index = GraphIndex(from_the_top, classes, skip_invalid=skip_invalid)
            index.add_lines(lines)
            yield index

    wanted: set[str] = set()
    complete = True
    for index in indexes():
        wanted |= index.references()
        complete &= not index.skipped
    links = (link for index in indexes() for link in index.find_links(wanted))
    return Lineage(links, rule, complete=complete)
