"""The untrusted sources that each run has read. They are stored, since a run's context still holds
them in a later turn or another process."""

from collections.abc import Collection, Iterable, Sequence

from phase_memory.formats.json_text import dump_json
from phase_memory.model.origin import MORE_SOURCES
from phase_memory.model.review import Case, short
from phase_memory.ports import Row
from phase_memory.store.rows import EVERY_GRAPH, RUN, SHARED, Store, body_of
from phase_memory.store.transaction import Transaction

MOST_SOURCES = 500


def sources_of(store: Store, runs: Collection[str]) -> dict[str, list[str]]:
    return {row.id: body_of(row) for row in store.read([RUN], ids=runs)}


def marked(store: Store, runs: Collection[str], sources: Sequence[str]) -> list[Row]:
    """The rows that add these sources to the runs that lack some."""
    known = sources_of(store, runs)
    merged = {run: _limited([*known.get(run, ()), *sources]) for run in runs}
    return [row_of(run, each) for run, each in merged.items() if each != known.get(run, [])]


def row_of(run: str, sources: list[str]) -> Row:
    return Row(RUN, EVERY_GRAPH, SHARED, run, dump_json(sources))


def _limited(sources: Iterable[str]) -> list[str]:
    distinct = [*dict.fromkeys(sources)]
    return distinct if len(distinct) <= MOST_SOURCES else [*distinct[:MOST_SOURCES], MORE_SOURCES]


def mark_for(tx: Transaction, case: Case, runs: Sequence[str]) -> None:
    """The runs that an undo has reached are untrusted, unless it is rejected."""
    for row in marked(tx.store, runs, [_source(case)]):
        tx.writes.put(row)
    case.links = {"runs": sorted({*runs, *(case.links or {}).get("runs", ())})}


def unmark_for(tx: Transaction, case: Case) -> None:
    for run, sources in sources_of(tx.store, (case.links or {}).get("runs", ())).items():
        tx.writes.put(row_of(run, [each for each in sources if each != _source(case)]))


def _source(case: Case) -> str:
    return f"undo:{short(case.id)}"
